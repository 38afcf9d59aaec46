//! Mounting with `CAP_SYS_ADMIN`: open to all users, with set-id programs and device files.
//!
//! The type is `fuseblk` where loop devices can be had, because only there does the kernel pass
//! on `sync` and `syncfs`, and make `umount` wait for the daemon.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use cenote_loop::{LoopDevice, Settings};
use fuser::{Config, Session, SessionACL};
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, UnmountFlags};
use rustix::process::{getgid, getuid};
use rustix::thread::UnshareFlags;

use super::isolated::isolated;
use super::table::{BLOCK_TYPE, Entry, PLAIN_TYPE};

/// Several of the largest requests, so that one sequential reader keeps several threads busy.
const READAHEAD_KIB: &str = "4096";
const PLACEHOLDER_BYTES: u64 = 1 << 20;

pub fn open_device() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/fuse")
}

pub fn mount<S: fuser::Filesystem>(
    server: S,
    dataset: &str,
    at: &Path,
    read_only: bool,
    config: Config,
) -> io::Result<Session<S>> {
    let connection = open_device()?;
    let options = CString::new(format!(
        "fd={},rootmode=40000,user_id={},group_id={},default_permissions,allow_other",
        connection.as_raw_fd(),
        getuid().as_raw(),
        getgid().as_raw(),
    ))?;
    let mut flags = MountFlags::NOATIME;
    flags.set(MountFlags::RDONLY, read_only);
    let mount_as = |kind| Ok(rustix::mount::mount(dataset, at, kind, flags, options.as_c_str())?);

    let as_block = isolated(Some(connection.as_fd()), || {
        let device = placeholder()?;
        give_name(&device, dataset)?;
        mount_as(BLOCK_TYPE)
    });
    if let Err(error) = as_block {
        tracing::info!(dataset, %error, "no loop device, so sync and umount may not wait");
        isolated(Some(connection.as_fd()), || mount_as(PLAIN_TYPE))?;
    }
    Session::from_fd(server, connection.into(), SessionACL::All, config)
}

/// The block device that a `fuseblk` mount needs. Nothing is ever stored on it.
fn placeholder() -> io::Result<LoopDevice> {
    let backing = rustix::fs::memfd_create("cenote", MemfdFlags::CLOEXEC)?;
    rustix::fs::ftruncate(&backing, PLACEHOLDER_BYTES)?;
    LoopDevice::attach(backing, Settings::default())
}

/// Makes `dataset` a relative path to `device`, for this thread alone, so that `df` and the mount
/// table show the dataset. The link lies in a filesystem that ends with the thread.
#[allow(unsafe_code)]
fn give_name(device: &LoopDevice, dataset: &str) -> io::Result<()> {
    // SAFETY: only unsharing descriptors is unsound; this unshares the working directory.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    rustix::process::fchdir(unattached_mount("tmpfs")?)?;
    if let Some(parent) = Path::new(dataset).parent() {
        fs::create_dir_all(parent)?;
    }
    std::os::unix::fs::symlink(device.path(), dataset)
}

/// A mount that is in no table, and ends with its last user.
pub fn unattached_mount(kind: &str) -> rustix::io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}

/// The handshake can only lower the kernel's 128 KiB. Containers often have `/sys` read-only.
pub fn raise_readahead(entry: &Entry) {
    let suffix = if entry.kind == BLOCK_TYPE { "-fuseblk" } else { "" };
    let (major, minor) = entry.device;
    let setting = format!("/sys/class/bdi/{major}:{minor}{suffix}/read_ahead_kb");
    if let Err(error) = fs::write(setting, READAHEAD_KIB) {
        tracing::info!(dataset = entry.source, %error, "readahead stays at the kernel's default");
    }
}

pub fn unmount(entry: &Entry, force: bool) -> io::Result<()> {
    let unmount = |flags| rustix::mount::unmount(&entry.path, flags | UnmountFlags::NOFOLLOW);
    isolated(None, || {
        if !force {
            return Ok(unmount(UnmountFlags::empty())?);
        }
        match unmount(UnmountFlags::FORCE | UnmountFlags::DETACH) {
            // The root of a user namespace may detach, but not abort.
            Err(Errno::PERM) => Ok(unmount(UnmountFlags::DETACH)?),
            result => Ok(result?),
        }
    })
}
