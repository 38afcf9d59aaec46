//! An open dataset: its committed tree, and the changes laid over it.
//!
//! A read looks in the open overlay, then in the frozen one that a commit is writing, then in the
//! tree. Operations change only the open overlay, under the dataset's lock, which gives them one
//! order; freezing swaps that overlay out, so a commit always holds a prefix of that order.

mod backlog;
mod dirty;
mod ids;
mod overlay;
mod paths;
mod transaction;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use cenote_pool::{Compression, Meter, Txg};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashSet;

pub use backlog::Backlog;
pub use dirty::{Content, DirtyRecord};
pub use ids::{FIRST_ID, IdAllocator};
pub use overlay::{Overlay, Staged};
pub use paths::{MAX_PATH_DEPTH, first_link, first_name, path_of};
pub use transaction::{Prepared, Transaction};
pub use view::{Attempt, FileRecord, Found, Loaded, Stop, View};

use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::node::TreeRoot;
use crate::types::{ObjectId, VolumeShape};

/// What a dataset's properties mean for its files.
pub struct Settings {
    pub compression: Compression,
    pub record_bytes: u32,
    pub read_only: bool,
    pub volume: Option<VolumeShape>,
}

/// What quotas and reservations leave a dataset, as of the last commit.
#[derive(Default)]
pub struct Allowance {
    /// Free space that is reserved for others.
    pub held_back: u64,
    /// For each quota, what uncommitted changes have taken under it, and what they may take.
    pub quotas: Vec<(Meter, u64)>,
}

/// Totals over all datasets.
#[derive(Default)]
pub struct Meters {
    /// Memory held by changes that are not on the devices yet.
    pub dirty: Meter,
    /// Pool space promised to those changes.
    pub reserved: Meter,
    /// What they add under each quota, by its dataset and whether it is a `refquota`.
    pub quotas: Mutex<BTreeMap<(DatasetId, bool), Meter>>,
    openings: AtomicU64,
}

pub struct State {
    pub tree: TreeRoot,
    pub frozen: Option<Arc<Overlay>>,
    pub open: Overlay,
    pub backlog: Backlog,
    /// The commit of the newest snapshot in its history.
    pub last_snapshot: Txg,
}

pub struct Dataset {
    pub id: DatasetId,
    /// Differs each time that a dataset is opened, as it is after a rollback.
    pub opening: u64,
    /// Counts the changes since then. It rises only under the exclusive lock of `state`.
    pub operations: AtomicU64,
    pub is_snapshot: bool,
    pub hash_seed: u64,
    pub settings: ArcSwap<Settings>,
    pub allowance: ArcSwap<Allowance>,
    /// Never held over I/O.
    pub state: RwLock<State>,
    pub ids: Mutex<IdAllocator>,
    /// Files that may have become orphans in this session; the tree has the last word.
    pub orphans: Mutex<FxHashSet<ObjectId>>,
    /// Orphans that nobody uses, and that a full pool had no room to delete.
    pub deferred_orphans: Mutex<FxHashSet<ObjectId>>,
    /// Each user holds a clone.
    pub users: Arc<()>,
}

impl Dataset {
    pub fn new(
        id: DatasetId,
        record: &DatasetRecord,
        settings: Settings,
        last_snapshot: Txg,
        meters: &Meters,
    ) -> Self {
        let contents = &record.contents;
        let (tree, open) = (contents.tree.clone(), Overlay::new(meters));
        Self {
            id,
            opening: meters.openings.fetch_add(1, Relaxed),
            operations: 0.into(),
            is_snapshot: record.kind == DatasetKind::Snapshot,
            hash_seed: contents.hash_seed,
            settings: ArcSwap::from_pointee(settings),
            allowance: ArcSwap::default(),
            state: RwLock::new(State {
                tree,
                frozen: None,
                open,
                backlog: Backlog::default(),
                last_snapshot,
            }),
            ids: Mutex::new(IdAllocator::new(contents.next_object)),
            orphans: Mutex::default(),
            deferred_orphans: Mutex::default(),
            users: Arc::default(),
        }
    }

    pub fn has_uncommitted_changes(&self) -> bool {
        let state = self.state.read();
        !state.open.is_empty() || state.frozen.is_some()
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }
}
