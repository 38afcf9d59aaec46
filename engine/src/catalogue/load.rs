//! Reads the catalogue at import, and refuses one that later code could not rely on.

use std::ops::ControlFlow;

use cenote_pool::format::pointer::MAX_ADDRESS;
use cenote_pool::{Error, Pool, Result, Txg};

use super::Catalogue;
use super::names::{RECEIVING_NAME, check_part};
use crate::format::catalogue::{
    DatasetId, Deadlist, DoomedTree, EngineRoot, SharedRun, decode_properties, decode_scrub,
};
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::key::{Key, Kind};
use crate::tree::{self, Uncached};
use crate::types::ObjectId;

const MALFORMED: Error = Error::Malformed("catalogue");

impl Catalogue {
    pub fn load(pool: &Pool, root: &EngineRoot) -> Result<Self> {
        let mut catalogue =
            Self { tree: root.catalogue.clone(), next_id: root.next_id, ..Self::new(pool.name()) };
        let keys = Key::MIN..Kind::DEAD_RUNS.key(0, 0);
        tree::scan(&Uncached(pool), &root.catalogue, keys, |key, value| {
            catalogue.load_item(key, value).map(ControlFlow::Continue)
        })?;
        if catalogue.is_well_formed() { Ok(catalogue) } else { Err(MALFORMED) }
    }

    fn load_item(&mut self, key: Key, value: &[u8]) -> Result<()> {
        match key.kind {
            // It would outlive, and then override, the item that a commit writes in its place.
            _ if key.offset != 0 && key.kind != Kind::DAMAGE => return Err(MALFORMED),
            Kind::DATASET => self.index(DatasetId(key.object), DatasetRecord::decode(value)?),
            Kind::DEADLIST => self.index_deadlist(key.object, Deadlist::decode(value)?),
            Kind::DAMAGE => _ = self.damage.insert((DatasetId(key.object), ObjectId(key.offset))),
            Kind::HISTORY => self.history.load(key.object, value)?,
            Kind::POOL_PROPERTIES => self.pool_properties = decode_properties(value)?,
            Kind::SCRUB => self.last_scrub = Some(decode_scrub(value)?),
            Kind::DOOMED_TREE => {
                _ = self.doomed_trees.insert(key.object, DoomedTree::decode(value)?)
            }
            Kind::SHARED => {
                let end = self.shared.last_key_value().map_or(0, |(at, run)| at + run.sectors);
                if !(end..MAX_ADDRESS).contains(&key.object) {
                    return Err(MALFORMED);
                }
                self.shared.insert(key.object, SharedRun::decode(value)?);
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    fn is_well_formed(&self) -> bool {
        let snapshots = self.records.values().filter(|record| record.kind == DatasetKind::Snapshot);
        let ids = self.records.keys().map(|id| id.0).chain(self.deadlists.keys().map(|key| key.3));
        self.get(DatasetId::ROOT).is_some_and(|root| {
            (root.kind, root.parent) == (DatasetKind::Filesystem, DatasetId::POOL)
        }) && !self.records.contains_key(&DatasetId::POOL)
            && self.by_name.len() == self.records.len()
            && self.by_age.len() == snapshots.count()
            && ids.chain(self.doomed_trees.keys().copied()).all(|id| id < self.next_id)
            && self.records().all(|(id, record)| {
                (id == DatasetId::ROOT || self.is_in_place(id, record))
                    && self.has_sound_history(id, record)
            })
    }

    /// It descends from the root, through filesystems, under a name of its own.
    fn is_in_place(&self, id: DatasetId, record: &DatasetRecord) -> bool {
        let is_receiving = record.kind == DatasetKind::Receiving;
        self.get(record.parent).is_some_and(|parent| parent.kind.is_head())
            && (check_part(&record.name).is_ok() || (is_receiving && record.name == RECEIVING_NAME))
            && self.ancestry(id).last().is_some_and(|top| top.0 == DatasetId::ROOT)
    }

    /// Commits fall along every history, so none can loop.
    fn has_sound_history(&self, id: DatasetId, record: &DatasetRecord) -> bool {
        let first = self.snapshots(id, Txg(0)).next().map_or(Txg(u64::MAX), |first| first.0);
        let is_before = |origin: &DatasetRecord| {
            record.kind.is_head()
                && origin.kind == DatasetKind::Snapshot
                && origin.created_txg < first
        };
        record.origin.is_none_or(|origin| self.get(origin).is_some_and(is_before))
            && (!record.is_destroy_deferred || record.kind == DatasetKind::Snapshot)
    }
}
