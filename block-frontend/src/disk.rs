//! What the front ends need of a volume.

use std::ops::Range;

use cenote_engine::{Extent, Result, Volume};

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub size_bytes: u64,
    /// The unit that is stored, and that a discard frees.
    pub block_bytes: u32,
    pub read_only: bool,
}

/// Each method is that of [`Volume`].
pub trait Disk: Send + Sync {
    fn name(&self) -> String;
    fn geometry(&self) -> Geometry;
    fn read(&self, reads: &mut [(u64, &mut [u8])]) -> Vec<Result<()>>;
    fn write(&self, writes: &[(u64, &[u8])]) -> Vec<Result<()>>;
    fn discard(&self, bytes: Range<u64>) -> Result<()>;
    fn flush(&self) -> Result<()>;
    fn extents(&self, bytes: Range<u64>, limit: usize) -> Result<Vec<Extent>>;
}

impl Disk for Volume {
    fn name(&self) -> String {
        self.name()
    }

    fn geometry(&self) -> Geometry {
        let shape = self.shape();
        let (size_bytes, block_bytes) = (shape.size_bytes, shape.block_bytes);
        Geometry { size_bytes, block_bytes, read_only: self.is_read_only() }
    }

    fn read(&self, reads: &mut [(u64, &mut [u8])]) -> Vec<Result<()>> {
        self.read(reads)
    }

    fn write(&self, writes: &[(u64, &[u8])]) -> Vec<Result<()>> {
        self.write(writes)
    }

    fn discard(&self, bytes: Range<u64>) -> Result<()> {
        self.discard(bytes)
    }

    fn flush(&self) -> Result<()> {
        self.flush()
    }

    fn extents(&self, bytes: Range<u64>, limit: usize) -> Result<Vec<Extent>> {
        self.extents(bytes, limit)
    }
}
