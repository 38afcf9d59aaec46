//! Finds free space to discard, and keeps it from being handed out meanwhile.
//!
//! Only wholly free rows and free extents are discarded. No protected root or reader reaches those,
//! and they feed no parity.

use super::allocator::Allocator;
use super::extents::MemberExtents;
use crate::bitmap::Bitmap;
use crate::format::table::{Column, MAX_EXTENTS};
use crate::layout::Layout;
use crate::units::{DeviceOffset, SECTOR, SectorAddr};

/// Shorter stretches of free rows are left alone in the background: they would be slow to write
/// to again, for little gain.
const MIN_BACKGROUND_ROWS: u64 = 256;
/// Freed space is discarded in the second round after, and so has been free for a whole one.
const RIPE: usize = 2;
/// A position below this is an address. From here on it counts the members' extents.
const FIRST_EXTENT: u64 = 1 << 62;

/// Which free space to discard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discards {
    All,
    /// What was freed before the last two calls of [`crate::Pool::age_freed_space`].
    LongFreed,
}

/// Free space that nobody may take.
pub(crate) enum Parcel {
    Segment(SectorAddr),
    Extent(Column),
}

pub(crate) struct Discard {
    pub parcel: Parcel,
    /// Member, start and bytes.
    pub ranges: Vec<(usize, DeviceOffset, u64)>,
    /// Where to look next.
    pub next: u64,
}

impl Allocator {
    pub fn has_freed_space(&self) -> bool {
        let mut members = self.ledger.extents.members.iter().filter(|at| at.group.is_some());
        members.any(|member| member.freed.iter().any(|extents| extents.ones() > 0))
            || self.spaces.values().any(|space| space.freed_rounds_ago.is_some())
    }

    pub fn age_freed_space(&mut self) {
        for MemberExtents { freed: [just, lately, long], .. } in &mut self.ledger.extents.members {
            lately.runs().for_each(|extents| long.fill(extents, true));
            *lately = std::mem::replace(just, Bitmap::new(long.len()));
        }
        for space in self.spaces.values_mut() {
            space.freed_rounds_ago = space.freed_rounds_ago.map(|rounds| RIPE.min(rounds + 1));
        }
    }

    /// Whether a parcel can be set aside and leave `kept_sectors`.
    pub fn can_discard(&self, kept_sectors: u64) -> bool {
        let room = self.room(Layout::data);
        room.now >= room.spare + kept_sectors
    }

    /// Sets aside the first parcel at or after a position.
    pub fn begin_discard(&mut self, which: Discards, from: u64) -> Option<Discard> {
        self.next_rows(which, from).or_else(|| self.next_extent(which, from))
    }

    fn next_rows(&mut self, which: Discards, mut from: u64) -> Option<Discard> {
        loop {
            let (&base, space) = self.spaces.range(SectorAddr(from)..).next()?;
            from = base.0 + 1;
            let least = match which {
                Discards::All => 1,
                Discards::LongFreed if space.freed_rounds_ago != Some(RIPE) => continue,
                Discards::LongFreed if self.is_being_filled(space) => u64::MAX,
                Discards::LongFreed => MIN_BACKGROUND_ROWS.min(self.ledger.segment_rows / 4),
            };
            let stretches = || space.free_stretches().filter(|rows| rows.end - rows.start >= least);
            let columns = space.segment.columns.iter().filter(|_| !space.is_closed());
            let ranges = columns.flat_map(|&Column { member, start }| {
                stretches().map(move |rows| {
                    (member, start.plus_sectors(rows.start), (rows.end - rows.start) * SECTOR)
                })
            });
            let ranges: Vec<_> = ranges.collect();
            self.edit(base, |space| space.freed_rounds_ago = None);
            if !ranges.is_empty() {
                self.set_held(base, true);
                return Some(Discard { parcel: Parcel::Segment(base), ranges, next: from });
            }
        }
    }

    fn next_extent(&mut self, which: Discards, from: u64) -> Option<Discard> {
        let (extents, from) = (&mut self.ledger.extents, from.saturating_sub(FIRST_EXTENT));
        let (member, extent) = extents.members.iter().enumerate().find_map(|(index, member)| {
            let rest = from.saturating_sub(index as u64 * MAX_EXTENTS).min(MAX_EXTENTS)..u64::MAX;
            let found = match which {
                Discards::All => member.taken.find(rest, false),
                Discards::LongFreed => member.freed[RIPE].find(rest, true),
            };
            // An understudy's extents look free, since they are booked to the member it replaces.
            member.group.and(Some((index, found?)))
        })?;
        let column = extents.column(member, extent);
        extents.set_taken(&column, true);
        extents.recount();
        Some(Discard {
            parcel: Parcel::Extent(column),
            ranges: vec![(member, column.start, self.ledger.segment_rows * SECTOR)],
            next: FIRST_EXTENT + member as u64 * MAX_EXTENTS + extent + 1,
        })
    }

    pub fn end_discard(&mut self, parcel: Parcel) {
        match parcel {
            Parcel::Segment(base) => self.set_held(base, false),
            Parcel::Extent(column) => {
                self.ledger.extents.set_taken(&column, false);
                self.ledger.extents.recount();
            }
        }
    }
}
