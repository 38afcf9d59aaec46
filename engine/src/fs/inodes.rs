//! Reads and writes the items that most operations share: inodes, and names kept by hash.

use cenote_pool::Txg;

use crate::budget::Claim;
use crate::dataset::{Attempt, Found, Transaction, View};
use crate::env::Limits;
use crate::error::Error;
use crate::format::inode::Inode;
use crate::format::items::{MAX_ITEM_BYTES, decode_pairs, encode_pairs};
use crate::format::key::{Key, Kind};
use crate::types::{Attributes, FileKind, NewFile, ObjectId, Timestamp};

pub const SET_UID: u16 = 0o4000;
pub const SET_GID: u16 = 0o2000;
const GROUP_EXECUTE: u16 = 0o010;

pub fn name_hash(seed: u64, limits: &Limits, name: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, name) >> 1 & limits.name_hash_mask
}

/// Has the links of a file with one name.
pub fn new_inode(
    id: ObjectId,
    file: &NewFile<'_>,
    record_bytes: u32,
    now: Timestamp,
    txg: Txg,
) -> Inode {
    let attributes = Attributes {
        id,
        kind: file.kind,
        permissions: file.permissions & 0o7777,
        links: if file.kind == FileKind::Directory { 2 } else { 1 },
        owner: file.owner,
        device: file.device,
        size: 0,
        filled_bytes: 0,
        record_bytes,
        accessed: now,
        modified: now,
        changed: now,
        created: now,
    };
    Inode { attributes, xattr_name_bytes: 0, birth: txg, version: 0 }
}

impl Inode {
    pub(super) fn id(&self) -> ObjectId {
        self.attributes.id
    }

    pub(super) fn is_directory(&self) -> bool {
        self.attributes.kind == FileKind::Directory
    }

    pub(super) fn note_modified(&mut self, now: Timestamp) {
        (self.attributes.modified, self.attributes.changed) = (now, now);
        self.version = self.version.wrapping_add(1);
    }

    /// Without group execute, the setgid bit is no privilege, and stays.
    pub(super) fn drop_set_id(&mut self) {
        let permissions = &mut self.attributes.permissions;
        *permissions &= !(SET_UID | if *permissions & GROUP_EXECUTE != 0 { SET_GID } else { 0 });
    }

    pub(super) fn require_directory(self) -> Attempt<Self> {
        if self.is_directory() { Ok(self) } else { Err(Error::NotDirectory.into()) }
    }

    pub(super) fn require_file(self) -> Attempt<Self> {
        match self.attributes.kind {
            FileKind::File => Ok(self),
            FileKind::Directory => Err(Error::IsDirectory.into()),
            _ => Err(Error::Invalid.into()),
        }
    }

    /// A file, or a symlink, whose target is its content.
    pub(super) fn require_content(self) -> Attempt<Self> {
        if self.attributes.kind == FileKind::Symlink { Ok(self) } else { self.require_file() }
    }

    /// Removing what a snapshot keeps frees nothing, so it must not drain the reserve.
    pub(super) fn removal_claim(&self, view: &View<'_>) -> Claim {
        if self.birth > view.state.last_snapshot { Claim::Freeing } else { Claim::Housekeeping }
    }
}

/// A view, or a transaction that also sees its own changes.
pub trait Items {
    fn item(&self, key: Key) -> Attempt<Option<Found<'_>>>;

    fn inode(&self, id: ObjectId) -> Attempt<Inode> {
        let found = self.item(Kind::INODE.key(id.0, 0))?.ok_or(Error::NotFound)?;
        Ok(Inode::decode(id, found.bytes())?)
    }

    /// Reads the value of `name` in the list of names at `key`.
    fn named<T>(
        &self,
        key: Key,
        name: &[u8],
        read: impl FnOnce(&[u8]) -> Attempt<T>,
    ) -> Attempt<Option<T>> {
        let Some(found) = self.item(key)? else { return Ok(None) };
        let pair = decode_pairs(found.bytes())?.into_iter().find(|pair| pair.0 == name);
        pair.map(|pair| read(pair.1)).transpose()
    }
}

impl Items for View<'_> {
    fn item(&self, key: Key) -> Attempt<Option<Found<'_>>> {
        self.get(key)
    }
}

impl Items for Transaction<'_, '_> {
    fn item(&self, key: Key) -> Attempt<Option<Found<'_>>> {
        self.get(key)
    }
}

impl Transaction<'_, '_> {
    pub(super) fn put_inode(&mut self, inode: &Inode) -> Attempt<()> {
        self.put(Kind::INODE.key(inode.id().0, 0), inode.encode())
    }

    /// Sets or removes `name` in the list at `key`, and says whether it was there.
    pub(super) fn set_named(
        &mut self,
        key: Key,
        name: &[u8],
        value: Option<&[u8]>,
    ) -> Attempt<bool> {
        let found = self.get(key)?;
        let old = found.as_ref().map_or(Ok(Vec::new()), |found| decode_pairs(found.bytes()))?;
        let existed = old.iter().any(|pair| pair.0 == name);
        if !existed && value.is_none() {
            return Ok(false);
        }
        let others = old.into_iter().filter(|pair| pair.0 != name);
        let list = encode_pairs(others.chain(value.map(|value| (name, value))));
        // Only names chosen to collide get here, and a received dataset's sender knows its seed.
        if list.len() > MAX_ITEM_BYTES {
            return Err(Error::AttributeTooLarge.into());
        }
        if list.is_empty() { self.delete(key) } else { self.put(key, list) }?;
        Ok(existed)
    }
}
