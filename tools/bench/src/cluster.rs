//! A GlusterFS volume with a copy on each of three nodes, whose bricks are on Cenote mirrors or on
//! btrfs RAID1. The nodes and their client are those of the tests.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::content::Content;
use crate::figures::figure;
use crate::files::{Stream, Tree, require_mount};
use crate::options::{KIB, MIB, Options, SideName, Workload};
use crate::process::{check_interrupt, run};
use crate::report::{compare, label};
use crate::run::{seconds, stored_bytes};
use crate::scratch::Scratch;
use crate::side::{Btrfs, Cenote, Side};

const LAB: &str = include_str!("../../../tests/cluster/lab");
const NODES: [&str; 3] = ["node1", "node2", "node3"];
/// Room for either side's metadata, logs and reserves.
const OVERHEAD_BYTES: u64 = 768 * MIB;

/// Returns a Markdown table.
pub fn measure(options: &Options, content: &Content) -> Result<String> {
    let folder = tempfile::tempdir_in(&options.dir)
        .with_context(|| format!("cannot make a folder in {:?}", options.dir))?;
    let Options { cluster_mib, cluster_files, file_kib, readers, writers, .. } = options;
    let image_bytes =
        cluster_mib * MIB + 2 * stored_bytes(*cluster_files, *file_kib) + OVERHEAD_BYTES;
    let scratches = NODES.map(|_| Scratch::with_images_of(folder.path(), 2, image_bytes, content));
    let scratches = scratches.into_iter().collect::<Result<Vec<_>>>()?;
    let files = format!("{cluster_files} files of {file_kib} KiB");
    let rows = [
        format!("Write {cluster_mib} MiB and fsync (MiB/s)"),
        format!("Create {files} and sync, {writers} at a time (files/s)"),
        format!("Read {cluster_mib} MiB, cold (MiB/s)"),
        format!("Read {files}, cold and shuffled, {readers} at a time (files/s)"),
    ];

    let mut order = options.side.map_or(vec![SideName::Btrfs, SideName::Cenote], |name| vec![name]);
    let mut figures: [[Vec<f64>; 2]; 4] = Default::default();
    for round in 1..=options.rounds {
        for &name in &order {
            let rates = turn(name, folder.path(), &scratches, options, content)
                .with_context(|| format!("on {name}"))?;
            for ((rate, row), sides) in rates.into_iter().zip(&rows).zip(&mut figures) {
                eprintln!("round {round}, {name}: {row}: {}", figure(rate));
                sides[name as usize].push(rate);
            }
        }
        order.reverse();
    }

    let title = label(Workload::Cluster, options);
    let mut table = format!("| {title} | On btrfs | On Cenote | Ratio | Range of ratio |\n");
    table += "|---|--:|--:|--:|--:|\n";
    for (row, sides) in rows.iter().zip(&figures) {
        table += &format!("| {row} | {} |\n", compare(row, sides));
    }
    Ok(table)
}

/// Makes a new cluster, and returns the rate of each row on it.
fn turn(
    name: SideName,
    folder: &Path,
    scratches: &[Scratch],
    options: &Options,
    content: &Content,
) -> Result<[f64; 4]> {
    let mut sides: Vec<Box<dyn Side>> = Vec::new();
    for scratch in scratches {
        sides.push(match name {
            SideName::Btrfs => Box::new(Btrfs::create(scratch)?),
            SideName::Cenote => Box::new(Cenote::create(scratch, options, &[])?),
        });
    }
    let volume = folder.join("client/root/run/volume");
    let stream = Stream {
        path: volume.join("stream"),
        size_bytes: options.cluster_mib * MIB,
        transfer_bytes: (options.transfer_kib * KIB) as usize,
        first_piece: 0,
        content,
    };
    let tree = Tree {
        root: volume.join("tree"),
        files: options.cluster_files,
        file_bytes: (options.file_kib * KIB) as usize,
        files_per_directory: options.files_per_directory,
        content,
    };
    let (mebibytes, files) = (options.cluster_mib as f64, tree.files as f64);

    let lab = Lab::start(folder, &sides)?;
    lab.create_volume()?;
    lab.mount(&volume)?;
    let write = mebibytes / seconds(|| stream.write(|_| Ok(())))?;
    let create = files
        / seconds(|| {
            tree.create(options.writers)?;
            sides.iter().try_for_each(|side| side.sync())
        })?;
    lab.on("client", "umount /run/volume")?;
    drop(lab);

    sides.iter_mut().try_for_each(|side| side.make_cold())?;
    let lab = Lab::start(folder, &sides)?;
    lab.mount(&volume)?;
    let read = mebibytes / seconds(|| stream.read())?;
    tree.list_and_stat()?;
    let shuffled = files / seconds(|| tree.read(&tree.shuffled(0), options.readers))?;
    drop(lab);

    sides.iter_mut().try_for_each(|side| side.unmount())?;
    NODES.iter().try_for_each(|node| fs::remove_dir_all(folder.join(node)))?;
    Ok([write, create, read, shuffled])
}

/// Dropping it ends every process and mount of the nodes and the client.
struct Lab {
    process: Child,
    folder: PathBuf,
}

impl Lab {
    /// Each node finds its side's files at `/run/disk`.
    fn start(folder: &Path, sides: &[Box<dyn Side + '_>]) -> Result<Self> {
        let script = folder.join("lab");
        fs::write(&script, LAB)?;
        let mut command = Command::new("bash");
        command.arg(script).arg(folder).args(sides.iter().map(|side| side.root()));
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut lab = Self { process: command.spawn()?, folder: folder.into() };
        let output = lab.process.stdout.take().context("the lab has no output")?;
        let is_ready = BufReader::new(output).lines().next().is_some();
        ensure!(is_ready, "the cluster did not start; is glusterfs-server installed?");
        Ok(lab)
    }

    fn on(&self, host: &str, line: &str) -> Result<String> {
        check_interrupt()?;
        run(Command::new(self.folder.join("ssh")).args([host, line]))
    }

    /// For what succeeds only once the nodes have heard from each other.
    fn eventually(&self, line: &str) -> Result<String> {
        self.on("node1", &format!("timeout 120 sh -c 'until {line}; do sleep 0.1; done'"))
    }

    fn create_volume(&self) -> Result<()> {
        self.on("node1", "gluster peer probe node2 && gluster peer probe node3")?;
        let bricks = NODES.map(|node| format!("{node}:/run/disk/brick")).join(" ");
        self.eventually(&format!("gluster volume create bench replica 3 {bricks}"))?;
        self.eventually("gluster volume start bench").map(drop)
    }

    fn mount(&self, volume: &Path) -> Result<()> {
        self.eventually("[ $(gluster volume heal bench info | grep -c \"entries: 0\") = 3 ]")?;
        self.on("client", "mkdir /run/volume && mount -t glusterfs node1:/bench /run/volume")?;
        require_mount(volume)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}
