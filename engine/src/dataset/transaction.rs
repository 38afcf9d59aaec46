//! One operation's changes: gathered while it can still fail, then applied all at once.

use std::ops::Range;
use std::sync::{Arc, Weak};

use cenote_pool::{Buffer, Compression, Error as PoolError, HashForm, Meter};

use super::dirty::DirtyRecord;
use super::overlay::{Overlay, Staged};
use super::view::{Attempt, FileRecord, Found, View};
use crate::format::key::Key;
use crate::format::log::{Change, Patch};

/// Changes that need no more reading, and cannot fail to apply.
pub struct Prepared<'d> {
    /// A patch comes with the content it starts from.
    changes: Vec<(Change<'d>, Option<Arc<Buffer>>)>,
    streams_all: bool,
}

pub struct Transaction<'a, 'd> {
    pub view: View<'a>,
    prepared: Prepared<'d>,
}

impl<'a, 'd> Transaction<'a, 'd> {
    pub fn new(view: View<'a>) -> Self {
        Self { view, prepared: Prepared { changes: Vec::new(), streams_all: false } }
    }

    pub fn finish(self) -> Prepared<'d> {
        self.prepared
    }

    /// Its records are not likely to change again soon, wherever in them it writes.
    pub fn stream_all(&mut self) {
        self.prepared.streams_all = true;
    }

    pub fn has_patches(&self) -> bool {
        self.prepared.changes().any(|change| matches!(change, Change::Patch(_)))
    }

    /// Sees this transaction's own puts and deletes. Reads through `view` do not.
    pub fn get(&self, key: Key) -> Attempt<Option<Found<'_>>> {
        let own = self.prepared.changes().rev().find_map(|change| match change {
            Change::Put(put, value) if *put == key => Some(Some(Found::Bytes(value))),
            Change::Delete(deleted) if *deleted == key => Some(None),
            _ => None,
        });
        own.map_or_else(|| self.view.get(key), Ok)
    }

    /// Reads the leaf that the commit will rewrite. If it is damaged, this operation fails now,
    /// rather than the commit later.
    fn touch(&self, key: Key) -> Attempt<()> {
        if !self.view.state.open.items.contains_key(&key) {
            self.view.leaf_for(key)?;
        }
        Ok(())
    }

    fn push(&mut self, key: Key, change: Change<'d>, base: Option<Arc<Buffer>>) -> Attempt<()> {
        self.touch(key)?;
        self.prepared.changes.reserve(8);
        self.prepared.changes.push((change, base));
        Ok(())
    }

    pub fn put(&mut self, key: Key, value: Vec<u8>) -> Attempt<()> {
        self.push(key, Change::Put(key, value), None)
    }

    pub fn delete(&mut self, key: Key) -> Attempt<()> {
        self.push(key, Change::Delete(key), None)
    }

    pub fn clear(&mut self, keys: Range<Key>) -> Attempt<()> {
        self.touch(keys.end)?;
        self.push(keys.start, Change::Clear(keys), None)
    }

    /// `old` is the record now at the patch's key. A transaction patches a record at most once.
    pub fn patch(&mut self, patch: Patch<'d>, old: Option<FileRecord>) -> Attempt<()> {
        if patch.new_bytes > patch.record_bytes
            || !patch.key.offset.is_multiple_of(patch.record_bytes.into())
        {
            return Err(PoolError::Malformed("file record").into());
        }
        let kept_bytes = |old: &FileRecord| old.plain_bytes().min(patch.new_bytes) as usize;
        let needed = old.filter(|old| patch.offset > 0 || patch.data.len() < kept_bytes(old));
        let base = needed.map(|old| self.view.content(old)).transpose()?;
        self.push(patch.key, Change::Patch(patch), base)
    }
}

impl<'d> Prepared<'d> {
    pub fn changes(
        &self,
    ) -> impl DoubleEndedIterator<Item = &Change<'d>> + ExactSizeIterator + Clone {
        self.changes.iter().map(|change| &change.0)
    }

    /// Returns the records whose last byte it wrote, which are not likely to change again.
    pub fn apply(
        self,
        overlay: &mut Overlay,
        compression: Compression,
        dirty: &Meter,
    ) -> Vec<(Weak<DirtyRecord>, u32)> {
        let mut finished = Vec::new();
        for (change, base) in self.changes {
            match change {
                Change::Put(key, value) => overlay.set(key, Staged::Value(value)),
                Change::Delete(key) => overlay.set(key, Staged::Deleted),
                Change::Clear(keys) => overlay.clear(keys),
                Change::Patch(patch) => {
                    if base.is_some() {
                        // Lets go of the old record, so that its memory can be changed in place.
                        overlay.set(patch.key, Staged::Deleted);
                    }
                    let record =
                        Arc::new(patched(&patch, base.unwrap_or_default(), compression, dirty));
                    let end = patch.offset as usize + patch.data.len();
                    if self.streams_all || end == patch.record_bytes as usize {
                        finished.push((Arc::downgrade(&record), patch.new_bytes));
                    }
                    overlay.set(patch.key, Staged::Record(record));
                }
            }
        }
        finished
    }
}

fn patched(
    patch: &Patch<'_>,
    mut plain: Arc<Buffer>,
    compression: Compression,
    dirty: &Meter,
) -> DirtyRecord {
    let buffer = Arc::make_mut(&mut plain);
    buffer.write_at(patch.offset as usize, patch.data);
    buffer.resize(patch.new_bytes as usize);
    // A short first record is nearly always the whole file, and then its hash is the file's.
    let is_alone = patch.key.offset == 0 && patch.new_bytes < patch.record_bytes;
    let hash_form = if is_alone { HashForm::Whole } else { HashForm::Subtree(patch.key.offset) };
    let memory = dirty.charge(buffer.memory_bytes() as u64);
    DirtyRecord::new(plain, compression, hash_form, memory)
}
