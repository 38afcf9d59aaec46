//! Makes filesystems, snapshots, clones and bookmarks.

use std::collections::BTreeMap;

use cenote_pool::PoolState;

use crate::budget::Claim;
use crate::catalogue::{Catalogue, initial_properties};
use crate::dataset::{FIRST_ID, Staged};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Properties};
use crate::format::dataset::{Contents, DatasetKind, DatasetRecord};
use crate::format::key::Kind;
use crate::fs::new_inode;
use crate::types::{FileKind, NewFile, ObjectId, Owner, VolumeShape};

impl Engine {
    /// Adds a filesystem, unless a quota above it is used up.
    pub(crate) fn add_head(
        &self,
        catalogue: &mut Catalogue,
        record: DatasetRecord,
    ) -> Result<DatasetId> {
        let above = catalogue.get(record.parent).map(|_| catalogue.usage().room(record.parent));
        let mut quotas = above.into_iter().flat_map(|room| room.quotas);
        if quotas.any(|((_, is_refquota), left)| !is_refquota && left == 0) {
            return Err(Error::QuotaExceeded);
        }
        self.put_within_limits(catalogue, None, record)
    }

    /// Adds a filesystem holding an empty top directory, or a volume holding an empty file.
    pub(crate) fn add_filesystem(
        &self,
        catalogue: &mut Catalogue,
        kind: DatasetKind,
        place: (DatasetId, &str),
        owner: Owner,
        properties: Properties,
        volume: Option<VolumeShape>,
    ) -> Result<DatasetId> {
        let (shared, txg) = (&self.shared, self.shared.open_txg());
        let hash_seed = shared.env.entropy.next_u64();
        let contents = Contents { next_object: FIRST_ID, hash_seed, volume, ..Contents::default() };
        let record = self.new_record(kind, place, txg);
        let now = record.created;
        let id = self.add_head(catalogue, DatasetRecord { contents, properties, ..record })?;
        let top = NewFile {
            kind: volume.map_or(FileKind::Directory, |_| FileKind::File),
            permissions: 0o755,
            umask: 0,
            owner,
            device: 0,
            target: &[],
        };
        let record_bytes = volume.map_or(catalogue.settings(id).record_bytes, |it| it.block_bytes);
        let top = new_inode(ObjectId::ROOT, &top, record_bytes, now, txg);
        let mut dataset = shared.new_dataset(catalogue, id);
        let state = dataset.state.get_mut();
        state.open.set(Kind::INODE.key(ObjectId::ROOT.0, 0), Staged::Value(top.encode()));
        // Nothing may be logged for it before the catalogue that names it is durable.
        state.backlog.unloggable = txg;
        shared.datasets.lock().insert(id, dataset.into());
        Ok(id)
    }

    pub fn create_dataset(
        &self,
        name: &str,
        owner: Owner,
        properties: &[(String, String)],
    ) -> Result<()> {
        let properties = initial_properties(properties)?;
        self.edit(self.turn_with_room(name, 1, Claim::Ordinary)?, |catalogue| {
            let place = catalogue.vacancy(name, DatasetKind::Filesystem)?;
            self.add_filesystem(catalogue, DatasetKind::Filesystem, place, owner, properties, None)
                .map(drop)
        })
    }

    pub fn clone_snapshot(
        &self,
        snapshot: &str,
        name: &str,
        properties: &[(String, String)],
    ) -> Result<()> {
        let properties = initial_properties(properties)?;
        self.edit(self.turn_with_room(name, 1, Claim::Ordinary)?, |catalogue| {
            let origin = catalogue.resolve_as(snapshot, DatasetKind::Snapshot)?;
            let place = catalogue.vacancy(name, DatasetKind::Filesystem)?;
            let record = DatasetRecord {
                contents: catalogue.record(origin).contents.clone(),
                origin: Some(origin),
                properties,
                ..self.new_record(DatasetKind::Filesystem, place, self.shared.open_txg())
            };
            self.add_head(catalogue, record).map(drop)
        })
    }

    /// Takes all the snapshots at one moment, or none.
    pub fn snapshot(&self, names: &[String]) -> Result<()> {
        let shared = &self.shared;
        let first = names.first().map_or("", String::as_str);
        let mut turn = self.turn_with_room(first, names.len(), Claim::Housekeeping)?;
        let (catalogue, mut wanted) = (shared.catalogue.read(), BTreeMap::new());
        for name in names {
            let (filesystem, own) = catalogue.vacancy(name, DatasetKind::Snapshot)?;
            if wanted.insert(filesystem, own).is_some() {
                let reason = "multiple snapshots of the same filesystem are not allowed";
                return Err(Error::rejected(reason));
            }
        }
        catalogue.require_room_for_snapshots(wanted.keys().copied(), shared.available_bytes())?;
        drop(catalogue);
        shared.commit_with(&mut turn, PoolState::Active, |catalogue, txg| {
            for place in wanted {
                let contents = catalogue.record(place.0).contents.clone();
                let record = self.new_record(DatasetKind::Snapshot, place, txg);
                catalogue.add(DatasetRecord { contents, ..record });
            }
            shared.refresh_open_datasets(catalogue);
        })
    }

    /// Marks a snapshot, or copies a bookmark, of the filesystem or of what it was cloned from.
    pub fn bookmark(&self, source: &str, name: &str) -> Result<()> {
        self.edit(self.turn_with_room(name, 1, Claim::Housekeeping)?, |catalogue| {
            let source = catalogue.resolve(source)?;
            let (parent, own) = catalogue.vacancy(name, DatasetKind::Bookmark)?;
            let DatasetRecord { kind, guid, created, created_txg, .. } = *catalogue.record(source);
            if kind.is_head() || !catalogue.comes_before(source, parent) {
                let reason = "source is not an ancestor of the new bookmark's dataset";
                return Err(Error::rejected(reason));
            }
            let (kind, name) = (DatasetKind::Bookmark, own.to_owned());
            catalogue.add(DatasetRecord {
                kind,
                parent,
                name,
                guid,
                created,
                created_txg,
                ..Default::default()
            });
            Ok(())
        })
    }
}
