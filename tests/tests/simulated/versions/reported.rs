//! Failures that other filesystems shipped, each named after its public report.

use cenote_engine::{Limits, Listing, SetAttributes};

use super::*;
use crate::heap;

const RECORD: usize = 16 * KIB;

#[test]
fn zfs_4996_a_record_that_became_a_hole_is_one_on_the_replica() {
    for base in ["tank/work@first", "tank/work#first"] {
        let (source, replica) = (Bench::working(8 * MIB), Bench::new(1, (2, 1)));
        let files = source.open(WORK);
        let id = files.make("file").unwrap();
        files.store(id, RECORD, &noise(1, RECORD)).unwrap();
        source.snapshot("tank/work@first");
        source.engine.bookmark("tank/work@first", "tank/work#first").unwrap();
        files.set_attributes(id, &SetAttributes { size: Some(0), ..Default::default() }).unwrap();
        files.store(id, 0, &noise(2, RECORD)).unwrap();
        files.store(id, 3 * RECORD, &noise(3, RECORD)).unwrap();
        source.snapshot("tank/work@second");

        replica.accept("tank/copy", &source.send("tank/work@first", &SendOptions::default()));
        replica.accept("tank/copy", &source.send("tank/work@second", &since(base)));
        let expected = [noise(2, RECORD), vec![0; 2 * RECORD], noise(3, RECORD)].concat();
        assert!(replica.open("tank/copy").get("file").unwrap() == expected, "from {base}");
        replica.assert_nothing_leaks();
    }
}

#[test]
fn zfs_6224_a_replica_with_another_record_size_takes_a_change_of_one_byte() {
    for record_bytes in [4 * KIB, 128 * KIB] {
        let (source, replica) = (Bench::working(8 * MIB), Bench::new(1, MIRROR));
        replica.set("tank", "recordsize", record_bytes).unwrap();
        let (files, mut content) = (source.open(WORK), noise(1, 300 * KIB));
        let id = files.put("file", &content).unwrap();
        source.snapshot("tank/work@first");
        replica.accept("tank/copy", &source.send("tank/work@first", &SendOptions::default()));
        content[100_000] ^= 1;
        files.store(id, 100_000, &content[100_000..][..1]).unwrap();
        source.snapshot("tank/work@second");
        replica.accept("tank/copy", &source.send("tank/work@second", &since("tank/work@first")));
        let copy = replica.open("tank/copy");
        assert!(copy.get("file").unwrap() == content);
        assert_eq!(copy.hash(id).unwrap(), *blake3::hash(&content).as_bytes());
        replica.check();
    }
}

#[test]
fn zfs_15728_a_clone_of_a_file_just_changed_has_the_new_content() {
    let stages: [fn(&Bench); 4] = [
        |_| {},
        |bench| while bench.engine.stream_step().unwrap() {},
        |bench| bench.engine.freeze(),
        |bench| bench.files.sync().unwrap(),
    ];
    for (stage, change_bytes) in stages.into_iter().flat_map(|at| [(at, 100), (at, 2 * RECORD)]) {
        let (mut bench, mut content) = (Bench::new(0, MIRROR), noise(1, 40 * RECORD));
        let original = bench.files.put("original", &content).unwrap();
        bench.engine.commit().unwrap();
        let end = content.len() - change_bytes;
        content[end..].copy_from_slice(&noise(2, change_bytes));
        bench.files.store(original, end, &content[end..]).unwrap();
        stage(&bench);
        let clone = bench.files.make("clone").unwrap();
        let copied = bench.files.copy_range(original, 0, clone, 0, u64::MAX >> 2, false);
        assert_eq!(copied, Ok(content.len() as u64));
        assert!(bench.files.get("clone").unwrap() == content);
        bench.files.delete("original").unwrap();
        bench.files.sync().unwrap();
        bench.crash();
        assert!(bench.files.get("clone").unwrap() == content);
    }
}

/// The mount suite has the half that needs a mapping.
#[test]
fn zfs_10931_a_rollback_undoes_an_overwrite_of_equal_size() {
    for len in [100, 5000, 3 * RECORD] {
        let (bench, old) = (Bench::working(8 * MIB), vec![1; len]);
        let id = bench.open(WORK).put("file", &old).unwrap();
        bench.snapshot("tank/work@kept");
        for is_committed in [true, false] {
            bench.open(WORK).store(id, 0, &vec![2; len]).unwrap();
            if is_committed { bench.engine.commit() } else { bench.open(WORK).sync() }.unwrap();
            assert_eq!(*bench.open(WORK).read(id, 1, 1).unwrap(), [2]);
            bench.engine.rollback("tank/work@kept", &[]).unwrap();
            assert!(bench.open(WORK).get("file").unwrap() == old);
            let crashed = bench.import(bench.disks.fork().power_cycle()).unwrap();
            assert!(crashed.open(WORK).get("file").unwrap() == old, "the log brought it back");
        }
        bench.assert_nothing_leaks();
    }
}

