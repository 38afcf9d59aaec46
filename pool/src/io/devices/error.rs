//! Why a device cannot be used, and what to do about it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::units::SECTOR_BYTES;

/// The path is quoted and escaped in the message, so it is safe to print.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {problem}")]
pub struct OpenError {
    pub path: PathBuf,
    pub problem: OpenProblem,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenProblem {
    #[error("no such file or device; check the path, or make a new image file with --size SIZE")]
    Missing,
    #[error("its folder does not exist; check the path, or make the folder first")]
    MissingFolder,
    #[error("it already exists; choose another name")]
    Exists,
    #[error("permission denied; run as its owner or as root, or change its permissions")]
    Permission,
    #[error("it is read-only; make it writable, or import the pool read-only")]
    ReadOnly,
    #[error(
        "it is busy: in use by a pool, a mount or another program; \
         export that pool, unmount it or stop the program"
    )]
    Busy,
    #[error(
        "it is not a regular file or a block device; name an image file, a disk or a partition"
    )]
    WrongKind,
    #[error("it is the same device as {first:?}; name each device once")]
    Repeated { first: PathBuf },
    #[error(
        "its sectors are {bytes} bytes and the most supported is {SECTOR_BYTES}; \
         reformat it with smaller sectors or use another device"
    )]
    LargeSectors { bytes: u32 },
    #[error(
        "its filesystem has no room for a file of that size; \
         choose a smaller size or another place, or free some space"
    )]
    NoRoom,
    #[error("{0}")]
    Other(io::Error),
}

impl OpenProblem {
    pub(super) fn at(self, path: &Path) -> OpenError {
        OpenError { path: path.into(), problem: self }
    }
}

impl From<io::Error> for OpenProblem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Missing,
            ErrorKind::AlreadyExists => Self::Exists,
            ErrorKind::PermissionDenied => Self::Permission,
            ErrorKind::ReadOnlyFilesystem => Self::ReadOnly,
            ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy | ErrorKind::WouldBlock => {
                Self::Busy
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Self::NoRoom
            }
            // A device node with no device behind it.
            _ if Errno::from_io_error(&error) == Some(Errno::NXIO) => Self::Missing,
            _ => Self::Other(error),
        }
    }
}

impl From<Errno> for OpenProblem {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}
