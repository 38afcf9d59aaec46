//! Each way of asking for durability is honoured before it returns.
//!
//! The daemon is killed straight after the call, long before it would commit by itself. That shows
//! that the request reached the engine; the simulator shows that the engine flushes the devices.

use std::fs::{self, File};
use std::io::{IoSlice, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use cenote_tests::rig::{Rig, Shape, map_file, noise, open_with, sparse_file, wait_until};
use rustix::fs::OFlags;
use rustix::io::{ReadWriteFlags, pwritev2};
use rustix::process::Signal;

use crate::sandbox::with_own_mounts;

const BYTES: usize = 20_000;

/// Has `store` put some bytes at a new path, kills the daemon, and requires them to be there.
fn survives<Held>(rig: &Rig, name: &str, store: impl FnOnce(&Path, &[u8]) -> Held) {
    let (path, bytes) = (rig.path("tank").join(name), noise(name.len() as u64, BYTES));
    let daemon = rig.daemon();
    // Closing or unmapping could do the job that the call under test did not.
    let held = store(&path, &bytes);
    daemon.stop(Signal::KILL);
    drop(held);
    rig.import();
    assert!(fs::read(&path).is_ok_and(|found| found == bytes), "{name} was lost");
}

/// The kernel treats writes differently on each of these.
fn on_every_kind_of_handle(flags: OFlags, write: fn(&mut File, &[u8])) {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    for (kind, access) in [
        ("created write-only", OFlags::WRONLY | OFlags::CREATE),
        ("created read-write", OFlags::RDWR | OFlags::CREATE),
        ("created direct", OFlags::WRONLY | OFlags::CREATE | OFlags::DIRECT),
        ("reopened", OFlags::WRONLY),
    ] {
        survives(&rig, kind, |path, bytes| {
            if !access.contains(OFlags::CREATE) {
                File::create(path).unwrap();
            }
            let mut file = open_with(path, access | flags);
            write(&mut file, bytes);
            file
        });
    }
    rig.finish();
}

#[test]
fn fsync() {
    on_every_kind_of_handle(OFlags::empty(), |file, bytes| {
        file.write_all(bytes).and_then(|()| file.sync_all()).unwrap();
    });
}

#[test]
fn fdatasync() {
    on_every_kind_of_handle(OFlags::empty(), |file, bytes| {
        file.write_all(bytes).and_then(|()| file.sync_data()).unwrap();
    });
}

#[test]
fn o_sync() {
    on_every_kind_of_handle(OFlags::SYNC, |file, bytes| file.write_all(bytes).unwrap());
}

#[test]
fn o_dsync() {
    on_every_kind_of_handle(OFlags::DSYNC, |file, bytes| file.write_all(bytes).unwrap());
}

#[test]
fn one_write_flagged_dsync() {
    on_every_kind_of_handle(OFlags::empty(), |file, bytes| {
        assert_eq!(pwritev2(file, &[IoSlice::new(bytes)], 0, ReadWriteFlags::DSYNC), Ok(BYTES));
    });
}

#[test]
fn msync_and_fsync_of_a_directory() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    survives(&rig, "msync", |path, bytes| {
        let mut mapping = map_file(&sparse_file(path, BYTES as u64), true);
        mapping.copy_from_slice(bytes);
        mapping.flush().unwrap();
        mapping
    });
    survives(&rig, "renamed", |path, bytes| {
        fs::write(rig.path("tank/draft"), bytes).unwrap();
        fs::rename(rig.path("tank/draft"), path).unwrap();
        File::open(rig.path("tank")).unwrap().sync_all().unwrap();
    });
    rig.finish();
}

#[test]
fn syncfs_on_a_root_mount() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    survives(&rig, "syncfs", |path, bytes| {
        let file = sparse_file(path, BYTES as u64);
        let mut mapping = map_file(&file, true);
        mapping.copy_from_slice(bytes);
        rustix::fs::syncfs(&file).unwrap();
        (file, mapping)
    });
    rig.finish();
}

#[test]
fn umount_of_a_root_mount() {
    let rig = Rig::default();
    with_own_mounts(&rig, || {
        rig.create_pool(Shape::MIRROR, "256M");
        survives(&rig, "umount", |path, bytes| {
            fs::write(path, bytes).unwrap();
            rig.umount("tank");
        });
        rig.finish();
    });
}

/// Before Linux 6.18 the kernel keeps `sync` from FUSE, and only the regular commits are left.
#[test]
fn sync_on_a_root_mount() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let release = rig.shell("uname -r");
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let before = committed_bytes(&rig);
    survives(&rig, "sync", |path, bytes| {
        // `sync` also waits for other filesystems, which must not count as a pause in this one.
        let busy = File::create(rig.path("tank/busy")).unwrap();
        thread::spawn(move || while busy.write_at(b"x", 0).is_ok() {});
        fs::write(path, bytes).unwrap();
        rustix::fs::sync();
        if version < vec![6, 18] {
            await_commit(&rig, before);
        }
    });
    rig.finish();
}

#[test]
fn a_commit_follows_a_pause_unasked() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let before = committed_bytes(&rig);
    survives(&rig, "unsynced", |path, bytes| {
        fs::write(path, bytes).unwrap();
        await_commit(&rig, before);
    });
    rig.finish();
}

/// Sizes change as a commit starts to write, so that commit may still be running. The change made
/// here ensures that there is one to wait for.
fn await_commit(rig: &Rig, bytes_before: usize) {
    wait_until("a commit has the file", || committed_bytes(rig) >= bytes_before + BYTES);
    let durable = || rig.status()["txg"].take();
    let seen = durable();
    fs::write(rig.path("tank/later"), "").unwrap();
    wait_until("that commit is durable", || durable() != seen);
}

fn committed_bytes(rig: &Rig) -> usize {
    rig.number("referenced", "tank") as usize
}
