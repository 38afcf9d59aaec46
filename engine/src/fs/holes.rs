//! Makes and finds holes: the shrinking half of `truncate`, `fallocate`, and `SEEK_DATA`.

use std::ops::Range;

use super::Filesystem;
use super::inodes::Items;
use super::write::pieces;
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::key::{Key, Kind};
use crate::format::log::Patch;
use crate::types::{Allocate, Extent, MAX_FILE_BYTES, ObjectId, Seek};

static ZEROS: [u8; cenote_pool::MAX_RECORD_BYTES] = [0; cenote_pool::MAX_RECORD_BYTES];

/// The offsets of the records that lie wholly in `bytes`, up to the end of the file.
fn whole_records(inode: &Inode, bytes: &Range<u64>) -> Range<u64> {
    let record_bytes = u64::from(inode.attributes.record_bytes);
    let end = bytes.end.min(inode.attributes.size.next_multiple_of(record_bytes));
    bytes.start.next_multiple_of(record_bytes)..end / record_bytes * record_bytes
}

impl Filesystem {
    /// Visits a file's records at `offsets` while `visit` agrees, a bounded number under each lock.
    fn for_records(
        &self,
        id: ObjectId,
        offsets: Range<u64>,
        mut visit: impl FnMut(Key, u32) -> bool,
    ) -> Result<()> {
        let mut keys = Kind::RECORD.key(id.0, offsets.start)..Kind::RECORD.key(id.0, offsets.end);
        while !keys.is_empty() {
            let mut budget = self.shared.env.limits.records_per_lock();
            self.inspect(id, |view| {
                while budget > 0
                    && let Some((key, found)) = view.next(&mut keys)?
                {
                    budget -= 1;
                    if !visit(key, found.into_record()?.plain_bytes()) {
                        keys.start = keys.end;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The file's version, and how many bytes its records wholly in `hole` held at that version.
    fn measure(&self, id: ObjectId, hole: &Range<u64>) -> Result<(u64, u64)> {
        let inode = self.inspect(id, |view| view.inode(id)?.require_file())?;
        let (offsets, mut bytes) = (whole_records(&inode, hole), 0);
        if offsets.start == 0 && offsets.end >= inode.attributes.size {
            bytes = inode.attributes.filled_bytes;
        } else {
            self.for_records(id, offsets, |_, plain_bytes| {
                bytes += u64::from(plain_bytes);
                true
            })?;
        }
        Ok((inode.version, bytes))
    }

    /// Makes `hole` read as zeros, then lets `finish` complete the operation. `finish` is told
    /// the claim that applies if whole records were freed, and must store the inode.
    ///
    /// The records are counted beforehand, without the lock, so a huge hole stalls nobody.
    pub(super) fn change_with_hole<T>(
        &self,
        id: ObjectId,
        hole: Option<Range<u64>>,
        mut finish: impl FnMut(&mut Transaction<'_, '_>, Inode, Option<Claim>) -> Attempt<(T, Claim)>,
    ) -> Result<T> {
        loop {
            let measured = hole
                .as_ref()
                .map(|hole| Ok::<_, Error>((hole, self.measure(id, hole)?)))
                .transpose()?;
            let outcome = self.change(id, |transaction| {
                let (mut inode, mut freed) = (transaction.inode(id)?, None);
                if let Some((hole, (version, bytes))) = measured {
                    if inode.version != version {
                        return Ok((None, Claim::Ordinary));
                    }
                    freed = punch(transaction, &mut inode, hole, bytes)?;
                }
                finish(transaction, inode, freed).map(|(value, claim)| (Some(value), claim))
            })?;
            if let Some(value) = outcome {
                return Ok(value);
            }
        }
    }

    /// Makes `bytes` a hole in bounded steps, each of them atomic. A step counts its records under
    /// the lock, so writes elsewhere in the file, however many, never make it start again.
    pub(crate) fn punch_in_steps(&self, id: ObjectId, mut bytes: Range<u64>) -> Result<()> {
        let (now, step) = (self.now(), self.shared.env.limits.records_per_lock());
        while !bytes.is_empty() {
            bytes.start = self.change(id, |transaction| {
                let mut inode = transaction.inode(id)?.require_file()?;
                let whole = whole_records(&inode, &bytes);
                let mut keys =
                    Kind::RECORD.key(id.0, whole.start)..Kind::RECORD.key(id.0, whole.end);
                let (mut hole, mut records, mut whole_bytes) = (bytes.clone(), 0, 0);
                while let Some((key, found)) = transaction.view.next(&mut keys)? {
                    if records == step {
                        hole.end = key.offset;
                        break;
                    }
                    whole_bytes += u64::from(found.into_record()?.plain_bytes());
                    records += 1;
                }
                let claim = punch(transaction, &mut inode, &hole, whole_bytes)?;
                inode.note_modified(now);
                transaction.put_inode(&inode)?;
                Ok((hole.end, claim.unwrap_or(Claim::Ordinary)))
            })?;
        }
        Ok(())
    }

    /// Up to `limit` alternating runs of records and holes, from the start of `bytes`.
    pub(crate) fn extents(
        &self,
        id: ObjectId,
        bytes: Range<u64>,
        limit: usize,
    ) -> Result<Vec<Extent>> {
        let record_bytes = u64::from(self.attributes(id)?.record_bytes);
        let (mut extents, mut reached) = (Vec::<Extent>::new(), bytes.start);
        let mut extend = |end: u64, is_hole| {
            let bytes = end.min(bytes.end).saturating_sub(reached);
            reached += bytes;
            match extents.last_mut() {
                Some(last) if last.is_hole == is_hole => last.bytes += bytes,
                _ => extents.extend((bytes > 0).then_some(Extent { bytes, is_hole })),
            }
            extents.len() <= limit
        };
        self.for_records(id, bytes.start / record_bytes * record_bytes..bytes.end, |key, _| {
            extend(key.offset, true) && extend(key.offset + record_bytes, false)
        })?;
        extend(bytes.end, true);
        extents.truncate(limit);
        Ok(extents)
    }

    pub fn allocate(
        &self,
        id: ObjectId,
        offset: u64,
        len: u64,
        mode: Allocate,
        drop_set_id: bool,
    ) -> Result<()> {
        let end = offset
            .checked_add(len)
            .filter(|&end| end <= MAX_FILE_BYTES)
            .ok_or(Error::FileTooLarge)?;
        let (hole, keep_size) = match mode {
            _ if len == 0 => return Err(Error::Invalid),
            Allocate::Zeros { keep_size } => (Some(offset..end), keep_size),
            Allocate::Space { keep_size } => {
                let missing = len.saturating_sub(self.measure(id, &(offset..end))?.1);
                self.shared.with_room(|| {
                    let allowance = self.dataset.allowance.load();
                    self.shared.require_quota(&allowance, missing, Claim::Ordinary)?;
                    self.shared
                        .require_room(missing.saturating_add(allowance.held_back), Claim::Ordinary)
                })?;
                (None, keep_size)
            }
        };
        let now = self.now();
        self.change_with_hole(id, hole, |transaction, mut inode, freed| {
            if !keep_size {
                inode.attributes.size = inode.attributes.size.max(end);
            }
            inode.note_modified(now);
            self.drop_privileges(transaction, &mut inode, drop_set_id)?;
            transaction.put_inode(&inode)?;
            Ok(((), freed.unwrap_or(Claim::Ordinary)))
        })
    }

    /// Counts whole records as data. `None` at the end of the file, or if no data follows.
    pub fn seek(&self, id: ObjectId, offset: u64, target: Seek) -> Result<Option<u64>> {
        let file = self.inspect(id, |view| view.inode(id)?.require_file())?.attributes;
        if offset >= file.size {
            return Ok(None);
        }
        let record_bytes = u64::from(file.record_bytes);
        let (mut hole, mut data) = (offset / record_bytes * record_bytes, None);
        if file.filled_bytes == file.size {
            (hole, data) = (file.size, Some(offset));
        } else {
            self.for_records(id, hole..file.size, |key, _| {
                data.get_or_insert(key.offset);
                let is_adjacent = key.offset == hole;
                hole += if is_adjacent { record_bytes } else { 0 };
                is_adjacent && target == Seek::Hole
            })?;
        }
        let found = if target == Seek::Data { data } else { Some(hole.min(file.size)) };
        Ok(found.map(|found| found.max(offset)))
    }
}

/// Drops the records wholly in `hole`, which hold `whole_bytes`, and trims or zeroes the edges.
/// Returns the claim that applies, if it dropped any.
fn punch(
    transaction: &mut Transaction<'_, '_>,
    inode: &mut Inode,
    hole: &Range<u64>,
    whole_bytes: u64,
) -> Attempt<Option<Claim>> {
    let (id, record_bytes) = (inode.id(), inode.attributes.record_bytes);
    let whole = whole_records(inode, hole);
    let mut removed = whole_bytes;
    if whole_bytes > 0 {
        transaction
            .clear(Kind::RECORD.key(id.0, whole.start)..Kind::RECORD.key(id.0, whole.end))?;
    }
    let end = hole.end.min(inode.attributes.size);
    let edges = [hole.start..whole.start.min(end), whole.end.max(whole.start)..end];
    for (start, within) in edges.into_iter().flat_map(|edge| pieces(edge, record_bytes)) {
        let key = Kind::RECORD.key(id.0, start);
        let Some(old) = transaction.view.record(key)? else { continue };
        let old_bytes = old.plain_bytes();
        let patch =
            Patch { key, record_bytes, new_bytes: old_bytes, offset: within.start, data: &[] };
        if within.end < old_bytes {
            transaction.patch(Patch { data: &ZEROS[..within.len()], ..patch }, Some(old))?;
        } else if within.start == 0 {
            transaction.delete(key)?;
            removed += u64::from(old_bytes);
        } else if within.start < old_bytes {
            transaction.patch(Patch { new_bytes: within.start, ..patch }, Some(old))?;
            removed += u64::from(old_bytes - within.start);
        }
    }
    inode.attributes.filled_bytes = inode.attributes.filled_bytes.saturating_sub(removed);
    // A rewritten edge may take more rows than the hole frees.
    let limit = if transaction.has_patches() { Claim::Writeback } else { Claim::Freeing };
    Ok((whole_bytes > 0).then(|| inode.removal_claim(&transaction.view).max(limit)))
}
