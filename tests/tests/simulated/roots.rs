//! Which root an import believes, and when it refuses to choose.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cenote_engine::{Error, PoolError, check};
use cenote_pool::format::label::End;
use cenote_pool::format::root::Root;
use cenote_pool::format::table::MAX_SESSIONS;
use cenote_pool::{ImportOptions, MemberState, SECTOR_BYTES};
use cenote_tests::sim::{Access, Count, Disks, Rot, Verdict};
use cenote_tests::simulation::{Area, Headers};

use crate::bench::*;

/// A pool whose last commit added `new` to `old`, and where that commit wrote its records.
fn two_commits(shape: Shape) -> (Bench, Headers, Vec<(usize, u64)>) {
    let bench = Bench::new(0, shape);
    let (width, disks) = (shape.0 + shape.1, &bench.disks);
    let headers = Headers::read(disks, width);
    bench.files.put("old", &noise(1, 50 * KIB)).unwrap();
    bench.engine.commit().unwrap();
    let before = disks.fork();
    bench.files.put("new", &noise(2, 50 * KIB)).unwrap();
    bench.engine.commit().unwrap();
    let all = (0..width).flat_map(|disk| disks.written(disk).into_iter().map(move |at| (disk, at)));
    let fresh = all.filter(|&(disk, at)| {
        headers.area(disk, at) == Area::Records && disks.sector(disk, at) != before.sector(disk, at)
    });
    let fresh = fresh.collect();
    (bench, headers, fresh)
}

#[test]
fn falling_back_past_a_damaged_acknowledged_root_needs_rewind() {
    for (shape, root_itself) in [(PLAIN, true), (MIRROR, true), (MIRROR, false), ((4, 2), false)] {
        let (bench, headers, fresh) = two_commits(shape);
        let disks = bench.disks.fork();
        if root_itself {
            headers.erase_newest_root(&disks);
        } else {
            assert!(fresh.iter().all(|&(disk, at)| disks.rot(disk, [at], Rot::Garbage) == 1));
        }
        assert_eq!(bench.import(disks.clone()).err(), Some(PoolError::NeedsRewind.into()));
        assert_eq!(disks.counters()[Count::BytesWritten], 0);

        let rewind = ImportOptions { rewind: true, ..ImportOptions::default() };
        let mut bench = bench.import_with(disks, &rewind).unwrap();
        bench.crash();
        assert!(bench.files.get("old").unwrap() == noise(1, 50 * KIB));
        assert_eq!(bench.files.id("new"), Err(Error::NotFound));
    }
}

#[test]
fn a_rewind_drops_log_entries_that_build_on_the_discarded_commit() {
    let (bench, headers, _) = two_commits(MIRROR);
    bench.files.put("logged", b"after the last commit").unwrap();
    bench.files.sync().unwrap();
    assert!(bench.import(bench.disks.fork()).unwrap().files.id("logged").is_ok());

    let disks = bench.disks.fork();
    headers.erase_newest_root(&disks);
    let rewind = ImportOptions { rewind: true, ..ImportOptions::default() };
    let bench = bench.import_with(disks, &rewind).unwrap();
    assert_eq!(bench.files.id("logged"), Err(Error::NotFound));
    bench.check();
}

/// The simulation relies on this to catch space that is reused too early.
#[test]
fn an_overwritten_record_of_the_previous_root_is_noticed() {
    let (bench, headers, _) = two_commits(PLAIN);
    bench.files.delete("old").unwrap();
    bench.engine.commit().unwrap();
    let previous_root_problems = || {
        let disks = bench.disks.fork();
        headers.erase_newest_root(&disks);
        headers.erase_seals(&disks);
        check(disks, bench.env.clone(), &mut |_, _| {}).unwrap().problems
    };
    assert_eq!(previous_root_problems(), [""; 0]);
    let (disk, at) = bench.locate(&noise(1, 50 * KIB))[0];
    bench.disks.set_sector(disk, at, [1; SECTOR_BYTES]);
    bench.check();
    assert_ne!(previous_root_problems(), [""; 0]);
}

