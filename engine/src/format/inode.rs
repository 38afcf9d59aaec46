//! The inode.

use cenote_pool::format::Cursor;
use cenote_pool::{MAX_RECORD_BYTES, Result, SECTOR_BYTES, Txg};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::time::StoredTime;
use crate::types::{Attributes, FileKind, MAX_FILE_BYTES, ObjectId, Owner};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Stored {
    kind: u8,
    record_shift: u8,
    permissions: U16,
    links: U32,
    uid: U32,
    gid: U32,
    device: U32,
    xattr_name_bytes: U32,
    size: U64,
    filled_bytes: U64,
    birth: U64,
    version: U64,
    /// Accessed, modified, changed, created.
    times: [StoredTime; 4],
}

const _: () = assert!(size_of::<Stored>() == 104);

/// Invariants: a directory's `size` counts its entries, and its `links` are two more than its
/// subdirectories; no record reaches past `size`; `links` is zero exactly for an orphan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    pub attributes: Attributes,
    /// The length of its list of extended attributes; zero when it has none.
    pub xattr_name_bytes: u32,
    /// No later than the commit that created it.
    pub birth: Txg,
    /// Counts changes to its content.
    pub version: u64,
}

pub(super) fn decode_kind(code: u8, cursor: &Cursor<'_>) -> Result<FileKind> {
    use FileKind::*;
    let kinds = [File, Directory, Symlink, Fifo, CharDevice, BlockDevice, Socket];
    kinds.into_iter().find(|&kind| kind as u8 == code).ok_or(cursor.malformed())
}

impl Inode {
    pub fn encode(&self) -> Vec<u8> {
        let file = &self.attributes;
        let stored = Stored {
            kind: file.kind as u8,
            record_shift: file.record_bytes.ilog2() as u8,
            permissions: file.permissions.into(),
            links: file.links.into(),
            uid: file.owner.uid.into(),
            gid: file.owner.gid.into(),
            device: file.device.into(),
            xattr_name_bytes: self.xattr_name_bytes.into(),
            size: file.size.into(),
            filled_bytes: file.filled_bytes.into(),
            birth: self.birth.0.into(),
            version: self.version.into(),
            times: [file.accessed, file.modified, file.changed, file.created].map(Into::into),
        };
        stored.as_bytes().to_vec()
    }

    pub fn decode(id: ObjectId, bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "inode");
        let stored = cursor.take::<Stored>()?;
        let shifts = SECTOR_BYTES.ilog2()..=MAX_RECORD_BYTES.ilog2();
        cursor.require(shifts.contains(&stored.record_shift.into()))?;
        cursor.require(stored.size.max(stored.filled_bytes) <= MAX_FILE_BYTES)?;
        let [accessed, modified, changed, created] = stored.times.map(Into::into);
        let attributes = Attributes {
            id,
            kind: decode_kind(stored.kind, &cursor)?,
            permissions: stored.permissions.get() & 0o7777,
            links: stored.links.get(),
            owner: Owner { uid: stored.uid.get(), gid: stored.gid.get() },
            device: stored.device.get(),
            size: stored.size.get(),
            filled_bytes: stored.filled_bytes.get(),
            record_bytes: 1 << stored.record_shift,
            accessed,
            modified,
            changed,
            created,
        };
        Ok(Self {
            attributes,
            xattr_name_bytes: stored.xattr_name_bytes.get(),
            birth: Txg(stored.birth.get()),
            version: stored.version.get(),
        })
    }
}
