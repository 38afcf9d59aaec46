//! Finds exactly which nodes and items two trees do not share, without trusting any birth.

use std::ops::Range;

use cenote_pool::{Error, Pointer, Txg};

use crate::format::key::Key;
use crate::format::node::TreeRoot;
use crate::tree::{Comparison, Item, NodeSource, Step};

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
    let mut comparison = Comparison::new(source, old, new, Key::MIN..Key::MAX);
    while let Some(step) = comparison.step(source) {
        match step {
            Step::Node { is_new: false, place, .. } => report(Finding::OldNode(&place.pointer)),
            Step::Node { place, parent_birth, opened, .. } => {
                let (pointer, keys) = (&place.pointer, place.keys.clone());
                report(Finding::NewNode { pointer, keys, parent_birth });
                if opened.is_err() {
                    report(Finding::Unreadable(place.keys.start));
                }
            }
            Step::Shared { place, old_end } => {
                if place.keys.end < old_end && place.last_key(source).is_err() {
                    report(Finding::Unreadable(place.keys.start));
                }
            }
            Step::Item { key, old, new } => {
                let leaf_birth = new.as_ref().map_or(Txg(0), |new| new.leaf_birth);
                let (old, new) = (old.as_ref().map(Item::value), new.as_ref().map(Item::value));
                if old != new {
                    report(Finding::Item { key, old, new, leaf_birth });
                }
            }
        }
    }
}