/// Rots each sector that has a checksum of the newest free-space record.
fn rot_space_record(disks: &Disks, width: usize, root: &Root) -> usize {
    let sums = &root.space.as_ref().unwrap().0.sums;
    let rot = |disk| {
        let is_wanted = |at: &u64| {
            sums.contains(&(twox_hash::XxHash3_64::oneshot(&disks.sector(disk, *at)) as u32))
        };
        let offsets: Vec<u64> = disks.written(disk).into_iter().filter(is_wanted).collect();
        disks.rot(disk, offsets, Rot::Garbage)
    };
    (0..width).map(rot).sum()
}

#[test]
fn zfs_13483_files_can_be_read_when_every_copy_of_the_free_space_record_is_damaged() {
    for shape in [PLAIN, MIRROR] {
        let (bench, headers, _) = two_commits(shape);
        let disks = bench.disks.fork();
        assert_eq!(rot_space_record(&disks, shape.0 + shape.1, &headers.newest_root(&disks)), 2);
        assert_eq!(bench.import(disks.clone()).err(), Some(PoolError::SpaceDamaged.into()));
        let read_only = ImportOptions { read_only: true, ..ImportOptions::default() };
        let rescued = bench.import_with(disks.clone(), &read_only).unwrap();
        assert!(rescued.files.get("old").unwrap() == noise(1, 50 * KIB));
        assert!(rescued.files.get("new").unwrap() == noise(2, 50 * KIB));
        assert_eq!(disks.counters()[Count::BytesWritten], 0);
    }
}

#[test]
fn a_scrub_replaces_damaged_free_space_records_from_memory() {
    let (mut bench, headers, _) = two_commits(MIRROR);
    assert_eq!(rot_space_record(&bench.disks, 2, &headers.newest_root(&bench.disks)), 2);
    bench.scrub();
    bench.crash();
    assert!(bench.files.get("new").unwrap() == noise(2, 50 * KIB));
}

#[test]
fn halves_of_a_mirror_that_were_written_apart_are_refused() {
    // Either half may be ahead, or neither.
    for (commits, through_log) in
        [([1, 1], false), ([1, 5], false), ([50, 1], false), ([1, 1], true)]
    {
        let base = Bench::new(0, MIRROR);
        base.engine.export().unwrap();
        let together = base.disks.fork();
        for (half, commits) in commits.into_iter().enumerate() {
            let disks = base.disks.fork();
            disks.unplug(1 - half);
            let bench = base.import(disks.reopen()).unwrap();
            for commit in 0..commits {
                bench.files.put(&format!("{half}-{commit}"), b"only here").unwrap();
                if through_log { bench.files.sync() } else { bench.files.commit() }.unwrap();
            }
            together.transplant(half, &bench.disks);
        }
        let refusal = base.import(together.clone()).err();
        assert!(matches!(refusal, Some(Error::Pool(PoolError::Diverged(..)))), "{refusal:?}");
        assert_eq!(together.counters()[Count::BytesWritten], 0);

        together.unplug(0);
        let kept = base.import(together.reopen()).unwrap();
        assert_eq!(kept.files.get("1-0").unwrap(), b"only here");
        assert_eq!(kept.members()[0].state, MemberState::Missing);
    }
}

#[test]
fn a_half_that_ran_ahead_in_one_session_is_not_merged_with_one_imported_alone() {
    for (commits, sealed) in [(1, true), (2, true), (2, false), (3, true), (9, true)] {
        let ahead = Bench::new(0, MIRROR);
        let headers = Headers::read(&ahead.disks, 2);
        ahead.disks.unplug(1);
        for commit in 0..commits {
            ahead.files.put(&commit.to_string(), b"only on the first half").unwrap();
            ahead.engine.commit().unwrap();
        }
        if !sealed {
            headers.erase_seals(&ahead.disks);
        }
        let disks = ahead.disks.fork();
        disks.plug_in(1);
        disks.unplug(0);
        let behind = ahead.import(disks.reopen()).unwrap();
        behind.engine.export().unwrap();
        behind.disks.transplant(0, &ahead.disks);
        let refusal = ahead.import(behind.disks.reopen()).err();
        assert!(matches!(refusal, Some(Error::Pool(PoolError::Diverged(..)))), "after {commits}");
    }
}

