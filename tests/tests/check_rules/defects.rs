//! Plants defects one at a time, and requires `check` to name each.

use cenote_engine::check;
use cenote_tests::image::Specimen;

use crate::planter::Planter;

/// Part of the problem that must be reported, and how to cause it.
pub type Defect = (&'static str, fn(&mut Planter<'_>));

pub fn assert_each_is_reported(defects: &[Defect]) {
    let mut missed = Vec::new();
    for (pool, specimen) in Specimen::all().iter().enumerate() {
        for (expected, plant) in defects {
            let disks = specimen.edited(|part| plant(&mut Planter::new(part)));
            let found = check(disks, Specimen::env(), &mut |_, _| {}).map(|report| report.problems);
            if !found.iter().flatten().any(|problem| problem.contains(expected)) {
                missed.push(format!("pool {pool}: expected {expected:?}, found {found:?}"));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
