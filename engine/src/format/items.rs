//! The values of a dataset's tree, other than inodes.

use cenote_pool::format::{Cursor, put_sized};
use cenote_pool::{MAX_RECORD_BYTES, Pointer, Result};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

use super::inode::decode_kind;
use super::key::{Key, Kind};
use crate::types::{FileKind, MAX_NAME_BYTES, ObjectId};

/// The largest value of any item; with a neighbour, it still fits a node.
pub const MAX_ITEM_BYTES: usize = MAX_RECORD_BYTES / 2;

/// Names that share a hash, each with a value. Holds a directory's names, extended attributes
/// and properties.
pub fn encode_pairs<'a>(pairs: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    for (name, value) in pairs {
        put_sized(&mut out, name);
        put_sized(&mut out, value);
    }
    out
}

pub fn decode_pairs(bytes: &[u8]) -> Result<Vec<(&[u8], &[u8])>> {
    let (mut cursor, mut pairs) = (Cursor::new(bytes, "list of names"), Vec::new());
    while !cursor.is_empty() {
        pairs.push((cursor.take_sized()?, cursor.take_sized()?));
    }
    Ok(pairs)
}

/// What a name in a directory leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub id: ObjectId,
    pub cookie: u64,
}

impl Target {
    pub fn encode(self) -> Vec<u8> {
        [self.id.0, self.cookie].map(U64::new).as_bytes().to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "directory name");
        let [id, cookie] = cursor.take::<[U64; 2]>()?.map(U64::get);
        cursor.require(cookie < u64::MAX)?;
        Ok(Self { id: ObjectId(id), cookie })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: ObjectId,
    pub kind: FileKind,
    pub name: &'a [u8],
}

pub fn is_valid_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

impl<'a> Entry<'a> {
    pub fn encode(self) -> Vec<u8> {
        [&self.id.0.to_le_bytes()[..], &[self.kind as u8], self.name].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "directory entry");
        let id = ObjectId(cursor.take::<U64>()?.get());
        let (kind, name) = (*cursor.take::<u8>()?, cursor.rest());
        cursor.require(is_valid_name(name) && name.len() <= MAX_NAME_BYTES)?;
        Ok(Self { id, kind: decode_kind(kind, &cursor)?, name })
    }
}

pub fn encode_link(directory: ObjectId) -> Vec<u8> {
    directory.0.to_le_bytes().to_vec()
}

pub fn decode_link(bytes: &[u8]) -> Result<ObjectId> {
    Ok(ObjectId(Cursor::new(bytes, "link").take::<U64>()?.get()))
}

/// One record of a file. What lies between its end and the next record reads as zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Inline(&'a [u8]),
    Stored(Pointer),
    /// This many bytes that always fail to read: the log held a change to a damaged record.
    Lost(u32),
}

impl<'a> Record<'a> {
    /// The pointer in a tree's item, if it is a file record that has one.
    pub fn pointer_at(key: Key, value: &[u8]) -> Option<Pointer> {
        match (key.kind == Kind::RECORD).then(|| Record::decode(value)) {
            Some(Ok(Record::Stored(pointer))) => Some(pointer),
            _ => None,
        }
    }

    pub fn plain_bytes(&self) -> u32 {
        match self {
            Self::Inline(bytes) => bytes.len() as u32,
            Self::Stored(pointer) => pointer.plain_bytes,
            Self::Lost(bytes) => *bytes,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Inline(bytes) => [&[0], *bytes].concat(),
            Self::Stored(pointer) => {
                let mut out = Vec::with_capacity(80 + 4 * pointer.sums.len());
                out.push(1);
                pointer.encode(&mut out);
                out
            }
            Self::Lost(bytes) => [&[2][..], &bytes.to_le_bytes()].concat(),
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "file record");
        let record = match cursor.take::<u8>()? {
            0 => Self::Inline(cursor.rest()),
            1 => Self::Stored(Pointer::decode(&mut cursor)?),
            2 => Self::Lost(cursor.take::<U32>()?.get()),
            _ => return Err(cursor.malformed()),
        };
        cursor.require((1..=MAX_RECORD_BYTES).contains(&(record.plain_bytes() as usize)))?;
        Ok(record)
    }
}
