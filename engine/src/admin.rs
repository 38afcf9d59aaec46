//! Creates, snapshots and destroys datasets, and sets their properties. Each is one commit.

use std::collections::BTreeSet;

use cenote_pool::{PoolState, Txg};

use crate::catalogue::{Catalogue, Name, change_properties};
use crate::commit::Turn;
use crate::dataset::{Dataset, FIRST_ID, Staged};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::catalogue::{Contents, DatasetId, DatasetKind, DatasetRecord, Properties};
use crate::format::key::Kind;
use crate::fs::new_inode;
use crate::reserve::Claim;
use crate::types::{FileKind, NewFile, ObjectId, Owner};

pub(crate) fn initial_properties(properties: &[(String, String)]) -> Result<Properties> {
    let changes = properties.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    change_properties(Properties::new(), DatasetKind::Filesystem, changes)
}

impl Engine {
    /// The right to commit, once there is room for this many changes to the catalogue.
    fn turn_with_room(&self, changes: usize, claim: Claim) -> Result<Turn<'_>> {
        let shared = &self.shared;
        let bytes = shared.budget.catalogue_bytes() + 1024 * changes as u64;
        shared.with_room(|| shared.require_room(bytes, claim))?;
        shared.take_turn()
    }

    fn new_record(
        &self,
        kind: DatasetKind,
        parent: DatasetId,
        name: &str,
        contents: Contents,
        txg: Txg,
    ) -> DatasetRecord {
        let env = &self.shared.env;
        DatasetRecord {
            kind,
            parent,
            name: name.to_owned(),
            guid: env.entropy.next_u64(),
            created: env.clock.now(),
            created_txg: txg,
            contents,
            properties: Properties::new(),
        }
    }

    /// Adds a filesystem holding an empty top directory, and commits.
    pub(crate) fn add_filesystem(
        &self,
        turn: &mut Turn<'_>,
        parent: DatasetId,
        name: &str,
        owner: Owner,
        properties: Properties,
    ) -> Result<()> {
        let (shared, txg) = (&self.shared, self.shared.open_txg());
        let hash_seed = shared.env.entropy.next_u64();
        let contents = Contents { next_object: FIRST_ID, hash_seed, ..Contents::default() };
        let record = self.new_record(DatasetKind::Filesystem, parent, name, contents, txg);
        let now = record.created;
        {
            let mut catalogue = shared.catalogue.write();
            let id = catalogue.add(DatasetRecord { properties, ..record });
            let settings = catalogue.settings(id);
            let top = NewFile {
                kind: FileKind::Directory,
                permissions: 0o755,
                umask: 0,
                owner,
                device: 0,
                target: &[],
            };
            let top = new_inode(ObjectId::ROOT, &top, settings.record_bytes, now, txg);
            let mut dataset =
                Dataset::new(id, catalogue.record(id), settings, Txg(0), &shared.meters);
            dataset
                .state
                .get_mut()
                .open
                .set(Kind::INODE.key(ObjectId::ROOT.0, 0), Staged::Value(top.encode()));
            // Nothing may be logged for it before the catalogue that names it is durable.
            dataset.state.get_mut().backlog.unloggable = txg;
            shared.datasets.lock().insert(id, dataset.into());
        }
        shared.commit(turn)
    }

    pub fn create_dataset(
        &self,
        name: &str,
        owner: Owner,
        properties: &[(String, String)],
    ) -> Result<()> {
        let (Name { path, snapshot }, properties) =
            (Name::parse(name)?, initial_properties(properties)?);
        let Some((own, above)) = path.split_last().filter(|_| snapshot.is_none()) else {
            return Err(Error::Rejected("snapshot delimiter '@' is not expected here".to_owned()));
        };
        let mut turn = self.turn_with_room(1, Claim::Ordinary)?;
        let parent = match self.shared.catalogue.read() {
            catalogue if catalogue.resolve_filesystem(&path).is_some() => Err(Error::DatasetExists),
            catalogue => catalogue.resolve_filesystem(above).ok_or(Error::NoParent),
        }?;
        self.add_filesystem(&mut turn, parent, own, owner, properties)
    }

    /// Takes all the snapshots at one moment, or none.
    pub fn snapshot(&self, names: &[String]) -> Result<()> {
        let shared = &self.shared;
        let mut turn = self.turn_with_room(names.len(), Claim::Housekeeping)?;
        let mut wanted = std::collections::BTreeMap::new();
        for name in names {
            let (Name { path, snapshot }, catalogue) =
                (Name::parse(name)?, shared.catalogue.read());
            let own = snapshot.ok_or_else(|| {
                Error::Rejected("missing '@' delimiter in snapshot name".to_owned())
            })?;
            let filesystem = catalogue.resolve_filesystem(&path).ok_or(Error::NoDataset)?;
            if catalogue.child(filesystem, DatasetKind::Snapshot, own).is_some() {
                return Err(Error::DatasetExists);
            } else if wanted.insert(filesystem, own).is_some() {
                return Err(Error::Rejected(
                    "multiple snapshots of the same filesystem are not allowed".to_owned(),
                ));
            }
        }
        shared.commit_with(&mut turn, PoolState::Active, |catalogue, txg| {
            for (&filesystem, name) in &wanted {
                let contents = catalogue.record(filesystem).contents.clone();
                catalogue.add(self.new_record(
                    DatasetKind::Snapshot,
                    filesystem,
                    name,
                    contents,
                    txg,
                ));
            }
            self.refresh_open_datasets(catalogue);
        })
    }

    /// Destroys all of them, or none. Their space comes back over the following commits.
    pub fn destroy_datasets(&self, names: &[String]) -> Result<()> {
        let shared = &self.shared;
        let mut turn = shared.take_turn()?;
        {
            let mut catalogue = shared.catalogue.write();
            let ids = names
                .iter()
                .map(|name| catalogue.resolve(name))
                .collect::<Result<BTreeSet<_>>>()?;
            if ids.contains(&DatasetId::ROOT) {
                return Err(Error::Rejected(
                    "operation does not apply to pools; use 'pool destroy'".to_owned(),
                ));
            }
            let below = |&id: &DatasetId| {
                catalogue.children(id).chain(catalogue.snapshots(id, Txg(0)).map(|at| at.1))
            };
            if ids.iter().flat_map(below).any(|id| !ids.contains(&id)) {
                return Err(Error::HasChildren);
            }
            let mut open = shared.datasets.lock();
            if ids.iter().any(|id| open.get(id).is_some_and(|dataset| dataset.is_in_use())) {
                return Err(Error::Busy);
            }
            open.retain(|id, _| !ids.contains(id));
            drop(open);
            ids.into_iter().for_each(|id| catalogue.destroy(id));
            self.refresh_open_datasets(&catalogue);
        }
        shared.signals.want_maintenance();
        shared.commit(&mut turn)?;
        drop(turn);
        self.release_deferred();
        Ok(())
    }

    /// Sets each property that has a value; the others are inherited again.
    pub fn set_properties(&self, name: &str, changes: &[(String, Option<String>)]) -> Result<()> {
        let mut turn = self.turn_with_room(1, Claim::Housekeeping)?;
        {
            let mut catalogue = self.shared.catalogue.write();
            let id = catalogue.resolve(name)?;
            let changes = changes.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
            let record = catalogue.record(id);
            let properties = change_properties(record.properties.clone(), record.kind, changes)?;
            catalogue.update(id, |record| record.properties = properties);
            self.refresh_open_datasets(&catalogue);
        }
        self.shared.commit(&mut turn)
    }

    /// Stores a string that the engine does not interpret.
    pub fn set_pool_property(&self, name: &str, value: &str) -> Result<()> {
        if name.len().max(value.len()) > 255 {
            return Err(Error::Rejected(
                "a pool property's name and value may have 255 bytes".to_owned(),
            ));
        }
        let mut turn = self.turn_with_room(1, Claim::Housekeeping)?;
        let mut properties = self.shared.catalogue.read().pool_properties().clone();
        properties.insert(name.to_owned(), value.to_owned());
        self.shared.catalogue.write().set_pool_properties(properties);
        self.shared.commit(&mut turn)
    }

    /// Brings open datasets up to date with the catalogue, and closes snapshots that nobody uses.
    fn refresh_open_datasets(&self, catalogue: &Catalogue) {
        self.shared.datasets.lock().retain(|&id, dataset| {
            dataset.settings.store(catalogue.settings(id).into());
            dataset.state.write().last_snapshot = catalogue.last_snapshot(id);
            dataset.is_in_use() || !dataset.is_snapshot
        });
    }
}
