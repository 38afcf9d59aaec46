//! What reading and writing records needs: the devices, the address map and the allocator.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::format::table::Table;
use crate::members::Members;
use crate::segments::SegmentMap;
use crate::space::Allocator;

pub(crate) struct Store {
    pub members: Members,
    pub segments: Arc<SegmentMap>,
    pub allocator: Mutex<Allocator>,
    /// Sectors found bad that the redundancy could supply.
    pub repaired_sectors: AtomicU64,
}

impl Store {
    pub fn new(members: Members, table: &Table) -> Self {
        let segments = Arc::new(SegmentMap::new(table.segments.clone()));
        let allocator = Mutex::new(Allocator::new(table, segments.clone()));
        Self { members, segments, allocator, repaired_sectors: 0.into() }
    }

    /// Metadata is written twice where a layout has no redundancy of its own.
    pub fn metadata_copies(&self) -> usize {
        if self.members.groups.iter().any(|layout| layout.parity() == 0) { 2 } else { 1 }
    }
}
