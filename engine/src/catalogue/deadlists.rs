//! Keeps what a filesystem has dropped for as long as a snapshot holds it.
//!
//! A record born in commit B and dropped in commit D is held by exactly the snapshots of the
//! filesystem's history from B up to before D. Snapshots are never added in the past, so naming
//! the first and last of them stays true whichever are destroyed. A deadlist gathers the runs with
//! the same two, and dies whole with its last holder: destroying a snapshot reads no run that it
//! does not free.
//!
//! A clone also lists what it drops of its origin's. Such a list is *borrowed*: its first holder
//! is no later than the origin, and the origin's filesystem owns the runs. Promoting the clone
//! swaps which of the two has an origin, and so which lists are borrowed.

use std::ops::Range;

use cenote_pool::{Run, Txg};

use super::Catalogue;
use crate::format::catalogue::{DatasetId, Deadlist, encode_runs};
use crate::format::key::{Key, Kind};
use crate::format::node::Tally;

const RUNS_PER_ITEM: usize = 64;

type Place = (DatasetId, Txg, Txg, u64);

fn place(id: u64, list: &Deadlist) -> Place {
    (list.filesystem, list.last, list.first, id)
}

impl Catalogue {
    pub(super) fn index_deadlist(&mut self, id: u64, list: Deadlist) {
        let replaced = self.deadlists.insert(place(id, &list), list);
        self.recount(list.filesystem, list.tally, replaced.map(|old| old.tally));
    }

    fn recount(&mut self, filesystem: DatasetId, added: Tally, removed: Option<Tally>) {
        let total = self.dropped(filesystem).plus(added).minus(removed.unwrap_or_default());
        if total == Tally::default() {
            self.dropped.remove(&filesystem);
        } else {
            self.dropped.insert(filesystem, total);
        }
    }

    /// The sum of a filesystem's lists, borrowed or not.
    pub(super) fn dropped(&self, filesystem: DatasetId) -> Tally {
        self.dropped.get(&filesystem).copied().unwrap_or_default()
    }

    pub fn put_deadlist(&mut self, id: u64, list: Deadlist) {
        self.pending.insert(Kind::DEADLIST.key(id, 0), Some(list.encode()));
        self.index_deadlist(id, list);
    }

    pub fn remove_deadlist(&mut self, id: u64, list: &Deadlist) {
        self.pending.insert(Kind::DEADLIST.key(id, 0), None);
        let removed = self.deadlists.remove(&place(id, list));
        self.recount(list.filesystem, Tally::default(), removed.map(|old| old.tally));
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
        self.dropped_during(filesystem, from..Txg(u64::MAX))
    }

    /// The lists of what `filesystem` dropped between two moments of its history.
    pub(super) fn dropped_during(
        &self,
        filesystem: DatasetId,
        span: Range<Txg>,
    ) -> impl Iterator<Item = (u64, Deadlist)> {
        let at = |txg| (filesystem, txg, Txg(0), 0);
        self.deadlists.range(at(span.start)..at(span.end)).map(|(key, &list)| (key.3, list))
    }

    pub fn all_deadlists(&self) -> impl Iterator<Item = (u64, Deadlist)> {
        self.deadlists.iter().map(|(key, &list)| (key.3, list))
    }

    /// Records runs dropped by `filesystem` that the snapshots from `first` on still hold.
    pub fn bury(&mut self, filesystem: DatasetId, first: Txg, runs: &[Run], tally: Tally) {
        let last = self.last_snapshot(filesystem);
        let same = (filesystem, last, first, 0)..=(filesystem, last, first, u64::MAX);
        let (id, mut list) = match self.deadlists.range(same).next() {
            Some((key, &list)) => (key.3, list),
            None => {
                let tally = Tally::default();
                (
                    self.take_id(),
                    Deadlist { filesystem, frees: false, first, last, tally, next_item: 0 },
                )
            }
        };
        for item in runs.chunks(RUNS_PER_ITEM) {
            self.pending.insert(Kind::DEAD_RUNS.key(id, list.next_item), Some(encode_runs(item)));
            list.next_item += 1;
        }
        self.put_deadlist(id, Deadlist { tally: list.tally.plus(tally), ..list });
    }

    /// The lists that the consecutive snapshots from `oldest` to `newest` hold, and no other.
    pub(super) fn held_only_by(
        &self,
        oldest: DatasetId,
        newest: DatasetId,
    ) -> impl Iterator<Item = (u64, Deadlist)> {
        let ((filesystem, from), before) = (self.moment(oldest), self.last_snapshot(oldest));
        let next = self.snapshots(filesystem, self.moment(newest).1.next()).next();
        self.dropped_during(filesystem, from..next.map_or(Txg(u64::MAX), |next| next.0))
            .filter(move |(_, list)| before < list.first)
    }

    pub(super) fn change_deadlists(
        &mut self,
        lists: Vec<(u64, Deadlist)>,
        change: impl Fn(Deadlist) -> Deadlist,
    ) {
        for (id, list) in lists {
            self.remove_deadlist(id, &list);
            self.put_deadlist(id, change(list));
        }
    }

    /// Hands over the lists of what `donor` dropped before the moment `until`.
    pub(super) fn move_deadlists(&mut self, donor: DatasetId, until: Txg, filesystem: DatasetId) {
        let lists = self.dropped_during(donor, Txg(0)..until).collect();
        self.change_deadlists(lists, |list| Deadlist { filesystem, ..list });
    }
}
