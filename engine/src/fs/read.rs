//! `read`: finds the records under the lock, and fetches them outside it, in one batch.

use std::ops::{Deref, Range};
use std::sync::Arc;

use cenote_pool::{Buffer, Error as PoolError, Fetch, Pages, SECTOR_BYTES};

use super::Filesystem;
use super::inodes::Items;
use super::small::MAX_FILE_BYTES;
use super::write::pieces;
use crate::dataset::FileRecord;
use crate::error::Result;
use crate::format::key::Kind;
use crate::types::{Attributes, ObjectId};

/// The bytes that a read returned.
#[derive(Default)]
pub struct FileData {
    source: Source,
    range: Range<usize>,
}

enum Source {
    Own(Buffer),
    Prefetched(Arc<Pages>),
}

impl Default for Source {
    fn default() -> Self {
        Self::Own(Buffer::default())
    }
}

impl FileData {
    fn within(file: Arc<Pages>, bytes: Range<u64>) -> Self {
        let [start, end] = [bytes.start, bytes.end].map(|at| at.min(file.len() as u64) as usize);
        Self { source: Source::Prefetched(file), range: start..end }
    }
}

impl Deref for FileData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.source {
            Source::Own(buffer) => &buffer[self.range.clone()],
            Source::Prefetched(bytes) => &bytes[self.range.clone()],
        }
    }
}

/// Copies what `content` has at `offset`, and zeros after its end.
fn copy_from(content: &[u8], offset: usize, into: &mut [u8]) {
    let content = content.get(offset..).unwrap_or_default();
    let (into, rest) = into.split_at_mut(content.len().min(into.len()));
    into.copy_from_slice(&content[..into.len()]);
    rest.fill(0);
}

impl Filesystem {
    /// Short only at the end of the file. Also reads a symlink's target.
    pub fn read(&self, id: ObjectId, offset: u64, len: usize) -> Result<FileData> {
        self.read_with(id, offset, len, Some(&|| {}))
    }

    /// Prefetches a small file's neighbours only if there is a `before_prefetch` to warn of the wait.
    pub fn read_with(
        &self,
        id: ObjectId,
        offset: u64,
        len: usize,
        before_prefetch: Option<&dyn Fn()>,
    ) -> Result<FileData> {
        let end = offset.saturating_add(len as u64);
        if offset < MAX_FILE_BYTES
            && let Some(content) = self.still_prefetched(id, offset..end)
        {
            return Ok(FileData::within(content, offset..end));
        }
        let ((file, records), _pin) = self.inspect_pinned(id, |view| {
            let file = view.inode(id)?.require_content()?.attributes;
            let wanted = pieces(offset..file.size.min(end), file.record_bytes);
            let records = wanted.map(|(start, _)| view.record(Kind::RECORD.key(id.0, start)));
            Ok((file, records.collect::<Result<Vec<_>, _>>()?))
        })?;
        let bytes = offset..file.size.min(end);
        if bytes.is_empty() {
            return Ok(FileData::default());
        }
        if let Some(before_prefetch) = before_prefetch
            && let [Some(FileRecord::OnDevices(pointer, _))] = &records[..]
            && let Some(content) = self.prefetched(&file, pointer, bytes.clone(), before_prefetch)
        {
            return Ok(FileData::within(content, bytes));
        }
        self.reporting(id, self.assemble(&file, bytes, &records))
    }

    fn assemble(
        &self,
        file: &Attributes,
        bytes: Range<u64>,
        records: &[Option<FileRecord>],
    ) -> Result<FileData> {
        let sector = SECTOR_BYTES as u64;
        let sectors = bytes.start / sector * sector..bytes.end.next_multiple_of(sector);
        let mut buffer = Buffer::zeroed((sectors.end - sectors.start) as usize);
        let pieces = pieces(sectors.clone(), file.record_bytes).map(|piece| piece.1);
        let mut fetches = self.plan_read(pieces.zip(records), &mut buffer)?;
        self.shared.pool.fetch_cached(&mut fetches).into_iter().collect::<Result<(), _>>()?;
        let range = (bytes.start - sectors.start) as usize..(bytes.end - sectors.start) as usize;
        Ok(FileData { source: Source::Own(buffer), range })
    }

    /// Fills `rest` with whole sectors of consecutive records, but for the fetches it returns.
    pub(super) fn plan_read<'a>(
        &self,
        pieces: impl Iterator<Item = (Range<u32>, &'a Option<FileRecord>)>,
        mut rest: &'a mut [u8],
    ) -> Result<Vec<Fetch<'a>>> {
        let mut fetches = Vec::new();
        for (within, record) in pieces {
            let (offset, into);
            (offset, (into, rest)) = (within.start as usize, rest.split_at_mut(within.len()));
            let pointer = match record.as_ref().filter(|found| within.start < found.plain_bytes()) {
                Some(FileRecord::OnDevices(pointer, _)) => pointer,
                record => {
                    let content = record.map_or(Some(&[][..]), FileRecord::at_hand);
                    copy_from(content.ok_or(PoolError::Damaged)?, offset, into);
                    continue;
                }
            };
            let len = into.len().min(pointer.padded_bytes() - offset);
            let (into, past_end) = into.split_at_mut(len);
            past_end.fill(0);
            fetches.push(Fetch { pointer, offset, into });
        }
        Ok(fetches)
    }
}
