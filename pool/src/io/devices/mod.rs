//! The real back end: block devices and image files, through io_uring or plain system calls.

mod device;
mod discard;
mod error;
mod image;
mod plain;
mod ring;
mod signature;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
pub use device::Access;
use device::{Candidate, Device};
pub use error::{OpenError, OpenProblem};
pub use image::create_image;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Backend, DeviceInfo, DeviceSlot, Operation, Request};

/// How long closing a device waits for its transfers, so that its lock is gone when that returns.
const CLOSE_PATIENCE_MILLISECONDS: u32 = 5000;

/// The device in each slot, unless it has been closed.
type Slots = [Option<Arc<Device>>];

fn device(slots: &Slots, slot: DeviceSlot) -> io::Result<&Device> {
    slots[slot.0].as_deref().ok_or(Errno::NODEV.into())
}

/// A set of open devices. Each one's lock lasts until it is closed, or the set is dropped.
#[derive(Debug)]
pub struct Devices {
    devices: ArcSwap<Vec<Option<Arc<Device>>>>,
    /// Held while the slots change.
    changing: Mutex<()>,
    access: Access,
    use_rings: bool,
}

impl Devices {
    /// Opens all of `paths`, which become the slots in that order, or none. Writes nothing.
    pub fn open(paths: &[PathBuf], access: Access) -> Result<Self, OpenError> {
        // Repeats are found before anything is locked, or they would look like a busy device.
        let mut candidates: Vec<Candidate> = Vec::new();
        for path in paths {
            let candidate = Candidate::find(path).map_err(|problem| problem.at(path))?;
            if let Some(first) = candidates.iter().find(|first| first.is_same_as(&candidate)) {
                return Err(OpenProblem::Repeated { first: first.path.into() }.at(path));
            }
            candidates.push(candidate);
        }
        let devices = candidates
            .iter()
            .map(|candidate| candidate.open(access).map_err(|problem| problem.at(candidate.path)))
            .map(|opened| opened.map(|device| Some(Arc::new(device))))
            .collect::<Result<_, _>>()?;
        let rings_wanted = std::env::var_os("CENOTE_IO").is_none_or(|choice| choice != "pread");
        let (devices, changing) = (ArcSwap::from_pointee(devices), Mutex::new(()));
        Ok(Self { devices, changing, access, use_rings: rings_wanted && ring::is_available() })
    }

    /// Opens one more device, in a new slot. One that is open already keeps its slot, and has its
    /// size read again.
    pub fn add(&self, path: &Path) -> Result<DeviceSlot, OpenError> {
        let _turn = self.changing.lock();
        let mut slots = Vec::clone(&self.devices.load());
        let mut add = || {
            let candidate = Candidate::find(path)?;
            let is_it = |slot: &Option<Arc<Device>>| slot.iter().any(|open| open.is(&candidate));
            if let Some(slot) = slots.iter().position(is_it).map(DeviceSlot) {
                device(&slots, slot)?.measure()?;
                return Ok(slot);
            }
            slots.push(Some(Arc::new(candidate.open(self.access)?)));
            Ok(DeviceSlot(slots.len() - 1))
        };
        let slot = add().map_err(|problem: OpenProblem| problem.at(path))?;
        self.devices.store(Arc::new(slots));
        Ok(slot)
    }

    /// `io_uring`, or `pread` where rings are refused or `CENOTE_IO=pread` is set.
    pub fn backend_name(&self) -> &'static str {
        if self.use_rings { "io_uring" } else { "pread" }
    }

    /// What another program keeps on the device, as a phrase such as "an XFS filesystem".
    /// Cenote's own labels are not looked for.
    pub fn foreign_signature(&self, slot: DeviceSlot) -> io::Result<Option<&'static str>> {
        signature::detect(device(&self.devices.load(), slot)?)
    }
}

impl Backend for Devices {
    fn devices(&self) -> Vec<DeviceInfo> {
        let closed = || DeviceInfo { path: "a closed device".to_owned(), size_bytes: 0 };
        let slots = self.devices.load();
        slots.iter().map(|slot| slot.as_deref().map_or_else(closed, Device::info)).collect()
    }

    fn close(&self, device: DeviceSlot) {
        let turn = self.changing.lock();
        let mut slots = Vec::clone(&self.devices.load());
        let Some(closed) = slots[device.0].take() else { return };
        self.devices.store(Arc::new(slots));
        drop(turn);
        for _ in (0..CLOSE_PATIENCE_MILLISECONDS).take_while(|_| Arc::strong_count(&closed) > 1) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn submit(&self, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>> {
        // A lone request has nothing to overlap with, and a ring would hand a flush to a worker.
        let (slots, mut results) = (self.devices.load(), Vec::new());
        let is_discard =
            |request: &Request<'_>| matches!(request.operation, Operation::Discard(..));
        if self.use_rings && requests.len() > 1 && !requests.iter().any(is_discard) {
            results = ring::submit(&slots, requests);
        }
        let rest = &mut requests[results.len()..];
        plain::submit(&slots, rest, &mut results);
        results
    }
}
