//! Opens one block device or image file, and keeps other users away from it.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FlockOperation, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::error::OpenProblem;
use crate::io::DeviceInfo;
use crate::units::SECTOR;

/// The kernel holds a killed daemon's devices until its last transfers end, a moment after the
/// process is gone. A device counts as busy only once it has stayed so for this long.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
const BUSY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read-only and without a lock, for looking at labels.
    Peek,
    /// Read-only, and held exclusively.
    ReadOnly,
    /// Held exclusively.
    ReadWrite,
}

#[derive(Debug)]
pub(super) struct Device {
    pub file: File,
    pub path: String,
    pub size_bytes: AtomicU64,
    /// Where its bytes are kept, whichever way they are reached.
    storage: Target,
    _image_lock: Option<ImageLock>,
}

impl Device {
    pub fn info(&self) -> DeviceInfo {
        DeviceInfo { path: self.path.clone(), size_bytes: self.size_bytes.load(Relaxed) }
    }

    /// Learns its present size.
    pub fn measure(&self) -> std::io::Result<()> {
        self.size_bytes.store((&self.file).seek(SeekFrom::End(0))?, Relaxed);
        Ok(())
    }

    pub fn is(&self, candidate: &Candidate<'_>) -> bool {
        self.storage == candidate.storage()
    }
}

/// What a path leads to, however it is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Block { number: u64 },
    Image { filesystem: u64, inode: u64 },
}

impl Target {
    fn of(metadata: &Metadata) -> Result<Self, OpenProblem> {
        if metadata.file_type().is_block_device() {
            Ok(Self::Block { number: metadata.rdev() })
        } else if metadata.is_file() {
            Ok(Self::Image { filesystem: metadata.dev(), inode: metadata.ino() })
        } else {
            Err(OpenProblem::WrongKind)
        }
    }

    /// A block device's attribute in sysfs, without its newline.
    fn attribute(self, name: &str) -> Option<Vec<u8>> {
        let Self::Block { number } = self else { return None };
        let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
        let mut value = fs::read(format!("/sys/dev/block/{major}:{minor}/{name}")).ok()?;
        value.pop();
        Some(value)
    }

    /// The file whose start a loop device shows.
    fn loop_backing(self) -> Option<(PathBuf, Self)> {
        self.attribute("loop/offset").filter(|offset| offset == b"0")?;
        let path = PathBuf::from(OsStr::from_bytes(&self.attribute("loop/backing_file")?));
        let target = Self::of(&fs::metadata(&path).ok()?).ok()?;
        Some((path, target))
    }
}

/// A device that has been looked at but not opened: opening a pipe or a tape has effects.
pub(super) struct Candidate<'a> {
    pub path: &'a Path,
    target: Target,
    backing: Option<(PathBuf, Target)>,
}

impl<'a> Candidate<'a> {
    pub fn find(path: &'a Path) -> Result<Self, OpenProblem> {
        let target = Target::of(&fs::metadata(path)?)?;
        Ok(Self { path, target, backing: target.loop_backing() })
    }

    fn storage(&self) -> Target {
        self.backing.as_ref().map_or(self.target, |backing| backing.1)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.storage() == other.storage()
    }

    pub fn open(&self, access: Access) -> Result<Device, OpenProblem> {
        let started = Instant::now();
        loop {
            match self.open_once(access) {
                Err(OpenProblem::Busy) if started.elapsed() < BUSY_PATIENCE => {
                    std::thread::sleep(BUSY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn open_once(&self, access: Access) -> Result<Device, OpenProblem> {
        let is_block = matches!(self.target, Target::Block { .. });
        let (locked, writable) = (access != Access::Peek, access == Access::ReadWrite);
        // The kernel lets a read-only block device be opened for writing, and fails the writes.
        if writable && self.target.attribute("ro").is_some_and(|flag| flag == b"1") {
            return Err(OpenProblem::ReadOnly);
        }
        let mut flags = OFlags::CLOEXEC | if writable { OFlags::RDWR } else { OFlags::RDONLY };
        flags.set(OFlags::EXCL, is_block && locked);
        let file = File::from(rustix::fs::open(self.path, flags, Mode::empty())?);
        if Target::of(&file.metadata()?)? != self.target {
            // Another program has just replaced it.
            return Err(OpenProblem::Busy);
        }
        if is_block {
            let bytes = rustix::fs::ioctl_blksszget(&file)?;
            if u64::from(bytes) > SECTOR {
                return Err(OpenProblem::LargeSectors { bytes });
            }
        }
        let image = match &self.backing {
            _ if !locked => None,
            _ if !is_block => Some(file.try_clone()?),
            // Otherwise one pool could be imported by the loop device and again by its file.
            Some((path, Target::Image { .. })) => File::open(path).ok(),
            _ => None,
        };
        let _image_lock = image.map(ImageLock::take).transpose()?;
        bypass_page_cache(&file)?;
        let (path, storage) = (self.path.to_string_lossy().into_owned(), self.storage());
        let device = Device { file, path, size_bytes: 0.into(), storage, _image_lock };
        device.measure()?;
        Ok(device)
    }
}

/// Turns on `O_DIRECT`, unless the filesystem refuses it for transfers aligned to our sectors.
fn bypass_page_cache(file: &File) -> Result<(), Errno> {
    let too_coarse = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .is_ok_and(|stat| {
            u64::from(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align)) > SECTOR
        });
    if too_coarse {
        return Ok(());
    }
    match rustix::fs::fcntl_setfl(file, OFlags::DIRECT) {
        Err(Errno::INVAL) => Ok(()),
        outcome => outcome,
    }
}

#[derive(Debug)]
struct ImageLock(File);

impl ImageLock {
    fn take(file: File) -> Result<Self, Errno> {
        match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
            // NFS gives a read-only handle only a shared lock, which still keeps writers out.
            Err(Errno::BADF) => rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared),
            outcome => outcome,
        }?;
        Ok(Self(file))
    }
}

impl Drop for ImageLock {
    /// Closing alone would leave the lock with any child that is between fork and exec.
    fn drop(&mut self) {
        let _ = rustix::fs::flock(&self.0, FlockOperation::Unlock);
    }
}
