//! The table's entries for groups and members.

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::label::Geometry;
use super::{Cursor, put_sized};
use crate::error::Result;
use crate::layout::Layout;
use crate::units::Txg;

/// A member's path is kept only to name it when it is missing.
pub const MAX_PATH_BYTES: usize = 512;
/// The most that a member takes, with a group to itself.
pub(super) const MAX_MEMBER_BYTES: usize =
    2 * size_of::<StoredLayout>() + size_of::<StoredMember>() + 4 + MAX_PATH_BYTES;

/// A group that has lost its members keeps its entry, so that the others keep their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupEntry {
    pub layout: Layout,
    /// The layout that some segments still have, during a reshape.
    pub former: Option<Layout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Holder {
        group: usize,
    },
    Spare,
    /// Takes a copy of every write to the columns of the member at this index, until it is complete
    /// and can replace that member.
    Understudy {
        of: usize,
    },
    Cache,
    Log {
        /// It has every entry that the root replays.
        is_current: bool,
    },
    /// Has left since the import. It is not stored.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberEntry {
    pub id: u64,
    pub role: Role,
    pub geometry: Geometry,
    /// It may lack records born or moved in this commit or later.
    pub missed_from: Option<Txg>,
    /// It has been working ever since the running scrub or resilver began, which therefore ends
    /// with it complete.
    pub is_catching_up: bool,
    pub is_offline: bool,
    /// Its columns are being moved away.
    pub is_leaving: bool,
    /// An understudy that is a spare again if it turns out not to be needed.
    pub is_lent: bool,
    /// The last session it was present in.
    pub session_id: u64,
    /// The session of the newest commit it held when that one began. It still holds no later one
    /// if its writes failed from the start.
    pub earlier_session_id: u64,
    pub path: String,
}

#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct StoredLayout {
    data: u8,
    parity: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredMember {
    id: U64,
    role: u8,
    /// A holder's group, the member that an understudy replaces, or 1 for a current log.
    whose: U16,
    flags: u8,
    geometry: Geometry,
    /// Zero when the member is complete.
    missed_from: U64,
    session_id: U64,
    earlier_session_id: U64,
}

const _: () = assert!(size_of::<StoredMember>() == 52);

impl StoredLayout {
    pub fn new(layout: Layout) -> Self {
        Self { data: layout.data() as u8, parity: layout.parity() as u8 }
    }

    pub fn decode(&self, cursor: &Cursor<'_>) -> Result<Layout> {
        Layout::new(self.data.into(), self.parity.into()).ok_or(cursor.malformed())
    }
}

impl GroupEntry {
    pub fn new(layout: Layout) -> Self {
        Self { layout, former: None }
    }

    pub fn layouts(self) -> impl Iterator<Item = Layout> {
        [self.layout].into_iter().chain(self.former)
    }

    /// How many members it can lose.
    pub fn tolerance(self) -> usize {
        self.layout.parity().min(self.former.unwrap_or(self.layout).parity())
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let former = self.former.map(StoredLayout::new).unwrap_or_default();
        out.extend_from_slice([StoredLayout::new(self.layout), former].as_bytes());
    }

    pub(super) fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let [layout, former] = cursor.take::<[StoredLayout; 2]>()?;
        let former = (former.data != 0).then(|| former.decode(cursor)).transpose()?;
        Ok(Self { layout: layout.decode(cursor)?, former })
    }
}

impl Role {
    /// Whether it is a cache or log device, from which no segment is ever cut.
    pub fn is_auxiliary(self) -> bool {
        matches!(self, Self::Cache | Self::Log { .. })
    }
}

impl MemberEntry {
    pub fn new(id: u64, role: Role, geometry: Geometry, session_id: u64, path: String) -> Self {
        Self {
            id,
            role,
            geometry,
            missed_from: None,
            is_catching_up: false,
            is_offline: false,
            is_leaving: false,
            is_lent: false,
            session_id,
            earlier_session_id: session_id,
            path,
        }
    }

    /// The group whose columns it holds.
    pub fn group(&self) -> Option<usize> {
        if let Role::Holder { group } = self.role { Some(group) } else { None }
    }

    /// `stored_indexes` has each member's place in the stored table.
    pub(super) fn encode(&self, stored_indexes: &[u16], out: &mut Vec<u8>) {
        let (role, whose) = match self.role {
            Role::Holder { group } => (0, group as u16),
            Role::Spare => (1, 0),
            Role::Understudy { of } => (2, stored_indexes[of]),
            Role::Cache => (3, 0),
            Role::Log { is_current } => (4, is_current.into()),
            Role::Gone => return,
        };
        let flags = [self.is_catching_up, self.is_offline, self.is_leaving, self.is_lent];
        let stored = StoredMember {
            id: self.id.into(),
            role,
            whose: whose.into(),
            flags: flags.iter().rfold(0, |flags, &is_set| flags << 1 | u8::from(is_set)),
            geometry: self.geometry,
            missed_from: self.missed_from.map_or(0, |txg| txg.0).into(),
            session_id: self.session_id.into(),
            earlier_session_id: self.earlier_session_id.into(),
        };
        out.extend_from_slice(stored.as_bytes());
        let fitting = self.path.char_indices().take_while(|(at, _)| at + 4 <= MAX_PATH_BYTES);
        put_sized(out, fitting.map(|(_, letter)| letter).collect::<String>().as_bytes());
    }

    pub(super) fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let stored = cursor.take::<StoredMember>()?;
        let role = match (stored.role, stored.whose.get().into()) {
            (0, group) => Role::Holder { group },
            (1, 0) => Role::Spare,
            (2, of) => Role::Understudy { of },
            (3, 0) => Role::Cache,
            (4, is_current @ 0..=1) => Role::Log { is_current: is_current == 1 },
            _ => return Err(cursor.malformed()),
        };
        cursor.require(stored.flags < 16)?;
        let [is_catching_up, is_offline, is_leaving, is_lent] =
            std::array::from_fn(|bit| stored.flags >> bit & 1 != 0);
        Ok(Self {
            id: stored.id.get(),
            role,
            geometry: stored.geometry,
            missed_from: (stored.missed_from != 0).then(|| Txg(stored.missed_from.get())),
            is_catching_up,
            is_offline,
            is_leaving,
            is_lent,
            session_id: stored.session_id.get(),
            earlier_session_id: stored.earlier_session_id.get(),
            path: cursor.take_text()?,
        })
    }
}
