//! The cache alone. The simulated suite counts its hits through the engine.

use std::sync::Barrier;
use std::thread;

use super::*;
use crate::error::Error;
use crate::fetch::Fetch;
use crate::format::pointer::{Codec, HashForm};
use crate::units::{SECTOR_BYTES, Txg};

const MIB: u64 = 1 << 20;

fn record(seed: u64, len: usize) -> (Pointer, Vec<u8>) {
    let mut content = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut content);
    let pointer = Pointer {
        birth: Txg(1),
        codec: Codec::Plain,
        plain_bytes: len as u32,
        stored_bytes: len as u32,
        hash_form: HashForm::Whole,
        hash: blake3::hash(&content).into(),
        runs: Default::default(),
        sums: Default::default(),
    };
    content.resize(len.next_multiple_of(SECTOR_BYTES), 0);
    (pointer, content)
}

/// Reads some sectors as the pool does, and checks them.
fn read(cache: &Cache, (pointer, content): &(Pointer, Vec<u8>), offset: usize, len: usize) {
    let mut buffer = vec![0xee; len];
    cache.serve(Fetch { pointer, offset, into: &mut buffer }, |gap| {
        gap.into.copy_from_slice(&content[gap.offset..][..gap.into.len()]);
        cache.offer(pointer, gap.offset, gap.into);
    });
    assert!(buffer == content[offset..][..len]);
}

#[test]
fn racing_reads_of_any_range_get_the_right_bytes_within_the_budget() {
    let sizes = [1, 4096, 9001, 65_536, 65_537, 112_640, 300_000, 1 << 20];
    let records: Vec<_> = (0..24).map(|seed| record(seed, sizes[seed as usize % 8])).collect();
    let cache = Cache::new(2 * MIB, Meter::default());
    let reader = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..3000 {
            let record = &records[random.usize(..records.len())];
            let sectors = record.1.len() / SECTOR_BYTES;
            let first = random.usize(..sectors) * random.usize(..2);
            let count = random.usize(1..=(sectors - first).min(40));
            read(&cache, record, first * SECTOR_BYTES, count * SECTOR_BYTES);
            let class = [Class::Node, Class::Decoded][round % 2];
            let label = Label { set: 0, number: random.u64(..4) * 40 };
            match round % 50 {
                0..4 => cache.insert(class, &record.0, record.1[..].into()),
                4..8 => assert!(cache.take(class, &record.0).is_none_or(|at| *at == *record.1)),
                8 => cache.set_budget(random.u64(MIB..2 * MIB)),
                9..12 => {
                    let mut content = Pages::new(record.1.len()).unwrap();
                    content.copy_from_slice(&record.1);
                    content.truncate(record.0.plain_bytes as usize);
                    let item =
                        Item { version: [0; 2], hash: record.0.hash, content: content.into() };
                    cache.shelve(label, [(label, item)].into_iter());
                }
                12..20 => {
                    let found = cache.prefetched(label, Proof::Pointer(&record.0), 9001);
                    assert!(found.is_none_or(|found| record.1.starts_with(&found)));
                }
                _ => {}
            }
            assert!(cache.stats().data_bytes <= 2 * MIB);
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || reader(seed)))));
    assert!(cache.stats().data_hit_bytes > 50 * MIB, "{:?}", cache.stats());
    cache.set_budget(0);
    assert_eq!(cache.used_bytes(), cache.misses.bytes());
    assert!(cache.misses.bytes() < 2048);
}

#[test]
fn records_whose_hashes_only_begin_alike_are_told_apart() {
    let (cache, first, mut second) =
        (Cache::new(MIB, Meter::default()), record(1, 8192), record(2, 8192));
    second.0.hash[..8].copy_from_slice(&first.0.hash[..8]);
    for record in [&first, &first, &first, &second, &second, &first] {
        read(&cache, record, 0, 8192);
    }
    assert_eq!(cache.stats().data_hit_bytes, 2 * 8192);
}

#[test]
fn callers_that_miss_together_share_one_load_but_not_its_failure() {
    let (cache, (pointer, content)) = (Cache::new(MIB, Meter::default()), record(1, 100));
    assert_eq!(
        cache.get_or_load(Class::Node, &pointer, || Err(Error::Damaged)),
        Err(Error::Damaged)
    );
    let (start, loads) = (Barrier::new(8), AtomicU64::new(0));
    let load = || {
        loads.fetch_add(1, Relaxed);
        thread::yield_now();
        Ok(content[..].into())
    };
    let caller = || {
        start.wait();
        assert!(*cache.get_or_load(Class::Node, &pointer, load).unwrap() == *content);
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(caller))));
    assert_eq!(loads.into_inner(), 1);
    assert!(cache.loads.lock().is_empty());
}

#[test]
fn idle_data_goes_and_data_in_use_stays() {
    let (cache, used, unused) =
        (Cache::new(MIB, Meter::default()), record(1, 8192), record(2, 8192));
    cache.insert(Class::Node, &used.0, used.1[..].into());
    for record in [&used, &used, &unused, &unused] {
        read(&cache, record, 0, 8192);
    }
    for _ in 0..3 {
        cache.release_idle();
        assert!(cache.holds(&used.0) && cache.holds(&unused.0));
        read(&cache, &used, 0, 8192);
    }
    cache.release_idle();
    read(&cache, &record(3, 8192), 0, 8192);
    cache.release_idle();
    assert_eq!(cache.stats().data_bytes, 0);
    assert!(cache.get(Class::Node, &used.0).is_some());
}

#[test]
fn the_memory_of_misses_is_bounded_and_favours_the_latest() {
    let (misses, mut random) = (Misses::new(), fastrand::Rng::with_seed(1));
    misses.set_budget(MIB);
    let ids: Vec<_> = (0..300_000).map(|_| random.u64(..)).collect();
    // Across the point at which the stored times wrap around.
    let time = |index: usize| (1 << 32) - 290_000 + index as u64;
    for (index, &id) in ids.iter().enumerate() {
        misses.note(id, time(index));
    }
    assert!((MIB / 2..=MIB).contains(&misses.bytes()), "{}", misses.bytes());
    for (index, &id) in ids.iter().enumerate().skip(280_000) {
        assert_eq!(misses.note(id, time(ids.len())).map(|at| at.last), Some(time(index)));
    }
    assert!(misses.note(ids[0], time(ids.len())).is_none());
}
