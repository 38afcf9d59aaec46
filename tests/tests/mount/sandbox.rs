//! Threads with less than the test has: their own mounts, another user's id, or no io_uring.
//! The commands that such a thread runs inherit all of it, and other tests see none of it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::{panic, thread};

use cenote_tests::rig::{Rig, target_dir};
use rustix::fs::{CWD, FileType, Gid, Mode, Uid, mknodat};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub const NOBODY: u32 = 65534;

fn on_own_thread(test: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(test).join()).unwrap_or_else(|why| panic::resume_unwind(why));
}

/// Refuses rings as Docker's default profile does.
pub fn without_io_uring(test: impl FnOnce() + Send) {
    on_own_thread(|| {
        let refused = BTreeMap::from([(libc::SYS_io_uring_setup, Vec::new())]);
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        test();
    });
}

/// Other tests copy the main namespace, and for that moment an `umount` there is not the last.
pub fn with_own_mounts(rig: &Rig, test: impl FnOnce() + Send) {
    on_own_thread(|| {
        enter_mount_namespace(rig);
        test();
    });
}

/// With a `/dev` that holds only `null`, `urandom` and, if `fuse`, a `fuse` that is open to all.
pub fn with_own_devices(rig: &Rig, fuse: bool, test: impl FnOnce() + Send) {
    with_own_mounts(rig, || {
        let nodes = ["/dev/null", "/dev/urandom", "/dev/fuse"]
            .map(|path| (path, fs::metadata(path).unwrap().rdev()));
        cover("/dev".as_ref());
        for (path, number) in nodes.into_iter().take(2 + usize::from(fuse)) {
            mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), number).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        }
        test();
    });
}

pub fn give_to_nobody(rig: &Rig) {
    rig.shell(&format!("chown -R {NOBODY}:{NOBODY} ."));
}

pub fn as_nobody(rig: &Rig, test: impl FnOnce() + Send) {
    as_user(rig, NOBODY, &[], test);
}

/// The user's primary group has the same number.
pub fn as_user(rig: &Rig, id: u32, groups: &[u32], test: impl FnOnce() + Send) {
    with_own_devices(rig, true, || {
        open_the_way_to(&target_dir());
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        let groups: Vec<_> = groups.iter().copied().map(Gid::from_raw).collect();
        rustix::thread::set_thread_groups(&groups).unwrap();
        rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
        rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        test();
    });
}

#[allow(unsafe_code)]
fn enter_mount_namespace(rig: &Rig) {
    // SAFETY: only unsharing descriptors is unsound, and these flags leave them shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }.unwrap();
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    // The copies of other tests' mounts would keep those alive after their unmount.
    let table = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    for line in table.lines().filter(|line| line.contains(".cenote ")) {
        let path = line.split(' ').nth(1).unwrap().replace("\\040", " ");
        if !Path::new(&path).starts_with(rig.dir()) {
            // It may have gone with its parent.
            let _ = mount::unmount(path, UnmountFlags::DETACH);
        }
    }
}

/// A checkout may lie in a private home. An open folder takes that one's place.
fn open_the_way_to(dir: &Path) {
    let is_closed = |folder: &&Path| fs::metadata(folder).unwrap().mode() & 0o001 == 0;
    if let Some(closed) = dir.ancestors().filter(is_closed).last() {
        let real = File::open(dir).unwrap();
        cover(closed);
        fs::create_dir_all(dir).unwrap();
        mount::mount_bind_recursive(format!("/proc/self/fd/{}", real.as_raw_fd()), dir).unwrap();
    }
}

pub fn cover(dir: &Path) {
    mount::mount("tmpfs", dir, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
}
