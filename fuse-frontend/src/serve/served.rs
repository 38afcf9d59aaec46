//! The dataset behind a mount, shared by the serving threads and the mount's owner.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{io, process, thread};

use cenote_engine::{Error, Filesystem, ObjectId, PoolError};
use fuser::{Errno, INodeNo, Notifier, Session};
use parking_lot::RwLock;

use super::convert::errno;
use super::crew::{Crew, QUICK, Shift};
use super::fences::{Fenced, descend};
use super::lookups::Lookups;
use super::signposts::Signposts;
use super::tally::{Kind, Requests, Tally, Timer};
use crate::attach::{Deadman, abort_switch, core_count, thread_count};

pub struct Served {
    /// `None` once closed. The kernel may go on sending requests, from a detached mount.
    filesystem: RwLock<Option<Filesystem>>,
    pub(super) read_only: bool,
    pub(super) lookups: Lookups,
    pub(super) signposts: Signposts,
    pub(super) fenced: Fenced,
    /// Major and minor, as in the mount table.
    pub device: OnceLock<(u32, u32)>,
    notifier: OnceLock<Notifier>,
    deadman: OnceLock<Option<Deadman>>,
    crew: OnceLock<Crew>,
    tally: Tally,
}

impl Served {
    pub fn new(filesystem: Filesystem, fenced: Fenced) -> Self {
        Self {
            read_only: filesystem.is_read_only(),
            filesystem: RwLock::new(Some(filesystem)),
            lookups: Lookups::default(),
            signposts: Signposts::default(),
            fenced,
            device: OnceLock::new(),
            notifier: OnceLock::new(),
            deadman: OnceLock::new(),
            crew: OnceLock::new(),
            tally: Tally::default(),
        }
    }

    /// Serves `session` on threads that end with its connection.
    pub fn start(self: &Arc<Self>, session: Session<impl fuser::Filesystem>) -> io::Result<()> {
        let connection = session.as_fd().try_clone_to_owned()?;
        self.crew.get_or_init(|| Crew::new(connection, thread_count(), core_count()));
        self.notifier.get_or_init(|| session.notifier());
        let served = self.clone();
        thread::Builder::new().name("mount".to_owned()).spawn(move || {
            // With the connection open and nobody reading it, every caller would hang.
            if let Err(error) = session.run() {
                tracing::error!(%error, "cannot serve a mount");
                served.disconnect().unwrap_or_else(|_| process::abort());
            }
        })?;
        Ok(())
    }

    /// `None` if the connection has ended, since its number may then be another's.
    fn abort_switch(&self) -> io::Result<Option<OwnedFd>> {
        let Some(&device) = self.device.get() else { return Ok(None) };
        let switch = abort_switch(device);
        self.is_connected().then_some(switch).transpose()
    }

    fn disconnect(&self) -> io::Result<()> {
        self.abort_switch()?.map_or(Ok(()), |switch| File::from(switch).write_all(b"1"))
    }

    pub fn is_connected(&self) -> bool {
        self.crew.get().is_some_and(Crew::is_connected)
    }

    /// For notifications that may wait for a request.
    pub(super) fn patient_notifier(&self) -> Option<&Notifier> {
        let watch = || self.abort_switch()?.map(Deadman::watch).transpose();
        let notifier = self.notifier.get()?;
        self.deadman.get_or_init(|| {
            watch().unwrap_or_else(|error| {
                tracing::info!(%error, "if this daemon is killed, a mount may hang until `umount -f`");
                None
            })
        });
        Some(notifier)
    }

