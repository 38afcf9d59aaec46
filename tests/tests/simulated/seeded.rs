//! Seeded simulations, and proof that they notice a missing flush.

use cenote_tests::sim::{Access, Count, Fault, Verdict};
use cenote_tests::simulation::{Area, Run, Theme, simulate, sweep};
use parking_lot::Mutex;

use crate::bench::scaled;

#[test]
fn two_thousand_simulations_recover_to_states_that_the_model_allows() {
    let summary = sweep(0..scaled(2000), u64::MAX, 2, |seed| simulate(seed, |_| {}));
    assert!(summary.failures.is_empty(), "{summary}");
    println!("{summary}");

    let faults = [
        Fault::ShortTransfer,
        Fault::TryAgain,
        Fault::ReadError,
        Fault::WriteError,
        Fault::FailedFlush,
        Fault::LostWrite,
        Fault::MisdirectedWrite,
    ];
    let damage =
        [Count::SectorsDropped, Count::SectorsTorn, Count::SectorsRotted, Count::DevicesLost];
    let paths = [
        "crashes in mid-I/O",
        "crashes during recovery",
        "crashes of the process alone",
        "recoveries that rewound",
        "previous roots checked",
        "healing scrubs",
        "healing resilvers",
        "pools filled",
        "pools emptied",
        "ruined pools with errors",
        "clones",
        "promotes",
        "dataset renames",
        "rollbacks",
        "holds",
        "releases",
        "bookmarks",
        "deferred destroys",
        "ranges copied",
        "full streams received",
        "increments received",
        "increments from bookmarks received",
        "series of increments received",
        "trees of filesystems received",
        "clones received",
        "forced receives",
        "unforced receives",
        "cut or damaged streams refused",
        "receives resumed",
        "receives aborted",
    ];
    let expected = faults.map(Count::Injected).into_iter().chain(damage);
    for count in expected.chain(paths.map(Count::Reached)) {
        assert!(summary.counters[count] >= 20, "too few of {count:?}:\n{summary}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, |_| {}).unwrap(), simulate(seed, |_| {}).unwrap(), "seed {seed}");
    }
}

/// Makes each disk ignore a flush that comes straight after a write to one of `areas`.
fn ignore_flushes_after(run: &Run, areas: &'static [Area]) {
    let (headers, latest) =
        (run.headers.clone(), Mutex::new(vec![None; run.plan.sizes_bytes.len()]));
    run.disks().set_hook(move |io| {
        let latest = &mut latest.lock()[io.disk];
        match io.access {
            // The rest of a short write belongs where it began.
            Access::Write if io.bytes.start.is_multiple_of(4096) => {
                *latest = Some(headers.area(io.disk, io.bytes.start));
            }
            Access::Flush if latest.is_some_and(|area| areas.contains(&area)) => {
                return Verdict::Ignore;
            }
            _ => {}
        }
        Verdict::Proceed
    });
}

/// Runs with no other fault, which pass as they are, must fail without these flushes.
fn assert_noticed(areas: &'static [Area]) {
    let calm = (0..).filter(|&seed| Run::new(seed).plan.theme == Theme::Calm).take(60);
    let failures =
        calm.filter_map(|seed| simulate(seed, |run| ignore_flushes_after(run, areas)).err());
    let failures: Vec<_> = failures.take(3).collect();
    assert_eq!(failures.len(), 3, "{failures:?}");
    assert!(failures.iter().all(|failure| simulate(failure.seed, |_| {}).is_ok()));
}

#[test]
fn the_suite_fails_without_the_flush_before_a_root() {
    assert_noticed(&[Area::Records, Area::Other]);
}

#[test]
fn the_suite_fails_without_the_flush_after_a_root() {
    assert_noticed(&[Area::Roots]);
}

#[test]
fn the_suite_fails_without_the_flush_after_a_log_entry() {
    assert_noticed(&[Area::Log]);
}
