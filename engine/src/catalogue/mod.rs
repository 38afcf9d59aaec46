//! The catalogue: datasets, snapshots, properties, deadlists and known damage.
//!
//! All of it but the deadlists' runs is held in memory. Each change is also noted as a pending
//! edit, which the next commit merges into the catalogue's tree.

mod deadlists;
mod info;
mod names;
mod properties;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use cenote_pool::{Error as PoolError, Pool, Txg};

pub use names::{Name, validate_pool_name};
pub use properties::{change_properties, normalize_property};

use crate::error::{Error, Result};
use crate::format::catalogue::{
    DatasetId, DatasetKind, DatasetRecord, Deadlist, EngineRoot, Properties, decode_properties,
    decode_scrub, encode_properties, encode_scrub,
};
use crate::format::key::{Key, Kind};
use crate::format::node::TreeRoot;
use crate::report::ScrubStatus;
use crate::tree::{self, Edit, Uncached};
use crate::types::ObjectId;

/// Stands for a dataset's metadata in the list of damage.
pub const METADATA: ObjectId = ObjectId(0);
/// The list of damage stops growing here; a scrub still counts every error.
pub const MAX_DAMAGED_OBJECTS: usize = 100_000;
/// A name of 255 bytes cannot be nested deeper.
const MAX_DEPTH: usize = 128;

pub type DamageSet = BTreeSet<(DatasetId, ObjectId)>;

#[derive(Default)]
pub struct Catalogue {
    pub tree: TreeRoot,
    pub next_id: u64,
    pool_name: String,
    pending: BTreeMap<Key, Option<Vec<u8>>>,
    records: BTreeMap<DatasetId, DatasetRecord>,
    by_name: BTreeMap<(DatasetId, DatasetKind, String), DatasetId>,
    by_age: BTreeMap<(DatasetId, Txg), DatasetId>,
    doomed: BTreeSet<DatasetId>,
    /// By filesystem, last holder, first holder and id.
    deadlists: BTreeMap<(DatasetId, Txg, Txg, u64), Deadlist>,
    damage: DamageSet,
    pool_properties: Properties,
    last_scrub: Option<ScrubStatus>,
}

impl Catalogue {
    pub fn new(pool_name: &str) -> Self {
        Self { next_id: DatasetId::ROOT.0, pool_name: pool_name.to_owned(), ..Self::default() }
    }

