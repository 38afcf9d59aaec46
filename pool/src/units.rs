//! One type for each address space and counter.

use serde::{Deserialize, Serialize};

/// The unit of allocation, checksumming and device I/O.
pub const SECTOR_BYTES: usize = 4096;
pub(crate) const SECTOR: u64 = SECTOR_BYTES as u64;

/// A sector in the pool's flat virtual address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectorAddr(pub u64);

/// A byte position on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceOffset(pub u64);

/// The number of a commit (a transaction group).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Txg(pub u64);

/// Consecutive virtual sectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub start: SectorAddr,
    pub sectors: u32,
}

impl SectorAddr {
    pub fn plus(self, sectors: u64) -> Self {
        Self(self.0 + sectors)
    }
}

impl DeviceOffset {
    pub fn plus_sectors(self, sectors: u64) -> Self {
        Self(self.0 + sectors * SECTOR)
    }
}

impl Txg {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Run {
    pub fn end(self) -> SectorAddr {
        self.start.plus(self.sectors.into())
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.sectors) * SECTOR
    }
}
