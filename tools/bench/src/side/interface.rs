//! What the workloads need of a filesystem.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::files::require_mount;
use crate::options::SideName;
use crate::process::check_interrupt;

/// The dataset or subvolume that holds the files.
pub const DATASET: &str = "data";

/// A side that can rebuild its second device from its first.
pub trait Mirror: Side {
    /// Leaves it mounted and cold, with the second device gone.
    fn lose_second(&mut self) -> Result<()>;
    fn rebuild_second(&self) -> Result<()>;
}

/// A mounted two-way mirror. Dropping it releases everything it holds.
pub trait Side {
    fn name(&self) -> SideName;
    /// Where the dataset's files are.
    fn root(&self) -> PathBuf;
    fn mount(&mut self) -> Result<()>;
    fn unmount(&mut self) -> Result<()>;
    fn snapshot(&self, name: &str) -> Result<()>;
    /// Makes a writable copy, whose files are at `name` beside [`Self::root`].
    fn clone_snapshot(&self, snapshot: &str, name: &str) -> Result<()>;
    /// The two ends of a pipe that copies a snapshot within the mirror, and where the copy will be.
    fn replication(&self, snapshot: &str) -> Result<(Command, Command, PathBuf)>;
    /// Returns where its files can be read, until the next unmount.
    fn mount_snapshot(&self, name: &str) -> Result<PathBuf>;
    /// Has new files compressed by the side's fast codec.
    fn compress(&mut self) -> Result<()>;
    /// Copies what a folder holds into the dataset, and makes it durable.
    fn copy_in(&self, folder: &Path) -> Result<()>;
    fn scrub(&self) -> Result<()>;

    fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.root())?)?)
    }

    /// Empties every cache of this filesystem, and no other's.
    fn make_cold(&mut self) -> Result<()> {
        self.unmount()?;
        check_interrupt()?;
        self.mount()?;
        require_mount(&self.root())
    }
}
