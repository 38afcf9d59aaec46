//! The table of a pool's mounts.
//!
//! Mounts nest, so one can come or go only while nothing of ours is mounted below it. Every
//! change takes down what is in the way, deepest first, and then puts it back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use cenote_engine::{DatasetInfo, Engine, PropertySource};
use cenote_fuse::{Mount, MountError, clear_dead, isolated};

use crate::control::RunDir;
use crate::control::protocol::MountReport;
use crate::paths::{self, Provisional};
use crate::{names, properties};

/// A job that was just killed, or a passing `df`, holds a mount for a moment.
const BUSY_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Placement {
    pub dataset: String,
    pub path: PathBuf,
}

impl Placement {
    /// A filesystem at its mount point, if it has one.
    pub fn usual(dataset: &DatasetInfo) -> Option<Self> {
        let path =
            properties::mountpoint(dataset).filter(|_| !names::is_snapshot(&dataset.name))?;
        Some(Self { dataset: dataset.name.clone(), path: path.to_owned() })
    }
}

pub(super) struct Mounts {
    engine: Engine,
    run_dir: Arc<RunDir>,
    pool: String,
    /// Each comes after the one it is mounted in. Its path has no links in it.
    table: Vec<(Placement, Mount)>,
}

impl Mounts {
    pub fn new(engine: Engine, run_dir: Arc<RunDir>) -> Self {
        Self { pool: engine.status().pool.name, engine, run_dir, table: Vec::new() }
    }

    /// Notices what `umount` has removed.
    pub fn forget_unmounted(&mut self) {
        if self.table.extract_if(.., |(_, mount)| !mount.is_alive()).count() > 0 {
            self.record(None);
        }
    }

    pub fn holds(&self, dataset: &str) -> bool {
        self.table.iter().any(|(placement, _)| placement.dataset == dataset)
    }

    /// Where the chosen datasets are mounted.
    pub fn paths(&self, chosen: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let placements = self.table.iter().map(|(placement, _)| placement);
        placements.filter(|place| chosen(&place.dataset)).map(|place| place.path.clone()).collect()
    }

    pub fn report(&self) -> Vec<MountReport> {
        let describe = |(placement, mount): &(Placement, Mount)| MountReport {
            dataset: placement.dataset.clone(),
            path: placement.path.clone(),
            requests: mount.requests(),
        };
        self.table.iter().map(describe).collect()
    }

    /// Unmounts all that is at or below `roots`, or, if something is in use, none of it.
    pub fn vacate(&mut self, roots: &[PathBuf], force: bool) -> Result<Vec<Placement>> {
        let mut removed = Vec::new();
        for index in (0..self.table.len()).rev() {
            let (placement, mount) = &mut self.table[index];
            if !roots.iter().any(|root| placement.path.starts_with(root)) {
                continue;
            }
            let path = placement.path.display();
            let error = match unmount_patiently(mount, force) {
                Ok(()) => {
                    removed.push(self.table.remove(index).0);
                    continue;
                }
                Err(MountError::Busy) => anyhow!(
                    "cannot unmount '{path}': pool or dataset is busy; stop what is using it \
                     (`fuser -vm` lists that), or force the unmount with -f"
                ),
                Err(error) => anyhow!("cannot unmount '{path}': {error}"),
            };
            return self.restore(removed, Err(error));
        }
        self.record(None);
        Ok(removed)
    }

    /// Mounts `placements` whatever the `outcome` of the work that came before, and reports both.
    pub fn restore<T>(&mut self, placements: Vec<Placement>, outcome: Result<T>) -> Result<T> {
        let problems = self.mount_each(placements).join("; ");
        match outcome {
            _ if problems.is_empty() => outcome,
            Ok(_) => bail!("the change was made, but: {problems}"),
            Err(error) => bail!("{error:#}; and {problems}"),
        }
    }

    /// Mounts what it can, and returns a message for each of the rest.
    pub fn mount_each(&mut self, mut placements: Vec<Placement>) -> Vec<String> {
        placements.sort_by(|left, right| left.path.cmp(&right.path));
        let mount = |placement: Placement| {
            let dataset = placement.dataset.clone();
            self.mount(placement).err().map(|error| format!("cannot mount '{dataset}': {error:#}"))
        };
        placements.into_iter().filter_map(mount).collect()
    }

