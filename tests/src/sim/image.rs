//! The bytes of a device: sparse, and shared between clones until one of them writes.

use std::sync::Arc;

use cenote_pool::SECTOR_BYTES;

pub type Sector = [u8; SECTOR_BYTES];

const CHUNK_SECTORS: usize = 64;
static ZEROS: Sector = [0; SECTOR_BYTES];

type Chunk = [Option<Arc<Sector>>; CHUNK_SECTORS];

#[derive(Clone, Default)]
pub struct Image {
    chunks: Vec<Option<Arc<Chunk>>>,
}

impl Image {
    /// `None` if the sector was never written.
    pub fn written(&self, index: usize) -> Option<&Arc<Sector>> {
        self.chunks.get(index / CHUNK_SECTORS)?.as_ref()?[index % CHUNK_SECTORS].as_ref()
    }

    pub fn get(&self, index: usize) -> &Sector {
        self.written(index).map_or(&ZEROS, |sector| sector)
    }

    pub fn set(&mut self, index: usize, sector: Arc<Sector>) {
        let position = index / CHUNK_SECTORS;
        if position >= self.chunks.len() {
            self.chunks.resize(position + 1, None);
        }
        let chunk = self.chunks[position].get_or_insert_with(|| Arc::new([const { None }; _]));
        Arc::make_mut(chunk)[index % CHUNK_SECTORS] = Some(sector);
    }

    pub fn written_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.chunks.len() * CHUNK_SECTORS).filter(|&index| self.written(index).is_some())
    }
}
