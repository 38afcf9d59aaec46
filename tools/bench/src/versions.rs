//! The costs of version control: beside btrfs where it has the like, and else on their own.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cgroup::MemoryLimit;
use crate::content::Content;
use crate::figures::{figure, median};
use crate::files::{Stream, Tree};
use crate::options::{KIB, MIB, Options, Workload};
use crate::process::{self, check_interrupt};
use crate::report::label;
use crate::run::{Run, seconds, snapshot_milliseconds, stored_bytes, tree};
use crate::scratch::Scratch;
use crate::side::{Cenote, Side};

const CLONES: u64 = 11;
const CHANGED_FILES: u64 = 10;
const CHANGE_BYTES: usize = 4096;
const LISTED_FILESYSTEMS: u64 = 100;

/// The clone command, and both commands again once snapshots have piled up.
pub fn branch(run: &mut Run<'_>) -> Result<()> {
    let (options, side) = (run.options, &*run.side);
    if options.wants(Workload::Clone) {
        (run.record)(Workload::Clone, clone_milliseconds(side, "early")?);
    }
    if options.wants(Workload::SnapshotLate) || options.wants(Workload::CloneLate) {
        for number in 0..options.snapshots {
            check_interrupt()?;
            fs::write(side.root().join("latest"), number.to_string())?;
            side.snapshot(&format!("pile{number}"))?;
        }
        (run.record)(Workload::SnapshotLate, snapshot_milliseconds(side, "late")?);
        (run.record)(Workload::CloneLate, clone_milliseconds(side, "late")?);
    }
    Ok(())
}

/// The median time until a writable copy can be used.
fn clone_milliseconds(side: &dyn Side, snapshot: &str) -> Result<f64> {
    side.snapshot(snapshot)?;
    let times = (0..CLONES).map(|number| {
        check_interrupt()?;
        let name = format!("{snapshot}-clone{number}");
        let elapsed = seconds(|| side.clone_snapshot(snapshot, &name))?;
        ensure!(side.root().with_file_name(name).join("tree").is_dir(), "the clone has no files");
        Ok(1000.0 * elapsed)
    });
    median(&times.collect::<Result<Vec<_>>>()?).context("no clone was made")
}

/// A cold, full `send | receive`, until the copy is durable. The copy is then read back.
pub fn replicate(run: &mut Run<'_>) -> Result<()> {
    let options = run.options;
    let tree = tree(run.side, options, run.content, options.files, options.file_kib);
    tree.create(options.writers)?;
    run.side.snapshot("sent")?;
    run.side.make_cold()?;
    let (mut sender, mut receiver, copy) = run.side.replication("sent")?;
    let elapsed =
        seconds(|| process::pipe(&mut sender, &mut receiver).and_then(|()| run.side.sync()))?;
    (run.record)(Workload::Replicate, tree.files as f64 / elapsed);
    let copy = Tree { root: copy.join("tree"), ..tree };
    copy.read(&Vec::from_iter(0..copy.files), options.readers)
}

type Record<'a> = &'a mut dyn FnMut(&str, f64);
type Steps = fn(&mut Cenote<'_>, &Options, &Content, Record<'_>) -> Result<()>;

/// A Markdown table for each of the wanted workloads that only Cenote has.
pub fn measure_alone(options: &Options, content: &Content) -> Result<String> {
    let all: [(Workload, u64, Steps); 3] = [
        (Workload::Changes, stored_bytes(options.scale_files, options.scale_file_kib), changes),
        (Workload::Hash, options.hash_mib * MIB, hash),
        (Workload::ListSnapshots, 0, list_snapshots),
    ];
    let mut tables = String::new();
    for (workload, data_bytes, steps) in all.into_iter().filter(|one| options.wants(one.0)) {
        let scratch = Scratch::new(&options.dir, data_bytes, content)?;
        let is_confined = workload == Workload::Hash && options.confines(data_bytes);
        let _limit =
            is_confined.then(|| MemoryLimit::enter(options.memory_mib * MIB)).transpose()?;
        let mut pool = Cenote::create(&scratch, options, &[])?;
        tables += &format!("\n| {} | |\n|---|--:|\n", label(workload, options));
        steps(&mut pool, options, content, &mut |what, value| {
            eprintln!("{what}: {}", figure(value));
            tables += &format!("| {what} | {} |\n", figure(value));
        })?;
        pool.unmount()?;
    }
    Ok(tables)
}

