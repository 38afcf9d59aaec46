//! Edits in terms of items. Each method does nothing unless the part on offer is its own.

use cenote_engine::ObjectId;
use cenote_engine::format::catalogue::{DatasetId, Deadlist, DoomedTree};
use cenote_engine::format::dataset::DatasetRecord;
use cenote_engine::format::inode::Inode;
use cenote_engine::format::items::Record;
use cenote_engine::format::key::{Key, Kind};
use cenote_pool::Pointer;
use cenote_pool::format::Cursor;
use cenote_pool::format::root::Root;
use cenote_pool::format::table::Table;
use cenote_tests::image::{Items, Part, Structure};

/// `tank/plain`. It has no snapshots, so a defect in it is in no other dataset.
pub const PLAIN: DatasetId = DatasetId(2);
/// `tank/clone`. Only its inodes differ from its origin's.
pub const CLONE: DatasetId = DatasetId(5);

pub struct Planter<'a>(Part<'a>, DatasetId);

impl<'a> Planter<'a> {
    pub fn new(part: Part<'a>) -> Self {
        Self(part, PLAIN)
    }

    /// Turns from `tank/plain` to `tank/clone`.
    pub fn clone_only(&mut self) -> &mut Self {
        self.1 = CLONE;
        self
    }

    /// A leaf of the chosen filesystem or of the catalogue; no kind of key is in both.
    fn leaf(&mut self) -> Option<&mut Items> {
        match &mut self.0 {
            Part::Node { tree, level: 0, items } if [self.1, DatasetId::POOL].contains(tree) => {
                Some(items)
            }
            _ => None,
        }
    }

    pub fn items(&mut self, kind: Kind, mut change: impl FnMut(&mut Key, &mut Vec<u8>)) {
        let items = self.leaf().into_iter().flatten().filter(|item| item.0.kind == kind);
        items.for_each(|(key, value)| change(key, value));
    }

    pub fn item(&mut self, wanted: Key, mut change: impl FnMut(&mut Key, &mut Vec<u8>)) {
        self.items(wanted.kind, |key, value| {
            if *key == wanted {
                change(key, value);
            }
        });
    }

    pub fn set(&mut self, key: Key, new: Vec<u8>) {
        self.item(key, |_, value| value.clone_from(&new));
    }

    pub fn rekey(&mut self, from: Key, to: Key) {
        self.item(from, |key, _| *key = to);
    }

    pub fn remove(&mut self, key: Key) {
        self.leaf().into_iter().for_each(|items| items.retain(|item| item.0 != key));
    }

    /// Adds an item to the leaf of the one that it follows.
    pub fn insert(&mut self, after: Key, key: Key, value: Vec<u8>) {
        if let Some(items) = self.leaf().filter(|items| items.iter().any(|item| item.0 == after)) {
            items.push((key, value));
        }
    }

    pub fn inode(&mut self, id: u64, mut change: impl FnMut(&mut Inode)) {
        self.item(Kind::INODE.key(id, 0), |_, value| {
            let mut inode = Inode::decode(ObjectId(id), value).expect("an inode");
            change(&mut inode);
            *value = inode.encode();
        });
    }

    /// The pointer to a file's first record.
    pub fn pointer(&mut self, id: u64, change: impl Fn(&mut Pointer)) {
        self.item(Kind::RECORD.key(id, 0), |_, value| edit_record(value, &change));
    }

    /// The pointers to every file record of `tank`.
    pub fn pointers_of_tank(&mut self, change: impl Fn(&mut Pointer)) {
        if let Part::Node { tree: DatasetId::ROOT, level: 0, items } = &mut self.0 {
            let records = items.iter_mut().filter(|item| item.0.kind == Kind::RECORD);
            records.for_each(|(_, value)| edit_record(value, &change));
        }
    }

    /// The pointer to the last leaf below each node of `tank/plain`.
    pub fn leaf_pointer(&mut self, change: impl Fn(&mut Pointer)) {
        if let Part::Node { tree: PLAIN, level: 1, items } = &mut self.0 {
            let (_, value) = items.last_mut().expect("a child");
            let mut pointer = Pointer::decode(&mut Cursor::new(value, "node")).expect("a pointer");
            change(&mut pointer);
            value.clear();
            pointer.encode(value);
        }
    }

    /// Chosen by the last part of its name.
    pub fn dataset(&mut self, name: &str, change: impl Fn(&mut DatasetRecord)) {
        self.items(Kind::DATASET, |_, value| {
            let mut record = DatasetRecord::decode(value).expect("a dataset");
            if record.name == name {
                change(&mut record);
                *value = record.encode();
            }
        });
    }

    pub fn deadlists(&mut self, change: impl Fn(&mut Deadlist)) {
        self.items(Kind::DEADLIST, |_, value| {
            let mut list = Deadlist::decode(value).expect("a deadlist");
            change(&mut list);
            *value = list.encode();
        });
    }

    pub fn doomed_trees(&mut self, change: impl Fn(&mut DoomedTree)) {
        self.items(Kind::DOOMED_TREE, |_, value| {
            let mut doomed = DoomedTree::decode(value).expect("a destroyed tree");
            change(&mut doomed);
            *value = doomed.encode();
        });
    }

    pub fn root(&mut self, change: impl FnOnce(&mut Root)) {
        self.bytes(Structure::Root, |bytes| {
            let mut root = Root::decode(bytes).expect("a root");
            change(&mut root);
            *bytes = root.encode();
        });
    }

    pub fn table(&mut self, change: impl FnOnce(&mut Table)) {
        self.bytes(Structure::Table, |bytes| {
            let mut table = Table::decode(bytes).expect("a table");
            change(&mut table);
            *bytes = table.encode();
        });
    }

    pub fn bytes(&mut self, wanted: Structure, change: impl FnOnce(&mut Vec<u8>)) {
        if let Part::Bytes(structure, bytes) = &mut self.0
            && *structure == wanted
        {
            change(bytes);
        }
    }
}

fn edit_record(value: &mut Vec<u8>, change: impl Fn(&mut Pointer)) {
    if let Ok(Record::Stored(mut pointer)) = Record::decode(value) {
        change(&mut pointer);
        *value = Record::Stored(pointer).encode();
    }
}
