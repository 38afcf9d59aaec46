//! The space that datasets use, and what quotas and reservations leave them.
//!
//! All of it follows from what each tree references and each deadlist holds, so nothing else is
//! stored or kept up to date.

use std::collections::BTreeMap;

use cenote_pool::Txg;
use rustc_hash::FxHashMap;

use super::Catalogue;
use super::properties::{Limit, limit};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::node::Tally;

impl Catalogue {
    fn referenced(&self, id: Option<DatasetId>) -> Tally {
        id.map_or(Tally::default(), |id| self.record(id).contents.referenced())
    }

    /// What a filesystem or snapshot references, and the snapshot before it does not.
    pub fn written(&self, id: DatasetId) -> Tally {
        let ((filesystem, txg), before) = (self.moment(id), self.previous_snapshot(id));
        let lists = self.dropped_during(filesystem, self.txg_of(before)..txg);
        let dropped = lists.map(|(_, list)| list.tally).sum();
        self.referenced(Some(id)).plus(dropped).minus(self.referenced(before))
    }

    /// What a filesystem and its snapshots hold, less what its origin does.
    pub(super) fn owned(&self, filesystem: DatasetId) -> Tally {
        let origin = self.referenced(self.record(filesystem).origin);
        self.referenced(Some(filesystem)).plus(self.dropped(filesystem)).minus(origin)
    }

    /// What a filesystem references, less what its origin does.
    pub(super) fn used_by_dataset(&self, filesystem: DatasetId) -> Tally {
        let Some(origin) = self.record(filesystem).origin else {
            return self.referenced(Some(filesystem));
        };
        let (lists, txg) = (self.deadlists(filesystem, Txg(0)), self.txg_of(Some(origin)));
        let by_snapshots = lists.filter(|(_, list)| list.first > txg).map(|(_, list)| list.tally);
        self.owned(filesystem).minus(by_snapshots.sum())
    }

    pub fn has_limits(&self) -> bool {
        !self.limited.is_empty()
    }

    /// How much of its `refreservation` a filesystem has to itself, and a snapshot would share.
    fn spent_refreservation(&self, filesystem: DatasetId) -> u64 {
        match limit(self.record(filesystem), Limit::Refreservation) {
            Some(reserved) => reserved.min(self.written(filesystem).allocated_bytes),
            None => 0,
        }
    }

    pub(super) fn unspent_refreservation(&self, filesystem: DatasetId) -> u64 {
        let reserved = limit(self.record(filesystem), Limit::Refreservation);
        reserved.map_or(0, |reserved| reserved - self.spent_refreservation(filesystem))
    }

    /// A snapshot shares what a filesystem has written, so its `refreservation` must be set
    /// aside again. `available_bytes` is the pool's, before reservations.
    pub fn require_room_for_snapshots(
        &self,
        filesystems: impl Iterator<Item = DatasetId>,
        mut available_bytes: u64,
    ) -> Result<()> {
        let mut usage = self.usage();
        for id in filesystems {
            let (needed, mut room) = (self.spent_refreservation(id), usage.room(id));
            room.quotas.retain(|((_, is_refquota), _)| !is_refquota);
            let own = self.unspent_refreservation(id);
            if needed > room.available_bytes(available_bytes).saturating_sub(own) {
                return Err(Error::Rejected(format!(
                    "out of space: the refreservation of '{}' needs {needed} more bytes",
                    self.full_name(id)
                )));
            }
            available_bytes -= needed;
        }
        Ok(())
    }

    pub fn usage(&self) -> Usage<'_> {
        Usage { catalogue: self, known: FxHashMap::default(), unspent: None }
    }
}

/// What a filesystem uses with all that is below it.
#[derive(Clone, Copy, Default)]
pub struct Used {
    pub stored: Tally,
    /// Reserved and not written yet, apart from its own `reservation`, which only its parent sees.
    pub unspent_bytes: u64,
}

impl Used {
    pub fn bytes(&self) -> u64 {
        self.stored.allocated_bytes.saturating_add(self.unspent_bytes)
    }
}

/// What a filesystem may add.
#[derive(Default)]
pub struct Room {
    /// Free space that is reserved for others.
    pub held_back: u64,
    /// What is left under each quota. Each is named by its dataset, and whether it is a `refquota`.
    pub quotas: Vec<((DatasetId, bool), u64)>,
}

impl Room {
    pub fn available_bytes(&self, in_pool: u64) -> u64 {
        self.quotas
            .iter()
            .map(|quota| quota.1)
            .fold(in_pool.saturating_sub(self.held_back), u64::min)
    }
}

/// Works out sums over the tree of datasets, each at most once.
pub struct Usage<'a> {
    catalogue: &'a Catalogue,
    known: FxHashMap<DatasetId, Used>,
    unspent: Option<u64>,
}

