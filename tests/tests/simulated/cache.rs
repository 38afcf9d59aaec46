//! What the cache keeps, judged by the bytes that reads take from the disks.

use std::collections::VecDeque;

use cenote_engine::{Limits, ObjectId};
use cenote_tests::sim::Count;

use crate::bench::*;

const FILES: usize = 400;
/// Too large to be prefetched.
const SAMPLE_BYTES: usize = 110 * KIB;

/// Each file, with the seed of its content.
struct Samples {
    files: Vec<(ObjectId, u64)>,
    file_bytes: usize,
    transfer_bytes: usize,
    content: fn(u64, usize) -> Vec<u8>,
}

/// Compresses to about a half.
fn text(seed: u64, len: usize) -> Vec<u8> {
    noise(seed, len / 2).chunks(256).flat_map(|line| line.repeat(2)).collect()
}

fn pool(record_bytes: usize) -> Bench {
    let (mut limits, usual) = (small_limits(), Limits::default());
    (limits.dirty_bytes, limits.stream_bytes) = (usual.dirty_bytes, usual.stream_bytes);
    let bench = Bench::with(0, PLAIN, 512 * MIB, limits);
    bench
        .engine
        .set_properties("tank", &[("recordsize".into(), Some(record_bytes.to_string()))])
        .unwrap();
    bench
}

fn disk_bytes(bench: &Bench, work: impl FnOnce()) -> f64 {
    let before = bench.disks.counters()[Count::BytesRead];
    work();
    (bench.disks.counters()[Count::BytesRead] - before) as f64
}

impl Samples {
    fn new(bench: &Bench, set: u64, count: usize, file_bytes: usize) -> Self {
        Self::of(bench, set, count, file_bytes, noise)
    }

    fn of(
        bench: &Bench,
        set: u64,
        count: usize,
        file_bytes: usize,
        content: fn(u64, usize) -> Vec<u8>,
    ) -> Self {
        let put =
            |seed| (bench.files.put(&format!("{seed}"), &content(seed, file_bytes)).unwrap(), seed);
        let files = (set << 32..).take(count).map(put).collect();
        bench.engine.commit().unwrap();
        Self { files, file_bytes, transfer_bytes: file_bytes, content }
    }

    fn give_cache(&self, bench: &Bench, share: f64) {
        bench.engine.set_cache_budget((share * (self.files.len() * self.file_bytes) as f64) as u64);
    }

    /// Reads these files, and returns the share of their bytes that the disks did not supply.
    fn hits(&self, bench: &Bench, order: &[usize]) -> f64 {
        let from_disks = disk_bytes(bench, || {
            for (id, seed) in order.iter().map(|&index| self.files[index]) {
                let content = (self.content)(seed, self.file_bytes);
                for (part, bytes) in content.chunks(self.transfer_bytes).enumerate() {
                    let offset = (part * self.transfer_bytes) as u64;
                    assert!(*bench.files.read(id, offset, bytes.len()).unwrap() == *bytes);
                }
            }
        });
        1.0 - from_disks / (order.len() * self.file_bytes.next_multiple_of(4 * KIB)) as f64
    }

    fn epoch(&self, bench: &Bench, seed: u64) -> f64 {
        let mut order: Vec<_> = (0..self.files.len()).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        self.hits(bench, &order)
    }

    /// Reads them until the cache has had its two misses of each.
    fn warm(&self, bench: &Bench) {
        self.epoch(bench, 100);
        self.epoch(bench, 101);
    }

    #[track_caller]
    fn assert_hits(&self, bench: &Bench, share: f64, epochs: u64) {
        let hits: Vec<_> = (0..epochs).map(|seed| self.epoch(bench, seed)).collect();
        println!("{} bytes a file, a cache of {share}: {hits:.3?}", self.file_bytes);
        let stats = bench.engine.cache_stats();
        assert!(stats.used_bytes <= stats.budget_bytes, "{stats:?}");
        assert!(hits.iter().all(|&hits| hits >= 0.9 * share), "{hits:?} of {share}");
    }
}

