//! The state of each sector of one segment.

use std::ops::Range;
use std::sync::Arc;

use super::bitmap::Bitmap;
use crate::format::table::Segment;
use crate::units::Run;

pub(super) struct SegmentSpace {
    pub segment: Arc<Segment>,
    pub group: usize,
    /// Sectors that are live or in limbo.
    busy: Bitmap,
    /// Absent when empty, as it is in all but the few segments being changed.
    limbo: Option<Bitmap>,
    free_rows: u64,
    /// Where the search for free rows resumes.
    next_row: u64,
}

impl SegmentSpace {
    pub fn new(segment: Arc<Segment>, group: usize) -> Self {
        let busy = Bitmap::new(segment.run().sectors.into());
        Self { free_rows: segment.rows.into(), segment, group, busy, limbo: None, next_row: 0 }
    }

    pub fn free_rows(&self) -> u64 {
        self.free_rows
    }

    pub fn is_empty(&self) -> bool {
        self.busy.ones() == 0
    }

    fn data(&self) -> u64 {
        self.segment.layout.data() as u64
    }

    fn bits(&self, run: Run) -> Range<u64> {
        run.start.0 - self.segment.base.0..run.end().0 - self.segment.base.0
    }

    fn run(&self, bits: Range<u64>) -> Run {
        Run { start: self.segment.base.plus(bits.start), sectors: (bits.end - bits.start) as u32 }
    }

    pub fn busy_sectors(&self, run: Run) -> u64 {
        self.busy.count(self.bits(run))
    }

    pub fn limbo_sectors(&self, run: Run) -> u64 {
        self.limbo.as_ref().map_or(0, |limbo| limbo.count(self.bits(run)))
    }

    /// The first stretch of free rows within `rows`, cut to `most`.
    fn find_free_rows(&self, mut rows: Range<u64>, most: u64) -> Option<Range<u64>> {
        let data = self.data();
        loop {
            let start = self.busy.find(rows.start * data..rows.end * data, false)?.div_ceil(data);
            let limit = rows.end.min(start + most);
            let end =
                self.busy.find(start * data..limit * data, true).map_or(limit, |at| at / data);
            if start < end {
                return Some(start..end);
            }
            rows.start = start + 1;
        }
    }

    fn count_free_rows(&self, mut rows: Range<u64>) -> u64 {
        let mut count = 0;
        while let Some(free) = self.find_free_rows(rows.clone(), u32::MAX.into()) {
            count += free.end - free.start;
            rows.start = free.end;
        }
        count
    }

    pub fn set_busy(&mut self, run: Run, busy: bool) {
        let bits = self.bits(run);
        let rows = bits.start / self.data()..bits.end.div_ceil(self.data());
        self.free_rows -= self.count_free_rows(rows.clone());
        self.busy.fill(bits, busy);
        self.free_rows += self.count_free_rows(rows);
    }

    pub fn set_limbo(&mut self, run: Run, value: bool) {
        let (bits, sectors) = (self.bits(run), self.segment.run().sectors.into());
        self.limbo.get_or_insert_with(|| Bitmap::new(sectors)).fill(bits, value);
    }

    pub fn trim_memory(&mut self) {
        self.limbo.take_if(|limbo| limbo.ones() == 0);
    }

    /// Moves the next free rows, enough for `sectors` if they lie together, into limbo.
    pub fn take_rows(&mut self, sectors: u64) -> Option<Run> {
        let (all, wanted) = (u64::from(self.segment.rows), sectors.div_ceil(self.data()));
        let rows = self
            .find_free_rows(self.next_row..all, wanted)
            .or_else(|| self.find_free_rows(0..all, wanted))?;
        self.next_row = rows.end;
        let run = self.run(rows.start * self.data()..rows.end * self.data());
        self.set_busy(run, true);
        self.set_limbo(run, true);
        Some(run)
    }

    pub fn live_runs(&self) -> Vec<Run> {
        let mut live = self.busy.clone();
        self.limbo.iter().flat_map(Bitmap::runs).for_each(|bits| live.fill(bits, false));
        live.runs().map(|bits| self.run(bits)).collect()
    }
}
