//! Other ways to move one large file: around the page cache, through a mapping, and compressed.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapMut};
use rustix::fs::OFlags;

use crate::content::{Content, PAGE_BYTES};
use crate::files::{Stream, share_out};
use crate::options::Workload::{ReadText, WriteText};
use crate::options::{KIB, MIB};
use crate::process::check_interrupt;
use crate::run::Run;

pub const MAPPING_THREADS: u64 = 8;

pub fn read_direct(stream: &Stream<'_>) -> Result<()> {
    ensure!(
        stream.transfer_bytes.is_multiple_of(PAGE_BYTES),
        "direct I/O needs a --transfer-kib that is a multiple of 4"
    );
    let direct = OFlags::DIRECT.bits().cast_signed();
    let file = File::options().read(true).custom_flags(direct).open(&stream.path)?;
    stream.read_from(file, &mut MmapMut::map_anon(stream.transfer_bytes)?)
}

/// Each thread touches every page of its own part of the file, as a loader of tensors does.
#[expect(unsafe_code)]
pub fn read_mapped(stream: &Stream<'_>) -> Result<()> {
    // SAFETY: the file is in the benchmark's private folder, and nothing writes to it now.
    let mapping = unsafe { Mmap::map(&File::open(&stream.path)?) }?;
    ensure!(mapping.len() as u64 == stream.size_bytes, "{:?} has another size", stream.path);
    let pieces: Vec<_> = stream.transfers().zip(mapping.chunks(stream.transfer_bytes)).collect();
    share_out(pieces.len() as u64, MAPPING_THREADS, |mut share| {
        share.try_for_each(|index| {
            check_interrupt()?;
            let ((number, len), bytes) = pieces[index as usize];
            (stream.content.verify(number, len, bytes))
                .with_context(|| format!("mapping piece {number} of {:?}", stream.path))
        })
    })
}

pub fn text(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let content = &Content::text(&options.text_from)?;
    let noise = run.stream(options.checkpoint_mib * MIB, options.transfer_kib * KIB);
    let (stream, mebibytes) = (Stream { content, ..noise }, options.checkpoint_mib as f64);
    run.side.compress()?;
    run.time(WriteText, mebibytes, |_| stream.write(|_| Ok(())))?;
    run.time_cold(ReadText, mebibytes, |_| stream.read())
}
