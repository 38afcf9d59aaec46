//! Describes datasets, with the space each one uses.

use cenote_pool::Txg;

use super::Catalogue;
use super::names::RECEIVING_NAME;
use super::usage::Usage;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;
use crate::format::node::Tally;
use crate::format::stream::encode_token;
use crate::report::{DatasetInfo, DatasetType, Listing};

impl Catalogue {
    /// `available_bytes` is the pool's, before reservations.
    pub fn info(&self, id: DatasetId, usage: &mut Usage<'_>, available_bytes: u64) -> DatasetInfo {
        let record = self.record(id);
        let referenced = record.contents.referenced();
        let clones = self.clones(id).filter(|&id| self.record(id).kind == DatasetKind::Filesystem);
        let received = self.child(id, DatasetKind::Receiving, RECEIVING_NAME).unwrap_or(id);
        let mut info = DatasetInfo {
            name: self.full_name(id),
            kind: match record.kind {
                DatasetKind::Snapshot => DatasetType::Snapshot,
                DatasetKind::Bookmark => DatasetType::Bookmark,
                _ if record.contents.volume.is_some() => DatasetType::Volume,
                _ => DatasetType::Filesystem,
            },
            volume: record.contents.volume,
            guid: record.guid,
            created: record.created,
            created_txg: record.created_txg,
            origin: record.origin.map(|origin| self.full_name(origin)),
            clones: clones.map(|clone| self.full_name(clone)).collect(),
            holds: record.holds.clone(),
            is_destroy_deferred: record.is_destroy_deferred,
            resume_token: self.record(received).resume.as_deref().map(encode_token),
            is_incomplete: record.kind == DatasetKind::Receiving,
            referenced_bytes: referenced.allocated_bytes,
            logical_referenced_bytes: referenced.plain_bytes,
            ..DatasetInfo::default()
        };
        if record.kind == DatasetKind::Bookmark {
            return info;
        }
        info.properties = self.properties(id);
        info.written_bytes = self.written(id).allocated_bytes;
        let stored = if record.kind.is_head() {
            let (used, owned) = (usage.of(id), self.owned(id).allocated_bytes);
            info.used_bytes = used.bytes();
            info.used_by_dataset_bytes = self.used_by_dataset(id).allocated_bytes;
            info.used_by_snapshots_bytes = owned.saturating_sub(info.used_by_dataset_bytes);
            info.used_by_refreservation_bytes = self.unspent_refreservation(id);
            info.used_by_children_bytes = used
                .bytes()
                .saturating_sub(owned.saturating_add(info.used_by_refreservation_bytes));
            info.available_bytes = usage.room(id).available_bytes(available_bytes);
            used.stored
        } else {
            let unique: Tally = self.held_only_by(id, id).map(|(_, list)| list.tally).sum();
            info.used_bytes = unique.allocated_bytes;
            unique
        };
        (info.stored_used_bytes, info.logical_used_bytes) =
            (stored.allocated_bytes, stored.plain_bytes);
        info
    }

    /// Whether users see it: an unfinished receive shows only if it stands for a new filesystem,
    /// and can be resumed.
    pub(super) fn is_listed(&self, id: DatasetId) -> bool {
        let record = self.record(id);
        record.kind != DatasetKind::Receiving
            || (record.resume.is_some() && record.name != RECEIVING_NAME)
    }

    /// A dataset, its snapshots and bookmarks by age, then each child likewise.
    pub fn in_listing_order(&self, id: DatasetId, listing: Listing, all: &mut Vec<DatasetId>) {
        all.push(id);
        let is_whole = self.record(id).kind == DatasetKind::Filesystem;
        let Some(depth) = listing.depth.checked_sub(1).filter(|_| is_whole) else { return };
        if listing.snapshots {
            all.extend(self.snapshots(id, Txg(0)).map(|snapshot| snapshot.1));
        }
        if listing.bookmarks {
            let first = all.len();
            all.extend(self.children(id, DatasetKind::Bookmark));
            all[first..].sort_by_key(|&id| self.record(id).created_txg);
        }
        for child in self.child_heads(id).filter(|&child| self.is_listed(child)) {
            self.in_listing_order(child, Listing { depth, ..listing }, all);
        }
    }
}
