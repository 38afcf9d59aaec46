//! Neighbour prefetch: when a reader misses twice among the same few small files, read the rest
//! of them at once. They were written together, so that is one large read instead of many small.
//!
//! Prefetched files leave the cache when they are served, since the kernel then holds them. While
//! too many wait unread, no more are fetched.

use cenote_pool::Class;
use rustc_hash::FxHashMap;

use crate::dataset::{Dataset, FileRecord};
use crate::format::catalogue::DatasetId;
use crate::format::key::Kind;
use crate::shared::Shared;
use crate::types::ObjectId;

/// Larger files repay a read of their own.
pub const MAX_FILE_BYTES: u64 = 64 << 10;
/// One bit each in a [`Neighbourhood`].
const NEIGHBOURS: u64 = 64;
const MAX_NEIGHBOURHOODS: usize = 256 << 10;
/// Prefetched files are given up when none has been asked for in this many misses.
const PATIENCE_MISSES: u64 = 4096;

#[derive(Default)]
struct Neighbourhood {
    /// The files that were read one by one in this pass over the data.
    missed: u64,
    is_fetched: bool,
}

#[derive(Default)]
pub struct Neighbourhoods {
    all: FxHashMap<(DatasetId, u64), Neighbourhood>,
    /// The prefetched bytes seen at the last miss, and for how many misses they have stood still.
    waiting_bytes: u64,
    idle_misses: u64,
}

impl Neighbourhoods {
    /// Returns the neighbours to leave out, if the others should be fetched now.
    fn note_miss(&mut self, dataset: DatasetId, file: ObjectId, has_room: bool) -> Option<u64> {
        if self.all.len() >= MAX_NEIGHBOURHOODS {
            self.all.clear();
        }
        let near = self.all.entry((dataset, file.0 / NEIGHBOURS)).or_default();
        let bit = 1 << (file.0 % NEIGHBOURS);
        // A miss on a file that was delivered before means that a new pass has begun.
        if near.missed & bit != 0 || near.is_fetched {
            *near = Neighbourhood::default();
        }
        let earlier = near.missed;
        near.missed |= bit;
        near.is_fetched = has_room && earlier != 0;
        near.is_fetched.then_some(earlier)
    }

    fn has_given_up(&mut self, waiting_bytes: u64) -> bool {
        let is_idle = std::mem::replace(&mut self.waiting_bytes, waiting_bytes) == waiting_bytes;
        self.idle_misses = if is_idle { self.idle_misses + 1 } else { 0 };
        waiting_bytes > 0 && self.idle_misses == PATIENCE_MISSES
    }
}

impl Shared {
    /// Notes that a small file was not in the cache, and perhaps puts it there with its neighbours.
    pub fn prefetch_around(&self, dataset: &Dataset, file: ObjectId, before: &dyn Fn()) {
        let cache = self.pool.cache();
        let waiting_bytes = cache.prefetched_bytes();
        let mut room = cache.prefetch_room();
        let mut neighbourhoods = self.neighbourhoods.lock();
        let has_given_up = neighbourhoods.has_given_up(waiting_bytes);
        let skipped = neighbourhoods.note_miss(dataset.id, file, room > 0);
        drop(neighbourhoods);
        if has_given_up {
            cache.drop_prefetched();
        }
        let Some(skipped) = skipped else { return };
        before();

        let first = file.0 / NEIGHBOURS * NEIGHBOURS;
        let found = self.inspect(dataset, |view| {
            let mut keys =
                Kind::RECORD.key(first, 0)..Kind::RECORD.key(first.saturating_add(NEIGHBOURS), 0);
            let mut records = Vec::new();
            while let Some((key, found)) = view.next(&mut keys)? {
                keys.start = Kind::RECORD.key(key.object, u64::MAX);
                let record = found.into_record()?;
                let is_small = key.offset == 0 && u64::from(record.plain_bytes()) <= MAX_FILE_BYTES;
                if is_small && skipped >> (key.object - first) & 1 == 0 {
                    records.push(record);
                }
            }
            Ok(records)
        });
        // Whoever asks for a damaged neighbour will hear of it then.
        let Ok((records, _pin)) = found else { return };
        let pointers = records.iter().filter_map(|record| match record {
            FileRecord::OnDevices(pointer, _) => Some(pointer),
            _ => None,
        });
        let pointers: Vec<_> = pointers
            .filter(|at| !cache.holds(at) && cache.get(Class::Prefetched, at).is_none())
            .take_while(|at| {
                room = room.saturating_sub(u64::from(at.plain_bytes) * 5 / 4);
                room > 0
            })
            .collect();
        self.pool.read_many(&pointers, |contents| {
            for (pointer, content) in pointers.iter().zip(contents) {
                content
                    .into_iter()
                    .for_each(|content| cache.insert(Class::Prefetched, pointer, content.into()));
            }
        });
    }
}
