//! A reader's folder, as the kernel shows it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::request::Request;

const READING: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NOCTTY);
const PATH_MAX: usize = 4096;

pub struct Folder {
    pub handle: OwnedFd,
    /// Absolute.
    pub path: PathBuf,
    pub dataset: String,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let handle = rustix::fs::open(path, READING | OFlags::DIRECTORY, Mode::empty())?;
        let dataset = dataset_on(rustix::fs::fstat(&handle)?.st_dev)?.ok_or_else(|| {
            io::Error::new(ErrorKind::Unsupported, "not in a mounted Cenote dataset")
        })?;
        Ok(Self { handle, path: std::path::absolute(path)?, dataset })
    }

    /// The path as the daemon takes it. It refuses an empty one.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a [u8] {
        let (path, own) = (path.as_os_str().as_bytes(), self.path.as_os_str().as_bytes());
        if path.len() >= PATH_MAX {
            return b"";
        }
        let below = path.strip_prefix(own.strip_suffix(b"/").unwrap_or(own));
        below.and_then(|rest| rest.strip_prefix(b"/")).unwrap_or(path)
    }

    /// An ordinary read, through the mount.
    pub fn open_range(&self, request: &Request) -> io::Result<impl Read + use<>> {
        let file = rustix::fs::openat(&self.handle, &request.path, READING, Mode::empty())?;
        let (mut file, bytes) = (File::from(file), &request.bytes);
        if bytes.start > 0 {
            file.seek(SeekFrom::Start(bytes.start))?;
        }
        Ok(file.take(bytes.end.saturating_sub(bytes.start)))
    }
}

fn dataset_on(device: u64) -> io::Result<Option<String>> {
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let table = fs::read("/proc/thread-self/mountinfo")?;
    Ok(String::from_utf8_lossy(&table).lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut fields = filesystem.split(' ');
        let is_it = mount.split(' ').nth(2)? == number && fields.next()?.ends_with(".cenote");
        fields.next().filter(|_| is_it).map(|source| source.replace("\\040", " "))
    }))
}