#[test]
fn shuffled_epochs_hit_nine_tenths_of_the_caches_share() {
    for (count, file_bytes, transfer_bytes, record_bytes) in [
        (FILES, SAMPLE_BYTES, SAMPLE_BYTES, MIB),
        (12, 3 * MIB, 128 * KIB, MIB),
        (100, 320 * KIB, 48 * KIB, 128 * KIB),
        (1500, 32 * KIB, 32 * KIB, MIB),
        (3000, 16 * KIB, 16 * KIB, MIB),
        (6000, 8 * KIB, 8 * KIB, MIB),
    ] {
        let mut bench = pool(record_bytes);
        let samples = Samples { transfer_bytes, ..Samples::new(&bench, 0, count, file_bytes) };
        for share in [0.35, 0.5, 0.65] {
            bench = bench.import(bench.disks.fork()).unwrap();
            // The budget has to hold the metadata too, so that counts as part of the dataset.
            let dataset_bytes = bench.engine.dataset("tank").unwrap().referenced_bytes;
            bench.engine.set_cache_budget((share * dataset_bytes as f64) as u64);
            samples.warm(&bench);
            samples.assert_hits(&bench, share, 4);
        }
    }
}

#[test]
fn compressed_records_read_in_parts_hit_as_well() {
    let bench = pool(MIB);
    let samples =
        Samples { transfer_bytes: 128 * KIB, ..Samples::of(&bench, 0, 50, 2 * MIB, text) };
    samples.give_cache(&bench, 0.5);
    samples.warm(&bench);
    let before = bench.engine.cache_stats().data_hit_bytes;
    let spared = [0, 1, 2, 3].map(|seed| samples.epoch(&bench, seed));
    assert!(
        spared.iter().all(|&spared| spared > 0.7),
        "{spared:?} {:?}",
        bench.engine.cache_stats()
    );
    assert!(bench.engine.cache_stats().data_hit_bytes - before >= 4 * 45 * MIB as u64);
}

#[test]
fn a_loop_in_one_order_hits_as_well() {
    let bench = pool(MIB);
    let (samples, order) = (Samples::new(&bench, 0, FILES, SAMPLE_BYTES), Vec::from_iter(0..FILES));
    samples.give_cache(&bench, 0.5);
    let hits = [(); 5].map(|()| samples.hits(&bench, &order));
    assert!(hits[2..].iter().all(|&hits| hits >= 0.45), "{hits:?}");
}

#[test]
fn skewed_reads_hit_no_less_than_with_lru() {
    compare_with_lru(1000, 68 * KIB);
    // These are prefetched, and what is read in vain counts against them.
    compare_with_lru(6000, 16 * KIB);
}

fn compare_with_lru(count: usize, file_bytes: usize) {
    let mut bench = pool(MIB);
    let mut samples = Samples::new(&bench, 0, count, file_bytes);
    fastrand::Rng::with_seed(2).shuffle(&mut samples.files);
    for (exponent, share) in [(0.7, 0.1), (0.7, 0.5), (1.0, 0.05), (1.0, 0.35), (1.2, 0.2)] {
        let weights = (1..=count).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-exponent);
            Some(*sum)
        });
        let (sums, mut random) = (Vec::from_iter(weights), fastrand::Rng::with_seed(1));
        let mut draw = |_| {
            let point = random.f64() * sums[count - 1];
            sums.partition_point(|&sum| sum < point)
        };
        let [warming, counted] = [(); 2].map(|()| Vec::from_iter((0..4 * count).map(&mut draw)));

        // This one spends nothing on metadata or on its own bookkeeping.
        let mut recent = VecDeque::new();
        let mut lru = |&&file: &&usize| {
            let found =
                recent.iter().position(|&held| held == file).and_then(|at| recent.remove(at));
            recent.push_front(file);
            recent.truncate((share * count as f64) as usize);
            found.is_some()
        };
        let [_, lru_hits] = [&warming, &counted].map(|reads| reads.iter().filter(&mut lru).count());
        let lru_hits = lru_hits as f64 / counted.len() as f64;

        bench = bench.import(bench.disks.fork()).unwrap();
        samples.give_cache(&bench, share);
        let [_, hits] = [warming, counted].map(|reads| samples.hits(&bench, &reads));
        println!(
            "{file_bytes} bytes a file, exponent {exponent}, a cache of {share}: {hits:.3}, LRU {lru_hits:.3}"
        );
        assert!(hits >= lru_hits, "{hits} against {lru_hits} at {exponent} and {share}");
    }
}

