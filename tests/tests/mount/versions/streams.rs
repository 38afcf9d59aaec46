//! `send` and `receive` that run to their end.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use cenote_tests::rig::{assert_same_tree, sparse_file};

use super::*;
use crate::commands::assert_mounted;

#[track_caller]
fn assert_replica(rig: &Rig, snapshot: &str) {
    let (sent, received) = (format!("tank/data@{snapshot}"), format!("lake/data@{snapshot}"));
    assert_eq!(rig.property("guid,creation", &sent), rig.property("guid,creation", &received));
    assert_eq!(
        rig.run(&format!("fingerprint {sent}")),
        rig.run(&format!("fingerprint {received}"))
    );
}

#[test]
fn a_replica_follows_through_every_kind_of_stream() {
    let rig = two_pools();
    write_noise(&rig, "tank/data/weights", 1, 5 * MIB + 3);
    rig.shell(
        "cd tank/data; mkdir dir; seq 100000 > dir/text; ln dir/text hard; ln -s dir link
         chown 5:6 hard; chmod 4711 hard; setfattr -n user.split -v train weights
         setfacl -m u:7:r weights; zfs snapshot tank/data@v1
         for n in 2 3 4 5; do echo $n >> hard; touch new$n; zfs snapshot tank/data@v$n; done",
    );
    let report = rig.shell("zfs send tank/data@v1 | zfs receive -v lake/data");
    assert!(report.starts_with("received snapshot lake/data@v1\nreceived 5."), "{report}");
    rig.shell("zfs send -cI v1 tank/data@v3 | zfs recv lake/data");
    rig.shell(
        "zfs bookmark tank/data@v3 '#sent'; zfs destroy tank/data@v3
         zfs send -i '#sent' tank/data@v5 | zfs receive lake/data",
    );
    assert_eq!(listed(&rig, "-t snap lake/data").replace("lake/data@", ""), "v1 v2 v3 v5");
    ["v1", "v2", "v5"].iter().for_each(|snapshot| assert_replica(&rig, snapshot));
    assert_same_tree(&rig.path("tank/data"), &rig.path("lake/data"));
    let describe =
        |dir| rig.shell(&format!("cd {dir}; stat -c '%n %u %g %h %y' *; getfattr -dm- *"));
    assert_eq!(describe("lake/data"), describe("tank/data"));

    rig.shell("touch lake/data/stray tank/data/last; zfs snapshot tank/data@v6");
    let update = "zfs send -i v5 tank/data@v6 | zfs receive lake/data";
    assert!(failing(&rig, update).contains("has been modified"));
    assert!(rig.path("lake/data/stray").exists());
    rig.shell(&format!("{update} -F"));
    assert_same_tree(&rig.path("tank/data"), &rig.path("lake/data"));
    finish_both(&rig);
}

/// openzfs/zfs#4996 and #6224
#[test]
fn new_holes_and_another_record_size_arrive_intact() {
    let rig = two_pools();
    rig.run("set recordsize=16K lake");
    let file = sparse_file(&rig.path("tank/data/file"), 0);
    file.write_all_at(&noise(1, RECORD), RECORD as u64).unwrap();
    write_noise(&rig, "tank/data/large", 2, 3 * MIB);
    rig.run("snapshot tank/data@v1");
    file.set_len(0).unwrap();
    for record in [0, 3] {
        file.write_all_at(&noise(record, RECORD), record * RECORD as u64).unwrap();
    }
    drop(file);
    rig.shell(
        "printf x | dd of=tank/data/large bs=1 seek=200000 conv=notrunc; zfs snapshot tank/data@v2
         zfs send tank/data@v1 | zfs receive lake/data
         zfs send -i v1 tank/data@v2 | zfs receive lake/data",
    );
    assert_eq!(bytes(&rig, "recordsize", "lake/data"), 16 * KIB);
    let replica = fs::read(rig.path("lake/data/file")).unwrap();
    assert!(replica[RECORD..3 * RECORD] == [0; 2 * RECORD]);
    assert_same_tree(&rig.path("tank/data"), &rig.path("lake/data"));
    assert_replica(&rig, "v2");
    finish_both(&rig);
}

