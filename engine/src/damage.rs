//! Turns lost records into the names of the files that they belong to.

use std::ops::Range;

use cenote_pool::Txg;

use crate::catalogue::METADATA;
use crate::dataset::{Attempt, FileRecord, View, path_of};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;
use crate::format::key::{Key, Kind};
use crate::report::Damage;
use crate::shared::Shared;
use crate::types::ObjectId;

/// How many files are named for one lost tree node.
const MAX_FILES_PER_NODE: usize = 4096;

impl Shared {
    fn look<T>(&self, dataset: DatasetId, read: impl FnMut(&View<'_>) -> Attempt<T>) -> Result<T> {
        let (dataset, _in_use) = self.open(dataset)?;
        Ok(self.inspect(&dataset, read)?.0)
    }

    /// The files that lose something with these keys of `dataset`, in it and in the later
    /// snapshots, filesystems and clones that share the loss.
    pub fn victims(&self, dataset: DatasetId, keys: Range<Key>) -> Vec<(DatasetId, ObjectId)> {
        let is_record = keys.start.kind == Kind::RECORD && keys.end == keys.start.successor();
        // What tells this loss from a later, sound version at the same key.
        let identity = |dataset| {
            self.look(dataset, |view| {
                Ok(
                    match view
                        .get(keys.start)?
                        .filter(|_| is_record)
                        .map(|at| at.into_record())
                        .transpose()?
                    {
                        Some(FileRecord::OnDevices(pointer, _)) => Some(pointer.birth),
                        Some(FileRecord::Lost(_)) => Some(Txg(0)),
                        _ => None,
                    },
                )
            })
        };
        let own = identity(dataset);
        let (mut sharers, mut done) = (vec![dataset], 0);
        while own != Ok(None)
            && let Some(&sharer) = sharers.get(done)
        {
            sharers.extend(self.successors(sharer).into_iter().filter(|&at| identity(at) == own));
            done += 1;
        }

        let mut files = vec![ObjectId(keys.start.object)];
        if !is_record {
            let last = if keys.end.kind == keys.start.kind { keys.end.object } else { u64::MAX };
            let linked = self.look(dataset, |view| {
                let mut links = Kind::LINK.key(keys.start.object, 0)..Kind::LINK.key(last, 0);
                let mut ids = Vec::new();
                while ids.len() < MAX_FILES_PER_NODE
                    && let Some((key, _)) = view.next(&mut links)?
                {
                    // Only some files have items of each kind, but a lost node cannot say which.
                    ids.push(ObjectId(key.object));
                }
                Ok(ids)
            });
            let names_files = matches!(keys.start.kind, Kind::INODE | Kind::RECORD);
            files.extend(linked.into_iter().flatten().filter(|_| names_files));
            files.push(METADATA);
        }
        sharers.iter().flat_map(|&dataset| files.iter().map(move |&file| (dataset, file))).collect()
    }

    /// What comes directly after `snapshot` in any history.
    fn successors(&self, snapshot: DatasetId) -> Vec<DatasetId> {
        let catalogue = self.catalogue.read();
        let is_snapshot =
            catalogue.get(snapshot).is_some_and(|at| at.kind == DatasetKind::Snapshot);
        if is_snapshot { catalogue.successors(snapshot).collect() } else { Vec::new() }
    }

    /// Leaves out files that have been deleted since.
    pub fn damage(&self) -> Vec<Damage> {
        let known = self.catalogue.read().damage().clone();
        let describe = |(id, file): (DatasetId, ObjectId)| {
            let path = match (file != METADATA).then(|| self.look(id, |view| path_of(view, file))) {
                Some(Err(Error::NotFound | Error::NoDataset)) => return None,
                other => other.and_then(Result::ok),
            };
            Some(Damage { dataset: self.catalogue.read().full_name(id), path })
        };
        let mut all: Vec<_> = known.into_iter().filter_map(describe).collect();
        all.sort();
        all.dedup();
        all
    }
}
