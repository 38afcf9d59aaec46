//! What `diff` must say. A file with several names may be listed under any of them.

use std::collections::{BTreeMap, BTreeSet};

use cenote_engine::{Difference, FileChange, ObjectId};

use super::tree::{Node, Tree};

impl Tree {
    fn resolve(&self, path: &[u8]) -> Option<ObjectId> {
        let mut names = path.strip_prefix(b"/")?.split(|&byte| byte == b'/');
        names.try_fold(ObjectId::ROOT, |at, name| match name {
            b"" => Some(at),
            _ => self.nodes[&at].entries.get(name).copied(),
        })
    }

    fn names_of(&self, id: ObjectId) -> BTreeSet<(ObjectId, &[u8])> {
        let names = self.nodes.iter().flat_map(|(&directory, node)| {
            let own = node.entries.iter().filter(move |(_, child)| **child == id);
            own.map(move |(name, _)| (directory, &name[..]))
        });
        names.collect()
    }

    fn named_node(&self, id: ObjectId) -> Option<&Node> {
        self.nodes.get(&id).map(|node| &**node).filter(|node| !node.is_orphan())
    }

    /// Says what is wrong with `found` as the differences from this tree to `later`.
    pub fn judge_differences(&self, later: &Self, found: &[Difference]) -> Result<(), String> {
        let mut listed: BTreeMap<ObjectId, Vec<&FileChange>> = BTreeMap::new();
        for difference in found {
            let Difference { change, path, kind, .. } = difference;
            let id = match change {
                FileChange::Removed => self.resolve(path),
                FileChange::Renamed { to } => {
                    self.resolve(path).filter(|&id| later.resolve(to) == Some(id))
                }
                _ => later.resolve(path),
            };
            let id = id.ok_or_else(|| format!("{difference:?} names no file"))?;
            let node = later.named_node(id).or(self.named_node(id));
            let is_in_order = listed.last_key_value().is_none_or(|(&last, _)| last <= id);
            if !is_in_order || node.is_none_or(|node| node.attributes.kind != *kind) {
                return Err(format!("{difference:?} is out of order, or of the wrong type"));
            }
            listed.entry(id).or_default().push(change);
        }
        self.nodes.keys().chain(later.nodes.keys()).try_for_each(|&id| {
            let changes = listed.get(&id).map_or(&[][..], Vec::as_slice);
            let is_right = self.is_described(later, id, changes);
            is_right.then_some(()).ok_or_else(|| format!("{id:?} is listed as {changes:?}"))
        })
    }

    fn is_described(&self, later: &Self, id: ObjectId, changes: &[&FileChange]) -> bool {
        use FileChange::*;
        let (old, new) = match (self.named_node(id), later.named_node(id)) {
            (Some(old), Some(new)) => (old, new),
            (None, Some(_)) => return matches!(changes, [Added]),
            (Some(_), None) => return matches!(changes, [Removed]),
            (None, None) => return changes.is_empty(),
        };
        let (old_names, new_names) = (self.names_of(id), later.names_of(id));
        let more_names = new_names.len() as i64 - old_names.len() as i64;
        // With several names, which one stands for the file can change, or stay while others do.
        let has_several = new_names.len() > 1;
        let has_moved = more_names == 0 && (has_several || old_names != new_names);
        let has_stayed = more_names == 0 && (has_several || old_names == new_names);
        let is_rewritten = old.content != new.content || old.attributes.size != new.attributes.size;
        match changes {
            [] => old == new,
            [Modified] => old != new && has_stayed,
            [Relinked(count)] => *count == more_names && more_names != 0,
            [Renamed { .. }] => has_moved && !is_rewritten,
            [Renamed { .. }, Modified] => has_moved,
            _ => false,
        }
    }
}
