//! The folders that mounts lie on, which are often inside the daemon's own mounts.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cenote_engine::{DatasetInfo, PropertySource};
use cenote_fuse::{MountError, clear_dead, isolated};

use crate::control::RunDir;
use crate::paths::{self, Provisional};
use crate::properties;

/// Follows the links in `path` until it enters one of the pool's mounts, `ours`. Links there are
/// refused: whoever can write to a dataset could steer its child's mount onto, say, `/etc`.
pub(super) fn locate(path: &Path, ours: &[PathBuf]) -> Result<PathBuf> {
    on_own_mounts(|| {
        path.iter().try_fold(PathBuf::new(), |folder, name| {
            let next = folder.join(name);
            if !ours.iter().any(|mount| folder.starts_with(mount)) {
                return Ok(paths::resolve(&next));
            }
            ensure!(
                ours.contains(&next) || !next.is_symlink(),
                "'{}' is a symbolic link inside the pool; remove it or choose another mountpoint",
                next.display()
            );
            Ok(next)
        })
    })
}

pub(super) fn require_vacant(path: &Path) -> Result<()> {
    on_own_mounts(|| paths::require_vacant(path))
}

/// Makes the folders that are missing, and keeps them only if `mount` succeeds.
pub(super) fn with_folders<T>(folders: &[&Path], mount: impl FnOnce() -> Result<T>) -> Result<T> {
    let made = on_own_mounts(|| {
        let mut made = Provisional::default();
        folders.iter().try_for_each(|folder| made.create_mountpoint(folder)).map(|()| made)
    })?;
    let outcome = mount();
    if outcome.is_ok() {
        made.keep();
    } else {
        on_own_mounts(|| {
            drop(made);
            Ok(())
        })?;
    }
    outcome
}

pub(super) fn remove_folder(path: &Path) {
    // A folder that holds something, or is gone already, needs no comment.
    let _ = isolated(None, || std::fs::remove_dir(path));
}

/// Removes the empty folder that a filesystem has left, unless someone chose that folder.
pub(super) fn remove_implied_folder(dataset: &DatasetInfo) {
    if let Some(path) = properties::mountpoint(dataset)
        && dataset.properties["mountpoint"].source != PropertySource::Local
    {
        remove_folder(path);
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

/// A dead daemon may have used another run folder, and left no record in ours. A live mount here
/// is an error, since a new one would hide it.
pub(super) fn clear_dead_below(path: &Path) -> Result<()> {
    Ok(cenote_mounts(|other| other.starts_with(path))?.try_for_each(|other| clear_dead(&other))?)
}

/// The chosen among all pools' mounts, newest first.
fn cenote_mounts(chosen: impl Fn(&Path) -> bool) -> Result<impl Iterator<Item = PathBuf>> {
    let mounts = cenote_fuse::mounted_datasets()?.into_iter().rev();
    Ok(mounts.map(|(_, path)| path).filter(move |path| chosen(path)))
}
