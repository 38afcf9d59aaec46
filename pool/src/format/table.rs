//! The table: the pool's groups and members, and the segments that map virtual addresses to them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use super::member::{GroupEntry, MAX_MEMBER_BYTES, MemberEntry, Role, StoredLayout};
use super::pointer::MAX_ADDRESS;
use super::root::Session;
use crate::error::Result;
use crate::layout::Layout;
use crate::units::{DeviceOffset, Run, SECTOR, SectorAddr};

pub const MAX_MEMBERS: usize = 256;
pub const MAX_EXTENT_SECTORS: u32 = 1 << 20;
pub const MAX_EXTENTS: u64 = 1 << 20;
/// How many past sessions are remembered.
pub const MAX_SESSIONS: usize = 128;

/// A segment's range on one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    pub member: usize,
    pub start: DeviceOffset,
}

/// Sector `base + n` lies in row `n / data` of column `n % data`; parity columns come last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub base: SectorAddr,
    pub rows: u32,
    pub layout: Layout,
    pub columns: Vec<Column>,
}

impl Segment {
    pub fn run(&self) -> Run {
        Run { start: self.base, sectors: self.rows * self.layout.data() as u32 }
    }

    /// The row and column of a sector.
    pub fn locate(&self, address: SectorAddr) -> (u64, usize) {
        let (index, data) = (address.0 - self.base.0, self.layout.data() as u64);
        (index / data, (index % data) as usize)
    }

    pub fn row_start(&self, row: u64) -> SectorAddr {
        self.base.plus(row * self.layout.data() as u64)
    }
}

