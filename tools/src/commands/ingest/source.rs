//! Reads the files that `ingest` copies.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cenote_engine::{Description, FileKind, MAX_XATTR_BYTES, Owner, Timestamp};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use crate::commands::folder::{CAREFULLY, kind_of};
use crate::host;

const TYPICAL_XATTR_BYTES: usize = 256;
const SET_UID: u16 = 0o4000;
const SET_GID: u16 = 0o2000;

/// A file as it was when it was looked at.
pub struct Original {
    pub description: Description,
    /// Of a file's content or a symlink's target.
    pub size: u64,
    /// Its filesystem and number.
    pub identity: (u64, u64),
    has_other_names: bool,
}

/// Who runs the command, unless it is root. Like `cp -a`, they cannot give files away.
fn ordinary_user() -> Option<Owner> {
    static USER: std::sync::LazyLock<Owner> = std::sync::LazyLock::new(host::owner);
    Some(*USER).filter(|user| user.uid != 0)
}

impl Original {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types depend on the architecture")]
    fn new(stat: &Stat, xattrs: Xattrs) -> io::Result<Self> {
        let kind = kind_of(FileType::from_raw_mode(stat.st_mode)).ok_or(Errno::NOTSUP)?;
        let (mut owner, mut permissions) =
            (Owner { uid: stat.st_uid, gid: stat.st_gid }, stat.st_mode as u16 & 0o7777);
        if let Some(user) = ordinary_user() {
            let groups = rustix::process::getgroups()?;
            if owner.gid != user.gid && groups.iter().all(|group| group.as_raw() != owner.gid) {
                (owner.gid, permissions) = (user.gid, permissions & !SET_GID);
            }
            if owner.uid != user.uid {
                (owner.uid, permissions) = (user.uid, permissions & !SET_UID);
            }
        }
        let time = |seconds, nanoseconds| Timestamp { seconds, nanoseconds };
        let description = Description {
            kind,
            permissions,
            owner,
            device: stat.st_rdev as u32,
            accessed: time(stat.st_atime as i64, stat.st_atime_nsec as u32),
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            xattrs,
        };
        let has_content = matches!(kind, FileKind::File | FileKind::Symlink);
        Ok(Self {
            description,
            size: if has_content { stat.st_size as u64 } else { 0 },
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            has_other_names: stat.st_nlink > 1,
        })
    }

    /// Its identity, if it has other names.
    pub fn shared_identity(&self) -> Option<(u64, u64)> {
        self.has_other_names.then_some(self.identity)
    }

    pub fn of(file: &File) -> io::Result<Self> {
        let xattrs = xattrs(
            |into| rustix::fs::flistxattr(file, into),
            |name, into| rustix::fs::fgetxattr(file, name, into),
        );
        Self::new(&rustix::fs::fstat(file)?, xattrs?)
    }
}

type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

fn xattrs(
    list: impl Fn(&mut [u8]) -> Result<usize, Errno>,
    get: impl Fn(&[u8], &mut [u8]) -> Result<usize, Errno>,
) -> io::Result<Xattrs> {
    fn fetch(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
        let attempt = |room: &mut [u8]| call(room).map(|len| room[..len].to_vec());
        match attempt(&mut [0; TYPICAL_XATTR_BYTES]) {
            Err(Errno::RANGE) => attempt(&mut vec![0; MAX_XATTR_BYTES]),
            outcome => outcome,
        }
    }
    let names = match fetch(list) {
        Err(Errno::NOTSUP) => Vec::new(),
        names => names?,
    };
    // Filesystems also show their own settings this way, such as `btrfs.compression`.
    let kept: [&[u8]; 4] = [b"user.", b"trusted.", b"security.", b"system.posix_acl_"];
    let names = names.split(|&byte| byte == 0);
    let names = names.filter(|name| kept.iter().any(|prefix| name.starts_with(prefix)));
    names.map(|name| Ok((name.to_vec(), fetch(|into| get(name, into))?))).collect()
}

pub struct Folder {
    pub handle: File,
    /// Only for messages. It may be longer than a system call takes.
    pub path: PathBuf,
}

impl Folder {
    pub fn path_of(&self, name: &CStr) -> PathBuf {
        self.path.join(OsStr::from_bytes(name.to_bytes()))
    }

    pub fn open(&self, name: &CStr, flags: OFlags) -> io::Result<File> {
        let open = |flags| rustix::fs::openat(&self.handle, name, flags | CAREFULLY, Mode::empty());
        // Only a file's owner may leave its access time alone.
        Ok(open(flags | OFlags::NOATIME).or_else(|_| open(flags))?.into())
    }

    /// Does not open the file.
    pub fn glance(&self, name: &CStr) -> io::Result<Original> {
        let stat = rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let folder = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        let path = Path::new(&folder).join(OsStr::from_bytes(name.to_bytes()));
        let xattrs = xattrs(
            |into| rustix::fs::llistxattr(&path, into),
            |name, into| rustix::fs::lgetxattr(&path, name, into),
        );
        Original::new(&stat, xattrs?)
    }

    /// A file that cannot be opened, with its target if it is a symlink.
    pub fn special(&self, name: &CStr) -> io::Result<(Original, CString)> {
        let original = self.glance(name)?;
        let target = match original.description.kind {
            FileKind::Symlink => rustix::fs::readlinkat(&self.handle, name, [])?,
            FileKind::File | FileKind::Directory => return Err(changed()),
            _ => CString::default(),
        };
        Ok((original, target))
    }
}

pub fn changed() -> io::Error {
    io::Error::other("it changed while it was being copied")
}

pub fn fill(file: &File, into: &mut [u8], offset: u64) -> io::Result<()> {
    let is_short = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
    file.read_exact_at(into, offset)
        .map_err(|error| if is_short(&error) { changed() } else { error })
}

/// The first offset from `offset` on that is not in a hole, as far as the filesystem tells.
pub fn skip_hole(file: &File, offset: u64) -> u64 {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => u64::MAX,
        found => found.unwrap_or(offset),
    }
}
