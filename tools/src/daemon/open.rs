//! Creates or imports the pool, and brings it into service.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cenote_engine::Engine;
use cenote_pool::io::{Access, Devices};
use cenote_pool::{Change, ImportOptions};
use serde::{Deserialize, Serialize};

use super::service::Service;
use crate::control::RunDir;
use crate::control::protocol::Invocation;
use crate::devices::fresh::Plan;
use crate::host;
use crate::paths::{self, Provisional};
use crate::properties::{self, PoolSettings, Setting};

/// All that a daemon needs to start. Its paths are absolute.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    /// The name it will be served under.
    pub pool: String,
    pub settings: PoolSettings,
    pub task: Task,
    pub invocation: Invocation,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Create {
        plan: Plan,
        root_settings: Vec<Setting>,
    },
    Import {
        id: u64,
        devices: Vec<PathBuf>,
        rename: bool,
        rewind: bool,
        discard_log: bool,
        mount: bool,
        serve: bool,
    },
}

impl Task {
    pub(super) fn name_taken(&self) -> &'static str {
        match self {
            Self::Create { .. } => "pool already exists; choose another name",
            Self::Import { .. } => {
                "a pool with that name already exists; if this is another, import it under a new \
                 name with `cenote pool import POOL NEW_NAME`"
            }
        }
    }
}

/// Also returns a message for each filesystem that could not be mounted.
pub(super) fn open(orders: Orders, run_dir: &Arc<RunDir>) -> Result<(Service, Vec<String>)> {
    let Orders { pool, settings, task, .. } = orders;
    let env = host::env(settings.cache_size.unwrap_or_default().bytes());
    match task {
        Task::Create { plan, root_settings } => {
            let mut made = Provisional::default();
            let default = format!("/{pool}");
            let mountpoint = properties::value_of(&root_settings, "mountpoint").unwrap_or(&default);
            if mountpoint != "none" {
                prepare_mountpoint(Path::new(mountpoint), &plan, &mut made)?;
            }
            let (devices, spec, additions) = plan.prepare(&pool, &mut made)?;
            let devices = Arc::new(devices);
            let engine =
                Engine::create(devices.clone(), env, &spec, host::owner(), &root_settings)?;
            if !additions.is_empty() {
                engine
                    .change_devices(&Change::Together(additions))
                    .inspect_err(|_| drop(engine.destroy_pool()))?;
            }
            let id_lock = run_dir.lock_id(engine.status().pool.id)?;
            let service = Service::start(engine, devices, run_dir, id_lock, settings)?;
            if let Some(problem) = service.mount_all()?.pop() {
                service.stop(true, true, || {})?;
                bail!(problem);
            }
            made.keep();
            Ok((service, Vec::new()))
        }
        Task::Import { id, devices, rename, rewind, discard_log, mount, serve } => {
            if mount {
                cenote_fuse::check_available()?;
            }
            let read_only = settings.read_only;
            let access = if read_only { Access::ReadOnly } else { Access::ReadWrite };
            let devices = Arc::new(Devices::open(&devices, access)?);
            let id_lock = run_dir.lock_id(id)?;
            let options = ImportOptions {
                read_only,
                rewind,
                discard_log,
                new_name: rename.then(|| pool.clone()),
            };
            let engine = Engine::import(devices.clone(), env, &options)
                .inspect_err(|_| drop(run_dir.forget_id(id)))?;
            let found = engine.status().pool.name;
            ensure!(found == pool, "the pool is now named '{found}'; import it by that name");
            let service = Service::start(engine, devices, run_dir, id_lock, settings)?;
            // Dead mounts fail their callers. They go as late as possible, because until the new
            // mounts are up a job would reach the disk underneath.
            let cleared = super::mountpoints::clear_dead_mounts(run_dir, &pool);
            let mut problems = Vec::from_iter(cleared.err().map(|error| error.to_string()));
            if mount {
                problems.extend(service.mount_all()?);
            }
            if serve {
                problems.extend(service.with_exports(|exports| Ok(exports.restore()))?);
            }
            Ok((service, problems))
        }
    }
}

fn prepare_mountpoint(mountpoint: &Path, plan: &Plan, made: &mut Provisional) -> Result<()> {
    cenote_fuse::check_available()?;
    paths::require_vacant(mountpoint)?;
    let resolved = paths::resolve(mountpoint);
    ensure!(
        !plan.paths().iter().any(|device| paths::resolve(device).starts_with(&resolved)),
        "mountpoint '{}' would hide the pool's own devices; choose another with -m",
        mountpoint.display()
    );
    made.create_mountpoint(mountpoint).map_err(|error| anyhow::anyhow!("{error} with -m"))
}
