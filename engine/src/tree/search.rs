//! Finds keys.

use std::ops::{ControlFlow, Range};

use cenote_pool::Pointer;

use super::source::{NodeSource, Place};
use crate::format::key::Key;
use crate::format::node::{Node, TreeRoot};

/// The leaf that holds `key` or would, and the keys that it stands for; `None` in an empty tree.
pub fn leaf_for<S: NodeSource>(
    source: &S,
    root: &TreeRoot,
    key: Key,
) -> Result<Option<(Node, Range<Key>)>, S::Error> {
    let Some(place) = place_for(source, root, key, 0)? else { return Ok(None) };
    Ok(Some((place.load(source)?, place.keys.start.min(key)..place.keys.end)))
}

/// Goes down towards `key`, no further than `level`.
fn place_for<S: NodeSource>(
    source: &S,
    root: &TreeRoot,
    key: Key,
    level: u8,
) -> Result<Option<Place>, S::Error> {
    let Some(mut place) = Place::top(root) else { return Ok(None) };
    while place.level > level {
        let node = place.load(source)?;
        place = place.child(&node, node.child_index(key))?;
    }
    Ok(Some(place))
}

/// The leaves around the one for `key` that have the same parent: the one before it, and those
/// from it on that start with the same kind of key.
pub fn siblings<S: NodeSource>(
    source: &S,
    root: &TreeRoot,
    key: Key,
    most: usize,
) -> Result<(Option<Pointer>, Vec<Pointer>), S::Error> {
    let Some(parent) = place_for(source, root, key, 1)?.filter(|place| place.level == 1) else {
        return Ok(Default::default());
    };
    let node = parent.load(source)?;
    let own = node.child_index(key);
    let later = (own..node.count()).take_while(|&at| at == own || node.key(at).kind == key.kind);
    let later = later.take(most).map(|at| node.child(at)).collect::<Result<_, _>>()?;
    Ok((own.checked_sub(1).map(|at| node.child(at)).transpose()?, later))
}

/// The first item in `keys`, as its leaf and its index there. `leaf_for` finds leaves.
pub fn first_in<E>(
    mut keys: Range<Key>,
    leaf_for: impl Fn(Key) -> Result<Option<(Node, Range<Key>)>, E>,
) -> Result<Option<(Node, usize)>, E> {
    while !keys.is_empty() {
        let Some((leaf, covered)) = leaf_for(keys.start)? else { break };
        let index = leaf.rank(keys.start);
        if index < leaf.count() {
            return Ok((leaf.key(index) < keys.end).then_some((leaf, index)));
        }
        keys.start = covered.end;
    }
    Ok(None)
}

/// Visits the items in `keys`, until `visit` breaks off or anything fails.
pub fn scan<S: NodeSource>(
    source: &S,
    root: &TreeRoot,
    mut keys: Range<Key>,
    mut visit: impl FnMut(Key, &[u8]) -> Result<ControlFlow<()>, S::Error>,
) -> Result<(), S::Error> {
    while let Some((leaf, first)) = first_in(keys.clone(), |key| leaf_for(source, root, key))? {
        for (key, value) in leaf.items().skip(first).take_while(|item| item.0 < keys.end) {
            if visit(key, value)?.is_break() {
                return Ok(());
            }
        }
        keys.start = leaf.last_key().successor();
    }
    Ok(())
}
