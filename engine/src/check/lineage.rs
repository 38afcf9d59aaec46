//! Which snapshot comes before which, worked out from the datasets' records alone, so that a fault
//! in the catalogue's own answers cannot hide itself.

use std::collections::BTreeMap;

use cenote_pool::Txg;

use crate::catalogue::Catalogue;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;

pub struct Lineage<'a> {
    catalogue: &'a Catalogue,
    /// By filesystem and commit.
    snapshots: BTreeMap<(DatasetId, Txg), DatasetId>,
}

impl<'a> Lineage<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        let snapshots = catalogue.records().filter(|(_, at)| at.kind == DatasetKind::Snapshot);
        let snapshots = snapshots.map(|(id, at)| ((at.parent, at.created_txg), id)).collect();
        Self { catalogue, snapshots }
    }

    /// The filesystem of a snapshot, or a filesystem itself, and the last commit that it may hold.
    pub fn place(&self, id: DatasetId) -> (DatasetId, Txg) {
        let record = self.catalogue.record(id);
        if record.kind.is_head() {
            (id, Txg(u64::MAX))
        } else {
            (record.parent, record.created_txg)
        }
    }

    /// The newest snapshot in a filesystem's history that is older than `txg`, as far back as its
    /// origin.
    pub fn before(&self, (filesystem, txg): (DatasetId, Txg)) -> Option<DatasetId> {
        let own = self.snapshots.range((filesystem, Txg(0))..(filesystem, txg)).next_back();
        let origin = self.catalogue.record(filesystem).origin;
        own.map(|(_, &id)| id).or(origin.filter(|&origin| self.place(origin).1 < txg))
    }

    /// The oldest snapshot up to `newest` that could hold what was born in `birth`.
    pub fn first_holder(&self, newest: DatasetId, birth: Txg) -> Option<DatasetId> {
        let origins = std::iter::successors(Some(newest), |&snapshot| {
            self.catalogue.record(self.place(snapshot).0).origin
        });
        let (filesystem, last) =
            origins.map(|id| self.place(id)).take_while(|place| birth <= place.1).last()?;
        self.snapshots.range((filesystem, birth)..=(filesystem, last)).next().map(|(_, &id)| id)
    }
}
