//! Small files that are read ahead of their reader: never out of date, and seldom in vain.

use std::thread;

use cenote_engine::{Allocate, Filesystem, Limits, ObjectId, Owner, SetAttributes};

use crate::bench::*;

const FILE_BYTES: usize = 8 * KIB - 100;

fn content(file: usize) -> Vec<u8> {
    noise(file as u64, FILE_BYTES)
}

fn pool() -> Bench {
    let (mut limits, usual) = (small_limits(), Limits::default());
    (limits.dirty_bytes, limits.stream_bytes) = (usual.dirty_bytes, usual.stream_bytes);
    limits.pool.cache_bytes = 256 << 20;
    Bench::with(0, PLAIN, 256 * MIB, limits)
}

fn fill(files: &Filesystem, count: usize) -> Vec<ObjectId> {
    let ids = (0..count).map(|file| files.put(&file.to_string(), &content(file)).unwrap());
    let ids = ids.collect();
    files.commit().unwrap();
    ids
}

fn read(files: &Filesystem, id: ObjectId) -> Vec<u8> {
    files.read(id, 0, MIB).unwrap().to_vec()
}

fn shuffled(count: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    order
}

/// How many files have been prefetched, and how many of those have been read.
fn counts(bench: &Bench) -> [usize; 2] {
    let stats = bench.engine.cache_stats();
    [stats.prefetched_bytes, stats.prefetch_used_bytes].map(|bytes| bytes as usize / FILE_BYTES)
}

#[test]
fn a_file_that_changes_after_it_was_prefetched_is_read_as_it_is_now() {
    type Change = fn(&Filesystem, ObjectId, ObjectId) -> Vec<u8>;
    fn resize(files: &Filesystem, id: ObjectId, size: usize) -> Vec<u8> {
        let changes = SetAttributes { size: Some(size as u64), ..Default::default() };
        files.set_attributes(id, &changes).unwrap();
        content(5).into_iter().chain(std::iter::repeat(0)).take(size).collect()
    }
    let changes: [Change; 7] = [
        |files, id, _| files.store(id, 0, &content(99)).map(|()| content(99)).unwrap(),
        |files, id, _| {
            files.store(id, FILE_BYTES, b"more").unwrap();
            [&content(5)[..], b"more"].concat()
        },
        |files, id, _| resize(files, id, 5000),
        |files, id, _| resize(files, id, 3 * FILE_BYTES),
        |files, id, _| {
            files.allocate(id, 0, MIB as u64, Allocate::Zeros { keep_size: true }, false).unwrap();
            vec![0; FILE_BYTES]
        },
        |files, id, other| {
            files.copy_range(other, 0, id, 0, FILE_BYTES as u64, false).unwrap();
            content(6)
        },
        |files, _, other| files.store(other, 0, b"another file").map(|()| content(5)).unwrap(),
    ];
    for (change, is_committed) in changes.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let bench = pool();
        let ids = fill(&bench.files, 10);
        (0..2).for_each(|file| assert!(read(&bench.files, ids[file]) == content(file)));
        assert_eq!(counts(&bench), [9, 1]);
        let expected = change(&bench.files, ids[5], ids[6]);
        if is_committed {
            bench.engine.commit().unwrap();
        }
        assert!(read(&bench.files, ids[5]) == expected);
        let [_, used] = counts(&bench);
        assert!(read(&bench.files, ids[9]) == content(9));
        assert_eq!(counts(&bench)[1], used + 1, "the others are still of use");
    }
}

