//! Memory aligned for direct I/O.

use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::units::SECTOR_BYTES;

#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(4096))]
struct Sector([u8; SECTOR_BYTES]);

/// A growable byte string that starts on a sector boundary.
///
/// Invariant: the bytes between its end and the end of its last sector are zero.
#[derive(Clone, Default)]
pub struct Buffer {
    sectors: Vec<Sector>,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.resize(len);
        buffer
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self { sectors: Vec::with_capacity(bytes.div_ceil(SECTOR_BYTES)), len: 0 }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.write_at(0, bytes);
        buffer
    }

    /// Exact at first, since most buffers never grow; in powers of two after that.
    fn reserve(&mut self, sectors: usize) {
        if sectors > self.sectors.capacity() {
            let target =
                if self.sectors.is_empty() { sectors } else { sectors.next_power_of_two() };
            self.sectors.reserve_exact(target - self.sectors.len());
        }
    }

    /// Shortens the buffer, or extends it with zeros.
    pub fn resize(&mut self, len: usize) {
        self.reserve(len.div_ceil(SECTOR_BYTES));
        self.sectors.resize_with(len.div_ceil(SECTOR_BYTES), Sector::new_zeroed);
        if len < self.len {
            self.sectors.as_mut_bytes()[len..].fill(0);
        }
        self.len = len;
    }

    /// Overwrites bytes, growing as needed; a gap before `offset` reads as zeros.
    pub fn write_at(&mut self, mut offset: usize, mut bytes: &[u8]) {
        if offset == self.padded().len() {
            // Whole sectors are appended without being zeroed first.
            let (whole, rest) = bytes.as_chunks();
            self.reserve((offset + bytes.len()).div_ceil(SECTOR_BYTES));
            self.sectors.extend(whole.iter().map(|sector| Sector(*sector)));
            self.len = self.padded().len();
            (offset, bytes) = (self.len, rest);
        }
        let end = offset + bytes.len();
        self.resize(end.max(self.len));
        self[offset..end].copy_from_slice(bytes);
    }

    pub fn memory_bytes(&self) -> usize {
        self.sectors.capacity() * SECTOR_BYTES
    }

    /// The content followed by zeros up to a whole number of sectors.
    pub fn padded(&self) -> &[u8] {
        self.sectors.as_bytes()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.sectors.as_bytes()[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.sectors.as_mut_bytes()[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_as_a_vector_with_zero_padding() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut buffer, mut model) = (Buffer::default(), Vec::new());
        for round in 0..2000 {
            let mut position =
                || random.usize(..4) * SECTOR_BYTES + random.usize(..2) * random.usize(..99);
            let (offset, len) = (position(), position());
            if round % 3 == 0 {
                buffer.resize(len);
                model.resize(len, 0);
            } else {
                let bytes = vec![round as u8 | 1; len];
                buffer.write_at(offset, &bytes);
                model.resize(model.len().max(offset + len), 0);
                model[offset..offset + len].copy_from_slice(&bytes);
            }
            assert_eq!(*buffer, *model);
            assert_eq!(buffer.padded().len(), model.len().next_multiple_of(SECTOR_BYTES));
            assert!(buffer.padded()[model.len()..].iter().all(|&byte| byte == 0));
        }
    }
}