    pub fn mount(&mut self, Placement { dataset, path }: Placement) -> Result<()> {
        let path = self.locate(&path)?;
        if let Some((other, _)) = self.table.iter().find(|(other, _)| other.path == path) {
            let (other, path) = (&other.dataset, path.display());
            bail!("'{other}' is mounted at '{path}'; unmount it or choose another mountpoint");
        }
        let covered = self.vacate(std::slice::from_ref(&path), false)?;
        let outcome = self.attach(Placement { dataset, path });
        self.record(None);
        self.restore(covered, outcome)
    }

    fn attach(&mut self, placement: Placement) -> Result<()> {
        let Placement { dataset, path } = &placement;
        let filesystem = self.engine.open(dataset)?;
        // A dead daemon may have used another run folder, and left no record in ours.
        cenote_mounts(|other| other.starts_with(path))?.try_for_each(|other| clear_dead(&other))?;
        let made = on_own_mounts(|| {
            let mut made = Provisional::default();
            made.create_mountpoint(path).map(|()| made)
        })?;
        self.record(Some(path));
        match Mount::new(filesystem, dataset, path) {
            Ok(mount) => self.table.push((placement, mount)),
            Err(error) => {
                return on_own_mounts(|| {
                    drop(made);
                    Err(error.into())
                });
            }
        }
        made.keep();
        Ok(())
    }

    /// Refuses a mount point where a new mount would hide something.
    pub fn require_vacant(&self, path: &Path) -> Result<()> {
        self.locate(path).and_then(|_| on_own_mounts(|| paths::require_vacant(path)))
    }

    /// Follows the links in `path`, except inside the pool: whoever can write to a dataset could
    /// otherwise steer its child's mount onto, say, `/etc`.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let ours = self.paths(|_| true);
        on_own_mounts(|| {
            for link in path.ancestors().filter(|part| part.is_symlink()) {
                let folder = paths::resolve(link.parent().unwrap_or(link));
                ensure!(
                    !ours.iter().any(|mount| folder.starts_with(mount)),
                    "'{}' is a symbolic link inside the pool; remove it or choose another \
                     mountpoint",
                    link.display()
                );
            }
            Ok(paths::resolve(path))
        })
    }

    fn record(&self, upcoming: Option<&Path>) {
        let paths = self.table.iter().map(|(placement, _)| placement.path.as_path());
        let paths: Vec<_> = paths.chain(upcoming).collect();
        if let Err(error) = self.run_dir.record_mounts(&self.pool, &paths) {
            tracing::warn!(%error, "cannot record the mounts");
        }
    }
}

fn unmount_patiently(mount: &mut Mount, force: bool) -> Result<(), MountError> {
    let started = Instant::now();
    loop {
        match mount.unmount(force) {
            Err(MountError::Busy) if started.elapsed() < BUSY_PATIENCE => sleep(BUSY_PATIENCE / 20),
            outcome => return outcome,
        }
    }
}

/// Removes the empty folder that a filesystem has left, unless someone chose that folder.
pub(super) fn remove_implied_folder(dataset: &DatasetInfo) {
    if let Some(path) = properties::mountpoint(dataset)
        && dataset.properties["mountpoint"].source != PropertySource::Local
    {
        // A folder that holds something, or is gone already, needs no comment.
        let _ = isolated(None, || std::fs::remove_dir(path));
    }
}

/// Every use of a path that may lead into the pool goes through here; `isolated` says why.
fn on_own_mounts<T: Send>(call: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    isolated(None, || Ok(call()))?
}

/// Removes the mounts that a pool's dead daemon left.
pub fn clear_dead_mounts(run_dir: &RunDir, pool: &str) -> Result<()> {
    let recorded = run_dir.recorded_mounts(pool);
    for path in cenote_mounts(|path| recorded.iter().any(|known| known == path))? {
        match clear_dead(&path) {
            // Another pool has been mounted there since.
            Err(MountError::Served(_)) => {}
            outcome => outcome?,
        }
    }
    Ok(run_dir.record_mounts(pool, &[])?)
}

/// The chosen among all pools' mounts, newest first.
fn cenote_mounts(chosen: impl Fn(&Path) -> bool) -> Result<impl Iterator<Item = PathBuf>> {
    let mounts = cenote_fuse::mounted_datasets()?.into_iter().rev();
    Ok(mounts.map(|(_, path)| path).filter(move |path| chosen(path)))
}
