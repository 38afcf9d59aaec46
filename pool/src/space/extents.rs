//! The parts of each device that no segment has taken.

use super::bitmap::Bitmap;
use crate::format::table::{Column, Table};
use crate::layout::Layout;
use crate::units::{DeviceOffset, SECTOR};

struct MemberExtents {
    group: usize,
    start: DeviceOffset,
    taken: Bitmap,
}

pub(super) struct Extents {
    extent_bytes: u64,
    groups: Vec<Layout>,
    members: Vec<MemberExtents>,
    /// How many more segments each group can give.
    uncut: Vec<u64>,
}

impl Extents {
    pub fn new(table: &Table) -> Self {
        let members = table.members.iter().map(|member| MemberExtents {
            group: member.group,
            start: member.geometry.extents(),
            taken: Bitmap::new(member.geometry.extent_count(table.extent_sectors)),
        });
        let mut extents = Self {
            extent_bytes: u64::from(table.extent_sectors) * SECTOR,
            groups: table.groups.clone(),
            members: members.collect(),
            uncut: vec![0; table.groups.len()],
        };
        let columns = table.segments.iter().flat_map(|segment| &segment.columns);
        columns.for_each(|column| extents.mark(column, true));
        (0..table.groups.len()).for_each(|group| extents.recount(group));
        extents
    }

    pub fn uncut_segments(&self, group: usize) -> u64 {
        self.uncut[group]
    }

    fn mark(&mut self, column: &Column, taken: bool) {
        let member = &mut self.members[column.member];
        let index = (column.start.0 - member.start.0) / self.extent_bytes;
        member.taken.fill(index..index + 1, taken);
    }

    /// The group's members with their free extents, emptiest first.
    fn by_room(&self, group: usize) -> Vec<(u64, usize)> {
        let members = self.members.iter().enumerate().filter(|(_, member)| member.group == group);
        let mut room: Vec<_> =
            members.map(|(index, member)| (member.taken.zeros(), index)).collect();
        room.sort_by_key(|&(free, index)| (std::cmp::Reverse(free), index));
        room
    }

    /// A member gives at most one column to a segment. So if the `n` emptiest give one to every
    /// segment, the others must supply the remaining columns; the tightest `n` is the answer.
    fn recount(&mut self, group: usize) {
        let (room, width) = (self.by_room(group), self.groups[group].width());
        let bound =
            |n: usize| room[n..].iter().map(|room| room.0).sum::<u64>() / (width - n) as u64;
        self.uncut[group] = (0..width).map(bound).min().unwrap_or(0);
    }

    /// Takes a segment's columns from the emptiest members, which wastes none of a group of
    /// mixed sizes. Successive segments rotate, to spread parity.
    pub fn cut(&mut self, group: usize) -> Option<Vec<Column>> {
        let width = self.groups[group].width();
        let column = |&(_, index): &(u64, usize)| {
            let member = &self.members[index];
            let extent = member.taken.find(0..u64::MAX, false)?;
            let start = DeviceOffset(member.start.0 + extent * self.extent_bytes);
            Some(Column { member: index, start })
        };
        let mut columns =
            self.by_room(group)[..width].iter().map(column).collect::<Option<Vec<_>>>()?;
        columns.rotate_left(self.uncut[group] as usize % width);
        self.set_taken(group, &columns, true);
        Some(columns)
    }

    pub fn set_taken(&mut self, group: usize, columns: &[Column], taken: bool) {
        columns.iter().for_each(|column| self.mark(column, taken));
        self.recount(group);
    }
}
