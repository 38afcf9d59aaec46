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
        self,
        source: &S,
        root: &TreeRoot,
        visit: &mut dyn FnMut(Visit<'_>) -> bool,
    ) -> Option<Key> {
        Walker { walk: self, source, visit, leave: &mut |_| {} }.subtree(&Place::top(root)?)
    }

    /// Tells `leave` of each node that the rest of the walk will not need.
    pub fn run_leaving<S: NodeSource<Error = Error>>(
        self,
        source: &S,
        root: &TreeRoot,
        visit: &mut dyn FnMut(Visit<'_>),
        leave: &mut dyn FnMut(&Pointer),
    ) -> Option<Key> {
        let visit = &mut |found: Visit<'_>| {
            visit(found);
            false
        };
        Walker { walk: self, source, visit, leave }.subtree(&Place::top(root)?)
    }
}

struct Walker<'a, S> {
    /// Its items count down.
    walk: Walk,
    source: &'a S,
    visit: &'a mut dyn FnMut(Visit<'_>) -> bool,
    leave: &'a mut dyn FnMut(&Pointer),
}

impl<S: NodeSource<Error = Error>> Walker<'_, S> {
    fn subtree(&mut self, place: &Place) -> Option<Key> {
        if place.pointer.birth <= self.walk.after {
            return None;
        } else if self.walk.items == 0 {
            return Some(place.keys.start);
        } else if place.keys.start >= self.walk.from {
            (self.visit)(Visit::Node(&place.pointer, place.keys.clone()));
        }
        let rest = self.below(place);
        if rest.is_none() {
            (self.leave)(&place.pointer);
        }
        rest
    }

    fn below(&mut self, place: &Place) -> Option<Key> {
        let Ok(node) = place.load(self.source) else {
            (self.visit)(Visit::Unreadable(place.keys.clone()));
            return None;
        };
        if place.level == 0 {
            self.walk.items = self.walk.items.saturating_sub(node.count());
            let first = node.rank(self.walk.from);
            for (key, value) in node.items().skip(first) {
                if (self.visit)(Visit::Item(key, value)) {
                    self.walk.items = 0;
                }
            }
            return None;
        }
        (node.child_index(self.walk.from)..node.count()).find_map(|index| {
            match place.child(&node, index) {
                Ok(child) => self.subtree(&child),
                Err(_) => {
                    (self.visit)(Visit::Unreadable(node.key(index)..place.keys.end));
                    None
                }
            }
        })
    }
}