/// A pool as a crash leaves it when only the last disk got the newest root. The file `logged` was
/// made durable before that.
fn with_unfinished_root(shape: Shape) -> Bench {
    let (last, bench) = (shape.0 + shape.1 - 1, Bench::new(0, shape));
    let headers = Headers::read(&bench.disks, last + 1);
    bench.files.put("logged", &noise(1, 40 * KIB)).unwrap();
    bench.files.sync().unwrap();
    bench.files.put("unsynced", &noise(2, 100 * KIB)).unwrap();
    let areas = headers.clone();
    bench.disks.set_hook(move |io| match areas.area(io.disk, io.bytes.start) {
        Area::Roots if io.disk != last => Verdict::Ignore,
        _ => Verdict::Proceed,
    });
    bench.engine.commit().unwrap();
    headers.erase_seals(&bench.disks);
    bench
}

/// The disk with the unfinished root is away for an import that is cut short. That import writes
/// over what the unseen root points to.
#[test]
fn a_root_that_only_an_absent_disk_holds_never_wins_over_later_writes() {
    for shape in [MIRROR, (2, 1), (4, 2)] {
        let (last, base) = (shape.0 + shape.1 - 1, with_unfinished_root(shape));
        let cut_short = |disks: Arc<Disks>, requests| {
            let disks = disks.reopen();
            disks.stop_after(requests);
            drop(base.import(disks.clone()));
            (disks.is_stopped(), disks.power_cycle())
        };
        for requests in 0.. {
            let disks = base.disks.fork();
            disks.unplug(last);
            let (was_cut, disks) = cut_short(disks, requests);
            disks.plug_in(last);
            // The disk may leave again in the middle of its return.
            let (_, again) = cut_short(disks.fork(), requests);
            again.unplug(last);
            for disks in [disks, again] {
                let bench = base.import(disks.reopen()).unwrap();
                assert!(bench.files.get("logged").unwrap() == noise(1, 40 * KIB));
                bench.check();
            }
            if !was_cut {
                break;
            }
        }
    }
}

/// An import that cannot read the one copy of an unfinished root writes over its table.
#[test]
fn an_unfinished_root_that_an_import_could_not_read_does_not_block_the_next() {
    let base = with_unfinished_root(MIRROR);
    let headers = Headers::read(&base.disks, 2);
    for requests in 0..20 {
        let disks = base.disks.fork();
        let unfinished = headers.newest_root(&disks).txg;
        let hidden = End::BOTH.map(|end| headers.geometry(1).root(end, unfinished).0);
        disks.set_hook(move |io| {
            let is_hidden = io.disk == 1 && hidden.iter().any(|at| io.bytes.contains(at));
            if is_hidden && io.access == Access::Read { Verdict::Fail } else { Verdict::Proceed }
        });
        disks.stop_after(requests);
        drop(base.import(disks.clone()));
        disks.clear_hook();
        let bench = base.import(disks.reopen()).unwrap();
        assert!(bench.files.get("logged").unwrap() == noise(1, 40 * KIB));
        bench.check();
    }
}

#[test]
fn a_disk_that_failed_during_an_import_is_taken_back_once_that_import_is_forgotten() {
    for good_flushes in 0..6 {
        let mut bench = Bench::new(0, MIRROR);
        bench.files.put("kept", b"on both halves").unwrap();
        bench.engine.commit().unwrap();
        let (disks, flushes) = (bench.disks.reopen(), AtomicU64::new(0));
        disks.set_hook(move |io| {
            let is_flush = io.disk == 1 && io.access == Access::Flush;
            let has_failed = flushes.fetch_add(is_flush.into(), Relaxed) >= good_flushes;
            if io.disk == 1 && io.access != Access::Read && has_failed {
                Verdict::Fail
            } else {
                Verdict::Proceed
            }
        });
        bench = bench.import(disks).unwrap();
        bench.disks.clear_hook();
        bench.disks.unplug(1);
        (0..=MAX_SESSIONS).for_each(|_| bench.crash());
        assert_eq!(bench.members()[1].state, MemberState::Missing);

        bench.disks.plug_in(1);
        bench.crash();
        assert_eq!(bench.members()[1].state, MemberState::Stale);
        assert_eq!(bench.files.get("kept").unwrap(), b"on both halves");
    }
}
