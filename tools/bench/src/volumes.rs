//! A volume over NBD, beside `qemu-nbd` serving a raw file on btrfs RAID1 and qcow2 on the bare
//! disk. fio is the client, on a Unix socket.

use std::fs;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::content::Content;
use crate::figures::{figure, median};
use crate::options::{MIB, Options, SideName, VolumeOptions, Workload};
use crate::process::{check_interrupt, run};
use crate::report::{compare, label};
use crate::scratch::Scratch;
use crate::side::{Btrfs, Cenote, Side};

const VOLUME: &str = "bench/volume";

/// Each job's label, its arguments to fio, and the KiB in its unit. The sequential ones come
/// first, since random writes scatter the copy-on-write sides.
const JOBS: [(&str, &str, f64); 5] = [
    ("1 MiB writes, depth 8 (MiB/s)", "--rw=write --bs=1M --iodepth=8", 1024.0),
    ("1 MiB reads, depth 8 (MiB/s)", "--rw=read --bs=1M --iodepth=8", 1024.0),
    ("4 KiB random reads, depth 32 (per s)", "--rw=randread --bs=4k --iodepth=32", 4.0),
    ("4 KiB random writes, depth 32 (per s)", "--rw=randwrite --bs=4k --iodepth=32", 4.0),
    ("4 KiB random write + flush (per s)", "--rw=randwrite --bs=4k --fsync=1", 4.0),
];

#[derive(Clone, Copy, Debug)]
enum Server {
    Btrfs,
    Cenote,
    Qcow2,
}

/// Returns a Markdown table.
pub fn measure(options: &Options, content: &Content) -> Result<String> {
    let scratch = Scratch::new(&options.dir, options.volume.volume_mib * MIB, content)?;
    let mut order = match options.side {
        None => vec![Server::Btrfs, Server::Cenote, Server::Qcow2],
        Some(SideName::Btrfs) => vec![Server::Btrfs],
        Some(SideName::Cenote) => vec![Server::Cenote],
    };
    let mut figures: [[Vec<f64>; 3]; JOBS.len()] = Default::default();
    for round in 1..=options.rounds {
        for &server in &order {
            let rates =
                turn(server, &scratch, options).with_context(|| format!("on {server:?}"))?;
            for ((rate, (job, ..)), sides) in rates.into_iter().zip(JOBS).zip(&mut figures) {
                eprintln!("round {round}, {server:?}: {job}: {}", figure(rate));
                sides[server as usize].push(rate);
            }
        }
        order.reverse();
    }

    let title = label(Workload::Volumes, options);
    let mut table =
        format!("| {title} | Raw on btrfs | Cenote | Ratio | Range of ratio | qcow2 |\n");
    table += "|---|--:|--:|--:|--:|--:|\n";
    for ((job, ..), [btrfs, cenote, qcow2]) in JOBS.iter().zip(figures) {
        let qcow2 = median(&qcow2).map_or("-".into(), figure);
        table += &format!("| {job} | {} | {qcow2} |\n", compare(job, &[btrfs, cenote]));
    }
    Ok(table)
}

/// Serves a new disk, and returns the rate of each job on it.
fn turn(server: Server, scratch: &Scratch, options: &Options) -> Result<Vec<f64>> {
    let (volume, socket) = (&options.volume, scratch.run_folder.path().join("nbd"));
    let on_qemu = |image: &Path, format| {
        let rates =
            Qemu::serve(image, format, volume, &socket).and_then(|_qemu| jobs(&socket, volume));
        fs::remove_file(image).map_err(Into::into).and(rates)
    };
    match server {
        Server::Qcow2 => on_qemu(&scratch.folder.path().join("disk.qcow2"), "qcow2"),
        Server::Btrfs => {
            let mut btrfs = Btrfs::create(scratch)?;
            let rates = on_qemu(&btrfs.root().join("disk.raw"), "raw")?;
            btrfs.unmount().map(|()| rates)
        }
        Server::Cenote => {
            let mut pool = Cenote::create(scratch, options, &[])?;
            let properties = volume.volume_property.iter().map(|property| format!("-o{property}"));
            let size = format!("{}M", volume.volume_mib);
            run(pool.command(&["create", "-V", &size, VOLUME]).args(properties))?;
            run(pool.command(&["serve", "nbd", VOLUME, "--socket"]).arg(&socket))?;
            let rates = jobs(&socket, volume)?;
            pool.unmount().map(|()| rates)
        }
    }
}

fn jobs(socket: &Path, volume: &VolumeOptions) -> Result<Vec<f64>> {
    fio(socket, JOBS[0].1).context("filling the disk")?;
    let limit = format!("--time_based --runtime={}ms", volume.volume_milliseconds);
    let rate =
        |&(_, job, unit): &(_, &str, f64)| Ok(fio(socket, &format!("{job} {limit}"))? / unit);
    JOBS.iter().map(rate).collect()
}

/// KiB a second. The time of a job that writes includes a last flush.
fn fio(socket: &Path, job: &str) -> Result<f64> {
    check_interrupt()?;
    let common = "--name=job --ioengine=nbd --uri=nbd+unix:///?socket=nbd --end_fsync=1 \
        --randrepeat=0 --output-format=terse --terse-version=3";
    let mut fio = Command::new("fio");
    fio.current_dir(socket.parent().context("the socket has no folder")?);
    let output = run(fio.args(common.split_whitespace()).args(job.split_whitespace()))?;
    let line = output.lines().find(|line| line.starts_with("3;")).context("fio gave no result")?;
    // The bandwidths of reading and of writing.
    let field = |index| line.split(';').nth(index).context("fio's result is short");
    Ok(field(6)?.parse::<f64>()? + field(47)?.parse::<f64>()?)
}

struct Qemu(Child);

impl Qemu {
    fn serve(image: &Path, format: &str, volume: &VolumeOptions, socket: &Path) -> Result<Self> {
        let size = format!("{}M", volume.volume_mib);
        run(Command::new("qemu-img").args(["create", "-f", format]).arg(image).arg(size))?;
        let mut command = Command::new("qemu-nbd");
        command.args([
            "--cache=none",
            "--aio=io_uring",
            "--persistent",
            "--shared=0",
            "-f",
            format,
        ]);
        command.arg("--socket").args([socket, image]).process_group(0).stderr(Stdio::null());
        let mut qemu = Self(command.spawn().context("cannot run qemu-nbd")?);
        while UnixStream::connect(socket).is_err() {
            ensure!(qemu.0.try_wait()?.is_none(), "{command:?} has failed");
            check_interrupt()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(qemu)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Its image is about to be deleted, and the next server replaces its socket.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
