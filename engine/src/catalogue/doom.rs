//! Takes datasets out of the catalogue, and hands what only they held to [`crate::reclaim`].

use std::collections::BTreeSet;

use cenote_pool::Txg;

use super::Catalogue;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Deadlist, DoomedTree};
use crate::format::dataset::{Contents, DatasetKind};
use crate::format::key::{Key, Kind};

/// Datasets that can be destroyed together: nothing that stays depends on them.
#[derive(Default)]
pub struct Doom(BTreeSet<DatasetId>);

impl Doom {
    pub fn ids(&self) -> impl Iterator<Item = DatasetId> + Clone {
        self.0.iter().copied()
    }

    pub fn contains(&self, id: DatasetId) -> bool {
        self.0.contains(&id)
    }
}

impl Catalogue {
    /// Bookmarks and unfinished receives go with their filesystem; all else must be named.
    pub fn plan_doom(&self, named: impl IntoIterator<Item = DatasetId>) -> Result<Doom> {
        let mut ids: BTreeSet<_> = named.into_iter().collect();
        if ids.contains(&DatasetId::ROOT) {
            return Err(Error::rejected("operation does not apply to pools; use 'pool destroy'"));
        }
        for id in ids.clone() {
            ids.extend(self.children(id, DatasetKind::Bookmark));
            let received = self.child_heads(id).chain([id]);
            let received = received.filter(|&id| self.record(id).kind == DatasetKind::Receiving);
            ids.extend(received.flat_map(|id| self.subtree(id)));
        }
        let stays = |id: &DatasetId| !ids.contains(id);
        for &id in &ids {
            let below = [DatasetKind::Filesystem, DatasetKind::Snapshot];
            if below.into_iter().flat_map(|kind| self.children(id, kind)).any(|id| stays(&id)) {
                return Err(Error::HasChildren);
            }
        }
        if let Some(&held) = ids.iter().find(|&&id| !self.record(id).holds.is_empty()) {
            return Err(Error::Held(self.full_name(held)));
        }
        let clones: Vec<_> = ids.iter().flat_map(|&id| self.clones(id)).filter(stays).collect();
        match clones.iter().find(|&&id| self.record(id).kind == DatasetKind::Receiving) {
            Some(&received) => Err(Error::Rejected(format!(
                "snapshot has dependent clones: an unfinished receive into '{}' builds on it; \
                 finish that, or discard it with 'receive -A'",
                self.receive_target(received)
            ))),
            None if clones.is_empty() => Ok(Doom(ids)),
            None => Err(Error::HasClones(clones.iter().map(|&id| self.full_name(id)).collect())),
        }
    }

    /// Deferred snapshots that nothing holds or builds on any more.
    pub fn ripe_snapshots(&self) -> impl Iterator<Item = DatasetId> {
        let is_ripe =
            |&id: &DatasetId| self.record(id).holds.is_empty() && self.clones(id).next().is_none();
        self.deferred.iter().copied().filter(is_ripe)
    }

    pub fn bytes_freed_by(&self, doom: &Doom) -> u64 {
        let freed = |id| match self.record(id) {
            record if record.kind.is_head() => self.owned(id).allocated_bytes,
            record if record.kind == DatasetKind::Bookmark || doom.contains(record.parent) => 0,
            _ if self.previous_snapshot(id).is_some_and(|before| doom.contains(before)) => 0,
            record => {
                let later = self.snapshots(record.parent, record.created_txg).map(|at| at.1);
                let newest = later.take_while(|&id| doom.contains(id)).last().unwrap_or(id);
                self.held_only_by(id, newest).map(|(_, list)| list.tally.allocated_bytes).sum()
            }
        };
        doom.ids().map(freed).fold(0, u64::saturating_add)
    }

    /// Nothing may have them open.
    pub fn destroy(&mut self, doom: &Doom) {
        // Heads come first, while their origins can still be looked up.
        for id in doom.ids() {
            if self.record(id).kind.is_head() {
                let origin = self.txg_of(self.record(id).origin);
                self.doom_tree(id, origin, self.used_by_dataset(id).allocated_bytes);
                self.doom_deadlists(self.deadlists(id, Txg(0)).collect(), origin);
            }
        }
        for id in doom.ids() {
            let record = self.record(id);
            if record.kind == DatasetKind::Snapshot && !doom.contains(record.parent) {
                self.doom_deadlists(self.held_only_by(id, id).collect(), Txg(0));
            }
            self.remove(id);
        }
        self.retain_damage(|damage| !doom.contains(damage.0));
    }

    /// Gives up all that a filesystem has done since the last snapshot in its history: what it
    /// wrote is freed, and what it dropped is its own again. File ids are not used twice.
    pub fn replace_contents(&mut self, filesystem: DatasetId, contents: Contents) {
        let last = self.last_snapshot(filesystem);
        self.doom_tree(filesystem, last, self.written(filesystem).allocated_bytes);
        self.doom_deadlists(self.deadlists(filesystem, last).collect(), last);
        self.retain_damage(|damage| damage.0 != filesystem);
        self.update(filesystem, |record| {
            let next_object = contents.next_object.max(record.contents.next_object);
            record.contents = Contents { next_object, ..contents };
        });
    }

    /// Runs that the snapshot of commit `kept` holds have another owner, and are not freed.
    fn doom_deadlists(&mut self, lists: Vec<(u64, Deadlist)>, kept: Txg) {
        let filesystem = DatasetId::POOL;
        self.change_deadlists(lists, |list| Deadlist {
            filesystem,
            frees: list.first > kept,
            ..list
        });
    }

    fn doom_tree(&mut self, filesystem: DatasetId, after: Txg, bytes: u64) {
        let (tree, id) = (self.record(filesystem).contents.tree.clone(), self.take_id());
        self.set_doomed_tree(id, Some(DoomedTree { tree, after, from: Key::MIN, bytes }));
    }

    pub fn set_doomed_tree(&mut self, id: u64, doomed: Option<DoomedTree>) {
        self.pending.insert(Kind::DOOMED_TREE.key(id, 0), doomed.as_ref().map(DoomedTree::encode));
        match doomed {
            Some(doomed) => self.doomed_trees.insert(id, doomed),
            None => self.doomed_trees.remove(&id),
        };
    }

    pub fn doomed_trees(&self) -> impl Iterator<Item = (u64, &DoomedTree)> {
        self.doomed_trees.iter().map(|(&id, doomed)| (id, doomed))
    }

    pub fn doomed_deadlists(&self) -> impl Iterator<Item = (u64, Deadlist)> {
        self.deadlists(DatasetId::POOL, Txg(0))
    }

    pub fn has_doomed(&self) -> bool {
        !self.doomed_trees.is_empty() || self.doomed_deadlists().next().is_some()
    }

    pub fn freeing_bytes(&self) -> u64 {
        let lists = self.doomed_deadlists().filter(|(_, list)| list.frees);
        let trees = self.doomed_trees.values().map(|doomed| doomed.bytes);
        trees.chain(lists.map(|(_, list)| list.tally.allocated_bytes)).fold(0, u64::saturating_add)
    }
}
