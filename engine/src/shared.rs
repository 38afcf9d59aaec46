//! The state that every part of a running engine shares.
//!
//! Locks are taken in the order of the fields that hold them. Only `committer` and the
//! turns and jobs are held over I/O, and no file operation takes those unless it must wait anyway.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use cenote_pool::{LogMark, Pool, Txg};
use parking_lot::{Mutex, RwLock};

use crate::budget::Budget;
use crate::catalogue::{Catalogue, Usage};
use crate::dataset::{Allowance, Dataset, Meters, Overlay};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;
use crate::format::notes::Notes;
use crate::job_state::Jobs;
use crate::neighbourhoods::Neighbourhoods;
use crate::signals::Signals;
use crate::stream_queue::StreamQueue;
use crate::types::ObjectId;

/// A transaction group that takes no more changes.
pub struct Frozen {
    pub txg: Txg,
    /// No entry after this mark is older than the freeze.
    pub log: LogMark,
    /// Each changed dataset, with its changes and the first id it has not handed out.
    pub datasets: Vec<(Arc<Dataset>, Arc<Overlay>, u64)>,
}

pub struct Shared {
    pub pool: Pool,
    pub env: Env,
    pub budget: ArcSwap<Budget>,
    pub meters: Meters,
    pub signals: Signals,
    pub stream: StreamQueue,
    /// Changes only while every open dataset is locked.
    pub open_txg: AtomicU64,
    pub jobs: Jobs,
    /// Held by a change of a volume's size, from before its commit until after.
    pub resize_turn: Mutex<()>,
    /// Held while a group is written, during which the catalogue may point at unwritten nodes.
    pub committer: Mutex<Option<Frozen>>,
    pub log_turn: Mutex<()>,
    pub catalogue: RwLock<Catalogue>,
    pub datasets: Mutex<BTreeMap<DatasetId, Arc<Dataset>>>,
    /// Datasets whose users wait for the next log entry.
    pub log_waiting: Mutex<BTreeMap<DatasetId, Weak<Dataset>>>,
    pub neighbourhoods: Neighbourhoods,
}

fn with_token(dataset: &Arc<Dataset>) -> (Arc<Dataset>, Arc<()>) {
    (dataset.clone(), dataset.users.clone())
}

impl Shared {
    pub fn new(pool: Pool, env: Env, catalogue: Catalogue) -> Self {
        Self {
            budget: ArcSwap::from_pointee(Budget::new(pool.measures(), &env.limits)),
            meters: Meters::default(),
            signals: Signals::default(),
            stream: StreamQueue::default(),
            open_txg: pool.next_txg().0.into(),
            jobs: Jobs::new(Notes::decode(&pool.notes()).unwrap_or_default(), &catalogue),
            resize_turn: Mutex::default(),
            committer: Mutex::default(),
            log_turn: Mutex::default(),
            catalogue: RwLock::new(catalogue),
            datasets: Mutex::default(),
            log_waiting: Mutex::default(),
            neighbourhoods: Neighbourhoods::default(),
            pool,
            env,
        }
    }

    pub fn open_txg(&self) -> Txg {
        Txg(self.open_txg.load(SeqCst))
    }

    /// Opens a filesystem or snapshot, with a token that keeps it from being destroyed.
    pub fn open(&self, id: DatasetId) -> Result<(Arc<Dataset>, Arc<()>)> {
        if let Some(open) = self.datasets.lock().get(&id) {
            return Ok(with_token(open));
        }
        let _no_commit = self.committer.lock();
        let catalogue = self.catalogue.read();
        if catalogue.get(id).ok_or(Error::NoDataset)?.kind == DatasetKind::Bookmark {
            return Err(Error::rejected("a bookmark has no contents"));
        }
        Ok(self.open_in_turn(&catalogue, id))
    }

    /// For a caller that keeps commits out itself.
    pub fn open_in_turn(&self, catalogue: &Catalogue, id: DatasetId) -> (Arc<Dataset>, Arc<()>) {
        let dataset = || Arc::new(self.new_dataset(catalogue, id));
        with_token(self.datasets.lock().entry(id).or_insert_with(dataset))
    }

    pub fn has_uncommitted_changes(&self, id: DatasetId) -> bool {
        self.datasets.lock().get(&id).is_some_and(|dataset| dataset.has_uncommitted_changes())
    }

    /// Closes a dataset that nobody uses, if that loses nothing.
    pub fn close_if_idle(&self, id: DatasetId) -> Result<()> {
        let mut open = self.datasets.lock();
        if open.get(&id).is_some_and(|at| at.is_in_use() || at.has_uncommitted_changes()) {
            return Err(Error::Busy);
        }
        open.remove(&id);
        Ok(())
    }

    /// The dataset as it was last committed.
    pub fn new_dataset(&self, catalogue: &Catalogue, id: DatasetId) -> Dataset {
        let (settings, last_snapshot) = (catalogue.settings(id), catalogue.last_snapshot(id));
        let dataset = Dataset::new(id, catalogue.record(id), settings, last_snapshot, &self.meters);
        dataset.allowance.store(self.allowance(&mut catalogue.usage(), id).into());
        dataset
    }

    fn allowance(&self, usage: &mut Usage<'_>, id: DatasetId) -> Allowance {
        let (room, mut meters) = (usage.room(id), self.meters.quotas.lock());
        let quotas =
            room.quotas.iter().map(|&(name, left)| (meters.entry(name).or_default().clone(), left));
        Allowance { held_back: room.held_back, quotas: quotas.collect() }
    }

    /// Brings open datasets up to date with the catalogue, and closes snapshots that nobody uses.
    pub fn refresh_open_datasets(&self, catalogue: &Catalogue) {
        let mut usage = catalogue.usage();
        self.meters.quotas.lock().retain(|quota, _| catalogue.get(quota.0).is_some());
        self.datasets.lock().retain(|&id, dataset| {
            dataset.settings.store(catalogue.settings(id).into());
            dataset.allowance.store(self.allowance(&mut usage, id).into());
            dataset.state.write().last_snapshot = catalogue.last_snapshot(id);
            dataset.is_in_use() || !dataset.is_snapshot
        });
    }

    /// Closes them all, dropping their uncommitted changes, unless one is in use. The caller holds
    /// the turn, so none can be opened again before it has committed.
    pub fn close(
        &self,
        catalogue: &mut Catalogue,
        ids: impl Iterator<Item = DatasetId> + Clone,
    ) -> Result<()> {
        let mut open = self.datasets.lock();
        if ids.clone().any(|id| open.get(&id).is_some_and(|dataset| dataset.is_in_use())) {
            return Err(Error::Busy);
        }
        for dataset in ids.filter_map(|id| open.remove(&id)) {
            let next_object = dataset.ids.lock().next();
            catalogue.update(dataset.id, |record| record.contents.next_object = next_object);
        }
        Ok(())
    }

    pub fn note_damage(&self, dataset: DatasetId, object: ObjectId) {
        if self.catalogue.write().note_damage(dataset, object) {
            tracing::error!(dataset = dataset.0, file = object.0, "data is damaged beyond repair");
            self.signals.note_change();
        }
    }
}
