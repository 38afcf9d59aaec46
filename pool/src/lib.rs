//! Devices, redundancy, space and atomic commit. Knows nothing of trees, files or snapshots.

mod buffer;
mod error;
pub mod io;
mod layout;
mod options;
pub mod parity;
mod status;
mod units;

pub use buffer::Buffer;
pub use error::{Error, Result};
pub use layout::Layout;
pub use options::{Entropy, GroupSpec, ImportOptions, PoolLimits, PoolSpec};
pub use status::{GroupStatus, Health, Identity, MemberState, MemberStatus, PoolState, PoolStatus};
pub use units::{DeviceOffset, Run, SECTOR_BYTES, SectorAddr, Txg};
