//! btrfs RAID1 on two loop devices with direct I/O.
//!
//! Discards are off at format and at mount, because they would punch holes in the images.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{DATASET, Side};
use crate::process::{run, warn};
use crate::scratch::Scratch;

pub struct Btrfs<'a> {
    mount_point: &'a Path,
    devices: [LoopDevice; 2],
    uuid: String,
    mounted: bool,
}

impl<'a> Btrfs<'a> {
    pub fn create(scratch: &'a Scratch) -> Result<Self> {
        let [first, second] = &scratch.images;
        let mut this = Self {
            mount_point: &scratch.mount_point,
            devices: [LoopDevice::attach(first)?, LoopDevice::attach(second)?],
            uuid: fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().into(),
            mounted: false,
        };
        run(Command::new("mkfs.btrfs")
            .args(["--force", "--nodiscard", "--data=raid1", "--metadata=raid1"])
            .args(["--uuid", &this.uuid, &this.devices[0].0, &this.devices[1].0]))?;
        this.mount()?;
        run(Command::new("btrfs").args(["subvolume", "create"]).arg(this.root()))?;
        this.sync()?;
        Ok(this)
    }
}

impl Side for Btrfs<'_> {
    fn root(&self) -> PathBuf {
        self.mount_point.join(DATASET)
    }

    fn mount(&mut self) -> Result<()> {
        let options = format!("noatime,nodiscard,device={}", self.devices[1].0);
        run(Command::new("mount")
            .args(["-t", "btrfs", "-o", &options, &self.devices[0].0])
            .arg(self.mount_point))?;
        self.mounted = true;
        Ok(())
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

    fn scrub(&self) -> Result<()> {
        run(Command::new("btrfs").args(["scrub", "start", "-B"]).arg(self.mount_point)).map(drop)
    }
}

impl Drop for Btrfs<'_> {
    fn drop(&mut self) {
        if self.mounted {
            warn(run(Command::new("umount").arg("--lazy").arg(self.mount_point)));
        }
        // A scrub leaves a record of itself, and the kernel remembers the members it has seen.
        let _ = fs::remove_file(format!("/var/lib/btrfs/scrub.status.{}", self.uuid));
        let devices = self.devices.iter().map(|device| &device.0);
        let _ = run(Command::new("btrfs").args(["device", "scan", "--forget"]).args(devices));
    }
}

struct LoopDevice(String);

impl LoopDevice {
    fn attach(image: &Path) -> Result<Self> {
        let flags = ["--find", "--show", "--direct-io=on", "--sector-size=4096"];
        let device = Self(run(Command::new("losetup").args(flags).arg(image))?);
        // The kernel may fall back to the page cache, which would keep "cold" data warm.
        let direct =
            run(Command::new("losetup").args(["--noheadings", "--output=DIO", &device.0]))?;
        ensure!(
            direct == "1",
            "no direct I/O for a loop device on {image:?}; choose another --dir"
        );
        Ok(device)
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        warn(run(Command::new("losetup").args(["--detach", &self.0])));
    }
}
