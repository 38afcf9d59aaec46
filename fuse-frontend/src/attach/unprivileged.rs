//! Mounting as an ordinary user, through the set-id helper. Only that user can enter the mount.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use fuser::{Config, MountOption, Session};

use super::table::{Entry, SUBTYPE};

const HELPER: &str = "fusermount3";

pub fn has_helper() -> bool {
    helper().arg("--version").output().is_ok()
}

pub fn mount<S: fuser::Filesystem>(
    server: S,
    dataset: &str,
    at: &Path,
    read_only: bool,
    mut config: Config,
) -> io::Result<Session<S>> {
    config.mount_options = vec![
        MountOption::FSName(dataset.to_owned()),
        MountOption::Subtype(SUBTYPE.to_owned()),
        MountOption::DefaultPermissions,
        MountOption::NoAtime,
        if read_only { MountOption::RO } else { MountOption::RW },
    ];
    Session::new(server, at, &config)
}

pub fn unmount(entry: &Entry, force: bool) -> io::Result<()> {
    let flags = if force { "-uz" } else { "-u" };
    let output = helper().args([flags, "--"]).arg(&entry.path).output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(match complaint.trim_end() {
            text if text.ends_with("busy") => io::ErrorKind::ResourceBusy.into(),
            text => io::Error::other(text.escape_debug().to_string()),
        });
    }
    Ok(())
}

fn helper() -> Command {
    let mut command = Command::new(HELPER);
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command
}
