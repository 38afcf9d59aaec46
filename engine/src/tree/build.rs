//! Builds a tree from the bottom up, out of items and whole old subtrees given in key order.

use std::borrow::Cow;

use cenote_pool::{Pointer, Result};

use crate::format::key::Key;
use crate::format::node::{Node, SLOT_BYTES, Tally, TreeRoot};

pub trait NodeSink {
    fn store(&mut self, node: &Node) -> Result<Pointer>;
}

/// Items waiting to become a node.
#[derive(Default)]
struct Level {
    /// Each key with the end of its value.
    slots: Vec<(Key, usize)>,
    values: Vec<u8>,
}

impl Level {
    fn bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.values.len()
    }

    fn value(&self, index: usize) -> &[u8] {
        &self.values
            [index.checked_sub(1).map_or(0, |before| self.slots[before].1)..self.slots[index].1]
    }
}

pub(super) struct Builder<'a> {
    sink: &'a mut dyn NodeSink,
    node_bytes: usize,
    levels: Vec<Level>,
    pub nodes: Tally,
}

impl<'a> Builder<'a> {
    pub fn new(sink: &'a mut dyn NodeSink, node_bytes: usize, nodes: Tally) -> Self {
        Self { sink, node_bytes, levels: Vec::new(), nodes }
    }

    fn min_bytes(&self) -> usize {
        self.node_bytes / 4
    }

    pub fn push_item(&mut self, key: Key, value: &[u8]) -> Result<()> {
        self.push(0, key, value)
    }

    /// A full node is cut off only when enough is left over to start the next.
    fn push(&mut self, level: usize, key: Key, value: &[u8]) -> Result<()> {
        if self.levels.len() <= level {
            self.levels.resize_with(level + 1, Level::default);
        }
        let pending = &mut self.levels[level];
        pending.values.extend_from_slice(value);
        pending.slots.push((key, pending.values.len()));
        // Two children to a node at least, or a level of large pointers would never narrow.
        let fewest = if level == 0 { 1 } else { 2 };
        while self.levels[level].bytes() >= self.node_bytes + self.min_bytes()
            && self.levels[level].slots.len() >= 2 * fewest
        {
            let slots = self.levels[level].slots.iter().enumerate();
            let fitting =
                slots.take_while(|(at, slot)| (at + 1) * SLOT_BYTES + slot.1 <= self.node_bytes);
            self.emit(level, fitting.count().max(fewest))?;
        }
        Ok(())
    }

    fn emit(&mut self, level: usize, count: usize) -> Result<()> {
        let pending = &mut self.levels[level];
        let items = (0..count).map(|index| (pending.slots[index].0, pending.value(index)));
        let node = Node::encode(level as u8, items);
        let used = pending.slots[count - 1].1;
        pending.values.drain(..used);
        pending.slots.drain(..count);
        pending.slots.iter_mut().for_each(|slot| slot.1 -= used);
        let pointer = self.sink.store(&node)?;
        self.nodes.add(&pointer);
        self.push_pointer(level + 1, node.key(0), &pointer)
    }

    fn push_pointer(&mut self, level: usize, key: Key, pointer: &Pointer) -> Result<()> {
        let mut value = Vec::new();
        pointer.encode(&mut value);
        self.push(level, key, &value)
    }

    fn emit_all(&mut self, level: usize) -> Result<()> {
        match self.levels.get(level).map_or(0, |pending| pending.slots.len()) {
            0 => Ok(()),
            count => self.emit(level, count),
        }
    }

    /// Whether a leaf has been begun.
    pub fn has_items(&self) -> bool {
        self.levels.first().is_some_and(|pending| !pending.slots.is_empty())
    }

    /// Whether keeping a subtree of this level whole would leave a node before it too small.
    pub fn wants_company(&self, level: u8) -> bool {
        let mut below = self.levels.iter().take(usize::from(level) + 1);
        below.any(|pending| (1..self.min_bytes()).contains(&pending.bytes()))
    }

    pub fn keep_subtree(&mut self, level: u8, first_key: Key, pointer: &Pointer) -> Result<()> {
        (0..=usize::from(level)).try_for_each(|level| self.emit_all(level))?;
        self.push_pointer(usize::from(level) + 1, first_key, pointer)
    }

    pub fn finish(mut self) -> Result<TreeRoot> {
        let mut level = 0;
        while let Some(pending) = self.levels.get(level) {
            let is_top = self.levels[level + 1..].iter().all(|above| above.slots.is_empty());
            if is_top && level > 0 && pending.slots.len() == 1 {
                let top = Pointer::decode(&mut cenote_pool::format::Cursor::new(
                    pending.value(0),
                    "tree",
                ))?;
                return Ok(TreeRoot { top: Some(top), height: level as u8, nodes: self.nodes });
            }
            self.emit_all(level)?;
            level += 1;
        }
        Ok(TreeRoot::default())
    }
}

/// A new value, or `None` to delete.
pub type Edit<'a> = (Key, Option<Cow<'a, [u8]>>);
