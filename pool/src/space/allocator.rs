//! Hands out free rows, and moves sectors between free, limbo and live.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::extents::Extents;
use super::segment_space::SegmentSpace;
use crate::error::{Error, Result};
use crate::format::space::SpaceChange;
use crate::format::table::{Segment, Table};
use crate::layout::Layout;
use crate::segments::SegmentMap;
use crate::units::{Run, SECTOR, SectorAddr};

/// Streams of writes that are kept apart while there is room, so that data stays contiguous and
/// the two copies of metadata do not fail together. Any lane may use any segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Data,
    Metadata,
    MetadataCopy,
}

struct Group {
    layout: Layout,
    /// Rows in segments that are cut or still to be cut.
    capacity_rows: u64,
    /// Free rows in the segments that are cut.
    free_rows: u64,
    /// The segment each lane is filling.
    current: [Option<SectorAddr>; 3],
}

pub(crate) struct Allocator {
    map: Arc<SegmentMap>,
    spaces: BTreeMap<SectorAddr, SegmentSpace>,
    extents: Extents,
    groups: Vec<Group>,
    segment_rows: u32,
    next_address: SectorAddr,
    /// Counts segments cut and returned, so that a commit can tell whether its table is current.
    changes: u64,
    /// Segments that have had sectors leave limbo since they were last tidied.
    touched: Vec<SectorAddr>,
    /// The group that metadata last went to.
    metadata_group: usize,
}

impl Allocator {
    /// Starts with every sector free.
    pub fn new(table: &Table, map: Arc<SegmentMap>) -> Self {
        let group = |&layout| Group { layout, capacity_rows: 0, free_rows: 0, current: [None; 3] };
        let mut allocator = Self {
            map,
            spaces: BTreeMap::new(),
            extents: Extents::new(table),
            groups: table.groups.iter().map(group).collect(),
            segment_rows: table.extent_sectors,
            next_address: table.next_address,
            changes: 0,
            touched: table.segments.iter().map(|segment| segment.base).collect(),
            metadata_group: 0,
        };
        for segment in &table.segments {
            allocator.insert(segment.clone(), table.members[segment.columns[0].member].group);
        }
        for group in 0..allocator.groups.len() {
            allocator.groups[group].capacity_rows = allocator.free_rows(group);
        }
        allocator
    }

    fn insert(&mut self, segment: Arc<Segment>, group: usize) {
        self.groups[group].free_rows += u64::from(segment.rows);
        self.spaces.insert(segment.base, SegmentSpace::new(segment, group));
    }

    fn free_rows(&self, group: usize) -> u64 {
        let uncut_rows = self.extents.uncut_segments(group) * u64::from(self.segment_rows);
        self.groups[group].free_rows + uncut_rows
    }

    /// Capacity and free space in bytes, counting `columns` of each row.
    pub fn totals(&self, columns: fn(Layout) -> usize) -> (u64, u64) {
        self.groups.iter().enumerate().fold((0, 0), |(capacity, free), (index, group)| {
            let row_bytes = columns(group.layout) as u64 * SECTOR;
            (capacity + group.capacity_rows * row_bytes, free + self.free_rows(index) * row_bytes)
        })
    }

    pub fn segments(&self) -> Vec<Arc<Segment>> {
        self.spaces.values().map(|space| space.segment.clone()).collect()
    }

