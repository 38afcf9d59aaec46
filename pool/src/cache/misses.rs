//! Remembers when data that is not cached was last asked for, in a few bytes each.
//!
//! Only policy depends on it, so it can afford to confuse two ids, or two times 2^32 misses apart.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

const SHARDS: u64 = 16;
/// A tag, two times, and the table's own byte.
const SLOT_BYTES: u64 = 13;

/// The times of the two latest reads. After only one, both are its time.
#[derive(Clone, Copy)]
pub(crate) struct Sightings {
    pub last: u64,
    pub earlier: u64,
}

impl Sightings {
    pub fn first(now: u64) -> Self {
        Self { last: now, earlier: now }
    }

    /// Whether a read now shows it to be more wanted than something last used at `time`.
    ///
    /// It does if this is its third read since then, or if it is new since then and this is its
    /// second. Neither can happen between two members of a dataset that is read in epochs, in
    /// whatever order, so epochs leave the cached part of their dataset alone.
    pub fn outranks(self, time: u64) -> bool {
        time < self.earlier
    }
}

type Table = FxHashMap<u32, [u32; 2]>;

pub(crate) struct Misses {
    shards: [Mutex<Table>; SHARDS as usize],
    /// The most that a shard remembers.
    limit: AtomicU64,
    bytes: AtomicU64,
}

/// A table is at most seven eighths full.
fn bytes_of(table: &Table) -> u64 {
    table.capacity() as u64 * SLOT_BYTES * 8 / 7
}

fn age(time: u32, now: u64) -> u64 {
    // Another thread may have stored a time later than `now`.
    u64::try_from((now as u32).wrapping_sub(time).cast_signed()).unwrap_or(0)
}

impl Misses {
    pub fn new() -> Self {
        Self { shards: Default::default(), limit: 0.into(), bytes: 0.into() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Forgets whatever shard does not fit.
    pub fn set_budget(&self, bytes: u64) {
        let limit = (1 << (bytes / SHARDS / SLOT_BYTES).max(8).ilog2()) / 8 * 7;
        self.limit.store(limit, Relaxed);
        for mut table in self.shards.iter().map(Mutex::lock) {
            if table.capacity() as u64 > limit {
                self.bytes.fetch_sub(bytes_of(&std::mem::take(&mut table)), Relaxed);
            }
        }
    }

    /// Notes a read, and returns those before it.
    pub fn note(&self, id: u64, now: u64) -> Option<Sightings> {
        let mut table = self.shards[(id % SHARDS) as usize].lock();
        let Some(times) = table.get_mut(&((id >> 32) as u32)) else {
            self.store(&mut table, id, Sightings::first(now), now);
            return None;
        };
        let [last, earlier] = times.map(|time| now.saturating_sub(age(time, now)));
        *times = [now as u32, last as u32];
        Some(Sightings { last, earlier })
    }

    pub fn set(&self, id: u64, sightings: Sightings, now: u64) {
        self.store(&mut self.shards[(id % SHARDS) as usize].lock(), id, sightings, now);
    }

    fn store(&self, table: &mut Table, id: u64, sightings: Sightings, now: u64) {
        let before = bytes_of(table);
        if table.len() as u64 >= self.limit.load(Relaxed) {
            // Refilled rather than thinned out, since removals would make the table grow.
            let mut all: Vec<_> = table.drain().collect();
            let kept = all.len() * 3 / 4;
            all.select_nth_unstable_by_key(kept, |(_, [last, _])| (now as u32).wrapping_sub(*last));
            table.extend(all.drain(..kept));
        }
        table.insert((id >> 32) as u32, [sightings.last as u32, sightings.earlier as u32]);
        if bytes_of(table) != before {
            self.bytes.fetch_add(bytes_of(table).wrapping_sub(before), Relaxed);
        }
    }
}
