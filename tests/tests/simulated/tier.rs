//! Cache devices, judged by which disks the reads go to.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cenote_pool::{Change, Health, MemberState};
use cenote_tests::sim::{Access, Count, Fault, Rot, Verdict};

use crate::bench::*;

/// After the two disks of the mirror.
const CACHE: usize = 2;
const FILES: Range<u64> = 0..60;

/// Inline, small enough to be prefetched, compressed, and of several records.
fn content(file: u64) -> Vec<u8> {
    let bytes = noise(file, [300, 9 * KIB, 40 * KIB, 110 * KIB, 700 * KIB][file as usize % 5]);
    if file % 4 == 3 { bytes.chunks(64).flat_map(|line| line.repeat(2)).collect() } else { bytes }
}

/// A mirror with files that have not been read since it was imported, and cache devices.
fn cold_pool(files: Range<u64>, cache_bytes: &[usize]) -> Bench {
    let mut limits = small_limits();
    limits.pool.cache_bytes = MIB as u64;
    let mut bench = Bench::with(0, MIRROR, 128 * MIB, limits);
    bench.engine.set_properties("tank", &[("recordsize".into(), Some("262144".into()))]).unwrap();
    files.for_each(|file| _ = bench.files.put(&file.to_string(), &content(file)).unwrap());
    for &bytes in cache_bytes {
        let device = bench.disks.slot(bench.disks.add(bytes as u64));
        bench.engine.change_devices(&Change::AddCache(device)).unwrap();
    }
    reimport(&mut bench);
    bench
}

fn reimport(bench: &mut Bench) {
    bench.engine.export().unwrap();
    *bench = bench.import(bench.disks.power_cycle()).unwrap();
}

/// Reads every file, in transfers whose size depends on the seed, and returns how many bytes came
/// from the mirror.
fn epoch(bench: &Bench, files: Range<u64>, seed: u64) -> u64 {
    let slow_bytes = Arc::new(AtomicU64::new(0));
    let counter = slow_bytes.clone();
    bench.disks.set_hook(move |io| {
        if io.access == Access::Read && io.disk < CACHE {
            counter.fetch_add(io.bytes.end - io.bytes.start, Relaxed);
        }
        Verdict::Proceed
    });
    let (mut order, mut random) = (Vec::from_iter(files), fastrand::Rng::with_seed(seed));
    random.shuffle(&mut order);
    for file in order {
        let (id, step) =
            (bench.files.id(&file.to_string()).unwrap(), random.usize(4..80) * 4 * KIB);
        for (part, bytes) in content(file).chunks(step).enumerate() {
            assert!(
                *bench.files.read(id, (part * step) as u64, step).unwrap() == *bytes,
                "file {file}"
            );
        }
    }
    bench.disks.clear_hook();
    slow_bytes.load(Relaxed)
}

/// What the cache device holds beyond its headers.
fn copies(bench: &Bench) -> Vec<u64> {
    let middle = |at: &u64| (3 * MIB as u64..28 * MIB as u64).contains(at);
    bench.disks.written(CACHE).into_iter().filter(middle).collect()
}

#[test]
fn the_second_epoch_reads_nothing_from_the_pool_also_after_an_import() {
    for sizes in [&[32 * MIB][..], &[12 * MIB, 16 * MIB]] {
        let mut bench = cold_pool(FILES, sizes);
        let first = epoch(&bench, FILES, 0);
        assert!(first > 10 * MIB as u64);
        assert_eq!(epoch(&bench, FILES, 1), 0);
        reimport(&mut bench);
        assert_eq!(epoch(&bench, FILES, 2), 0);
        let stats = bench.engine.tier_stats();
        assert!(
            stats.hit_bytes >= first * 9 / 10 && stats.used_bytes < first * 11 / 10,
            "{stats:?}"
        );
        bench.crash();
        assert_eq!(epoch(&bench, FILES, 3), 0);
    }
}

#[test]
fn epochs_larger_than_the_tier_keep_a_fixed_part_until_another_dataset_takes_over() {
    let (old, new) = (0..200, 200..260);
    let bench = cold_pool(0..260, &[24 * MIB]);
    let whole = epoch(&bench, old.clone(), 0);
    let (size, written) =
        (bench.engine.tier_stats().size_bytes, bench.disks.counters()[Count::BytesWritten]);
    assert!((whole / 3..whole * 2 / 3).contains(&size), "{size} of {whole}");
    let slow = [1, 2, 3, 4].map(|seed| epoch(&bench, old.clone(), seed));
    let rewritten = bench.disks.counters()[Count::BytesWritten] - written;
    // Files that are prefetched or decoded more than once an epoch take a few of the 22 regions.
    assert!(slow.iter().all(|slow| slow + size * 85 / 100 <= whole), "{slow:?} of {whole}");
    assert!(rewritten < size / 4, "{rewritten} bytes");
    let slow = [0, 1, 2, 3].map(|seed| epoch(&bench, new.clone(), seed));
    assert!(slow[3] < slow[0] / 10, "{slow:?}");
}

