//! Follows a path for a reader that the kernel has not checked.
//!
//! It must never allow what Linux would refuse, nor find another file than Linux would. It need
//! not explain a refusal: the reader takes each one to the mount, and gets the kernel's own answer.

use rustc_hash::FxHashMap;

use super::Filesystem;
use super::acl::{self, Acl};
use super::directory::Slot;
use super::inodes::Items;
use crate::dataset::{Attempt, FileRecord, View};
use crate::error::Error;
use crate::format::inode::Inode;
use crate::format::key::Kind;
use crate::types::{FileKind, ObjectId};

const READ: u16 = 4;
const SEARCH: u16 = 1;
const STICKY: u16 = 0o1000;
const MAX_PATH_BYTES: usize = 4095;
const MAX_SYMLINKS: usize = 40;
/// A walk holds the dataset's lock, and links could stretch one to 80,000 names.
const MAX_NAMES: usize = 256;
const MAX_SHORTCUTS: usize = 4096;
const MAX_SHORTCUT_BYTES: usize = 256;

/// Capabilities are left out, so root is a user like any other.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub uid: u32,
    /// The primary group and the supplementary ones.
    pub groups: Vec<u32>,
}

/// A reader, and the part of the dataset that it may see.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub credentials: &'a Credentials,
    /// Where its paths start. None leads above it.
    pub folder: ObjectId,
    /// Whether the reader sees something else in place of a file, such as another mount.
    pub is_covered: &'a dyn Fn(ObjectId) -> bool,
}

fn require(condition: bool) -> Attempt<()> {
    if condition { Ok(()) } else { Err(Error::NotPermitted.into()) }
}

/// The directories that one visitor has lately walked to, good until the dataset next changes.
#[derive(Default)]
pub struct Shortcuts {
    operations: u64,
    walks: FxHashMap<Box<[u8]>, Walk>,
}

/// Where a walk has come to.
#[derive(Clone)]
struct Walk {
    here: Inode,
    above: Vec<ObjectId>,
    symlinks: usize,
    names: usize,
}

impl Filesystem {
    /// The regular file at a relative path, if the visitor could surely open it for reading.
    pub(super) fn open_for(
        &self,
        view: &View<'_>,
        visitor: Visitor<'_>,
        shortcuts: &mut Shortcuts,
        path: &[u8],
    ) -> Attempt<Inode> {
        require(path.len() <= MAX_PATH_BYTES)?;
        let last_slash = path.iter().rposition(|&byte| byte == b'/');
        let (directory, name) = path.split_at(last_slash.map_or(0, |at| at + 1));
        let mut walk = self.walk_to(view, visitor, shortcuts, directory)?;
        self.follow(view, visitor, &mut walk, name)?;
        require(self.permits(view, &walk.here, visitor.credentials, READ)?)?;
        walk.here.require_file()
    }

    fn walk_to(
        &self,
        view: &View<'_>,
        visitor: Visitor<'_>,
        shortcuts: &mut Shortcuts,
        path: &[u8],
    ) -> Attempt<Walk> {
        let (operations, walks) = (self.operations(), &mut shortcuts.walks);
        let has_changed = std::mem::replace(&mut shortcuts.operations, operations) != operations;
        if has_changed || walks.len() >= MAX_SHORTCUTS {
            walks.clear();
        }
        // Mounts come and go without a change to the dataset.
        let is_open = |walk: &&Walk| {
            !walk.above.iter().copied().chain([walk.here.id()]).any(visitor.is_covered)
        };
        if let Some(walk) = walks.get(path).filter(is_open) {
            return Ok(walk.clone());
        }
        let here = view.inode(visitor.folder)?;
        let mut walk = Walk { here, above: Vec::new(), symlinks: 0, names: 0 };
        self.follow(view, visitor, &mut walk, path)?;
        // Only then does it remember all that it passed.
        let only_descends = walk.symlinks == 0 && walk.above.len() + 1 == walk.names;
        if only_descends && path.len() <= MAX_SHORTCUT_BYTES {
            walks.insert(path.into(), walk.clone());
        }
        Ok(walk)
    }

    fn follow(
        &self,
        view: &View<'_>,
        visitor: Visitor<'_>,
        walk: &mut Walk,
        path: &[u8],
    ) -> Attempt<()> {
        require(!path.starts_with(b"/"))?;
        for name in path.split(|&byte| byte == b'/') {
            walk.names += 1;
            require(walk.names <= MAX_NAMES && walk.here.is_directory())?;
            require(self.permits(view, &walk.here, visitor.credentials, SEARCH)?)?;
            if name == b".." {
                walk.here = view.inode(walk.above.pop().ok_or(Error::NotPermitted)?)?;
            } else if !matches!(name, b"" | b".") {
                let (_, found) = self.resolve(view, Slot::new(walk.here.id(), name)?)?;
                require(!(visitor.is_covered)(found.id()))?;
                if found.attributes.kind == FileKind::Symlink {
                    self.follow_symlink(view, visitor, walk, &found)?;
                } else {
                    walk.above.push(std::mem::replace(&mut walk.here, found).id());
                }
            }
        }
        Ok(())
    }

    fn follow_symlink(
        &self,
        view: &View<'_>,
        visitor: Visitor<'_>,
        walk: &mut Walk,
        link: &Inode,
    ) -> Attempt<()> {
        walk.symlinks += 1;
        // In a sticky directory, `fs.protected_symlinks` has a say.
        require(walk.symlinks <= MAX_SYMLINKS && walk.here.attributes.permissions & STICKY == 0)?;
        let record = view.record(Kind::RECORD.key(link.id().0, 0))?;
        let target = record.as_ref().and_then(FileRecord::at_hand).ok_or(Error::NotPermitted)?;
        self.follow(view, visitor, walk, target)
    }

    fn permits(
        &self,
        view: &View<'_>,
        inode: &Inode,
        who: &Credentials,
        wanted: u16,
    ) -> Attempt<bool> {
        let (owner, mode) = (inode.attributes.owner, inode.attributes.permissions);
        if who.uid == owner.uid {
            return Ok(mode >> 6 & wanted != 0);
        }
        // Linux ignores an ACL whose mask is empty.
        if mode & 0o070 != 0
            && let Some(stored) = self.find_xattr(view, inode, acl::ACCESS)?
        {
            return Ok(Acl::decode(&stored)?.permits(who.uid, &who.groups, owner.gid, wanted));
        }
        Ok(mode >> if who.groups.contains(&owner.gid) { 3 } else { 0 } & wanted != 0)
    }
}
