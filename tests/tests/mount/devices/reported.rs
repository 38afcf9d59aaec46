//! Failures with devices that other filesystems shipped.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cenote_tests::rig::{Rig, Shape, beside, noise, overwrite, wait_until};

use super::{assert_says, config, disk, json, store, verify, with_only};

/// openzfs/zfs#7865
#[test]
fn the_only_complete_half_cannot_be_detached() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    let refused = || {
        for verb in ["detach", "offline"] {
            assert_says(&rig.fail(&format!("pool {verb} tank 0.img")), "no valid replicas");
        }
    };
    // The resilver may end before it can be paused.
    wait_until("the resilver is caught", || {
        rig.run("pool wait tank");
        rig.run("pool offline tank 1.img");
        (1..=4).for_each(|seed| store(&rig, seed));
        refused();
        rig.run("pool online tank 1.img");
        rig.output("pool pause tank resilver").status.success()
            && rig.member(1)["state"] != "ONLINE"
    });
    refused();
    rig.run("pool resume -w tank");
    rig.run("pool detach tank 0.img");
    rig.reimport();
    verify(&rig, &[1, 2, 3, 4]);
    rig.finish();
}

/// openzfs/zfs#10942
#[test]
fn two_mirrors_lose_and_regain_a_disk_each_under_fsyncs() {
    const ENTRY: usize = 6000;
    let rig = Rig::default();
    let disks = [0, 1, 2, 3].map(|index| disk(&rig, index));
    rig.run("pool create -m tank tank mirror devices/0.img devices/1.img mirror devices/2.img devices/3.img");
    let faulted = || config(&rig).matches("FAULTED").count();
    for round in 0..4 {
        let (path, synced) = (rig.path("tank/journal"), AtomicU64::new(0));
        let mut journal = File::create(&path).unwrap();
        let append = || {
            // The journal starts again before a slow machine lets it fill the pool.
            if synced.load(SeqCst) == 2000 {
                journal = File::create(&path).unwrap();
                synced.store(0, SeqCst);
            }
            journal.write_all(&noise(synced.load(SeqCst), ENTRY)).unwrap();
            journal.sync_data().unwrap();
            synced.fetch_add(1, SeqCst);
        };
        beside(append, || {
            let dropped = [&disks[round % 2], &disks[2 + round / 2]];
            dropped.iter().for_each(|disk| disk.unplug());
            store(&rig, round as u64);
            assert_eq!(faulted(), 2);
            dropped.iter().for_each(|disk| disk.plug_in());
            rig.run("pool clear tank");
            assert_eq!(faulted(), 0);
        });
        drop(journal);
        rig.finish();
        rig.import();
        rig.run("pool wait tank");
        assert_eq!(rig.status()["state"], "ONLINE");
        let expected: Vec<_> =
            (0..synced.into_inner()).flat_map(|entry| noise(entry, ENTRY)).collect();
        assert!(fs::read(&path).unwrap() == expected, "round {round}");
    }
    rig.finish();
    for halves in [[0, 2], [1, 3]] {
        with_only(&rig, &halves, || verify(&rig, &[0, 1, 2, 3]));
    }
}

/// openzfs/zfs#7443
#[test]
fn a_member_that_missed_a_rename_rejoins_the_same_pool() {
    for rejoin in [
        &["pool online -w lake 1.img"][..],
        &["pool export lake", "pool import -d devices lake", "pool wait lake"],
    ] {
        let rig = Rig::with_pool(Shape::MIRROR, "64M");
        rig.export();
        rig.run("pool import -d devices/0.img tank lake");
        store(&rig, 1);
        rig.run("pool export lake");
        let found = json(&rig, "pool import -jd devices");
        let found: Vec<_> = found["pools"].as_object().unwrap().values().collect();
        assert!(found.len() == 1 && found[0]["name"] == "lake", "{found:?}");
        assert_eq!(found[0]["devices"].as_array().unwrap().len(), 2);

        rig.run("pool import -d devices/0.img lake");
        rejoin.iter().for_each(|line| drop(rig.run(line)));
        assert_eq!(rig.run("pool list -Ho name,health"), "lake\tONLINE");
        rig.run("pool export lake");
        rig.run("pool check -d devices lake");
        rig.run("pool import -d devices/1.img lake");
        verify(&rig, &[1]);
        rig.run("pool export lake");
    }
}