#[test]
fn a_checkpoint_written_and_read_back_does_not_evict_the_dataset() {
    let bench = pool(128 * KIB);
    let samples = Samples::new(&bench, 0, FILES, SAMPLE_BYTES);
    samples.give_cache(&bench, 0.5);
    samples.warm(&bench);
    let checkpoint = Samples::new(&bench, 1, 8, 12 * MIB);
    samples.assert_hits(&bench, 0.5, 1);
    checkpoint.epoch(&bench, 0);
    samples.assert_hits(&bench, 0.5, 2);
}

#[test]
fn a_new_dataset_takes_over_within_two_epochs_and_so_does_one_that_returns() {
    let bench = pool(MIB);
    let [first, second, small] = [(0, FILES), (1, FILES), (2, FILES / 4)]
        .map(|(set, count)| Samples::new(&bench, set, count, SAMPLE_BYTES));
    first.give_cache(&bench, 0.5);
    for (samples, share) in [(&first, 0.5), (&second, 0.5), (&first, 0.5), (&small, 1.0)] {
        samples.warm(&bench);
        samples.assert_hits(&bench, share, 3);
    }
}

#[test]
fn data_read_once_is_left_to_the_kernel() {
    let bench = pool(MIB);
    bench.engine.set_cache_budget(256 << 20);
    let large = Samples { transfer_bytes: 16 * KIB, ..Samples::new(&bench, 0, 10, 2 * MIB) };
    let small = Samples::new(&bench, 1, 640, 16 * KIB);
    let text = Samples { transfer_bytes: 128 * KIB, ..Samples::of(&bench, 2, 4, 2 * MIB, text) };
    large.epoch(&bench, 0);
    small.epoch(&bench, 0);
    assert!(text.epoch(&bench, 0) > 0.4, "each compressed record is read once");
    assert!(bench.engine.cache_stats().used_bytes < MIB as u64);
}

#[test]
fn metadata_outlasts_file_data() {
    let bench = pool(MIB);
    let names = Samples::new(&bench, 0, 500, 0);
    let samples = Samples::new(&bench, 1, FILES, SAMPLE_BYTES);
    let bench = bench.import(bench.disks.fork()).unwrap();
    samples.give_cache(&bench, 0.5);
    let stat_all = || {
        names
            .files
            .iter()
            .for_each(|&(id, seed)| assert_eq!(bench.files.id(&format!("{seed}")), Ok(id)));
    };
    assert!(disk_bytes(&bench, stat_all) > 0.0);
    samples.warm(&bench);
    samples.assert_hits(&bench, 0.5, 3);
    assert_eq!(disk_bytes(&bench, stat_all), 0.0);
}

/// juicedata/juicefs#5134, where the kernel's cache absorbs no repeats.
#[test]
fn random_small_reads_are_not_widened() {
    let bench = pool(MIB);
    bench.engine.set_cache_budget(256 << 20);
    let content = noise(0, 64 * MIB);
    let id = bench.files.put("file", &content).unwrap();
    bench.engine.commit().unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let read = disk_bytes(&bench, || {
        for offset in (0..10_000).map(|_| random.usize(..content.len() / (4 * KIB)) * 4 * KIB) {
            assert!(
                *bench.files.read(id, offset as u64, 4 * KIB).unwrap()
                    == content[offset..][..4 * KIB]
            );
        }
    });
    assert!(read <= (10_000 * 4 * KIB) as f64, "{read} bytes");
}
