//! The calls that change a filesystem, as values.

use std::fmt;
use std::ops::Range;

use cenote_engine::{
    Allocate, FileKind, NewFile, ObjectId, Owner, RenameMode, SetAttributes, WriteOptions,
    XattrMode,
};

/// A name in a directory, which may or may not exist.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub dir: ObjectId,
    pub name: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Create { at: Entry, named: bool, file: Template },
    Link { id: ObjectId, at: Entry },
    Unlink(Entry),
    RemoveDir(Entry),
    Rename { from: Entry, to: Entry, mode: RenameMode },
    Release(ObjectId),
    ReleaseAll,
    SetAttributes { id: ObjectId, changes: SetAttributes },
    Write { id: ObjectId, offset: u64, data: Bytes, options: WriteOptions },
    Allocate { id: ObjectId, range: Range<u64>, mode: Allocate, drop_set_id: bool },
    SetXattr { id: ObjectId, name: &'static str, value: Bytes, mode: XattrMode },
    RemoveXattr { id: ObjectId, name: &'static str },
}

/// A [`NewFile`] that owns its target.
#[derive(Clone, Debug)]
pub struct Template {
    pub kind: FileKind,
    pub permissions: u16,
    pub umask: u16,
    pub owner: Owner,
    pub device: u32,
    pub target: Bytes,
}

/// Prints as its length, which keeps a trace readable.
#[derive(Clone, Default)]
pub struct Bytes(pub Vec<u8>);

impl Template {
    pub fn as_new_file(&self) -> NewFile<'_> {
        let Self { kind, permissions, umask, owner, device, .. } = *self;
        NewFile { kind, permissions, umask, owner, device, target: &self.target.0 }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.escape_ascii().to_string();
        write!(f, "{}/{name:.12}({})", self.dir.0, self.name.len())
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}
