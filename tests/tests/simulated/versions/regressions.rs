//! Cases that a simulation or a reading of the code found to go wrong.

use cenote_engine::format::key::Kind;
use cenote_engine::format::stream::{Chain, Change, FrameKind, Preamble};
use cenote_engine::{Allocate, Error, Limits};
use cenote_tests::sim::Rot;

use super::streams::pair;
use super::*;
use crate::heap;

#[test]
fn a_forced_series_brings_back_a_snapshot_that_it_displaces() {
    let (source, replica) = pair(100);
    replica.accept("tank/copy", &source.send("tank/work@c", &since("tank/work@a")));
    let series = SendOptions { intermediates: true, ..since("tank/work@a") };
    replica.receive("tank/copy", &forced(), &source.send("tank/work@c", &series)).unwrap();
    for suffix in ["@b", "@c", ""] {
        replica.assert_same(&format!("tank/copy{suffix}"), &source, &format!("{WORK}{suffix}"));
    }
    replica.assert_nothing_leaks();
}

#[test]
fn a_clone_sends_from_its_own_bookmark_of_its_origin() {
    let (source, replica) = pair(100);
    source.engine.bookmark("tank/work@a", "tank/work/clone#a").unwrap();
    replica.accept("tank/copy", &source.send("tank/work/clone@c", &since("tank/work/clone#a")));
    replica.assert_same("tank/copy", &source, "tank/work/clone@c");
}

#[test]
fn a_recursive_stream_leaves_out_only_the_filesystems_made_since() {
    let (source, replica) = pair(100);
    assert!(replica.engine.dataset("tank/copy/child@a").is_ok());
    assert!(replica.engine.dataset("tank/copy/clone").is_err());
    source.destroy(&["tank/work/child@a"]);
    let recursive = SendOptions { recursive: true, ..SendOptions::default() };
    assert!(source.engine.send("tank/work@a", &recursive).is_err());
}

/// Whole leaves go, and those on either side have no reason of their own to change.
#[test]
fn a_stream_from_a_bookmark_clears_leaves_that_left_no_trace() {
    const PIECE: usize = 4 * KIB;
    let (source, replica) =
        (Bench::working(16 * MIB), Bench::with(1, MIRROR, 16 * MIB, small_limits()));
    source.set(WORK, "recordsize", PIECE).unwrap();
    let work = source.open(WORK);
    let id = work.make("file").unwrap();
    (0..300).for_each(|at| work.store(id, at * PIECE, &noise(at as u64, 400)).unwrap());
    source.snapshot("tank/work@whole");
    source.engine.bookmark("tank/work@whole", "tank/work#whole").unwrap();
    replica.accept("tank/copy", &source.send("tank/work@whole", &SendOptions::default()));
    drop(work);
    // A leaf holds nine of these records, so some of the holes match one exactly.
    for (first, count) in (100..110).flat_map(|first| (8..12).map(move |count| (first, count))) {
        let hole = Allocate::Zeros { keep_size: true };
        source
            .open(WORK)
            .allocate(id, first * PIECE as u64, count * PIECE as u64, hole, false)
            .unwrap();
        source.snapshot("tank/work@holed");
        replica.accept("tank/copy", &source.send("tank/work@holed", &since("tank/work#whole")));
        replica.assert_same("tank/copy", &source, WORK);
        source.engine.rollback("tank/work@whole", &names(&["tank/work@holed"])).unwrap();
        replica.engine.rollback("tank/copy@whole", &names(&["tank/copy@holed"])).unwrap();
    }
}

/// `tank/late` has a rotten sector in its file `last`.
fn with_rot() -> Bench {
    let (bench, content) = (Bench::working(8 * MIB), noise(700, 16 * KIB));
    let late = bench.create("tank/late");
    late.make("first").unwrap();
    (0..100).for_each(|file| _ = late.put(&file.to_string(), &noise(file, 400)).unwrap());
    late.put("last", &content).unwrap();
    bench.engine.sync().unwrap();
    let (disk, offset) = bench.locate(&content)[0];
    assert_eq!(bench.disks.rot(disk, [offset], Rot::Garbage), 1);
    assert_eq!(bench.check().repairable_sectors, 1);
    bench
}

/// Makes the change after each number of the scrub's steps in turn.
fn assert_scrub_repairs_despite(base: &Bench, change: impl Fn(&Bench)) {
    for steps in 0.. {
        let bench = base.import(base.disks.fork()).unwrap();
        bench.engine.start_scrub().unwrap();
        if !(0..steps).all(|_| bench.engine.scrub_step().unwrap()) {
            return assert!(steps > 10, "it took only {steps} steps");
        }
        change(&bench);
        while bench.engine.scrub_step().unwrap() {}
        bench.engine.commit().unwrap();
        assert_eq!(bench.check().repairable_sectors, 0, "after {steps} steps");
    }
}

