//! File content, noise or real text, that costs nothing to make and little to check.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::options::{KIB, MAX_TRANSFER_KIB};

pub const PAGE_BYTES: usize = 4096;
const LINE_BYTES: usize = 64;
/// How many different pieces there are. A prime, so that no regular stride maps two to one.
const STARTS: u64 = 262_139;
const BLOCK_BYTES: usize = STARTS as usize * LINE_BYTES + (MAX_TRANSFER_KIB * KIB) as usize;
/// Text may repeat beyond this distance, which no compressor on either side looks across.
const MIN_TEXT_BYTES: usize = 2 << 20;
/// So that no single file sets the compression ratio.
const MAX_TEXT_FILE_BYTES: u64 = 256 * KIB;

/// One block of noise or text. Each numbered piece is a window into it.
pub struct Content(Vec<u8>);

impl Content {
    pub fn new() -> Self {
        let mut noise = vec![0; BLOCK_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        Self(noise)
    }

    /// The first text files below `folder`, in order of their names.
    pub fn text(folder: &Path) -> Result<Self> {
        let entries = WalkDir::new(folder).same_file_system(true).sort_by_file_name();
        let mut text = Vec::new();
        for entry in entries.into_iter().flatten() {
            if entry.metadata().is_ok_and(|at| at.is_file() && at.len() <= MAX_TEXT_FILE_BYTES) {
                let file = fs::read_to_string(entry.path()).ok();
                text.extend(file.filter(|file| !file.contains('\0')).unwrap_or_default().bytes());
            }
            if text.len() >= BLOCK_BYTES {
                break;
            }
        }
        ensure!(
            text.len() >= MIN_TEXT_BYTES,
            "{folder:?} has under {} MiB of text files; choose another --text-from",
            MIN_TEXT_BYTES >> 20
        );
        Ok(Self(text.into_iter().cycle().take(BLOCK_BYTES).collect()))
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
