//! Tells the kernel of changes that did not come through the mount.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use cenote_engine::{Filesystem, ObjectId};
use fuser::{INodeNo, Notifier};

use super::fences::descend;
use super::served::Served;

/// Each call follows the change. It may wait for requests under way, so the caller holds no lock.
///
/// The kernel's refusals are not errors: it no longer holds the thing, or the mount has gone.
pub struct Outside(Arc<Served>);

impl Outside {
    /// `None` if the mount is of another dataset.
    pub(crate) fn new(served: &Arc<Served>, filesystem: &Filesystem) -> Option<Self> {
        served.lend(|own| own.is_same(filesystem))?.then(|| Self(served.clone()))
    }

    /// The file at a relative path.
    pub fn find(&self, path: &Path) -> Option<ObjectId> {
        self.0.lend(|filesystem| descend(filesystem, path).ok())?.map(|found| found.1)
    }

    fn kernel_holding(&self, id: ObjectId) -> Option<&Notifier> {
        (id == ObjectId::ROOT || self.0.lookups.is_known(id)).then(|| self.0.patient_notifier())?
    }

    /// The name is new, or leads to another file.
    pub fn expire_name(&self, directory: ObjectId, name: &[u8]) {
        if let Some(kernel) = self.kernel_holding(directory) {
            let _ = kernel.inval_entry(INodeNo(directory.0), OsStr::from_bytes(name));
        }
    }

    /// Its attributes, ACLs or listing have changed.
    pub fn expire_directory(&self, id: ObjectId) {
        if let Some(kernel) = self.kernel_holding(id) {
            let _ = kernel.inval_inode(INodeNo(id.0), 0, 0);
        }
    }

    /// It has gained or lost a name. If that was its last, it goes once nobody has it open.
    pub fn relink(&self, id: ObjectId) -> cenote_engine::Result<()> {
        let mut outcome = Ok(());
        if self.kernel_holding(id).is_some() {
            self.0.expire_attributes(id);
        }
        self.0.lend(|filesystem| {
            self.0.lookups.remember(id);
            self.0.lookups.forget(id, 1, || outcome = filesystem.release(id));
        });
        outcome
    }
}