    pub fn load(pool: &Pool, root: &EngineRoot) -> Result<Self, PoolError> {
        let mut catalogue =
            Self { tree: root.catalogue.clone(), next_id: root.next_id, ..Self::new(pool.name()) };
        let keys = Key::MIN..Kind::DEAD_RUNS.key(0, 0);
        tree::scan(&Uncached(pool), &root.catalogue, keys, |key, value| {
            match key.kind {
                // It would outlive, and then override, the item that a commit writes in its place.
                _ if key.offset != 0 && key.kind != Kind::DAMAGE => {
                    return Err(PoolError::Malformed("catalogue"));
                }
                Kind::DATASET => {
                    catalogue.index(DatasetId(key.object), DatasetRecord::decode(value)?)
                }
                Kind::DEADLIST => catalogue.index_deadlist(key.object, Deadlist::decode(value)?),
                Kind::DAMAGE => {
                    catalogue.damage.insert((DatasetId(key.object), ObjectId(key.offset)));
                }
                Kind::POOL_PROPERTIES => catalogue.pool_properties = decode_properties(value)?,
                Kind::SCRUB => catalogue.last_scrub = Some(decode_scrub(value)?),
                _ => return Err(PoolError::Malformed("catalogue")),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if catalogue.is_well_formed() {
            Ok(catalogue)
        } else {
            Err(PoolError::Malformed("catalogue"))
        }
    }

    /// Every dataset descends from the root, through filesystems, under a name of its own.
    fn is_well_formed(&self) -> bool {
        let is_filesystem =
            |id| self.records.get(&id).is_some_and(|at| at.kind == DatasetKind::Filesystem);
        let snapshots = self.records.values().filter(|record| record.kind == DatasetKind::Snapshot);
        is_filesystem(DatasetId::ROOT)
            && self.records[&DatasetId::ROOT].parent == DatasetId::POOL
            && !self.records.contains_key(&DatasetId::POOL)
            && self.by_name.len() + self.doomed.len() == self.records.len()
            && self.by_age.len() == snapshots.count()
            && self.records.keys().all(|id| id.0 < self.next_id)
            && self.deadlists.keys().all(|key| key.3 < self.next_id)
            && self.by_name.values().all(|&id| {
                let record = &self.records[&id];
                id == DatasetId::ROOT
                    || (is_filesystem(record.parent)
                        && names::check_part(&record.name).is_ok()
                        && self.ancestry(id).last().is_some_and(|top| top.0 == DatasetId::ROOT))
            })
    }

    fn index(&mut self, id: DatasetId, record: DatasetRecord) {
        if record.kind == DatasetKind::Doomed {
            self.doomed.insert(id);
        } else {
            self.by_name.insert((record.parent, record.kind, record.name.clone()), id);
        }
        if record.kind == DatasetKind::Snapshot {
            self.by_age.insert((record.parent, record.created_txg), id);
        }
        self.records.insert(id, record);
    }

    fn take_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn add(&mut self, record: DatasetRecord) -> DatasetId {
        let id = DatasetId(self.take_id());
        self.put(id, record);
        id
    }

    fn put(&mut self, id: DatasetId, record: DatasetRecord) {
        self.pending.insert(Kind::DATASET.key(id.0, 0), Some(record.encode()));
        self.index(id, record);
    }

    pub fn update(&mut self, id: DatasetId, change: impl FnOnce(&mut DatasetRecord)) {
        let mut record = self.remove(id);
        change(&mut record);
        self.put(id, record);
    }

    pub fn remove(&mut self, id: DatasetId) -> DatasetRecord {
        let record = self.records.remove(&id).expect("callers resolve the id first");
        if !self.doomed.remove(&id) {
            self.by_name.remove(&(record.parent, record.kind, record.name.clone()));
        }
        if record.kind == DatasetKind::Snapshot {
            self.by_age.remove(&(record.parent, record.created_txg));
        }
        self.pending.insert(Kind::DATASET.key(id.0, 0), None);
        record
    }

    /// Takes a filesystem or snapshot out of the namespace, and dooms what only it held.
    pub fn destroy(&mut self, id: DatasetId) {
        if self.records[&id].kind == DatasetKind::Snapshot {
            self.doom_deadlists_of(id);
            self.remove(id);
        } else {
            self.update(id, |record| record.kind = DatasetKind::Doomed);
        }
        self.retain_damage(|damage| damage.0 != id);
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

    /// The first filesystem whose id is at least `from`.
    pub fn filesystem_from(&self, from: DatasetId) -> Option<DatasetId> {
        let mut later = self.records.range(from..);
        later.find(|(_, record)| record.kind == DatasetKind::Filesystem).map(|(&id, _)| id)
    }

    pub fn doomed(&self) -> impl Iterator<Item = DatasetId> {
        self.doomed.iter().copied()
    }

    /// The dataset itself, then each one above it.
    fn ancestry(&self, id: DatasetId) -> impl Iterator<Item = (DatasetId, &DatasetRecord)> {
        let at = |id| Some((id, self.records.get(&id)?));
        std::iter::successors(at(id), move |(_, record)| at(record.parent)).take(MAX_DEPTH + 1)
    }

    pub fn child(&self, parent: DatasetId, kind: DatasetKind, name: &str) -> Option<DatasetId> {
        self.by_name.get(&(parent, kind, name.to_owned())).copied()
    }

    /// Child filesystems, by name.
    pub fn children(&self, parent: DatasetId) -> impl Iterator<Item = DatasetId> {
        let from = |kind| (parent, kind, String::new());
        self.by_name
            .range(from(DatasetKind::Filesystem)..from(DatasetKind::Snapshot))
            .map(|(_, &id)| id)
    }

    /// A filesystem's snapshots taken in `from` or later, oldest first.
    pub fn snapshots(
        &self,
        filesystem: DatasetId,
        from: Txg,
    ) -> impl DoubleEndedIterator<Item = (Txg, DatasetId)> {
        self.by_age
            .range((filesystem, from)..=(filesystem, Txg(u64::MAX)))
            .map(|(key, &id)| (key.1, id))
    }

    /// Zero if it has none.
    pub fn last_snapshot(&self, filesystem: DatasetId) -> Txg {
        self.snapshots(filesystem, Txg(0)).next_back().map_or(Txg(0), |snapshot| snapshot.0)
    }

    pub fn resolve_filesystem(&self, path: &[&str]) -> Option<DatasetId> {
        let (pool, below) = path.split_first()?;
        let root = (*pool == self.pool_name).then_some(DatasetId::ROOT)?;
        below
            .iter()
            .try_fold(root, |parent, name| self.child(parent, DatasetKind::Filesystem, name))
    }

    pub fn resolve(&self, name: &str) -> Result<DatasetId> {
        let Name { path, snapshot } = Name::parse(name)?;
        let filesystem = self.resolve_filesystem(&path);
        let snapshot = snapshot.map(|name| self.child(filesystem?, DatasetKind::Snapshot, name));
        snapshot.unwrap_or(filesystem).ok_or(Error::NoDataset)
    }

    pub fn full_name(&self, id: DatasetId) -> String {
        let below_root = self.ancestry(id).take_while(|at| at.0 != DatasetId::ROOT);
        let parts: Vec<_> = below_root.map(|(_, record)| record).collect();
        parts.iter().rev().fold(self.pool_name.clone(), |name, record| {
            name + if record.kind == DatasetKind::Snapshot { "@" } else { "/" } + &record.name
        })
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
