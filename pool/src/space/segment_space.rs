//! The state of each sector of one segment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::bitmap::Bitmap;
use crate::format::forward::Forward;
use crate::format::table::Segment;
use crate::units::{Run, SectorAddr};

/// Sectors that were moved here, and are known by their old addresses.
pub(super) struct Guest {
    pub forward: Arc<Forward>,
    /// By rank, those that are still in use. The others may have been handed out again.
    pub held: Bitmap,
}

impl Guest {
    pub fn held_runs(&self) -> impl Iterator<Item = Run> {
        self.held.runs().map(|ranks| Run::within(self.forward.target, ranks))
    }
}

/// Consecutive sectors in use.
#[derive(Clone, Copy)]
pub(crate) struct Tenancy {
    /// The base of the segment or forward whose addresses they have.
    pub range: SectorAddr,
    /// As pointers know them.
    pub named: Run,
    /// In the own addresses of the segment that holds them.
    pub held: Run,
}

impl Tenancy {
    pub fn split_off_front(&mut self, sectors: u32) -> Self {
        let (named, held) =
            (self.named.split_off_front(sectors), self.held.split_off_front(sectors));
        Self { range: self.range, named, held }
    }
}

pub(super) struct SegmentSpace {
    pub segment: Arc<Segment>,
    pub group: usize,
    /// Sectors that are live or in limbo, its guests' among them.
    pub busy: Bitmap,
    /// Absent when empty, as it is in all but the few segments being changed.
    limbo: Option<Bitmap>,
    /// By the base of their forwards.
    pub guests: BTreeMap<SectorAddr, Guest>,
    free_rows: u64,
    /// Where the search for free rows resumes.
    next_row: u64,
    /// How many stretches of rows have been handed out and not yet written.
    pub writers: u32,
    pub is_misplaced: bool,
    /// By a move or a discard.
    pub is_held: bool,
    /// Since the members last changed, a walk has found that all its records match their sums.
    pub is_verified: bool,
    /// When sectors were last freed, unless it has been discarded since.
    pub freed_rounds_ago: Option<usize>,
}

impl SegmentSpace {
    pub fn new(segment: Arc<Segment>, group: usize) -> Self {
        Self {
            busy: Bitmap::new(segment.run().sectors.into()),
            free_rows: segment.rows.into(),
            segment,
            group,
            limbo: None,
            guests: BTreeMap::new(),
            next_row: 0,
            writers: 0,
            is_misplaced: false,
            is_held: false,
            is_verified: false,
            freed_rounds_ago: None,
        }
    }

    pub fn free_rows(&self) -> u64 {
        self.free_rows
    }

    pub fn stranded_sectors(&self) -> u64 {
        self.busy.zeros() - self.free_rows * self.data()
    }

    pub fn is_closed(&self) -> bool {
        self.is_misplaced || self.is_held
    }

    pub fn has_room(&self) -> bool {
        self.free_rows > 0 && !self.is_closed()
    }

    fn data(&self) -> u64 {
        self.segment.layout.data() as u64
    }

    fn bits(&self, run: Run) -> Range<u64> {
        run.start.0 - self.segment.base.0..run.end().0 - self.segment.base.0
    }

    fn run(&self, bits: Range<u64>) -> Run {
        Run::within(self.segment.base, bits)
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

    fn free_stretches_in(&self, mut rows: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            self.find_free_rows(rows.clone(), u32::MAX.into()).inspect(|free| rows.start = free.end)
        })
    }

    pub fn free_stretches(&self) -> impl Iterator<Item = Range<u64>> {
        self.free_stretches_in(0..self.segment.rows.into())
    }

    fn count_free_rows(&self, rows: Range<u64>) -> u64 {
        self.free_stretches_in(rows).map(|free| free.end - free.start).sum()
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

    /// How many sectors of a run are in use by way of a forward.
    pub fn held_by(&self, forward: &Forward, run: Run) -> u64 {
        self.guests.get(&forward.base).map_or(0, |guest| guest.held.count(ranks(forward, run)))
    }

    pub fn set_held_by(&mut self, forward: Option<&Forward>, run: Run, value: bool) {
        if let Some(guest) = forward.and_then(|forward| self.guests.get_mut(&forward.base)) {
            guest.held.fill(ranks(&guest.forward, run), value);
        }
    }

    /// The stretches of a run that are busy, and those in limbo, counted from its start.
    pub fn states(
        &self,
        run: Run,
    ) -> (impl Iterator<Item = Range<u64>>, impl Iterator<Item = Range<u64>>) {
        let Range { start, end } = self.bits(run);
        let shift = move |bits: Range<u64>| bits.start - start..bits.end - start;
        let limbo = self.limbo.iter().flat_map(move |limbo| limbo.runs_within(start..end));
        (self.busy.runs_within(start..end).map(shift), limbo.map(shift))
    }

    /// What is in use, or only what is live, under the segment's own addresses.
    pub fn own_runs(&self, only_live: bool) -> Vec<Tenancy> {
        let mut own = self.busy.clone();
        let guests = self.guests.values().flat_map(Guest::held_runs).map(|run| self.bits(run));
        let limbo = self.limbo.iter().filter(|_| only_live).flat_map(Bitmap::runs);
        guests.chain(limbo).for_each(|bits| own.fill(bits, false));
        let runs = own.runs().map(|bits| self.run(bits));
        runs.map(|run| Tenancy { range: self.segment.base, named: run, held: run }).collect()
    }

    /// The same for one guest.
    pub fn guest_runs(&self, guest: &Guest, only_live: bool) -> Vec<Tenancy> {
        let (forward, mut held) = (&guest.forward, guest.held.clone());
        if only_live {
            self.states(forward.targets()).1.for_each(|ranks| held.fill(ranks, false));
        }
        let (mut tenancies, mut rank) = (Vec::new(), 0);
        for present in forward.present.runs() {
            let (first, shift) = (rank, present.start - rank);
            rank += present.end - present.start;
            tenancies.extend(held.runs_within(first..rank).map(|ranks| Tenancy {
                range: forward.base,
                named: Run::within(forward.base.plus(shift), ranks.clone()),
                held: Run::within(forward.target, ranks),
            }));
        }
        tenancies
    }
}

/// The ranks of some of a forward's targets.
fn ranks(forward: &Forward, targets: Run) -> Range<u64> {
    targets.start.0 - forward.target.0..targets.end().0 - forward.target.0
}