#[test]
fn zfs_13064_freeing_four_thousand_snapshots_holds_up_no_commit_and_outlasts_a_crash() {
    let mut bench = Bench::working(256 * MIB);
    let id = bench.open(WORK).make("file").unwrap();
    let snapshots = Vec::from_iter((0..4000).map(|round| format!("{WORK}@{round}")));
    for (round, name) in (0..).zip(&snapshots) {
        bench.open(WORK).store(id, 0, &noise(round, 4 * KIB)).unwrap();
        bench.snapshot(name);
    }
    bench.engine.destroy_datasets(&snapshots).unwrap();
    let all_bytes = bench.engine.status().freeing_bytes;
    assert!(all_bytes > 3900 * 8 * KIB as u64);

    let (other, mut rounds) = (bench.files.make("other").unwrap(), 0);
    while bench.engine.status().freeing_bytes > all_bytes / 2 {
        rounds += 1;
        bench.files.store(other, 0, &noise(rounds, 100)).unwrap();
        let (_, logged) = bench.traffic(|| bench.files.sync().unwrap());
        let (read, written) = bench.traffic(|| assert!(bench.engine.reclaim_step().unwrap()));
        assert!(logged <= 16 * KIB as u64, "an fsync wrote {logged} bytes");
        assert!(read + written < MIB as u64, "a commit read {read} and wrote {written} bytes");
    }
    bench.crash();
    assert!(rounds > 10 && bench.engine.status().freeing_bytes > 0);
    assert!(bench.files.get("other").unwrap() == noise(rounds, 100));
    bench.files.delete("other").unwrap();
    bench.assert_nothing_leaks();
}

#[test]
fn zfs_8898_listing_a_hundred_thousand_snapshots_costs_the_same_for_each() {
    let limits = Limits { node_bytes: 32 * KIB, ..small_limits() };
    let bench = Bench::with(0, MIRROR, 512 * MIB, limits);
    let filesystems = Vec::from_iter((0..100).map(|number| format!("tank/{number}")));
    filesystems.iter().for_each(|name| drop(bench.create(name)));
    let allocations_for_each = |rounds: std::ops::Range<usize>| {
        for round in rounds.clone() {
            let all = filesystems.iter().map(|name| format!("{name}@{round}"));
            bench.engine.snapshot(&Vec::from_iter(all)).unwrap();
        }
        let (before, mut listed) = (heap::allocations(), 0);
        let listing = Listing { depth: usize::MAX, snapshots: true, bookmarks: true };
        let traffic = bench.traffic(|| listed = bench.engine.list("tank", listing).unwrap().len());
        assert_eq!((listed, traffic), (101 + 100 * rounds.end, (0, 0)));
        (heap::allocations() - before) / listed
    };
    let (few, many) = (allocations_for_each(0..10), allocations_for_each(10..1000));
    assert!(many <= few, "{few} allocations for each of 1,000, and {many} for each of 100,000");
}

#[test]
fn bcachefs_1027_replacing_a_dataset_by_its_clone_twenty_times_leaks_nothing() {
    let mut bench = Bench::working(16 * MIB);
    let mut contents = Vec::from_iter((0..10).map(|file| noise(file, 50 * KIB)));
    for (file, content) in contents.iter().enumerate() {
        bench.open(WORK).put(&file.to_string(), content).unwrap();
    }
    bench.snapshot("tank/work@0");
    let start_bytes = bench.used_bytes();
    for round in 1..=20 {
        let (base, file) = (format!("{WORK}@{}", round - 1), round % 10);
        bench.engine.clone_snapshot(&base, "tank/next", &[]).unwrap();
        let next = bench.open("tank/next");
        contents[file] = noise(100 + round as u64, 50 * KIB);
        next.store(next.id(&file.to_string()).unwrap(), 0, &contents[file]).unwrap();
        bench.snapshot(&format!("tank/next@{round}"));
        bench.engine.promote("tank/next").unwrap();
        let swap = [(WORK, "tank/old"), ("tank/next", WORK)];
        bench.engine.rename(&swap.map(|(from, to)| (from.into(), to.into()))).unwrap();
        bench.destroy(&["tank/old", &base]);
        if round % 5 == 0 {
            bench.crash();
        }
    }
    assert!(bench.used_bytes().abs_diff(start_bytes) <= 8 * KIB as u64);
    for (file, content) in contents.iter().enumerate() {
        assert!(bench.open(WORK).get(&file.to_string()).unwrap() == *content);
    }
    bench.assert_nothing_leaks();
}
