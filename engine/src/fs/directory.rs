//! Directories. Each name is kept three ways: by hash to look it up, by cookie to list it, and
//! from its file to find the way back.

use cenote_pool::Error as PoolError;

use super::Filesystem;
use super::inodes::Items;
use crate::dataset::{Attempt, Stop, Transaction, first_link};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::{Entry, Target, encode_link, is_valid_name};
use crate::format::key::{Key, Kind};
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

/// A name, and the file that it leads to.
#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub slot: Slot<'a>,
    pub target: Target,
    pub kind: FileKind,
}

impl Link<'_> {
    fn entry_key(self) -> Key {
        Kind::ENTRY.key(self.slot.directory.0, self.target.cookie)
    }

    fn link_key(self) -> Key {
        Kind::LINK.key(self.target.id.0, self.target.cookie)
    }

    /// Counts it in its directory's inode, or with a `sign` of -1 counts it out.
    fn count(self, directory: &mut Inode, sign: i32, now: Timestamp) {
        let (own, is_subdirectory) = (&mut directory.attributes, self.kind == FileKind::Directory);
        own.links = own.links.saturating_add_signed(sign * i32::from(is_subdirectory));
        own.size = own.size.saturating_add_signed(sign.into());
        directory.note_modified(now);
    }
}

/// A directory that can take new names.
pub(super) fn live_directory(items: &impl Items, id: ObjectId) -> Attempt<Inode> {
    let directory = items.inode(id)?.require_directory()?;
    if directory.attributes.links == 0 { Err(Error::NotFound.into()) } else { Ok(directory) }
}

impl Filesystem {
    fn slot_key(&self, slot: Slot<'_>) -> Key {
        self.name_key(Kind::NAME, slot.directory, slot.name)
    }

    pub(super) fn find(&self, items: &impl Items, slot: Slot<'_>) -> Attempt<Option<Target>> {
        items.named(self.slot_key(slot), slot.name, |value| Ok(Target::decode(value)?))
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
        link: Link<'_>,
        now: Timestamp,
    ) -> Attempt<()> {
        let Link { slot, target, kind } = link;
        let mut directory = live_directory(transaction, slot.directory)?;
        if transaction.set_named(self.slot_key(slot), slot.name, Some(&target.encode()))? {
            return Err(Error::Exists.into());
        } else if kind == FileKind::Directory && directory.attributes.links == u32::MAX {
            return Err(Error::TooManyLinks.into());
        }
        transaction
            .put(link.entry_key(), Entry { id: target.id, kind, name: slot.name }.encode())?;
        transaction.put(link.link_key(), encode_link(slot.directory))?;
        link.count(&mut directory, 1, now);
        transaction.put_inode(&directory)
    }

    /// Leaves the file's own inode to the caller.
    pub(super) fn remove_name(
        &self,
        transaction: &mut Transaction<'_, '_>,
        link: Link<'_>,
        now: Timestamp,
    ) -> Attempt<()> {
        let mut directory = transaction.inode(link.slot.directory)?;
        transaction.set_named(self.slot_key(link.slot), link.slot.name, None)?;
        transaction.delete(link.entry_key())?;
        transaction.delete(link.link_key())?;
        link.count(&mut directory, -1, now);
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
            // Each listing asks, and a walk comes to directories about in order.
            view.expect_order();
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