#[test]
fn a_rewritten_file_is_never_served_from_its_old_copy() {
    let bench = cold_pool(0..0, &[32 * MIB]);
    let id = bench.files.make("file").unwrap();
    for round in 0..30 {
        bench.files.store(id, 0, &noise(round % 20, 100 * KIB)).unwrap();
        bench.engine.sync().unwrap();
        assert!(bench.files.get("file").unwrap() == noise(round % 20, 100 * KIB));
    }
    let stats = bench.engine.tier_stats();
    assert!(stats.hit_bytes >= 10 * 100 * KIB as u64 && stats.damaged_bytes == 0, "{stats:?}");
}

#[test]
fn a_corrupt_cache_device_costs_only_time() {
    for rot in [Rot::FlipBit, Rot::Garbage, Rot::Unreadable] {
        let mut bench = cold_pool(FILES, &[32 * MIB]);
        epoch(&bench, FILES, 0);
        assert!(bench.disks.rot(CACHE, copies(&bench).into_iter().step_by(7), rot) > 100);
        assert!(epoch(&bench, FILES, 1) > 0);
        let (pool, stats) = (bench.engine.status().pool, bench.engine.tier_stats());
        assert!(
            stats.damaged_bytes > 0
                && pool.caches[0].checksum_errors + pool.caches[0].read_errors > 0
        );
        assert!(
            bench.members().iter().all(|member| member.checksum_errors + member.read_errors == 0)
        );
        assert_eq!(pool.health, Health::Online);

        bench.disks.rot(CACHE, copies(&bench), rot);
        bench.crash();
        epoch(&bench, FILES, 2);
        assert!(epoch(&bench, FILES, 3) < MIB as u64, "it fills again");
    }
}

#[test]
fn a_failing_cache_device_and_power_cuts_cost_only_time() {
    for fault in [Fault::ReadError, Fault::WriteError, Fault::LostWrite, Fault::MisdirectedWrite] {
        let mut bench = cold_pool(FILES, &[32 * MIB]);
        bench.disks.arm(CACHE, fault, 3);
        for round in 0..3 {
            epoch(&bench, FILES, round);
            epoch(&bench, FILES, round + 10);
            bench.crash();
        }
        assert!(bench.disks.counters()[Count::Injected(fault)] > 0);
    }
}

#[test]
fn a_cache_device_can_be_lost_brought_back_and_removed() {
    let mut bench = cold_pool(FILES, &[32 * MIB]);
    epoch(&bench, FILES, 0);
    reimport(&mut bench);
    bench.disks.unplug(CACHE);
    assert!(epoch(&bench, FILES, 1) > 0);
    bench.files.put("new", b"new").unwrap();
    bench.files.sync().unwrap();
    bench.crash();
    let pool = bench.engine.status().pool;
    assert_eq!((pool.health, pool.caches[0].state), (Health::Online, MemberState::Missing));
    assert_eq!(bench.files.get("new").unwrap(), b"new");
    epoch(&bench, FILES, 2);

    bench.disks.plug_in(CACHE);
    let device = bench.disks.slot(CACHE);
    bench.engine.change_devices(&Change::Online { device, expand: false }).unwrap();
    assert!(epoch(&bench, FILES, 3) < 64 * KIB as u64, "it is still warm");

    bench.engine.change_devices(&Change::Remove(pool.caches[0].id)).unwrap();
    assert!(epoch(&bench, FILES, 4) > 0);
    assert_eq!(bench.engine.tier_stats().size_bytes, 0);
    bench.crash();
    assert!(bench.engine.status().pool.caches.is_empty());
}

#[test]
fn a_scrub_looks_past_the_tier() {
    let bench = cold_pool(FILES, &[32 * MIB]);
    epoch(&bench, FILES, 0);
    let (disk, at) = bench.locate(&content(4))[0];
    assert_eq!(bench.disks.rot(disk, [at], Rot::Garbage), 1);
    assert_eq!(bench.scrub(), 0);
    assert_eq!(bench.members()[disk].checksum_errors, 1);
}

#[test]
fn the_index_stays_within_the_budget() {
    let bench = cold_pool(0..0, &[64 * MIB]);
    bench.engine.set_cache_budget(256 << 10);
    let (bytes, id) = (noise(0, 32 * MIB), bench.files.make("file").unwrap());
    (0..)
        .zip(bytes.chunks(MIB / 2))
        .for_each(|(at, part)| bench.files.store(id, at * MIB / 2, part).unwrap());
    bench.engine.sync().unwrap();
    for _ in 0..4 {
        for (sector, expected) in bytes.chunks(4 * KIB).enumerate() {
            assert!(
                *bench.files.read(id, (sector * 4 * KIB) as u64, 4 * KIB).unwrap() == *expected
            );
        }
    }
    let stats = bench.engine.tier_stats();
    assert!(stats.hit_bytes > 3 * MIB as u64 && stats.memory_bytes < 160 << 10, "{stats:?}");
}
