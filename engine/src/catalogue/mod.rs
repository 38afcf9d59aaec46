//! The catalogue: datasets, snapshots, properties, deadlists, shared blocks and known damage.
//!
//! All of it but the deadlists' runs is held in memory. Each change is also noted as a pending
//! edit, which the next commit merges into the catalogue's tree.

mod deadlists;
mod doom;
mod history;
mod info;
mod load;
mod names;
mod pool_history;
mod properties;
mod sharing;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use cenote_pool::Txg;

pub use doom::Doom;
pub use names::{Name, RECEIVING_NAME, validate_pool_name};
pub use properties::{
    change_properties, initial_properties, normalize_property, own_value, parse_record_bytes,
    without_limits,
};
pub use usage::{Overdrafts, Usage};

use crate::format::catalogue::{
    DatasetId, Deadlist, DoomedTree, Properties, SharedRun, encode_properties, encode_scrub,
};
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::key::{Key, Kind};
use crate::format::node::{Tally, TreeRoot};
use crate::report::ScrubStatus;
use crate::tree::Edit;
use crate::types::ObjectId;

/// Stands for a dataset's metadata in the list of damage.
pub const METADATA: ObjectId = ObjectId(0);
/// The list of damage stops growing here; a scrub still counts every error.
pub const MAX_DAMAGED_OBJECTS: usize = 100_000;
/// A name of 255 bytes cannot be nested deeper, with a receive below it.
const MAX_DEPTH: usize = 130;

pub type DamageSet = BTreeSet<(DatasetId, ObjectId)>;

#[derive(Default)]
pub struct Catalogue {
    pub tree: TreeRoot,
    pub next_id: u64,
    pool_name: String,
    pending: BTreeMap<Key, Option<Vec<u8>>>,
    records: BTreeMap<DatasetId, DatasetRecord>,
    by_name: BTreeMap<(DatasetId, DatasetKind, String), DatasetId>,
    /// Snapshots, by filesystem.
    by_age: BTreeMap<(DatasetId, Txg), DatasetId>,
    /// Origin and clone.
    clones: BTreeSet<(DatasetId, DatasetId)>,
    /// Those with a quota or a reservation.
    limited: BTreeSet<DatasetId>,
    deferred: BTreeSet<DatasetId>,
    /// By filesystem, last holder, first holder and id.
    deadlists: BTreeMap<(DatasetId, Txg, Txg, u64), Deadlist>,
    /// The sum of each filesystem's deadlists.
    dropped: BTreeMap<DatasetId, Tally>,
    doomed_trees: BTreeMap<u64, DoomedTree>,
    /// By first sector; disjoint.
    shared: BTreeMap<u64, SharedRun>,
    damage: DamageSet,
    pool_properties: Properties,
    history: pool_history::History,
    last_scrub: Option<ScrubStatus>,
}

impl Catalogue {
    pub fn new(pool_name: &str) -> Self {
        Self { next_id: DatasetId::ROOT.0, pool_name: pool_name.to_owned(), ..Self::default() }
    }

    fn index(&mut self, id: DatasetId, record: DatasetRecord) {
        self.by_name.insert((record.parent, record.kind, record.name.clone()), id);
        if record.kind == DatasetKind::Snapshot {
            self.by_age.insert((record.parent, record.created_txg), id);
        }
        self.clones.extend(record.origin.map(|origin| (origin, id)));
        self.limited.extend(properties::has_limits(&record).then_some(id));
        self.deferred.extend(record.is_destroy_deferred.then_some(id));
        self.records.insert(id, record);
    }

    fn take_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn add(&mut self, record: DatasetRecord) -> DatasetId {
        let id = DatasetId(self.take_id());
        self.put(id, record)
    }

    /// `id` must not be in use.
    pub fn put(&mut self, id: DatasetId, record: DatasetRecord) -> DatasetId {
        self.pending.insert(Kind::DATASET.key(id.0, 0), Some(record.encode()));
        self.index(id, record);
        id
    }

    pub fn update(&mut self, id: DatasetId, change: impl FnOnce(&mut DatasetRecord)) {
        let mut record = self.remove(id);
        change(&mut record);
        self.put(id, record);
    }

