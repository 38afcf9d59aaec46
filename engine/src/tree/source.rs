//! Where nodes come from, and the checks that a node fits its place in the tree.

use std::ops::Range;

use cenote_pool::{Class, Error, Pointer, Pool, Result};

use crate::format::key::Key;
use crate::format::node::{Node, TreeRoot};

pub trait NodeSource {
    type Error: From<Error>;

    fn node(&self, pointer: &Pointer) -> Result<Node, Self::Error>;
}

/// Reads through the cache.
pub struct Cached<'a>(pub &'a Pool);

impl NodeSource for Cached<'_> {
    type Error = Error;

    fn node(&self, pointer: &Pointer) -> Result<Node> {
        let load = || Ok(Node::decode(&self.0.read(pointer)?)?.bytes().clone());
        self.0.cache().get_or_load(Class::Node, pointer, load).map(Node::from_cache)
    }
}

/// Uses what the cache has, and adds nothing to it: for walks that pass each node once.
pub struct Uncached<'a>(pub &'a Pool);

impl NodeSource for Uncached<'_> {
    type Error = Error;

    fn node(&self, pointer: &Pointer) -> Result<Node> {
        match self.0.cache().get(Class::Node, pointer) {
            Some(bytes) => Ok(Node::from_cache(bytes)),
            None => Node::decode(&self.0.read(pointer)?),
        }
    }
}

/// Reads nodes in one batch, past the cache.
pub fn read_nodes(
    pool: &Pool,
    pointers: &[&Pointer],
) -> impl Iterator<Item = Result<Node>> + use<> {
    pool.read_each(pointers).into_iter().map(|content| Node::decode(&content?))
}

/// A subtree as its parent describes it.
pub struct Place {
    pub pointer: Pointer,
    pub level: u8,
    /// Starts at its first key, except for the top node, whose range is everything.
    pub keys: Range<Key>,
}

impl Place {
    pub fn top(root: &TreeRoot) -> Option<Self> {
        Some(Self { pointer: root.top.clone()?, level: root.height - 1, keys: Key::MIN..Key::MAX })
    }

    pub fn child(&self, node: &Node, index: usize) -> Result<Self> {
        let end = if index + 1 < node.count() { node.key(index + 1) } else { self.keys.end };
        Ok(Self { pointer: node.child(index)?, level: self.level - 1, keys: node.key(index)..end })
    }

    /// Reads down its last children, which is also where it could outgrow its place.
    pub fn last_key<S: NodeSource>(&self, source: &S) -> Result<Key, S::Error> {
        let node = self.load(source)?;
        match self.level {
            0 => Ok(node.last_key()),
            _ => self.child(&node, node.count() - 1)?.last_key(source),
        }
    }

    /// Levels fall and ranges nest, so no stored bytes can make a descent loop or repeat itself.
    pub fn load<S: NodeSource>(&self, source: &S) -> Result<Node, S::Error> {
        let node = source.node(&self.pointer)?;
        let starts_right = self.keys.start == Key::MIN || node.key(0) == self.keys.start;
        let fits = node.level() == self.level && starts_right && node.last_key() < self.keys.end;
        if fits { Ok(node) } else { Err(Error::Malformed("tree").into()) }
    }
}
