//! The files of a dataset that some process cannot see, because it has a mount on them.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use cenote_engine::{Filesystem, ObjectId};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::fences::descend;
use crate::attach::{close_isolated, covered_paths};

type Covered = Arc<FxHashSet<ObjectId>>;

pub struct Covers {
    device: (u32, u32),
    /// Keeps the process's mount namespace alive, and so its copies of our own mounts.
    table: Option<File>,
    known: Mutex<Option<Covered>>,
}

impl Covers {
    /// `thread` is a name in `/proc`, and `device` that of the dataset's mount.
    pub fn open(thread: &str, device: (u32, u32)) -> io::Result<Self> {
        let table = File::open(format!("/proc/{thread}/mountinfo"))?;
        Ok(Self { device, table: Some(table), known: Mutex::default() })
    }

    /// `None` if the process's mount table does not tell.
    pub fn current(&self, filesystem: &Filesystem) -> Option<Covered> {
        let mut known = self.known.lock();
        // The kernel raises this once after each change to the table.
        let mut changes = [PollFd::new(self.table.as_ref()?, PollFlags::PRI)];
        if poll(&mut changes, Some(&Timespec::default())) != Ok(0) || known.is_none() {
            *known = self.read(filesystem);
        }
        known.clone()
    }

    fn read(&self, filesystem: &Filesystem) -> Option<Covered> {
        let (mut table, mut text) = (self.table.as_ref()?, Vec::new());
        table.rewind().and_then(|()| table.read_to_end(&mut text)).ok()?;
        let paths = covered_paths(&text, self.device)?;
        let ids = paths.iter().map(|path| Some(descend(filesystem, path).ok()?.1));
        ids.collect::<Option<_>>().map(Arc::new)
    }
}

impl Drop for Covers {
    fn drop(&mut self) {
        self.table.take().into_iter().for_each(|table| close_isolated(table.into()));
    }
}
