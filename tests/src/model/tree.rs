//! One filesystem at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cenote_engine::{Attributes, FileKind, NewFile, ObjectId, Owner, Timestamp};

use super::content::Content;
use super::operation::Entry;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// As [`Node::modelled`] leaves them.
    pub attributes: Attributes,
    pub content: Content,
    pub xattrs: BTreeMap<Vec<u8>, Arc<[u8]>>,
    pub entries: BTreeMap<Vec<u8>, ObjectId>,
}

/// Cheap to clone. A node with no links is an orphan.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub nodes: BTreeMap<ObjectId, Arc<Node>>,
    /// The ids of freed files, which may never come back.
    retired: Arc<BTreeSet<ObjectId>>,
    /// How many have led to this moment.
    pub(super) operations: u64,
}

impl Node {
    pub fn new(attributes: Attributes) -> Self {
        Self {
            attributes: Self::modelled(attributes),
            content: Content::default(),
            xattrs: BTreeMap::new(),
            entries: BTreeMap::new(),
        }
    }

    /// Blanks the attributes that depend on how a file is stored.
    pub fn modelled(attributes: Attributes) -> Attributes {
        let size = if attributes.kind == FileKind::Directory { 0 } else { attributes.size };
        Attributes { size, filled_bytes: 0, record_bytes: 0, ..attributes }
    }

    /// A file that has no name yet.
    pub(super) fn born(id: ObjectId, file: &NewFile<'_>, now: Timestamp) -> Self {
        let mut node = Self::new(Attributes {
            id,
            kind: file.kind,
            permissions: file.permissions & !file.umask,
            links: 0,
            owner: file.owner,
            device: file.device,
            size: file.target.len() as u64,
            filled_bytes: 0,
            record_bytes: 0,
            accessed: now,
            modified: now,
            changed: now,
            created: now,
        });
        node.content.write(0, file.target);
        node
    }

    pub fn is_directory(&self) -> bool {
        self.attributes.kind == FileKind::Directory
    }

    pub fn is_orphan(&self) -> bool {
        self.attributes.links == 0
    }

    /// What a read returns: short at the end of the file.
    pub fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let size = self.attributes.size;
        self.content.read(offset.min(size)..offset.saturating_add(len as u64).min(size))
    }
}

impl Tree {
    pub fn new(owner: Owner, now: Timestamp) -> Self {
        let kind = FileKind::Directory;
        let top = NewFile { kind, permissions: 0o755, umask: 0, owner, device: 0, target: b"" };
        let mut root = Node::born(ObjectId::ROOT, &top, now);
        root.attributes.links = 2;
        Self { nodes: [(ObjectId::ROOT, Arc::new(root))].into(), ..Self::default() }
    }

    pub fn find(&self, entry: &Entry) -> Option<&Node> {
        Some(&self.nodes[self.nodes.get(&entry.dir)?.entries.get(&entry.name)?])
    }

    /// One of a file's names; `None` for the root and for orphans.
    pub fn name_of(&self, id: ObjectId) -> Option<Entry> {
        self.nodes.iter().find_map(|(&dir, node)| {
            let (name, _) = node.entries.iter().find(|(_, child)| **child == id)?;
            Some(Entry { dir, name: name.clone() })
        })
    }

    /// Whether directory `id` is `ancestor` or lies below it.
    pub fn is_within(&self, id: ObjectId, ancestor: ObjectId) -> bool {
        id == ancestor || self.name_of(id).is_some_and(|entry| self.is_within(entry.dir, ancestor))
    }

    /// Whether a file had this id at this moment or an earlier one.
    pub fn has_used(&self, id: ObjectId) -> bool {
        self.nodes.contains_key(&id) || self.retired.contains(&id)
    }

    /// The files that outlive a crash.
    pub fn named(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values().filter(|node| !node.is_orphan())
    }

    pub(super) fn release(&mut self, chosen: impl Fn(ObjectId) -> bool) {
        self.nodes.retain(|&id, node| {
            let freed = node.is_orphan() && chosen(id);
            if freed {
                Arc::make_mut(&mut self.retired).insert(id);
            }
            !freed
        });
    }

    /// Keeps the ids of a future that was discarded from being used again.
    pub(super) fn retire_ids_of(&mut self, future: &Self) {
        let used = future.nodes.keys().chain(future.retired.iter());
        Arc::make_mut(&mut self.retired).extend(used);
    }

    /// The first difference between the named files of two trees, in words.
    pub fn difference(&self, found: &Self) -> Option<String> {
        let (mut expected, mut found) = (self.named(), found.named());
        loop {
            match (expected.next(), found.next()) {
                (None, None) => return None,
                (expected, found) if expected == found => {}
                (expected, found) => {
                    return Some(format!("expected {expected:?}\n   found {found:?}"));
                }
            }
        }
    }
}
