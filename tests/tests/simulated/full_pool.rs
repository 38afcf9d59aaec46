//! A full pool keeps working.

use cenote_engine::{Limits, ObjectId, Result, WriteOptions, XattrMode};
use cenote_tests::sim::Count;

use crate::bench::*;

const SHAPES: [Shape; 4] = [PLAIN, MIRROR, (2, 1), (4, 2)];

fn bench(shape: Shape) -> Bench {
    Bench::with(0, shape, (12 * MIB / shape.0).min(6 * MIB), small_limits())
}

/// `None` for lack of space; any other error fails the test.
#[track_caller]
fn fitted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(*error, NO_SPACE)).ok()
}

/// A file that holds `noise(seed, len)`; one whose write was refused is empty.
struct Stored {
    name: String,
    seed: u64,
    len: usize,
}

/// Adds files of `len` bytes until one does not fit.
fn fill(bench: &Bench, prefix: &str, len: usize) -> Vec<Stored> {
    let mut stored = Vec::new();
    for seed in 0.. {
        let name = format!("{prefix}{seed}");
        let Some(id) = fitted(bench.files.make(&name)) else { break };
        let written = fitted(bench.files.store(id, 0, &noise(seed, len))).is_some();
        stored.push(Stored { name, seed, len: if written { len } else { 0 } });
        if !written {
            break;
        }
    }
    stored
}

fn verify(bench: &Bench, stored: &[Stored]) {
    for Stored { name, seed, len } in stored {
        assert!(bench.files.get(name).unwrap() == noise(*seed, *len), "{name} differs");
    }
}

fn total_bytes(stored: &[Stored]) -> usize {
    stored.iter().map(|file| file.len).sum()
}

#[test]
fn filled_fragmented_and_crashed_it_imports_deletes_refills_and_leaks_nothing() {
    for shape in SHAPES {
        let mut bench = bench(shape);
        let mut stored = fill(&bench, "large", 200 * KIB);
        let capacity_bytes = total_bytes(&stored);
        assert!(capacity_bytes > 2 * MIB);
        for round in 0..3 {
            stored.extend(fill(&bench, &format!("small{round}-"), 5 * KIB));
            stored.extend(fill(&bench, &format!("tiny{round}-"), 100));
            bench.files.sync().unwrap();
            bench.crash();
            verify(&bench, &stored);
            let mut keep = [true, false].into_iter().cycle();
            for file in stored.extract_if(.., |_| keep.next() == Some(false)) {
                bench.files.delete(&file.name).unwrap();
            }
        }
        stored.iter().for_each(|file| bench.files.delete(&file.name).unwrap());
        assert_empty(&bench.engine);
        let refilled = fill(&bench, "large", 200 * KIB);
        assert!(total_bytes(&refilled) >= capacity_bytes * 9 / 10, "{shape:?}");
        bench.engine.commit().unwrap();
        bench.crash();
        verify(&bench, &refilled);
    }
}

#[test]
fn bcachefs_1108_a_full_pool_replays_its_log_with_no_added_space() {
    for shape in SHAPES {
        let mut bench = bench(shape);
        let stored = fill(&bench, "file", 64 * KIB);
        let whole = stored.iter().filter(|file| file.len > 0);
        let mut files: Vec<(ObjectId, Vec<u8>)> = whole
            .map(|file| (bench.files.id(&file.name).unwrap(), noise(file.seed, file.len)))
            .collect();
        fill(&bench, "crumb", 4 * KIB);
        let (mut random, mut changes) = (fastrand::Rng::with_seed(0), 0);
        for round in 1..=300 {
            let (id, content) = random.choice(&mut files).unwrap();
            let (offset, bytes) = (random.usize(..60 * KIB), noise(round, 50));
            // Stores through a mapping may use the reserve, which makes the pool fuller still.
            let options = WriteOptions { writeback: round % 2 == 0, drop_set_id: false };
            if fitted(bench.files.write(*id, offset as u64, &bytes, options)).is_some() {
                content[offset..][..50].copy_from_slice(&bytes);
                changes += 1;
            }
            bench.files.sync().unwrap();
            if round % 50 == 0 {
                bench.crash();
            }
        }
        assert!(changes >= 150, "only {changes} changes fitted on {shape:?}");
        for (id, content) in files {
            assert!(*bench.files.read(id, 0, MIB).unwrap() == content);
        }
    }
}

