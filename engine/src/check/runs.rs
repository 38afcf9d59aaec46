//! Sets of sectors, kept as sorted ranges.

use std::ops::Range;

use cenote_pool::Run;

/// Invariant: the ranges are sorted, and neither overlap nor touch.
#[derive(Default, PartialEq, Eq)]
pub struct RunSet(Vec<Range<u64>>);

impl RunSet {
    /// Also says whether any sector was listed twice.
    pub fn new(runs: Vec<Run>) -> (Self, bool) {
        Self::from_ranges(runs.into_iter().map(|run| run.start.0..run.end().0).collect())
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> (Self, bool) {
        Self::from_ranges(sets.into_iter().flat_map(|set| set.0.iter().cloned()).collect())
    }

    fn from_ranges(mut ranges: Vec<Range<u64>>) -> (Self, bool) {
        ranges.sort_unstable_by_key(|range| range.start);
        let mut has_overlap = false;
        ranges.dedup_by(|next, range| {
            has_overlap |= next.start < range.end;
            let joins = next.start <= range.end;
            range.end = if joins { range.end.max(next.end) } else { range.end };
            joins
        });
        (Self(ranges), has_overlap)
    }

    pub fn sectors(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for Range { mut start, end } in self.0.iter().cloned() {
            let first = other.0.partition_point(|cut| cut.end <= start);
            for cut in other.0[first..].iter().take_while(|cut| cut.start < end) {
                left.extend((start < cut.start).then_some(start..cut.start));
                start = cut.end;
            }
            left.extend((start < end).then_some(start..end));
        }
        Self(left)
    }
}
