//! Cuts segments, hands out their free rows, and gives empty ones back.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::ledger::{Ledger, Room};
use super::segment_space::SegmentSpace;
use crate::error::{Error, Result};
use crate::format::member::Role;
use crate::format::table::{Segment, Table};
use crate::layout::Layout;
use crate::members::Roster;
use crate::segments::SegmentMap;
use crate::units::{Run, SectorAddr};

/// Streams of writes that are kept apart while there is room, so that data stays contiguous and
/// the two copies of metadata do not fail together. Any lane may use any segment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Data,
    Metadata,
    MetadataCopy,
    /// Sectors on the move, and the group that they go to while it has room.
    Moved(usize),
}

pub(crate) struct Allocator {
    pub(super) map: Arc<RwLock<SegmentMap>>,
    pub(super) spaces: BTreeMap<SectorAddr, SegmentSpace>,
    pub(super) ledger: Ledger,
    /// The segment that each lane is filling in each group.
    current: BTreeMap<(usize, Lane), SectorAddr>,
    next_address: SectorAddr,
    /// Counts segments cut and returned, so that a commit can tell whether its table is current.
    changes: u64,
    /// Segments that have had sectors leave limbo since they were last tidied.
    pub(super) touched: Vec<SectorAddr>,
    /// The group that metadata last went to.
    metadata_group: usize,
}

impl Allocator {
    /// Starts with every sector free.
    pub fn new(table: &Table, roster: &Roster, map: Arc<RwLock<SegmentMap>>) -> Self {
        let ledger = Ledger { segment_rows: table.extent_sectors.into(), ..Ledger::default() };
        let mut allocator = Self {
            map,
            spaces: BTreeMap::new(),
            ledger: ledger.for_roster(roster, std::iter::empty()),
            current: BTreeMap::new(),
            next_address: table.next_address,
            changes: 0,
            touched: table.segments.iter().map(|segment| segment.base).collect(),
            metadata_group: 0,
        };
        for segment in &table.segments {
            let group = table.members[segment.columns[0].member].group().unwrap_or_default();
            for column in &segment.columns {
                allocator.ledger.extents.set_taken(column, true);
            }
            allocator.spaces.insert(segment.base, SegmentSpace::new(segment.clone(), group));
        }
        allocator.adopt_roster(roster);
        allocator
    }

    /// Closes the segments that have to move under a roster, and opens the others. A mirror that
    /// has gained or lost a side has that column added to or dropped from each of its segments.
    pub fn adopt_roster(&mut self, roster: &Roster) {
        let mut extents = self.ledger.extents.for_roster(roster, self.ledger.segment_rows as u32);
        let mut map = self.map.write();
        for space in self.spaces.values_mut() {
            let (group, entry) = (space.group, roster.groups[space.group]);
            if entry.layouts().all(|layout| layout != space.segment.layout) {
                let mut columns = space.segment.columns.clone();
                columns.retain(|column| roster.members[column.member].role != Role::Gone);
                for (index, member) in roster.members.iter().enumerate() {
                    if member.group() == Some(group) && columns.iter().all(|at| at.member != index)
                    {
                        columns.extend(extents.take_any(index));
                    }
                }
                assert_eq!(columns.len(), entry.layout.width(), "a mirror uses all its members");
                space.segment =
                    Arc::new(Segment { layout: entry.layout, columns, ..*space.segment });
            }
            space.is_misplaced = roster.is_misplaced(&space.segment, group);
            space.is_verified = false;
            map.segments.insert(space.segment.base, space.segment.clone());
        }
        self.ledger.extents = extents;
        self.ledger = self.ledger.for_roster(roster, self.spaces.values());
    }

    /// The room there would be under a roster that adds and drops no columns.
    pub fn room_under(&self, roster: &Roster) -> Room {
        self.ledger.for_roster(roster, self.spaces.values()).room(Layout::data)
    }

    pub fn room(&self, columns: fn(Layout) -> usize) -> Room {
        self.ledger.room(columns)
    }

