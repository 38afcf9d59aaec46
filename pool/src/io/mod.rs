//! The seam between a pool and its devices: io_uring, `pread`, or a simulator.

mod batch;
mod devices;

use std::io::{self, IoSlice, IoSliceMut};

pub(crate) use batch::{Batch, Ticket};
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
}

pub struct Request<'a> {
    pub device: DeviceSlot,
    pub operation: Operation<'a>,
}

pub trait Backend: Send + Sync {
    fn devices(&self) -> Vec<DeviceInfo>;

    /// Attempts each request once, in any order, and waits for all of them. Returns the bytes
    /// each one moved, which may be fewer than asked; the caller resubmits the rest.
    fn submit(&self, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>>;
}
