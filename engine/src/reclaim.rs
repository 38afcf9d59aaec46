//! Frees what destroyed filesystems and snapshots held, a bounded part in each commit.
//!
//! A doomed tree or deadlist records its progress in the same commit that frees its runs, so the
//! work resumes after a crash.

use std::ops::ControlFlow;

use cenote_pool::{Pointer, gather};

use crate::commit::Writing;
use crate::error::Result;
use crate::format::catalogue::{Deadlist, DoomedTree, decode_runs};
use crate::format::items::Record;
use crate::format::key::Kind;
use crate::shared::Shared;
use crate::tree::{self, Uncached, Visit, Walk};

impl Shared {
    /// Says whether there is more to free.
    pub fn reclaim_step(&self) -> Result<bool> {
        if self.catalogue.read().has_doomed() {
            self.commit_through(self.open_txg())?;
        }
        Ok(self.catalogue.read().has_doomed())
    }
}

impl Writing<'_> {
    pub fn reclaim(&mut self) {
        let catalogue = &self.shared.catalogue;
        let mut budget = self.shared.env.limits.step_items;
        while budget > 0 {
            budget -= 1;
            let list = catalogue.read().doomed_deadlists().next();
            let tree = || catalogue.read().doomed_trees().next().map(|(id, at)| (id, at.clone()));
            if let Some((id, list)) = list {
                self.shrink_deadlist(id, list, &mut budget);
            } else if let Some((id, doomed)) = tree() {
                self.shrink_tree(id, doomed, &mut budget);
            } else {
                break;
            }
        }
    }

    /// Either removes the list, or uses up the budget.
    fn shrink_deadlist(&mut self, id: u64, mut list: Deadlist, budget: &mut usize) {
        let shared = self.shared;
        let root = shared.catalogue.read().tree.clone();
        let mut is_finished = true;
        let scanned = tree::scan(
            &Uncached(&shared.pool),
            &root,
            Kind::DEAD_RUNS.from(id, 0),
            |key, value| {
                let runs = decode_runs(value)?;
                if list.frees {
                    self.free(&runs);
                }
                shared.catalogue.write().remove_dead_runs(key);
                let left = &mut list.tally.allocated_bytes;
                *left = runs.iter().fold(*left, |bytes, run| bytes.saturating_sub(run.bytes()));
                *budget = budget.saturating_sub(runs.len());
                is_finished = *budget > 0 || *left == 0;
                Ok(if is_finished { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            },
        );
        if let Err(error) = scanned {
            tracing::warn!(%error, "a deadlist is damaged; the rest of its space stays allocated");
        }
        let mut catalogue = shared.catalogue.write();
        if is_finished {
            catalogue.remove_deadlist(id, &list)
        } else {
            catalogue.put_deadlist(id, list)
        }
    }

    /// Writes no node. One is freed only when the walk has left it for good, and what the tree
    /// shares with snapshots is never read, since that may be gone already.
    fn shrink_tree(&mut self, id: u64, doomed: DoomedTree, budget: &mut usize) {
        let (shared, mut records, mut nodes) = (self.shared, Vec::new(), Vec::new());
        let walk = Walk { from: doomed.from, after: doomed.after, items: (*budget).max(1) };
        let mut visit = |visit: Visit<'_>| match visit {
            Visit::Item(key, value) => {
                *budget = budget.saturating_sub(1);
                if let Some(pointer) = Record::pointer_at(key, value)
                    && pointer.birth > doomed.after
                {
                    gather(&mut records, &pointer.runs);
                }
            }
            Visit::Unreadable(_) => {
                tracing::warn!("freed a damaged tree node; the space below it stays allocated");
            }
            Visit::Node(..) => {}
        };
        let mut leave = |node: &Pointer| gather(&mut nodes, &node.runs);
        let rest = walk.run_leaving(&Uncached(&shared.pool), &doomed.tree, &mut visit, &mut leave);
        records.append(&mut nodes);
        self.free(&records);
        let bytes =
            records.iter().fold(doomed.bytes, |bytes, run| bytes.saturating_sub(run.bytes()));
        let rest = rest.map(|from| DoomedTree { from, bytes, ..doomed });
        *budget *= usize::from(rest.is_none());
        shared.catalogue.write().set_doomed_tree(id, rest);
    }
}
