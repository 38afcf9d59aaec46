//! Makes files, and gives existing ones more names.

use super::directory::{Link, Slot, live_directory};
use super::inodes::{Items, SET_GID, new_inode};
use super::{Filesystem, acl};
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::Target;
use crate::format::key::Kind;
use crate::format::log::Patch;
use crate::types::{Attributes, FileKind, NewFile, ObjectId, Timestamp};

/// One less than `PATH_MAX`; it fits the smallest record.
const MAX_TARGET_BYTES: usize = 4095;

/// A symlink has a target, and nothing else does.
pub(super) fn check_target(kind: FileKind, target: &[u8]) -> Result<()> {
    if target.len() > MAX_TARGET_BYTES {
        Err(Error::NameTooLong)
    } else if (kind == FileKind::Symlink) == target.is_empty() {
        Err(Error::Invalid)
    } else {
        Ok(())
    }
}

impl Filesystem {
    /// Without a name, the file is an orphan until it is linked, as for `O_TMPFILE`.
    pub fn create(
        &self,
        directory: ObjectId,
        name: Option<&[u8]>,
        file: &NewFile<'_>,
    ) -> Result<Attributes> {
        let slot = name.map(|name| Slot::new(directory, name)).transpose()?;
        check_target(file.kind, file.target)?;
        if slot.is_none() && file.kind != FileKind::File {
            return Err(Error::Invalid);
        }
        let (now, record_bytes) = (self.now(), self.dataset.settings.load().record_bytes);
        let id = ObjectId(self.dataset.ids.lock().take(directory));
        self.change(directory, |transaction| {
            let parent = live_directory(transaction, directory)?;
            let mut inode = new_inode(id, file, record_bytes, now, self.shared.open_txg());
            self.inherit(transaction, &parent, &mut inode, file.umask)?;
            if !file.target.is_empty() {
                let (key, new_bytes) = (Kind::RECORD.key(id.0, 0), file.target.len() as u32);
                transaction.patch(
                    Patch { key, record_bytes, new_bytes, offset: 0, data: file.target },
                    None,
                )?;
                (inode.attributes.size, inode.attributes.filled_bytes) =
                    (new_bytes.into(), new_bytes.into());
            }
            match slot {
                Some(slot) => {
                    let link = Link { slot, target: Target { id, cookie: id.0 }, kind: file.kind };
                    self.add_name(transaction, link, now)?
                }
                None => self.make_orphan(transaction, &mut inode)?,
            }
            transaction.put_inode(&inode)?;
            Ok((inode.attributes, Claim::Ordinary))
        })
    }

    /// Applies a setgid directory's group, and its default ACL or else the umask.
    fn inherit(
        &self,
        transaction: &mut Transaction<'_, '_>,
        parent: &Inode,
        inode: &mut Inode,
        umask: u16,
    ) -> Attempt<()> {
        if parent.attributes.permissions & SET_GID != 0 {
            inode.attributes.owner.gid = parent.attributes.owner.gid;
            inode.attributes.permissions |= if inode.is_directory() { SET_GID } else { 0 };
        }
        if inode.attributes.kind == FileKind::Symlink {
            return Ok(());
        }
        let Some(default) = self.find_xattr(transaction, parent, acl::DEFAULT)? else {
            inode.attributes.permissions &= !(umask & 0o777);
            return Ok(());
        };
        if inode.is_directory() {
            self.store_xattr(transaction, inode, acl::DEFAULT, Some(&default))?;
        }
        let mut access = acl::Acl::decode(&default)?;
        let permissions = inode.attributes.permissions;
        access.set_permissions(access.permissions() & permissions);
        self.store_access_acl(transaction, inode, &access)
    }

    pub fn link(&self, id: ObjectId, directory: ObjectId, name: &[u8]) -> Result<Attributes> {
        let (slot, now) = (Slot::new(directory, name)?, self.now());
        let target = self.new_target(id, slot);
        self.change(directory, |transaction| {
            Ok((self.add_link(transaction, slot, target, now)?, Claim::Ordinary))
        })
    }

    pub(super) fn add_link(
        &self,
        transaction: &mut Transaction<'_, '_>,
        slot: Slot<'_>,
        target: Target,
        now: Timestamp,
    ) -> Attempt<Attributes> {
        let mut inode = transaction.inode(target.id)?;
        if inode.is_directory() {
            return Err(Error::NotPermitted.into());
        } else if inode.attributes.links == 0 {
            transaction.delete(Kind::ORPHAN.key(target.id.0, 0))?;
        }
        self.add_name(transaction, Link { slot, target, kind: inode.attributes.kind }, now)?;
        inode.attributes.links =
            inode.attributes.links.checked_add(1).ok_or(Error::TooManyLinks)?;
        inode.attributes.changed = now;
        transaction.put_inode(&inode)?;
        Ok(inode.attributes)
    }
}
