//! One type for each address space and counter.

use std::ops::Range;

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
    /// The sectors that are so many past `base`.
    pub fn within(base: SectorAddr, sectors: Range<u64>) -> Self {
        Self { start: base.plus(sectors.start), sectors: (sectors.end - sectors.start) as u32 }
    }

    /// Takes off up to so many sectors at its start.
    pub(crate) fn split_off_front(&mut self, sectors: u32) -> Self {
        let front = Self { start: self.start, sectors: sectors.min(self.sectors) };
        *self = Self { start: front.end(), sectors: self.sectors - front.sectors };
        front
    }

    pub fn end(self) -> SectorAddr {
        self.start.plus(self.sectors.into())
    }

    pub fn addresses(self) -> impl Iterator<Item = SectorAddr> {
        (self.start.0..self.end().0).map(SectorAddr)
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.sectors) * SECTOR
    }
}

/// Extends `run` by `next` if that follows it directly, and says whether it did.
pub fn push_run(run: &mut Run, next: Run) -> bool {
    let joined = run.sectors.checked_add(next.sectors).filter(|_| run.end() == next.start);
    joined.map(|sectors| run.sectors = sectors).is_some()
}

/// Sorts runs and joins those that touch.
pub fn coalesce(runs: &mut Vec<Run>) {
    runs.sort_unstable();
    runs.dedup_by(|next, run| push_run(run, *next));
}

/// Adds runs to a list, keeping it from growing with the number of adjacent records.
pub fn gather(list: &mut Vec<Run>, runs: &[Run]) {
    if list.len() + runs.len() > list.capacity() {
        coalesce(list);
        list.reserve(list.len());
    }
    list.extend_from_slice(runs);
}
