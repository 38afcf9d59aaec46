//! Works out what turns the receiver's copy of a base into a snapshot.

use std::ops::Range;

use cenote_pool::{Pool, Result, Txg};

use crate::format::items::Record;
use crate::format::key::Key;
use crate::format::node::TreeRoot;
use crate::tree::{Comparison, Item, Step, Uncached};

#[derive(Clone)]
pub enum Base {
    /// Empty for a full stream.
    Tree(TreeRoot),
    /// A bookmark. Nothing says which keys it had, so every gap in what changed is cleared.
    Commit(Txg),
}

/// A range to clear, then an item to put.
pub type Outgoing = (Option<Range<Key>>, Option<(Key, Item)>);

pub struct Changes {
    comparison: Comparison,
    since: Option<Txg>,
    /// Keys that the snapshot lacks, and the base has or may have.
    gap: Option<Range<Key>>,
}

impl Changes {
    pub fn new(pool: &Pool, base: &Base, tree: &TreeRoot, from: Key) -> Self {
        let (source, keys) = (Uncached(pool), from..Key::MAX);
        match *base {
            Base::Tree(ref old) => Self {
                comparison: Comparison::new(&source, old, tree, keys),
                since: None,
                gap: None,
            },
            Base::Commit(txg) => {
                let comparison = Comparison::since(&source, txg, tree, keys.clone());
                Self { comparison, since: Some(txg), gap: Some(keys) }
            }
        }
    }

    /// Ends the gap at keys that the snapshot has.
    fn end_gap(&mut self, kept: Range<Key>) -> Option<Range<Key>> {
        let gap = self.gap.take()?;
        self.gap = self.since.map(|_| kept.end.max(gap.start)..Key::MAX);
        Some(gap.start..gap.end.min(kept.start)).filter(|gap| !gap.is_empty())
    }

    pub fn next(&mut self, pool: &Pool) -> Result<Option<Outgoing>> {
        let source = Uncached(pool);
        while let Some(step) = self.comparison.step(&source) {
            let outgoing = match step {
                Step::Node { opened, .. } => opened.map(|()| (None, None))?,
                Step::Shared { place, .. } => {
                    let last = self.since.map(|_| place.last_key(&source)).transpose()?;
                    (
                        self.end_gap(place.keys.start..last.map_or(place.keys.end, Key::successor)),
                        None,
                    )
                }
                Step::Item { key, new: None, .. } => {
                    self.gap =
                        Some(self.gap.as_ref().map_or(key, |gap| gap.start)..key.successor());
                    continue;
                }
                Step::Item { key, old, new: Some(new) } => {
                    let is_old = |txg| {
                        Record::pointer_at(key, new.value()).is_some_and(|at| at.birth <= txg)
                    };
                    let is_kept = self.since.is_some_and(is_old)
                        || old.is_some_and(|old| old.value() == new.value());
                    (self.end_gap(key..key.successor()), (!is_kept).then_some((key, new)))
                }
            };
            if !matches!(outgoing, (None, None)) {
                return Ok(Some(outgoing));
            }
        }
        Ok(self.gap.take().filter(|gap| !gap.is_empty()).map(|gap| (Some(gap), None)))
    }
}
