//! The direct client from Python, beside Python's ordinary ways to read btrfs; and `ingest`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::Advice;

use crate::content::PAGE_BYTES;
use crate::files::Tree;
use crate::options::Workload::{self, *};
use crate::options::{MIB, Options, SideName};
use crate::process::run as execute;
use crate::raw;
use crate::run::{Run, seconds};

const SCRIPT: &str = include_str!("../python/direct.py");
/// What the script reads a large file in.
const PIECE_BYTES: u64 = MIB;
/// The best of these counts.
const RAW_THREADS: [u64; 4] = [4, 8, 16, 64];
const RAW_TRANSFER_BYTES: u64 = 2 * MIB;

pub fn label(workload: Workload, options: &Options) -> String {
    let Options { files, file_kib, large_files, large_file_kib, checkpoint_mib, .. } = options;
    let small = format!("{files} files of {file_kib} KiB");
    let large = format!("Python: shuffled, {large_files} files of {large_file_kib} KiB");
    let file = format!("Python: one file of {checkpoint_mib} MiB");
    let raw = "the raw disk in place of btrfs (MiB/s)";
    match workload {
        Ingest => format!("`ingest`, or `cp -a` and sync, {small} (files/s)"),
        PySmall => format!("Python: shuffled, {small} (files/s)"),
        PyLoader => format!("`DataLoader`, {} workers, {small} (files/s)", options.readers),
        PyLarge => format!("{large} (files/s)"),
        PyLargeAlike => format!("{large}, shuffled reads of that size from {raw}"),
        PyLargeDisk => format!("{large}, {raw}"),
        PyFile => format!("{file} (MiB/s)"),
        PyFileDisk => format!("{file}, {raw}"),
        _ => "Load a safetensors model into its tensors (MiB/s)".to_owned(),
    }
}

pub fn model_bytes(options: &Options) -> u64 {
    options.direct.model.iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// The seconds of the fastest of some cold runs, each of which must have read the `expected` sum.
fn fastest(run: &mut Run<'_>, workload: &str, paths: &[&Path], expected: u128) -> Result<f64> {
    let (options, side) = (run.options, run.side.name());
    let tries = match (workload, side) {
        ("loader" | "model", _) | (_, SideName::Cenote) => &[options.readers][..],
        _ => &options.direct.python_threads,
    };
    tries.iter().try_fold(f64::INFINITY, |best, threads| {
        run.side.make_cold()?;
        let mut python = Command::new(&options.direct.python);
        python.args(["-c", SCRIPT, workload, &side.to_string(), &threads.to_string()]).args(paths);
        let output = execute(&mut python).context("see --python")?;
        let (seconds, sum) = output.split_once(' ').context("the script printed no figure")?;
        ensure!(sum.parse() == Ok(expected), "read other bytes than were written");
        Ok(best.min(seconds.parse()?))
    })
}

/// What the script makes of these files or pieces, in this order.
fn sum_of<'a>(contents: impl Iterator<Item = &'a [u8]>) -> u128 {
    let mark = |content: &[u8]| content.len() as u128 + u128::from(content[content.len() - 1]);
    contents.zip(1..).map(|(content, place)| place * mark(content)).sum()
}

fn epoch(run: &mut Run<'_>, workload: &str, tree: &Tree<'_>) -> Result<f64> {
    let (order, list) = (tree.shuffled(0), tempfile::NamedTempFile::new()?);
    let name =
        |&file: &u64| Ok(format!("{}\n", tree.path(file).strip_prefix(&tree.root)?.display()));
    fs::write(&list, order.iter().map(name).collect::<Result<String>>()?)?;
    let expected = sum_of(order.iter().map(|&file| tree.content.piece(file, tree.file_bytes)));
    fastest(run, workload, &[&tree.root, list.path()], expected)
}

fn record(run: &mut Run<'_>, workload: Workload, figure: f64) {
    if run.options.wants(workload) {
        (run.record)(workload, figure);
    }
}

