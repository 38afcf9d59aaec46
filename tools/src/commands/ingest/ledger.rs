//! What the threads of an `ingest` have done, and what must wait for the end.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use cenote_engine::{Description, ObjectId};
use parking_lot::Mutex;

use crate::control::ingest::{Found, Name, Step};
use crate::text::{self, Progress};

/// One name of a file that has several.
pub struct Twin {
    pub identity: (u64, u64),
    pub at: Name,
    pub path: PathBuf,
}

#[derive(Default)]
struct Postponed {
    /// The copy of each file with several names, once it exists.
    copies: HashMap<(u64, u64), Option<ObjectId>>,
    twins: Vec<Twin>,
    directories: Vec<(Step, PathBuf)>,
}

pub struct Ledger {
    progress: Progress,
    postponed: Mutex<Postponed>,
    copied: AtomicU64,
    kept: AtomicU64,
    failed: AtomicU64,
}

impl Ledger {
    pub fn new() -> Self {
        let (postponed, copied, kept, failed) = Default::default();
        Self { progress: Progress::open_ended("copying"), postponed, copied, kept, failed }
    }

    pub fn advance(&self, bytes: u64) {
        self.progress.advance(bytes);
    }

    pub fn succeed(&self, found: Found, identity: Option<(u64, u64)>, bytes: u64) {
        if found.is_new { &self.copied } else { &self.kept }.fetch_add(1, Relaxed);
        self.advance(bytes);
        if let Some(identity) = identity {
            self.postponed.lock().copies.insert(identity, Some(found.id));
        }
    }

    pub fn fail(&self, path: &Path, cause: impl Display) {
        self.failed.fetch_add(1, Relaxed);
        text::warn(&format!("cannot copy '{}': {cause}", path.display()));
    }

    /// Whether it is the file's first name. Any other is kept for [`Self::take_links`].
    pub fn claim(&self, twin: Twin) -> bool {
        let Postponed { copies, twins, .. } = &mut *self.postponed.lock();
        match copies.entry(twin.identity) {
            Entry::Vacant(first) => {
                first.insert(None);
                true
            }
            Entry::Occupied(_) => {
                twins.push(twin);
                false
            }
        }
    }

    /// Filling a directory changes its times, so they are set again at the end.
    pub fn note_directory(&self, id: ObjectId, description: Description, path: &Path) {
        self.postponed.lock().directories.push((Step::Describe(id, description), path.to_owned()));
    }

    pub fn take_links(&self) -> Vec<(Step, PathBuf)> {
        let Postponed { copies, twins, .. } = &mut *self.postponed.lock();
        let link = |Twin { identity, at, path }| match copies[&identity] {
            Some(id) => Some((Step::Link(at, id), path)),
            None => {
                self.fail(&path, "another of its names could not be copied");
                None
            }
        };
        twins.drain(..).filter_map(link).collect()
    }

    pub fn take_directories(&self) -> Vec<(Step, PathBuf)> {
        std::mem::take(&mut self.postponed.lock().directories)
    }

    pub fn conclude(self) -> Result<()> {
        let [copied, kept, failed] =
            [self.copied, self.kept, self.failed].map(AtomicU64::into_inner);
        drop(self.progress);
        text::print(&format!("{copied} files copied, {kept} already there\n"))?;
        ensure!(failed == 0, "{failed} could not be copied; run it again to retry only those");
        Ok(())
    }
}
