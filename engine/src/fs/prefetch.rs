//! Neighbour prefetch: when a reader misses twice among the same few small files, read the rest
//! of them at once. They were written together, so that is one large read instead of many small.
//!
//! Prefetched files leave the cache when they are served, since the kernel then holds them. While
//! too many wait unread, no more are fetched.

use cenote_pool::Class;

use super::Filesystem;
use crate::dataset::FileRecord;
use crate::format::key::Kind;
use crate::neighbourhoods::NEIGHBOURS;
use crate::types::Attributes;

/// Larger files repay a read of their own.
pub const MAX_FILE_BYTES: u64 = 64 << 10;

/// The most that a file takes of the cache.
fn weight(file_bytes: u64) -> u64 {
    file_bytes * 5 / 4
}

impl Filesystem {
    /// Notes that a small file was not in the cache, and perhaps puts it there with its neighbours.
    pub(super) fn prefetch_around(&self, file: &Attributes, before: &dyn Fn()) {
        let (shared, dataset) = (&self.shared, &self.dataset);
        let cache = shared.pool.cache();
        let waiting_bytes = cache.prefetched_bytes();
        let mut room = cache.prefetch_room();
        let mut neighbourhoods = shared.neighbourhoods.lock();
        // Room comes free a file at a time, and a read of a few files would gain nothing.
        let has_room = room > (NEIGHBOURS * weight(file.size)).min(waiting_bytes);
        let has_given_up = neighbourhoods.has_given_up(waiting_bytes);
        let skipped = neighbourhoods.note_miss(dataset.id, file.id, has_room);
        drop(neighbourhoods);
        if has_given_up {
            cache.drop_prefetched();
        }
        let Some(skipped) = skipped else { return };
        before();

        let first = file.id.0 / NEIGHBOURS * NEIGHBOURS;
        let found = shared.inspect(dataset, |view| {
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
                room = room.saturating_sub(weight(at.plain_bytes.into()));
                room > 0
            })
            .collect();
        shared.pool.read_many(&pointers, |contents| {
            for (pointer, content) in pointers.iter().zip(contents) {
                content
                    .into_iter()
                    .for_each(|content| cache.insert(Class::Prefetched, pointer, content.into()));
            }
        });
    }
}
