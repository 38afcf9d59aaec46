//! Block devices backed by a test's own files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{complete, succeed};

/// Detached on drop; the kernel defers that until its last user has closed it.
pub struct LoopDevice {
    path: PathBuf,
    backing: PathBuf,
}

impl LoopDevice {
    /// Creates the file `backing` and attaches it.
    pub fn new(backing: &Path, size_bytes: u64) -> Self {
        let file = File::create_new(backing).expect("the backing file is new");
        file.set_len(size_bytes).expect("the backing file can grow");
        let path = succeed(Command::new("losetup").args(["--find", "--show"]).arg(backing));
        Self { path: path.into(), backing: backing.to_owned() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Shrinks an idle device to nothing, so that all I/O fails, and returns what it held.
    pub fn unplug(&self) -> Vec<u8> {
        let content = fs::read(&self.backing).expect("the backing file is readable");
        self.plug_in(&[]);
        content
    }

    pub fn plug_in(&self, content: &[u8]) {
        fs::write(&self.backing, content).expect("the backing file is writable");
        succeed(Command::new("losetup").arg("--set-capacity").arg(&self.path));
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let output = complete(Command::new("losetup").arg("--detach").arg(&self.path));
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
    }
}
