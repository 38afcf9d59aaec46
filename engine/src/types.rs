//! The values that file operations take and return.

use serde::{Deserialize, Serialize};

pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_FILE_BYTES: u64 = i64::MAX as u64;
pub const MAX_XATTR_BYTES: usize = 64 << 10;

/// A file's number within its dataset. It lasts across imports and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub u64);

impl ObjectId {
    pub const ROOT: Self = Self(1);
}

/// Time since the Unix epoch; `nanoseconds` always counts forwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

/// The numbers are stored, and match the type bits of `st_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    File = 8,
    Symlink = 10,
    Socket = 12,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub id: ObjectId,
    pub kind: FileKind,
    /// The low twelve bits of `st_mode`.
    pub permissions: u16,
    pub links: u32,
    pub owner: Owner,
    pub device: u32,
    pub size: u64,
    /// The bytes that are not in holes, before compression.
    pub filled_bytes: u64,
    pub record_bytes: u32,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
    pub created: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// A file to create. The engine applies the umask, default ACLs and setgid directories.
#[derive(Clone, Copy, Debug)]
pub struct NewFile<'a> {
    pub kind: FileKind,
    pub permissions: u16,
    pub umask: u16,
    pub owner: Owner,
    pub device: u32,
    /// A symlink's target; empty for other kinds.
    pub target: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub enum SetTime {
    Now,
    To(Timestamp),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SetAttributes {
    pub permissions: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<SetTime>,
    pub modified: Option<SetTime>,
    /// Clear setuid, and setgid if the group may execute.
    pub drop_set_id: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WriteOptions {
    /// Clear setuid, and setgid if the group may execute.
    pub drop_set_id: bool,
    /// The bytes were stored through a mapping, whose owner can no longer be told of a full
    /// pool, so they may use the reserve.
    pub writeback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenameMode {
    Replace,
    NoReplace,
    Exchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrMode {
    Either,
    Create,
    Replace,
}

/// The modes of `fallocate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocate {
    /// Fails unless the range would fit now; copy-on-write cannot set space aside for it.
    Space { keep_size: bool },
    /// Makes the range a hole.
    Zeros { keep_size: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Data,
    Hole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeShape {
    pub size_bytes: u64,
    pub block_bytes: u32,
}

/// A run of a volume that is all stored, or all a hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bytes: u64,
    pub is_hole: bool,
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    /// Resumes the listing after this entry. Stable, and always above 2.
    pub cookie: u64,
    pub name: Vec<u8>,
    pub id: ObjectId,
    pub kind: FileKind,
    /// `None` if the file's own metadata is damaged.
    pub attributes: Option<Attributes>,
}

#[derive(Clone, Copy, Debug)]
pub struct SpaceUsage {
    pub used_bytes: u64,
    pub available_bytes: u64,
    pub files: u64,
}
