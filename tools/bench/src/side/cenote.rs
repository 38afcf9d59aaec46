//! A Cenote mirror on the two images, with a run folder of its own.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::interface::{DATASET, Mirror, Side};
use crate::files::require_mount;
use crate::options::{KIB, Options, SideName};
use crate::process::{run, warn};
use crate::scratch::Scratch;

const POOL: &str = "bench";
/// Discards would punch holes in the images, which slows whoever writes there next.
const KEEP_IMAGES_WHOLE: &str = "autotrim=off";
const EXIT_PATIENCE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

pub struct Cenote<'a> {
    scratch: &'a Scratch,
    binary: PathBuf,
    /// `-o` arguments for create and import.
    properties: Vec<String>,
    imported: bool,
    /// The handle keeps naming this process even if its id is reused.
    daemon: Option<(Pid, OwnedFd)>,
}

impl<'a> Cenote<'a> {
    pub fn create(scratch: &'a Scratch, options: &Options, properties: &[&str]) -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name("cenote");
        let binary = options.cenote.clone().unwrap_or(beside);
        let given = options.pool_property.iter().map(String::as_str);
        let properties =
            [KEEP_IMAGES_WHOLE].into_iter().chain(given).chain(properties.iter().copied());
        let properties = properties.map(|property| format!("-o{property}")).collect();
        let mut this = Self { scratch, binary, properties, imported: false, daemon: None };
        this.start(
            this.command(&["pool", "create", "-f", "-m"])
                .arg(&scratch.mount_point)
                .args([POOL, if scratch.images.len() == 2 { "mirror" } else { "raidz2" }])
                .args(&scratch.images),
        )?;
        run(&mut this.command(&["create", &this.dataset_name()]))?;
        require_mount(&this.root())?;
        Ok(this)
    }

    pub fn dataset_name(&self) -> String {
        format!("{POOL}/{DATASET}")
    }

    pub fn snapshot_name(&self, name: &str) -> String {
        format!("{}@{name}", self.dataset_name())
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("CENOTE_RUN_DIR", self.scratch.run_folder.path()).args(arguments);
        command
    }

    fn start(&mut self, command: &mut Command) -> Result<()> {
        run(command.args(&self.properties))?;
        self.imported = true;
        let pid = run(&mut self.command(&["pool", "get", "-Hp", "-o", "value", "pid", POOL]))?;
        let pid = Pid::from_raw(pid.parse()?).context("the pool has no daemon")?;
        self.daemon = Some((pid, pidfd_open(pid, PidfdFlags::empty())?));
        Ok(())
    }

    /// Runs a pool command on the first `count` images.
    pub fn each_device(&self, verb: &[&str], count: usize) -> Result<()> {
        run(self.command(&["pool"]).args(verb).arg(POOL).args(&self.scratch.images[..count]))
            .map(drop)
    }

    pub fn start_scrub(&self) -> Result<()> {
        run(&mut self.command(&["pool", "scrub", POOL])).map(drop)
    }

    pub fn await_scrub(&self) -> Result<()> {
        run(&mut self.command(&["pool", "wait", "-t", "scrub", POOL])).map(drop)
    }

    /// The most memory the daemon has held since the pool was last imported.
    pub fn peak_resident_bytes(&self) -> Result<u64> {
        let (pid, _) = self.daemon.as_ref().context("the pool is not imported")?;
        let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("the daemon has exited")?.trim().parse::<u64>()? * KIB)
    }
}

impl Side for Cenote<'_> {
    fn name(&self) -> SideName {
        SideName::Cenote
    }

    fn root(&self) -> PathBuf {
        self.scratch.mount_point.join(DATASET)
    }

    fn mount(&mut self) -> Result<()> {
        let mut import = self.command(&["pool", "import", "-d"]);
        self.start(import.arg(self.scratch.folder.path()).arg(POOL))
    }

    fn unmount(&mut self) -> Result<()> {
        run(&mut self.command(&["pool", "export", POOL]))?;
        (self.imported, self.daemon) = (false, None);
        Ok(())
    }

    fn snapshot(&self, name: &str) -> Result<()> {
        run(&mut self.command(&["snapshot", &self.snapshot_name(name)])).map(drop)
    }

    fn clone_snapshot(&self, snapshot: &str, name: &str) -> Result<()> {
        let (snapshot, name) = (self.snapshot_name(snapshot), format!("{POOL}/{name}"));
        run(&mut self.command(&["clone", &snapshot, &name])).map(drop)
    }

    fn replication(&self, snapshot: &str) -> Result<(Command, Command, PathBuf)> {
        let sender = self.command(&["send", &self.snapshot_name(snapshot)]);
        let receiver = self.command(&["receive", &format!("{POOL}/received")]);
        Ok((sender, receiver, self.scratch.mount_point.join("received")))
    }

    fn mount_snapshot(&self, name: &str) -> Result<PathBuf> {
        let folder = self.scratch.mount_point.join(name);
        fs::create_dir_all(&folder)?;
        run(self.command(&["mount", &format!("{POOL}/{DATASET}@{name}")]).arg(&folder))?;
        require_mount(&folder).map(|()| folder)
    }

    /// It does so by default.
    fn compress(&mut self) -> Result<()> {
        Ok(())
    }

    fn copy_in(&self, folder: &Path) -> Result<()> {
        run(self.command(&["ingest"]).arg(folder).arg(format!("{POOL}/{DATASET}"))).map(drop)
    }

    fn scrub(&self) -> Result<()> {
        run(&mut self.command(&["pool", "scrub", "-w", POOL])).map(drop)
    }

    /// Older kernels do not pass `syncfs` on to a FUSE daemon.
    fn sync(&self) -> Result<()> {
        run(&mut self.command(&["pool", "sync", POOL])).map(drop)
    }
}

impl Mirror for Cenote<'_> {
    fn lose_second(&mut self) -> Result<()> {
        run(self.command(&["pool", "offline", POOL]).arg(&self.scratch.images[1]))?;
        self.make_cold()
    }

    fn rebuild_second(&self) -> Result<()> {
        run(self.command(&["pool", "replace", "-fw", POOL]).arg(&self.scratch.images[1])).map(drop)
    }
}

impl Drop for Cenote<'_> {
    fn drop(&mut self) {
        if self.imported {
            warn(run(&mut self.command(&["pool", "export", "-f", POOL])));
        }
        // What is left of a daemon that died, or would not export.
        if let Some((_, daemon)) = &self.daemon {
            let _ = pidfd_send_signal(daemon, Signal::KILL);
            let _ = poll(&mut [PollFd::new(daemon, PollFlags::IN)], Some(&EXIT_PATIENCE));
        }
        while rustix::mount::unmount(&self.scratch.mount_point, UnmountFlags::DETACH).is_ok() {}
    }
}
