//! A few ranges of addresses that cover any number of runs.

use std::ops::Range;

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use crate::error::Result;
use crate::format::Cursor;
use crate::units::Run;

const MAX_RANGES: usize = 16;

/// Invariant: the ranges are sorted and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Regions(Vec<Range<u64>>);

impl Regions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, run: Run) {
        self.add_range(run.start.0..run.end().0);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|range| self.add_range(range.clone()));
    }

    /// With too many ranges, the two nearest each other become one.
    fn add_range(&mut self, range: Range<u64>) {
        let ranges = &mut self.0;
        ranges.insert(ranges.partition_point(|known| known.start < range.start), range);
        ranges.dedup_by(|next, range| {
            let touches = next.start <= range.end;
            if touches {
                range.end = range.end.max(next.end);
            }
            touches
        });
        let nearest = (1..ranges.len()).min_by_key(|&at| ranges[at].start - ranges[at - 1].end);
        if let Some(at) = nearest.filter(|_| ranges.len() > MAX_RANGES) {
            ranges[at - 1].end = ranges.remove(at).end;
        }
    }

    pub fn overlaps(&self, run: Run) -> bool {
        self.0.iter().any(|range| range.start < run.end().0 && run.start.0 < range.end)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.0.len() as u8);
        for range in &self.0 {
            out.extend_from_slice([U64::new(range.start), U64::new(range.end)].as_bytes());
        }
    }

    pub fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let (count, mut regions) = (*cursor.take::<u8>()?, Self::default());
        for [start, end] in cursor.take_many::<[U64; 2]>(count.into())? {
            cursor.require(start < end)?;
            regions.add_range(start.get()..end.get());
        }
        Ok(regions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::SectorAddr;

    #[test]
    fn covers_every_run_and_nothing_below_the_lowest() {
        let (mut random, mut regions) = (fastrand::Rng::with_seed(5), Regions::default());
        let run = |start| Run { start: SectorAddr(start), sectors: 3 };
        let starts: Vec<_> = (0..200).map(|_| random.u64(10..100_000)).collect();
        starts.iter().for_each(|&start| regions.add(run(start)));
        assert_eq!(regions.0.len(), MAX_RANGES);
        assert!(starts.iter().all(|&start| regions.overlaps(run(start))));
        assert!(!regions.overlaps(run(starts.iter().min().unwrap() - 3)));
    }
}
