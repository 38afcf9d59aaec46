//! Every size that a listing reports equals what the trees were found to hold.

use std::collections::BTreeMap;

use super::Checker;
use super::trees::Censuses;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetRecord;
use crate::format::node::Tally;

/// What a filesystem uses.
#[derive(Clone, Copy, Default)]
struct Totals {
    /// Written by it and its snapshots.
    own: Tally,
    by_snapshots: Tally,
    stored_below: Tally,
    /// With their reservations.
    by_children_bytes: u64,
}

fn reserved_bytes(record: &DatasetRecord, property: &str) -> u64 {
    let value = record.properties.get(property).or(record.received.get(property));
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}

impl Checker<'_> {
    pub(super) fn check_figures(&mut self, censuses: &Censuses) {
        let (catalogue, mut usage) = (self.catalogue, self.catalogue.usage());
        let mut totals: BTreeMap<DatasetId, Totals> = BTreeMap::new();
        for (&id, census) in censuses {
            let totals = totals.entry(self.lineage.place(id).0).or_default();
            totals.own = totals.own.plus(census.written);
            totals.by_snapshots = totals.by_snapshots.plus(census.left_to_snapshots);
        }
        // Children come before their parents.
        for id in catalogue.subtree(DatasetId::ROOT).into_iter().rev() {
            let Some(census) = censuses.get(&id) else { continue };
            let (record, info) = (catalogue.record(id), catalogue.info(id, &mut usage, 0));
            let (referenced, written) =
                (census.nodes.plus(census.records), census.written.allocated_bytes);
            let (mut stored, mut used) = (census.unique, census.unique.allocated_bytes);
            let mut parts = [0; 4];
            if let Some(&Totals { own, by_snapshots, stored_below, by_children_bytes }) =
                totals.get(&id)
            {
                let unspent = reserved_bytes(record, "refreservation").saturating_sub(written);
                let by_dataset = own.minus(by_snapshots).allocated_bytes;
                parts = [by_dataset, by_snapshots.allocated_bytes, by_children_bytes, unspent];
                (stored, used) =
                    (own.plus(stored_below), parts.into_iter().fold(0, u64::saturating_add));
                let parent = totals.entry(record.parent).or_default();
                let charged = used.max(reserved_bytes(record, "reservation"));
                parent.stored_below = parent.stored_below.plus(stored);
                parent.by_children_bytes = parent.by_children_bytes.saturating_add(charged);
            }
            for (figure, reported, found) in [
                ("referenced", info.referenced_bytes, referenced.allocated_bytes),
                ("logicalreferenced", info.logical_referenced_bytes, referenced.plain_bytes),
                ("written", info.written_bytes, written),
                ("used", info.used_bytes, used),
                ("logicalused", info.logical_used_bytes, stored.plain_bytes),
                ("stored size", info.stored_used_bytes, stored.allocated_bytes),
                ("usedbydataset", info.used_by_dataset_bytes, parts[0]),
                ("usedbysnapshots", info.used_by_snapshots_bytes, parts[1]),
                ("usedbychildren", info.used_by_children_bytes, parts[2]),
                ("usedbyrefreservation", info.used_by_refreservation_bytes, parts[3]),
            ] {
                if reported != found {
                    let name = &info.name;
                    self.problem(format!("{name}: its {figure} is {found}, not {reported}"));
                }
            }
        }
    }
}
