//! Counts the extra pointers to sectors that block cloning has shared.
//!
//! Each pointer lives and dies by its own birth, as if it had the sectors to itself. Only when it
//! is finally freed does this table say whether the sectors are free as well. The table holds
//! ranges, so a file that was written in one piece takes one entry however often it is cloned.

use cenote_pool::{Run, SectorAddr};

use super::Catalogue;
use crate::format::catalogue::SharedRun;
use crate::format::key::Kind;

fn run(start: u64, sectors: u64) -> Run {
    Run { start: SectorAddr(start), sectors: sectors as u32 }
}

impl Catalogue {
    /// Each with the number of pointers to it besides the first.
    pub fn shared_runs(&self) -> impl Iterator<Item = (Run, u64)> {
        self.shared.iter().map(|(&start, shared)| (run(start, shared.sectors), shared.extra))
    }

    pub fn share(&mut self, runs: &[Run]) {
        runs.iter().for_each(|&run| self.change_sharing(run, |_, extra| extra + 1));
    }

    /// Takes one pointer from each run, and returns the parts that have none left.
    pub fn unshare(&mut self, runs: &[Run]) -> Vec<Run> {
        let mut free = Vec::with_capacity(runs.len());
        for &run in runs {
            self.change_sharing(run, |part, extra| {
                free.extend((extra == 0).then_some(part));
                extra.saturating_sub(1)
            });
        }
        free
    }

    /// Gives each part of `whole` that has one count to `change`, and stores its answer.
    fn change_sharing(&mut self, whole: Run, mut change: impl FnMut(Run, u64) -> u64) {
        let (mut start, end) = (whole.start.0, whole.end().0);
        self.split_at(start);
        self.split_at(end);
        while start < end {
            let (sectors, before) = match self.shared.range(start..end).next() {
                Some((&at, shared)) if at == start => (shared.sectors, shared.extra),
                next => (next.map_or(end, |(&at, _)| at) - start, 0),
            };
            let extra = change(run(start, sectors), before);
            if extra != before {
                self.set_shared(start, (extra > 0).then_some(SharedRun { sectors, extra }));
            }
            self.join_at(start);
            start += sectors;
        }
        self.join_at(end);
    }

    fn set_shared(&mut self, start: u64, shared: Option<SharedRun>) {
        self.pending.insert(Kind::SHARED.key(start, 0), shared.as_ref().map(SharedRun::encode));
        match shared {
            Some(shared) => self.shared.insert(start, shared),
            None => self.shared.remove(&start),
        };
    }

    fn shared_before(&self, sector: u64) -> Option<(u64, SharedRun)> {
        self.shared.range(..sector).next_back().map(|(&start, &shared)| (start, shared))
    }

    fn split_at(&mut self, sector: u64) {
        if let Some((start, shared)) = self.shared_before(sector)
            && start + shared.sectors > sector
        {
            let sectors = sector - start;
            self.set_shared(start, Some(SharedRun { sectors, ..shared }));
            self.set_shared(
                sector,
                Some(SharedRun { sectors: shared.sectors - sectors, ..shared }),
            );
        }
    }

    fn join_at(&mut self, sector: u64) {
        if let Some(&right) = self.shared.get(&sector)
            && let Some((start, left)) = self.shared_before(sector)
            && (start + left.sectors, left.extra) == (sector, right.extra)
            && left.sectors + right.sectors <= u32::MAX.into()
        {
            self.set_shared(sector, None);
            self.set_shared(
                start,
                Some(SharedRun { sectors: left.sectors + right.sectors, ..left }),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn counts_as_one_counter_for_each_sector_would(
            steps in prop::collection::vec((any::<bool>(), 0..40_u64, 1..24_u64), 1..60),
        ) {
            let (mut catalogue, mut counts) = (Catalogue::new("tank"), [0_u64; 64]);
            let sectors = |run: Run| run.start.0 as usize..run.end().0 as usize;
            for (is_sharing, start, len) in steps {
                let whole = run(start, len);
                if is_sharing {
                    catalogue.share(&[whole]);
                    sectors(whole).for_each(|at| counts[at] += 1);
                } else {
                    let freed = catalogue.unshare(&[whole]).into_iter().flat_map(sectors);
                    prop_assert!(freed.eq(sectors(whole).filter(|&at| counts[at] == 0)));
                    sectors(whole).for_each(|at| counts[at] = counts[at].saturating_sub(1));
                }
                let mut listed = [0; 64];
                catalogue.shared_runs().for_each(|(run, extra)| listed[sectors(run)].fill(extra));
                prop_assert_eq!(listed, counts);
                let stretches = counts.chunk_by(|a, b| a == b).filter(|same| same[0] > 0);
                prop_assert_eq!(catalogue.shared_runs().count(), stretches.count());
            }
        }
    }
}
