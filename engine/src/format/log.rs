//! Intent log entries. An operation is logged as the changes it made to its dataset's tree, so
//! replay needs to know nothing about operations.

use std::ops::Range;

use cenote_pool::format::{Cursor, put_sized};
use cenote_pool::{MAX_RECORD_BYTES, Result, Txg};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

use super::catalogue::DatasetId;
use super::items::MAX_ITEM_BYTES;
use super::key::{Key, Kind, StoredKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Put(Key, Vec<u8>),
    Delete(Key),
    Clear(Range<Key>),
    Patch(Patch<'a>),
}

/// Resizes a file record to `new_bytes`, and overwrites part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch<'a> {
    pub key: Key,
    /// The file's record size.
    pub record_bytes: u32,
    pub new_bytes: u32,
    pub offset: u32,
    pub data: &'a [u8],
}

impl<'a> Change<'a> {
    /// A pointer is born in a commit, never in the log.
    pub fn can_be_logged(&self) -> bool {
        !matches!(self, Self::Put(key, _) if key.kind == Kind::RECORD)
    }

    /// At least its encoded size.
    pub fn max_bytes(&self) -> usize {
        40 + match self {
            Self::Put(_, value) => value.len(),
            Self::Patch(patch) => patch.data.len(),
            Self::Delete(_) | Self::Clear(_) => 0,
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let (tag, key) = match self {
            Self::Put(key, _) => (0, key),
            Self::Delete(key) => (1, key),
            Self::Clear(range) => (2, &range.start),
            Self::Patch(patch) => (3, &patch.key),
        };
        out.push(tag);
        out.extend_from_slice(StoredKey::from(*key).as_bytes());
        match self {
            Self::Put(_, value) => put_sized(out, value),
            Self::Delete(_) => {}
            Self::Clear(range) => out.extend_from_slice(StoredKey::from(range.end).as_bytes()),
            Self::Patch(patch) => {
                let sizes = [patch.record_bytes, patch.new_bytes, patch.offset];
                out.extend_from_slice(sizes.map(U32::new).as_bytes());
                put_sized(out, patch.data);
            }
        }
    }

    fn decode(cursor: &mut Cursor<'a>) -> Result<Self> {
        let (tag, key) = (*cursor.take::<u8>()?, Key::from(*cursor.take::<StoredKey>()?));
        cursor.require(key.object.max(key.offset) <= i64::MAX as u64)?;
        Ok(match tag {
            0 => {
                let value = cursor.take_sized()?;
                cursor.require(key.kind != Kind::RECORD && value.len() <= MAX_ITEM_BYTES)?;
                Self::Put(key, value.to_vec())
            }
            1 => Self::Delete(key),
            2 => {
                let end = Key::from(*cursor.take::<StoredKey>()?);
                cursor.require(key < end)?;
                Self::Clear(key..end)
            }
            3 => {
                let [record_bytes, new_bytes, offset] = cursor.take::<[U32; 3]>()?.map(U32::get);
                let data = cursor.take_sized()?;
                cursor.require(
                    key.kind == Kind::RECORD
                        && record_bytes.is_power_of_two()
                        && (4096..=MAX_RECORD_BYTES).contains(&(record_bytes as usize))
                        && key.offset % u64::from(record_bytes) == 0
                        && (1..=record_bytes).contains(&new_bytes)
                        && offset as usize + data.len() <= new_bytes as usize,
                )?;
                Self::Patch(Patch { key, record_bytes, new_bytes, offset, data })
            }
            _ => return Err(cursor.malformed()),
        })
    }
}

/// Appends one operation to a list of them.
pub fn put_operation<'a>(
    out: &mut Vec<u8>,
    changes: impl ExactSizeIterator<Item = &'a Change<'a>>,
) {
    out.extend_from_slice(&(changes.len() as u32).to_le_bytes());
    changes.for_each(|change| change.encode(out));
}

/// Appends to an entry a list of operations that one commit will hold for one dataset.
pub fn put_section(entry: &mut Vec<u8>, dataset: DatasetId, txg: Txg, operations: &[u8]) {
    entry.extend_from_slice([dataset.0, txg.0].map(U64::new).as_bytes());
    put_sized(entry, operations);
}

#[derive(Debug, PartialEq, Eq)]
pub struct Operation<'a> {
    pub dataset: DatasetId,
    pub txg: Txg,
    pub changes: Vec<Change<'a>>,
}

pub fn decode_entry(bytes: &[u8]) -> Result<Vec<Operation<'_>>> {
    let (mut entry, mut operations) = (Cursor::new(bytes, "log entry"), Vec::new());
    while !entry.is_empty() {
        let [dataset, txg] = entry.take::<[U64; 2]>()?.map(U64::get);
        let mut section = Cursor::new(entry.take_sized()?, "log entry");
        while !section.is_empty() {
            let count = section.take::<U32>()?.get();
            let changes =
                (0..count).map(|_| Change::decode(&mut section)).collect::<Result<_>>()?;
            operations.push(Operation { dataset: DatasetId(dataset), txg: Txg(txg), changes });
        }
    }
    Ok(operations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_and_refuses_cuts() {
        let key = Kind::RECORD.key(7, 8192);
        let changes = vec![
            Change::Put(Kind::INODE.key(7, 0), vec![1, 2]),
            Change::Delete(key),
            Change::Clear(Kind::XATTR.from(7, 0)),
            Change::Patch(Patch {
                key,
                record_bytes: 4096,
                new_bytes: 9,
                offset: 4,
                data: b"tail",
            }),
        ];
        let (mut operations, mut entry) = (Vec::new(), Vec::new());
        put_operation(&mut operations, changes.iter());
        assert!(operations.len() <= changes.iter().map(Change::max_bytes).sum());
        put_section(&mut entry, DatasetId(3), Txg(5), &operations);
        assert!((1..entry.len()).all(|len| decode_entry(&entry[..len]).is_err()));
        let expected = Operation { dataset: DatasetId(3), txg: Txg(5), changes };
        assert_eq!(decode_entry(&entry).unwrap(), [expected]);
    }
}