#[test]
fn bcachefs_954_at_nine_tenths_full_a_file_smaller_than_the_free_space_fits() {
    for shape in SHAPES {
        let bench = Bench::with(0, shape, 24 * MIB / shape.0, small_limits());
        let empty_bytes = bench.files.usage().available_bytes;
        for file in 0.. {
            bench.files.put(&file.to_string(), &noise(file, 100 * KIB)).unwrap();
            bench.engine.commit().unwrap();
            if bench.files.usage().available_bytes < empty_bytes / 10 {
                break;
            }
        }
        let content = noise(0, bench.files.usage().available_bytes as usize * 9 / 10);
        let id = bench.files.make("last").unwrap();
        for (index, piece) in content.chunks(128 * KIB).enumerate() {
            bench.files.store(id, index * 128 * KIB, piece).unwrap();
        }
        bench.engine.commit().unwrap();
        assert!(content.len() > MIB && bench.files.get("last").unwrap() == content);
        bench.check();
    }
}

#[test]
fn destroying_a_snapshot_always_fits() {
    for shape in SHAPES {
        let mut bench = bench(shape);
        let held = ["tank@held".to_string()];
        for file in 0..100 {
            bench.files.put(&format!("held{file}"), &noise(file, 10 * KIB)).unwrap();
        }
        bench.engine.snapshot(&held).unwrap();
        (0..100).for_each(|file| bench.files.delete(&format!("held{file}")).unwrap());
        fill(&bench, "large", 100 * KIB);
        fill(&bench, "tiny", 100);
        assert_eq!(bench.files.put("more", &noise(0, 500 * KIB)), Err(NO_SPACE));
        bench.engine.destroy_datasets(&held).unwrap();
        bench.crash();
        bench.files.put("again", &noise(0, 500 * KIB)).unwrap();
    }
}

#[test]
fn a_file_closed_while_a_full_pool_had_no_room_to_delete_it_goes_with_its_snapshot() {
    let (bench, held) = (bench(MIRROR), ["tank@held".to_string()]);
    let open: Vec<_> =
        (0..300).map(|file| bench.files.put(&file.to_string(), b"x").unwrap()).collect();
    bench.engine.snapshot(&held).unwrap();
    (0..300).for_each(|file| bench.files.unlink(ROOT, file.to_string().as_bytes()).unwrap());
    let ballast = bench.files.make("ballast").unwrap();
    let options = WriteOptions { writeback: true, drop_set_id: false };
    let append = |index: &u64| bench.files.write(ballast, index << 14, &noise(0, 1 << 14), options);
    (0..).find(|index| fitted(append(index)).is_none());

    open.iter().for_each(|&id| bench.files.release(id).unwrap());
    bench.engine.commit().unwrap();
    assert!(bench.files.usage().files > 2, "there was room after all");
    bench.engine.destroy_datasets(&held).unwrap();
    bench.engine.commit().unwrap();
    assert_eq!(bench.files.usage().files, 2);
    bench.check();
}

#[test]
fn one_write_of_records_smaller_than_a_row_fits_in_the_space_reported_free() {
    let bench = bench((4, 2));
    let small_records = [("recordsize".to_owned(), Some("4096".to_owned()))];
    bench.engine.set_properties("tank", &small_records).unwrap();
    let content = noise(0, bench.files.usage().available_bytes as usize * 3 / 4);
    bench.files.put("large", &content).unwrap();
    bench.engine.commit().unwrap();
    assert!(content.len() > MIB && bench.files.get("large").unwrap() == content);
    bench.check();
}

/// Each write removes the file's capabilities, whose name may share a hash with a large attribute.
#[test]
fn a_write_does_not_rewrite_the_extended_attributes() {
    let limits = Limits { name_hash_mask: 0, ..small_limits() };
    let bench = Bench::with(0, MIRROR, 6 * MIB, limits);
    let (id, large) = (bench.files.make("file").unwrap(), noise(1, 60 * KIB));
    bench.files.set_xattr(id, b"user.large", &large, XattrMode::Create, false).unwrap();
    bench.engine.commit().unwrap();
    let before = bench.disks.counters()[Count::BytesWritten];
    bench.files.store(id, 0, b"small").unwrap();
    bench.files.sync().unwrap();
    assert!(bench.disks.counters()[Count::BytesWritten] - before < large.len() as u64);
}
