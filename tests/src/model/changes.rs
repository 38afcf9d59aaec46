//! What a successful operation does.

use std::sync::Arc;

use cenote_engine::{
    Allocate, FileKind, NewFile, ObjectId, RenameMode, SetAttributes, SetTime, Timestamp,
};

use super::operation::{Entry, Operation};
use super::tree::{Node, Tree};

const SET_UID: u16 = 0o4000;
const SET_GID: u16 = 0o2000;
const GROUP_EXECUTE: u16 = 0o010;
const CAPABILITY: &[u8] = b"security.capability";

impl Tree {
    /// Applies an operation that has no [refusals](Self::refusals). The engine chooses ids, so a
    /// creation is told the one it got.
    pub fn apply(&mut self, operation: &Operation, now: Timestamp, created: Option<ObjectId>) {
        self.operations += 1;
        let mut change = Change { tree: self, now };
        match operation {
            Operation::Create { at, named, file } => {
                let id = created.expect("a creation yields an id");
                change.create(id, at.dir, file.as_new_file());
                if *named {
                    change.attach(at, id);
                }
            }
            Operation::Link { id, at } => change.attach(at, *id),
            Operation::Unlink(entry) | Operation::RemoveDir(entry) => _ = change.detach(entry),
            Operation::Rename { from, to, mode } => change.rename(from, to, *mode),
            Operation::Release(id) => self.release(|orphan| orphan == *id),
            Operation::ReleaseAll => self.release(|_| true),
            Operation::SetAttributes { id, changes } => change.set_attributes(*id, changes),
            Operation::Write { id, offset, data, options } => {
                let node = change.rewritten(*id, options.drop_set_id);
                node.content.write(*offset, &data.0);
                node.attributes.size = node.attributes.size.max(offset + data.0.len() as u64);
            }
            Operation::Allocate { id, range, mode, drop_set_id } => {
                let node = change.rewritten(*id, *drop_set_id);
                let (Allocate::Space { keep_size } | Allocate::Zeros { keep_size }) = mode;
                if let Allocate::Zeros { .. } = mode {
                    node.content.zero(range.clone());
                }
                if !keep_size {
                    node.attributes.size = node.attributes.size.max(range.end);
                }
            }
            Operation::SetXattr { id, name, value, .. } => {
                change.changed(*id).xattrs.insert(name.as_bytes().into(), value.0[..].into());
            }
            Operation::RemoveXattr { id, name } => {
                change.changed(*id).xattrs.remove(name.as_bytes());
            }
        }
    }
}

struct Change<'a> {
    tree: &'a mut Tree,
    now: Timestamp,
}

impl Change<'_> {
    fn changed(&mut self, id: ObjectId) -> &mut Node {
        let node = Arc::make_mut(self.tree.nodes.get_mut(&id).expect("the file exists"));
        node.attributes.changed = self.now;
        node
    }

    fn modified(&mut self, id: ObjectId) -> &mut Node {
        let node = self.changed(id);
        node.attributes.modified = node.attributes.changed;
        node
    }

    /// A file whose bytes change, which costs it its privileges.
    fn rewritten(&mut self, id: ObjectId, drop_set_id: bool) -> &mut Node {
        let node = self.modified(id);
        node.xattrs.remove(CAPABILITY);
        if drop_set_id {
            clear_set_id(node);
        }
        node
    }

    fn create(&mut self, id: ObjectId, dir: ObjectId, mut file: NewFile<'_>) {
        let parent = &self.tree.nodes[&dir].attributes;
        if parent.permissions & SET_GID != 0 {
            file.owner.gid = parent.owner.gid;
            if file.kind == FileKind::Directory {
                file.permissions |= SET_GID;
            }
        }
        assert!(!self.tree.has_used(id), "{id:?} was used again");
        self.tree.nodes.insert(id, Arc::new(Node::born(id, &file, self.now)));
    }

    /// A directory's name brings two links, its own and `.`, and gives its parent one, `..`.
    fn attach(&mut self, entry: &Entry, id: ObjectId) {
        let node = self.changed(id);
        let extra = u32::from(node.is_directory());
        node.attributes.links += 1 + extra;
        let dir = self.modified(entry.dir);
        dir.attributes.links += extra;
        dir.entries.insert(entry.name.clone(), id);
    }

    fn detach(&mut self, entry: &Entry) -> Option<ObjectId> {
        let id = self.modified(entry.dir).entries.remove(&entry.name)?;
        let node = self.changed(id);
        let extra = u32::from(node.is_directory());
        node.attributes.links -= 1 + extra;
        self.modified(entry.dir).attributes.links -= extra;
        Some(id)
    }

    fn rename(&mut self, from: &Entry, to: &Entry, mode: RenameMode) {
        let id_at = |entry| self.tree.find(entry).map(|node| node.attributes.id);
        if id_at(from) == id_at(to) {
            return;
        }
        let (source, target) = (self.detach(from), self.detach(to));
        self.attach(to, source.expect("the source exists"));
        if let (RenameMode::Exchange, Some(target)) = (mode, target) {
            self.attach(from, target);
        }
    }

    fn set_attributes(&mut self, id: ObjectId, changes: &SetAttributes) {
        let now = self.now;
        if let Some(size) = changes.size {
            let node = self.rewritten(id, false);
            node.content.zero(size..u64::MAX);
            node.attributes.size = size;
        }
        let node = self.changed(id);
        if changes.uid.or(changes.gid).is_some() && !node.is_directory() {
            node.xattrs.remove(CAPABILITY);
        }
        if changes.drop_set_id {
            clear_set_id(node);
        }
        let time = |change, old| match change {
            Some(SetTime::Now) => now,
            Some(SetTime::To(time)) => time,
            None => old,
        };
        let attributes = &mut node.attributes;
        attributes.permissions = changes.permissions.unwrap_or(attributes.permissions);
        attributes.owner.uid = changes.uid.unwrap_or(attributes.owner.uid);
        attributes.owner.gid = changes.gid.unwrap_or(attributes.owner.gid);
        attributes.accessed = time(changes.accessed, attributes.accessed);
        attributes.modified = time(changes.modified, attributes.modified);
    }
}

fn clear_set_id(node: &mut Node) {
    let permissions = &mut node.attributes.permissions;
    *permissions &= !SET_UID;
    if *permissions & GROUP_EXECUTE != 0 {
        *permissions &= !SET_GID;
    }
}
