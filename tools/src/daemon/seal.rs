//! Keeps jobs from writing into a mount point on another filesystem while its mount is away.
//!
//! Modes do not stop root, so the folder is made immutable. That takes root, and a filesystem
//! with the flag. Mount points inside the pool have fences instead.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, IFlags, Mode, OFlags, ioctl_getflags, ioctl_setflags, openat};
use rustix::mount::{OpenTreeFlags, open_tree};

/// Lifted on drop.
pub(super) struct Seal {
    pub path: PathBuf,
    folder: OwnedFd,
    flags: IFlags,
}

impl Seal {
    /// Seals the folder that the mount at `path` covers.
    pub fn new(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        // A copy of the parent's mount has nothing mounted in it.
        let bare = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let how = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = openat(open_tree(CWD, parent, bare)?, name, how, Mode::empty())?;
        let flags = ioctl_getflags(&folder)?;
        ioctl_setflags(&folder, flags | IFlags::IMMUTABLE)?;
        Ok(Self { path: path.to_owned(), folder, flags })
    }
}

impl Drop for Seal {
    fn drop(&mut self) {
        if let Err(error) = ioctl_setflags(&self.folder, self.flags) {
            tracing::warn!(path = ?self.path, %error, "the folder under a mount stays immutable");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

    use super::*;

    #[test]
    fn the_folder_under_a_mount_takes_no_files_until_the_seal_is_lifted() {
        let beside_test = std::env::current_exe().unwrap();
        let folder = tempfile::tempdir_in(beside_test.parent().unwrap()).unwrap();
        let write = || fs::write(folder.path().join("file"), "").map_err(|error| error.kind());
        mount("cover", folder.path(), "tmpfs", MountFlags::empty(), None).unwrap();
        let (seal, on_top) = (Seal::new(folder.path()), write());
        unmount(folder.path(), UnmountFlags::DETACH).unwrap();
        assert_eq!((on_top, write()), (Ok(()), Err(io::ErrorKind::PermissionDenied)));
        drop(seal.unwrap());
        assert_eq!(write(), Ok(()));
    }
}
