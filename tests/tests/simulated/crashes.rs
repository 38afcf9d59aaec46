//! Crashes that other filesystems got wrong, named after their public reports.

use cenote_engine::{Error, RenameMode, XattrMode};
use cenote_pool::{Health, MemberState};
use cenote_tests::sim::{Count, Fault};

use crate::bench::*;

#[test]
fn zfs_8769_fsync_covers_a_write_made_through_a_removed_link() {
    for seed in 0..20 {
        let mut bench = Bench::new(seed, MIRROR);
        let id = bench.files.make("a").unwrap();
        bench.files.link(id, ROOT, b"b").unwrap();
        if seed % 2 == 0 {
            bench.engine.commit().unwrap();
        }
        bench.files.store(id, 0, &noise(seed, 20 * KIB)).unwrap();
        bench.files.delete("b").unwrap();
        bench.files.sync().unwrap();
        bench.crash();
        assert!(bench.files.get("a").unwrap() == noise(seed, 20 * KIB));
        assert_eq!(bench.files.id("b"), Err(Error::NotFound));
    }
}

#[test]
fn zfs_13879_every_fsync_that_returned_holds_when_flushes_fail() {
    let (mut dropped, mut acknowledged_in_all) = (0, 0);
    for seed in 0..60 {
        let shape = [PLAIN, MIRROR, (2, 1), (2, 2)][seed as usize % 4];
        let bench = Bench::new(seed, shape);
        (0..shape.0 + shape.1).for_each(|disk| bench.disks.arm(disk, Fault::FailedFlush, 12));
        // Every third file is too large for the log, so its fsync commits.
        let content = |file: u64| noise(file, if file % 3 == 2 { 80 * KIB } else { 5 * KIB });
        let save = |&file: &u64| {
            bench.files.put(&file.to_string(), &content(file)).and_then(|_| bench.files.sync())
        };
        let acknowledged: Vec<u64> = (0..40).filter(|file| save(file).is_ok()).collect();
        dropped += bench.disks.counters()[Count::SectorsDropped];
        acknowledged_in_all += acknowledged.len();

        (0..shape.0 + shape.1).for_each(|disk| bench.disks.disarm(disk));
        let bench = bench.import(bench.disks.power_cycle()).unwrap();
        for file in acknowledged {
            assert!(bench.files.get(&file.to_string()) == Ok(content(file)), "seed {seed}");
        }
        bench.check();
    }
    assert!(dropped > 0 && acknowledged_in_all > 0);
}

#[test]
fn zfs_17416_no_sync_succeeds_once_every_device_has_failed() {
    for (shape, fsync_first) in [(PLAIN, true), (MIRROR, true), (MIRROR, false), ((4, 2), true)] {
        let mut bench = Bench::new(0, shape);
        bench.files.put("before", b"kept").unwrap();
        bench.files.sync().unwrap();
        bench.files.put("after", b"at risk").unwrap();
        (0..shape.0 + shape.1).for_each(|disk| bench.disks.unplug(disk));
        assert!(if fsync_first { bench.files.sync() } else { bench.engine.sync() }.is_err());
        assert_eq!(bench.engine.status().pool.health, Health::Suspended);

        // The writes are gone even if the devices come back, so a second try must fail too.
        (0..shape.0 + shape.1).for_each(|disk| bench.disks.plug_in(disk));
        assert!(bench.files.sync().is_err());
        assert!(bench.files.commit().is_err());
        assert!(bench.engine.sync().is_err());
        assert!(bench.files.make("later").is_err());
        bench.crash();
        assert_eq!(bench.files.get("before").unwrap(), b"kept");
    }
}

#[test]
fn zfs_1548_a_crash_frees_deleted_files_that_were_open_and_their_xattrs() {
    let mut bench = Bench::new(0, MIRROR);
    for file in 0..40 {
        let id = bench.files.put(&file.to_string(), &noise(file, 30 * KIB)).unwrap();
        for (name, len) in [("user.small", 10), ("user.large", 20 * KIB)] {
            let value = noise(file, len);
            bench.files.set_xattr(id, name.as_bytes(), &value, XattrMode::Create, false).unwrap();
        }
    }
    assert!(bench.used_bytes() > 40 * 50 * KIB as u64);
    for file in 0..40 {
        match file % 3 {
            0 => bench.files.delete(&file.to_string()).unwrap(),
            _ => bench.files.unlink(ROOT, file.to_string().as_bytes()).unwrap(),
        }
        if file == 20 {
            bench.engine.commit().unwrap();
        }
    }
    bench.files.sync().unwrap();
    bench.crash();
    assert_empty(&bench.engine);
}

#[test]
fn write_then_rename_needs_no_fsync_wherever_the_power_is_cut() {
    let (old, new) = (noise(1, 100 * KIB), noise(2, 150 * KIB));
    let base = Bench::new(0, (2, 1));
    base.files.put("checkpoint", &old).unwrap();
    base.engine.export().unwrap();
    let mut outcomes = Vec::new();
    for requests in 0.. {
        let mut bench = base.import(base.disks.fork()).unwrap();
        bench.disks.stop_after(requests);
        let saved = bench.files.put("partial", &new).and_then(|_| {
            bench.engine.stream_step()?;
            bench.files.rename(ROOT, b"partial", ROOT, b"checkpoint", RenameMode::Replace)?;
            bench.engine.commit()
        });
        let finished = !bench.disks.is_stopped();
        bench.crash();
        let found = bench.files.get("checkpoint").unwrap();
        assert!(found == old || found == new, "torn by a cut after {requests} requests");
        outcomes.push(found == new);
        if finished {
            assert!(saved.is_ok() && found == new);
            break;
        }
    }
    assert!(outcomes.contains(&false));
}

#[test]
fn a_device_that_fails_a_flush_is_faulted_and_resilvered_after_the_next_import() {
    let mut bench = Bench::new(0, MIRROR);
    let states = |bench: &Bench| Vec::from_iter(bench.members().iter().map(|member| member.state));
    bench.disks.arm(1, Fault::FailedFlush, 1);
    bench.engine.snapshot(&["tank@first".into()]).unwrap();
    bench.disks.disarm(1);
    bench.files.put("missed", &noise(0, 200 * KIB)).unwrap();
    bench.engine.commit().unwrap();
    assert_eq!(states(&bench), [MemberState::Online, MemberState::Faulted]);

    bench.crash();
    assert_eq!(states(&bench), [MemberState::Online, MemberState::Stale]);
    while bench.engine.scrub_step().unwrap() {}
    bench.engine.commit().unwrap();
    assert_eq!(states(&bench), [MemberState::Online; 2]);
    bench.disks.unplug(0);
    bench.crash();
    assert!(bench.files.get("missed").unwrap() == noise(0, 200 * KIB));
}
