//! Neighbour prefetch: when a reader misses among a few small files, read the rest of them at
//! once. They were written together, so that is one large read instead of many small.
//!
//! Prefetched files leave the cache when they are served, since the kernel then holds them. While
//! too many wait unread, no more are fetched.

use std::ops::Range;
use std::sync::Arc;

use cenote_pool::{Label, Pages, Pointer, Proof, Version};

use super::Filesystem;
use super::small::is_whole_file;
use crate::dataset::FileRecord;
use crate::error::Result;
use crate::neighbourhoods::{Advice, NEIGHBOURS};
use crate::types::{Attributes, ObjectId};

impl Filesystem {
    fn label(&self, id: ObjectId) -> Label {
        Label { set: self.dataset.id.0, number: id.0 }
    }

    fn version(&self) -> Version {
        [self.dataset.opening, self.operations()]
    }

    fn hit(&self, id: ObjectId, proof: Proof<'_>, bytes: &Range<u64>) -> Option<Arc<Pages>> {
        let content = self.shared.pool.cache().prefetched(self.label(id), proof, bytes.end)?;
        // A file that is read in parts hits or misses once.
        if bytes.start == 0 {
            self.shared.neighbourhoods.note_hit();
        }
        Some(content)
    }

    /// The whole of a small file, if it was prefetched and the dataset has not changed since.
    pub(super) fn still_prefetched(&self, id: ObjectId, bytes: Range<u64>) -> Option<Arc<Pages>> {
        self.hit(id, Proof::Version(self.version()), &bytes)
    }

    /// The whole of a small file, if it was read with its neighbours or is now.
    pub(super) fn prefetched(
        &self,
        file: &Attributes,
        pointer: &Pointer,
        bytes: Range<u64>,
        before_prefetch: &dyn Fn(),
    ) -> Option<Arc<Pages>> {
        let cache = self.shared.pool.cache();
        if !is_whole_file(file, pointer.plain_bytes) || cache.holds(pointer) {
            return None;
        }
        let proof = Proof::Pointer(pointer);
        let content = self.hit(file.id, proof, &bytes);
        if content.is_some() || bytes.start > 0 {
            return content;
        }
        self.prefetch_around(file, before_prefetch);
        cache.prefetched(self.label(file.id), proof, bytes.end)
    }

    /// Notes that a small file was not in the cache, and perhaps puts it there with its neighbours.
    fn prefetch_around(&self, file: &Attributes, before: &dyn Fn()) {
        let (neighbourhoods, cache) = (&self.shared.neighbourhoods, self.shared.pool.cache());
        let has_room = cache.has_room_for_shelf(file.size as u32);
        match neighbourhoods.note_miss(self.dataset.id, file.id, has_room) {
            Advice::Wait => {}
            Advice::DropPrefetched => cache.drop_prefetched(),
            Advice::Fetch(wanted) => {
                before();
                let fetched = self.prefetch(file.id.0 / NEIGHBOURS * NEIGHBOURS, wanted);
                neighbourhoods.note_fetched(self.dataset.id, file.id, fetched.unwrap_or(0));
            }
        }
    }

    /// Takes and returns one bit for each of the neighbours from `first` on.
    fn prefetch(&self, first: u64, wanted: u64) -> Result<u64> {
        let bits = (0..NEIGHBOURS).filter(|bit| wanted >> bit & 1 == 1);
        let ids: Vec<_> = bits.map(|bit| ObjectId(first + bit)).collect();
        // Taken first, so that a change meanwhile can only make the files look out of date.
        let version = self.version();
        let (records, _pin) = self.small_records(&ids)?;
        let stored = records.iter().filter_map(|(id, record)| match record {
            FileRecord::OnDevices(pointer, _) => Some((self.label(*id), pointer)),
            _ => None,
        });
        let mut stored = stored.collect();
        self.shared.pool.prefetch(version, &mut stored);
        Ok(stored.iter().fold(0, |fetched, (label, _)| fetched | 1 << (label.number - first)))
    }
}