/// The median milliseconds of a command on a freshly imported pool, and what it printed.
fn cold(pool: &mut Cenote<'_>, options: &Options, mut command: Command) -> Result<(f64, Vec<u8>)> {
    let (mut times, mut printed) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        pool.make_cold()?;
        times.push(1000.0 * seconds(|| process::output(&mut command).map(|all| printed = all))?);
    }
    Ok((median(&times).context("no round was run")?, printed))
}

fn changes(
    pool: &mut Cenote<'_>,
    options: &Options,
    content: &Content,
    record: Record<'_>,
) -> Result<()> {
    let tree = tree(pool, options, content, options.scale_files, options.scale_file_kib);
    tree.create(options.writers)?;
    pool.snapshot("before")?;
    let changed: Vec<_> = tree.shuffled(0).into_iter().take(CHANGED_FILES as usize).collect();
    for &file in &changed {
        let piece = content.piece(tree.files + file, CHANGE_BYTES);
        File::options().write(true).open(tree.path(file))?.write_all(piece)?;
    }
    pool.snapshot("after")?;
    let (before, after) = (pool.snapshot_name("before"), pool.snapshot_name("after"));

    let (time, lines) = cold(pool, options, pool.command(&["diff", &before, &after]))?;
    ensure!(lines.iter().filter(|&&byte| byte == b'\n').count() == changed.len(), "a wrong diff");
    record("diff, cold (ms)", time);
    let (time, stream) = cold(pool, options, pool.command(&["send", "-i", &before, &after]))?;
    record("send -i, cold (ms)", time);
    record("The change (KiB)", (changed.len() * CHANGE_BYTES) as f64 / KIB as f64);
    record("Its stream (KiB)", stream.len() as f64 / KIB as f64);
    record(
        "fingerprint, cold (ms)",
        cold(pool, options, pool.command(&["fingerprint", &after]))?.0,
    );
    Ok(())
}

fn hash(
    pool: &mut Cenote<'_>,
    options: &Options,
    content: &Content,
    record: Record<'_>,
) -> Result<()> {
    let (path, size_bytes) = (pool.root().join("checkpoint"), options.hash_mib * MIB);
    Stream {
        path: path.clone(),
        size_bytes,
        transfer_bytes: MIB as usize,
        first_piece: 0,
        content,
    }
    .write(|_| Ok(()))?;
    let on_file = |mut command: Command| {
        command.arg(&path);
        command
    };
    let (ours, hash) = cold(pool, options, on_file(pool.command(&["hash"])))?;
    record("cenote hash (ms)", ours);
    let mut fastest = f64::MAX;
    for (what, flags) in [("b3sum (ms)", &[][..]), ("b3sum --no-mmap (ms)", &["--no-mmap"])] {
        let mut b3sum = Command::new("b3sum");
        b3sum.args(flags);
        let (theirs, expected) = cold(pool, options, on_file(b3sum))?;
        ensure!(hash == expected, "cenote hash and b3sum disagree");
        record(what, theirs);
        fastest = fastest.min(theirs);
    }
    record("The faster b3sum over cenote hash", fastest / ours);
    let mut cp = on_file(Command::new("cp"));
    cp.arg("--remove-destination").arg(pool.root().join("copy"));
    record("cp (ms)", cold(pool, options, cp)?.0);
    Ok(())
}

fn list_snapshots(
    pool: &mut Cenote<'_>,
    options: &Options,
    _: &Content,
    record: Record<'_>,
) -> Result<()> {
    let dataset = pool.dataset_name();
    for number in 1..LISTED_FILESYSTEMS {
        let name = format!("{dataset}/{number}");
        process::run(&mut pool.command(&["create", "-o", "mountpoint=none", &name]))?;
    }
    let each = options.listed_snapshots.div_ceil(LISTED_FILESYSTEMS);
    for number in 0..each {
        check_interrupt()?;
        process::run(&mut pool.command(&[
            "snapshot",
            "-r",
            &pool.snapshot_name(&number.to_string()),
        ]))?;
    }
    let (time, lines) = cold(pool, options, pool.command(&["list", "-Ht", "snapshot"]))?;
    let count = lines.iter().filter(|&&byte| byte == b'\n').count() as u64;
    ensure!(count == each * LISTED_FILESYSTEMS, "listed {count} snapshots");
    record("list -t snapshot (ms)", time);
    pool.unmount()?;
    record("Import and mount (ms)", 1000.0 * seconds(|| pool.mount())?);
    Ok(())
}
