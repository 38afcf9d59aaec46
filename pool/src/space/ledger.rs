//! Running totals of space, so that asking how much is free costs nothing.
//!
//! A segment is *closed* if it has to be moved, or is being moved or discarded. It then takes no
//! writes. So there are two amounts of free space: what can be written now, and what will be left
//! when the closed segments have been emptied into the others and given back.

use super::extents::Extents;
use super::segment_space::SegmentSpace;
use crate::layout::Layout;
use crate::members::Roster;

#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub layout: Layout,
    open_rows: u64,
    /// In open segments.
    free_rows: u64,
    /// In use in closed segments.
    closed_sectors: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub extents: Extents,
    pub groups: Vec<Tally>,
    pub segment_rows: u64,
    /// The most that one segment holds. This much is kept free, so that any can be moved.
    pub spare_sectors: u64,
    pub stranded_sectors: u64,
    /// What the move in progress has yet to take.
    pub owed_sectors: u64,
}

/// Sizes in data sectors, the spare included.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub capacity: u64,
    pub now: u64,
    pub later: u64,
    /// What the closed segments' content is short of fitting by.
    pub deficit: u64,
    pub spare: u64,
    pub stranded: u64,
}

impl Ledger {
    /// Totals the same segments under another roster.
    pub fn for_roster<'a>(
        &self,
        roster: &Roster,
        spaces: impl Iterator<Item = &'a SegmentSpace>,
    ) -> Self {
        let tally = |layout| Tally { layout, open_rows: 0, free_rows: 0, closed_sectors: 0 };
        let mut ledger = Self {
            extents: self.extents.for_roster(roster, self.segment_rows as u32),
            groups: roster.groups.iter().map(|group| tally(group.layout)).collect(),
            spare_sectors: self.segment_rows * roster.row_sectors(),
            stranded_sectors: 0,
            ..*self
        };
        for space in spaces {
            let is_closed = space.is_held || roster.is_misplaced(&space.segment, space.group);
            ledger.count_segment(space, is_closed, true);
        }
        ledger.extents.recount();
        ledger
    }

    /// Adds a segment to the totals, or takes it out. The extents then need a recount.
    pub fn count_segment(&mut self, space: &SegmentSpace, is_closed: bool, is_added: bool) {
        self.count_sectors(space, is_closed, is_added);
        if !is_closed {
            self.extents.set_open(&space.segment.columns, is_added);
            adjust(&mut self.groups[space.group].open_rows, self.segment_rows, is_added);
        }
    }

    /// The part of that which changes when sectors do.
    pub fn count_sectors(&mut self, space: &SegmentSpace, is_closed: bool, is_added: bool) {
        let tally = &mut self.groups[space.group];
        if is_closed {
            adjust(&mut tally.closed_sectors, space.busy.ones(), is_added);
        } else {
            adjust(&mut tally.free_rows, space.free_rows(), is_added);
            adjust(&mut self.stranded_sectors, space.stranded_sectors(), is_added);
        }
    }

    fn capacity_rows(&self, group: usize) -> u64 {
        self.groups[group].open_rows + self.extents.uncut[group].later * self.segment_rows
    }

    pub fn free_rows(&self, group: usize) -> u64 {
        self.groups[group].free_rows + self.extents.uncut[group].now * self.segment_rows
    }

    fn free_rows_later(&self, group: usize) -> u64 {
        self.groups[group].free_rows + self.extents.uncut[group].later * self.segment_rows
    }

    /// Some rows of a group as a fraction of all its rows, in fixed point.
    pub fn share(&self, group: usize, rows: u64) -> u128 {
        (u128::from(rows) << 32) / u128::from(self.capacity_rows(group).max(1))
    }

    /// In open segments.
    pub fn used_rows(&self, group: usize) -> u64 {
        self.groups[group].open_rows - self.groups[group].free_rows
    }

    /// Like [`Self::share`], of the rows that the group would have if its members were used evenly.
    pub fn fullness(&self, group: usize, rows: u64) -> u128 {
        (u128::from(rows) << 32)
            / u128::from((self.extents.uncut[group].ever * self.segment_rows).max(1))
    }

    /// Counts `columns` of each row.
    pub fn room(&self, columns: fn(Layout) -> usize) -> Room {
        let (mut capacity, mut now, mut later, mut closed) = (0, 0, 0, 0);
        for (group, tally) in self.groups.iter().enumerate() {
            let columns = columns(tally.layout) as u64;
            capacity += self.capacity_rows(group) * columns;
            now += self.free_rows(group) * columns;
            later += self.free_rows_later(group) * columns;
            closed += tally.closed_sectors * columns / tally.layout.data() as u64;
        }
        Room {
            capacity,
            now: now.saturating_sub(self.owed_sectors),
            later: later.saturating_sub(closed),
            deficit: closed.saturating_sub(later),
            spare: self.spare_sectors,
            stranded: self.stranded_sectors,
        }
    }
}

fn adjust(total: &mut u64, amount: u64, is_added: bool) {
    *total = if is_added { *total + amount } else { *total - amount };
}
