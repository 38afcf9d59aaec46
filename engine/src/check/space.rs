//! The rules of space: every live sector has exactly one owner, and each snapshot's deadlists are
//! exactly what it holds and its filesystem does not.

use std::collections::BTreeMap;

use cenote_pool::{Run, SECTOR_BYTES, Txg};

use super::runs::RunSet;
use super::{Checker, Reached};
use crate::format::catalogue::{DatasetId, decode_runs};
use crate::format::items::Record;
use crate::format::key::Kind;
use crate::tree::{Uncached, Visit, Walk};

impl Checker<'_> {
    pub(super) fn check_space(&mut self) {
        let catalogue = self.catalogue;
        let has_space =
            self.pool.load_space().is_ok() && self.pool.verify_space_log(&mut self.suspects);
        let (own_runs, deadlists) = self.check_catalogue();

        let mut owned = vec![own_runs];
        for (id, record) in catalogue.records() {
            if record.kind.is_head() {
                owned.push(self.check_with_snapshots(id, &deadlists));
            }
        }
        for (_, doomed) in catalogue.doomed_trees() {
            let (mut records, mut nodes) = (Vec::new(), Vec::new());
            Walk { from: doomed.from, after: doomed.after, ..Walk::ALL }.run_leaving(
                &Uncached(self.pool),
                &doomed.tree,
                &mut |visit| {
                    if let Visit::Item(key, value) = visit {
                        let own =
                            Record::pointer_at(key, value).filter(|at| at.birth > doomed.after);
                        records.extend(own.into_iter().flat_map(|pointer| pointer.runs));
                    }
                },
                &mut |node| nodes.extend_from_slice(&node.runs),
            );
            owned.push(self.distinct("a destroyed tree", [records, nodes].concat()));
        }
        let (reached, has_overlap) = RunSet::union(owned.iter().chain(deadlists.values()));
        if has_overlap {
            self.problem("some sectors have two owners".to_owned());
        }
        if !has_space {
            return self.problem("the record of free space is damaged".to_owned());
        }
        let (live, _) = RunSet::new(self.pool.live_runs());
        for (wrong, what) in [
            (live.without(&reached), "leaked"),
            (reached.without(&live), "in use, yet marked free"),
        ] {
            if wrong.sectors() > 0 {
                self.problem(format!("{} sectors are {what}", wrong.sectors()));
            }
        }
    }

    /// Returns the catalogue's own sectors, and those of each deadlist.
    fn check_catalogue(&mut self) -> (RunSet, BTreeMap<u64, RunSet>) {
        let (catalogue, name) = (self.catalogue, "the catalogue");
        let mut listed: BTreeMap<u64, (Vec<Run>, u64)> = BTreeMap::new();
        let mut is_well_formed = true;
        let births = (Txg(0), self.pool.durable_txg());
        let (own, _) = self.walk(name, &catalogue.tree, births, |key, value| {
            if key.kind >= Kind::DEAD_RUNS {
                let (runs, last_item) = listed.entry(key.object).or_default();
                is_well_formed &= key.kind == Kind::DEAD_RUNS
                    && decode_runs(value).map(|more| runs.extend(more)).is_ok();
                *last_item = key.offset;
            }
        });
        let mut deadlists = BTreeMap::new();
        for (id, list) in catalogue.all_deadlists() {
            let (runs, last_item) = listed.remove(&id).unwrap_or_default();
            let runs = self.distinct(&format!("deadlist {id}"), runs);
            if runs.sectors().saturating_mul(SECTOR_BYTES as u64) != list.tally.allocated_bytes
                || last_item >= list.next_item
            {
                self.problem(format!("deadlist {id} misstates its size"));
            }
            if list.first == Txg(0) || list.last > self.pool.durable_txg() {
                self.problem(format!("deadlist {id} names commits that cannot be"));
            }
            let holder = catalogue.snapshots(list.filesystem, list.first).next();
            if list.filesystem != DatasetId::POOL
                && holder.is_none_or(|holder| holder.0 > list.last)
            {
                self.problem(format!("deadlist {id} is held by no snapshot"));
            }
            deadlists.insert(id, runs);
        }
        if !is_well_formed || !listed.is_empty() {
            self.problem(format!("{name} has runs that belong to no deadlist"));
        }
        (own.all, deadlists)
    }

    /// Returns the sectors that the filesystem itself reaches.
    fn check_with_snapshots(
        &mut self,
        filesystem: DatasetId,
        deadlists: &BTreeMap<u64, RunSet>,
    ) -> RunSet {
        let catalogue = self.catalogue;
        let current = self.check_dataset(filesystem, catalogue.last_snapshot(filesystem));
        let (mut previous, mut before) = (Txg(0), RunSet::default());
        for (txg, snapshot) in catalogue.snapshots(filesystem, Txg(0)) {
            let reached = self.check_dataset(snapshot, previous);
            self.check_sharing(snapshot, &reached, &before);
            let dropped = reached.all.without(&current.all);
            let held = catalogue.deadlists(filesystem, txg).filter(|(_, list)| list.first <= txg);
            if dropped != RunSet::union(held.map(|(id, _)| &deadlists[&id])).0 {
                self.problem(format!(
                    "{}: its deadlists are not what it holds",
                    catalogue.full_name(snapshot)
                ));
            }
            (previous, before) = (txg, reached.all);
        }
        self.check_sharing(filesystem, &current, &before);
        current.all
    }

    /// Births alone decide what is freed, and which records a scrub or this check has read already.
    fn check_sharing(&mut self, id: DatasetId, reached: &Reached, snapshot_before: &RunSet) {
        if reached.all.without(snapshot_before) != reached.young {
            let name = self.catalogue.full_name(id);
            self.problem(format!("{name}: its births do not say what it shares with snapshots"));
        }
    }
}
