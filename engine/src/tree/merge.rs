//! Merges sorted changes into a tree, rewriting only the nodes on their paths.
//!
//! A deleted key always lies in or next to a leaf that was written with the deletion or later,
//! unless it lies beyond the last leaf. So nothing was deleted between two neighbouring leaves
//! since both were born, which a stream from a bookmark relies on.

use std::ops::Range;

use cenote_pool::{Error, Pointer, Result};

use super::build::{Builder, Edit, NodeSink};
use super::source::{NodeSource, Place};
use crate::format::key::Key;
use crate::format::node::{Node, TreeRoot};

/// Both lists are sorted. The ranges are cleared first, then the items apply.
pub struct Edits<'a> {
    pub cleared: &'a [Range<Key>],
    pub items: &'a [Edit<'a>],
}

/// Part of the old tree that the new one does not have.
pub enum Dropped<'a> {
    Node(&'a Pointer),
    Item(Key, &'a [u8]),
}

struct Merge<'a, S> {
    source: &'a S,
    /// What is still to be applied.
    edits: Edits<'a>,
    builder: Builder<'a>,
    on_drop: &'a mut dyn FnMut(Dropped<'_>),
    /// Leaves have gone with no new one in their place, so the next must be rewritten.
    is_after_gap: bool,
}

pub fn merge<'a, S: NodeSource<Error = Error>>(
    source: &'a S,
    sink: &'a mut dyn NodeSink,
    node_bytes: usize,
    root: &TreeRoot,
    edits: Edits<'a>,
    on_drop: &'a mut dyn FnMut(Dropped<'_>),
) -> Result<TreeRoot> {
    if edits.items.is_empty() && edits.cleared.is_empty() {
        return Ok(root.clone());
    }
    let builder = Builder::new(sink, node_bytes, root.nodes);
    let mut merge = Merge { source, edits, builder, on_drop, is_after_gap: false };
    if let Some(top) = Place::top(root) {
        merge.subtree(&top, true)?;
    }
    merge.insert_before(Key::MAX)?;
    merge.builder.finish()
}

impl<S: NodeSource<Error = Error>> Merge<'_, S> {
    /// The first cleared range that ends after `key`.
    fn cleared_from(&mut self, key: Key) -> Option<&Range<Key>> {
        while self.edits.cleared.first().is_some_and(|range| range.end <= key) {
            self.edits.cleared = &self.edits.cleared[1..];
        }
        self.edits.cleared.first()
    }

    fn insert_before(&mut self, end: Key) -> Result<()> {
        while let Some(((key, value), rest)) =
            self.edits.items.split_first().filter(|next| next.0.0 < end)
        {
            self.edits.items = rest;
            value.iter().try_for_each(|value| self.builder.push_item(*key, value))?;
        }
        Ok(())
    }

    fn subtree(&mut self, place: &Place, is_top: bool) -> Result<()> {
        let keys = &place.keys;
        let cleared = self.cleared_from(keys.start).filter(|range| range.start < keys.end).cloned();
        let has_items = self.edits.items.first().is_some_and(|edit| edit.0 < keys.end);
        let is_touched = is_top || has_items || cleared.is_some();
        let node = (is_touched || self.is_after_gap || self.builder.wants_company(place.level))
            .then(|| place.load(self.source));
        let node = match node {
            Some(Ok(node)) => Some(node),
            Some(Err(error)) if is_touched => {
                // Damage must not make a file or a dataset impossible to delete.
                cleared
                    .filter(|all| all.start <= keys.start && keys.end <= all.end)
                    .ok_or(error)?;
                tracing::warn!("deleted a damaged tree node; the space below it stays allocated");
                None
            }
            _ => return self.builder.keep_subtree(place.level, keys.start, &place.pointer),
        };
        self.builder.nodes.remove(&place.pointer);
        (self.on_drop)(Dropped::Node(&place.pointer));
        let is_lowest = place.level == 0 || node.is_none();
        match node {
            Some(node) if place.level == 0 => self.leaf(&node)?,
            Some(node) => {
                for index in 0..node.count() {
                    self.subtree(&place.child(&node, index)?, false)?;
                }
            }
            None => {}
        }
        self.insert_before(keys.end)?;
        if is_lowest {
            self.is_after_gap = !self.builder.has_items();
        }
        Ok(())
    }

    fn leaf(&mut self, leaf: &Node) -> Result<()> {
        for (key, value) in leaf.items() {
            self.insert_before(key)?;
            let is_edited = self.edits.items.first().is_some_and(|edit| edit.0 == key);
            if is_edited || self.cleared_from(key).is_some_and(|range| range.start <= key) {
                (self.on_drop)(Dropped::Item(key, value));
            } else {
                self.builder.push_item(key, value)?;
            }
        }
        Ok(())
    }
}
