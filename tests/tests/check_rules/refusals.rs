//! Defects that keep a pool from being opened at all, by `check` or by an import.

use cenote_engine::format::catalogue::DatasetId;
use cenote_engine::format::dataset::DatasetKind;
use cenote_engine::format::key::Kind;
use cenote_engine::{Engine, check};
use cenote_pool::ImportOptions;
use cenote_tests::image::Specimen;

use crate::defects::Defect;
use crate::planter::{PLAIN, Planter};

const REFUSED: &[Defect] = &[
    ("a dataset that is its own parent", |at| at.dataset("plain", |plain| plain.parent = PLAIN)),
    ("two snapshots of one name", |at| at.dataset("old", |old| old.name = "new".into())),
    ("a name that cannot be typed", |at| at.dataset("plain", |plain| plain.name = "a/b".into())),
    ("no root dataset", |at| at.dataset("", |root| root.kind = DatasetKind::Receiving)),
    ("a dataset where no commit would replace it", |at| {
        at.rekey(Kind::DATASET.key(2, 0), Kind::DATASET.key(2, 1))
    }),
    ("a clone of a filesystem", |at| at.dataset("clone", |clone| clone.origin = Some(PLAIN))),
    ("a filesystem cloned from its own snapshot", |at| {
        at.dataset("", |root| root.origin = Some(DatasetId(4)))
    }),
    ("a table of no bytes", |at| at.root(|root| root.table.bytes.set(0))),
    ("a next segment that would touch the last", |at| {
        at.table(|table| table.next_address = table.segments.last().expect("a segment").run().end())
    }),
];

#[test]
fn malformed_pools_are_not_opened() {
    for (defect, plant) in REFUSED {
        let disks = Specimen::all()[0].edited(|part| plant(&mut Planter::new(part)));
        assert!(check(disks.clone(), Specimen::env(), &mut |_, _| {}).is_err(), "{defect}");
        let imported = Engine::import(disks, Specimen::env(), &ImportOptions::default());
        assert!(imported.is_err(), "{defect}");
    }
}