    pub fn taken_extents(&self, member: usize) -> u64 {
        self.ledger.extents.members.get(member).map_or(0, |member| member.taken.ones())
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

    /// Moves consecutive free rows into limbo: enough for `sectors`, or fewer. The caller says when
    /// they are [written](Self::note_written).
    pub fn take_rows(&mut self, lane: Lane, sectors: u64) -> Result<(Arc<Segment>, Run)> {
        let group = self.choose_group(lane).ok_or(Error::NoSpace)?;
        let has_room = |base: &&SectorAddr| self.spaces.get(base).is_some_and(|at| at.has_room());
        let base = match self.current.get(&(group, lane)).filter(has_room) {
            Some(&base) => base,
            None => self.choose_segment(group, lane).ok_or(Error::NoSpace)?,
        };
        self.current.insert((group, lane), base);
        let taken = self.edit(base, |space| {
            space.writers += 1;
            space.take_rows(sectors).map(|run| (space.segment.clone(), run))
        });
        let (segment, run) = taken.expect("the segment has room");
        if let Lane::Moved(_) = lane {
            let taken = sectors.min(run.sectors.into());
            self.ledger.owed_sectors = self.ledger.owed_sectors.saturating_sub(taken);
        }
        Ok((segment, run))
    }

    pub fn note_written(&mut self, segment: &Segment) {
        self.edit(segment.base, |space| space.writers -= 1);
    }

    /// Data goes to the emptiest group, which spreads it. Metadata stays in one group until that
    /// is full, and its second copy goes to another.
    fn choose_group(&mut self, lane: Lane) -> Option<usize> {
        let ledger = &self.ledger;
        let with_room = (0..ledger.groups.len()).filter(|&group| ledger.free_rows(group) > 0);
        let chosen = with_room.max_by_key(|&group| {
            let preferred = match lane {
                Lane::Data => true,
                Lane::Metadata => group == self.metadata_group,
                Lane::MetadataCopy => group != self.metadata_group,
                Lane::Moved(home) => home == group,
            };
            (preferred, ledger.share(group, ledger.free_rows(group)))
        })?;
        if lane == Lane::Metadata {
            self.metadata_group = chosen;
        }
        Some(chosen)
    }

    pub(super) fn is_being_filled(&self, space: &SegmentSpace) -> bool {
        self.current.values().any(|&base| base == space.segment.base)
    }

    /// A roomy segment that no lane is filling, else a new one, else whichever has most room. A
    /// move takes a new one if it can, which lies on the emptiest members.
    fn choose_segment(&mut self, group: usize, lane: Lane) -> Option<SectorAddr> {
        let is_roomy = |space: &SegmentSpace| {
            space.free_rows() * 2 >= self.ledger.segment_rows
                && !matches!(lane, Lane::Moved(_))
                && !self.is_being_filled(space)
        };
        let candidates = self.spaces.values().filter(|at| at.group == group && at.has_room());
        let best = candidates.map(|at| (is_roomy(at), at.free_rows(), at.segment.base)).max();
        match best {
            Some((true, _, base)) => Some(base),
            _ => self.cut_segment(group).or(best.map(|best| best.2)),
        }
    }

    fn cut_segment(&mut self, group: usize) -> Option<SectorAddr> {
        let (base, layout) = (self.next_address, self.ledger.groups[group].layout);
        let (columns, rows) = (self.ledger.extents.cut(group)?, self.ledger.segment_rows as u32);
        let segment = Arc::new(Segment { base, rows, layout, columns });
        // The gap keeps runs of different segments from ever being joined into one.
        self.next_address = segment.run().end().plus(1);
        let space = SegmentSpace::new(segment.clone(), group);
        self.ledger.count_segment(&space, false, true);
        self.ledger.extents.recount();
        self.spaces.insert(base, space);
        self.map.write().segments.insert(base, segment);
        self.changes += 1;
        Some(base)
    }

    /// Forgets a segment, whose extents stay taken. The caller takes it off the map.
    pub(super) fn remove(&mut self, base: SectorAddr) -> SegmentSpace {
        let space = self.spaces.remove(&base).expect("a known segment");
        self.ledger.count_segment(&space, space.is_closed(), false);
        self.changes += 1;
        space
    }

    pub fn give_back(&mut self, segment: &Segment) {
        self.ledger.extents.give_back(&segment.columns);
        self.ledger.extents.recount();
    }

    /// Forgets forwards that lead to nothing, and gives empty segments back to their devices. No
    /// protected root reaches a free sector, so the extents may be reused at once.
    pub fn tidy(&mut self) {
        for base in std::mem::take(&mut self.touched) {
            let Some(space) = self.spaces.get_mut(&base) else { continue };
            space.trim_memory();
            for (dead, _) in space.guests.extract_if(.., |_, guest| guest.held.ones() == 0) {
                self.map.write().forwards.remove(&dead);
            }
            let space = &self.spaces[&base];
            let is_wanted = space.is_held || (self.is_being_filled(space) && !space.is_misplaced);
            if space.busy.ones() == 0 && !is_wanted {
                let space = self.remove(base);
                self.map.write().segments.remove(&base);
                self.give_back(&space.segment);
            }
        }
    }

    /// Changes the sectors of a segment.
    pub(super) fn edit<T>(
        &mut self,
        base: SectorAddr,
        change: impl FnOnce(&mut SegmentSpace) -> T,
    ) -> T {
        let space = self.spaces.get_mut(&base).expect("a known segment");
        self.ledger.count_sectors(space, space.is_closed(), false);
        let result = change(space);
        self.ledger.count_sectors(space, space.is_closed(), true);
        result
    }

    /// Closes a segment for a move or a discard, or ends that.
    pub(super) fn set_held(&mut self, base: SectorAddr, is_held: bool) {
        let space = self.spaces.get_mut(&base).expect("a held segment is not given back");
        self.ledger.count_segment(space, space.is_closed(), false);
        space.is_held = is_held;
        self.ledger.count_segment(space, space.is_closed(), true);
        self.ledger.extents.recount();
        self.touched.push(base);
    }
}
