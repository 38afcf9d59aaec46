//! Block devices backed by a test's own files.

use std::fs::File;
use std::path::Path;

use cenote_loop::Settings;

/// The kernel frees it once this and the daemon that uses it are gone.
pub struct LoopDevice {
    device: cenote_loop::LoopDevice,
    size_bytes: u64,
}

impl LoopDevice {
    /// Creates the file `backing` and attaches it.
    pub fn new(backing: &Path, size_bytes: u64) -> Self {
        let file = File::create_new(backing).expect("the backing file is new");
        file.set_len(size_bytes).expect("the backing file can grow");
        let device = cenote_loop::LoopDevice::attach(file, Settings::default());
        Self { device: device.expect("a loop device is free"), size_bytes }
    }

    pub fn path(&self) -> &Path {
        self.device.path()
    }

    /// Makes all I/O fail from now on, even under load. What the device holds is kept.
    pub fn unplug(&self) {
        self.device.set_offset(self.size_bytes).expect("the device can shrink");
    }

    pub fn plug_in(&self) {
        self.device.set_offset(0).expect("the device can grow");
    }
}