/// openzfs/zfs#3024
#[test]
fn a_namesake_on_some_of_the_disks_is_told_apart_and_a_failed_import_writes_nothing() {
    for (ending, complaint) in [("destroy", "destroyed"), ("export", "too many devices")] {
        let rig = Rig::with_pool(Shape::RAIDZ1, "64M");
        let old = rig.pool_number("guid");
        store(&rig, 1);
        rig.run(&format!("pool {ending} tank"));
        rig.run("pool create -f -m tank tank mirror devices/0.img devices/1.img");
        let new = rig.pool_number("guid");
        store(&rig, 2);
        assert_says(&rig.fail("pool online tank devices/2.img"), "no such device in pool");
        rig.export();

        let contents =
            || [0, 1, 2, 3].map(|index| blake3::hash(&fs::read(rig.image(index)).unwrap()));
        let before = contents();
        assert_says(&rig.fail(&format!("pool import -d devices {old}")), complaint);
        if ending == "export" {
            assert_says(&rig.fail("pool import -d devices tank"), "more than one matching pool");
        }
        assert_eq!(contents(), before);
        rig.run(&format!("pool import -d devices {new}"));
        verify(&rig, &[2]);
        assert!(!rig.path("tank/1.0").exists());
        rig.export();
        assert_eq!(contents()[2..], before[2..]);
        rig.run(&format!("pool check -d devices {new}"));
    }
}

/// koverstreet/bcachefs#146
#[test]
fn what_reads_and_a_scrub_repaired_outlives_the_other_half() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    store(&rig, 1);
    rig.export();
    overwrite(&rig.image(0), 1 << 20..63 << 20);
    rig.import();
    verify(&rig, &[1]);
    let errors = || [0, 1].map(|index| rig.member(index)["checksum_errors"].as_u64().unwrap());
    assert!(matches!(errors(), [(1..), 0]), "{:?}", errors());
    // A read takes one copy, so only a scrub is sure to have seen all of the rotten one.
    rig.run("pool scrub -w tank");
    rig.run("pool clear tank 1.img");
    assert!(matches!(errors(), [(1..), 0]), "{:?}", errors());
    assert_says(&rig.run("pool status -x"), "pool clear");
    rig.run("pool clear tank");
    assert_eq!(rig.run("pool status -x"), "all pools are healthy");
    rig.export();
    fs::remove_file(rig.image(1)).unwrap();
    rig.import();
    verify(&rig, &[1]);
    assert_eq!(errors(), [0, 0]);
    rig.finish();
}

/// koverstreet/bcachefs#1216
#[test]
fn a_removal_from_a_tight_pool_is_refused_beforehand_or_completes() {
    let rig = Rig::with_pool(Shape { keyword: "raidz1", devices: 5, tolerance: 1 }, "64M");
    let (path, content) = (|index| rig.path(format!("tank/{index}")), |index| noise(index, 20_000));
    let mut files =
        (0..).take_while(|&index| fs::write(path(index), content(index)).is_ok()).count() as u64;
    let (full, before) = (files, config(&rig));
    let mut refusals = 0;
    // Each round frees a little more, so the removal starts with hardly more room than it needs.
    while !rig.output("pool remove tank 2.img").status.success() {
        assert!(refusals > 0 || rig.fail("pool remove tank 2.img").contains("needs"));
        assert_eq!(config(&rig), before);
        assert!(rig.status()["removal_stats"].is_null() && files > full / 2, "{files} of {full}");
        (files - full / 100..files).for_each(|index| fs::remove_file(path(index)).unwrap());
        (files, refusals) = (files - full / 100, refusals + 1);
        rig.run("pool sync tank");
    }
    assert!(refusals > 0);
    rig.run("pool wait -t remove tank");
    assert_eq!(config(&rig), "raidz1-0 ONLINE 0.img ONLINE 1.img ONLINE 3.img ONLINE 4.img ONLINE");
    rig.finish();
    with_only(&rig, &[1, 3, 4], || {
        assert!((0..files).all(|index| fs::read(path(index)).unwrap() == content(index)));
    });
}
