//! The deadlists of a filesystem, borrowed or not, are exactly what its trees dropped: the same
//! sectors, as many times each, under the same first and last holder.

use std::collections::BTreeMap;

use cenote_pool::{Run, Txg};

use super::Checker;
use super::sectors::Sectors;
use super::trees::Census;
use crate::format::catalogue::{DatasetId, Deadlist, decode_runs};
use crate::format::key::Kind;
use crate::format::node::{Tally, TreeRoot};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holders {
    /// The one that dropped the runs.
    pub filesystem: DatasetId,
    pub first: DatasetId,
    pub last: DatasetId,
}

#[derive(Default)]
struct Balance {
    /// Listed, less dropped.
    sectors: Sectors,
    listed: Tally,
    dropped: Tally,
}

/// What the lists hold that no tree has been seen to drop, and the reverse.
#[derive(Default)]
pub struct Unexplained(BTreeMap<Holders, Balance>);

impl Unexplained {
    pub fn explain(&mut self, holders: Holders, dropped: &Sectors, tally: Tally) {
        let balance = self.0.entry(holders).or_default();
        balance.sectors.add_all(dropped, -1);
        balance.dropped = balance.dropped.plus(tally);
    }
}

impl Checker<'_> {
    /// Checks the catalogue's tree, and each list by itself.
    pub(super) fn check_deadlists(&mut self) -> Unexplained {
        let (catalogue, name) = (self.catalogue, "the catalogue");
        let mut listed: BTreeMap<u64, (Vec<Run>, u64)> = BTreeMap::new();
        let mut is_well_formed = true;
        self.check_tree(
            name,
            (&TreeRoot::default(), Txg(0)),
            (&catalogue.tree, self.pool.durable_txg()),
            &mut Census::default(),
            &mut |key, _, value| {
                if let Some(value) = value.filter(|_| key.kind >= Kind::DEAD_RUNS) {
                    let (runs, last_item) = listed.entry(key.object).or_default();
                    is_well_formed &= key.kind == Kind::DEAD_RUNS
                        && decode_runs(value).map(|more| runs.extend(more)).is_ok();
                    *last_item = key.offset;
                }
            },
        );
        let mut unexplained = Unexplained::default();
        for (id, list) in catalogue.all_deadlists() {
            let (runs, last_item) = listed.remove(&id).unwrap_or_default();
            let bytes = runs.iter().map(|run| run.bytes()).fold(0, u64::saturating_add);
            if bytes != list.tally.allocated_bytes || last_item >= list.next_item {
                self.problem(format!("deadlist {id} misstates its size"));
            }
            if list.first == Txg(0) || list.last > self.pool.durable_txg() {
                self.problem(format!("deadlist {id} names commits that cannot be"));
            }
            if list.frees {
                self.owners.add(&runs, false);
            } else if let Some(holders) = self.holders(&list) {
                let balance = unexplained.0.entry(holders).or_default();
                balance.sectors.add(&runs, 1);
                balance.listed = balance.listed.plus(list.tally);
            } else if list.filesystem != DatasetId::POOL {
                self.problem(format!("deadlist {id} is held by no snapshot"));
            }
        }
        if !is_well_formed || !listed.is_empty() {
            self.problem(format!("{name} has runs that belong to no deadlist"));
        }
        unexplained
    }

    /// The snapshots that a list names may have been destroyed since.
    fn holders(&self, list: &Deadlist) -> Option<Holders> {
        let filesystem = list.filesystem;
        self.catalogue.get(filesystem).filter(|record| record.kind.is_head())?;
        let last = self.lineage.before((filesystem, list.last.next()))?;
        Some(Holders { filesystem, first: self.lineage.first_holder(last, list.first)?, last })
    }

    pub(super) fn report_unexplained(&mut self, unexplained: Unexplained) {
        for (Holders { filesystem, first, last }, mut balance) in unexplained.0 {
            if !balance.sectors.is_zero() || balance.listed != balance.dropped {
                let [filesystem, first, last] =
                    [filesystem, first, last].map(|id| self.catalogue.full_name(id));
                self.problem(format!(
                    "{filesystem}: its deadlists are not what it left to {first} through {last}"
                ));
            }
        }
    }
}
