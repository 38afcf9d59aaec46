//! POSIX file operations on one dataset.
//!
//! Each call is atomic, in memory and across a crash, and a failed call changes nothing.
//! Permissions are the caller's to check.

mod access;
mod acl;
mod attributes;
mod batch;
mod copy;
mod create;
mod digest;
mod direct;
mod directory;
mod holes;
mod inodes;
mod place;
mod prefetch;
mod read;
mod remove;
mod rename;
mod small;
mod write;
mod xattr;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cenote_pool::{Error as PoolError, Pin};

pub use access::{Credentials, Shortcuts, Visitor};
pub use digest::{Digest, fingerprint_of};
pub use direct::PathRead;
pub(crate) use inodes::{name_hash, new_inode};
pub use place::{Description, Placed};
pub use read::FileData;
pub use write::is_zeros;

use crate::budget::Claim;
use crate::dataset::{Attempt, Dataset, Transaction, View};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::key::{Key, Kind};
use crate::shared::Shared;
use crate::types::{ObjectId, SpaceUsage, Timestamp};

/// A cheap handle to a filesystem or a snapshot.
#[derive(Clone)]
pub struct Filesystem {
    pub(crate) shared: Arc<Shared>,
    pub(crate) dataset: Arc<Dataset>,
    _in_use: Arc<()>,
}

impl Filesystem {
    pub(crate) fn open(shared: &Arc<Shared>, id: DatasetId) -> Result<Self> {
        let (dataset, _in_use) = shared.open(id)?;
        Ok(Self { shared: shared.clone(), dataset, _in_use })
    }

    fn is_pool_read_only(&self) -> bool {
        self.shared.pool.require_writable() == Err(PoolError::ReadOnly)
    }

    pub fn is_read_only(&self) -> bool {
        self.dataset.settings.load().read_only || self.is_pool_read_only()
    }

    /// Grows with every change. What is read after this holds for as long as it stands still.
    pub fn operations(&self) -> u64 {
        self.dataset.operations.load(SeqCst)
    }

    /// `fsync`: makes every earlier operation on this dataset durable.
    pub fn sync(&self) -> Result<()> {
        if self.is_pool_read_only() { Ok(()) } else { self.shared.sync_dataset(&self.dataset) }
    }

    /// `syncfs`: waits for a commit of everything so far.
    pub fn commit(&self) -> Result<()> {
        if self.is_pool_read_only() { Ok(()) } else { self.shared.commit_changes() }
    }

    /// `used_bytes` and `files` are as of the last commit.
    pub fn usage(&self) -> SpaceUsage {
        let in_pool = self.shared.available_bytes();
        let catalogue = self.shared.catalogue.read();
        let available_bytes = catalogue.usage().room(self.dataset.id).available_bytes(in_pool);
        let contents = &catalogue.record(self.dataset.id).contents;
        SpaceUsage {
            used_bytes: contents.referenced_bytes(),
            available_bytes,
            files: contents.files,
        }
    }

    fn now(&self) -> Timestamp {
        self.shared.env.clock.now()
    }

    /// Where a directory or a file keeps `name`.
    fn name_key(&self, kind: Kind, id: ObjectId, name: &[u8]) -> Key {
        kind.key(id.0, name_hash(self.dataset.hash_seed, &self.shared.env.limits, name))
    }

    /// Lists `id` as damaged if that is why the operation failed.
    fn reporting<T>(&self, id: ObjectId, outcome: Result<T>) -> Result<T> {
        if let Err(Error::Pool(PoolError::Damaged | PoolError::Malformed(_))) = outcome {
            self.shared.note_damage(self.dataset.id, id);
        }
        outcome
    }

    fn inspect_pinned<T>(
        &self,
        id: ObjectId,
        read: impl FnMut(&View<'_>) -> Attempt<T>,
    ) -> Result<(T, Pin)> {
        self.reporting(id, self.shared.inspect(&self.dataset, read))
    }

    fn inspect<T>(&self, id: ObjectId, read: impl FnMut(&View<'_>) -> Attempt<T>) -> Result<T> {
        Ok(self.inspect_pinned(id, read)?.0)
    }

    fn change<'d, T>(
        &self,
        id: ObjectId,
        operation: impl FnMut(&mut Transaction<'_, 'd>) -> Attempt<(T, Claim)>,
    ) -> Result<T> {
        if self.is_read_only() {
            return Err(Error::ReadOnly);
        }
        self.reporting(id, self.shared.change(&self.dataset, operation))
    }
}
