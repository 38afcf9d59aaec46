//! Finds exactly which nodes and items two trees do not share, without trusting any birth.

use std::ops::Range;

use cenote_pool::{Error, Pointer, Txg};

use crate::format::key::Key;
use crate::format::node::{Node, TreeRoot};
use crate::tree::{NodeSource, Place};

pub enum Finding<'a> {
    /// A node that only the old tree has.
    OldNode(&'a Pointer),
    /// A node that only the new tree has, and the keys below it.
    NewNode {
        pointer: &'a Pointer,
        keys: Range<Key>,
        parent_birth: Txg,
    },
    Item {
        key: Key,
        old: Option<&'a [u8]>,
        new: Option<&'a [u8]>,
        leaf_birth: Txg,
    },
    /// A node of the new tree that is damaged, or does not fit its place.
    Unreadable(Key),
}

enum Part {
    Subtree(Place),
    /// A leaf's items, from this one on.
    Items(Node, usize),
}

/// What is left of one tree, the first keys last. Each part has the birth of the node above it.
struct Side<'a, S> {
    source: &'a S,
    is_new: bool,
    parts: Vec<(Part, Txg)>,
}

impl<'a, S: NodeSource<Error = Error>> Side<'a, S> {
    fn new(source: &'a S, root: &TreeRoot, is_new: bool) -> Self {
        let top = Place::top(root).map(|mut top| {
            // It may be an inner node of the other tree, and is known there by its first key.
            top.keys.start = top.load(source).map_or(Key::MIN, |node| node.key(0));
            (Part::Subtree(top), Txg(u64::MAX))
        });
        Self { source, is_new, parts: top.into_iter().collect() }
    }

    /// Sorts the next part before the other side's if it must be opened first: it cannot be
    /// shared if it starts earlier, or at the same key and higher up.
    fn rank(&self) -> (Key, i16) {
        match self.parts.last() {
            Some((Part::Subtree(place), _)) => (place.keys.start, -1 - i16::from(place.level)),
            Some((Part::Items(leaf, index), _)) => (leaf.key(*index), 0),
            None => (Key::MAX, 1),
        }
    }

    fn subtree(&self) -> Option<&Place> {
        match self.parts.last()? {
            (Part::Subtree(place), _) => Some(place),
            (Part::Items(..), _) => None,
        }
    }

    fn value(&self) -> Option<&[u8]> {
        match self.parts.last()? {
            (Part::Items(leaf, index), _) => Some(leaf.value(*index)),
            (Part::Subtree(_), _) => None,
        }
    }

    /// Passes an item, or opens a subtree.
    fn advance(&mut self, report: &mut dyn FnMut(Finding<'_>)) {
        match self.parts.pop() {
            Some((Part::Items(leaf, index), birth)) if index + 1 < leaf.count() => {
                self.parts.push((Part::Items(leaf, index + 1), birth));
            }
            Some((Part::Subtree(place), parent_birth)) => {
                let (pointer, keys) = (&place.pointer, place.keys.clone());
                report(match self.is_new {
                    true => Finding::NewNode { pointer, keys, parent_birth },
                    false => Finding::OldNode(pointer),
                });
                if self.open(&place).is_err() && self.is_new {
                    report(Finding::Unreadable(place.keys.start));
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, place: &Place) -> Result<(), Error> {
        let (node, birth) = (place.load(self.source)?, place.pointer.birth);
        if place.level == 0 {
            self.parts.push((Part::Items(node, 0), birth));
            return Ok(());
        }
        (0..node.count()).rev().try_for_each(|index| {
            place.child(&node, index).map(|child| self.parts.push((Part::Subtree(child), birth)))
        })
    }

    /// Reads down the subtree's last children, which is where it could outgrow its place.
    fn fits(&self, place: &Place) -> Result<(), Error> {
        let node = place.load(self.source)?;
        if place.level == 0 { Ok(()) } else { self.fits(&place.child(&node, node.count() - 1)?) }
    }
}

/// Reports items in key order. Reads only the nodes that differ, and the edges of some others.
pub fn compare<S: NodeSource<Error = Error>>(
    source: &S,
    old: &TreeRoot,
    new: &TreeRoot,
    report: &mut dyn FnMut(Finding<'_>),
) {
    if (&old.top, old.height) == (&new.top, new.height) {
        return;
    }
    let (mut old, mut new) = (Side::new(source, old, false), Side::new(source, new, true));
    while !(old.parts.is_empty() && new.parts.is_empty()) {
        let first = old.rank().min(new.rank());
        let (in_old, in_new) = (old.rank() == first, new.rank() == first);
        if let (true, Some(before), Some(after)) = (in_old && in_new, old.subtree(), new.subtree())
            && before.pointer == after.pointer
        {
            if after.keys.end < before.keys.end && new.fits(after).is_err() {
                report(Finding::Unreadable(first.0));
            }
            _ = (old.parts.pop(), new.parts.pop());
            continue;
        }
        let values = (old.value().filter(|_| in_old), new.value().filter(|_| in_new));
        if values.0 != values.1 {
            let leaf_birth = new.parts.last().map_or(Txg(0), |part| part.1);
            report(Finding::Item { key: first.0, old: values.0, new: values.1, leaf_birth });
        }
        for (side, is_due) in [(&mut old, in_old), (&mut new, in_new)] {
            if is_due {
                side.advance(report);
            }
        }
    }
}
