//! `copy_file_range`: whole records are shared between the files, and the rest is copied.
//!
//! A shared record is staged as its pointer. The commit gives that a birth of its own, and counts
//! the extra reference.

use std::ops::Range;

use super::Filesystem;
use super::inodes::Items;
use crate::budget::Claim;
use crate::dataset::{Attempt, Found, Staged, Transaction, View};
use crate::error::{Error, Result};
use crate::format::items::Record;
use crate::format::key::Kind;
use crate::types::{MAX_FILE_BYTES, ObjectId, Timestamp, WriteOptions};

const COPY_BYTES: u64 = 1 << 20;

/// What is left to copy.
#[derive(Clone, Copy)]
struct Job {
    from: ObjectId,
    from_offset: u64,
    to: ObjectId,
    to_offset: u64,
    len: u64,
    /// Something has been shared, so a short last record is worth sharing too.
    has_shared: bool,
    drop_set_id: bool,
}

enum Sharing {
    Done(u64),
    /// The source has records that no commit has given a place yet.
    Uncommitted,
    /// This many bytes must be copied before trying again.
    Impossible(u64),
}

/// Up to `most` of a file's records in `len` bytes, by their distance from `start`. If there are
/// more, `len` shrinks to where they begin.
fn records_in<'a>(
    view: &View<'a>,
    (id, start): (ObjectId, u64),
    len: &mut u64,
    most: usize,
) -> Attempt<Vec<(u64, Found<'a>)>> {
    let mut keys = Kind::RECORD.key(id.0, start)..Kind::RECORD.key(id.0, start + *len);
    let mut records = Vec::new();
    while let Some((key, found)) = view.next(&mut keys)? {
        if records.len() == most {
            *len = key.offset - start;
            break;
        }
        records.push((key.offset - start, found));
    }
    Ok(records)
}

fn overlap(a: Range<u64>, b: Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Filesystem {
    /// Returns the bytes done, which are fewer at the end of the source, or if an error follows
    /// some progress. It works in steps, so a crash may keep only the first part.
    pub fn copy_range(
        &self,
        from: ObjectId,
        from_offset: u64,
        to: ObjectId,
        to_offset: u64,
        len: u64,
        drop_set_id: bool,
    ) -> Result<u64> {
        self.inspect(to, |view| view.inode(to)?.require_file())?;
        let size = self.inspect(from, |view| view.inode(from)?.require_file())?.attributes.size;
        let len = len.min(size.saturating_sub(from_offset));
        if to_offset.checked_add(len).is_none_or(|end| end > MAX_FILE_BYTES) {
            return Err(Error::FileTooLarge);
        } else if from == to && overlap(from_offset..from_offset + len, to_offset..to_offset + len)
        {
            return Err(Error::Invalid);
        }
        let mut job = Job { from, from_offset, to, to_offset, len, has_shared: false, drop_set_id };
        while job.len > 0 {
            let done = match self.copy_step(&mut job) {
                Err(error) if job.len == len => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(done) => done,
            };
            job.from_offset += done;
            job.to_offset += done;
            job.len -= done;
        }
        Ok(len - job.len)
    }

    fn copy_step(&self, job: &mut Job) -> Result<u64> {
        let mut sharing = self.share(job)?;
        if matches!(sharing, Sharing::Uncommitted) {
            self.shared.commit_through(self.shared.open_txg())?;
            sharing = self.share(job)?;
        }
        let len = match sharing {
            Sharing::Done(len) => {
                job.has_shared = true;
                return Ok(len);
            }
            Sharing::Uncommitted => COPY_BYTES,
            Sharing::Impossible(len) => len,
        };
        let data = self.read(job.from, job.from_offset, len.min(job.len) as usize)?;
        let options = WriteOptions { drop_set_id: job.drop_set_id, writeback: false };
        self.write(job.to, job.to_offset, &data, options).map(|()| data.len() as u64)
    }

    fn share(&self, job: &Job) -> Result<Sharing> {
        let now = self.now();
        self.change(job.to, |transaction| {
            Ok((self.stage_shared(transaction, job, now)?, Claim::Ordinary))
        })
    }

    fn stage_shared(
        &self,
        transaction: &mut Transaction<'_, '_>,
        job: &Job,
        now: Timestamp,
    ) -> Attempt<Sharing> {
        let (source, mut inode) =
            (transaction.inode(job.from)?.attributes, transaction.inode(job.to)?);
        let (target, record_bytes) = (&mut inode.attributes, u64::from(source.record_bytes));
        if target.filled_bytes == 0 {
            target.record_bytes = source.record_bytes;
        }
        let lead = job.from_offset % record_bytes;
        if target.record_bytes != source.record_bytes || job.to_offset % record_bytes != lead {
            return Ok(Sharing::Impossible(COPY_BYTES));
        } else if lead > 0 {
            return Ok(Sharing::Impossible(record_bytes - lead));
        }
        let mut len = job.len.min(source.size.saturating_sub(job.from_offset));
        let ends_both = job.from_offset + len == source.size && job.to_offset + len >= target.size;
        // A small file is copied, which keeps it beside its neighbours and out of the table.
        if !ends_both || (len < record_bytes && !job.has_shared) {
            len -= len % record_bytes;
        }
        if len == 0 {
            return Ok(Sharing::Impossible(COPY_BYTES));
        }

        let (view, most) = (&transaction.view, self.shared.env.limits.records_per_lock());
        let mut originals = records_in(view, (job.from, job.from_offset), &mut len, most)?;
        let replaced = records_in(view, (job.to, job.to_offset), &mut len, most)?;
        originals.retain(|original| original.0 < len);
        if originals.iter().any(|original| matches!(original.1, Found::Staged(Staged::Record(_)))) {
            return Ok(Sharing::Uncommitted);
        }
        let key = |distance| Kind::RECORD.key(job.to.0, job.to_offset + distance);
        if !replaced.is_empty() {
            transaction.clear(key(0)..key(len))?;
        }
        for (_, old) in replaced {
            target.filled_bytes =
                target.filled_bytes.saturating_sub(old.into_record()?.plain_bytes().into());
        }
        for (distance, original) in originals {
            let record = Record::decode(original.bytes())?;
            target.filled_bytes += u64::from(record.plain_bytes());
            if let Record::Lost(_) = record {
                return Err(cenote_pool::Error::Damaged.into());
            }
            transaction.put(key(distance), original.bytes().to_vec())?;
        }
        target.size = target.size.max(job.to_offset + len);
        inode.note_modified(now);
        self.drop_privileges(transaction, &mut inode, job.drop_set_id)?;
        transaction.put_inode(&inode)?;
        Ok(Sharing::Done(len))
    }
}
