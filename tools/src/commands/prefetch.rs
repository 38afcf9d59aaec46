//! `prefetch`: reads files through their mount, which fills every cache on the way.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use cenote_pool::Buffer;
use rayon::prelude::*;
use rustix::fs::OFlags;
use walkdir::WalkDir;

use crate::text::{self, Exit, Progress, size};

const TRANSFER_BYTES: usize = 1 << 20;
/// Readers mostly wait, so there are more of them than cores.
const READERS: usize = 8;
/// How many files are sorted and shared out at a time, which bounds the memory.
const BATCH_FILES: usize = 16 << 10;

struct Prefetch {
    flags: OFlags,
    progress: Progress,
    files: AtomicU64,
    bytes: AtomicU64,
    failures: AtomicU64,
}

pub fn run(paths: &[PathBuf], direct: bool) -> Result<()> {
    let job = Prefetch {
        // A file that has become a pipe since it was listed must not block.
        flags: OFlags::NONBLOCK | if direct { OFlags::DIRECT } else { OFlags::empty() },
        progress: Progress::open_ended("prefetching"),
        files: 0.into(),
        bytes: 0.into(),
        failures: 0.into(),
    };
    let readers = rayon::ThreadPoolBuilder::new().num_threads(READERS).build()?;
    let mut files =
        paths.iter().flat_map(WalkDir::new).filter_map(|entry| job.note(file(entry))?);
    loop {
        let mut batch: Vec<_> = files.by_ref().take(BATCH_FILES).collect();
        if batch.is_empty() {
            break;
        }
        // Files lie on the devices in the order of their numbers.
        batch.sort();
        readers.install(|| {
            let buffer = || Buffer::zeroed(TRANSFER_BYTES);
            batch.par_iter().for_each_init(buffer, |buffer, (_, path)| {
                job.note(job.read(path, buffer).with_context(|| unreadable(path)));
            });
        });
    }
    let Prefetch { progress, files, bytes, failures, .. } = job;
    drop(progress);
    let (files, bytes) = (files.into_inner(), size::format(bytes.into_inner()));
    text::print(&format!("read {bytes} in {files} file{}\n", if files == 1 { "" } else { "s" }))?;
    if failures.into_inner() == 0 { Ok(()) } else { Err(Exit::Quietly(1).into()) }
}

fn unreadable(path: &Path) -> String {
    format!("cannot prefetch '{}'", path.display())
}

/// Its number and path, if it is a regular file. Only a link that was named is followed.
fn file(entry: Result<walkdir::DirEntry, walkdir::Error>) -> Result<Option<(u64, PathBuf)>> {
    let path = entry.as_ref().map_or_else(|error| error.path(), |entry| Some(entry.path()));
    let path = path.unwrap_or(Path::new("")).to_owned();
    let metadata = match entry {
        Ok(entry) if entry.depth() == 0 => path.metadata(),
        Ok(_) => path.symlink_metadata(),
        Err(error) => Err(error.into_io_error().unwrap_or(rustix::io::Errno::LOOP.into())),
    };
    let metadata = metadata.with_context(|| unreadable(&path))?;
    Ok(metadata.is_file().then(|| (metadata.ino(), path)))
}

impl Prefetch {
    fn note<T>(&self, outcome: Result<T>) -> Option<T> {
        self.failures.fetch_add(outcome.is_err().into(), Relaxed);
        outcome.inspect_err(text::report).ok()
    }

    fn read(&self, path: &Path, buffer: &mut [u8]) -> Result<()> {
        let mut file =
            File::options().read(true).custom_flags(self.flags.bits().cast_signed()).open(path)?;
        let mut left = file.metadata()?.len();
        while left > 0
            && let moved @ 1.. = file.read(buffer)? as u64
        {
            left = left.saturating_sub(moved);
            self.bytes.fetch_add(moved, Relaxed);
            self.progress.advance(moved);
        }
        self.files.fetch_add(1, Relaxed);
        Ok(())
    }
}