#[test]
fn a_rollback_does_not_bring_back_what_was_prefetched_before_it() {
    let bench = pool();
    bench.engine.create_dataset("tank/work", Owner::default(), &[]).unwrap();
    let open = || bench.engine.open("tank/work").unwrap();
    let ids = fill(&open(), 10);
    bench.engine.snapshot(&["tank/work@old".into()]).unwrap();
    // Each opening counts its operations from zero, so both make the same number.
    let roll_back_and_change = |changed: usize| {
        bench.engine.rollback("tank/work@old", &[]).unwrap();
        let files = open();
        files.store(ids[changed], 0, &content(99)).and_then(|()| files.commit()).unwrap();
        files
    };
    let files = roll_back_and_change(5);
    (0..2).for_each(|file| drop(read(&files, ids[file])));
    assert_eq!(counts(&bench), [9, 1]);
    drop(files);
    let files = roll_back_and_change(6);
    assert!(read(&files, ids[9]) == content(9));
    assert_eq!(counts(&bench), [9, 2], "the others are still of use");
    assert!(read(&files, ids[5]) == content(5));
}

#[test]
fn a_file_can_be_read_in_parts_and_past_its_end() {
    let bench = pool();
    let ids = fill(&bench.files, 60);
    for (file, &id) in ids.iter().enumerate() {
        let parts = (0..4).map(|part| bench.files.read(id, part * 3000, 3000).unwrap().to_vec());
        assert!(parts.flatten().eq(content(file)));
    }
    let [prefetched, used] = counts(&bench);
    assert!(used == prefetched && used >= 56, "{used} of {prefetched}");

    let bench = pool();
    let ids = fill(&bench.files, 10);
    (0..2).for_each(|file| drop(read(&bench.files, ids[file])));
    assert!(bench.files.read(ids[5], 20_000, 100).unwrap().is_empty());
    assert_eq!(counts(&bench), [9, 2]);
}

/// With room for a share R of the data, at best R(1 - ln R) of a shuffled epoch can be prefetched.
#[test]
fn a_dataset_larger_than_the_cache_is_read_only_once_in_an_epoch() {
    const COUNT: usize = 12_000;
    let bench = pool();
    let ids = fill(&bench.files, COUNT);
    for (share, least_hits) in [(0.2, 0.35), (0.5, 0.7), (2.0, 0.98)] {
        let bench = bench.import(bench.disks.fork()).unwrap();
        bench.engine.set_cache_budget((share * (COUNT * 8 * KIB) as f64) as u64);
        let (order, check) = (shuffled(COUNT), |&file: &usize| {
            assert!(read(&bench.files, ids[file]) == content(file))
        });
        thread::scope(|scope| {
            order.chunks(COUNT / 4).for_each(|part| _ = scope.spawn(|| part.iter().for_each(check)))
        });
        let [prefetched, used] = counts(&bench);
        println!("a cache of {share}: {used} used of {prefetched}");
        assert!(used as f64 >= least_hits * COUNT as f64, "{used} with {share}");
        assert!(prefetched <= used + COUNT / 20, "{used} of {prefetched} with {share}");
    }
}

#[test]
fn it_backs_off_when_metadata_keeps_taking_its_room() {
    const COUNT: usize = 12_000;
    let bench = pool();
    let ids = fill(&bench.files, COUNT);
    for budget_bytes in [2 << 20, 3 << 20, 4 << 20] {
        let bench = bench.import(bench.disks.fork()).unwrap();
        bench.engine.set_cache_budget(budget_bytes);
        shuffled(COUNT).into_iter().for_each(|file| drop(read(&bench.files, ids[file])));
        let [prefetched, used] = counts(&bench);
        assert!(prefetched <= used + COUNT / 4, "{used} of {prefetched} with {budget_bytes}");
    }
}

#[test]
fn a_reader_who_skips_about_is_not_trusted_with_a_first_miss() {
    let bench = pool();
    let ids = fill(&bench.files, 6400);
    let (dense, sparse) = ids.split_at(3200);
    dense.iter().for_each(|&id| drop(read(&bench.files, id)));
    let [before, _] = counts(&bench);
    sparse.iter().skip(64).step_by(64).for_each(|&id| drop(read(&bench.files, id)));
    let [after, _] = counts(&bench);
    assert!((64..=32 * 64).contains(&(after - before)), "{before} and then {after}");
}
