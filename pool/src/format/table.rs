//! The table: the pool's groups and members, and the segments that map virtual addresses to them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::label::Geometry;
use super::pointer::MAX_ADDRESS;
use super::root::Session;
use super::{Cursor, put_sized};
use crate::error::Result;
use crate::layout::Layout;
use crate::units::{DeviceOffset, Run, SECTOR, SectorAddr, Txg};

pub const MAX_MEMBERS: usize = 256;
pub const MAX_EXTENT_SECTORS: u32 = 1 << 20;
pub const MAX_EXTENTS: u64 = 1 << 20;
/// How many past sessions are remembered.
pub const MAX_SESSIONS: usize = 128;
/// A member's path is kept only to name it when it is missing.
pub const MAX_PATH_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberEntry {
    pub id: u64,
    pub group: usize,
    pub geometry: Geometry,
    /// It may lack records born in this commit or later.
    pub missed_from: Option<Txg>,
    /// The last session it was present in.
    pub session_id: u64,
    /// The session of the newest commit it held when that one began. It still holds no later one
    /// if its writes failed from the start.
    pub earlier_session_id: u64,
    pub path: String,
}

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
    pub groups: Vec<Layout>,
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
struct StoredLayout {
    data: u8,
    parity: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredMember {
    id: U64,
    group: U16,
    geometry: Geometry,
    /// Zero when the member is complete.
    missed_from: U64,
    session_id: U64,
    earlier_session_id: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredSegment {
    base: U64,
    rows: U32,
    layout: StoredLayout,
    /// Undefined bits are refused, so they can announce a moved segment's presence bitmap.
    flags: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredColumn {
    member: U16,
    start: U64,
}

const _: () = assert!(size_of::<Header>() == 22 && size_of::<StoredMember>() == 50);
const _: () = assert!(size_of::<StoredSegment>() == 15 && size_of::<StoredColumn>() == 10);

impl StoredLayout {
    fn new(layout: Layout) -> Self {
        Self { data: layout.data() as u8, parity: layout.parity() as u8 }
    }

    fn decode(&self, cursor: &Cursor<'_>) -> Result<Layout> {
        Layout::new(self.data.into(), self.parity.into()).ok_or(cursor.malformed())
    }
}

impl Table {
    /// The most bytes a table of this many members and extents encodes to.
    pub fn max_encoded_bytes(members: u64, extents: u64) -> u64 {
        let member = size_of::<StoredLayout>() + size_of::<StoredMember>() + 4 + MAX_PATH_BYTES;
        let extent = size_of::<StoredSegment>() + size_of::<StoredColumn>();
        let fixed = size_of::<Header>() + MAX_SESSIONS * size_of::<Session>();
        fixed as u64 + members * member as u64 + extents * extent as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        let header = Header {
            extent_sectors: self.extent_sectors.into(),
            next_address: self.next_address.0.into(),
            sessions: (self.sessions.len() as u16).into(),
            groups: (self.groups.len() as u16).into(),
            members: (self.members.len() as u16).into(),
            segments: (self.segments.len() as u32).into(),
        };
        let mut out = [header.as_bytes(), self.sessions.as_bytes()].concat();
        for &layout in &self.groups {
            out.extend_from_slice(StoredLayout::new(layout).as_bytes());
        }
        for member in &self.members {
            let stored = StoredMember {
                id: member.id.into(),
                group: (member.group as u16).into(),
                geometry: member.geometry,
                missed_from: member.missed_from.map_or(0, |txg| txg.0).into(),
                session_id: member.session_id.into(),
                earlier_session_id: member.earlier_session_id.into(),
            };
            out.extend_from_slice(stored.as_bytes());
            let fitting = member.path.char_indices().take_while(|(at, _)| at + 4 <= MAX_PATH_BYTES);
            put_sized(&mut out, fitting.map(|(_, letter)| letter).collect::<String>().as_bytes());
        }
        for segment in &self.segments {
            let stored = StoredSegment {
                base: segment.base.0.into(),
                rows: segment.rows.into(),
                layout: StoredLayout::new(segment.layout),
                flags: 0,
            };
            out.extend_from_slice(stored.as_bytes());
            for column in &segment.columns {
                let (member, start) = ((column.member as u16).into(), column.start.0.into());
                out.extend_from_slice(StoredColumn { member, start }.as_bytes());
            }
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let cursor = &mut Cursor::new(bytes, "segment table");
        let header = cursor.take::<Header>()?;
        let sessions = cursor.take_many::<Session>(header.sessions.get().into())?.to_vec();
        let groups = cursor.take_many::<StoredLayout>(header.groups.get().into())?;
        let table = Self {
            extent_sectors: header.extent_sectors.get(),
            next_address: SectorAddr(header.next_address.get()),
            sessions,
            groups: groups.iter().map(|layout| layout.decode(cursor)).collect::<Result<_>>()?,
            members: (0..header.members.get()).map(|_| member(cursor)).collect::<Result<_>>()?,
            segments: (0..header.segments.get()).map(|_| segment(cursor)).collect::<Result<_>>()?,
        };
        cursor.require(table.members_are_valid() && table.segments_are_valid())?;
        Ok(table)
    }

    fn members_are_valid(&self) -> bool {
        let mut ids = FxHashSet::default();
        let size_of_group =
            |group| self.members.iter().filter(|entry| entry.group == group).count();
        (1..=MAX_EXTENT_SECTORS).contains(&self.extent_sectors)
            && (1..=MAX_MEMBERS).contains(&self.members.len())
            && self.members.iter().all(|member| {
                ids.insert(member.id)
                    && member.group < self.groups.len()
                    && member.geometry.is_valid()
                    && member.geometry.log_sectors == self.members[0].geometry.log_sectors
                    && member.geometry.extent_count(self.extent_sectors) <= MAX_EXTENTS
            })
            && self
                .groups
                .iter()
                .enumerate()
                .all(|(at, layout)| size_of_group(at) >= layout.width())
    }

    fn segments_are_valid(&self) -> bool {
        let (mut used, mut end) = (FxHashSet::default(), SectorAddr(0));
        let all_valid = self.segments.iter().all(|segment| {
            let mut members = FxHashSet::default();
            let group = |column: &Column| self.members.get(column.member).map(|entry| entry.group);
            segment.rows == self.extent_sectors
                && segment.base.0 < MAX_ADDRESS
                && std::mem::replace(&mut end, segment.run().end().plus(1)) <= segment.base
                && segment.columns.iter().all(|column| {
                    members.insert(column.member)
                        && group(column) == group(&segment.columns[0])
                        && group(column).is_some_and(|group| self.groups[group] == segment.layout)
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

fn member(cursor: &mut Cursor<'_>) -> Result<MemberEntry> {
    let stored = cursor.take::<StoredMember>()?;
    Ok(MemberEntry {
        id: stored.id.get(),
        group: stored.group.get().into(),
        geometry: stored.geometry,
        missed_from: (stored.missed_from != 0).then(|| Txg(stored.missed_from.get())),
        session_id: stored.session_id.get(),
        earlier_session_id: stored.earlier_session_id.get(),
        path: cursor.take_text()?,
    })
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
