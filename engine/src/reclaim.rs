//! Frees what destroyed filesystems and snapshots held, a bounded part in each commit.
//!
//! The doomed tree or deadlist shrinks in the same commit that frees its runs, so it is its own
//! record of progress, and the work resumes after a crash.

use std::ops::ControlFlow;

use cenote_pool::Txg;

use crate::commit::Writing;
use crate::error::Result;
use crate::format::catalogue::{DatasetId, Deadlist, decode_runs};
use crate::format::key::{Key, Kind};
use crate::shared::Shared;
use crate::tree::{self, Edits, Uncached, Walk};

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
    pub fn reclaim(&mut self) -> Result<()> {
        let catalogue = &self.shared.catalogue;
        let mut budget = self.shared.env.limits.step_items;
        while budget > 0 {
            let Some((id, list)) = catalogue.read().doomed_deadlists().next() else { break };
            self.shrink_deadlist(id, list, &mut budget);
        }
        let doomed: Vec<_> = catalogue.read().doomed().take(budget).collect();
        for id in doomed {
            if budget > 0 {
                self.shrink_tree(id, &mut budget)?;
            }
        }
        Ok(())
    }

    /// Either removes the list, or uses up the budget.
    fn shrink_deadlist(&mut self, id: u64, mut list: Deadlist, budget: &mut usize) {
        let shared = self.shared;
        let root = shared.catalogue.read().tree.clone();
        let mut is_finished = true;
        *budget -= 1;
        let scanned = tree::scan(
            &Uncached(&shared.pool),
            &root,
            Kind::DEAD_RUNS.from(id, 0),
            |key, value| {
                let runs = decode_runs(value)?;
                self.commit.free(&runs);
                shared.catalogue.write().remove_dead_runs(key);
                list.bytes =
                    runs.iter().fold(list.bytes, |bytes, run| bytes.saturating_sub(run.bytes()));
                *budget = budget.saturating_sub(runs.len());
                is_finished = *budget > 0 || list.bytes == 0;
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

    fn shrink_tree(&mut self, id: DatasetId, budget: &mut usize) -> Result<()> {
        let shared = self.shared;
        let mut contents = shared.catalogue.read().record(id).contents.clone();
        let walk = Walk { from: Key::MIN, after: Txg(0), items: *budget };
        let rest = walk.run(&Uncached(&shared.pool), &contents.tree, &mut |_| {
            *budget = budget.saturating_sub(1)
        });
        let cleared = Key::MIN..rest.unwrap_or(Key::MAX);
        let deaths = self.merge(&mut contents, Edits { cleared: &[cleared], items: &[] })?;
        self.free(&deaths);
        match rest {
            Some(_) => shared.catalogue.write().update(id, |record| record.contents = contents),
            None => drop(shared.catalogue.write().remove(id)),
        }
        Ok(())
    }
}
