//! One of a device's request queues, served by one thread.
//!
//! Each slot has a buffer, and is either with the driver or with this thread. The driver copies
//! to and from the buffer only while this thread is entering the ring, on its behalf.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use cenote_pool::Buffer;
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::abi::{self, Descriptor, QueueCommand, operation};
use crate::disk::Disk;
use crate::jobs::{self, Action, Job};

pub const DEPTH: usize = 32;
pub const MAX_REQUEST_BYTES: usize = 512 << 10;

/// The driver's read-only table of what each slot is to do.
struct Descriptors(*mut c_void);

impl Descriptors {
    fn bytes_for(slots: usize) -> usize {
        (slots * size_of::<Descriptor>()).next_multiple_of(rustix::param::page_size())
    }

    fn map(device: &File, queue: u16) -> io::Result<Self> {
        let offset = u64::from(queue) * Self::bytes_for(abi::MAX_QUEUE_DEPTH) as u64;
        let (bytes, flags) = (Self::bytes_for(DEPTH), MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        Ok(Self(unsafe { mmap(null_mut(), bytes, ProtFlags::READ, flags, device, offset) }?))
    }

    fn get(&self, slot: usize) -> Descriptor {
        assert!(slot < DEPTH);
        // SAFETY: the mapping is aligned and holds `DEPTH` descriptors, and any bytes are one.
        unsafe { self.0.cast::<Descriptor>().add(slot).read_volatile() }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more. A failure only leaks it.
        let _ = unsafe { munmap(self.0, Self::bytes_for(DEPTH)) };
    }
}

pub struct Queue<'a> {
    device: &'a File,
    index: u16,
    ring: IoUring,
    descriptors: Descriptors,
    /// Freed only once the driver has given up every slot.
    buffers: Buffer,
    slots_in_use: usize,
}

impl<'a> Queue<'a> {
    /// Offers every slot to the driver, which ties the queue to the calling thread.
    pub fn open(device: &'a File, index: u16) -> io::Result<Self> {
        let mut queue = Self {
            device,
            index,
            ring: IoUring::builder().setup_coop_taskrun().build(DEPTH as u32)?,
            descriptors: Descriptors::map(device, index)?,
            buffers: Buffer::zeroed(DEPTH * MAX_REQUEST_BYTES),
            slots_in_use: DEPTH,
        };
        (0..DEPTH).for_each(|slot| queue.hand_back(abi::FETCH, slot, 0));
        queue.ring.submit()?;
        // No request can come before the device starts, so a completion is a refusal.
        let refusal = queue.ring.completion().next().map(|completion| -completion.result());
        refusal.map_or(Ok(queue), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    fn hand_back(&mut self, code: u32, slot: usize, result: i32) {
        let buffer = self.buffers[slot * MAX_REQUEST_BYTES..].as_mut_ptr().expose_provenance();
        let command =
            QueueCommand { queue: self.index, slot: slot as u16, result, buffer: buffer as u64 };
        let entry = opcode::UringCmd16::new(Fd(self.device.as_raw_fd()), code);
        let entry = entry.cmd(zerocopy::transmute!(command)).build().user_data(slot as u64);
        // SAFETY: the buffer is not touched until the slot comes back, nor freed before then.
        unsafe { self.ring.submission().push(&entry) }.expect("the ring holds every slot");
    }

    /// Returns when the device has stopped.
    pub fn serve(&mut self, disk: &dyn Disk) -> io::Result<()> {
        while self.slots_in_use > 0 {
            if let Err(error) = self.ring.submit_and_wait(1) {
                use ErrorKind::{Interrupted, OutOfMemory, ResourceBusy, WouldBlock};
                if !matches!(error.kind(), Interrupted | OutOfMemory | ResourceBusy | WouldBlock) {
                    return Err(error);
                }
            }
            let mut requests = [None; DEPTH];
            for completion in self.ring.completion() {
                let slot = completion.user_data() as usize;
                if completion.result() < 0 {
                    self.slots_in_use -= 1;
                } else {
                    requests[slot] = Some(self.descriptors.get(slot));
                }
            }
            let slots = self.buffers.chunks_mut(MAX_REQUEST_BYTES).zip(requests).enumerate();
            let (slots, mut jobs): (Vec<_>, Vec<_>) = slots
                .filter_map(|(slot, (buffer, request))| Some((slot, job(request?, buffer))))
                .unzip();
            jobs::execute(disk, &mut jobs);
            let results: Vec<_> = jobs.iter().map(result).collect();
            for (slot, result) in slots.into_iter().zip(results) {
                self.hand_back(abi::COMMIT_AND_FETCH, slot, result);
            }
        }
        Ok(())
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        if self.slots_in_use > 0 {
            std::mem::forget(std::mem::take(&mut self.buffers));
        }
    }
}

fn job(request: Descriptor, buffer: &mut [u8]) -> Job<'_> {
    let offset = request.first_sector << abi::SECTOR_SHIFT;
    let bytes = u64::from(request.sectors) << abi::SECTOR_SHIFT;
    let action = match (request.flags as u8, buffer.get_mut(..bytes as usize)) {
        (operation::READ, Some(into)) => Action::Read(offset, into),
        (operation::WRITE, Some(data)) => Action::Write(offset, data),
        (operation::DISCARD | operation::WRITE_ZEROES, _) => {
            Action::Discard(offset..offset + bytes)
        }
        (operation::FLUSH, _) => return Job::new(Action::Nothing, true),
        _ => return Job::refused(Errno::OPNOTSUPP),
    };
    Job::new(action, request.flags & operation::FLAG_FUA != 0)
}

/// The bytes moved, or a negated error.
fn result(job: &Job<'_>) -> i32 {
    match (&job.action, job.outcome) {
        (_, Err(errno)) => -errno.raw_os_error(),
        (Action::Read(_, data), _) => data.len() as i32,
        (Action::Write(_, data), _) => data.len() as i32,
        _ => 0,
    }
}