#[test]
fn a_scrub_reads_a_snapshot_that_a_promote_moves_behind_it() {
    let base = with_rot();
    base.snapshot("tank/late@rotten");
    base.engine.clone_snapshot("tank/late@rotten", "tank/clone", &[]).unwrap();
    base.engine.promote("tank/clone").unwrap();
    base.open("tank/late").delete("last").unwrap();
    base.engine.sync().unwrap();
    assert_scrub_repairs_despite(&base, |bench| bench.engine.promote("tank/late").unwrap());
}

#[test]
fn a_scrub_reads_a_block_that_cloning_moves_behind_it() {
    assert_scrub_repairs_despite(&with_rot(), |bench| {
        let late = bench.open("tank/late");
        let [from, to] = ["last", "first"].map(|name| late.id(name).unwrap());
        assert_eq!(late.copy_range(from, 0, to, 0, 16 << 10, false), Ok(16 << 10));
        late.delete("last").unwrap();
        bench.engine.commit().unwrap();
    });
}

fn with_empty_files(count: usize) -> Bench {
    let limits = Limits { dirty_bytes: 128 * KIB, ..small_limits() };
    let bench = Bench::with(0, PLAIN, 128 * MIB, limits);
    let work = bench.create(WORK);
    (0..count).for_each(|file| _ = work.make(&file.to_string()).unwrap());
    bench.snapshot("tank/work@all");
    bench
}

#[test]
fn the_memory_that_a_receive_needs_does_not_grow_with_its_files() {
    let bench = with_empty_files(20_000);
    let stream = bench.send("tank/work@all", &SendOptions::default());
    heap::take_peak_bytes();
    bench.accept("tank/copy", &stream);
    // What stays is mostly the simulated disks.
    let passing_bytes = heap::take_peak_bytes() - heap::held_bytes();
    assert!(passing_bytes < MIB as isize, "{passing_bytes} bytes for 20,000 files");
}

/// There are too many files for the validator to keep each one's counts.
#[test]
fn a_large_stream_that_lacks_one_item_is_refused() {
    let bench = with_empty_files(3000);
    let frames = frames(bench.engine.send("tank/work@all", &SendOptions::default()).unwrap());
    let frames = frames.unwrap();
    let without = |lacking: Option<Kind>| {
        let (preamble, first) = frames[0].split_at(size_of::<Preamble>());
        let (mut stream, mut old, mut new) =
            (preamble.to_vec(), Chain::default(), Chain::default());
        for frame in [first].into_iter().chain(frames[1..].iter().map(Vec::as_slice)) {
            let ((kind, payload), mut edited) = (old.open(frame).unwrap(), Chain::blank_frame(0));
            if kind == FrameKind::Changes {
                for change in Change::decode_all(&payload).unwrap() {
                    let key = change.keys().start;
                    if Some(key.kind) != lacking || ![key.object, key.offset].contains(&1000) {
                        change.encode(&mut edited);
                    }
                }
            } else {
                edited.extend_from_slice(&payload);
            }
            stream.extend(new.seal(kind, edited, false));
        }
        bench.receive("tank/copy", &ReceiveOptions::default(), &stream)
    };
    let expected = Error::BadStream("its files' links, names or sizes do not add up".into());
    for kind in [Kind::LINK, Kind::ENTRY] {
        assert_eq!(without(Some(kind)).as_ref(), Err(&expected));
    }
    assert_eq!(without(None), Ok(()));
}

#[test]
fn a_pool_is_not_renamed_so_that_its_datasets_cannot_be_named() {
    let bench = Bench::working(8 * MIB);
    let snapshot = "s".repeat(255 - "tank/work@".len());
    bench.snapshot(&format!("{WORK}@{snapshot}"));
    bench.engine.export().unwrap();
    let import_as = |name: &str| {
        let options =
            cenote_pool::ImportOptions { new_name: Some(name.into()), ..Default::default() };
        cenote_engine::Engine::import(bench.disks.fork(), bench.env.clone(), &options)
    };
    let refusal = import_as("tanks").map(drop).unwrap_err();
    assert!(refusal.to_string().contains("longer than 255 bytes"), "{refusal}");
    import_as("pond").unwrap().open(&format!("pond/work@{snapshot}")).unwrap();
}
