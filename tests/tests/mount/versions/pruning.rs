//! Holds, and every form of `destroy`.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cenote_tests::rig::{is_long, wait_until};

use super::*;

#[test]
fn ranges_and_lists_free_what_the_dry_run_said() {
    let rig = one_pool();
    for (seed, name) in (1..).zip(["a", "b", "c", "d", "e", "f"]) {
        write_noise(&rig, "tank/data/file", seed, MIB);
        rig.run(&format!("snapshot tank/data@{name}"));
    }
    for (list, names) in
        [("b%d", "b c d"), ("%b,e%", "a b e f"), ("%", "a b c d e f"), ("c,absent,a,c", "c a")]
    {
        let plan = rig.run(&format!("destroy -np tank/data@{list}"));
        let planned = plan.lines().filter_map(|line| line.strip_prefix("destroy\ttank/data@"));
        assert_eq!(planned.collect::<Vec<_>>().join(" "), names);
    }
    assert!(rig.fail("destroy tank/data@d%b").contains("could not find any snapshots"));
    assert!(rig.fail("destroy tank/data@b%typo").contains("could not find any snapshots"));

    let before = bytes(&rig, "used", "tank/data");
    let plan = rig.run("destroy -np tank/data@a,c%d");
    let promised: usize = plan.rsplit_once("reclaim\t").unwrap().1.parse().unwrap();
    assert!(
        rig.run("destroy -v tank/data@a,c%d").contains("will destroy tank/data@d\nwill reclaim 3.")
    );
    assert_eq!(before - bytes(&rig, "used", "tank/data"), promised);
    assert_eq!(listed(&rig, "-t snapshot tank/data"), "tank/data@b tank/data@e tank/data@f");
    rig.finish();
}

#[test]
fn a_deferred_snapshot_goes_with_its_last_hold_clone_or_mount() {
    let rig = one_pool();
    rig.run("create tank/data/inner");
    rig.run("snapshot -r -o lab:why=paper tank/data@v1");
    rig.run("hold -r paper tank/data@v1");
    rig.run("hold audit tank/data@v1");
    let holds = rig.shell("zfs holds -rHp tank/data@v1 | cut -f1,2");
    assert_eq!(holds, "tank/data@v1\taudit\ntank/data@v1\tpaper\ntank/data/inner@v1\tpaper");
    assert!(rig.run("holds tank/data@v1").starts_with("NAME          TAG    TIMESTAMP\n"));
    assert!(rig.fail("destroy -rf tank/data").contains("dataset is busy"));

    rig.run("clone tank/data@v1 tank/try");
    rig.run("mount tank/data@v1 pinned");
    rig.run("destroy -dr tank/data@v1");
    rig.reimport();
    assert_eq!(rig.property("defer_destroy,userrefs,lab:why", "tank/data@v1"), "on\n2\npaper");
    rig.run("mount tank/data@v1 pinned");
    for line in ["release -r paper tank/data@v1", "release audit tank/data@v1", "destroy tank/try"]
    {
        rig.run(line);
        assert_eq!(listed(&rig, "-t snapshot"), "tank/data@v1", "after {line}");
    }
    rig.run("unmount pinned");
    assert_eq!(listed(&rig, "-t snapshot"), "");
    rig.finish();
}

#[test]
fn clones_go_only_with_a_capital_r() {
    let rig = one_pool();
    rig.shell(
        "zfs snapshot tank/data@v1; zfs bookmark tank/data@v1 '#v1'; zfs clone tank/data@v1 tank/a
         zfs create tank/a/inner; zfs snapshot tank/a/inner@v2; zfs clone tank/a/inner@v2 tank/b",
    );
    for line in ["destroy tank/data@v1", "destroy -r tank/data", "destroy -rn tank/data"] {
        let refusal = rig.fail(line);
        assert!(
            refusal.contains("has dependent clones") && refusal.contains("tank/b"),
            "{refusal}"
        );
    }
    let plan = rig.run("destroy -Rnv tank/data").replace("would destroy tank/", "");
    assert_eq!(plan, "b\na/inner@v2\na/inner\na\ndata@v1\ndata");
    rig.run("destroy -R tank/data@v1");
    assert_eq!(listed(&rig, "-t all"), "tank tank/data tank/data#v1");
    rig.run("destroy tank/data#v1");
    assert_eq!(listed(&rig, "-t all"), "tank tank/data");
    assert_eq!(rig.shell("ls tank"), "data");
    rig.finish();
}

/// openzfs/zfs#8898 and #13064. The simulator has the crashes at every step.
#[test]
fn thousands_of_snapshots_are_listed_and_destroyed_beside_a_job_that_syncs() {
    const FILESYSTEMS: usize = 100;
    let each = if is_long() { 1000 } else { 40 };
    let rig = one_pool();
    rig.shell(&format!(
        "for n in $(seq 2 {FILESYSTEMS}); do zfs create -o mountpoint=none tank/data/$n; done"
    ));
    let before = settled_bytes(&rig);
    for number in 0..each {
        write_noise(&rig, "tank/data/file", number as u64, 20 * MIB / each);
        rig.run(&format!("snapshot -r tank/data@{number}"));
    }
    assert_eq!(rig.run("list -Ht snapshot").lines().count(), FILESYSTEMS * each);
    assert!(settled_bytes(&rig) > before + 40 * MIB);

    let synced = AtomicUsize::new(0);
    let mut log = File::create(rig.path("tank/log")).unwrap();
    thread::scope(|scope| {
        let destroyed = scope.spawn(|| {
            wait_until("the job runs", || synced.load(SeqCst) > 0);
            let output = rig.output("destroy -r tank/data@%");
            rig.kill_daemon();
            output
        });
        while log.write_all(b"x").and_then(|()| log.sync_data()).is_ok() {
            synced.fetch_add(1, SeqCst);
        }
        assert!(destroyed.join().unwrap().status.success());
    });
    drop(log);
    rig.import();
    assert!(fs::metadata(rig.path("tank/log")).unwrap().len() >= synced.into_inner() as u64);
    assert_eq!(listed(&rig, "-t snapshot"), "");
    wait_until("freeing ends by itself", || rig.pool_number("freeing") == 0);
    assert!(settled_bytes(&rig) < before + 4 * MIB);
    rig.finish();
}
