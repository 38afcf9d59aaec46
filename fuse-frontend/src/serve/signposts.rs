//! Directories that are shown as symbolic links.
//!
//! An ordinary user cannot mount inside their own FUSE mount: the helper that mounts for them
//! runs as root, whom the kernel keeps out. The inner filesystem is mounted elsewhere, and its
//! mount point leads there. Nothing is stored, so snapshots and later mounts see a directory.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cenote_engine::{Attributes, FileKind, ObjectId};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Signposts(RwLock<FxHashMap<ObjectId, PathBuf>>);

impl Signposts {
    pub fn set(&self, dir: ObjectId, target: Option<&Path>) {
        match target {
            Some(target) => self.0.write().insert(dir, target.to_owned()),
            None => self.0.write().remove(&dir),
        };
    }

    pub fn stands_at(&self, dir: ObjectId) -> bool {
        self.0.read().contains_key(&dir)
    }

    pub fn target(&self, dir: ObjectId) -> Option<Vec<u8>> {
        self.0.read().get(&dir).map(|target| target.as_os_str().as_bytes().to_vec())
    }

    /// What the kernel is told about a file.
    pub fn show(&self, file: Attributes) -> Attributes {
        let target = (file.kind == FileKind::Directory).then(|| self.target(file.id)).flatten();
        match target.map(|target| target.len() as u64) {
            Some(size) => {
                Attributes { kind: FileKind::Symlink, permissions: 0o777, links: 1, size, ..file }
            }
            None => file,
        }
    }
}
