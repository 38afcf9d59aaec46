//! A running pool: its engine, the engine's workers and its mounts.

use std::fs::File;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cenote_engine::{Engine, Worker};
use cenote_pool::Health;
use cenote_pool::io::Devices;
use parking_lot::Mutex;

use super::datasets;
use super::devices::Keeper;
use super::exports::Exports;
use super::history::History;
use super::mountpoints::remove_implied_folder;
use super::mounts::{Mounts, Placement};
use super::recorder::Recorder;
use crate::control::RunDir;
use crate::control::protocol::{PoolReport, StatsReport};
use crate::properties::{AUTOTRIM, CACHE_SIZE, CacheSize, PoolSettings};

const STOPPING: &str = "the pool is being exported";

pub(super) struct Service {
    pub engine: Engine,
    pub history: History,
    pub log: Option<String>,
    pub keeper: Keeper,
    pub recorder: Option<Recorder>,
    started: Instant,
    run_dir: Arc<RunDir>,
    cache_size: Mutex<CacheSize>,
    /// `None` once stopped. The lock puts all changes to mounts and their datasets in one order.
    running: Mutex<Option<Running>>,
    _id_lock: File,
}

struct Running {
    mounts: Mounts,
    exports: Exports,
    workers: Vec<JoinHandle<()>>,
}

impl Service {
    /// Nothing is mounted yet. What `settings` leaves open is as it was stored.
    pub fn start(
        engine: Engine,
        devices: Arc<Devices>,
        run_dir: &Arc<RunDir>,
        id_lock: File,
        settings: PoolSettings,
    ) -> Result<Self> {
        let spawn = |worker: Worker| {
            let engine = engine.clone();
            thread::Builder::new()
                .name(format!("{worker:?}").to_lowercase())
                .spawn(move || engine.work(worker))
        };
        let workers = Worker::ALL.into_iter().map(spawn).collect::<Result<_, _>>()?;
        let mounts = Mounts::new(engine.clone(), run_dir.clone());
        let exports = Exports::new(&engine);
        let stored = engine.pool_property(CACHE_SIZE).and_then(|text| CacheSize::parse(&text).ok());
        let service = Self {
            history: History::new(engine.clone()),
            keeper: Keeper::new(engine.clone(), devices),
            engine,
            log: None,
            recorder: None,
            started: Instant::now(),
            run_dir: run_dir.clone(),
            cache_size: Mutex::new(stored.unwrap_or_default()),
            running: Mutex::new(Some(Running { mounts, exports, workers })),
            _id_lock: id_lock,
        };
        // A pool too full to store a setting must still be imported.
        let sized = service.set_cache_size(settings.cache_size.or(stored).unwrap_or_default());
        if let Err(error) =
            sized.and(settings.autotrim.map_or(Ok(()), |on| service.set_autotrim(on)))
        {
            tracing::warn!("{error:#}");
        }
        Ok(service)
    }

    pub fn report(&self) -> PoolReport {
        PoolReport {
            status: self.engine.status(),
            pid: std::process::id(),
            backend: self.keeper.devices.backend_name().to_owned(),
            log: self.log.clone(),
            cache_size: *self.cache_size.lock(),
            autotrim: self.engine.pool_property(AUTOTRIM).is_none_or(|value| value != "off"),
            uptime: self.started.elapsed(),
        }
    }

    pub fn stats(&self) -> Result<StatsReport> {
        let requests = self.with_mounts(|mounts| Ok(mounts.requests()))?;
        Ok(StatsReport {
            cache: self.engine.cache_stats(),
            tier: self.engine.tier_stats(),
            requests,
        })
    }

    pub fn set_cache_size(&self, size: CacheSize) -> Result<()> {
        self.engine.set_cache_budget(size.bytes());
        let previous = std::mem::replace(&mut *self.cache_size.lock(), size);
        if previous == size || self.engine.status().pool.read_only {
            return Ok(());
        }
        self.engine
            .set_pool_property(CACHE_SIZE, &size.stored())
            .context("the cache size applies until export, but could not be stored")
    }

    pub fn set_autotrim(&self, on: bool) -> Result<()> {
        Ok(self.engine.set_pool_property(AUTOTRIM, if on { "on" } else { "off" })?)
    }

    pub fn with_mounts<T>(&self, action: impl FnOnce(&mut Mounts) -> Result<T>) -> Result<T> {
        let mut running = self.running.lock();
        let mounts = &mut running.as_mut().context(STOPPING)?.mounts;
        mounts.forget_unmounted();
        let outcome = action(mounts);
        mounts.settle();
        outcome
    }

    pub fn with_exports<T>(&self, action: impl FnOnce(&mut Exports) -> Result<T>) -> Result<T> {
        action(&mut self.running.lock().as_mut().context(STOPPING)?.exports)
    }

    /// Mounts what it can, and returns a message for each of the rest.
    pub fn mount_all(&self) -> Result<Vec<String>> {
        self.with_mounts(|mounts| {
            let datasets = datasets::tree(&self.engine, &self.engine.status().pool.name)?;
            let unmounted = datasets.iter().filter(|dataset| !mounts.holds(&dataset.name));
            let placements = unmounted.filter_map(Placement::usual).collect();
            Ok(mounts.mount_each(placements))
        })
    }

    /// After `Ok`, which carries warnings, the process must exit. After `Err` the pool runs on.
    /// `decided` is called once it is sure to stop, before the last commit.
    pub fn stop(&self, destroy: bool, force: bool, decided: impl FnOnce()) -> Result<Vec<String>> {
        let mut running = self.running.lock();
        let Running { mounts, exports, .. } = running.as_mut().context(STOPPING)?;
        let pool = self.engine.status().pool;
        let suspended = pool.health == Health::Suspended && !pool.read_only;
        ensure!(!(destroy && pool.read_only), "the pool is read-only; import it for writing first");
        ensure!(
            !suspended || (force && !destroy),
            "pool I/O is currently suspended, so nothing can be written; `cenote pool export -f` \
             lets it go, keeping what was last synced"
        );
        exports.require_unclaimed(force)?;
        mounts.forget_unmounted();
        mounts.vacate(&mounts.paths(|_| true), force)?;
        self.engine.dataset(&pool.name).iter().for_each(remove_implied_folder);

        self.recorder.iter().for_each(Recorder::record);
        decided();
        let Running { exports, workers, .. } = running.take().context(STOPPING)?;
        exports.stop(suspended);
        self.engine.stop_workers();
        let outcome = if suspended {
            // A worker may be stuck on a dead device, and there is nothing to wait for.
            Ok(())
        } else {
            workers.into_iter().for_each(|worker| worker.join().expect("a panic aborts"));
            match (pool.read_only, destroy) {
                (true, _) => Ok(()),
                (false, true) => self.engine.destroy_pool(),
                (false, false) => self.engine.export(),
            }
        };
        let failure = outcome.err().map(|error| format!("its last commit failed: {error}"));
        tracing::info!(suspended, failure, "stopped");
        if let Err(error) = self.run_dir.forget_id(pool.id).and(self.run_dir.release(&pool.name)) {
            tracing::warn!(%error, "cannot tidy the run folder");
        }
        Ok(Vec::from_iter(failure))
    }
}
