//! Incompressible file content that costs nothing to make and little to check.

use anyhow::{Result, ensure};

use crate::options::{KIB, MAX_TRANSFER_KIB};

const PAGE_BYTES: usize = 4096;
const LINE_BYTES: usize = 64;
/// How many different pieces there are. A prime, so that no regular stride maps two to one.
const STARTS: u64 = 262_139;

/// One block of noise. Each numbered piece is a window into it.
pub struct Content(Vec<u8>);

impl Content {
    pub fn new() -> Self {
        let longest = (MAX_TRANSFER_KIB * KIB) as usize;
        let mut noise = vec![0; STARTS as usize * LINE_BYTES + longest];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        Self(noise)
    }

    /// Consecutive pieces lie far apart, so that short ones do not compress against each other.
    pub fn piece(&self, number: u64, len: usize) -> &[u8] {
        let start = (number % STARTS * 162_011 % STARTS) as usize * LINE_BYTES;
        &self.0[start..start + len]
    }

    /// The same noise, aligned for direct I/O.
    pub fn aligned(&self, len: usize) -> &[u8] {
        &self.0[self.0.as_ptr().align_offset(PAGE_BYTES)..][..len]
    }

    /// Compares the length, the start of every page and the last byte. That finds lost, stale and
    /// misplaced blocks without turning a read benchmark into one of `memcmp`.
    pub fn verify(&self, number: u64, len: usize, read: &[u8]) -> Result<()> {
        ensure!(read.len() == len, "read {} bytes where {len} were written", read.len());
        let written = self.piece(number, len);
        let mut pages = read.chunks(PAGE_BYTES).zip(written.chunks(PAGE_BYTES));
        let alike = pages.all(|(read, written)| written.starts_with(&read[..read.len().min(16)]));
        ensure!(alike && read.last() == written.last(), "read other bytes than were written");
        Ok(())
    }
}
