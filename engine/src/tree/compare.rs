//! Goes through two trees side by side, in key order, without opening the subtrees they share.

use std::ops::Range;

use cenote_pool::{Error, Result, Txg};

use super::source::{NodeSource, Place};
use crate::format::key::Key;
use crate::format::node::{Node, TreeRoot};

pub struct Item {
    leaf: Node,
    index: usize,
    pub leaf_birth: Txg,
}

impl Item {
    pub fn value(&self) -> &[u8] {
        self.leaf.value(self.index)
    }
}

pub enum Step {
    /// A node that only one tree has. What lies below it follows, unless that is an error.
    Node { is_new: bool, place: Place, parent_birth: Txg, opened: Result<()> },
    /// A subtree of the new tree that the old one has too, where its keys end at `old_end`.
    Shared { place: Place, old_end: Key },
    /// The two may be equal, if their leaves differ elsewhere.
    Item { key: Key, old: Option<Item>, new: Option<Item> },
}

enum Part {
    Subtree(Place),
    /// A leaf's items, from this one on.
    Items(Node, usize),
}

/// What is left of one tree, the first keys last. Each part has the birth of the node above it.
struct Side(Vec<(Part, Txg)>);

impl Side {
    fn new(source: &impl NodeSource, root: &TreeRoot) -> Self {
        let top = Place::top(root).map(|mut top| {
            // It may be an inner node of the other tree, and is known there by its first key.
            top.keys.start = top.load(source).map_or(Key::MIN, |node| node.key(0));
            (Part::Subtree(top), Txg(u64::MAX))
        });
        Self(top.into_iter().collect())
    }

    /// Puts the next part before the other side's if it must be opened first: it cannot be shared
    /// if it starts earlier, or at the same key and higher up.
    fn rank(&self) -> (Key, i16) {
        match self.0.last() {
            Some((Part::Subtree(place), _)) => (place.keys.start, -1 - i16::from(place.level)),
            Some((Part::Items(leaf, index), _)) => (leaf.key(*index), 0),
            None => (Key::MAX, 1),
        }
    }

    fn subtree(&self) -> Option<&Place> {
        match self.0.last()? {
            (Part::Subtree(place), _) => Some(place),
            (Part::Items(..), _) => None,
        }
    }

    fn take_subtree(&mut self) -> Option<(Place, Txg)> {
        match self.0.pop_if(|part| matches!(part.0, Part::Subtree(_)))? {
            (Part::Subtree(place), parent_birth) => Some((place, parent_birth)),
            (Part::Items(..), _) => None,
        }
    }

    fn take_item(&mut self) -> Option<Item> {
        let (Part::Items(leaf, index), leaf_birth) = self.0.pop()? else { return None };
        if index + 1 < leaf.count() {
            self.0.push((Part::Items(leaf.clone(), index + 1), leaf_birth));
        }
        Some(Item { leaf, index, leaf_birth })
    }

    /// Leaves out what lies before `from`.
    fn open(
        &mut self,
        source: &impl NodeSource<Error = Error>,
        place: &Place,
        from: Key,
    ) -> Result<()> {
        let (node, birth) = (place.load(source)?, place.pointer.birth);
        if place.level > 0 {
            return (node.child_index(from)..node.count()).rev().try_for_each(|index| {
                place.child(&node, index).map(|child| self.0.push((Part::Subtree(child), birth)))
            });
        }
        let first = node.rank(from);
        self.0.extend((first < node.count()).then_some((Part::Items(node, first), birth)));
        Ok(())
    }
}

/// Holds no source, so that it can rest between steps for as long as both trees are kept.
pub struct Comparison {
    old: Side,
    new: Side,
    keys: Range<Key>,
    /// Subtrees born no later than this count as shared.
    after: Option<Txg>,
}

impl Comparison {
    pub fn new(source: &impl NodeSource, old: &TreeRoot, new: &TreeRoot, keys: Range<Key>) -> Self {
        Self { old: Side::new(source, old), new: Side::new(source, new), keys, after: None }
    }

    /// Compares with a tree that is gone, and had all that was born no later than `after`.
    pub fn since(source: &impl NodeSource, after: Txg, new: &TreeRoot, keys: Range<Key>) -> Self {
        Self { after: Some(after), ..Self::new(source, &TreeRoot::default(), new, keys) }
    }

    pub fn step(&mut self, source: &impl NodeSource<Error = Error>) -> Option<Step> {
        let ranks = (self.old.rank(), self.new.rank());
        let first = Some(ranks.0.min(ranks.1)).filter(|first| first.0 < self.keys.end)?;
        let (in_old, in_new) = (ranks.0 == first, ranks.1 == first);
        if first.1 == 0 {
            let old = in_old.then(|| self.old.take_item()).flatten();
            let new = in_new.then(|| self.new.take_item()).flatten();
            return Some(Step::Item { key: first.0, old, new });
        }
        let side = if in_new { &mut self.new } else { &mut self.old };
        let (place, parent_birth) = side.take_subtree()?;
        if self.after.is_some_and(|after| place.pointer.birth <= after) {
            return Some(Step::Shared { old_end: place.keys.end, place });
        } else if in_new
            && in_old
            && self.old.subtree().is_some_and(|old| old.pointer == place.pointer)
        {
            return Some(Step::Shared { place, old_end: self.old.take_subtree()?.0.keys.end });
        }
        let side = if in_new { &mut self.new } else { &mut self.old };
        let opened = side.open(source, &place, self.keys.start);
        Some(Step::Node { is_new: in_new, place, parent_birth, opened })
    }

    /// Visits the old and the new value of each item that differs, until `visit` says no.
    pub fn for_differences(
        mut self,
        source: &impl NodeSource<Error = Error>,
        mut visit: impl FnMut(Key, Option<&[u8]>, Option<&[u8]>) -> bool,
    ) -> Result<()> {
        while let Some(step) = self.step(source) {
            match step {
                Step::Node { opened, .. } => opened?,
                Step::Shared { .. } => {}
                Step::Item { key, old, new } => {
                    let (old, new) = (old.as_ref().map(Item::value), new.as_ref().map(Item::value));
                    if old != new && !visit(key, old, new) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
