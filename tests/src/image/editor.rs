//! Offers the trees and the space log for editing, children before their parents.

use std::collections::HashMap;

use cenote_engine::format::catalogue::{DatasetId, EngineRoot};
use cenote_engine::format::dataset::DatasetRecord;
use cenote_engine::format::key::{Key, Kind};
use cenote_engine::format::node::{Node, TreeRoot};
use cenote_pool::format::link;
use cenote_pool::format::space::SpaceChange;
use cenote_pool::{Pointer, SectorAddr};

use super::records::Records;

pub type Items = Vec<(Key, Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Structure {
    /// A member's geometry, which then goes into both its labels and the table.
    Geometry,
    /// This and the next two are offered once for each disk.
    Label,
    Seal,
    RootCopy,
    /// The newest root, for all disks.
    Root,
    Table,
    SpaceRecord,
    /// The commit that it builds on, then its body.
    LogEntry,
    EngineRoot,
    Node,
}

pub enum Part<'a> {
    /// A node's items. The catalogue is the tree of [`DatasetId::POOL`]. A node that snapshots
    /// share is offered once, as the oldest dataset's, and changes in all of them.
    Node {
        tree: DatasetId,
        level: u8,
        items: &'a mut Items,
    },
    Bytes(Structure, &'a mut Vec<u8>),
}

#[derive(Clone)]
struct Subtree {
    first_key: Key,
    pointer: Pointer,
    growth_bytes: i64,
}

pub struct Editor<'a> {
    pub records: Records<'a>,
    edit: &'a mut dyn FnMut(Part<'_>),
    done: HashMap<SectorAddr, Subtree>,
}

impl<'a> Editor<'a> {
    pub fn new(records: Records<'a>, edit: &'a mut dyn FnMut(Part<'_>)) -> Self {
        Self { records, edit, done: HashMap::new() }
    }

    pub fn offer(&mut self, structure: Structure, mut bytes: Vec<u8>) -> Vec<u8> {
        (self.edit)(Part::Bytes(structure, &mut bytes));
        bytes
    }

    pub fn engine_root(&mut self, payload: &[u8]) -> Vec<u8> {
        let mut root = EngineRoot::decode(payload).expect("an engine root");
        self.tree(DatasetId::POOL, &mut root.catalogue);
        self.offer(Structure::EngineRoot, root.encode())
    }

    /// The last `count` records of the chain that ends at `newest`.
    pub fn space_log(&mut self, newest: &Pointer, count: u32) -> Pointer {
        let (mut previous, changes) =
            link::decode::<SpaceChange>(&self.records.read(newest)).expect("a space record");
        if count > 1 {
            previous = previous.map(|previous| self.space_log(&previous, count - 1));
        }
        let bytes = self.offer(Structure::SpaceRecord, link::encode(previous.as_ref(), &changes));
        self.records.overwrite(newest, bytes)
    }

    fn tree(&mut self, tree: DatasetId, root: &mut TreeRoot) {
        let Some(top) = &mut root.top else { return };
        let edited = self.subtree(tree, top);
        *top = edited.pointer;
        root.nodes.plain_bytes = root.nodes.plain_bytes.saturating_add_signed(edited.growth_bytes);
    }

    fn subtree(&mut self, tree: DatasetId, old: &Pointer) -> Subtree {
        if let Some(shared) = self.done.get(&old.runs[0].start) {
            return shared.clone();
        }
        let node = Node::decode(&self.records.read(old)).expect("a node");
        let mut items: Items = node.items().map(|(key, value)| (key, value.to_vec())).collect();
        let (level, mut growth_bytes) = (node.level(), 0);
        for (index, (key, value)) in items.iter_mut().enumerate() {
            if level > 0 {
                let child = self.subtree(tree, &node.child(index).expect("a child"));
                growth_bytes += child.growth_bytes;
                *key = child.first_key;
                value.clear();
                child.pointer.encode(value);
            } else if key.kind == Kind::DATASET {
                let mut record = DatasetRecord::decode(value).expect("a dataset");
                self.tree(DatasetId(key.object), &mut record.contents.tree);
                *value = record.encode();
            }
        }
        (self.edit)(Part::Node { tree, level, items: &mut items });
        items.sort();
        let encoded = Node::encode(level, items.iter().map(|(key, value)| (*key, &value[..])));
        let bytes = self.offer(Structure::Node, encoded.bytes().to_vec());
        let pointer = self.records.overwrite(old, bytes);
        growth_bytes += i64::from(pointer.plain_bytes) - i64::from(old.plain_bytes);
        let first_key = items.first().map_or(node.key(0), |item| item.0);
        let edited = Subtree { first_key, pointer, growth_bytes };
        self.done.insert(old.runs[0].start, edited.clone());
        edited
    }
}
