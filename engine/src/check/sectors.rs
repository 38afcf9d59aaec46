//! A count for every sector, kept as the addresses where the count changes.

use cenote_pool::Run;

#[derive(Clone, Default)]
pub struct Sectors {
    /// An address, and by how much the count rises there.
    steps: Vec<(u64, i64)>,
}

impl Sectors {
    pub fn add(&mut self, runs: &[Run], times: i64) {
        self.extend(runs.iter().flat_map(|run| [(run.start.0, times), (run.end().0, -times)]));
    }

    pub fn add_all(&mut self, other: &Self, times: i64) {
        self.extend(other.steps.iter().map(|&(at, rise)| (at, rise * times)));
    }

    /// Settles before it grows, so that adjacent runs take no memory.
    fn extend(&mut self, steps: impl Iterator<Item = (u64, i64)>) {
        for step in steps {
            if self.steps.len() == self.steps.capacity() {
                self.settle();
                self.steps.reserve(self.steps.len());
            }
            self.steps.push(step);
        }
    }

    fn settle(&mut self) {
        self.steps.sort_unstable_by_key(|step| step.0);
        self.steps.dedup_by(|next, step| {
            step.1 += if next.0 == step.0 { next.1 } else { 0 };
            next.0 == step.0
        });
        self.steps.retain(|step| step.1 != 0);
    }

    pub fn plus(&self, other: &Self, times: i64) -> Self {
        let mut sum = self.clone();
        sum.add_all(other, times);
        sum
    }

    pub fn is_zero(&mut self) -> bool {
        self.settle();
        self.steps.is_empty()
    }

    /// Counts once each sector whose count is above `least`, which is not negative.
    pub fn above(mut self, least: i64) -> Self {
        self.settle();
        let mut count = 0;
        self.steps.retain_mut(|(_, rise)| {
            let was_above = count > least;
            count += *rise;
            *rise = i64::from(count > least) - i64::from(was_above);
            *rise != 0
        });
        self
    }

    /// How many sectors have a count above `least`.
    pub fn count_above(self, least: i64) -> u64 {
        self.above(least).steps.as_chunks().0.iter().map(|[start, end]| end.0 - start.0).sum()
    }
}

#[cfg(test)]
mod tests {
    use cenote_pool::SectorAddr;

    use super::*;

    #[test]
    fn counts_overlaps_and_cancels_however_runs_are_cut() {
        let run = |start, sectors| Run { start: SectorAddr(start), sectors };
        let (mut whole, mut pieces) = (Sectors::default(), Sectors::default());
        whole.add(&[run(10, 100), run(50, 10), run(55, 100)], 1);
        assert_eq!([0, 1, 2, 3].map(|least| whole.clone().count_above(least)), [145, 60, 5, 0]);
        (10..155).rev().for_each(|start| pieces.add(&[run(start, 1)], 1));
        assert!(!whole.plus(&pieces, -1).is_zero() && whole.above(0).plus(&pieces, -1).is_zero());
    }
}
