//! Groups the workloads that share their files into scenarios, each run on a new filesystem.

use std::fs::{self, File};

use anyhow::Result;

use crate::files::Tree;
use crate::options::Workload::{self, *};
use crate::options::{DIRECT, KIB, MIB, Options};
use crate::run::{BLOCK_BYTES, Run, TREE, snapshot_milliseconds, stored_bytes};
use crate::{bulk, direct, mlperf, versions};

/// One cached epoch is over too soon to time well.
const CACHED_EPOCHS: u64 = 5;

pub struct Scenario {
    /// How much it stores, which decides the size of the images.
    pub data_bytes: u64,
    pub is_confined: bool,
    pub steps: Steps,
}

type Steps = fn(&mut Run<'_>) -> Result<()>;

/// The scenarios that the chosen workloads need.
pub fn plan(options: &Options) -> Vec<Scenario> {
    let small = |files| stored_bytes(files, options.file_kib);
    let (large, dataset) = (options.checkpoint_mib * MIB, mlperf::stored_bytes(options));
    let all: [(&[Workload], u64, Steps); _] = [
        (
            &[Create, List, Epoch, Snapshot, Clone, SnapshotLate, CloneLate],
            small(options.files),
            many_files,
        ),
        (&[Replicate], 2 * small(options.files), versions::replicate),
        (&[EpochSingle, EpochCached, Delete], small(options.few_files), few_files),
        (&[EpochSnapshot], small(options.few_files), frozen_files),
        (&[EpochLarge], stored_bytes(options.large_files, options.large_file_kib), large_files),
        (&[Write, Read, ReadDirect, ReadMapped, Scrub], large, checkpoint),
        (&[WriteText, ReadText], large, bulk::text),
        (&[MlperfSamples], dataset, mlperf::samples),
        (&[MlperfImages], dataset, mlperf::images),
        (&[MlperfShards], dataset, mlperf::shards),
        (&[MlperfSave, MlperfRestore], dataset, mlperf::checkpoint),
        (&[Ingest, PySmall, PyLoader], small(options.files), direct::small_files),
        (
            &[PyLarge, PyLargeAlike, PyLargeDisk],
            stored_bytes(options.large_files, options.large_file_kib),
            direct::large_files,
        ),
        (&[PyFile, PyFileDisk], large, direct::one_file),
        (&[PyModel], direct::model_bytes(options), direct::model),
        (&[Fsync], options.syncs * BLOCK_BYTES, log),
    ];
    all.into_iter()
        .filter(|(workloads, ..)| workloads.iter().any(|&workload| options.wants(workload)))
        .map(|(workloads, data_bytes, steps)| {
            let is_direct = DIRECT.contains(&workloads[0]) && options.memory_mib > 0;
            Scenario { data_bytes, is_confined: is_direct || options.confines(data_bytes), steps }
        })
        .collect()
}

fn many_files(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let tree = run.tree(options.files, options.file_kib);
    run.time(Create, tree.files as f64, |side| {
        tree.create(options.writers)?;
        side.sync()
    })?;
    run.time_cold(List, tree.files as f64, |_| tree.list_and_stat())?;
    run.first_epoch(Epoch, &tree, options.readers)?;
    if options.wants(Snapshot) {
        (run.record)(Snapshot, snapshot_milliseconds(run.side, "snapshot")?);
    }
    versions::branch(run)
}

fn few_files(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let tree = run.tree(options.few_files, options.file_kib);
    tree.create(options.writers)?;
    run.side.sync()?;
    run.first_epoch(EpochSingle, &tree, 1)?;
    if options.wants(EpochCached) {
        tree.read(&tree.shuffled(0), options.readers)?;
        let order: Vec<u64> = (1..=CACHED_EPOCHS).flat_map(|seed| tree.shuffled(seed)).collect();
        run.time(EpochCached, order.len() as f64, |_| tree.read(&order, options.readers))?;
    }
    run.time_cold(Delete, tree.files as f64, |side| {
        fs::remove_dir_all(&tree.root)?;
        side.sync()
    })
}

fn frozen_files(run: &mut Run<'_>) -> Result<()> {
    let tree = run.tree(run.options.few_files, run.options.file_kib);
    tree.create(run.options.writers)?;
    run.side.snapshot("frozen")?;
    run.side.make_cold()?;
    let root = run.side.mount_snapshot("frozen")?.join(TREE);
    run.epoch(EpochSnapshot, &Tree { root, ..tree }, 1)
}

fn large_files(run: &mut Run<'_>) -> Result<()> {
    let tree = run.tree(run.options.large_files, run.options.large_file_kib);
    tree.create(run.options.writers)?;
    run.first_epoch(EpochLarge, &tree, run.options.readers)
}

fn checkpoint(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let stream = run.stream(options.checkpoint_mib * MIB, options.transfer_kib * KIB);
    let mebibytes = options.checkpoint_mib as f64;
    run.time(Write, mebibytes, |_| stream.write(|_| Ok(())))?;
    run.time_cold(Read, mebibytes, |_| stream.read())?;
    run.time_cold(ReadDirect, mebibytes, |_| bulk::read_direct(&stream))?;
    run.time_cold(ReadMapped, mebibytes, |_| bulk::read_mapped(&stream))?;
    run.time_cold(Scrub, 2.0 * mebibytes / 1024.0, |side| side.scrub())
}

fn log(run: &mut Run<'_>) -> Result<()> {
    let stream = run.stream(run.options.syncs * BLOCK_BYTES, BLOCK_BYTES);
    run.time(Fsync, run.options.syncs as f64, |_| stream.write(File::sync_data))?;
    stream.read()
}
