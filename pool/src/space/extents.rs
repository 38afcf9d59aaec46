//! The parts of each device that no segment has taken.

use std::cmp::Reverse;

use crate::bitmap::Bitmap;
use crate::format::table::Column;
use crate::members::Roster;
use crate::units::{DeviceOffset, SECTOR};

#[derive(Clone)]
pub(super) struct MemberExtents {
    /// `None` if no segment may be cut from it.
    pub group: Option<usize>,
    start: DeviceOffset,
    pub taken: Bitmap,
    /// How many belong to open segments. The others that are taken are on their way back.
    open: u64,
    /// Free extents that were given back in this round of discards, in the last, and before that.
    pub freed: [Bitmap; 3],
}

impl MemberExtents {
    fn free(&self) -> u64 {
        self.taken.zeros()
    }

    /// What is free once the closed segments have gone.
    fn free_later(&self) -> u64 {
        self.taken.len() - self.open
    }
}

/// How many more segments a group can give.
#[derive(Clone, Copy, Default)]
pub(super) struct Uncut {
    pub now: u64,
    /// Once its closed segments have gone.
    pub later: u64,
    /// If it were empty.
    pub ever: u64,
}

#[derive(Clone, Default)]
pub(super) struct Extents {
    extent_bytes: u64,
    widths: Vec<usize>,
    pub members: Vec<MemberExtents>,
    pub uncut: Vec<Uncut>,
}

/// A member gives at most one column to a segment. So if the `n` emptiest give one to every
/// segment, the others must supply the remaining columns; the tightest `n` is the answer.
fn most_segments(rooms: impl Iterator<Item = u64>, width: usize) -> u64 {
    let mut rooms: Vec<u64> = rooms.collect();
    rooms.sort_unstable_by_key(|&room| Reverse(room));
    let bound = |n: usize| rooms.iter().skip(n).sum::<u64>() / (width - n) as u64;
    (0..width).map(bound).min().unwrap_or(0)
}

impl Extents {
    /// The same extents taken, on the members of another roster. None counts as open yet.
    pub fn for_roster(&self, roster: &Roster, extent_sectors: u32) -> Self {
        let members = roster.members.iter().enumerate().map(|(index, member)| {
            let carried = |old: Option<&Bitmap>| {
                let mut bitmap = old.cloned().unwrap_or_else(|| Bitmap::new(0));
                bitmap.resize(member.geometry.extent_count(extent_sectors).max(bitmap.len()));
                bitmap
            };
            let old = self.members.get(index);
            MemberExtents {
                group: member.group().filter(|_| !member.is_leaving),
                start: member.geometry.extents(),
                taken: carried(old.map(|old| &old.taken)),
                open: 0,
                freed: std::array::from_fn(|age| carried(old.map(|old| &old.freed[age]))),
            }
        });
        Self {
            extent_bytes: u64::from(extent_sectors) * SECTOR,
            widths: roster.groups.iter().map(|group| group.layout.width()).collect(),
            members: members.collect(),
            uncut: vec![Uncut::default(); roster.groups.len()],
        }
    }

    pub fn column(&self, member: usize, extent: u64) -> Column {
        Column {
            member,
            start: DeviceOffset(self.members[member].start.0 + extent * self.extent_bytes),
        }
    }

    /// Returns the extent's number. Like [`Self::set_open`], it must be followed by a recount.
    pub fn set_taken(&mut self, column: &Column, taken: bool) -> u64 {
        let member = &mut self.members[column.member];
        let extent = (column.start.0 - member.start.0) / self.extent_bytes;
        member.taken.fill(extent..extent + 1, taken);
        member.freed.iter_mut().for_each(|freed| freed.fill(extent..extent + 1, false));
        extent
    }

    /// Frees extents that have been written to.
    pub fn give_back(&mut self, columns: &[Column]) {
        for column in columns {
            let extent = self.set_taken(column, false);
            self.members[column.member].freed[0].fill(extent..extent + 1, true);
        }
    }

    pub fn set_open(&mut self, columns: &[Column], is_open: bool) {
        for column in columns {
            let open = &mut self.members[column.member].open;
            *open = if is_open { *open + 1 } else { *open - 1 };
        }
    }

    fn in_group(&self, group: usize) -> impl Iterator<Item = (usize, &MemberExtents)> {
        self.members.iter().enumerate().filter(move |(_, member)| member.group == Some(group))
    }

    pub fn recount(&mut self) {
        for (group, &width) in self.widths.iter().enumerate() {
            let most = |room: fn(&MemberExtents) -> u64| {
                most_segments(self.in_group(group).map(|(_, member)| room(member)), width)
            };
            let uncut = Uncut {
                now: most(MemberExtents::free),
                later: most(MemberExtents::free_later),
                ever: most(|member| member.taken.len()),
            };
            self.uncut[group] = uncut;
        }
    }

    /// Takes a segment's columns from the emptiest members, which wastes none of a group of
    /// mixed sizes. Members that are about to get extents back count as emptier, unless that would
    /// cost room now. Successive segments rotate, to spread parity.
    pub fn cut(&mut self, group: usize) -> Option<Vec<Column>> {
        let (width, left) = (self.widths[group], self.uncut[group].now.checked_sub(1)?);
        let emptiest = |room: fn(&MemberExtents) -> u64| {
            let mut members: Vec<_> = self.in_group(group).filter(|at| at.1.free() > 0).collect();
            members.sort_by_key(|&(index, member)| (Reverse(room(member)), index));
            members[..width].iter().map(|member| member.0).collect::<Vec<_>>()
        };
        let mut chosen = emptiest(MemberExtents::free_later);
        let rooms = self.in_group(group);
        let rooms = rooms.map(|(index, member)| member.free() - u64::from(chosen.contains(&index)));
        if most_segments(rooms, width) < left {
            chosen = emptiest(MemberExtents::free);
        }
        chosen.rotate_left((left + 1) as usize % width);
        chosen.into_iter().map(|member| self.take_any(member)).collect()
    }

    pub fn take_any(&mut self, member: usize) -> Option<Column> {
        let column = self.column(member, self.members[member].taken.find(0..u64::MAX, false)?);
        self.set_taken(&column, true);
        Some(column)
    }

    /// By how many extents the emptiest member outside some columns has more room than the fullest
    /// one among them.
    pub fn imbalance(&self, group: usize, columns: &[Column]) -> u64 {
        let is_used = |index| columns.iter().any(|column| column.member == index);
        let others = self.in_group(group).filter(|&(index, _)| !is_used(index));
        let emptiest = others.map(|(_, member)| member.free_later()).max().unwrap_or(0);
        let fullest = columns.iter().map(|column| self.members[column.member].free_later()).min();
        emptiest.saturating_sub(fullest.unwrap_or(0))
    }
}