    pub fn next_address(&self) -> SectorAddr {
        self.next_address
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    fn publish(&mut self) {
        self.changes += 1;
        self.map.publish(self.segments());
    }

    /// Moves consecutive free rows into limbo: enough for `sectors`, or fewer.
    pub fn take_rows(&mut self, lane: Lane, sectors: u64) -> Result<(Arc<Segment>, Run)> {
        let group = self.choose_group(lane).ok_or(Error::NoSpace)?;
        let has_room =
            |base: &SectorAddr| self.spaces.get(base).is_some_and(|at| at.free_rows() > 0);
        let base = match self.groups[group].current[lane as usize].filter(has_room) {
            Some(base) => base,
            None => self.choose_segment(group).ok_or(Error::NoSpace)?,
        };
        self.groups[group].current[lane as usize] = Some(base);
        let taken = self.edit(Run { start: base, sectors: 1 }, |space| {
            space.take_rows(sectors).map(|run| (space.segment.clone(), run))
        });
        taken?.ok_or(Error::NoSpace)
    }

    /// Data goes to the emptiest group, which spreads it. Metadata stays in one group until that
    /// is full, and its second copy goes to another.
    fn choose_group(&mut self, lane: Lane) -> Option<usize> {
        let with_room = (0..self.groups.len()).filter(|&group| self.free_rows(group) > 0);
        let chosen = with_room.max_by_key(|&group| {
            let preferred = match lane {
                Lane::Data => true,
                Lane::Metadata => group == self.metadata_group,
                Lane::MetadataCopy => group != self.metadata_group,
            };
            let share = (u128::from(self.free_rows(group)) << 32)
                / u128::from(self.groups[group].capacity_rows);
            (preferred, share)
        })?;
        if lane == Lane::Metadata {
            self.metadata_group = chosen;
        }
        Some(chosen)
    }

    /// A roomy segment that no lane is filling, else a new one, else whichever has most room.
    fn choose_segment(&mut self, group: usize) -> Option<SectorAddr> {
        let current = self.groups[group].current;
        let is_roomy = |space: &SegmentSpace| {
            space.free_rows() * 2 >= self.segment_rows.into()
                && !current.contains(&Some(space.segment.base))
        };
        let candidates = self.spaces.values().filter(|at| at.group == group && at.free_rows() > 0);
        let best = candidates.map(|at| (is_roomy(at), at.free_rows(), at.segment.base)).max();
        match best {
            Some((true, _, base)) => Some(base),
            _ => self.cut_segment(group).or(best.map(|best| best.2)),
        }
    }

    fn cut_segment(&mut self, group: usize) -> Option<SectorAddr> {
        let (base, layout) = (self.next_address, self.groups[group].layout);
        let columns = self.extents.cut(group)?;
        let segment = Segment { base, rows: self.segment_rows, layout, columns };
        // The gap keeps runs of different segments from ever being joined into one.
        self.next_address = segment.run().end().plus(1);
        self.insert(Arc::new(segment), group);
        self.publish();
        Some(base)
    }

    /// Gives empty segments back to their devices. No protected root reaches a free sector, so
    /// the extents may be reused at once.
    pub fn tidy(&mut self) {
        let before = self.spaces.len();
        for base in std::mem::take(&mut self.touched) {
            let Some(space) = self.spaces.get_mut(&base) else { continue };
            space.trim_memory();
            let group = &mut self.groups[space.group];
            if space.is_empty() && !group.current.contains(&Some(base)) {
                group.free_rows -= space.free_rows();
                self.extents.set_taken(space.group, &space.segment.columns, false);
                self.spaces.remove(&base);
            }
        }
        if self.spaces.len() != before {
            self.publish();
        }
    }

    fn edit<T>(&mut self, run: Run, change: impl FnOnce(&mut SegmentSpace) -> T) -> Result<T> {
        let space = self.spaces.range_mut(..=run.start).next_back().map(|(_, space)| space);
        let space = space.filter(|space| run.end() <= space.segment.run().end());
        let space = space.ok_or(Error::Malformed("address"))?;
        self.groups[space.group].free_rows -= space.free_rows();
        let result = change(space);
        self.groups[space.group].free_rows += space.free_rows();
        Ok(result)
    }

    fn leave_limbo(&mut self, run: Run, live: bool) {
        let base = self.edit(run, |space| {
            assert_eq!(space.limbo_sectors(run), run.sectors.into(), "{run:?} is not in limbo");
            space.set_limbo(run, false);
            if !live {
                space.set_busy(run, false);
            }
            space.segment.base
        });
        let base = base.expect("a segment with sectors in limbo is never returned");
        if self.touched.last() != Some(&base) {
            self.touched.push(base);
        }
    }

    /// From limbo to live.
    pub fn adopt(&mut self, run: Run) {
        self.leave_limbo(run, true);
    }

    /// From limbo to free.
    pub fn release(&mut self, run: Run) {
        self.leave_limbo(run, false);
    }

    /// From live to limbo. The run comes from a stored pointer, so it is not trusted.
    pub fn retire(&mut self, run: Run) -> Result<()> {
        self.enter_limbo(run, run.sectors.into())
    }

    /// From free to limbo, for the space log's own records at import.
    pub fn hold(&mut self, run: Run) -> Result<()> {
        self.enter_limbo(run, 0)
    }

    fn enter_limbo(&mut self, run: Run, expected_busy: u64) -> Result<()> {
        self.edit(run, |space| {
            if space.busy_sectors(run) != expected_busy || space.limbo_sectors(run) != 0 {
                return Err(Error::Malformed("record of free space"));
            }
            space.set_busy(run, true);
            space.set_limbo(run, true);
            Ok(())
        })?
    }

    /// Applies a change from the space log. One about a segment since returned is moot.
    pub fn replay(&mut self, change: SpaceChange) {
        self.edit(change.run, |space| space.set_busy(change.run, change.live)).ok();
    }

    pub fn is_busy(&mut self, address: SectorAddr) -> bool {
        let run = Run { start: address, sectors: 1 };
        self.edit(run, |space| space.busy_sectors(run) > 0).unwrap_or(true)
    }

    pub fn is_live(&mut self, address: SectorAddr) -> bool {
        let run = Run { start: address, sectors: 1 };
        self.edit(run, |space| space.busy_sectors(run) > space.limbo_sectors(run)).unwrap_or(false)
    }

    /// The first segment at or after `from`, whole, and its live runs.
    pub fn live_runs(&self, from: SectorAddr) -> Option<(Run, Vec<Run>)> {
        let (_, space) = self.spaces.range(from..).next()?;
        Some((space.segment.run(), space.live_runs()))
    }
}
