//! These tests run as root: they make loop devices and mount a ramfs.

mod opening;
mod signatures;
mod transfers;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use cenote_loop::{LoopDevice, Settings};
use tempfile::TempDir;

use super::{Access, Devices, create_image};

const MIB: u64 = 1 << 20;

fn image(folder: &TempDir, name: &str, size_bytes: u64) -> PathBuf {
    let path = folder.path().join(name);
    create_image(&path, size_bytes).unwrap();
    path
}

fn open(paths: &[&Path], access: Access) -> Result<Devices, super::OpenError> {
    Devices::open(&paths.iter().map(PathBuf::from).collect::<Vec<_>>(), access)
}

/// Runs a shell command with `path` as `$1`, and returns what it printed.
fn shell(script: &str, path: &Path) -> String {
    let output = Command::new("sh").args(["-ec", script, "sh"]).arg(path).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn loop_device(image: &Path, settings: Settings) -> LoopDevice {
    LoopDevice::attach(File::options().read(true).write(true).open(image).unwrap(), settings)
        .unwrap()
}

/// A mount that is released when the test ends in any way.
struct Mounted(PathBuf);

impl Mounted {
    fn new(folder: &TempDir, filesystem: &str) -> Self {
        shell(&format!(r#"mount -t {filesystem} none "$1""#), folder.path());
        Self(folder.path().into())
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
