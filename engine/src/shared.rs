//! The state that every part of a running engine shares.
//!
//! Locks are taken in the order of the fields that hold them. Only `committer`, `log_turn` and
//! `scrub_turn` are held over I/O, and no file operation takes those unless it must wait anyway.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use cenote_pool::{LogMark, Pool, Txg};
use parking_lot::{Mutex, RwLock};

use crate::catalogue::Catalogue;
use crate::dataset::{Dataset, Meters, Overlay};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, DatasetKind};
use crate::prefetch::Neighbourhoods;
use crate::report::ScrubStatus;
use crate::reserve::Budget;
use crate::scrub::Scrub;
use crate::signals::Signals;
use crate::stream::Stream;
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
    pub budget: Budget,
    pub meters: Meters,
    pub signals: Signals,
    pub stream: Stream,
    /// Changes only while every open dataset is locked.
    pub open_txg: AtomicU64,
    pub scrub_turn: Mutex<Option<Scrub>>,
    /// Held while a group is written, during which the catalogue may point at unwritten nodes.
    pub committer: Mutex<Option<Frozen>>,
    pub log_turn: Mutex<()>,
    pub catalogue: RwLock<Catalogue>,
    pub datasets: Mutex<BTreeMap<DatasetId, Arc<Dataset>>>,
    /// Datasets whose users wait for the next log entry.
    pub log_waiting: Mutex<BTreeMap<DatasetId, Weak<Dataset>>>,
    pub scrub_progress: Mutex<Option<ScrubStatus>>,
    pub neighbourhoods: Mutex<Neighbourhoods>,
}

impl Shared {
    pub fn new(pool: Pool, env: Env, catalogue: Catalogue) -> Self {
        Self {
            budget: Budget::new(&pool, &env.limits),
            meters: Meters::default(),
            signals: Signals::default(),
            stream: Stream::default(),
            open_txg: pool.next_txg().0.into(),
            scrub_turn: Mutex::default(),
            committer: Mutex::default(),
            log_turn: Mutex::default(),
            catalogue: RwLock::new(catalogue),
            datasets: Mutex::default(),
            log_waiting: Mutex::default(),
            scrub_progress: Mutex::default(),
            neighbourhoods: Mutex::default(),
            pool,
            env,
        }
    }

    pub fn open_txg(&self) -> Txg {
        Txg(self.open_txg.load(SeqCst))
    }

    /// Opens a filesystem or snapshot, with a token that keeps it from being destroyed.
    pub fn open(&self, id: DatasetId) -> Result<(Arc<Dataset>, Arc<()>)> {
        let with_token = |dataset: &Arc<Dataset>| (dataset.clone(), dataset.users.clone());
        if let Some(open) = self.datasets.lock().get(&id) {
            return Ok(with_token(open));
        }
        let _no_commit = self.committer.lock();
        let catalogue = self.catalogue.read();
        let record = catalogue.get(id).filter(|record| record.kind != DatasetKind::Doomed);
        let record = record.ok_or(Error::NoDataset)?;
        let (settings, last_snapshot) = (catalogue.settings(id), catalogue.last_snapshot(id));
        let dataset = || Arc::new(Dataset::new(id, record, settings, last_snapshot, &self.meters));
        Ok(with_token(self.datasets.lock().entry(id).or_insert_with(dataset)))
    }

    pub fn note_damage(&self, dataset: DatasetId, object: ObjectId) {
        if self.catalogue.write().note_damage(dataset, object) {
            tracing::error!(dataset = dataset.0, file = object.0, "data is damaged beyond repair");
            self.signals.note_change();
        }
    }
}
