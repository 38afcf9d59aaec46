//! How mounts appear to the rest of the system, and how they leave it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use cenote_tests::rig::{Rig, Shape, errno_of, wait_until};
use rustix::fs::{StatVfsMountFlags, major, minor, statvfs};
use rustix::io::Errno;

use crate::sandbox::with_own_devices;

/// Identifies one use of the mount's loop device, since another test may take the device next.
fn loop_use(rig: &Rig) -> impl Fn() -> bool {
    let device = fs::metadata(rig.path("tank")).unwrap().dev();
    let dir = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    let sequence = move || {
        let attached = dir.join("loop").exists();
        fs::read_to_string(dir.join("diskseq")).ok().filter(|_| attached)
    };
    let ours = sequence().expect("the mount has a loop device");
    move || sequence().as_ref() == Some(&ours)
}

#[test]
fn a_root_mount_is_named_after_its_dataset_and_returns_its_loop_device() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.run("create tank/child");
    let shown = rig.shell("findmnt -rno SOURCE,FSTYPE -M tank/child");
    assert_eq!(shown, "tank/child fuseblk.cenote");
    let readahead = "cat /sys/class/bdi/$(findmnt -rno MAJ:MIN -M tank)-fuseblk/read_ahead_kb";
    assert_eq!(rig.shell(readahead), "4096");

    let in_use = loop_use(&rig);
    rig.kill_daemon();
    assert_eq!(errno_of(fs::write(rig.path("tank/file"), "")), Errno::NOTCONN);
    rig.import();
    wait_until("the dead mount's loop device is free", || !in_use());
    assert_eq!(rig.mounts().len(), 2);

    let in_use = loop_use(&rig);
    rig.finish();
    wait_until("the loop device is free", || !in_use());
}

#[test]
fn a_mount_in_use_goes_only_by_force_and_keeps_what_was_written() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("mkdir bound; mount --bind tank bound");
    assert!(rig.fail("pool export tank").contains("busy"));
    rig.shell("umount bound; mount -t tmpfs cover tank");
    assert!(rig.fail("pool export tank").contains("busy"));
    rig.shell("umount tank");

    let file = File::create(rig.path("tank/file")).unwrap();
    file.write_all_at(b"kept", 0).unwrap();
    assert!(rig.fail("pool export tank").contains("busy"));
    rig.run("pool export -f tank");
    assert_eq!(errno_of(file.write_all_at(b"late", 0)), Errno::NOTCONN);
    rig.import();
    assert_eq!(fs::read(rig.path("tank/file")).unwrap(), b"kept");
    rig.finish();
}

#[test]
fn the_kernel_knows_that_snapshots_and_read_only_datasets_cannot_be_written() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("echo content > tank/file; mkdir view");
    rig.run("snapshot tank@now");
    rig.run("mount tank@now view");
    rig.run("set readonly=on tank");
    for dir in ["view", "tank"].map(|dir| rig.path(dir)) {
        assert!(statvfs(&dir).unwrap().f_flag.contains(StatVfsMountFlags::RDONLY));
        assert_eq!(errno_of(File::options().write(true).open(dir.join("file"))), Errno::ROFS);
        assert_eq!(fs::read(dir.join("file")).unwrap(), b"content\n");
    }
    rig.finish();
}

#[test]
fn without_loop_devices_root_gets_a_plain_mount() {
    let rig = Rig::default();
    with_own_devices(&rig, true, || {
        rig.create_pool(Shape::MIRROR, "256M");
        let shown = rig.shell("echo content > tank/file; findmnt -rno SOURCE,FSTYPE -M tank");
        assert_eq!(shown, "tank fuse.cenote");
        rig.shell("umount tank");
        rig.run("mount tank");
        assert_eq!(fs::read(rig.path("tank/file")).unwrap(), b"content\n");
        rig.finish();
    });
}

#[test]
fn a_mount_costs_the_daemon_little_memory() {
    const MOUNTS: u64 = 40;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let status = format!("/proc/{}/status", rig.pool_number("pid"));
    let resident_kib =
        || rig.shell(&format!("awk '/VmRSS/ {{ print $2 }}' {status}")).parse::<u64>().unwrap();
    let before = resident_kib();
    for index in 0..MOUNTS {
        rig.run(&format!("create tank/{index}"));
        fs::write(rig.path(format!("tank/{index}/file")), "content").unwrap();
    }
    let each_kib = resident_kib().saturating_sub(before) / MOUNTS;
    assert!(each_kib < 10 << 10, "{each_kib} KiB");
    rig.finish();
}
