//! Which snapshot comes before which.
//!
//! A filesystem's history is its own snapshots and, if it is a clone, its origin with all that
//! comes before that. Commit numbers rise along every history.

use std::ops::RangeInclusive;

use cenote_pool::Txg;

use super::Catalogue;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;

const NEVER: Txg = Txg(u64::MAX);

impl Catalogue {
    /// A filesystem's own snapshots taken in `from` or later, oldest first.
    pub fn snapshots(
        &self,
        filesystem: DatasetId,
        from: Txg,
    ) -> impl DoubleEndedIterator<Item = (Txg, DatasetId)> {
        self.by_age.range((filesystem, from)..=(filesystem, NEVER)).map(|(key, &id)| (key.1, id))
    }

    pub fn clones(&self, snapshot: DatasetId) -> impl Iterator<Item = DatasetId> {
        let all = (snapshot, DatasetId::POOL)..=(snapshot, DatasetId(u64::MAX));
        self.clones.range(all).map(|pair| pair.1)
    }

    /// Its filesystem, and its place in that one's history: a filesystem comes last in its own.
    pub fn moment(&self, id: DatasetId) -> (DatasetId, Txg) {
        let record = self.record(id);
        if record.kind.is_head() { (id, NEVER) } else { (record.parent, record.created_txg) }
    }

    /// The snapshot before a snapshot or a filesystem. It holds all of `id` that is no younger.
    pub fn previous_snapshot(&self, id: DatasetId) -> Option<DatasetId> {
        let (filesystem, txg) = self.moment(id);
        let own = self.by_age.range((filesystem, Txg(0))..(filesystem, txg)).next_back();
        own.map(|(_, &id)| id).or(self.record(filesystem).origin)
    }

    /// What comes directly after a snapshot: in its filesystem, then in each of its clones.
    pub fn successors(&self, snapshot: DatasetId) -> impl Iterator<Item = DatasetId> {
        let (filesystem, txg) = self.moment(snapshot);
        let branches = std::iter::once(filesystem).chain(self.clones(snapshot));
        branches.map(move |head| self.snapshots(head, txg.next()).next().map_or(head, |at| at.1))
    }

    /// Zero for none.
    pub fn txg_of(&self, snapshot: Option<DatasetId>) -> Txg {
        snapshot.map_or(Txg(0), |id| self.record(id).created_txg)
    }

    /// The commit of [`Self::previous_snapshot`], or zero.
    pub fn last_snapshot(&self, id: DatasetId) -> Txg {
        self.txg_of(self.previous_snapshot(id))
    }

    /// The filesystem whose own history holds the moment `txg` of the history of `filesystem`.
    fn owner_of(&self, mut filesystem: DatasetId, txg: Txg) -> DatasetId {
        while let Some(origin) = self.record(filesystem).origin.map(|id| self.record(id))
            && txg <= origin.created_txg
        {
            filesystem = origin.parent;
        }
        filesystem
    }

    /// The first snapshot in the history of `filesystem` that holds what was born in `birth`.
    pub fn first_holder(&self, filesystem: DatasetId, birth: Txg) -> Option<Txg> {
        self.snapshots(self.owner_of(filesystem, birth), birth).next().map(|first| first.0)
    }

    /// Whether a snapshot or bookmark is in the history of `later`.
    pub fn comes_before(&self, earlier: DatasetId, later: DatasetId) -> bool {
        let (earlier, later) = (self.moment(earlier), self.moment(later));
        earlier.1 < later.1
            && self.owner_of(later.0, earlier.1) == self.owner_of(earlier.0, earlier.1)
    }

    fn marks(&self, filesystem: DatasetId, span: RangeInclusive<Txg>) -> Vec<DatasetId> {
        let snapshots =
            self.snapshots(filesystem, *span.start()).take_while(|at| span.contains(&at.0));
        let bookmarks = self.children(filesystem, DatasetKind::Bookmark);
        let bookmarks = bookmarks.filter(|&id| span.contains(&self.record(id).created_txg));
        snapshots.map(|snapshot| snapshot.1).chain(bookmarks).collect()
    }

    /// A filesystem's snapshots and bookmarks that are later than `txg`.
    pub fn marks_after(&self, filesystem: DatasetId, txg: Txg) -> Vec<DatasetId> {
        self.marks(filesystem, txg.next()..=NEVER)
    }

    /// A snapshot, with those and the bookmarks of its filesystem that are no later.
    pub fn marks_through(&self, snapshot: DatasetId) -> Vec<DatasetId> {
        let (filesystem, txg) = self.moment(snapshot);
        self.marks(filesystem, Txg(0)..=txg)
    }

    /// Makes the origin, and all that its filesystem had before it, the clone's own. That
    /// filesystem becomes a clone in turn. No history changes, so no deadlist does but in name.
    ///
    /// `marks` are those [through](Self::marks_through) the origin. Promoting the other filesystem
    /// with the same ones undoes it.
    pub fn promote(&mut self, clone: DatasetId, origin: DatasetId, marks: &[DatasetId]) {
        let (donor, txg) = self.moment(origin);
        for &id in marks {
            self.update(id, |record| record.parent = clone);
        }
        self.move_deadlists(donor, txg, clone);
        let before = self.record(donor).origin;
        self.update(clone, |record| record.origin = before);
        self.update(donor, |record| record.origin = Some(origin));
    }

    /// Makes a received filesystem's snapshots and contents those of `target`, whose history must
    /// end with the received one's origin, unless there is none. Nothing may have either open.
    pub fn graft(&mut self, received: DatasetId, target: DatasetId) {
        self.replace_contents(target, self.record(received).contents.clone());
        for (_, id) in self.snapshots(received, Txg(0)).collect::<Vec<_>>() {
            self.update(id, |record| record.parent = target);
        }
        self.move_deadlists(received, NEVER, target);
        let received = self.remove(received);
        if received.origin.is_none() {
            self.update(target, |record| record.origin = None);
        }
    }
}
