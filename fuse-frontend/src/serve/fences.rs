//! Mount points that are closed while their mount is away.
//!
//! A rollback or a receive replaces a mount. In between, its path leads to the directory
//! underneath, in the outer dataset, where a job would find no files and leave its own to be
//! hidden. The outer mount answers `EBUSY` for that directory instead.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cenote_engine::{Error, Filesystem, ObjectId, Result};
use parking_lot::RwLock;

/// A job that passed the mount point just before the mount came back has yet to make its request.
const LINGER: Duration = Duration::from_secs(5);

/// Shared by all the mounts of a pool, so that a new one starts with its fences up.
#[derive(Clone, Default)]
pub struct Fences(Arc<RwLock<Vec<Fence>>>);

struct Fence {
    path: PathBuf,
    until: Option<Instant>,
}

impl Fence {
    fn stands(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() < until)
    }
}

impl Fences {
    pub fn raise(&self, path: &Path) {
        self.lower(|other| other == path);
        self.0.write().push(Fence { path: path.to_owned(), until: None });
    }

    pub fn lower(&self, chosen: impl Fn(&Path) -> bool) {
        self.0.write().retain(|fence| fence.stands() && !chosen(&fence.path));
    }

    /// The mounts are back, so the fences that remain may fall by themselves.
    pub fn let_lapse(&self) {
        for fence in self.0.write().iter_mut() {
            fence.until.get_or_insert_with(|| Instant::now() + LINGER);
        }
    }

    /// For the mount that people reach at `root`.
    pub fn inside(&self, root: &Path) -> Fenced {
        Fenced { fences: self.clone(), root: root.to_owned() }
    }
}

pub struct Fenced {
    fences: Fences,
    root: PathBuf,
}

impl Fenced {
    /// Must precede listing `dir`, and finding or making a name in it.
    pub(super) fn admit(&self, filesystem: &Filesystem, dir: ObjectId) -> Result<()> {
        let fences = self.fences.0.read();
        let standing = fences.iter().filter(|fence| dir != ObjectId::ROOT && fence.stands());
        let mut inner = standing.filter_map(|fence| fence.path.strip_prefix(&self.root).ok());
        let is_fenced = inner.any(|path| descend(filesystem, path).is_ok_and(|at| at.1 == dir));
        if is_fenced { Err(Error::Busy) } else { Ok(()) }
    }
}

/// The parent of the file at a relative path, and that file.
pub(super) fn descend(filesystem: &Filesystem, path: &Path) -> Result<(ObjectId, ObjectId)> {
    path.iter().try_fold((ObjectId::ROOT, ObjectId::ROOT), |(_, parent), name| {
        Ok((parent, filesystem.lookup(parent, name.as_bytes())?.id))
    })
}
