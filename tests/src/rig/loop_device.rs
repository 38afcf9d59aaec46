//! Block devices backed by a test's own files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{complete, succeed};

/// Detached on drop; the kernel defers that until its last user has closed it.
pub struct LoopDevice {
    path: PathBuf,
    backing: File,
}

impl LoopDevice {
    /// Creates the file `backing` and attaches it.
    pub fn new(backing: &Path, size_bytes: u64) -> Self {
        let file = File::create_new(backing).expect("the backing file is new");
        file.set_len(size_bytes).expect("the backing file can grow");
        let path = succeed(Command::new("losetup").args(["--find", "--show"]).arg(backing));
        Self { path: path.into(), backing: file }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// I/O beyond the new size fails, so a size of zero is a dead disk.
    pub fn resize(&self, size_bytes: u64) {
        self.backing.set_len(size_bytes).expect("the backing file can be resized");
        succeed(Command::new("losetup").arg("--set-capacity").arg(&self.path));
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let output = complete(Command::new("losetup").arg("--detach").arg(&self.path));
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
    }
}
