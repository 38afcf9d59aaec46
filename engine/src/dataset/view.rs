//! Reads a dataset under its lock, without I/O.
//!
//! An attempt that needs something from the devices stops with a miss. The caller drops the lock,
//! loads it, and tries again from the start.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use cenote_pool::{Buffer, Class, Error as PoolError, Pointer, Pool, Provisional};
use rustc_hash::FxHashMap;

use super::State;
use super::dirty::Content;
use super::overlay::{Overlay, Staged};
use crate::error::Error;
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
use crate::format::node::Node;
use crate::tree::{self, Cached, NodeSource};

/// How many leaves a reader that goes in key order loads at once.
const LEAVES_AHEAD: usize = 16;

pub enum Stop {
    Miss(Class, Box<Pointer>, Option<Arc<Provisional>>),
    /// A leaf is missing, and those after it will be wanted next.
    MissLeaves(Vec<Pointer>),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub type Attempt<T> = Result<T, Stop>;

/// What earlier attempts missed. Keeping it here ensures progress however small the cache is.
#[derive(Default)]
pub struct Loaded {
    nodes: FxHashMap<[u8; 32], Result<Node, PoolError>>,
    records: FxHashMap<[u8; 32], Result<Arc<Buffer>, PoolError>>,
}

impl Loaded {
    pub fn load_leaves(&mut self, pool: &Pool, leaves: &[Pointer]) {
        pool.note_request();
        let pointers: Vec<_> = leaves.iter().collect();
        for (pointer, node) in leaves.iter().zip(tree::read_nodes(pool, &pointers)) {
            if let Ok(node) = &node {
                pool.cache().insert(Class::Node, pointer, node.bytes().clone());
            }
            self.nodes.insert(pointer.hash, node);
        }
    }

    pub fn load(&mut self, pool: &Pool, class: Class, pointer: &Pointer) {
        pool.note_request();
        if class == Class::Node {
            self.nodes.insert(pointer.hash, Cached(pool).node(pointer));
        } else {
            let cached = pool.cache().take(class, pointer).map(|bytes| Ok(Buffer::copy_of(&bytes)));
            self.records
                .insert(pointer.hash, cached.unwrap_or_else(|| pool.read(pointer)).map(Arc::new));
        }
    }
}

pub enum Found<'a> {
    Staged(&'a Staged),
    Bytes(&'a [u8]),
    InLeaf(Node, usize),
}

/// Where a file record's bytes are.
pub enum FileRecord {
    InMemory(Arc<Buffer>),
    Inline(Node, usize),
    /// With what keeps its space from being reused, if no commit holds it yet.
    OnDevices(Pointer, Option<Arc<Provisional>>),
    Lost(u32),
}

impl FileRecord {
    pub fn plain_bytes(&self) -> u32 {
        match self {
            Self::InMemory(plain) => plain.len() as u32,
            Self::Inline(..) => self.at_hand().map_or(0, |bytes| bytes.len() as u32),
            Self::OnDevices(pointer, _) => pointer.plain_bytes,
            Self::Lost(bytes) => *bytes,
        }
    }

    /// Its content, if that needs no I/O.
    pub fn at_hand(&self) -> Option<&[u8]> {
        match self {
            Self::InMemory(plain) => Some(plain),
            Self::Inline(leaf, index) => match Record::decode(leaf.value(*index)) {
                Ok(Record::Inline(bytes)) => Some(bytes),
                _ => None,
            },
            Self::OnDevices(..) | Self::Lost(_) => None,
        }
    }
}

impl Found<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Staged(Staged::Value(bytes)) => bytes,
            Self::Staged(_) => &[],
            Self::Bytes(bytes) => bytes,
            Self::InLeaf(leaf, index) => leaf.value(*index),
        }
    }

    pub fn into_record(self) -> Attempt<FileRecord> {
        if let Self::Staged(Staged::Record(dirty)) = self {
            return Ok(match dirty.content() {
                Content::InMemory(plain) => FileRecord::InMemory(plain),
                Content::Written(written) => {
                    FileRecord::OnDevices(written.pointer().clone(), Some(written))
                }
            });
        }
        Ok(match (Record::decode(self.bytes())?, &self) {
            (Record::Inline(_), Self::InLeaf(leaf, index)) => {
                FileRecord::Inline(leaf.clone(), *index)
            }
            (Record::Inline(bytes), _) => FileRecord::InMemory(Buffer::copy_of(bytes).into()),
            (Record::Stored(pointer), _) => FileRecord::OnDevices(pointer, None),
            (Record::Lost(bytes), _) => FileRecord::Lost(bytes),
        })
    }
}

/// A leaf and the keys it stands for.
type Leaf = (Node, Range<Key>);

pub struct View<'a> {
    pool: &'a Pool,
    pub state: &'a State,
    loaded: &'a Loaded,
    /// The last leaf used for each kind of key: most operations stay near it.
    recent: RefCell<[Option<Leaf>; 8]>,
    is_in_order: Cell<bool>,
}

