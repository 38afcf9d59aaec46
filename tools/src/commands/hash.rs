//! `hash`, and the hashing of one file on any filesystem.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cenote_fuse::StoredHashes;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::text::{self, Progress};

/// The threads mostly wait for a device or a daemon, so they may outnumber the cores.
const MIN_THREADS: usize = 8;
/// Enough for a walk through thousands of nested folders. Only what is used takes memory.
const STACK_BYTES: usize = 64 << 20;
/// How many files are hashed at once before their lines are printed.
const BATCH_FILES: usize = 256;

pub struct Hasher {
    stored: StoredHashes,
    progress: Progress,
}

impl Hasher {
    pub fn new() -> Self {
        Self { stored: StoredHashes::find(), progress: Progress::open_ended("hashing") }
    }

    pub fn hash(&self, file: &File) -> io::Result<[u8; 32]> {
        let metadata = file.metadata()?;
        match self.stored.get(file, &metadata) {
            Some(hash) => {
                self.progress.advance(metadata.len());
                Ok(hash)
            }
            None => self.read(file),
        }
    }

    fn read(&self, file: impl Read) -> io::Result<[u8; 32]> {
        Ok(blake3::Hasher::new().update_reader(self.progress.counting(file))?.finalize().into())
    }
}

pub fn threads(most: usize) -> Result<ThreadPool> {
    let count = std::thread::available_parallelism().map_or(1, usize::from).max(MIN_THREADS);
    let builder = ThreadPoolBuilder::new().num_threads(count.min(most));
    builder.stack_size(STACK_BYTES).build().context("cannot start threads")
}

pub fn run(paths: &[PathBuf]) -> Result<()> {
    let stdin = Path::new("-");
    // The standard input must be read by one operand after another.
    let threads = threads(if paths.iter().any(|path| path == stdin) { 1 } else { paths.len() })?;
    text::try_each(paths.chunks(BATCH_FILES), |batch| {
        let hasher = Hasher::new();
        let hash = |path: &PathBuf| match path == stdin {
            true => hasher.read(File::from(io::stdin().as_fd().try_clone_to_owned()?)),
            false => hasher.hash(&File::open(path)?),
        };
        let hashes: Vec<_> = threads.install(|| batch.par_iter().map(hash).collect());
        drop(hasher);
        text::try_each(batch.iter().zip(hashes), |(path, hash)| {
            let hash = hash.with_context(|| format!("cannot hash '{}'", path.display()))?;
            text::print(&line(hash, path))
        })
    })
}

/// As `b3sum` writes it, so that `b3sum --check` reads it. A terminal gets no control characters.
fn line(hash: [u8; 32], path: &Path) -> String {
    let plain = path.to_string_lossy();
    let name = plain.replace('\\', r"\\").replace('\n', r"\n");
    let mark = if name == plain { "" } else { r"\" };
    let name = if io::stdout().is_terminal() { text::escape(name) } else { name };
    format!("{mark}{}  {name}\n", blake3::Hash::from(hash))
}
