//! Debian's `sanoid` and `syncoid`, unmodified, through the `zfs` and `zpool` links.
//!
//! Both look through all processes for a `zfs send` or `zfs receive` of their dataset, so these
//! tests use names that no other does.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use cenote_tests::rig::{assert_same_tree, wait_until};

use super::*;

/// Both name and age their snapshots by the second.
fn next_second() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let start = now();
    wait_until("a new second", || now() > start);
}

#[test]
fn sanoid_takes_watches_and_prunes_snapshots() {
    let rig = one_pool();
    rig.run("create -p tank/sanoid/inner");
    rig.run("snapshot tank/sanoid@mine");
    let sanoid = |hourly: u32, action: &str| {
        let policy = format!("recursive = zfs\nhourly = {hourly}\ndaily = 1\nmonthly = 0\n");
        let quiet = "monthly_warn = 0\nmonthly_crit = 0\n";
        fs::write(rig.path("sanoid.conf"), format!("[tank/sanoid]\n{policy}{quiet}")).unwrap();
        rig.shell(&format!("sanoid --configdir=. --cache-dir=cache --run-dir=locks {action} 2>&1"))
    };
    let endings =
        || rig.shell("zfs list -Ht snap -o name | sed 's/@.*_/ /' | LC_ALL=C sort | xargs");
    assert_eq!(sanoid(1, "--take-snapshots"), "");
    assert_eq!(
        endings(),
        "tank/sanoid daily tank/sanoid hourly tank/sanoid/inner daily tank/sanoid/inner hourly \
         tank/sanoid@mine"
    );
    for check in ["--monitor-snapshots", "--monitor-health", "--monitor-capacity"] {
        let report = sanoid(1, check);
        assert!(report.starts_with("OK") && report.lines().count() == 1, "{report}");
    }
    next_second();
    assert_eq!(sanoid(0, "--prune-snapshots"), "");
    assert_eq!(endings(), "tank/sanoid daily tank/sanoid/inner daily tank/sanoid@mine");
    rig.finish();
}

#[track_caller]
fn syncoid(rig: &Rig, arguments: &str) -> String {
    next_second();
    let log = rig.shell(&format!("syncoid {arguments} 2>&1"));
    assert!(!["ERROR", "UNKNOWN", "not available"].iter().any(|word| log.contains(word)), "{log}");
    log
}

#[test]
fn syncoid_replicates_a_tree_and_follows_it() {
    let rig = two_pools();
    rig.shell(
        "zfs create -p tank/tree/a; seq 100000 > tank/tree/a/file; zfs snapshot tank/tree/a@v1
         zfs clone tank/tree/a@v1 tank/tree/b; echo more >> tank/tree/b/file",
    );
    assert!(syncoid(&rig, "-r tank/tree lake/tree").contains("Clone is recreated"));
    assert_eq!(rig.property("origin", "lake/tree/b"), "lake/tree/a@v1");
    assert_same_tree(&rig.path("tank/tree"), &rig.path("lake/tree"));

    rig.shell(
        "echo two > tank/tree/a/new; zfs snapshot tank/tree/a@v2; rm tank/tree/b/file
         touch lake/tree/a/stray; zfs snapshot lake/tree/a@stray",
    );
    syncoid(&rig, "-r --sendoptions=Lc tank/tree lake/tree");
    assert_same_tree(&rig.path("tank/tree"), &rig.path("lake/tree"));
    let snapshots = |pool| rig.run(&format!("list -Hrt snapshot -o guid {pool}/tree"));
    assert_eq!(snapshots("lake"), snapshots("tank"));
    assert_eq!(snapshots("lake").lines().count(), 5, "the old sync snapshots are pruned");

    let marking = "--no-sync-snap --create-bookmark tank/tree/a lake/tree/a";
    rig.run("snapshot tank/tree/a@v3");
    syncoid(&rig, marking);
    rig.shell("zfs destroy tank/tree/a@v2%; touch tank/tree/a/last; zfs snapshot tank/tree/a@v4");
    rig.shell("zfs destroy -R tank/tree/a@%v1; zfs destroy -r lake/tree/b");
    assert!(rig.shell(&format!("syncoid --no-stream {marking} 2>&1")).contains("#'v3'"));
    assert_same_tree(&rig.path("tank/tree/a"), &rig.path("lake/tree/a"));
    finish_both(&rig);
}

#[test]
fn syncoid_resumes_a_cut_transfer_or_starts_again_if_its_snapshot_is_gone() {
    let rig = two_pools();
    rig.run("create tank/resumed");
    // A buffer that fails part of the way, as a network would.
    rig.shell("mkdir faulty; printf '#!/bin/sh\\nhead -c 16M' > faulty/mbuffer; chmod +x faulty/*");
    let cut_transfer = |seed| {
        write_noise(&rig, "tank/resumed/weights", seed, 24 * MIB);
        next_second();
        failing(&rig, "PATH=$PWD/faulty:$PATH syncoid tank/resumed lake/resumed");
        let token = rig.property("receive_resume_token", "lake/resumed");
        let plan = rig.run(&format!("send -nP -t {token}"));
        let left: usize = plan.rsplit('\t').next().unwrap().parse().unwrap();
        assert!((7 * MIB..12 * MIB).contains(&left), "{plan}");
        plan.split(['\t', '\n']).rfind(|word| word.contains('@')).unwrap().to_owned()
    };
    for seed in [1, 2] {
        cut_transfer(seed);
        assert!(syncoid(&rig, "tank/resumed lake/resumed").contains("Resuming interrupted"));
        assert_same_tree(&rig.path("tank/resumed"), &rig.path("lake/resumed"));
    }
    rig.run(&format!("destroy {}", cut_transfer(3)));
    next_second();
    let log = rig.shell("syncoid tank/resumed lake/resumed 2>&1");
    assert!(log.contains("resetting partially receive state"), "{log}");
    assert_same_tree(&rig.path("tank/resumed"), &rig.path("lake/resumed"));
    finish_both(&rig);
}
