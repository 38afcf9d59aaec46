//! btrfs RAID1 on two loop devices with direct I/O.
//!
//! Discards are off at format and at mount, because they would punch holes in the images.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cenote_loop::{LoopDevice, Settings};

use super::interface::{DATASET, Mirror, Side};
use crate::options::SideName;
use crate::process::{run, warn};
use crate::scratch::Scratch;

pub struct Btrfs<'a> {
    mount_point: &'a Path,
    devices: Vec<LoopDevice>,
    uuid: String,
    mounted: bool,
    compression: &'static str,
}

impl<'a> Btrfs<'a> {
    pub fn create(scratch: &'a Scratch) -> Result<Self> {
        let mut this = Self {
            mount_point: &scratch.mount_point,
            devices: Vec::new(),
            uuid: fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().into(),
            mounted: false,
            compression: "no",
        };
        for image in &scratch.images {
            this.devices.push(attach(image)?);
        }
        run(Command::new("mkfs.btrfs")
            .args(["--force", "--nodiscard", "--data=raid1", "--metadata=raid1"])
            .args(["--uuid", &this.uuid])
            .args(this.devices.iter().map(LoopDevice::path)))?;
        this.mount()?;
        run(Command::new("btrfs").args(["subvolume", "create"]).arg(this.root()))?;
        this.sync()?;
        Ok(this)
    }

    fn mount_with(&mut self, option: &str) -> Result<()> {
        run(Command::new("mount")
            .args([
                "-t",
                "btrfs",
                "-o",
                &format!("noatime,nodiscard,compress={},{option}", self.compression),
            ])
            .args([self.devices[0].path(), self.mount_point]))?;
        self.mounted = true;
        Ok(())
    }
}

impl Side for Btrfs<'_> {
    fn name(&self) -> SideName {
        SideName::Btrfs
    }

    fn root(&self) -> PathBuf {
        self.mount_point.join(DATASET)
    }

    fn mount(&mut self) -> Result<()> {
        self.mount_with(&format!("device={}", self.devices[1].path().display()))
    }

    fn unmount(&mut self) -> Result<()> {
        run(Command::new("umount").arg(self.mount_point))?;
        self.mounted = false;
        Ok(())
    }

    fn snapshot(&self, name: &str) -> Result<()> {
        let paths = [self.root(), self.mount_point.join(name)];
        run(Command::new("btrfs").args(["subvolume", "snapshot", "-r"]).args(paths)).map(drop)
    }

    fn clone_snapshot(&self, snapshot: &str, name: &str) -> Result<()> {
        let paths = [snapshot, name].map(|name| self.mount_point.join(name));
        run(Command::new("btrfs").args(["subvolume", "snapshot"]).args(paths)).map(drop)
    }

    fn replication(&self, snapshot: &str) -> Result<(Command, Command, PathBuf)> {
        let (mut sender, mut receiver) = (Command::new("btrfs"), Command::new("btrfs"));
        let folder = self.mount_point.join("received");
        fs::create_dir(&folder)?;
        sender.args(["send", "--proto", "0"]).arg(self.mount_point.join(snapshot));
        receiver.arg("receive").arg(&folder);
        Ok((sender, receiver, folder.join(snapshot)))
    }

    fn mount_snapshot(&self, name: &str) -> Result<PathBuf> {
        Ok(self.mount_point.join(name))
    }

    fn compress(&mut self) -> Result<()> {
        self.compression = "lzo";
        self.make_cold()
    }

    fn copy_in(&self, folder: &Path) -> Result<()> {
        run(Command::new("cp").arg("-aT").arg(folder).arg(self.root()))?;
        self.sync()
    }

    fn scrub(&self) -> Result<()> {
        run(Command::new("btrfs").args(["scrub", "start", "-B"]).arg(self.mount_point)).map(drop)
    }
}

impl Mirror for Btrfs<'_> {
    fn lose_second(&mut self) -> Result<()> {
        self.unmount()?;
        run(Command::new("wipefs").args(["--all", "--force"]).arg(self.devices[1].path()))?;
        self.mount_with("degraded")
    }

    fn rebuild_second(&self) -> Result<()> {
        let mut replace = Command::new("btrfs");
        replace.args(["replace", "start", "-Bf", "--nodiscard", "2"]);
        run(replace.args([self.devices[1].path(), self.mount_point])).map(drop)
    }
}

impl Drop for Btrfs<'_> {
    fn drop(&mut self) {
        if self.mounted {
            warn(run(Command::new("umount").arg("--lazy").arg(self.mount_point)));
        }
        // A scrub leaves a record of itself, and the kernel remembers the members it has seen.
        let _ = fs::remove_file(format!("/var/lib/btrfs/scrub.status.{}", self.uuid));
        let devices = self.devices.iter().map(LoopDevice::path);
        let _ = run(Command::new("btrfs").args(["device", "scan", "--forget"]).args(devices));
        self.devices.drain(..).for_each(|device| warn(device.release().map_err(Into::into)));
    }
}

/// With the page cache in between, "cold" data would stay warm.
fn attach(image: &Path) -> Result<LoopDevice> {
    let settings = Settings { sector_bytes: 4096, direct: true, ..Settings::default() };
    let backing = File::options().read(true).write(true).open(image)?;
    LoopDevice::attach(backing, settings)
        .with_context(|| format!("cannot make a loop device on {image:?}; try another --dir"))
}
