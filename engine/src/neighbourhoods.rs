//! Decides when a small file's neighbours are worth prefetching.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::format::catalogue::DatasetId;
use crate::types::ObjectId;

/// One bit each in a [`Neighbourhood`].
pub const NEIGHBOURS: u64 = cenote_pool::SHELF_RECORDS;
const MAX_NEIGHBOURHOODS: usize = 256 << 10;
/// Prefetched files are given up when none has been asked for in this many misses.
const PATIENCE_MISSES: u64 = 4096;
/// It takes two misses in a neighbourhood, or one if this many of the last 32 followed a hit.
const TRUSTED_HITS: u32 = 4;

/// What has become of its files in this pass over the data.
#[derive(Default)]
struct Neighbourhood {
    /// Missed, or prefetched.
    delivered: u64,
    is_fetching: bool,
}

#[derive(Default)]
struct State {
    all: FxHashMap<(DatasetId, u64), Neighbourhood>,
    /// A bit for each recent miss: whether there was a hit since the one before.
    hits: u32,
    /// Misses since anything was prefetched or hit.
    idle_misses: u64,
}

#[derive(Default)]
pub struct Neighbourhoods {
    state: Mutex<State>,
    has_hit: AtomicBool,
}

pub enum Advice {
    Wait,
    /// These neighbours. The caller must then say which it has fetched.
    Fetch(u64),
    DropPrefetched,
}

impl Neighbourhoods {
    /// A file was found prefetched.
    pub fn note_hit(&self) {
        if !self.has_hit.load(Relaxed) {
            self.has_hit.store(true, Relaxed);
        }
    }

    pub fn note_miss(&self, dataset: DatasetId, file: ObjectId, has_room: bool) -> Advice {
        let (state, has_hit) = (&mut *self.state.lock(), self.has_hit.swap(false, Relaxed));
        state.hits = state.hits << 1 | u32::from(has_hit);
        state.idle_misses = if has_hit { 0 } else { state.idle_misses + 1 };
        if state.all.len() >= MAX_NEIGHBOURHOODS {
            state.all.clear();
        }
        let near = state.all.entry((dataset, file.0 / NEIGHBOURS)).or_default();
        let bit = 1 << (file.0 % NEIGHBOURS);
        // A miss on a file that was delivered before means that a new pass has begun.
        if near.delivered & bit != 0 && !near.is_fetching {
            near.delivered = 0;
        }
        let earlier = near.delivered;
        near.delivered |= bit;
        let is_likely = earlier != 0 || state.hits.count_ones() >= TRUSTED_HITS;
        if has_room && is_likely && !near.is_fetching {
            (near.is_fetching, state.idle_misses) = (true, 0);
            Advice::Fetch(!earlier)
        } else if state.idle_misses == PATIENCE_MISSES {
            Advice::DropPrefetched
        } else {
            Advice::Wait
        }
    }

    pub fn note_fetched(&self, dataset: DatasetId, near: ObjectId, files: u64) {
        let mut state = self.state.lock();
        let near = state.all.entry((dataset, near.0 / NEIGHBOURS)).or_default();
        (near.delivered, near.is_fetching) = (near.delivered | files, false);
    }
}
