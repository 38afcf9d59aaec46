//! Mistakes that new filesystems make, each exposed by a count.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use cenote_engine::{Owner, Worker};
use cenote_pool::SECTOR_BYTES;
use cenote_tests::sim::{Access, Count, Io, Verdict};
use parking_lot::Mutex;

use crate::bench::*;
use crate::heap;

const HANG: Duration = Duration::from_secs(60);

fn add_files(bench: &Bench, files: std::ops::Range<u64>) {
    for file in files {
        bench.files.put(&format!("file{file}"), &noise(file, 100)).unwrap();
    }
    bench.engine.commit().unwrap();
}

fn roomy(device_bytes: usize) -> Bench {
    Bench::with(0, MIRROR, device_bytes, small_limits())
}

#[test]
fn memory_levels_off_with_metadata_twenty_times_the_cache() {
    let before = heap::held_bytes();
    let bench = roomy(256 * MIB);
    let cache_bytes = bench.env.limits.pool.cache_bytes;
    let held_with = |files: std::ops::Range<u64>| {
        add_files(&bench, files.clone());
        for file in 0..files.end {
            assert!(bench.files.get(&format!("file{file}")).unwrap() == noise(file, 100));
        }
        // The simulated disks live on this heap too: a sector, its counts, and two pointers to it.
        let sectors = bench.disks.written(0).len() + bench.disks.written(1).len();
        heap::held_bytes() - before - (sectors * (SECTOR_BYTES + 32)) as isize
    };
    let (early, late) = (held_with(0..5_000), held_with(5_000..30_000));
    assert!(bench.used_bytes() > 20 * cache_bytes);
    assert!(late < early + 2 * cache_bytes as isize, "memory grew from {early} to {late} bytes");
}

#[test]
fn import_reads_do_not_grow_with_the_number_of_files() {
    let import_bytes = |files| {
        let bench = roomy(256 * MIB);
        add_files(&bench, 0..files);
        bench.import(bench.disks.fork()).unwrap().disks.counters()[Count::BytesRead]
    };
    let (few, many) = (import_bytes(200), import_bytes(20_000));
    assert!(many < few * 3 / 2, "import read {few} bytes, then {many}");
}

#[test]
fn a_cold_listing_reads_many_leaves_at_a_time_and_a_lookup_only_its_own() {
    let bench = roomy(256 * MIB);
    add_files(&bench, 0..20_000);
    let cost_of = |work: &dyn Fn(&Bench)| {
        let cold = bench.import(bench.disks.fork()).unwrap();
        cold.engine.set_cache_budget(64 << 20);
        let counts = || [Count::Requests, Count::BytesRead].map(|it| cold.disks.counters()[it]);
        let before = counts();
        work(&cold);
        (counts()[0] - before[0], (counts()[1] - before[1]) / SECTOR_BYTES as u64)
    };
    let (requests, leaves) =
        cost_of(&|cold| assert_eq!(cold.files.list(ROOT, 0, usize::MAX).unwrap().len(), 20_000));
    assert!(leaves > 500 && requests * 2 < leaves, "{requests} requests for {leaves} leaves");
    let (_, nodes) = cost_of(&|cold| _ = cold.files.id("file9999").unwrap());
    assert!(nodes < 10, "{nodes}");
}

/// The bytes read and written to change and commit one record, on average.
fn cost_of_one_change(bench: &Bench) -> u64 {
    let moved = || {
        let counters = bench.disks.counters();
        counters[Count::BytesRead] + counters[Count::BytesWritten]
    };
    let id = bench.files.put("changing", &noise(0, 16 * KIB)).unwrap();
    bench.engine.sync().unwrap();
    let before = moved();
    for round in 1..=50 {
        bench.files.store(id, 0, &noise(round, 16 * KIB)).unwrap();
        bench.engine.commit().unwrap();
    }
    (moved() - before) / 50
}

#[test]
fn one_changed_record_costs_about_the_same_in_a_large_pool_and_under_many_snapshots() {
    let cost = |scale: usize, snapshots: u64| {
        let bench = roomy(scale.max(snapshots as usize / 50) * 8 * MIB);
        add_files(&bench, 0..200 * scale as u64);
        for snapshot in 0..snapshots {
            add_files(&bench, 1000 + snapshot..1001 + snapshot);
            bench.engine.snapshot(&[format!("tank@{snapshot}")]).unwrap();
        }
        cost_of_one_change(&bench)
    };
    let (small, large, snapshotted) = (cost(1, 0), cost(100, 0), cost(1, 1000));
    assert!(large < small * 3 / 2, "{small} bytes in a small pool, {large} in a large one");
    assert!(snapshotted < small * 3 / 2, "{small} bytes, but {snapshotted} under snapshots");
}