/// On btrfs's turn, records the disk's own speed in place of the side's. It reads as much in pieces
/// of `piece_bytes`, in `order` if there is one.
fn record_beside_disk(
    run: &mut Run<'_>,
    workload: Workload,
    (bytes, elapsed): (u64, f64),
    (piece_bytes, order): (u64, Option<Vec<u64>>),
) -> Result<()> {
    let order = order.unwrap_or_else(|| (0..bytes.div_ceil(piece_bytes)).collect());
    let faster = |best: f64, threads| {
        seconds(|| raw::read_pieces(run.images, &order, piece_bytes, threads))
            .map(|it| best.min(it))
    };
    let is_raw = run.side.name() == SideName::Btrfs && run.options.wants(workload);
    let elapsed =
        if is_raw { RAW_THREADS.into_iter().try_fold(f64::INFINITY, faster)? } else { elapsed };
    record(run, workload, bytes as f64 / MIB as f64 / elapsed);
    Ok(())
}

pub fn small_files(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let tree = run.tree(options.files, options.file_kib);
    if options.wants(Ingest) {
        ingest(run, &tree)?;
    } else {
        tree.create(options.writers)?;
    }
    for (workload, name) in [(PySmall, "files"), (PyLoader, "loader")] {
        if options.wants(workload) {
            let elapsed = epoch(run, name, &tree)?;
            record(run, workload, tree.files as f64 / elapsed);
        }
    }
    Ok(())
}

/// The source lies beside the images, is made once, and has none of its content cached.
fn ingest(run: &mut Run<'_>, tree: &Tree<'_>) -> Result<()> {
    let folder = run.images[0].with_file_name("source");
    let source = Tree { root: folder.join(tree.root.strip_prefix(run.side.root())?), ..*tree };
    if !folder.exists() {
        source.create(run.options.writers)?;
        rustix::fs::syncfs(File::open(&folder)?)?;
    }
    for file in 0..source.files {
        rustix::fs::fadvise(File::open(source.path(file))?, 0, None, Advice::DontNeed)?;
    }
    run.time(Ingest, tree.files as f64, |side| side.copy_in(&folder))?;
    tree.list_and_stat()
}

pub fn large_files(run: &mut Run<'_>) -> Result<()> {
    let tree = run.tree(run.options.large_files, run.options.large_file_kib);
    tree.create(run.options.writers)?;
    let elapsed = epoch(run, "files", &tree)?;
    record(run, PyLarge, tree.files as f64 / elapsed);
    let work = (tree.files * tree.file_bytes as u64, elapsed);
    let file_bytes = tree.file_bytes.next_multiple_of(PAGE_BYTES) as u64;
    record_beside_disk(run, PyLargeAlike, work, (file_bytes, Some(tree.shuffled(0))))?;
    record_beside_disk(run, PyLargeDisk, work, (RAW_TRANSFER_BYTES, None))
}

pub fn one_file(run: &mut Run<'_>) -> Result<()> {
    let stream = run.stream(run.options.checkpoint_mib * MIB, PIECE_BYTES);
    stream.write(|_| Ok(()))?;
    let expected =
        sum_of(stream.transfers().map(|(number, len)| stream.content.piece(number, len)));
    let elapsed = fastest(run, "one-file", &[&stream.path], expected)?;
    record(run, PyFile, run.options.checkpoint_mib as f64 / elapsed);
    record_beside_disk(run, PyFileDisk, (stream.size_bytes, elapsed), (RAW_TRANSFER_BYTES, None))
}

pub fn model(run: &mut Run<'_>) -> Result<()> {
    let original = run.options.direct.model.as_ref().context("py-model needs --model FILE")?;
    let copy = run.side.root().join("model.safetensors");
    let bytes = fs::copy(original, &copy).with_context(|| format!("copying {original:?}"))?;
    let elapsed = fastest(run, "model", &[&copy, original], 0)?;
    record(run, PyModel, bytes as f64 / MIB as f64 / elapsed);
    Ok(())
}
