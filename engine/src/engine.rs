//! An open pool, as the daemon and the simulator see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cenote_pool::io::Backend;
use cenote_pool::{CacheStats, ImportOptions, Pool, PoolSpec, PoolState, TierStats};

use crate::catalogue::{Catalogue, initial_properties, validate_pool_name};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, EngineRoot};
use crate::format::dataset::DatasetKind;
use crate::fs::Filesystem;
use crate::report::{Damage, DatasetInfo, Listing, Status};
use crate::shared::Shared;
use crate::signals::Worker;
use crate::types::Owner;

/// A cheap handle. It starts no threads, and dropping it writes nothing.
///
/// Workers are optional: an operation that needs a commit runs one itself, and the `_step`
/// methods do the workers' work a piece at a time, saying whether there is more.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
}

/// Opens a pool and its catalogue, writing nothing.
pub(crate) fn load(
    backend: Arc<dyn Backend>,
    env: &Env,
    options: &ImportOptions,
) -> Result<(Pool, EngineRoot, Catalogue)> {
    let (pool, (root, catalogue)) =
        Pool::import(backend, &*env.entropy, &env.limits.pool, options, |pool| {
            let root = EngineRoot::decode(&pool.payload())?;
            Catalogue::load(pool, &root).map(|catalogue| (root, catalogue))
        })?;
    Ok((pool, root, catalogue))
}

impl Engine {
    /// Formats the devices, and makes the root dataset with its top directory owned by `owner`.
    pub fn create(
        backend: Arc<dyn Backend>,
        env: Env,
        spec: &PoolSpec,
        owner: Owner,
        properties: &[(String, String)],
    ) -> Result<Self> {
        validate_pool_name(&spec.name)?;
        let properties = initial_properties(properties)?;
        let pool = Pool::create(backend, &*env.entropy, &env.limits.pool, spec)?;
        let engine = Self { shared: Shared::new(pool, env, Catalogue::new(&spec.name)).into() };
        engine.edit(engine.shared.take_turn()?, |catalogue| {
            engine.add_filesystem(
                catalogue,
                DatasetKind::Filesystem,
                (DatasetId::POOL, ""),
                owner,
                properties,
                None,
            )
        })?;
        // A session serves from its second commit on.
        engine.shared.commit(&mut engine.shared.take_turn()?)?;
        Ok(engine)
    }

    /// Opens the pool on `backend`'s devices, of which some may be absent, and replays its log.
    /// Nothing is written unless the pool can be opened.
    pub fn import(backend: Arc<dyn Backend>, env: Env, options: &ImportOptions) -> Result<Self> {
        options.new_name.as_deref().map(validate_pool_name).transpose()?;
        let (pool, root, catalogue) = load(backend, &env, options)?;
        if let Some(name) = &options.new_name {
            catalogue.require_short_names(&catalogue.subtree(DatasetId::ROOT), name, name)?;
        }
        let shared = Arc::new(Shared::new(pool, env, catalogue));
        shared.pool.attach_tier();
        shared.replay(root.replay_after, options.read_only || options.rewind)?;
        let engine = Self { shared };
        if !options.read_only {
            engine.start_session()?;
        }
        Ok(engine)
    }

    fn start_session(&self) -> Result<()> {
        let shared = &self.shared;
        shared.pool.activate()?;
        shared.open_txg.store(shared.pool.next_txg().0, SeqCst);
        shared.pool.restart_log(&*shared.env.entropy);
        shared.commit_through(shared.open_txg())?;

        let catalogue = shared.catalogue.read();
        let filesystems =
            catalogue.records().filter(|(_, record)| record.kind == DatasetKind::Filesystem);
        let filesystems: Vec<_> = filesystems.map(|(id, _)| id).collect();
        drop(catalogue);
        for id in filesystems {
            if let Err(error) = Filesystem::open(shared, id)?.release_all() {
                tracing::warn!(%error, dataset = id.0, "deleted files could not be freed yet");
            }
        }
        self.discard_abandoned_receives()?;
        self.finish_deferred_destroys()?;
        shared.resume_jobs();
        shared.signals.want_maintenance();
        shared.commit_changes()
    }

    /// Commits and marks the pool exported; later writes fail. Stop the workers first.
    pub fn export(&self) -> Result<()> {
        self.close(PoolState::Exported)
    }

    pub fn destroy_pool(&self) -> Result<()> {
        self.close(PoolState::Destroyed)
    }

    fn close(&self, state: PoolState) -> Result<()> {
        if state == PoolState::Exported && self.shared.pool.status().read_only {
            return Ok(());
        }
        self.shared.pool.save_tier();
        self.shared.commit_with(&mut self.shared.take_turn()?, state, |_, _| {})
    }

