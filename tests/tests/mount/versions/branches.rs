//! Clone, promote, rename and rollback.

use std::fs::{self, File};

use cenote_tests::rig::{map_file, noise};

use super::*;
use crate::commands::assert_mounted;

#[test]
fn a_clone_shares_its_origin_and_can_take_its_place() {
    let rig = one_pool();
    write_noise(&rig, "tank/data/weights", 1, 8 * MIB);
    rig.shell("echo old > tank/data/label; zfs snapshot tank/data@v0; zfs snapshot tank/data@v1");
    let before = settled_bytes(&rig);
    rig.run("clone -p -o compression=zstd tank/data@v1 tank/tries/a");
    assert!(settled_bytes(&rig) < before + MIB);
    rig.shell("echo new > tank/tries/a/label; zfs snapshot tank/data@v2");
    assert_eq!(rig.shell("cat tank/data/label tank/tries/a/label"), "old\nnew");
    assert_eq!(rig.property("origin,compression", "tank/tries/a"), "tank/data@v1\nzstd");
    assert_eq!(rig.property("clones", "tank/data@v1"), "tank/tries/a");

    rig.run("mount tank/data@v0 v0");
    rig.run("promote tank/tries/a");
    assert_eq!(listed(&rig, "-t snapshot"), "tank/data@v2 tank/tries/a@v0 tank/tries/a@v1");
    assert_eq!(rig.property("origin", "tank/data tank/tries/a"), "tank/tries/a@v1\n-");
    assert_eq!(rig.shell("findmnt -no SOURCE v0; cat v0/label"), "tank/tries/a@v0\nold");
    assert!(
        bytes(&rig, "used", "tank/tries/a") > 8 * MIB && bytes(&rig, "used", "tank/data") < MIB
    );
    rig.run("destroy -r tank/data");
    rig.reimport();
    assert!(fs::read(rig.path("tank/tries/a/weights")).unwrap() == noise(1, 8 * MIB));
    rig.finish();
}

#[test]
fn mounts_follow_a_rename() {
    let rig = one_pool();
    rig.run("create tank/data/inner");
    rig.run("create tank/data/idle");
    rig.run("unmount tank/data/idle");
    rig.run(&format!("create -o mountpoint={} tank/data/fixed", rig.path("fixed").display()));
    rig.shell("echo kept > tank/data/inner/file; zfs snapshot -r tank/data@a");
    rig.run("mount tank/data/inner@a pinned");
    rig.run("bookmark tank/data@a #a");

    rig.run("rename -p tank/data tank/sets/2026");
    assert_mounted(&rig, "fixed pinned tank tank/sets tank/sets/2026 tank/sets/2026/inner");
    assert_eq!(rig.shell("ls tank; cat tank/sets/2026/inner/file"), "sets\nkept");
    rig.run("rename -r tank/sets/2026@a b");
    rig.run("rename tank/sets/2026/idle@b @c");
    rig.run("rename tank/sets/2026#a #d");
    let sources = rig.shell("findmnt -no SOURCE fixed; findmnt -no SOURCE pinned");
    assert_eq!(sources, "tank/sets/2026/fixed\ntank/sets/2026/inner@b");
    let marks = listed(&rig, "-t snapshot,bookmark -s name").replace("tank/sets/2026", "");
    assert_eq!(marks, "#d /fixed@b /idle@c /inner@b @b");
    rig.finish();
}

#[test]
fn a_rollback_takes_along_only_what_it_is_told_to() {
    let rig = one_pool();
    rig.shell(
        "echo one > tank/data/file; zfs snapshot tank/data@v1; zfs bookmark tank/data@v1 '#v1'
         zfs create tank/data/inner; echo inner > tank/data/inner/file
         echo two > tank/data/file; zfs snapshot tank/data@v2; zfs bookmark tank/data@v2 '#v2'
         zfs clone tank/data@v2 tank/try; echo three > tank/data/file",
    );
    rig.run("rollback tank/data@v2");
    assert_eq!(rig.shell("cat tank/data/file"), "two");
    let refusal = rig.fail("rollback tank/data@v1");
    assert!(refusal.contains("more recent snapshots") && refusal.contains("data#v2"), "{refusal}");
    let refusal = rig.fail("rollback -r tank/data@v1");
    assert!(refusal.contains("'-R'") && refusal.contains("tank/try"), "{refusal}");
    rig.run("rollback -R tank/data@v1");
    let left = listed(&rig, "-t all -s name");
    assert_eq!(left, "tank tank/data tank/data#v1 tank/data/inner tank/data@v1");
    assert_eq!(rig.shell("ls tank; cat tank/data/file tank/data/inner/file"), "data\none\ninner");
    rig.finish();
}

/// openzfs/zfs#10931
#[test]
fn a_rollback_reaches_pages_that_were_mapped() {
    let rig = one_pool();
    let (path, first) = (rig.path("tank/data/file"), noise(1, MIB));
    let open = || File::options().read(true).write(true).open(&path).unwrap();
    fs::write(&path, &first).unwrap();
    assert!(map_file(&open(), true)[..] == first);
    rig.run("snapshot tank/data@v1");
    map_file(&open(), true).copy_from_slice(&noise(2, MIB));
    assert!(fs::read(&path).unwrap() == noise(2, MIB));
    rig.run("rollback tank/data@v1");
    assert!(fs::read(&path).unwrap() == first && map_file(&open(), true)[..] == first);
    rig.finish();
}

/// koverstreet/bcachefs#1027
#[test]
fn twenty_generations_of_clones_leak_nothing() {
    let rig = one_pool();
    write_noise(&rig, "tank/data/base", 0, MIB);
    write_noise(&rig, "tank/data/changing", 0, MIB);
    rig.run("snapshot tank/data@0");
    let before = settled_bytes(&rig);
    for generation in 1..=20 {
        rig.run(&format!("clone tank/data@{} tank/next", generation - 1));
        write_noise(&rig, "tank/next/changing", generation, MIB);
        rig.shell(&format!(
            "zfs snapshot tank/next@{generation}; zfs promote tank/next
             zfs rename tank/data tank/old; zfs rename tank/next tank/data
             zfs destroy tank/old; zfs destroy tank/data@{}",
            generation - 1
        ));
        assert!(fs::read(rig.path("tank/data/changing")).unwrap() == noise(generation, MIB));
    }
    assert_eq!(listed(&rig, "-t all"), "tank tank/data tank/data@20");
    assert!(fs::read(rig.path("tank/data/base")).unwrap() == noise(0, MIB));
    assert!(settled_bytes(&rig) < before + MIB);
    rig.finish();
}
