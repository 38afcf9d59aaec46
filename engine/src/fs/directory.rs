//! Directories. Each name is kept three ways: by hash to look it up, by cookie to list it, and
//! from its file to find the way back.

use cenote_pool::Error as PoolError;

use super::Filesystem;
use super::inodes::Items;
use crate::dataset::{Attempt, Stop, Transaction, first_link};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::{Entry, Target, encode_link, is_valid_name};
use crate::format::key::Kind;
use crate::types::{Attributes, DirEntry, FileKind, MAX_NAME_BYTES, ObjectId, Timestamp};

/// A name in a directory.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub directory: ObjectId,
    pub name: &'a [u8],
}

impl<'a> Slot<'a> {
    pub fn new(directory: ObjectId, name: &'a [u8]) -> Result<Self> {
        if name.len() > MAX_NAME_BYTES {
            Err(Error::NameTooLong)
        } else if is_valid_name(name) {
            Ok(Self { directory, name })
        } else {
            Err(Error::Invalid)
        }
    }
}

/// A directory that can take new names.
pub(super) fn live_directory(items: &impl Items, id: ObjectId) -> Attempt<Inode> {
    let directory = items.inode(id)?.require_directory()?;
    if directory.attributes.links == 0 { Err(Error::NotFound.into()) } else { Ok(directory) }
}

impl Filesystem {
    pub(super) fn find(&self, items: &impl Items, slot: Slot<'_>) -> Attempt<Option<Target>> {
        let key = self.name_key(Kind::NAME, slot.directory, slot.name);
        items.named(key, slot.name, |value| Ok(Target::decode(value)?))
    }

    /// The name's target and its inode.
    pub(super) fn resolve(&self, items: &impl Items, slot: Slot<'_>) -> Attempt<(Target, Inode)> {
        match self.find(items, slot)? {
            Some(target) => Ok((target, items.inode(target.id)?)),
            None => {
                items.inode(slot.directory)?.require_directory().and(Err(Error::NotFound.into()))
            }
        }
    }

    /// Leaves the file's own inode to the caller.
    pub(super) fn add_name(
        &self,
        transaction: &mut Transaction<'_, '_>,
        slot: Slot<'_>,
        target: Target,
        kind: FileKind,
        now: Timestamp,
    ) -> Attempt<()> {
        let mut directory = live_directory(transaction, slot.directory)?;
        let key = self.name_key(Kind::NAME, slot.directory, slot.name);
        if transaction.set_named(key, slot.name, Some(&target.encode()))? {
            return Err(Error::Exists.into());
        }
        let entry = Entry { id: target.id, kind, name: slot.name };
        transaction.put(Kind::ENTRY.key(slot.directory.0, target.cookie), entry.encode())?;
        transaction.put(Kind::LINK.key(target.id.0, target.cookie), encode_link(slot.directory))?;
        let attributes = &mut directory.attributes;
        let links = attributes.links.checked_add((kind == FileKind::Directory).into());
        (attributes.links, attributes.size) =
            (links.ok_or(Error::TooManyLinks)?, attributes.size + 1);
        directory.note_modified(now);
        transaction.put_inode(&directory)
    }

    /// Leaves the file's own inode to the caller.
    pub(super) fn remove_name(
        &self,
        transaction: &mut Transaction<'_, '_>,
        slot: Slot<'_>,
        target: Target,
        kind: FileKind,
        now: Timestamp,
    ) -> Attempt<()> {
        let mut directory = transaction.inode(slot.directory)?;
        transaction.set_named(
            self.name_key(Kind::NAME, slot.directory, slot.name),
            slot.name,
            None,
        )?;
        transaction.delete(Kind::ENTRY.key(slot.directory.0, target.cookie))?;
        transaction.delete(Kind::LINK.key(target.id.0, target.cookie))?;
        let attributes = &mut directory.attributes;
        attributes.links = attributes.links.saturating_sub((kind == FileKind::Directory).into());
        attributes.size = attributes.size.saturating_sub(1);
        directory.note_modified(now);
        transaction.put_inode(&directory)
    }

    /// A cookie for another name of an existing file.
    pub(super) fn new_target(&self, id: ObjectId, slot: Slot<'_>) -> Target {
        Target { id, cookie: self.dataset.ids.lock().take(slot.directory) }
    }

    pub fn lookup(&self, directory: ObjectId, name: &[u8]) -> Result<Attributes> {
        let slot = Slot::new(directory, name)?;
        self.inspect(directory, |view| Ok(self.resolve(view, slot)?.1.attributes))
    }

    /// A directory's `..`; the top directory, and a removed one, is its own.
    pub fn parent(&self, directory: ObjectId) -> Result<ObjectId> {
        self.inspect(directory, |view| {
            view.inode(directory)?.require_directory()?;
            Ok(first_link(view, directory)?.map_or(directory, |link| link.0))
        })
    }

    /// Divides the cookies of the directory's present names from those of names yet to be added.
    pub fn next_cookie(&self, directory: ObjectId) -> u64 {
        self.dataset.ids.lock().peek(directory)
    }

    /// Up to `limit` entries whose cookies are above `after`, without `.` and `..`.
    pub fn list(&self, directory: ObjectId, after: u64, limit: usize) -> Result<Vec<DirEntry>> {
        // Kept across attempts: a listing need not be of one moment.
        let mut entries: Vec<DirEntry> = Vec::new();
        self.inspect(directory, |view| {
            view.inode(directory)?.require_directory()?;
            view.expect_order();
            let after = entries.last().map_or(after, |entry| entry.cookie);
            let mut keys = Kind::ENTRY.from(directory.0, after.saturating_add(1));
            while entries.len() < limit
                && let Some((key, found)) = view.next(&mut keys)?
            {
                let Entry { id, kind, name } = Entry::decode(found.bytes())?;
                let attributes = match view.inode(id) {
                    Ok(inode) => Some(inode.attributes),
                    Err(Stop::Failed(
                        Error::NotFound | Error::Pool(PoolError::Damaged | PoolError::Malformed(_)),
                    )) => None,
                    Err(stop) => return Err(stop),
                };
                entries.push(DirEntry {
                    cookie: key.offset,
                    name: name.to_vec(),
                    id,
                    kind,
                    attributes,
                });
            }
            Ok(())
        })?;
        Ok(entries)
    }
}
