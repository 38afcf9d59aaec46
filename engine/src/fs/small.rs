//! Reads many small files at once. Those written together lie together, so it takes one large read.

use cenote_pool::Pointer;

use super::Filesystem;
use super::inodes::Items;
use super::prefetch::MAX_FILE_BYTES;
use crate::dataset::{Attempt, FileRecord, Stop, View};
use crate::error::Result;
use crate::format::key::Kind;
use crate::types::{FileKind, ObjectId};

/// The record that holds all of a small regular file.
fn only_record(view: &View<'_>, id: ObjectId) -> Attempt<Option<FileRecord>> {
    let file = view.inode(id)?.attributes;
    if file.kind != FileKind::File || file.size > MAX_FILE_BYTES {
        return Ok(None);
    }
    let record = view.record(Kind::RECORD.key(id.0, 0))?;
    Ok(record.filter(|record| u64::from(record.plain_bytes()) == file.size))
}

impl Filesystem {
    /// Gives `deliver` the whole content of each file that is small, sound and without holes. It
    /// prefetches nothing, and reports no damage: whoever reads such a file will hear of it.
    pub fn read_small_files(
        &self,
        ids: &[ObjectId],
        mut deliver: impl FnMut(ObjectId, &[u8]),
    ) -> Result<()> {
        // Kept across attempts, so that each leaf is gone through once.
        let (mut records, mut rest) = (Vec::new(), ids);
        let ((), _pin) = self.shared.inspect(&self.dataset, |view| {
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