impl NodeSource for View<'_> {
    type Error = Stop;

    fn node(&self, pointer: &Pointer) -> Attempt<Node> {
        if let Some(loaded) = self.loaded.nodes.get(&pointer.hash) {
            return Ok(loaded.clone()?);
        }
        let cached = self.pool.cache().get(Class::Node, pointer).map(Node::from_cache);
        cached.ok_or_else(|| Stop::Miss(Class::Node, pointer.clone().into(), None))
    }
}

impl<'a> View<'a> {
    pub fn new(pool: &'a Pool, state: &'a State, loaded: &'a Loaded) -> Self {
        Self { pool, state, loaded, recent: RefCell::default(), is_in_order: false.into() }
    }

    /// Says that keys of each kind will mostly be asked for in order.
    pub fn expect_order(&self) {
        self.is_in_order.set(true);
    }

    /// Adds the following leaves to a miss, if the one before shows that a scan is passing.
    fn widen(&self, stop: Stop, key: Key) -> Stop {
        if !self.is_in_order.get() || !matches!(stop, Stop::Miss(..)) {
            return stop;
        }
        let is_absent = |leaf: &Pointer| matches!(self.node(leaf), Err(Stop::Miss(..)));
        match tree::siblings(self, &self.state.tree, key, LEAVES_AHEAD) {
            Ok((Some(before), later)) if !is_absent(&before) => {
                Stop::MissLeaves(later.into_iter().filter(is_absent).collect())
            }
            _ => stop,
        }
    }

    fn overlay(&self, depth: usize) -> Option<&'a Overlay> {
        [Some(&self.state.open), self.state.frozen.as_deref(), None][depth]
    }

    pub fn leaf_for(&self, key: Key) -> Attempt<Option<Leaf>> {
        let recent = &mut self.recent.borrow_mut()[usize::from(key.kind.0 % 8)];
        if recent.as_ref().is_none_or(|leaf| !leaf.1.contains(&key)) {
            let found = tree::leaf_for(self, &self.state.tree, key);
            *recent = found.map_err(|stop| self.widen(stop, key))?;
        }
        Ok(recent.clone())
    }

    pub fn get(&self, key: Key) -> Attempt<Option<Found<'a>>> {
        for overlay in (0..2).map_while(|depth| self.overlay(depth)) {
            match overlay.items.get(&key) {
                Some(Staged::Deleted) => return Ok(None),
                Some(staged) => return Ok(Some(Found::Staged(staged))),
                None if overlay.cleared_until(key).is_some() => return Ok(None),
                None => {}
            }
        }
        Ok(self.leaf_for(key)?.and_then(|(leaf, _)| {
            let index = leaf.rank(key);
            (index < leaf.count() && leaf.key(index) == key).then_some(Found::InLeaf(leaf, index))
        }))
    }

    /// Takes the first item off the front of `keys`.
    pub fn next(&self, keys: &mut Range<Key>) -> Attempt<Option<(Key, Found<'a>)>> {
        let found = self.first_in(0, keys.clone())?;
        keys.start = found.as_ref().map_or(keys.end, |found| found.0.successor());
        Ok(found)
    }

    fn first_in(&self, depth: usize, mut keys: Range<Key>) -> Attempt<Option<(Key, Found<'a>)>> {
        let Some(overlay) = self.overlay(depth) else {
            let found = tree::first_in(keys, |key| self.leaf_for(key))?;
            return Ok(found.map(|(leaf, index)| (leaf.key(index), Found::InLeaf(leaf, index))));
        };
        while !keys.is_empty() {
            let own = overlay.items.range(keys.clone()).next();
            let mut below = keys.start..own.map_or(keys.end, |own| *own.0);
            loop {
                below.start = overlay.cleared_until(below.start).unwrap_or(below.start);
                match self.first_in(depth + 1, below.clone())? {
                    Some((key, _)) if overlay.cleared_until(key).is_some() => below.start = key,
                    Some(found) => return Ok(Some(found)),
                    None => break,
                }
            }
            match own {
                Some((key, Staged::Deleted)) => keys.start = key.successor(),
                own => return Ok(own.map(|(&key, staged)| (key, Found::Staged(staged)))),
            }
        }
        Ok(None)
    }

    pub fn record(&self, key: Key) -> Attempt<Option<FileRecord>> {
        debug_assert_eq!(key.kind, Kind::RECORD);
        self.get(key)?.map(Found::into_record).transpose()
    }

    /// A record's whole content, to be changed.
    pub fn content(&self, record: FileRecord) -> Attempt<Arc<Buffer>> {
        match record {
            FileRecord::InMemory(plain) => Ok(plain),
            FileRecord::OnDevices(pointer, held) => match self.loaded.records.get(&pointer.hash) {
                Some(loaded) => Ok(loaded.clone()?),
                None => Err(Stop::Miss(Class::Decoded, pointer.into(), held)),
            },
            other => Ok(Buffer::copy_of(other.at_hand().ok_or(PoolError::Damaged)?).into()),
        }
    }
}