    /// Runs one worker on the calling thread until [`Self::stop_workers`].
    pub fn work(&self, worker: Worker) {
        self.shared.work(worker);
    }

    pub fn stop_workers(&self) {
        self.shared.signals.stop();
    }

    /// Makes everything done so far durable.
    pub fn commit(&self) -> Result<()> {
        self.shared.commit_changes()
    }

    /// The first half of a commit: closes the open transaction group, without I/O.
    pub fn freeze(&self) {
        let mut frozen = self.shared.committer.lock();
        if self.shared.pool.require_writable().is_ok() {
            self.shared.freeze(&mut frozen);
        }
    }

    /// The second half: writes the frozen group, if there is one.
    pub fn commit_frozen(&self) -> Result<()> {
        self.shared.take_turn().map(drop)
    }

    pub fn stream_step(&self) -> Result<bool> {
        self.shared.stream_step()
    }

    pub fn reclaim_step(&self) -> Result<bool> {
        self.shared.reclaim_step()
    }

    /// Commits, and goes on until all that has been deleted or destroyed is free again.
    pub fn sync(&self) -> Result<()> {
        let shared = &self.shared;
        self.finish_deferred_destroys()?;
        self.release_deferred();
        shared.commit_through(shared.open_txg())?;
        while shared.reclaim_step()? {}
        if shared.pool.has_retired_space() {
            shared.commit_through(shared.open_txg())?;
            shared.pool.wait_for_readers();
        }
        Ok(())
    }

    /// Deletes the orphans that waited for space, as far as there is some now.
    pub(crate) fn release_deferred(&self) {
        let open = self.shared.datasets.lock();
        let waiting = open.values().filter(|dataset| !dataset.deferred_orphans.lock().is_empty());
        let waiting: Vec<_> = waiting.map(|dataset| dataset.id).collect();
        drop(open);
        for id in waiting {
            let files = Filesystem::open(&self.shared, id);
            if let Err(error) = files.and_then(|files| files.release_deferred()) {
                tracing::warn!(%error, dataset = id.0, "deleted files could not be freed yet");
            }
        }
    }

    pub fn status(&self) -> Status {
        let notes = self.shared.jobs.notes.lock().clone();
        let catalogue = self.shared.catalogue.read();
        Status {
            pool: self.shared.pool.status(),
            scrub: notes.scrub().or_else(|| catalogue.last_scrub().cloned()),
            jobs: notes
                .jobs
                .into_iter()
                .flatten()
                .map(|job| self.shared.as_reported(job))
                .collect(),
            freeing_bytes: catalogue.freeing_bytes(),
            damaged_objects: catalogue.damage().len() as u64,
        }
    }

    pub fn damage(&self) -> Vec<Damage> {
        self.shared.damage()
    }

    pub fn pool_property(&self, name: &str) -> Option<String> {
        self.shared.catalogue.read().pool_properties().get(name).cloned()
    }

    pub fn cache_stats(&self) -> CacheStats {
        self.shared.pool.cache().stats()
    }

    pub fn tier_stats(&self) -> TierStats {
        self.shared.pool.tier_stats()
    }

    pub fn set_cache_budget(&self, bytes: u64) {
        self.shared.pool.cache().set_budget(bytes);
        self.shared.pool.attach_tier();
    }

    /// The dataset, its snapshots and bookmarks by age, then each child likewise, by name.
    pub fn list(&self, name: &str, listing: Listing) -> Result<Vec<DatasetInfo>> {
        let (available, catalogue) = (self.shared.available_bytes(), self.shared.catalogue.read());
        let (mut ids, mut usage) = (Vec::new(), catalogue.usage());
        catalogue.in_listing_order(catalogue.resolve(name)?, listing, &mut ids);
        Ok(ids.into_iter().map(|id| catalogue.info(id, &mut usage, available)).collect())
    }

    /// Everything but bookmarks.
    pub fn datasets(&self) -> Vec<DatasetInfo> {
        let all = Listing { depth: usize::MAX, snapshots: true, bookmarks: false };
        self.list(self.shared.pool.name(), all).unwrap_or_default()
    }

    pub fn dataset(&self, name: &str) -> Result<DatasetInfo> {
        let (available, catalogue) = (self.shared.available_bytes(), self.shared.catalogue.read());
        Ok(catalogue.info(catalogue.resolve(name)?, &mut catalogue.usage(), available))
    }

    /// Opens a filesystem or a snapshot, which cannot be destroyed while the handle lives.
    pub fn open(&self, name: &str) -> Result<Filesystem> {
        let id = self.shared.catalogue.read().resolve_whole(name)?;
        let files = Filesystem::open(&self.shared, id)?;
        let is_volume = files.dataset.settings.load().volume.is_some();
        if is_volume { Err(Error::rejected("a volume has no files")) } else { Ok(files) }
    }
}
