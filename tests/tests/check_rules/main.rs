//! Each rule of `pool check`, shown to fire by planting its defect in a sound pool.

mod defects;
mod files;
mod histories;
mod planter;
mod refusals;
mod space;

use cenote_tests::image::Specimen;
use cenote_tests::simulation::assert_sound;

use crate::planter::Planter;

#[test]
fn pools_with_nothing_planted_are_clean() {
    for specimen in Specimen::all() {
        let report = assert_sound(&specimen.edited(|_| {}), &Specimen::env());
        assert_eq!((report.datasets, report.repairable_sectors), (5, 0));
    }
}

/// So whatever `check` reports comes from a defect, and not from the editing.
#[test]
fn harmless_edits_leave_pools_clean() {
    for specimen in Specimen::all() {
        let mut edited = 0;
        let disks = specimen.edited(|part| {
            let mut planter = Planter::new(part);
            planter.inode(files::SMALL, |inode| {
                inode.attributes.owner.uid = 7;
                edited += 1;
            });
            planter.dataset("old", |record| record.name = "a longer name".into());
        });
        assert_eq!((edited, assert_sound(&disks, &Specimen::env()).repairable_sectors), (1, 0));
    }
}
