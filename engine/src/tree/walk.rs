//! Visits a tree in key order, a bounded part at a time, stepping over damage.

use std::ops::Range;

use cenote_pool::{Error, Pointer, Txg};

use super::source::{NodeSource, Place};
use crate::format::key::Key;
use crate::format::node::TreeRoot;

pub enum Visit<'a> {
    /// A node that starts within this walk, and the keys below it.
    Node(&'a Pointer, Range<Key>),
    /// Keys that cannot be reached because their node is damaged.
    Unreadable(Range<Key>),
    Item(Key, &'a [u8]),
}

pub struct Walk {
    pub from: Key,
    /// Subtrees born no later than this are skipped.
    pub after: Txg,
    /// Stops at the first leaf boundary after this many items.
    pub items: usize,
}

impl Walk {
    pub const ALL: Self = Self { from: Key::MIN, after: Txg(0), items: usize::MAX };

    /// Returns the key to go on from, if it stopped early. It also stops at the end of a leaf if
    /// `visit` has said of one of its items that it is enough.
    pub fn run_until<S: NodeSource<Error = Error>>(
        mut self,
        source: &S,
        root: &TreeRoot,
        visit: &mut dyn FnMut(Visit<'_>) -> bool,
    ) -> Option<Key> {
        self.subtree(source, &Place::top(root)?, visit, &mut |_| {})
    }

    /// Tells `leave` of each node that the rest of the walk will not need.
    pub fn run_leaving<S: NodeSource<Error = Error>>(
        mut self,
        source: &S,
        root: &TreeRoot,
        visit: &mut dyn FnMut(Visit<'_>),
        leave: &mut dyn FnMut(&Pointer),
    ) -> Option<Key> {
        let visit = &mut |found: Visit<'_>| {
            visit(found);
            false
        };
        self.subtree(source, &Place::top(root)?, visit, leave)
    }

    fn subtree<S: NodeSource<Error = Error>>(
        &mut self,
        source: &S,
        place: &Place,
        visit: &mut dyn FnMut(Visit<'_>) -> bool,
        leave: &mut dyn FnMut(&Pointer),
    ) -> Option<Key> {
        if place.pointer.birth <= self.after {
            return None;
        } else if self.items == 0 {
            return Some(place.keys.start);
        } else if place.keys.start >= self.from {
            visit(Visit::Node(&place.pointer, place.keys.clone()));
        }
        let rest = self.below(source, place, visit, leave);
        if rest.is_none() {
            leave(&place.pointer);
        }
        rest
    }

    fn below<S: NodeSource<Error = Error>>(
        &mut self,
        source: &S,
        place: &Place,
        visit: &mut dyn FnMut(Visit<'_>) -> bool,
        leave: &mut dyn FnMut(&Pointer),
    ) -> Option<Key> {
        let Ok(node) = place.load(source) else {
            visit(Visit::Unreadable(place.keys.clone()));
            return None;
        };
        if place.level == 0 {
            self.items = self.items.saturating_sub(node.count());
            let first = node.rank(self.from);
            for (key, value) in node.items().skip(first) {
                if visit(Visit::Item(key, value)) {
                    self.items = 0;
                }
            }
            return None;
        }
        (node.child_index(self.from)..node.count()).find_map(|index| {
            match place.child(&node, index) {
                Ok(child) => self.subtree(source, &child, visit, leave),
                Err(_) => {
                    visit(Visit::Unreadable(node.key(index)..place.keys.end));
                    None
                }
            }
        })
    }
}
