//! The life of one mount.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cenote_engine::Filesystem;

use crate::attach::{self, Entry};
use crate::error::MountError;
use crate::serve::{Fenced, Outside, Requests, Served, Server};

/// Dropping it leaves the mount in place, returning errors, so that no program falls through to
/// the directory underneath.
pub struct Mount {
    served: Arc<Served>,
    entry: Entry,
}

impl Mount {
    /// Mounts on the existing directory `at`, and returns once requests are being served.
    pub fn new(
        filesystem: Filesystem,
        dataset_name: &str,
        at: &Path,
        fenced: Fenced,
    ) -> Result<Self, MountError> {
        attach::check_available()?;
        let failed = |cause| MountError::Attach { at: PathBuf::from(at), cause };
        let read_only = filesystem.is_read_only();
        let served = Arc::new(Served::new(filesystem, fenced));
        let (session, entry) =
            attach::attach(Server::new(served.clone()), dataset_name, at, read_only)
                .map_err(failed)?;
        served.device.get_or_init(|| entry.device);
        match served.start(session) {
            Ok(()) => Ok(Self { served, entry }),
            Err(cause) => {
                attach::detach(&entry, true)?;
                Err(failed(cause))
            }
        }
    }

    /// Absolute, and free of symlinks.
    pub fn path(&self) -> &Path {
        &self.entry.path
    }

    /// False once it was unmounted, by anyone; the dataset has then been let go.
    pub fn is_alive(&self) -> bool {
        // On a plain FUSE mount `umount` returns before the serving threads have noticed.
        if !self.served.is_connected() {
            self.served.close();
        }
        self.served.is_open()
    }

    /// Unmounts, commits and lets go of the dataset. With `force` it does so even if the mount is
    /// in use; its users then get errors, as do those of a copy in another mount namespace.
    pub fn unmount(&mut self, force: bool) -> Result<(), MountError> {
        if self.is_alive() {
            attach::detach(&self.entry, force)?;
            self.served.close();
            return Ok(());
        }
        // An aborted connection leaves its mount behind. A live one here is someone else's.
        match attach::clear_dead(self.path()) {
            Err(MountError::Served(_)) => Ok(()),
            result => result,
        }
    }

    /// Shows the directory at the relative path `dir` as a link to `target`, or as itself again.
    /// It stands in for a mount on that directory, where [`can_nest`](crate::can_nest) is false.
    pub fn point(&self, dir: &Path, target: Option<&Path>) -> std::io::Result<()> {
        self.served.point(dir, target)
    }

    /// For someone who changes `filesystem` directly; `None` if this is no mount of it.
    pub fn outside(&self, filesystem: &Filesystem) -> Option<Outside> {
        Outside::new(&self.served, filesystem)
    }

    /// Has the kernel ask again for the listing of the directory at the relative path `dir`.
    pub fn expire_listing(&self, dir: &Path) -> std::io::Result<()> {
        self.served.expire_listing(dir)
    }

    /// The requests that the kernel has made, by kind.
    pub fn requests(&self) -> Vec<Requests> {
        self.served.requests()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.served.close();
    }
}
