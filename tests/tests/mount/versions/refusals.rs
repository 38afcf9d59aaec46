//! Bad input to the commands about versions.

use super::*;
use crate::bad_input::assert_refused;

#[test]
fn each_refusal_names_its_cause_and_changes_nothing() {
    let rig = two_pools();
    rig.shell(
        "zfs create tank/data/inner; zfs snapshot -r tank/data@v1; zfs snapshot tank/data@v2
         zfs snapshot tank/data/inner@taken; zfs bookmark tank/data@v1 '#mark'
         zfs hold keep tank/data@v2; zfs clone tank/data@v1 tank/try; zfs snapshot tank/try@v1
         mkdir tank/full; touch tank/full/file",
    );
    let cases: &[(&str, i32, &[&str])] = &[
        ("clone tank/data tank/new", 1, &["not a snapshot", "FILESYSTEM@NAME"]),
        ("clone -p tank/data@no tank/a/b", 1, &["tank/data@no", "dataset does not exist"]),
        ("clone tank/data@v1 tank/try", 1, &["dataset already exists"]),
        ("clone tank/data@v1 tank/a/b", 1, &["parent does not exist", "-p"]),
        ("clone tank/data@v1 tank/full", 1, &["not empty"]),
        ("clone tank/data@v1 lake/new", 1, &["pools differ", "send"]),
        ("clone -o origin=x tank/data@v1 tank/new", 1, &["'origin' is readonly"]),
        ("promote tank/data", 1, &["not a cloned filesystem"]),
        ("promote tank/try", 1, &["conflicting snapshot 'v1'", "rename"]),
        ("rename tank/data tank/try", 1, &["dataset already exists"]),
        ("rename -p tank/data tank/data/a/b", 1, &["descendant"]),
        ("rename tank/data tank/a/b", 1, &["parent does not exist", "-p"]),
        ("rename -p tank/data tank/a/b*", 1, &["invalid character"]),
        ("rename tank/data tank/full", 1, &["not empty"]),
        ("rename tank/data lake/data", 1, &["same pool", "send"]),
        ("rename tank tank/new", 1, &["pools", "import"]),
        ("rename -r tank/data tank/new", 1, &["only to snapshots"]),
        ("rename tank/data@v1 tank/try@v3", 1, &["same dataset"]),
        ("rename -r tank/data@v1 taken", 1, &["dataset already exists"]),
        ("rollback tank/data", 1, &["FILESYSTEM@NAME"]),
        ("rollback tank/data@no", 1, &["dataset does not exist"]),
        ("rollback -Rf tank/data@v1", 1, &["tank/data@v2", "release"]),
        ("hold keep tank/data@v2", 1, &["tag already exists"]),
        ("hold keep tank/data", 1, &["not a snapshot"]),
        ("release -r keep tank/data@v1", 1, &["no such tag"]),
        ("holds -r tank/data@no", 1, &["dataset does not exist"]),
        ("bookmark tank/data@v1 tank/data#mark", 1, &["exists"]),
        ("bookmark tank/data@v1 mark", 1, &["FILESYSTEM#NAME"]),
        ("bookmark tank/data@v1 tank/data/inner#mark", 1, &["cannot create bookmark"]),
        ("destroy tank/data@v2", 1, &["dataset is busy", "release"]),
        ("destroy -n tank/data@v2", 1, &["dataset is busy"]),
        ("destroy -R tank/data@%", 1, &["dataset is busy"]),
        ("destroy -d tank/try", 1, &["only to snapshots"]),
        ("destroy tank/data@", 1, &["empty component"]),
        ("destroy tank/data#no", 1, &["dataset does not exist"]),
        ("snapshot -o readonly=on tank/data@v3", 1, &["readonly", "colon"]),
        ("set quota=lots tank/data", 1, &["lots", "such as"]),
        ("set compression=zstd-99 tank/data", 1, &["compression", "zstd"]),
        ("set written=0 tank/data", 1, &["'written' is readonly"]),
        ("inherit quota tank/data", 1, &["quota=none"]),
        ("mount tank/data#mark dir", 1, &["bookmark"]),
        ("diff tank/data", 1, &["not a snapshot"]),
        ("diff tank/data@v2 tank/data@v1", 1, &["earlier snapshot"]),
        ("diff tank/data@v1 tank/data/inner", 1, &["earlier snapshot"]),
        ("diff tank/data@v1 @no", 1, &["tank/data@no", "dataset does not exist"]),
        ("send tank/data", 1, &["not a snapshot"]),
        ("send tank/data@no", 1, &["dataset does not exist"]),
        ("send -i v2 tank/data@v1", 1, &["earlier snapshot"]),
        ("send -i v1 -I v1 tank/data@v2", 2, &["cannot be used with"]),
        ("send -t 1-garbage", 1, &["cannot resume send", "token"]),
        ("receive lake/new", 1, &["invalid stream"]),
        ("receive nowhere/new", 1, &["no such pool"]),
        ("receive -x quota -o quota=1G lake/new", 1, &["multiple times"]),
        ("receive -A tank/data", 1, &["resumable"]),
        ("fingerprint tank/data@no", 1, &["no such folder", "dataset does not exist"]),
        ("fingerprint tank/full/file", 1, &["Not a directory"]),
    ];
    assert_refused(&rig, cases);

    let before = listed(&rig, "-t all");
    for (pipeline, words) in [
        ("zfs send tank/data@v1 | zfs receive tank/try", "exists"),
        ("zfs send tank/data@v1 | zfs receive -F tank/try", "has snapshots"),
        ("zfs send tank/data@v1 | zfs receive lake/a/b", "does not exist"),
        ("zfs send -i v1 tank/data@v2 | zfs receive lake/new", "does not exist"),
        ("zfs send -i v1 tank/data@v2 | zfs receive -F tank/data/inner", "does not match"),
    ] {
        let refusal = failing(&rig, pipeline);
        assert!(refusal.contains(words), "{pipeline}: {refusal}");
    }
    assert_eq!(listed(&rig, "-t all"), before);
    finish_both(&rig);
}
