//! Serves volumes as block devices: over NBD, to the local kernel through ublk, and over NVMe
//! fabrics by putting the kernel's own target on a ublk device.

mod disk;
mod error;
mod jobs;
pub mod nbd;
pub mod nvme;
pub mod ublk;

pub use disk::{Disk, Geometry};
pub use error::{Error, Result};
