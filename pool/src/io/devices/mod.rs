//! The real back end: block devices and image files, through io_uring or plain system calls.

mod device;
mod error;
mod image;
mod plain;
mod ring;
mod signature;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

pub use device::Access;
use device::{Candidate, Device};
pub use error::{OpenError, OpenProblem};
pub use image::create_image;

use super::{Backend, DeviceInfo, DeviceSlot, Request};

/// A set of open devices. Their locks last until it is dropped.
#[derive(Debug)]
pub struct Devices {
    devices: Vec<Device>,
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
            .collect::<Result<_, _>>()?;
        let rings_wanted = std::env::var_os("CENOTE_IO").is_none_or(|choice| choice != "pread");
        Ok(Self { devices, use_rings: rings_wanted && ring::is_available() })
    }

    /// `io_uring`, or `pread` where rings are refused or `CENOTE_IO=pread` is set.
    pub fn backend_name(&self) -> &'static str {
        if self.use_rings { "io_uring" } else { "pread" }
    }

    /// What another program keeps on the device, as a phrase such as "an XFS filesystem".
    /// Cenote's own labels are not looked for.
    pub fn foreign_signature(&self, slot: DeviceSlot) -> io::Result<Option<&'static str>> {
        signature::detect(&self.devices[slot.0])
    }
}

impl Backend for Devices {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|device| device.info.clone()).collect()
    }

    fn submit(&self, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>> {
        // A lone request has nothing to overlap with, and a ring would hand a flush to a worker.
        let mut results = Vec::new();
        if self.use_rings && requests.len() > 1 {
            results = ring::submit(&self.devices, requests);
        }
        let rest = &mut requests[results.len()..];
        plain::submit(&self.devices, rest, &mut results);
        results
    }
}
