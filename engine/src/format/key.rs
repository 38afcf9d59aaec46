//! Tree keys.
//!
//! Keys sort by kind first, so inodes are packed together, apart from file content. A directory
//! gives its files neighbouring ids, so within each kind its items are neighbours too.

use std::ops::Range;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub u8);

/// Each with what its `object` and `offset` are.
impl Kind {
    /// File, 0.
    pub const INODE: Self = Self(1);
    /// File, cookie: the directory that holds this name of the file.
    pub const LINK: Self = Self(2);
    /// Directory, hash of a name: the names with that hash.
    pub const NAME: Self = Self(3);
    /// Directory, cookie: one entry, in listing order.
    pub const ENTRY: Self = Self(4);
    /// File, hash of a name: the extended attributes with that hash.
    pub const XATTR: Self = Self(5);
    /// File, byte offset: one record of content.
    pub const RECORD: Self = Self(6);
    /// File, 0: it has no names left, and is deleted once nobody has it open.
    pub const ORPHAN: Self = Self(7);

    /// In the catalogue from here on. Dataset, 0.
    pub const DATASET: Self = Self(16);
    /// Deadlist, 0.
    pub const DEADLIST: Self = Self(17);
    /// Dataset, file: it could not be read.
    pub const DAMAGE: Self = Self(18);
    /// 0, 0: the pool's properties.
    pub const POOL_PROPERTIES: Self = Self(19);
    /// 0, 0: the last scrub.
    pub const SCRUB: Self = Self(20);
    /// Number, 0: the tree of a destroyed or rolled-back filesystem, being freed.
    pub const DOOMED_TREE: Self = Self(28);
    /// First sector, 0: sectors that more than one pointer names.
    pub const SHARED: Self = Self(29);
    /// Number, 0: an entry of the pool's history.
    pub const HISTORY: Self = Self(31);
    /// Deadlist, number: some of its runs.
    pub const DEAD_RUNS: Self = Self(32);

    pub fn key(self, object: u64, offset: u64) -> Key {
        Key { kind: self, object, offset }
    }

    /// An object's keys from `offset` on. No key has the largest offset.
    pub fn from(self, object: u64, offset: u64) -> Range<Key> {
        self.key(object, offset)..self.key(object, u64::MAX)
    }

    pub fn all(self) -> Range<Key> {
        self.key(0, 0)..self.key(u64::MAX, u64::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub object: u64,
    pub offset: u64,
}

impl Key {
    pub const MIN: Self = Self { kind: Kind(0), object: 0, offset: 0 };
    pub const MAX: Self = Self { kind: Kind(u8::MAX), object: u64::MAX, offset: u64::MAX };

    pub fn successor(self) -> Self {
        Self { offset: self.offset + 1, ..self }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct StoredKey {
    kind: u8,
    object: U64,
    offset: U64,
}

impl From<Key> for StoredKey {
    fn from(key: Key) -> Self {
        Self { kind: key.kind.0, object: key.object.into(), offset: key.offset.into() }
    }
}

impl From<StoredKey> for Key {
    fn from(key: StoredKey) -> Self {
        Kind(key.kind).key(key.object.get(), key.offset.get())
    }
}