/// Holds up the first request that is `chosen`. The receiver hears of that, and the request goes
/// on when the sender is dropped.
fn stall(bench: &Bench, chosen: fn(&Io) -> bool) -> (Receiver<()>, Sender<()>) {
    let ((stalled, has_stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    let first = Mutex::new(Some((stalled, resumed)));
    bench.disks.set_hook(move |io| {
        let taken = first.lock().take_if(|_| chosen(io));
        if let Some((stalled, resumed)) = taken {
            stalled.send(()).unwrap();
            resumed.recv().unwrap_err();
        }
        Verdict::Proceed
    });
    (has_stalled, resume)
}

#[test]
fn space_is_not_reused_under_a_stalled_reader() {
    let bench = Bench::with(0, MIRROR, 4 * MIB, small_limits());
    let id = bench.files.put("file", &noise(0, 64 * KIB)).unwrap();
    bench.engine.commit().unwrap();
    let (has_stalled, resume) = stall(&bench, |io| io.access == Access::Read);
    thread::scope(|scope| {
        let reader = scope.spawn(|| bench.files.get("file"));
        has_stalled.recv_timeout(HANG).unwrap();
        for round in 1..=15 {
            bench.files.store(id, 0, &noise(round, 64 * KIB)).unwrap();
            bench.engine.commit().unwrap();
        }
        drop(resume);
        assert!(reader.join().unwrap() == Ok(noise(0, 64 * KIB)));
    });
    assert!(bench.members().iter().all(|member| member.checksum_errors == 0));
}

#[test]
fn space_that_waits_for_a_reader_causes_no_more_commits_and_is_freed_afterwards() {
    let bench = Bench::with(0, MIRROR, 4 * MIB, small_limits());
    bench.files.put("file", &noise(0, 512 * KIB)).unwrap();
    bench.engine.sync().unwrap();
    let flushes = || bench.disks.counters()[Count::Flushes];
    let (has_stalled, resume) = stall(&bench, |io| io.access == Access::Read);
    thread::scope(|scope| {
        scope.spawn(|| bench.files.get("file"));
        has_stalled.recv_timeout(HANG).unwrap();
        bench.files.delete("file").unwrap();
        bench.engine.commit().unwrap();
        let (before, held_bytes) = (flushes(), bench.files.usage().available_bytes);
        scope.spawn(|| bench.engine.work(Worker::Commit));
        thread::sleep(Duration::from_millis(300));
        let waiting = flushes() - before;
        drop(resume);
        let is_freed = (0..HANG.as_millis() / 10).any(|_| {
            thread::sleep(Duration::from_millis(10));
            bench.files.usage().available_bytes > held_bytes + 400 * KIB as u64
        });
        bench.engine.stop_workers();
        // The commit that follows the deletion's takes two flushes of each disk.
        assert!(waiting <= 4 && is_freed, "{waiting} flushes");
    });
}

#[test]
fn cached_reads_and_other_writes_finish_while_a_flush_is_stalled() {
    for through_log in [false, true] {
        let bench = Bench::with(0, MIRROR, 16 * MIB, small_limits());
        bench.files.put("cached", &noise(1, 40 * KIB)).unwrap();
        bench.engine.commit().unwrap();
        bench.files.get("cached").unwrap();
        let syncing = bench.files.put("syncing", &noise(2, 20 * KIB)).unwrap();

        let (has_stalled, resume) = stall(&bench, |io| io.access == Access::Flush);
        let files = &bench.files;
        thread::scope(|scope| {
            let sync = scope.spawn(|| if through_log { files.sync() } else { files.commit() });
            has_stalled.recv_timeout(HANG).unwrap();
            let (done, is_done) = mpsc::channel();
            scope.spawn(move || {
                assert!(files.get("cached").unwrap() == noise(1, 40 * KIB));
                assert!(files.get("syncing").unwrap() == noise(2, 20 * KIB));
                files.put("other", &noise(3, 100 * KIB)).unwrap();
                files.store(syncing, 100, b"even this file").unwrap();
                done.send(()).unwrap();
            });
            let (finished, still_stalled) = (is_done.recv_timeout(HANG), !sync.is_finished());
            drop(resume);
            assert!(finished.is_ok() && still_stalled);
            sync.join().unwrap().unwrap();
        });
    }
}

#[test]
fn usage_returns_to_its_start_after_random_snapshots_and_destroys() {
    for seed in 0..5 {
        let (bench, mut random) = (roomy(64 * MIB), fastrand::Rng::with_seed(seed));
        bench.engine.create_dataset("tank/work", Owner::default(), &[]).unwrap();
        let (files, mut snapshots) = (bench.engine.open("tank/work").unwrap(), Vec::new());
        for round in 0..300 {
            let name = random.u8(..10).to_string();
            match (random.u8(..10), files.id(&name)) {
                (0 | 1, _) => {
                    snapshots.push(format!("tank/work@{round}"));
                    bench.engine.snapshot(&snapshots[snapshots.len() - 1..]).unwrap();
                }
                (2, _) if !snapshots.is_empty() => {
                    let victim = snapshots.swap_remove(random.usize(..snapshots.len()));
                    bench.engine.destroy_datasets(&[victim]).unwrap();
                }
                (3, Ok(_)) => files.delete(&name).unwrap(),
                (_, Ok(id)) => files.store(id, random.usize(..MIB), &noise(round, 9999)).unwrap(),
                (_, Err(_)) => _ = files.put(&name, &noise(round, 50 * KIB)).unwrap(),
            }
        }
        assert!(bench.used_bytes() > MIB as u64);
        random.shuffle(&mut snapshots);
        snapshots.chunks(2).for_each(|names| bench.engine.destroy_datasets(names).unwrap());
        bench.engine.sync().unwrap();
        let work = bench.engine.dataset("tank/work").unwrap();
        assert_eq!((work.used_by_snapshots_bytes, work.used_bytes), (0, work.referenced_bytes));
        drop(files);
        bench.engine.destroy_datasets(&["tank/work".into()]).unwrap();
        assert_empty(&bench.engine);
        bench.check();
    }
}