#[test]
fn a_recursive_stream_brings_descendants_clones_and_properties() {
    let rig = two_pools();
    rig.shell(
        "zfs set compression=zstd lab:owner=vision quota=50M tank/data; zfs create tank/data/a
         echo one > tank/data/a/file; zfs snapshot -r tank/data@v1
         zfs clone -o mountpoint=$PWD/chosen tank/data/a@v1 tank/data/b
         mkdir tank/data/b; zfs snapshot -r tank/data@v2
         zfs send -R tank/data@v2 | zfs receive -d -o readonly=on -x quota lake",
    );
    assert_eq!(listed(&rig, "-rt all lake"), listed(&rig, "-rt all tank").replace("tank", "lake"));
    assert_mounted(
        &rig,
        "chosen lake lake/data lake/data/a lake/data/b tank tank/data tank/data/a",
    );
    assert_eq!(rig.property("origin", "lake/data/b"), "lake/data/a@v1");
    assert_eq!(
        rig.run("get -Ho value,source compression,lab:owner,quota,readonly lake/data"),
        "zstd\treceived\nvision\treceived\nnone\tdefault\non\tlocal"
    );
    assert_eq!(rig.run("get -Hs received -o property all lake/data"), "compression\nlab:owner");

    rig.shell(
        "zfs create tank/data/c; echo two | tee chosen/file > tank/data/c/file
         zfs snapshot -r tank/data@v3; zfs send -RI v2 tank/data@v3 | zfs receive -d lake",
    );
    assert_eq!(rig.shell("cat lake/data/{a,b,c}/file"), "one\ntwo\ntwo");
    rig.shell("zfs send tank/data/a@v1 | zfs receive -eu lake");
    rig.shell("zfs send tank/data/a@v1 | zfs receive lake/other@named");
    assert_eq!(rig.property("mounted", "lake/a lake/other"), "no\nyes");
    assert_eq!(listed(&rig, "-t snapshot lake/a lake/other"), "lake/a@v1 lake/other@named");
    finish_both(&rig);
}

#[test]
fn the_estimate_is_close_and_in_the_form_that_scripts_read() {
    let rig = one_pool();
    for number in 1..=3 {
        write_noise(&rig, &format!("tank/data/{number}"), number as u64, number * MIB);
        rig.run(&format!("snapshot tank/data@v{number}"));
    }
    for (arguments, start) in [
        ("tank/data@v3", "full\ttank/data@v3\t"),
        ("-I v1 tank/data@v3", "incremental\ttank/data@v1\ttank/data@v2\t"),
    ] {
        let plan = rig.run(&format!("send -nvP {arguments}"));
        assert!(plan.starts_with(start), "{plan}");
        let estimate: usize = plan.rsplit_once("\nsize\t").unwrap().1.parse().unwrap();
        let sent = rig.output(&format!("send -LecP {arguments}"));
        assert!(estimate.abs_diff(sent.stdout.len()) < estimate / 20, "{plan}");
        assert!(sent.stderr.starts_with(start.as_bytes()));
    }
    let plan = rig.run("send -nv -i v2 tank/data@v3");
    assert!(
        plan.starts_with("send from tank/data@v2 to tank/data@v3 estimated size is 3"),
        "{plan}"
    );
    assert_eq!(rig.run("send -n tank/data@v3"), "");
    rig.run("destroy tank/data@v3");
    rig.finish();
}

#[test]
fn a_stream_goes_through_files_sockets_and_the_pools_own_mounts_but_no_terminal() {
    let rig = one_pool();
    write_noise(&rig, "tank/data/file", 1, 6 * MIB);
    rig.shell(
        "zfs snapshot tank/data@v1; zfs send tank/data@v1 > outside
         zfs send tank/data@v1 > tank/inside; cmp outside tank/inside
         zfs receive tank/a < outside; zfs receive tank/b < tank/inside
         mkfifo named; zfs send tank/data@v1 > named & zfs receive tank/c < named; wait $!
         for copy in a b c; do cmp tank/data/file tank/$copy/file; done",
    );
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut sender =
        rig.command("send tank/data@v1").stdout(OwnedFd::from(theirs)).spawn().unwrap();
    let mut stream = Vec::new();
    ours.read_to_end(&mut stream).unwrap();
    assert!(sender.wait().unwrap().success() && stream == fs::read(rig.path("outside")).unwrap());
    assert!(failing(&rig, "zfs send tank/data@v1 > /dev/full").contains("No space left"));
    let unwritable = File::open(rig.path("outside")).unwrap();
    assert!(
        !rig.command("send tank/data@v1").stdout(unwritable).output().unwrap().status.success()
    );

    let on_terminal = |line| rig.shell(&format!("TERM=xterm script -qc 'zfs {line}' /dev/null"));
    assert!(on_terminal("send tank/data@v1").contains("can not be written to a terminal"));
    assert!(on_terminal("receive tank/d").contains("can not be read from a terminal"));
    assert!(on_terminal("send tank/data@v1 > outside").contains("sending"));
    assert!(on_terminal("receive tank/d < outside").contains("receiving"));
    rig.finish();
}
