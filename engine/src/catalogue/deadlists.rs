//! Keeps what a filesystem has dropped for as long as a snapshot holds it.
//!
//! A record born in commit B and dropped in commit D is held by exactly the snapshots taken from
//! B up to before D. Snapshots are never added in the past, so naming the first and last of them
//! stays true whichever are destroyed. A deadlist gathers the runs with the same two, and dies
//! whole with its last holder: destroying a snapshot reads no run that it does not free.

use cenote_pool::{Run, Txg};

use super::Catalogue;
use crate::format::catalogue::{DatasetId, Deadlist, encode_runs};
use crate::format::key::{Key, Kind};

const RUNS_PER_ITEM: usize = 64;

type Place = (DatasetId, Txg, Txg, u64);

fn place(id: u64, list: &Deadlist) -> Place {
    (list.filesystem, list.last, list.first, id)
}

impl Catalogue {
    pub(super) fn index_deadlist(&mut self, id: u64, list: Deadlist) {
        self.deadlists.insert(place(id, &list), list);
    }

    pub fn put_deadlist(&mut self, id: u64, list: Deadlist) {
        self.pending.insert(Kind::DEADLIST.key(id, 0), Some(list.encode()));
        self.index_deadlist(id, list);
    }

    pub fn remove_deadlist(&mut self, id: u64, list: &Deadlist) {
        self.pending.insert(Kind::DEADLIST.key(id, 0), None);
        self.deadlists.remove(&place(id, list));
    }

    pub fn remove_dead_runs(&mut self, item: Key) {
        self.pending.insert(item, None);
    }

    /// The lists of `filesystem` whose last holder was taken in `from` or later.
    pub fn deadlists(
        &self,
        filesystem: DatasetId,
        from: Txg,
    ) -> impl Iterator<Item = (u64, Deadlist)> {
        let later = self.deadlists.range((filesystem, from, Txg(0), 0)..);
        later.take_while(move |(key, _)| key.0 == filesystem).map(|(key, &list)| (key.3, list))
    }

    pub fn all_deadlists(&self) -> impl Iterator<Item = (u64, Deadlist)> {
        self.deadlists.iter().map(|(key, &list)| (key.3, list))
    }

    pub fn doomed_deadlists(&self) -> impl Iterator<Item = (u64, Deadlist)> {
        self.deadlists(DatasetId::POOL, Txg(0))
    }

    /// Records runs dropped by `filesystem` that its snapshots from `first` on still hold.
    pub fn bury(&mut self, filesystem: DatasetId, first: Txg, runs: &[Run]) {
        let last = self.last_snapshot(filesystem);
        let same = (filesystem, last, first, 0)..=(filesystem, last, first, u64::MAX);
        let (id, mut list) = match self.deadlists.range(same).next() {
            Some((key, &list)) => (key.3, list),
            None => (self.take_id(), Deadlist { filesystem, first, last, bytes: 0, next_item: 0 }),
        };
        for item in runs.chunks(RUNS_PER_ITEM) {
            self.pending.insert(Kind::DEAD_RUNS.key(id, list.next_item), Some(encode_runs(item)));
            list.next_item += 1;
            list.bytes += item.iter().map(|run| run.bytes()).sum::<u64>();
        }
        self.put_deadlist(id, list);
    }

    /// The lists that this snapshot holds, and neither of its neighbours.
    pub(super) fn held_only_by(
        &self,
        snapshot: DatasetId,
    ) -> impl Iterator<Item = (u64, Deadlist)> {
        let (filesystem, txg) = (self.record(snapshot).parent, self.record(snapshot).created_txg);
        let older = self.by_age.range((filesystem, Txg(0))..(filesystem, txg)).next_back();
        let before = older.map_or(Txg(0), |(key, _)| key.1);
        let after =
            self.snapshots(filesystem, txg.next()).next().map_or(Txg(u64::MAX), |next| next.0);
        self.deadlists(filesystem, txg)
            .take_while(move |(_, list)| list.last < after)
            .filter(move |(_, list)| before < list.first && list.first <= txg)
    }

    pub(super) fn doom_deadlists_of(&mut self, snapshot: DatasetId) {
        for (id, list) in self.held_only_by(snapshot).collect::<Vec<_>>() {
            self.remove_deadlist(id, &list);
            self.put_deadlist(id, Deadlist { filesystem: DatasetId::POOL, ..list });
        }
    }

    pub fn has_doomed(&self) -> bool {
        !self.doomed.is_empty() || self.doomed_deadlists().next().is_some()
    }

    pub fn freeing_bytes(&self) -> u64 {
        let trees = self.doomed().map(|id| self.record(id).contents.referenced_bytes());
        trees
            .chain(self.doomed_deadlists().map(|(_, list)| list.bytes))
            .fold(0, u64::saturating_add)
    }
}
