//! Describes datasets, with the space each one uses.

use cenote_pool::Txg;

use super::Catalogue;
use crate::format::catalogue::{DatasetId, DatasetKind};
use crate::report::DatasetInfo;

impl Catalogue {
    fn used_by_snapshots(&self, filesystem: DatasetId) -> u64 {
        self.deadlists(filesystem, Txg(0)).map(|(_, list)| list.bytes).fold(0, u64::saturating_add)
    }

    pub fn used_bytes(&self, id: DatasetId) -> u64 {
        let record = self.record(id);
        if record.kind == DatasetKind::Snapshot {
            return self.held_only_by(id).map(|(_, list)| list.bytes).fold(0, u64::saturating_add);
        }
        let own = record.contents.referenced_bytes().saturating_add(self.used_by_snapshots(id));
        self.children(id).map(|child| self.used_bytes(child)).fold(own, u64::saturating_add)
    }

    pub fn info(&self, id: DatasetId, available_bytes: u64) -> DatasetInfo {
        let record = self.record(id);
        let contents = &record.contents;
        DatasetInfo {
            name: self.full_name(id),
            guid: record.guid,
            created: record.created,
            created_txg: record.created_txg,
            used_bytes: self.used_bytes(id),
            used_by_snapshots_bytes: self.used_by_snapshots(id),
            referenced_bytes: contents.referenced_bytes(),
            logical_referenced_bytes: contents.tree.nodes.plain_bytes
                + contents.records.plain_bytes,
            available_bytes,
            properties: self.properties(id),
        }
    }

    /// A filesystem, its snapshots by age, then each child likewise.
    pub fn in_listing_order(&self, filesystem: DatasetId) -> Vec<DatasetId> {
        let snapshots = self.snapshots(filesystem, Txg(0)).map(|snapshot| snapshot.1);
        let below = self.children(filesystem).flat_map(|child| self.in_listing_order(child));
        std::iter::once(filesystem).chain(snapshots).chain(below).collect()
    }
}
