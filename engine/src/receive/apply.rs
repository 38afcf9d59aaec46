//! Applies a stream's changes to a hidden filesystem, and checks the tree that results.

use super::frames::{bad_stream, malformed};
use crate::budget::Claim;
use crate::check::FileCheck;
use crate::dataset::{Attempt, Dataset, Transaction};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::Contents;
use crate::format::inode::Inode;
use crate::format::key::{Key, Kind};
use crate::format::log::Patch;
use crate::format::stream::Change;
use crate::shared::Shared;
use crate::tree::{Cached, Comparison, Uncached};
use crate::types::ObjectId;

/// A transaction starts again after each leaf it misses, so it must not grow long.
const CHANGES_PER_TRANSACTION: usize = 32;

fn inode_at(transaction: &Transaction<'_, '_>, file: u64) -> Attempt<Option<Inode>> {
    let found = transaction.get(Kind::INODE.key(file, 0))?;
    Ok(found.map(|found| Inode::decode(ObjectId(file), found.bytes())).transpose()?)
}

impl Shared {
    /// `next` is the key that the changes so far end at, and moves on with those that are applied.
    pub fn apply_received(&self, dataset: &Dataset, payload: &[u8], next: &mut Key) -> Result<()> {
        for changes in
            Change::decode_all(payload).map_err(malformed)?.chunks(CHANGES_PER_TRANSACTION)
        {
            let follow = |end, keys: std::ops::Range<Key>| (keys.start >= end).then_some(keys.end);
            let end = changes.iter().map(Change::keys).try_fold(*next, follow);
            let end = end.ok_or_else(|| bad_stream("its changes are out of order"))?;
            self.change(dataset, |transaction| {
                changes.iter().try_for_each(|change| self.stage_received(transaction, change))?;
                Ok(((), Claim::Ordinary))
            })?;
            *next = end;
        }
        Ok(())
    }

    /// Leaves alone what is right already, since a stream from a bookmark repeats whole leaves.
    fn stage_received<'d>(
        &self,
        transaction: &mut Transaction<'_, 'd>,
        change: &Change<'d>,
    ) -> Attempt<()> {
        let (key, value) = match *change {
            Change::Clear(ref keys) => {
                return match transaction.view.next(&mut keys.clone())? {
                    Some((first, _)) if first.successor() == keys.end => transaction.delete(first),
                    Some((first, _)) => transaction.clear(first..keys.end),
                    None => Ok(()),
                };
            }
            Change::Put(key, data) if key.kind == Kind::RECORD => {
                let record_bytes =
                    inode_at(transaction, key.object)?.map(|at| at.attributes.record_bytes);
                let fits = |&bytes: &u32| {
                    data.len() <= bytes as usize && key.offset % u64::from(bytes) == 0
                };
                let record_bytes = record_bytes
                    .filter(fits)
                    .ok_or_else(|| bad_stream("it has a misplaced record"))?;
                let patch =
                    Patch { key, record_bytes, new_bytes: data.len() as u32, offset: 0, data };
                return transaction.patch(patch, None);
            }
            Change::Put(key, value) if key.kind == Kind::INODE => {
                // A birth counts this pool's commits, not the sender's.
                let birth =
                    inode_at(transaction, key.object)?.map_or(self.open_txg(), |old| old.birth);
                let inode = Inode::decode(ObjectId(key.object), value).map_err(malformed)?;
                (key, Inode { birth, ..inode }.encode())
            }
            Change::Put(key, value) => (key, value.to_vec()),
        };
        let is_same = transaction.view.get(key)?.is_some_and(|old| old.bytes() == value);
        if is_same { Ok(()) } else { transaction.put(key, value) }
    }

    /// A filesystem's committed contents, and those of the snapshot before.
    fn before_and_after(&self, filesystem: DatasetId) -> [Contents; 2] {
        let catalogue = self.catalogue.read();
        let contents = |id| catalogue.record(id).contents.clone();
        [
            catalogue.previous_snapshot(filesystem).map(contents).unwrap_or_default(),
            contents(filesystem),
        ]
    }

    /// Commits what was received, and refuses it unless it keeps every rule of a tree of files.
    pub fn validate_received(&self, received: DatasetId) -> Result<()> {
        self.commit_changes()?;
        let ([before, after], _pin) = (self.before_and_after(received), self.pool.pin());
        let (lookups, source) = (Cached(&self.pool), Uncached(&self.pool));
        let mut check = FileCheck::new(&lookups, &before, &after, &self.env.limits).bounded();
        let comparison = Comparison::new(&source, &before.tree, &after.tree, Key::MIN..Key::MAX);
        comparison.for_differences(&source, |key, old, new| {
            check.change(key, old, new);
            true
        })?;
        check.finish().into_iter().next().map(bad_stream).map_or(Ok(()), Err)
    }

    /// Refuses a filesystem that has changed since the snapshot before. It does not count that
    /// files which were deleted by then have been freed. The caller holds the turn.
    pub fn require_unmodified(&self, filesystem: DatasetId) -> Result<()> {
        let ([before, after], _pin) = (self.before_and_after(filesystem), self.pool.pin());
        let source = Cached(&self.pool);
        let is_orphan = |file| {
            let key = Kind::ORPHAN.key(file, 0);
            let found = crate::tree::first_in(key..key.successor(), |key| {
                crate::tree::leaf_for(&source, &before.tree, key)
            });
            found.is_ok_and(|found| found.is_some())
        };
        let mut is_same =
            !self.has_uncommitted_changes(filesystem) && before.volume == after.volume;
        let comparison = Comparison::new(&source, &before.tree, &after.tree, Key::MIN..Key::MAX);
        comparison.for_differences(&source, |key, _, new| {
            is_same &= new.is_none() && is_orphan(key.object);
            is_same
        })?;
        if is_same { Ok(()) } else { Err(modified(&self.catalogue.read().full_name(filesystem))) }
    }
}

pub fn modified(name: &str) -> Error {
    Error::Rejected(format!(
        "destination {name} has been modified since most recent snapshot; use -F to discard that"
    ))
}
