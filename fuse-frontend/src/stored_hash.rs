//! The ioctl that gives a file's BLAKE3 from metadata, to whoever can open the file.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::ioctl::{Getter, Opcode, opcode};

pub(crate) const GET_HASH: Opcode = opcode::read::<[u8; 32]>(0xce, 1);

/// The devices of the Cenote mounts. To another filesystem the ioctl could mean anything.
pub struct StoredHashes(Vec<u64>);

impl StoredHashes {
    pub fn find() -> Self {
        Self(crate::attach::mounted_devices().unwrap_or_default())
    }

    /// `None` if the file must be read instead, which will also bring out any error.
    #[allow(unsafe_code)]
    pub fn get(&self, file: &File, metadata: &Metadata) -> Option<[u8; 32]> {
        if !metadata.is_file() || !self.0.contains(&metadata.dev()) {
            return None;
        }
        // Nothing weaker waits until stores through a mapping have reached the daemon.
        file.sync_data().ok()?;
        // SAFETY: on a FUSE mount the kernel writes no more than the size in the opcode, and the
        // daemon's reply fills all of it.
        unsafe { rustix::ioctl::ioctl(file, Getter::<GET_HASH, [u8; 32]>::new()) }.ok()
    }
}
