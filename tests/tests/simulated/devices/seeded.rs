//! Seeded runs of every job, and proof that they notice a repair that launders damage.

use cenote_tests::sim::Count;
use cenote_tests::simulation::{simulate_devices, sweep};

use crate::bench::scaled;

#[test]
fn every_job_survives_crashes_rot_and_device_loss_midway() {
    let summary = sweep(0..scaled(200), u64::MAX, 2, |seed| simulate_devices(seed, |_| {}));
    assert!(summary.failures.is_empty(), "{summary}");
    println!("{summary}");
    let paths = [
        "attachments",
        "cancellations",
        "dead members replaced",
        "detachments",
        "groups added",
        "groups removed",
        "jobs refused for space",
        "jobs resumed after a crash",
        "members brought back",
        "members grown",
        "members removed",
        "members taken offline",
        "pauses",
        "rebalances",
        "replacements",
        "reshapes",
        "scrubs",
        "trims",
    ];
    let damage =
        [Count::SectorsRotted, Count::SectorsTorn, Count::SectorsDiscarded, Count::DevicesLost];
    for count in paths.map(Count::Reached).into_iter().chain(damage) {
        assert!(summary.counters[count] > 0, "none of {count:?}:\n{summary}");
    }
}

#[test]
fn the_suite_fails_if_rot_is_copied_over_the_good_copy() {
    let mut failures =
        (0..300).filter_map(|seed| simulate_devices(seed, |run| run.launders = true).err());
    let failure = failures.next().expect("laundering went unnoticed");
    assert!(simulate_devices(failure.seed, |_| {}).is_ok(), "{failure:?}");
}
