//! `write`.

use std::ops::Range;

use super::Filesystem;
use super::inodes::Items;
use crate::budget::Claim;
use crate::dataset::{FileRecord, Transaction};
use crate::error::{Error, Result};
use crate::format::key::Kind;
use crate::format::log::Patch;
use crate::types::{MAX_FILE_BYTES, ObjectId, WriteOptions};

/// Splits a range of a file at record boundaries: each record's offset, and the part of it.
pub(super) fn pieces(
    mut bytes: Range<u64>,
    record_bytes: u32,
) -> impl Iterator<Item = (u64, Range<u32>)> + Clone {
    let record_bytes = u64::from(record_bytes);
    std::iter::from_fn(move || {
        let start = bytes.start / record_bytes * record_bytes;
        let piece = (!bytes.is_empty())
            .then(|| bytes.start - start..(bytes.end - start).min(record_bytes))?;
        bytes.start = start + piece.end;
        Some((start, piece.start as u32..piece.end as u32))
    })
}

/// Ordinary data fails in the first chunk; within a chunk the loop is vectorised.
pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(64).all(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0)
}

impl Filesystem {
    /// Writes all of `data`, or none. Zeros that fall on a hole, or cover a record, leave a hole.
    pub fn write(
        &self,
        id: ObjectId,
        offset: u64,
        data: &[u8],
        options: WriteOptions,
    ) -> Result<()> {
        self.write_with(id, offset, data, options, |_, old| old)
    }

    /// `before_patch` may replace a record that is about to change with its content.
    pub(super) fn write_with(
        &self,
        id: ObjectId,
        offset: u64,
        data: &[u8],
        options: WriteOptions,
        mut before_patch: impl FnMut(&mut Transaction<'_, '_>, Option<FileRecord>) -> Option<FileRecord>,
    ) -> Result<()> {
        let end = offset.checked_add(data.len() as u64).filter(|&end| end <= MAX_FILE_BYTES);
        let (end, now) = (end.ok_or(Error::FileTooLarge)?, self.now());
        let claim = if options.writeback { Claim::Writeback } else { Claim::Ordinary };
        self.change(id, |transaction| {
            let mut inode = transaction.inode(id)?.require_file()?;
            if data.is_empty() {
                return Ok(((), claim));
            }
            let file = &mut inode.attributes;
            for (start, within) in pieces(offset..end, file.record_bytes) {
                let key = Kind::RECORD.key(id.0, start);
                let data =
                    &data[(start + u64::from(within.start) - offset) as usize..][..within.len()];
                let old = if start < file.size { transaction.view.record(key)? } else { None };
                let old_bytes = old.as_ref().map_or(0, FileRecord::plain_bytes);
                let leaves_nothing =
                    old.is_none() || (within.start == 0 && within.end >= old_bytes);
                let new_bytes =
                    if leaves_nothing && is_zeros(data) { 0 } else { old_bytes.max(within.end) };
                if new_bytes > 0 {
                    let (record_bytes, old) = (file.record_bytes, before_patch(transaction, old));
                    transaction.patch(
                        Patch { key, record_bytes, new_bytes, offset: within.start, data },
                        old,
                    )?;
                } else if old.is_some() {
                    transaction.delete(key)?;
                }
                file.filled_bytes =
                    (file.filled_bytes + u64::from(new_bytes)).saturating_sub(old_bytes.into());
            }
            file.size = file.size.max(end);
            inode.note_modified(now);
            self.drop_privileges(transaction, &mut inode, options.drop_set_id)?;
            transaction.put_inode(&inode)?;
            Ok(((), claim))
        })
    }
}
