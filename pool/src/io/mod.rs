//! The seam between a pool and its devices: io_uring, `pread`, or a simulator.

mod batch;
mod devices;

use std::io::{self, IoSlice, IoSliceMut};
use std::time::Duration;

pub(crate) use batch::{Attempt, Batch, Failure, Kind, Ticket};
pub use devices::{Access, Devices, OpenError, OpenProblem, create_image};

use crate::units::DeviceOffset;

/// A device's position in [`Backend::devices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceSlot(pub usize);

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// For people only: members are recognised by their labels.
    pub path: String,
    pub size_bytes: u64,
}

/// Offsets, lengths and memory are sector-aligned, except after a short transfer.
pub enum Operation<'a> {
    Read(DeviceOffset, Vec<IoSliceMut<'a>>),
    Write(DeviceOffset, Vec<IoSlice<'a>>),
    /// Makes durable every write that completed before it was submitted.
    Flush,
    /// Gives up the content of so many bytes, which may then read as anything.
    Discard(DeviceOffset, u64),
}

pub struct Request<'a> {
    pub device: DeviceSlot,
    pub operation: Operation<'a>,
    /// Set by a back end that timed it.
    pub latency: Option<Duration>,
}

impl<'a> Request<'a> {
    pub fn new(device: DeviceSlot, operation: Operation<'a>) -> Self {
        Self { device, operation, latency: None }
    }
}

pub trait Backend: Send + Sync {
    /// Every slot there has been. One that was closed has no size.
    fn devices(&self) -> Vec<DeviceInfo>;

    /// Lets a device go. Requests to its slot fail from now on.
    fn close(&self, device: DeviceSlot);

    /// Attempts each request once, in any order, and waits for all of them. Returns the bytes
    /// each one moved, which may be fewer than asked; the caller resubmits the rest.
    fn submit(&self, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>>;
}
