//! Volumes: datasets that are one array of blocks.
//!
//! A volume's tree holds one regular file in place of the top directory, so it shares the records,
//! the log and the snapshots of files. Only the catalogue knows the volume's size. The file grows
//! as it is written, and what lies past its end reads as zeros.

mod admin;

use std::ops::Range;

pub use admin::NewVolume;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fs::Filesystem;
use crate::types::{Extent, ObjectId, VolumeShape};

const FILE: ObjectId = ObjectId::ROOT;

/// A cheap handle to a volume or a snapshot of one, which is busy while the handle lives.
///
/// A request that reaches past the end fails with [`Error::Invalid`]. Nothing need be aligned.
#[derive(Clone)]
pub struct Volume {
    files: Filesystem,
}

impl Engine {
    pub fn open_volume(&self, name: &str) -> Result<Volume> {
        let id = self.shared.catalogue.read().resolve_whole(name)?;
        let files = Filesystem::open(&self.shared, id)?;
        let refusal = || Error::rejected("it is not a volume; `cenote create -V SIZE` makes one");
        files.dataset.settings.load().volume.ok_or_else(refusal)?;
        Ok(Volume { files })
    }
}

impl Volume {
    /// As it is now, after any renames.
    pub fn name(&self) -> String {
        self.files.shared.catalogue.read().full_name(self.files.dataset.id)
    }

    /// Tells it from every other dataset that the pool has had or will have.
    pub fn id(&self) -> u64 {
        self.files.dataset.id.0
    }

    /// What [`Engine::set_exports`] stored.
    pub fn exports(&self) -> String {
        self.files.shared.catalogue.read().record(self.files.dataset.id).exports.clone()
    }

    /// It can grow while it is open, but not shrink.
    pub fn shape(&self) -> VolumeShape {
        self.files.dataset.settings.load().volume.expect("an open volume stays one")
    }

    pub fn is_read_only(&self) -> bool {
        self.files.is_read_only()
    }

    fn holds(&self, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.shape().size_bytes)
    }

    fn require_inside(&self, bytes: &Range<u64>) -> Result<()> {
        if self.holds(bytes.end, 0) { Ok(()) } else { Err(Error::Invalid) }
    }

    /// Fills each buffer from its offset, fastest if that is all in whole, aligned sectors.
    pub fn read(&self, reads: &mut [(u64, &mut [u8])]) -> Vec<Result<()>> {
        match reads {
            _ if reads.iter().all(|(offset, into)| self.holds(*offset, into.len())) => {
                self.files.read_many(FILE, self.shape().block_bytes, reads)
            }
            [_] => vec![Err(Error::Invalid)],
            _ => reads.chunks_mut(1).flat_map(|one| self.read(one)).collect(),
        }
    }

    /// Applies the writes in order, each wholly or not at all. A block of zeros becomes a hole.
    pub fn write(&self, writes: &[(u64, &[u8])]) -> Vec<Result<()>> {
        match writes {
            _ if writes.iter().all(|(offset, data)| self.holds(*offset, data.len())) => {
                self.files.write_many(FILE, self.shape().block_bytes, writes)
            }
            [_] => vec![Err(Error::Invalid)],
            _ => writes.chunks(1).flat_map(|one| self.write(one)).collect(),
        }
    }

    /// Makes exactly these bytes read as zeros, and frees the blocks that lie wholly in them.
    /// A crash or an error may leave only the first of them done.
    pub fn discard(&self, bytes: Range<u64>) -> Result<()> {
        self.require_inside(&bytes)?;
        self.files.punch_in_steps(FILE, bytes)
    }

    /// Makes every earlier change durable, through whichever handle it came.
    pub fn flush(&self) -> Result<()> {
        self.files.sync()
    }

    /// Up to `limit` consecutive extents within `bytes`, from its start.
    pub fn extents(&self, bytes: Range<u64>, limit: usize) -> Result<Vec<Extent>> {
        self.require_inside(&bytes)?;
        self.files.extents(FILE, bytes, limit)
    }
}
