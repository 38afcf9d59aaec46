//! These tests run as root: they make loop devices and mount a ramfs.

mod opening;
mod signatures;
mod transfers;

use std::path::{Path, PathBuf};
use std::process::Command;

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

/// A path, and the command that releases it when the test ends in any way.
struct Held(PathBuf, &'static [&'static str]);

impl Held {
    fn loop_device(image: &Path, options: &str) -> Self {
        let device = shell(&format!(r#"losetup --find --show {options} "$1""#), image);
        Self(device.into(), &["losetup", "--detach"])
    }

    fn mount(folder: &TempDir, filesystem: &str) -> Self {
        shell(&format!(r#"mount -t {filesystem} none "$1""#), folder.path());
        Self(folder.path().into(), &["umount", "--lazy"])
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = Command::new(self.1[0]).args(&self.1[1..]).arg(&self.0).status();
    }
}