    pub fn remove(&mut self, id: DatasetId) -> DatasetRecord {
        let record = self.records.remove(&id).expect("callers resolve the id first");
        self.by_name.remove(&(record.parent, record.kind, record.name.clone()));
        if record.kind == DatasetKind::Snapshot {
            self.by_age.remove(&(record.parent, record.created_txg));
        }
        if let Some(origin) = record.origin {
            self.clones.remove(&(origin, id));
        }
        self.limited.remove(&id);
        self.deferred.remove(&id);
        self.pending.insert(Kind::DATASET.key(id.0, 0), None);
        record
    }

    pub fn get(&self, id: DatasetId) -> Option<&DatasetRecord> {
        self.records.get(&id)
    }

    pub fn record(&self, id: DatasetId) -> &DatasetRecord {
        &self.records[&id]
    }

    pub fn records(&self) -> impl Iterator<Item = (DatasetId, &DatasetRecord)> {
        self.records.iter().map(|(&id, record)| (id, record))
    }

    pub fn records_from(
        &self,
        from: DatasetId,
    ) -> impl Iterator<Item = (DatasetId, &DatasetRecord)> {
        self.records.range(from..).map(|(&id, record)| (id, record))
    }

    /// The dataset itself, then each one above it.
    pub fn ancestry(&self, id: DatasetId) -> impl Iterator<Item = (DatasetId, &DatasetRecord)> {
        let at = |id| Some((id, self.records.get(&id)?));
        std::iter::successors(at(id), move |(_, record)| at(record.parent)).take(MAX_DEPTH + 1)
    }

    pub fn child(&self, parent: DatasetId, kind: DatasetKind, name: &str) -> Option<DatasetId> {
        self.by_name.get(&(parent, kind, name.to_owned())).copied()
    }

    /// Those of one kind directly below `parent`, by name.
    pub fn children(
        &self,
        parent: DatasetId,
        kind: DatasetKind,
    ) -> impl Iterator<Item = DatasetId> {
        let later = self.by_name.range((parent, kind, String::new())..);
        later.take_while(move |(key, _)| (key.0, key.1) == (parent, kind)).map(|(_, &id)| id)
    }

    /// The filesystems directly below `parent`, with those being received.
    pub fn child_heads(&self, parent: DatasetId) -> impl Iterator<Item = DatasetId> {
        let of_kind = move |kind| self.children(parent, kind);
        of_kind(DatasetKind::Filesystem).chain(of_kind(DatasetKind::Receiving))
    }

    /// `id` and everything below it, of every kind, parents first.
    pub fn subtree(&self, id: DatasetId) -> Vec<DatasetId> {
        let (mut all, mut done) = (vec![id], 0);
        while let Some(&parent) = all.get(done) {
            let below = self.by_name.range((parent, DatasetKind::Filesystem, String::new())..);
            all.extend(below.take_while(|(key, _)| key.0 == parent).map(|(_, &id)| id));
            done += 1;
        }
        all
    }

    pub fn damage(&self) -> &DamageSet {
        &self.damage
    }

    /// Says whether this is news.
    pub fn note_damage(&mut self, dataset: DatasetId, object: ObjectId) -> bool {
        let is_new = self.damage.len() < MAX_DAMAGED_OBJECTS
            && object.0 < u64::MAX
            && self.damage.insert((dataset, object));
        if is_new {
            self.pending.insert(Kind::DAMAGE.key(dataset.0, object.0), Some(Vec::new()));
        }
        is_new
    }

    pub fn retain_damage(&mut self, keep: impl Fn(&(DatasetId, ObjectId)) -> bool) {
        self.damage.retain(|damage| {
            keep(damage) || {
                self.pending.insert(Kind::DAMAGE.key(damage.0.0, damage.1.0), None);
                false
            }
        });
    }

    pub fn pool_properties(&self) -> &Properties {
        &self.pool_properties
    }

    pub fn set_pool_properties(&mut self, properties: Properties) {
        self.pending.insert(Kind::POOL_PROPERTIES.key(0, 0), Some(encode_properties(&properties)));
        self.pool_properties = properties;
    }

    pub fn last_scrub(&self) -> Option<&ScrubStatus> {
        self.last_scrub.as_ref()
    }

    pub fn set_last_scrub(&mut self, scrub: ScrubStatus) {
        self.pending.insert(Kind::SCRUB.key(0, 0), Some(encode_scrub(&scrub)));
        self.last_scrub = Some(scrub);
    }

    pub fn take_edits(&mut self) -> Vec<Edit<'static>> {
        let pending = std::mem::take(&mut self.pending);
        pending.into_iter().map(|(key, value)| (key, value.map(Into::into))).collect()
    }
}
