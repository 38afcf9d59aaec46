//! Aborts a mount's connection if this process is killed.
//!
//! Some notifications wait, deaf to SIGKILL, for a lock that a request holds. If the daemon is
//! killed then, nobody answers that request, and the waiting thread keeps the connection open, so
//! nothing fails it either. Only another process can end that.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::fs::{Mode, OFlags, open, openat};

use super::isolated::Isolate;
use super::privileged::unattached_mount;

/// Where systemd mounts `fusectl`, which an ordinary user cannot do.
const CONTROLS: &str = "/sys/fs/fuse/connections";
/// A signal to the daemon's whole service must leave it to outlive the daemon.
const WAIT_AND_WRITE: &str = "trap '' HUP INT TERM; read -r _; echo";
/// Of a device number, as the kernel has it inside.
const MINOR_BITS: u32 = 20;

/// Dropping it aborts the connection too.
pub struct Deadman {
    /// A pipe to the watcher, which closes with its own thread however long the others linger.
    lifeline: Option<Isolate>,
    watcher: Child,
}

/// The file that aborts the connection which has this device number now.
pub fn abort_switch((major, minor): (u32, u32)) -> io::Result<OwnedFd> {
    let controls = unattached_mount("fusectl")
        .or_else(|_| open(CONTROLS, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()))?;
    let name = format!("{}/abort", major << MINOR_BITS | minor);
    Ok(openat(controls, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?)
}

impl Deadman {
    pub fn watch(switch: OwnedFd) -> io::Result<Self> {
        let (theirs, ours) = io::pipe()?;
        let lifeline = Some(Isolate::new(ours.into())?);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WAIT_AND_WRITE, "cenote-deadman"]).env_clear().process_group(0);
        let watcher = shell.stdin(theirs).stdout(switch).stderr(Stdio::null()).spawn()?;
        Ok(Self { lifeline, watcher })
    }
}

impl Drop for Deadman {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = self.watcher.wait();
    }
}
