//! Lists the files that differ between two moments of a history, reading only what changed.

use std::collections::BTreeSet;

use cenote_pool::Pin;
use serde::{Deserialize, Serialize};

use crate::dataset::{Dataset, first_name, path_of};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::dataset::DatasetKind;
use crate::format::inode::Inode;
use crate::format::key::{Key, Kind};
use crate::tree::{Cached, Comparison};
use crate::types::{FileKind, ObjectId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileChange {
    Added,
    Removed,
    Modified,
    /// It has this many more names.
    Relinked(i64),
    Renamed {
        to: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub change: FileChange,
    /// From the dataset's top, starting with `/`.
    pub path: Vec<u8>,
    pub kind: FileKind,
    pub changed: Timestamp,
}

/// A file that has a name.
struct Sighting {
    inode: Inode,
    /// Its directory and its name there, which stay when one above is renamed.
    name: Option<(ObjectId, Vec<u8>)>,
    path: Vec<u8>,
}

impl Sighting {
    fn as_difference(&self, change: FileChange) -> Difference {
        let file = &self.inode.attributes;
        Difference { change, path: self.path.clone(), kind: file.kind, changed: file.changed }
    }
}

fn describe(old: Option<Sighting>, new: Option<Sighting>, all: &mut Vec<Difference>) {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) => (old, new),
        (old, new) => {
            all.extend(old.map(|old| old.as_difference(FileChange::Removed)));
            return all.extend(new.map(|new| new.as_difference(FileChange::Added)));
        }
    };
    let (before, after) = (&old.inode.attributes, &new.inode.attributes);
    let is_directory = after.kind == FileKind::Directory;
    if before.links != after.links && !is_directory {
        let more = i64::from(after.links) - i64::from(before.links);
        all.push(new.as_difference(FileChange::Relinked(more)));
    } else if old.name == new.name {
        all.push(new.as_difference(FileChange::Modified));
    } else {
        let renamed = new.as_difference(FileChange::Renamed { to: new.path.clone() });
        all.push(Difference { path: old.path, ..renamed });
        if old.inode.version != new.inode.version && !is_directory {
            all.push(new.as_difference(FileChange::Modified));
        }
    }
}

impl Engine {
    /// `from` is a snapshot in the history of `to`, a snapshot or a filesystem. The result is in
    /// order of file id.
    pub fn diff(&self, from: &str, to: &str) -> Result<Vec<Difference>> {
        let ([old, new], _pin) = self.hold_still(from, to)?;
        let (source, mut ids) = (Cached(&self.shared.pool), BTreeSet::new());
        let trees = [&old, &new].map(|dataset| dataset.state.read().tree.clone());
        // A change of content shows in the inode, but the clock may be too coarse for the others.
        for keys in [Key::MIN..Kind::NAME.key(0, 0), Kind::XATTR.all()] {
            Comparison::new(&source, &trees[0], &trees[1], keys).for_differences(
                &source,
                |key, _, _| {
                    ids.insert(ObjectId(key.object));
                    true
                },
            )?;
        }
        let mut all = Vec::new();
        for id in ids {
            describe(self.sight(&old, id)?, self.sight(&new, id)?, &mut all);
        }
        Ok(all)
    }

    /// Both as they are now, readable for as long as the pin lives.
    fn hold_still(&self, from: &str, to: &str) -> Result<([Dataset; 2], Pin)> {
        let shared = &self.shared;
        let to = shared.catalogue.read().resolve_whole(to)?;
        if shared.has_uncommitted_changes(to) {
            shared.commit_changes()?;
        }
        let _no_commit = shared.committer.lock();
        let catalogue = shared.catalogue.read();
        let from = catalogue.resolve_as(from, DatasetKind::Snapshot)?;
        let record = catalogue.get(to).ok_or(Error::NoDataset)?;
        if record.kind == DatasetKind::Bookmark || record.contents.volume.is_some() {
            return Err(Error::rejected(
                "only filesystems and their snapshots have files to compare",
            ));
        } else if from != to && !catalogue.comes_before(from, to) {
            return Err(Error::rejected("not an earlier snapshot from the same fs"));
        }
        Ok(([from, to].map(|id| shared.new_dataset(&catalogue, id)), shared.pool.pin()))
    }

    fn sight(&self, dataset: &Dataset, id: ObjectId) -> Result<Option<Sighting>> {
        let seen = self.shared.inspect(dataset, |view| {
            let found = view.get(Kind::INODE.key(id.0, 0))?;
            let inode = found.map(|found| Inode::decode(id, found.bytes())).transpose()?;
            let Some(inode) = inode.filter(|inode| inode.attributes.links > 0) else {
                return Ok(None);
            };
            Ok(Some(Sighting { inode, name: first_name(view, id)?, path: path_of(view, id)? }))
        });
        Ok(seen?.0)
    }
}
