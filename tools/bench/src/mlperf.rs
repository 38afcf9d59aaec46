//! Workloads with the sizes and access patterns of MLPerf Storage's. They are far too small to be
//! runs of that benchmark, and no accelerator is simulated: the readers go as fast as they can.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::content::Content;
use crate::files::{Stream, Tree, fill, share_out};
use crate::options::Workload::{
    MlperfImages, MlperfRestore, MlperfSamples, MlperfSave, MlperfShards,
};
use crate::options::{KIB, MIB, Options};
use crate::process;
use crate::run::Run;

pub const IMAGE_KIB: u64 = 320;
pub const RANKS: u64 = 8;
const SHARDED_SAMPLE_KIB: u64 = 110;
const MB: u64 = 1_000_000;
const TAR_BLOCK_BYTES: usize = 512;

/// The most that any of these workloads stores.
pub fn stored_bytes(options: &Options) -> u64 {
    options.mlperf_mib * MIB + 2 * options.sample_mb * MB
}

fn large_files(options: &Options) -> u64 {
    (options.mlperf_mib * MIB).div_ceil(options.sample_mb * MB)
}

/// Files of different content, in a shuffled order.
fn streams<'a>(run: &Run<'a>, files: u64, size_bytes: u64) -> Vec<Stream<'a>> {
    let transfer_bytes = run.options.transfer_kib * KIB;
    let stream = |file: u64| Stream {
        path: run.side.root().join(format!("{file:05}.bin")),
        first_piece: file * size_bytes.div_ceil(transfer_bytes),
        ..run.stream(size_bytes, transfer_bytes)
    };
    let mut streams: Vec<_> = (0..files).map(stream).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut streams);
    streams
}

fn each<T: Sync>(all: &[T], threads: u64, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    share_out(all.len() as u64, threads, |mut share| {
        share.try_for_each(|index| work(&all[index as usize]))
    })
}

fn save(stream: &Stream<'_>) -> Result<()> {
    stream.write(|_| Ok(()))
}

/// Each sample is a large file, read whole.
pub fn samples(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let (files, size_bytes) = (large_files(options), options.sample_mb * MB);
    let samples = streams(run, files, size_bytes);
    each(&samples, options.writers, save)?;
    let mebibytes = (files * size_bytes) as f64 / MIB as f64;
    run.time_cold(MlperfSamples, mebibytes, |_| each(&samples, options.readers, Stream::read))
}

pub fn images(run: &mut Run<'_>) -> Result<()> {
    let tree = run.tree((run.options.mlperf_mib * KIB).div_ceil(IMAGE_KIB), IMAGE_KIB);
    tree.create(run.options.writers)?;
    run.first_epoch(MlperfImages, &tree, run.options.readers)
}

/// Each shard is a tar archive of samples, read from start to end.
pub fn shards(run: &mut Run<'_>) -> Result<()> {
    let (options, content) = (run.options, run.content);
    let per_shard = (options.sample_mb * MB).div_ceil(SHARDED_SAMPLE_KIB * KIB);
    let files = large_files(options) * per_shard;
    let tree = Tree { files_per_directory: per_shard, ..run.tree(files, SHARDED_SAMPLE_KIB) };
    tree.create(options.writers)?;
    let mut shards = Vec::new();
    for first in (0..files).step_by(per_shard as usize) {
        let (folder, shard) = (tree.directory(first), run.side.root().join(format!("{first}.tar")));
        let names = fs::read_dir(&folder)?.map(|entry| entry.map(|entry| entry.file_name()));
        process::run(
            Command::new("tar")
                .args(["--create", "--format=ustar", "--remove-files", "--force-local", "--file"])
                .arg(&shard)
                .args(names.collect::<Result<Vec<_>, _>>()?)
                .current_dir(&folder),
        )?;
        shards.push(shard);
    }
    fastrand::Rng::with_seed(0).shuffle(&mut shards);
    run.time_cold(MlperfShards, files as f64, |_| {
        each(&shards, options.readers, |shard| {
            read_shard(shard, per_shard, content).with_context(|| format!("reading {shard:?}"))
        })
    })
}

/// A header, then the sample it names. Samples fill their blocks, so nothing lies between them.
fn read_shard(path: &Path, samples: u64, content: &Content) -> Result<()> {
    let sample_bytes = (SHARDED_SAMPLE_KIB * KIB) as usize;
    let (mut file, mut buffer) = (File::open(path)?, vec![0; sample_bytes]);
    for _ in 0..samples {
        let header = String::from_utf8_lossy(fill(&mut file, &mut buffer[..TAR_BLOCK_BYTES])?);
        let number = header.split(['-', '.']).nth(1).and_then(|digits| digits.parse().ok());
        let number = number.context("a header names no sample")?;
        content.verify(number, sample_bytes, fill(&mut file, &mut buffer)?)?;
    }
    ensure!(fill(&mut file, &mut buffer)?.iter().all(|&byte| byte == 0), "it has too many samples");
    Ok(())
}

/// Every rank writes and syncs a file of its own, all at once.
pub fn checkpoint(run: &mut Run<'_>) -> Result<()> {
    let mebibytes = run.options.mlperf_mib;
    let parts = streams(run, RANKS, mebibytes * MIB / RANKS);
    run.time(MlperfSave, mebibytes as f64, |_| each(&parts, RANKS, save))?;
    run.time_cold(MlperfRestore, mebibytes as f64, |_| each(&parts, RANKS, Stream::read))
}
