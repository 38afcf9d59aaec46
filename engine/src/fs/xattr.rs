//! Extended attributes, including those that hold ACLs and capabilities.

use super::Filesystem;
use super::acl::{self, Acl};
use super::inodes::{Items, SET_GID};
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::decode_pairs;
use crate::format::key::Kind;
use crate::types::{FileKind, MAX_NAME_BYTES, MAX_XATTR_BYTES, ObjectId, XattrMode};

const CAPABILITY: &[u8] = b"security.capability";
const NAMESPACES: [&[u8]; 3] = [b"user.", b"trusted.", b"security."];

pub(super) fn check_name(name: &[u8]) -> Result<()> {
    match NAMESPACES.iter().find_map(|namespace| name.strip_prefix(*namespace)) {
        _ if name.len() > MAX_NAME_BYTES => Err(Error::NameTooLong),
        Some(rest) if rest.is_empty() || rest.contains(&0) => Err(Error::Invalid),
        None if name != acl::ACCESS && name != acl::DEFAULT => Err(Error::Unsupported),
        _ => Ok(()),
    }
}

impl Filesystem {
    pub(super) fn find_xattr(
        &self,
        items: &impl Items,
        inode: &Inode,
        name: &[u8],
    ) -> Attempt<Option<Vec<u8>>> {
        if inode.xattr_name_bytes == 0 {
            return Ok(None);
        }
        items.named(self.name_key(Kind::XATTR, inode.id(), name), name, |value| Ok(value.to_vec()))
    }

    /// Sets or removes one; the caller stores the inode.
    pub(super) fn store_xattr(
        &self,
        transaction: &mut Transaction<'_, '_>,
        inode: &mut Inode,
        name: &[u8],
        value: Option<&[u8]>,
    ) -> Attempt<()> {
        if value.is_none() && inode.xattr_name_bytes == 0 {
            return Ok(());
        }
        let existed =
            transaction.set_named(self.name_key(Kind::XATTR, inode.id(), name), name, value)?;
        let listed = |is_listed: bool| if is_listed { name.len() as u32 + 1 } else { 0 };
        inode.xattr_name_bytes = inode
            .xattr_name_bytes
            .saturating_sub(listed(existed))
            .saturating_add(listed(value.is_some()));
        // Linux cannot return a longer list.
        if inode.xattr_name_bytes as usize > MAX_XATTR_BYTES {
            Err(Error::AttributeTooLarge.into())
        } else {
            Ok(())
        }
    }

    /// Sets the mode from the ACL, and keeps the ACL only if it says more.
    pub(super) fn store_access_acl(
        &self,
        transaction: &mut Transaction<'_, '_>,
        inode: &mut Inode,
        access: &Acl,
    ) -> Attempt<()> {
        inode.attributes.permissions = inode.attributes.permissions & !0o777 | access.permissions();
        let value = access.is_extended().then(|| access.encode());
        self.store_xattr(transaction, inode, acl::ACCESS, value.as_deref())
    }

    /// What changing a file's content takes away from it.
    pub(super) fn drop_privileges(
        &self,
        transaction: &mut Transaction<'_, '_>,
        inode: &mut Inode,
        set_id: bool,
    ) -> Attempt<()> {
        if set_id {
            inode.drop_set_id();
        }
        self.store_xattr(transaction, inode, CAPABILITY, None)
    }

    pub fn xattr(&self, id: ObjectId, name: &[u8]) -> Result<Vec<u8>> {
        check_name(name)?;
        self.inspect(id, |view| self.find_xattr(view, &view.inode(id)?, name))?
            .ok_or(Error::NoAttribute)
    }

    pub fn xattr_names(&self, id: ObjectId) -> Result<Vec<Vec<u8>>> {
        self.inspect(id, |view| {
            let (mut keys, mut names) = (Kind::XATTR.from(id.0, 0), Vec::new());
            let has_any = view.inode(id)?.xattr_name_bytes > 0;
            while has_any && let Some((_, found)) = view.next(&mut keys)? {
                names.extend(decode_pairs(found.bytes())?.iter().map(|pair| pair.0.to_vec()));
            }
            Ok(names)
        })
    }

    pub fn set_xattr(
        &self,
        id: ObjectId,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
        drop_setgid: bool,
    ) -> Result<()> {
        if value.len() > MAX_XATTR_BYTES {
            return Err(Error::AttributeTooLarge);
        }
        self.change_xattr(id, name, Claim::Ordinary, |transaction, inode, exists| {
            match mode {
                XattrMode::Create if exists => return Err(Error::Exists.into()),
                XattrMode::Replace if !exists => return Err(Error::NoAttribute.into()),
                _ if drop_setgid => inode.attributes.permissions &= !SET_GID,
                _ => {}
            }
            self.apply_xattr(transaction, inode, name, value)
        })
    }

    /// Sets one as a user would; the caller stores the inode.
    pub(super) fn apply_xattr(
        &self,
        transaction: &mut Transaction<'_, '_>,
        inode: &mut Inode,
        name: &[u8],
        value: &[u8],
    ) -> Attempt<()> {
        match name {
            acl::ACCESS | acl::DEFAULT if inode.attributes.kind == FileKind::Symlink => {
                Err(Error::Unsupported.into())
            }
            acl::ACCESS => self.store_access_acl(transaction, inode, &Acl::decode(value)?),
            acl::DEFAULT if !inode.is_directory() => Err(Error::NotPermitted.into()),
            acl::DEFAULT => {
                self.store_xattr(transaction, inode, name, Some(&Acl::decode(value)?.encode()))
            }
            _ => self.store_xattr(transaction, inode, name, Some(value)),
        }
    }

    /// Removing an ACL that is not there succeeds, as on Linux's own filesystems.
    pub fn remove_xattr(&self, id: ObjectId, name: &[u8]) -> Result<()> {
        self.change_xattr(id, name, Claim::Housekeeping, |transaction, inode, exists| {
            if !exists && !matches!(name, acl::ACCESS | acl::DEFAULT) {
                return Err(Error::NoAttribute.into());
            }
            self.store_xattr(transaction, inode, name, None)
        })
    }

    fn change_xattr(
        &self,
        id: ObjectId,
        name: &[u8],
        claim: Claim,
        edit: impl Fn(&mut Transaction<'_, '_>, &mut Inode, bool) -> Attempt<()>,
    ) -> Result<()> {
        check_name(name)?;
        let now = self.now();
        self.change(id, |transaction| {
            let mut inode = transaction.inode(id)?;
            let exists = self.find_xattr(transaction, &inode, name)?.is_some();
            edit(transaction, &mut inode, exists)?;
            inode.attributes.changed = now;
            transaction.put_inode(&inode)?;
            Ok(((), claim))
        })
    }
}