/// Invariants: segments are sorted, and an unused address follows each before the next one or
/// `next_address`, so runs of two segments never join; each column is a whole extent of its member,
/// used once; a segment's columns are on different members of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub extent_sectors: u32,
    /// Addresses are never reused, so this only grows.
    pub next_address: SectorAddr,
    /// Oldest first.
    pub sessions: Vec<Session>,
    pub groups: Vec<GroupEntry>,
    pub members: Vec<MemberEntry>,
    pub segments: Vec<Arc<Segment>>,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    extent_sectors: U32,
    next_address: U64,
    sessions: U16,
    groups: U16,
    members: U16,
    segments: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredSegment {
    base: U64,
    rows: U32,
    layout: StoredLayout,
    /// Undefined bits are refused.
    flags: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredColumn {
    member: U16,
    start: U64,
}

const _: () = assert!(size_of::<Header>() == 22);
const _: () = assert!(size_of::<StoredSegment>() == 15 && size_of::<StoredColumn>() == 10);

impl Table {
    /// The most bytes a table of this many members and extents encodes to.
    pub fn max_encoded_bytes(members: u64, extents: u64) -> u64 {
        let extent = size_of::<StoredSegment>() + size_of::<StoredColumn>();
        let fixed = size_of::<Header>() + MAX_SESSIONS * size_of::<Session>();
        fixed as u64 + members * MAX_MEMBER_BYTES as u64 + extents * extent as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut stored_indexes, mut members) = (Vec::new(), 0);
        for member in &self.members {
            stored_indexes.push(members);
            members += u16::from(member.role != Role::Gone);
        }
        let header = Header {
            extent_sectors: self.extent_sectors.into(),
            next_address: self.next_address.0.into(),
            sessions: (self.sessions.len() as u16).into(),
            groups: (self.groups.len() as u16).into(),
            members: members.into(),
            segments: (self.segments.len() as u32).into(),
        };
        let mut out = [header.as_bytes(), self.sessions.as_bytes()].concat();
        self.groups.iter().for_each(|group| group.encode(&mut out));
        self.members.iter().for_each(|member| member.encode(&stored_indexes, &mut out));
        for segment in &self.segments {
            let stored = StoredSegment {
                base: segment.base.0.into(),
                rows: segment.rows.into(),
                layout: StoredLayout::new(segment.layout),
                flags: 0,
            };
            out.extend_from_slice(stored.as_bytes());
            for column in &segment.columns {
                let (member, start) = (stored_indexes[column.member].into(), column.start.0.into());
                out.extend_from_slice(StoredColumn { member, start }.as_bytes());
            }
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let cursor = &mut Cursor::new(bytes, "segment table");
        let header = cursor.take::<Header>()?;
        let sessions = cursor.take_many::<Session>(header.sessions.get().into())?.to_vec();
        let table = Self {
            extent_sectors: header.extent_sectors.get(),
            next_address: SectorAddr(header.next_address.get()),
            sessions,
            groups: (0..header.groups.get())
                .map(|_| GroupEntry::decode(cursor))
                .collect::<Result<_>>()?,
            members: (0..header.members.get())
                .map(|_| MemberEntry::decode(cursor))
                .collect::<Result<_>>()?,
            segments: (0..header.segments.get()).map(|_| segment(cursor)).collect::<Result<_>>()?,
        };
        cursor.require(table.members_are_valid() && table.segments_are_valid())?;
        Ok(table)
    }

    fn members_are_valid(&self) -> bool {
        let (mut ids, mut replaced) = (FxHashSet::default(), FxHashSet::default());
        let staying = || self.members.iter().filter(|member| !member.is_leaving);
        let size_of_group = |group| staying().filter(|entry| entry.group() == Some(group)).count();
        (1..=MAX_EXTENT_SECTORS).contains(&self.extent_sectors)
            && self.members.len().max(self.groups.len()) <= MAX_MEMBERS
            && staying().any(|member| member.group().is_some())
            && self.members.iter().all(|member| {
                ids.insert(member.id)
                    && member.geometry.is_valid()
                    && member.geometry.log_sectors == self.members[0].geometry.log_sectors
                    && member.geometry.extent_count(self.extent_sectors) <= MAX_EXTENTS
            })
            && self.members.iter().all(|member| match member.role {
                Role::Holder { group } => group < self.groups.len(),
                Role::Understudy { of } => replaced.insert(of) && self.can_replace(member, of),
                _ => !member.is_leaving && member.missed_from.is_none(),
            })
            && self.groups.iter().enumerate().all(|(at, group)| {
                size_of_group(at) == 0 || size_of_group(at) >= group.layout.width()
            })
    }

    fn can_replace(&self, new: &MemberEntry, old: usize) -> bool {
        let extents = |member: &MemberEntry| member.geometry.extent_count(self.extent_sectors);
        self.members.get(old).is_some_and(|old| {
            old.group().is_some()
                && !(old.is_leaving || new.is_leaving)
                && new.missed_from.is_some()
                && new.geometry.extents() == old.geometry.extents()
                && extents(new) >= extents(old)
        })
    }

    fn segments_are_valid(&self) -> bool {
        let (mut used, mut end) = (FxHashSet::default(), SectorAddr(0));
        let all_valid = self.segments.iter().all(|segment| {
            let mut members = FxHashSet::default();
            let group = |column: &Column| self.members.get(column.member)?.group();
            segment.rows == self.extent_sectors
                && segment.base.0 < MAX_ADDRESS
                && std::mem::replace(&mut end, segment.run().end().plus(1)) <= segment.base
                && segment.columns.iter().all(|column| {
                    members.insert(column.member)
                        && group(column) == group(&segment.columns[0])
                        && group(column).is_some_and(|group| {
                            self.groups[group].layouts().any(|layout| layout == segment.layout)
                        })
                        && self.extent_of(column).is_some_and(|at| used.insert((column.member, at)))
                })
        });
        all_valid && end <= self.next_address && self.next_address.0 < MAX_ADDRESS / 2
    }

    /// Which of its member's extents a column is.
    pub fn extent_of(&self, column: &Column) -> Option<u64> {
        let geometry = self.members[column.member].geometry;
        let offset = column.start.0.checked_sub(geometry.extents().0)?;
        let extent_bytes = u64::from(self.extent_sectors) * SECTOR;
        let index = offset / extent_bytes;
        let inside = index < geometry.extent_count(self.extent_sectors);
        (inside && offset % extent_bytes == 0).then_some(index)
    }
}

fn segment(cursor: &mut Cursor<'_>) -> Result<Arc<Segment>> {
    let stored = cursor.take::<StoredSegment>()?;
    cursor.require(stored.flags == 0)?;
    let layout = stored.layout.decode(cursor)?;
    let columns = cursor.take_many::<StoredColumn>(layout.width())?.iter().map(|column| Column {
        member: column.member.get().into(),
        start: DeviceOffset(column.start.get()),
    });
    let (base, rows) = (SectorAddr(stored.base.get()), stored.rows.get());
    Ok(Arc::new(Segment { base, rows, layout, columns: columns.collect() }))
}
