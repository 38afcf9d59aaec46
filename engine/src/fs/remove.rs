//! Removes names and, later, files.
//!
//! A file that loses its last name may still be open, so it becomes an orphan: listed in the tree,
//! and deleted when its user lets go, at unmount, or at the next import.

use cenote_pool::Error as PoolError;

use super::Filesystem;
use super::directory::{Link, Slot};
use super::inodes::Items;
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::Target;
use crate::format::key::Kind;
use crate::types::{ObjectId, Timestamp};

impl Filesystem {
    pub fn unlink(&self, directory: ObjectId, name: &[u8]) -> Result<()> {
        self.remove(Slot::new(directory, name)?, false)
    }

    pub fn remove_dir(&self, directory: ObjectId, name: &[u8]) -> Result<()> {
        self.remove(Slot::new(directory, name)?, true)
    }

    fn remove(&self, slot: Slot<'_>, is_directory: bool) -> Result<()> {
        let now = self.now();
        self.change(slot.directory, |transaction| {
            let (target, inode) = self.resolve(transaction, slot)?;
            let claim = inode.removal_claim(&transaction.view);
            self.drop_link(transaction, slot, target, inode, is_directory, now)?;
            Ok(((), claim))
        })
    }

    /// Takes one name from a file, which must be a directory exactly if `is_directory`.
    pub(super) fn drop_link(
        &self,
        transaction: &mut Transaction<'_, '_>,
        slot: Slot<'_>,
        target: Target,
        mut inode: Inode,
        is_directory: bool,
        now: Timestamp,
    ) -> Attempt<()> {
        match (is_directory, inode.is_directory()) {
            (true, false) => return Err(Error::NotDirectory.into()),
            (false, true) => return Err(Error::IsDirectory.into()),
            (true, true) if inode.attributes.size > 0 => return Err(Error::NotEmpty.into()),
            _ => {}
        }
        self.remove_name(transaction, Link { slot, target, kind: inode.attributes.kind }, now)?;
        if is_directory || inode.attributes.links <= 1 {
            self.make_orphan(transaction, &mut inode)?;
        } else {
            inode.attributes.links -= 1;
        }
        inode.attributes.changed = now;
        transaction.put_inode(&inode)
    }

    pub(super) fn make_orphan(
        &self,
        transaction: &mut Transaction<'_, '_>,
        inode: &mut Inode,
    ) -> Attempt<()> {
        inode.attributes.links = 0;
        self.dataset.orphans.lock().insert(inode.id());
        transaction.put(Kind::ORPHAN.key(inode.id().0, 0), Vec::new())
    }

    /// Says that nobody refers to the file any more. Deletes it if it is an orphan.
    pub fn release(&self, id: ObjectId) -> Result<()> {
        if self.dataset.orphans.lock().remove(&id) { self.delete_orphan(id) } else { Ok(()) }
    }

    /// Deletes every orphan. One that cannot be deleted does not hold up the others.
    pub fn release_all(&self) -> Result<()> {
        if self.dataset.is_snapshot || self.is_pool_read_only() {
            return Ok(());
        }
        self.dataset.orphans.lock().clear();
        let (mut keys, mut outcome) = (Kind::ORPHAN.all(), Ok(()));
        let next = |keys: &std::ops::Range<_>| {
            self.shared.inspect(&self.dataset, |view| {
                Ok(view.next(&mut keys.clone())?.map(|found| found.0))
            })
        };
        while let Some(key) = next(&keys).map(|(key, _pin)| key)? {
            keys.start = key.successor();
            outcome = outcome.and(self.delete_orphan(ObjectId(key.object)));
        }
        outcome
    }

    /// Tries again to delete the orphans that had to wait for space.
    pub(crate) fn release_deferred(&self) -> Result<()> {
        let deferred = std::mem::take(&mut *self.dataset.deferred_orphans.lock());
        deferred.into_iter().map(|id| self.delete_orphan(id)).fold(Ok(()), Result::and)
    }

    /// Goes ahead on a read-only dataset too: no name leads to the file. Deleting what a snapshot
    /// keeps takes space, and the user who let go will not ask again, so that may be deferred.
    fn delete_orphan(&self, id: ObjectId) -> Result<()> {
        let outcome = self.shared.change(&self.dataset, |transaction| {
            let orphan = Kind::ORPHAN.key(id.0, 0);
            if transaction.get(orphan)?.is_none() {
                return Ok(((), Claim::Freeing));
            }
            let inode = transaction.inode(id)?;
            if inode.attributes.filled_bytes > 0 {
                transaction.clear(Kind::RECORD.from(id.0, 0))?;
            }
            if inode.xattr_name_bytes > 0 {
                transaction.clear(Kind::XATTR.from(id.0, 0))?;
            }
            transaction.delete(Kind::INODE.key(id.0, 0))?;
            transaction.delete(orphan)?;
            Ok(((), inode.removal_claim(&transaction.view)))
        });
        if outcome != Err(PoolError::NoSpace.into()) {
            return outcome;
        }
        self.dataset.deferred_orphans.lock().insert(id);
        Ok(())
    }
}
