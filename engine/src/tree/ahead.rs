//! A source for a walk in key order, which reads the next few leaves along with the one asked for.

use std::cell::RefCell;
use std::collections::VecDeque;

use cenote_pool::{Class, Error, Pointer, Pool, Result, Txg};

use super::source::{NodeSource, Uncached, read_nodes};
use crate::format::node::Node;

pub struct ReadAhead<'a> {
    pool: &'a Pool,
    /// The walk skips leaves born no later than this.
    after: Txg,
    most_leaves: usize,
    /// The children of the last node above leaves that are still to come, some of them read.
    coming: RefCell<VecDeque<(Pointer, Option<Result<Node>>)>>,
}

impl<'a> ReadAhead<'a> {
    pub fn new(pool: &'a Pool, after: Txg, most_leaves: usize) -> Self {
        Self { pool, after, most_leaves, coming: RefCell::default() }
    }

    fn leaf(&self, pointer: &Pointer) -> Option<Result<Node>> {
        let mut coming = self.coming.borrow_mut();
        let passed = coming.iter().position(|(next, _)| next == pointer)?;
        coming.drain(..passed);
        if coming[0].1.is_none() {
            let batch: Vec<_> = coming.iter().take(self.most_leaves).map(|leaf| &leaf.0).collect();
            for (leaf, node) in read_nodes(self.pool, &batch).enumerate() {
                coming[leaf].1 = Some(node);
            }
        }
        coming.pop_front()?.1
    }
}

impl NodeSource for ReadAhead<'_> {
    type Error = Error;

    fn node(&self, pointer: &Pointer) -> Result<Node> {
        let node = self.leaf(pointer).unwrap_or_else(|| Uncached(self.pool).node(pointer))?;
        if node.level() == 1 && self.most_leaves > 1 {
            let children = (0..node.count()).filter_map(|index| node.child(index).ok());
            let wanted = children.filter(|child| {
                child.birth > self.after && self.pool.cache().get(Class::Node, child).is_none()
            });
            self.coming.replace(wanted.map(|child| (child, None)).collect());
        }
        Ok(node)
    }
}
