//! Decides when a small file's neighbours are worth prefetching.

use rustc_hash::FxHashMap;

use crate::format::catalogue::DatasetId;
use crate::types::ObjectId;

/// One bit each in a [`Neighbourhood`].
pub const NEIGHBOURS: u64 = cenote_pool::SHELF_RECORDS;
const MAX_NEIGHBOURHOODS: usize = 256 << 10;
/// Prefetched files are given up when none has been asked for in this many misses.
const PATIENCE_MISSES: u64 = 4096;

#[derive(Default)]
struct Neighbourhood {
    /// The files that were read one by one in this pass over the data.
    missed: u64,
    fetched: u64,
    is_fetching: bool,
}

#[derive(Default)]
pub struct Neighbourhoods {
    all: FxHashMap<(DatasetId, u64), Neighbourhood>,
    /// The prefetched bytes seen at the last miss, and for how many misses they have stood still.
    waiting_bytes: u64,
    idle_misses: u64,
}

impl Neighbourhoods {
    /// Returns the neighbours to leave out, if the others should be fetched now. The caller must
    /// then say which it has fetched.
    pub fn note_miss(&mut self, dataset: DatasetId, file: ObjectId, has_room: bool) -> Option<u64> {
        if self.all.len() >= MAX_NEIGHBOURHOODS {
            self.all.clear();
        }
        let near = self.all.entry((dataset, file.0 / NEIGHBOURS)).or_default();
        let bit = 1 << (file.0 % NEIGHBOURS);
        // A miss on a file that was delivered before means that a new pass has begun.
        if (near.missed | near.fetched) & bit != 0 && !near.is_fetching {
            *near = Neighbourhood::default();
        }
        let delivered = near.missed | near.fetched;
        near.missed |= bit;
        let is_due = has_room && delivered != 0 && !near.is_fetching;
        near.is_fetching |= is_due;
        is_due.then_some(delivered)
    }

    pub fn note_fetched(&mut self, dataset: DatasetId, near: ObjectId, files: u64) {
        let near = self.all.entry((dataset, near.0 / NEIGHBOURS)).or_default();
        (near.fetched, near.is_fetching) = (near.fetched | files, false);
    }

    pub fn has_given_up(&mut self, waiting_bytes: u64) -> bool {
        let is_idle = std::mem::replace(&mut self.waiting_bytes, waiting_bytes) == waiting_bytes;
        self.idle_misses = if is_idle { self.idle_misses + 1 } else { 0 };
        waiting_bytes > 0 && self.idle_misses == PATIENCE_MISSES
    }
}