    /// Waits for the calls under way, frees unlinked files, commits, and lets go of the dataset.
    pub fn close(&self) {
        // Held throughout, so that no caller sees the mount as closed before all of it is done.
        let mut slot = self.filesystem.write();
        let Some(filesystem) = slot.take().filter(|_| !self.read_only) else {
            return;
        };
        for result in [filesystem.release_all(), filesystem.commit()] {
            if let Err(error) = result {
                tracing::warn!(%error, "cannot finish an unmount");
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.filesystem.read().is_some()
    }

    /// For work that is no request of the kernel's. Does nothing once closed.
    pub(super) fn lend<T>(&self, work: impl FnOnce(&Filesystem) -> T) -> Option<T> {
        self.filesystem.read().as_ref().map(work)
    }

    pub fn requests(&self) -> Vec<Requests> {
        self.tally.report()
    }

    /// Shows the directory at the relative path `dir` as a link to `target`, or as itself again.
    pub fn point(&self, dir: &Path, target: Option<&Path>) -> io::Result<()> {
        let (parent, id) = self.find(dir)?;
        self.signposts.set(id, target);
        let notice = self.patient_notifier().zip(dir.file_name());
        notice.map_or(Ok(()), |(kernel, name)| kernel.inval_entry(INodeNo(parent.0), name))
    }

    pub fn expire_listing(&self, dir: &Path) -> io::Result<()> {
        let (_, id) = self.find(dir)?;
        self.patient_notifier().map_or(Ok(()), |kernel| kernel.inval_inode(INodeNo(id.0), 0, 0))
    }

    fn find(&self, path: &Path) -> io::Result<(ObjectId, ObjectId)> {
        self.call(|fs| descend(fs, path))
            .map_err(|errno| io::Error::from_raw_os_error(errno.code()))
    }

    /// Counts a request. Its handler holds the result until it returns; the timer comes first, so
    /// that it stops before the thread rests.
    pub(super) fn shift(&self, kind: Kind) -> (Option<Timer<'_>>, Option<Shift<'_>>) {
        (self.tally.count(kind), self.crew.get().map(Crew::begin))
    }

    /// Counts a request that needs no shift.
    pub(super) fn count_request(&self) {
        self.tally.count(Kind::Other);
    }

    pub(super) fn call<T>(
        &self,
        mut work: impl FnMut(&Filesystem) -> Result<T, Error>,
    ) -> Result<T, Errno> {
        let _abort = AbortOnPanic;
        let slot = self.filesystem.read();
        let filesystem = slot.as_ref().ok_or(Errno::ENOTCONN)?;
        let began = Instant::now();
        let outcome = work(filesystem);
        if began.elapsed() > QUICK {
            self.crew.get().inspect(|crew| crew.note_slow());
        }
        match outcome {
            // `rm` returns before its file is freed, and the next write may need that space.
            Err(Error::Pool(PoolError::NoSpace) | Error::QuotaExceeded) => {
                self.lookups.await_releases();
                work(filesystem)
            }
            result => result,
        }
        .map_err(errno)
    }

    /// Says that this thread is about to wait for the devices for many requests' time.
    pub(super) fn expect_wait(&self) {
        self.crew.get().inspect(|crew| crew.call_relief());
    }

    /// For work that no request waits for, and whose failure does not matter.
    pub(super) fn in_background(&self, work: impl FnOnce(&Filesystem) -> Result<(), Error>) {
        let _abort = AbortOnPanic;
        let _ = self.filesystem.read().as_ref().map(work);
    }

    /// Puts a whole file in the page cache. It may wait for a request, so it must hold up none.
    pub(super) fn store(&self, id: ObjectId, content: &[u8]) -> bool {
        self.patient_notifier()
            .is_some_and(|kernel| kernel.store(INodeNo(id.0), 0, content).is_ok())
    }

    /// Has the kernel ask for the file's attributes again. Unlike invalidating its pages, this
    /// waits for no lock that a request may hold, so it can precede a reply.
    pub(super) fn expire_attributes(&self, id: ObjectId) {
        const NO_PAGES: i64 = -1;
        let sent = self.notifier.get().map(|to| to.inval_inode(INodeNo(id.0), NO_PAGES, 0));
        if let Some(Err(error)) = sent {
            tracing::warn!(%error, "cannot expire a file's cached attributes");
        }
    }
}

/// A panic would end only its own thread, and leave the others a half-changed dataset to commit.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}
