//! Puts FUSE connections in the mount table, and takes them out.

mod deadman;
mod isolated;
mod privileged;
mod table;
mod unprivileged;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fuser::{Config, Session};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use crate::error::MountError;
pub use deadman::{Deadman, abort_switch};
pub use isolated::{close_isolated, isolated};
pub use table::{Entry, covered_paths};

const MIN_THREADS: usize = 12;
const MAX_THREADS: usize = 32;

/// Whether this process could mount, so that a command can refuse before it changes anything.
pub fn check_available() -> Result<(), MountError> {
    privileged::open_device().map_err(MountError::NoDevice)?;
    if may_mount() {
        Ok(())
    } else if rustix::process::geteuid().is_root() {
        Err(MountError::NoCapability)
    } else if unprivileged::has_helper() {
        Ok(())
    } else {
        Err(MountError::NoHelper)
    }
}

/// Whether this process can mount inside one of its own mounts.
pub fn can_nest() -> bool {
    may_mount()
}

/// The dataset and the place of every Cenote mount, served or not, in the order they were made.
pub fn mounted_datasets() -> io::Result<Vec<(String, PathBuf)>> {
    let entries = table::read()?.into_iter().filter(Entry::is_cenote);
    Ok(entries.map(|entry| (entry.source, entry.path)).collect())
}

/// The `st_dev` of every Cenote mount.
pub fn mounted_devices() -> io::Result<Vec<u64>> {
    let entries = table::read()?.into_iter().filter(Entry::is_cenote);
    Ok(entries.map(|entry| rustix::fs::makedev(entry.device.0, entry.device.1)).collect())
}

/// Detaches the mount at `at` if its daemon died. Does nothing if no Cenote mount is there.
pub fn clear_dead(at: &Path) -> Result<(), MountError> {
    let failed = |cause| MountError::Detach { at: at.to_owned(), cause };
    let entries = table::read().map_err(failed)?;
    let Some(entry) = table::topmost(&entries, at).filter(|entry| entry.is_cenote()) else {
        return Ok(());
    };
    if isolated(None, || Ok(rustix::fs::statfs(at)?)).is_ok() {
        return Err(MountError::Served(at.to_owned()));
    }
    let Err(cause) = unmount(entry, true) else {
        return Ok(());
    };
    // No path leads through a dead mount, but detaching it takes along what is mounted inside.
    let mut outer = at.ancestors().skip(1).filter_map(|path| table::topmost(&entries, path));
    match outer.find(|entry| entry.is_cenote()) {
        Some(outer) if clear_dead(&outer.path).is_ok() => Ok(()),
        _ => Err(failed(cause)),
    }
}

/// Mounts `server` and completes the handshake with the kernel.
pub fn attach<S: fuser::Filesystem>(
    server: S,
    dataset: &str,
    at: &Path,
    read_only: bool,
) -> io::Result<(Session<S>, Entry)> {
    let at = isolated(None, || {
        let at = fs::canonicalize(at)?;
        if at.is_dir() { Ok(at) } else { Err(Errno::NOTDIR.into()) }
    })?;
    let mut config = Config::default();
    config.n_threads = Some(thread_count());
    let mount = if may_mount() { privileged::mount } else { unprivileged::mount };
    let session = mount(server, dataset, &at, read_only, config)?;
    let entries = table::read()?;
    let entry = table::topmost(&entries, &at).filter(|entry| entry.is_cenote());
    let entry = entry.ok_or_else(|| io::Error::other("it was unmounted at once"))?;
    if may_mount() {
        privileged::raise_readahead(entry);
    }
    Ok((session, entry.clone()))
}

/// Takes a live mount out of the table, wherever renames have moved it to.
pub fn detach(mounted: &Entry, force: bool) -> Result<(), MountError> {
    let failed = |cause| MountError::Detach { at: mounted.path.clone(), cause };
    let entries = table::read().map_err(failed)?;
    let views: Vec<_> = entries.iter().filter(|entry| entry.same_filesystem(mounted)).collect();
    let Some(&first) = views.first() else {
        return Ok(());
    };
    // Unmounting goes by path, so it must not be tried where another mount lies on top.
    if table::topmost(&entries, &first.path) != Some(first) {
        return if force { Ok(()) } else { Err(MountError::Busy) };
    }
    // Copies made by propagation lie in other views of the parent, and go with the first.
    let bound_elsewhere = views.iter().any(|view| !table::same_place(&entries, view, first));
    if bound_elsewhere && !force {
        return Err(MountError::Busy);
    }
    unmount(first, force).map_err(|cause| match cause.kind() {
        io::ErrorKind::ResourceBusy => MountError::Busy,
        _ => failed(cause),
    })
}

/// How many threads serve each mount. They mostly wait for devices, so they outnumber the cores.
pub fn thread_count() -> usize {
    (2 * core_count()).clamp(MIN_THREADS, MAX_THREADS)
}

/// Asking reads the control group's files, so it is done once.
pub fn core_count() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

fn unmount(entry: &Entry, force: bool) -> io::Result<()> {
    if may_mount() {
        privileged::unmount(entry, force)
    } else {
        unprivileged::unmount(entry, force)
    }
}

fn may_mount() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}
