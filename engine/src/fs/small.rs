//! Reads many small files at once. Those written together lie together, so it takes one large read.

use cenote_pool::{Pin, Pointer};

use super::Filesystem;
use super::inodes::Items;
use crate::dataset::{Attempt, FileRecord, Stop, View};
use crate::error::Result;
use crate::format::key::Kind;
use crate::types::{Attributes, FileKind, ObjectId};

/// Larger files repay a read of their own.
pub const MAX_FILE_BYTES: u64 = 64 << 10;

fn is_small(file: &Attributes) -> bool {
    file.kind == FileKind::File && file.size <= MAX_FILE_BYTES.min(file.record_bytes.into())
}

/// Whether a record of that size is all of a small regular file.
pub fn is_whole_file(file: &Attributes, plain_bytes: u32) -> bool {
    is_small(file) && file.size == plain_bytes.into()
}

fn only_record(view: &View<'_>, id: ObjectId) -> Attempt<Option<FileRecord>> {
    let file = view.inode(id)?.attributes;
    if !is_small(&file) {
        return Ok(None);
    }
    let record = view.record(Kind::RECORD.key(id.0, 0))?;
    Ok(record.filter(|record| is_whole_file(&file, record.plain_bytes())))
}

impl Filesystem {
    /// The record of each file that is small and without holes, and whose metadata is sound.
    pub(super) fn small_records(
        &self,
        ids: &[ObjectId],
    ) -> Result<(Vec<(ObjectId, FileRecord)>, Pin)> {
        // Kept across attempts, so that each leaf is gone through once.
        let (mut records, mut rest) = (Vec::new(), ids);
        let ((), pin) = self.shared.inspect(&self.dataset, |view| {
            while let Some((&id, later)) = rest.split_first() {
                match only_record(view, id) {
                    Ok(record) => records.extend(record.map(|record| (id, record))),
                    Err(Stop::Failed(_)) => {}
                    Err(miss) => return Err(miss),
                }
                rest = later;
            }
            Ok(())
        })?;
        Ok((records, pin))
    }

    /// Gives `deliver` the whole content of each file that is small, sound and without holes. It
    /// prefetches nothing, and reports no damage: whoever reads such a file will hear of it.
    pub fn read_small_files(
        &self,
        ids: &[ObjectId],
        mut deliver: impl FnMut(ObjectId, &[u8]),
    ) -> Result<()> {
        let (records, _pin) = self.small_records(ids)?;
        let mut stored: (Vec<ObjectId>, Vec<&Pointer>) = Default::default();
        for (id, record) in &records {
            match record {
                FileRecord::OnDevices(pointer, _) => stored.extend([(*id, pointer)]),
                _ => record.at_hand().into_iter().for_each(|content| deliver(*id, content)),
            }
        }
        self.shared.pool.read_many(&stored.1, |contents| {
            for (&id, content) in stored.0.iter().zip(contents) {
                content.into_iter().for_each(|content| deliver(id, content));
            }
        });
        Ok(())
    }
}
