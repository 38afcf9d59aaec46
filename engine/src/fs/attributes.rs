//! `stat`, `chmod`, `chown`, `utimes` and `truncate`.

use super::inodes::Items;
use super::{Filesystem, acl};
use crate::budget::Claim;
use crate::error::{Error, Result};
use crate::types::{Attributes, MAX_FILE_BYTES, ObjectId, SetAttributes, SetTime};

impl Filesystem {
    pub fn attributes(&self, id: ObjectId) -> Result<Attributes> {
        self.inspect(id, |view| Ok(view.inode(id)?.attributes))
    }

    pub fn set_attributes(&self, id: ObjectId, changes: &SetAttributes) -> Result<Attributes> {
        if changes.size.is_some_and(|size| size > MAX_FILE_BYTES) {
            return Err(Error::FileTooLarge);
        }
        let now = self.now();
        let time = |time| if let SetTime::To(time) = time { time } else { now };
        self.change_with_hole(
            id,
            changes.size.map(|size| size..u64::MAX),
            |transaction, mut inode, freed| {
                if let Some(size) = changes.size {
                    inode.attributes.size = size;
                    inode.note_modified(now);
                }
                let is_new_owner = changes.uid.is_some() || changes.gid.is_some();
                if changes.size.is_some() || (is_new_owner && !inode.is_directory()) {
                    self.drop_privileges(transaction, &mut inode, false)?;
                }
                if let Some(permissions) = changes.permissions {
                    inode.attributes.permissions = permissions & 0o7777;
                    if let Some(stored) = self.find_xattr(transaction, &inode, acl::ACCESS)? {
                        let mut access = acl::Acl::decode(&stored)?;
                        access.set_permissions(permissions);
                        self.store_access_acl(transaction, &mut inode, &access)?;
                    }
                }
                if changes.drop_set_id {
                    inode.drop_set_id();
                }
                let file = &mut inode.attributes;
                file.owner.uid = changes.uid.unwrap_or(file.owner.uid);
                file.owner.gid = changes.gid.unwrap_or(file.owner.gid);
                file.accessed = changes.accessed.map_or(file.accessed, time);
                file.modified = changes.modified.map_or(file.modified, time);
                file.changed = now;
                transaction.put_inode(&inode)?;
                Ok((inode.attributes, freed.unwrap_or(Claim::Housekeeping)))
            },
        )
    }
}