impl Usage<'_> {
    pub fn of(&mut self, filesystem: DatasetId) -> Used {
        if let Some(&used) = self.known.get(&filesystem) {
            return used;
        }
        let catalogue = self.catalogue;
        let mut used = Used {
            stored: catalogue.owned(filesystem),
            unspent_bytes: catalogue.unspent_refreservation(filesystem),
        };
        for child in catalogue.child_heads(filesystem) {
            let below = self.of(child);
            let unspent = below.unspent_bytes.saturating_add(self.unspent_reservation(child));
            used.stored = used.stored.plus(below.stored);
            used.unspent_bytes = used.unspent_bytes.saturating_add(unspent);
        }
        self.known.insert(filesystem, used);
        used
    }

    fn unspent_reservation(&mut self, filesystem: DatasetId) -> u64 {
        let reserved = limit(self.catalogue.record(filesystem), Limit::Reservation);
        reserved.map_or(0, |reserved| reserved.saturating_sub(self.of(filesystem).bytes()))
    }

    /// All the free space that is reserved.
    pub fn unspent_bytes(&mut self) -> u64 {
        let catalogue = self.catalogue;
        let unspent = self.unspent.unwrap_or_else(|| {
            let own = |&id: &DatasetId| {
                catalogue.unspent_refreservation(id).saturating_add(self.unspent_reservation(id))
            };
            catalogue.limited.iter().map(own).fold(0, u64::saturating_add)
        });
        *self.unspent.insert(unspent)
    }

    pub fn room(&mut self, filesystem: DatasetId) -> Room {
        let catalogue = self.catalogue;
        let record = catalogue.record(filesystem);
        if !catalogue.has_limits() || !record.kind.is_head() {
            return Room::default();
        }
        let left = |quota: u64| quota.saturating_sub(record.contents.referenced_bytes());
        let refquota =
            limit(record, Limit::Refquota).map(|quota| ((filesystem, true), left(quota)));
        let mut quotas = Vec::from_iter(refquota);
        // Reserved space counts as used above, but is there for the taking below.
        let mut credit = catalogue.unspent_refreservation(filesystem);
        for (id, record) in catalogue.ancestry(filesystem) {
            if let Some(quota) = limit(record, Limit::Quota) {
                let left = quota.saturating_sub(self.of(id).bytes()).saturating_add(credit);
                quotas.push(((id, false), left));
            }
            credit = credit.saturating_add(self.unspent_reservation(id));
        }
        Room { held_back: self.unspent_bytes().saturating_sub(credit), quotas }
    }

    /// By how much each dataset is over its quotas, and [`DatasetId::POOL`] over its free space.
    fn overdrafts(&mut self, available_bytes: u64) -> BTreeMap<DatasetId, u64> {
        let catalogue = self.catalogue;
        let in_pool = (DatasetId::POOL, self.unspent_bytes().saturating_sub(available_bytes));
        let over = |&id: &DatasetId| {
            let record = catalogue.record(id);
            let value = |which| limit(record, which).unwrap_or(0);
            let excess =
                |which, used: u64| limit(record, which).map_or(0, |at| used.saturating_sub(at));
            let used = self.of(id).bytes().max(value(Limit::Reservation));
            let referenced = record.contents.referenced_bytes().max(value(Limit::Refreservation));
            (id, excess(Limit::Quota, used).saturating_add(excess(Limit::Refquota, referenced)))
        };
        catalogue.limited.iter().map(over).chain([in_pool]).collect()
    }
}

/// How far the limits were exceeded before a change, which may not make that worse.
pub struct Overdrafts {
    available_bytes: u64,
    before: BTreeMap<DatasetId, u64>,
}

impl Overdrafts {
    /// `available_bytes` is the pool's, before reservations.
    pub fn new(catalogue: &Catalogue, available_bytes: u64) -> Self {
        Self { available_bytes, before: catalogue.usage().overdrafts(available_bytes) }
    }

    /// `edited` is the dataset whose own limits the change may have set.
    pub fn require_no_worse(&self, catalogue: &Catalogue, edited: Option<DatasetId>) -> Result<()> {
        let mut after = catalogue.usage().overdrafts(self.available_bytes).into_iter();
        let worse = after.find(|(id, over)| over > self.before.get(id).unwrap_or(&0));
        Err(Error::Rejected(match worse.map(|(id, _)| id) {
            None => return Ok(()),
            Some(DatasetId::POOL) => "size is greater than available space".to_owned(),
            id if id == edited => "size is less than current used or reserved space".to_owned(),
            Some(id) => format!("out of space under the quota of '{}'", catalogue.full_name(id)),
        }))
    }
}
