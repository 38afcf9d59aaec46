//! A local block device, `/dev/ublkbN`, whose requests the kernel hands to this process.
//!
//! If the process dies the device fails its users, as a disk that lost power would. The driver
//! could keep it for a successor, but writes that were acknowledged and never flushed would then
//! vanish from under a mounted filesystem that goes on trusting them.

mod abi;
mod control;
mod queue;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cenote_pool::SECTOR_BYTES;
use rustix::fs::OFlags;
use zerocopy::IntoBytes;

use crate::disk::{Disk, Geometry};
use crate::error::{Explain, Result};
use abi::{DeviceInfo, Parameters, attribute};
use control::Control;
use queue::Queue;

const MAX_QUEUES: usize = 4;
const MAX_DISCARD_BYTES: u32 = 1 << 30;
/// The kernel frees a deleted device's number in the background. It is given this many pauses.
const NUMBER_PAUSES: usize = 40;
const NUMBER_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub struct Options {
    /// Names the volume for good, so that what a dead daemon left of its device can be removed.
    pub tag: u64,
    /// The number to have, if it is free.
    pub number: Option<u32>,
    /// Whether the kernel is told that a read-only disk is so. Writes fail either way.
    pub announce_read_only: bool,
}

/// Dropping it writes out the device's cached pages and removes it.
pub struct Device {
    control: Control,
    number: u32,
    threads: Vec<JoinHandle<()>>,
}

impl Device {
    /// Returns once the block device exists.
    pub fn start(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let control = Control::open()?;
        remove_leftovers(&control, options.tag);
        let info = add(&control, options).cannot(
            "add a ublk device, which takes root, io_uring and Linux 6.4 (`cenote serve nbd` takes \
             none of them)",
        )?;
        let mut device = Self { control, number: info.number, threads: Vec::new() };
        let mut parameters = parameters(disk.geometry(), options);
        let pid = std::process::id().into();
        (device.control.send(abi::SET_PARAMETERS, info.number, 0, parameters.as_mut_bytes()))
            .and_then(|()| device.start_queues(&disk, info.queues))
            .and_then(|()| device.control.send(abi::START, info.number, pid, &mut []))
            .cannot(format_args!("start {}", device.path().display()))?;
        Ok(device)
    }

    /// Removes the devices with this tag that a dead daemon left.
    pub fn remove_leftovers(tag: u64) {
        // Whoever cannot reach the driver has made none.
        if let Ok(control) = Control::open() {
            remove_leftovers(&control, tag);
        }
    }

    fn start_queues(&mut self, disk: &Arc<dyn Disk>, queues: u16) -> io::Result<()> {
        let path = format!("/dev/ublkc{}", self.number);
        let file = Arc::new(File::options().read(true).write(true).open(path)?);
        for index in 0..queues {
            let (disk, file, (ready, readiness)) = (disk.clone(), file.clone(), mpsc::channel());
            self.threads.push(thread::Builder::new().name("ublk".into()).spawn(move || {
                // Its allocations must not wait for pages that only it can write out.
                if let Err(error) = rustix::process::configure_io_flusher_behavior(true) {
                    tracing::warn!(%error, "ublk may stall when memory is short");
                }
                match Queue::open(&file, index) {
                    Err(error) => drop(ready.send(error)),
                    Ok(mut queue) => {
                        drop(ready);
                        if let Err(error) = queue.serve(&*disk) {
                            tracing::error!(%error, "a ublk queue has failed");
                        }
                    }
                }
            })?);
            readiness.recv().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn path(&self) -> PathBuf {
        Self::path_of(self.number)
    }

    fn path_of(number: u32) -> PathBuf {
        format!("/dev/ublkb{number}").into()
    }

    /// Whether it or a partition of it is mounted, or held as by a volume manager.
    pub fn is_claimed(&self) -> bool {
        let exclusive = OFlags::EXCL.bits().cast_signed();
        let opened = File::options().read(true).custom_flags(exclusive).open(self.path());
        opened.is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let stopped = self.control.send(abi::STOP, self.number, 0, &mut []);
        if stopped.is_ok() {
            self.threads.drain(..).for_each(|queue| queue.join().expect("a queue does not panic"));
        }
        if let Err(error) = stopped.and(self.control.delete(self.number)) {
            tracing::warn!(%error, number = self.number, "cannot remove a ublk device");
        }
    }
}

fn remove_leftovers(control: &Control, tag: u64) {
    let entries = fs::read_dir("/sys/class/ublk-char").into_iter().flatten().flatten();
    let numbers =
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("ublkc")?.parse().ok());
    for info in numbers.filter_map(|number| control.info(number).ok()) {
        if info.tag == tag
            && info.state != abi::STATE_LIVE
            && let Err(error) = control.delete(info.number)
        {
            tracing::warn!(%error, number = info.number, "cannot remove a dead ublk device");
        }
    }
}

fn add(control: &Control, options: Options) -> io::Result<DeviceInfo> {
    let attempt = |number| {
        let mut info = DeviceInfo {
            queues: thread::available_parallelism()?.get().min(MAX_QUEUES) as u16,
            queue_depth: queue::DEPTH as u16,
            max_request_bytes: queue::MAX_REQUEST_BYTES as u32,
            number,
            tag: options.tag,
            ..DeviceInfo::default()
        };
        control.send(abi::ADD, number, 0, info.as_mut_bytes()).map(|()| info)
    };
    if let Some(number) = options.number {
        for _ in 0..NUMBER_PAUSES {
            match attempt(number) {
                Ok(info) => return Ok(info),
                Err(_) if Device::path_of(number).exists() => break,
                Err(_) => thread::sleep(NUMBER_PAUSE),
            }
        }
    }
    attempt(abi::ANY_NUMBER)
}

fn parameters(geometry: Geometry, options: Options) -> Parameters {
    let is_read_only = geometry.read_only && options.announce_read_only;
    let access = if is_read_only { attribute::READ_ONLY } else { 0 };
    let sector_shift = SECTOR_BYTES.ilog2() as u8;
    Parameters {
        bytes: size_of::<Parameters>() as u32,
        kinds: abi::BASIC_AND_DISCARD,
        attributes: attribute::VOLATILE_CACHE | attribute::FUA | access,
        // Partition tables count in logical blocks, and disk images are made for this size.
        logical_block_shift: abi::SECTOR_SHIFT,
        physical_block_shift: sector_shift,
        minimum_io_shift: sector_shift,
        optimal_io_shift: geometry.block_bytes.ilog2() as u8,
        max_sectors: queue::MAX_REQUEST_BYTES as u32 >> abi::SECTOR_SHIFT,
        device_sectors: geometry.size_bytes >> abi::SECTOR_SHIFT,
        discard_granularity: geometry.block_bytes,
        max_discard_sectors: MAX_DISCARD_BYTES >> abi::SECTOR_SHIFT,
        max_zeroes_sectors: MAX_DISCARD_BYTES >> abi::SECTOR_SHIFT,
        max_discard_segments: 1,
        ..Parameters::default()
    }
}
