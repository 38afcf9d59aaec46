//! Why an operation must fail. POSIX does not rank errors, so any that applies is right.

use cenote_engine::{
    Error, FileKind, MAX_FILE_BYTES, MAX_NAME_BYTES, MAX_XATTR_BYTES, ObjectId, RenameMode,
    XattrMode,
};

use super::operation::{Entry, Operation};
use super::tree::{Node, Tree};

impl Tree {
    /// Empty if the operation must succeed, space permitting.
    pub fn refusals(&self, operation: &Operation) -> Vec<Error> {
        let mut judge = Judge { tree: self, errors: Vec::new() };
        judge.operation(operation);
        judge.errors
    }

    pub fn lookup_refusals(&self, entry: &Entry) -> Vec<Error> {
        let mut judge = Judge { tree: self, errors: Vec::new() };
        judge.existing(entry);
        judge.errors
    }
}

struct Judge<'a> {
    tree: &'a Tree,
    errors: Vec<Error>,
}

impl<'a> Judge<'a> {
    fn operation(&mut self, operation: &Operation) -> Option<()> {
        match operation {
            Operation::Create { at, named: true, .. } => self.vacant(at),
            Operation::Create { at, named: false, .. } => self.directory(at.dir),
            Operation::Link { id, at } => {
                self.vacant(at);
                let node = self.node(*id)?;
                self.refuse(node.is_directory(), Error::NotPermitted);
            }
            Operation::Unlink(entry) => {
                let node = self.existing(entry)?;
                self.refuse(node.is_directory(), Error::IsDirectory);
            }
            Operation::RemoveDir(entry) => {
                let node = self.existing(entry)?;
                self.refuse(!node.is_directory(), Error::NotDirectory);
                self.refuse(!node.entries.is_empty(), Error::NotEmpty);
            }
            Operation::Rename { from, to, mode } => self.rename(from, to, *mode)?,
            Operation::Release(_) | Operation::ReleaseAll => {}
            Operation::SetAttributes { id, changes } => match changes.size {
                Some(size) => self.regular(*id, size)?,
                None => _ = self.node(*id),
            },
            Operation::Write { id, offset, data, .. } => {
                self.regular(*id, offset + data.0.len() as u64)?;
            }
            Operation::Allocate { id, range, .. } => self.regular(*id, range.end)?,
            Operation::SetXattr { id, name, value, mode } => {
                let known = ["user.", "trusted.", "security."];
                self.refuse(!known.iter().any(|space| name.starts_with(space)), Error::Unsupported);
                self.refuse(value.0.len() > MAX_XATTR_BYTES, Error::AttributeTooLarge);
                let exists = self.node(*id)?.xattrs.contains_key(name.as_bytes());
                self.refuse(exists && *mode == XattrMode::Create, Error::Exists);
                self.refuse(!exists && *mode == XattrMode::Replace, Error::NoAttribute);
            }
            Operation::RemoveXattr { id, name } => {
                let exists = self.node(*id)?.xattrs.contains_key(name.as_bytes());
                self.refuse(!exists, Error::NoAttribute);
            }
        }
        Some(())
    }

    fn rename(&mut self, from: &Entry, to: &Entry, mode: RenameMode) -> Option<()> {
        let target = if mode == RenameMode::Exchange { self.existing(to) } else { self.entry(to) };
        self.refuse(target.is_some() && mode == RenameMode::NoReplace, Error::Exists);
        let source = self.existing(from)?;
        self.refuse(self.tree.is_within(to.dir, source.attributes.id), Error::Invalid);
        let target = target.filter(|target| target.attributes.id != source.attributes.id)?;
        if mode == RenameMode::Exchange {
            self.refuse(self.tree.is_within(from.dir, target.attributes.id), Error::Invalid);
        } else {
            self.refuse(source.is_directory() && !target.is_directory(), Error::NotDirectory);
            self.refuse(!source.is_directory() && target.is_directory(), Error::IsDirectory);
            self.refuse(!target.entries.is_empty(), Error::NotEmpty);
        }
        Some(())
    }

    fn refuse(&mut self, applies: bool, error: Error) {
        self.errors.extend(applies.then_some(error));
    }

    fn node(&mut self, id: ObjectId) -> Option<&'a Node> {
        let node = self.tree.nodes.get(&id);
        self.refuse(node.is_none(), Error::NotFound);
        Some(node?)
    }

    /// A file that is to reach `end`.
    fn regular(&mut self, id: ObjectId, end: u64) -> Option<()> {
        self.refuse(end > MAX_FILE_BYTES, Error::FileTooLarge);
        let kind = self.node(id)?.attributes.kind;
        self.refuse(kind == FileKind::Directory, Error::IsDirectory);
        self.refuse(kind != FileKind::File, Error::Invalid);
        Some(())
    }

    fn directory(&mut self, id: ObjectId) {
        if let Some(node) = self.node(id) {
            self.refuse(!node.is_directory(), Error::NotDirectory);
            self.refuse(node.is_orphan(), Error::NotFound);
        }
    }

    fn entry(&mut self, entry: &Entry) -> Option<&'a Node> {
        self.directory(entry.dir);
        self.refuse(entry.name.len() > MAX_NAME_BYTES, Error::NameTooLong);
        self.tree.find(entry)
    }

    fn existing(&mut self, entry: &Entry) -> Option<&'a Node> {
        let node = self.entry(entry);
        self.refuse(node.is_none(), Error::NotFound);
        node
    }

    fn vacant(&mut self, entry: &Entry) {
        let node = self.entry(entry);
        self.refuse(node.is_some(), Error::Exists);
    }
}
