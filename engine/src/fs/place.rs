//! Copies of files from elsewhere, each made whole in one operation.

use serde::{Deserialize, Serialize};

use super::Filesystem;
use super::create::check_target;
use super::directory::{Link, Slot};
use super::inodes::{Items, new_inode};
use super::write::{is_zeros, pieces};
use super::xattr::check_name;
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::Target;
use crate::format::key::Kind;
use crate::format::log::Patch;
use crate::types::{FileKind, MAX_XATTR_BYTES, NewFile, ObjectId, Owner, Timestamp};

/// All that a copy keeps of a file, but its content. Nothing is inherited from its directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub kind: FileKind,
    pub permissions: u16,
    pub owner: Owner,
    pub device: u32,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Description {
    pub fn new_file(&self) -> NewFile<'static> {
        let Self { kind, permissions, owner, device, .. } = *self;
        NewFile { kind, permissions, umask: 0, owner, device, target: &[] }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub id: ObjectId,
    /// What had the name before. If that is another file, it must be released.
    pub previous: Option<ObjectId>,
}

impl Filesystem {
    /// Makes a file with its content, or a symlink with its target, in place of any other that has
    /// the name. A directory that is there already is kept, and only takes the description.
    pub fn place(
        &self,
        directory: ObjectId,
        name: &[u8],
        file: &Description,
        content: &[u8],
    ) -> Result<Placed> {
        let (slot, is_directory) = (Slot::new(directory, name)?, file.kind == FileKind::Directory);
        if file.kind != FileKind::File {
            check_target(file.kind, content)?;
        }
        let (now, record_bytes) = (self.now(), self.dataset.settings.load().record_bytes);
        let id = ObjectId(self.dataset.ids.lock().take(directory));
        self.change(directory, |transaction| {
            let previous = match self.find(transaction, slot)? {
                Some(Target { id, .. }) if is_directory => {
                    let existing = transaction.inode(id)?.require_directory()?;
                    self.store_described(transaction, existing, file, now)?;
                    return Ok((Placed { id, previous: Some(id) }, Claim::Ordinary));
                }
                found => self.displace(transaction, slot, found, now)?,
            };
            let mut inode =
                new_inode(id, &file.new_file(), record_bytes, now, self.shared.open_txg());
            inode.attributes.size = content.len() as u64;
            transaction.stream_all();
            for (start, within) in pieces(0..inode.attributes.size, record_bytes) {
                let (key, data) =
                    (Kind::RECORD.key(id.0, start), &content[start as usize..][..within.len()]);
                if !is_zeros(data) {
                    let new_bytes = within.end;
                    transaction
                        .patch(Patch { key, record_bytes, new_bytes, offset: 0, data }, None)?;
                    inode.attributes.filled_bytes += u64::from(new_bytes);
                }
            }
            let link = Link { slot, target: Target { id, cookie: id.0 }, kind: file.kind };
            self.add_name(transaction, link, now)?;
            self.store_described(transaction, inode, file, now)?;
            Ok((Placed { id, previous }, Claim::Ordinary))
        })
    }

    /// As [`Self::link`], but in place of any other file that has the name.
    pub fn place_link(&self, id: ObjectId, directory: ObjectId, name: &[u8]) -> Result<Placed> {
        let (slot, now) = (Slot::new(directory, name)?, self.now());
        let target = self.new_target(id, slot);
        self.change(directory, |transaction| {
            let found = self.find(transaction, slot)?;
            if found.is_some_and(|found| found.id == id) {
                return Ok((Placed { id, previous: Some(id) }, Claim::Ordinary));
            }
            let previous = self.displace(transaction, slot, found, now)?;
            self.add_link(transaction, slot, target, now)?;
            Ok((Placed { id, previous }, Claim::Ordinary))
        })
    }

    /// Replaces a file's mode, owner, times and extended attributes.
    pub fn describe(&self, id: ObjectId, file: &Description) -> Result<()> {
        let now = self.now();
        self.change(id, |transaction| {
            let inode = Some(transaction.inode(id)?).filter(|it| it.attributes.kind == file.kind);
            self.store_described(transaction, inode.ok_or(Error::Invalid)?, file, now)?;
            Ok(((), Claim::Ordinary))
        })
    }

    /// Whether both are handles to one dataset.
    pub fn is_same(&self, other: &Self) -> bool {
        self.dataset.id == other.dataset.id
    }

    fn displace(
        &self,
        transaction: &mut Transaction<'_, '_>,
        slot: Slot<'_>,
        found: Option<Target>,
        now: Timestamp,
    ) -> Attempt<Option<ObjectId>> {
        let Some(target) = found else { return Ok(None) };
        let inode = transaction.inode(target.id)?;
        self.drop_link(transaction, slot, target, inode, false, now)?;
        Ok(Some(target.id))
    }

    fn store_described(
        &self,
        transaction: &mut Transaction<'_, '_>,
        mut inode: Inode,
        file: &Description,
        now: Timestamp,
    ) -> Attempt<()> {
        let mut old = Kind::XATTR.from(inode.id().0, 0);
        while inode.xattr_name_bytes > 0
            && let Some((key, _)) = transaction.view.next(&mut old)?
        {
            transaction.delete(key)?;
        }
        inode.xattr_name_bytes = 0;
        let own = &mut inode.attributes;
        (own.permissions, own.owner) = (file.permissions & 0o7777, file.owner);
        (own.accessed, own.modified, own.changed) = (file.accessed, file.modified, now);
        for (name, value) in &file.xattrs {
            check_name(name)?;
            if value.len() > MAX_XATTR_BYTES {
                return Err(Error::AttributeTooLarge.into());
            }
            self.apply_xattr(transaction, &mut inode, name, value)?;
        }
        transaction.put_inode(&inode)
    }
}
