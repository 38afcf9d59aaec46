//! The table of a pool's mounts.
//!
//! Mounts nest, so one can come or go only while nothing of ours is mounted below it. Every
//! change takes down what is in the way, deepest first, and then puts it back.
//!
//! An ordinary user's mounts cannot really nest. An inner one is made in the run folder, and the
//! outer one shows a link to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use cenote_engine::{DatasetInfo, DatasetType, Engine, Filesystem, ObjectId};
use cenote_fuse::{Fences, Mount, MountError, Outside};

use super::mountpoints;
use super::seal::Seal;
use crate::control::RunDir;
use crate::control::protocol::MountReport;
use crate::properties;

/// A job that was just killed, or a passing `df`, holds a mount for a moment.
const BUSY_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Placement {
    pub dataset: String,
    pub path: PathBuf,
}

impl Placement {
    /// A filesystem at its mount point, if it has one.
    pub fn usual(dataset: &DatasetInfo) -> Option<Self> {
        let has_files = dataset.kind == DatasetType::Filesystem && !dataset.is_incomplete;
        let path = properties::mountpoint(dataset).filter(|_| has_files)?;
        Some(Self { dataset: dataset.name.clone(), path: path.to_owned() })
    }
}

pub(super) struct Mounts {
    engine: Engine,
    run_dir: Arc<RunDir>,
    pool: String,
    /// Each comes after the one it is mounted in. Its path has no links in it.
    table: Vec<(Placement, Mount)>,
    /// These two close the folders under the mounts that have stepped aside.
    fences: Fences,
    seals: Vec<Seal>,
}

impl Mounts {
    pub fn new(engine: Engine, run_dir: Arc<RunDir>) -> Self {
        let (table, fences, seals) = Default::default();
        Self { pool: engine.status().pool.name, engine, run_dir, table, fences, seals }
    }

    /// Notices what `umount` has removed.
    pub fn forget_unmounted(&mut self) {
        for index in (0..self.table.len()).rev() {
            if !self.table[index].1.is_alive() {
                self.remove(index);
            }
        }
        self.reopen(|_| true);
    }

    pub fn holds(&self, dataset: &str) -> bool {
        self.table.iter().any(|(placement, _)| placement.dataset == dataset)
    }

    /// Where the chosen datasets are mounted.
    pub fn paths(&self, chosen: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let placements = self.table.iter().map(|(placement, _)| placement);
        placements.filter(|place| chosen(&place.dataset)).map(|place| place.path.clone()).collect()
    }

    pub fn outside(&self, filesystem: &Filesystem) -> Option<Outside> {
        self.table.iter().find_map(|(_, mount)| mount.outside(filesystem))
    }

    /// Its directories that other datasets are mounted on.
    pub fn covered_in(&self, filesystem: &Filesystem) -> Vec<ObjectId> {
        let covered = |(placement, _): &(Placement, Mount)| {
            let (mount, path) = self.around(&placement.path)?;
            mount.outside(filesystem)?.find(path)
        };
        self.table.iter().filter_map(covered).collect()
    }

    pub fn report(&self) -> Vec<MountReport> {
        let describe = |(placement, mount): &(Placement, Mount)| MountReport {
            dataset: placement.dataset.clone(),
            path: placement.path.clone(),
            real_path: mount.path().to_owned(),
            requests: mount.requests().iter().map(|kind| kind.count).sum(),
        };
        self.table.iter().map(describe).collect()
    }

    /// For each mount, its dataset, its path and its requests.
    pub fn requests(&self) -> Vec<(String, PathBuf, Vec<cenote_fuse::Requests>)> {
        let describe = |(at, mount): &(Placement, Mount)| {
            (at.dataset.clone(), at.path.clone(), mount.requests())
        };
        self.table.iter().map(describe).collect()
    }

    /// Like [`Self::vacate`], for mounts that may come back. Until [`Self::settle`], a job that
    /// reaches one of their mount points gets an error, not the folder underneath.
    pub fn step_aside(&mut self, roots: &[PathBuf], force: bool) -> Result<Vec<Placement>> {
        for path in self.paths(|_| true) {
            if !roots.iter().any(|root| path.starts_with(root)) {
                continue;
            }
            self.fences.raise(&path);
            let closed = match self.around(&path) {
                Some((outer, dir)) => outer.expire_listing(dir),
                None if self.seals.iter().any(|seal| seal.path == path) => Ok(()),
                None => Seal::new(&path).map(|seal| self.seals.push(seal)),
            };
            if let Err(error) = closed {
                tracing::debug!(?path, %error, "cannot close a mount point");
            }
        }
        self.vacate(roots, force)
    }

    /// Ends a request: what has not been mounted again is not coming back.
    pub fn settle(&mut self) {
        self.reopen(|_| true);
        self.seals.clear();
        self.fences.let_lapse();
    }

    /// Opens the chosen mount points, unless something is mounted on them.
    fn reopen(&mut self, chosen: impl Fn(&Path) -> bool) {
        let table = &self.table;
        let is_free = |path: &Path| chosen(path) && table.iter().all(|(at, _)| at.path != path);
        self.fences.lower(is_free);
        self.seals.retain(|seal| !is_free(&seal.path));
    }

    /// The filesystem has left its mount point for good.
    pub fn abandon(&mut self, dataset: &DatasetInfo) {
        self.reopen(|path| Some(path) == properties::mountpoint(dataset));
        mountpoints::remove_implied_folder(dataset);
    }

    /// After a change, gives `placements` their datasets' new names, and takes them along with
    /// the mount points of the filesystems that were as in `before`. One that had none is added.
    pub fn follow(
        &mut self,
        placements: &mut Vec<Placement>,
        before: &[DatasetInfo],
        renamed: impl Fn(&str) -> String,
    ) {
        placements.iter_mut().for_each(|placement| placement.dataset = renamed(&placement.dataset));
        for old in before.iter().rev() {
            let Ok(new) = self.engine.dataset(&renamed(&old.name)) else { continue };
            if properties::mountpoint(old) == properties::mountpoint(&new) {
                continue;
            }
            let was_mounted = placements.extract_if(.., |at| at.dataset == new.name).count() > 0;
            self.abandon(old);
            if was_mounted || properties::mountpoint(old).is_none() {
                placements.extend(Placement::usual(&new));
            }
        }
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
                    removed.push(self.remove(index));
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
        let path = mountpoints::locate(&path, &self.paths(|_| true))?;
        if let Some((other, _)) = self.table.iter().find(|(other, _)| other.path == path) {
            let (other, path) = (&other.dataset, path.display());
            bail!("'{other}' is mounted at '{path}'; unmount it or choose another mountpoint");
        }
        let covered = self.step_aside(std::slice::from_ref(&path), false)?;
        // Mounts come back outermost first, so these stay away, and the path leads through them.
        self.reopen(|outer| path.starts_with(outer) && outer != path);
        let outcome = self.attach(Placement { dataset, path }).inspect_err(|_| self.record(None));
        self.restore(covered, outcome)
    }

    fn attach(&mut self, placement: Placement) -> Result<()> {
        let Placement { dataset, path } = &placement;
        let filesystem = self.engine.open(dataset)?;
        let aside = self.enclosing(path).map(|_| self.run_dir.mountpoint(dataset));
        let real_path = aside.as_ref().unwrap_or(path);
        mountpoints::clear_dead_below(real_path)?;
        self.record(Some(real_path));
        let mount = mountpoints::with_folders(&[path, real_path], || {
            Ok(Mount::new(filesystem, dataset, real_path, self.fences.inside(path))?)
        })?;
        let signposted =
            self.enclosing(path).map(|(outer, dir)| outer.point(dir, Some(mount.path())));
        self.table.push((placement, mount));
        Ok(signposted.unwrap_or(Ok(()))?)
    }

    /// If a mount cannot be made at `path` because that is inside another: the other, and the
    /// rest of the path.
    fn enclosing<'a>(&self, path: &'a Path) -> Option<(&Mount, &'a Path)> {
        self.around(path).filter(|_| !cenote_fuse::can_nest())
    }

    fn around<'a>(&self, path: &'a Path) -> Option<(&Mount, &'a Path)> {
        let mut outward = self.table.iter().rev().filter(|(outer, _)| outer.path != path);
        outward.find_map(|(outer, mount)| Some((mount, path.strip_prefix(&outer.path).ok()?)))
    }

    /// Drops the entry of a mount that has ended, and whatever stood in for it.
    fn remove(&mut self, index: usize) -> Placement {
        let (placement, mount) = self.table.remove(index);
        if mount.path() != placement.path {
            mountpoints::remove_folder(mount.path());
            if let Some((outer, dir)) = self.enclosing(&placement.path)
                && let Err(error) = outer.point(dir, None)
            {
                tracing::warn!(placement.dataset, %error, "cannot remove the link to a mount");
            }
        }
        self.record(None);
        placement
    }

    /// Refuses a mount point where a new mount would hide something.
    pub fn require_vacant(&self, path: &Path) -> Result<()> {
        mountpoints::require_vacant(&mountpoints::locate(path, &self.paths(|_| true))?)
    }

    fn record(&self, upcoming: Option<&Path>) {
        let paths = self.table.iter().map(|(_, mount)| mount.path());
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
