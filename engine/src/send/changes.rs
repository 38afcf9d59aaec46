//! Works out what turns the receiver's copy of a base into a snapshot.

use std::ops::Range;

use cenote_pool::{Pool, Result, Txg};

use crate::format::items::Record;
use crate::format::key::Key;
use crate::format::node::TreeRoot;
use crate::tree::{Comparison, Item, Place, Step, Uncached};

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
    /// The subtree just passed, if it is older than the bookmark.
    last_kept: Option<Place>,
    from: Key,
}

impl Changes {
    pub fn new(pool: &Pool, base: &Base, tree: &TreeRoot, from: Key) -> Self {
        let (source, keys) = (Uncached(pool), from..Key::MAX);
        let (comparison, since) = match *base {
            Base::Tree(ref old) => (Comparison::new(&source, old, tree, keys), None),
            Base::Commit(txg) => (Comparison::since(&source, txg, tree, keys), Some(txg)),
        };
        Self { comparison, since, gap: since.map(|_| from..Key::MAX), last_kept: None, from }
    }

    /// Ends the gap at a key that the snapshot has.
    fn end_gap(&mut self, kept: Key) -> Option<Range<Key>> {
        let gap = self.gap.take()?;
        Some(gap.start..gap.end.min(kept)).filter(|gap| !gap.is_empty())
    }

    /// Starts a gap where the subtrees that were just passed end.
    fn leave_kept(&mut self, source: &Uncached<'_>) -> Result<()> {
        if let Some(place) = self.last_kept.take() {
            self.gap = Some(place.last_key(source)?.successor().max(self.from)..Key::MAX);
        }
        Ok(())
    }

    pub fn next(&mut self, pool: &Pool) -> Result<Option<Outgoing>> {
        let source = Uncached(pool);
        while let Some(step) = self.comparison.step(&source) {
            let outgoing = match step {
                Step::Node { opened, .. } => opened.map(|()| (None, None))?,
                // Nothing was deleted between two such subtrees: see `tree::merge`.
                Step::Shared { place, .. } => {
                    let gap = self.end_gap(place.keys.start);
                    self.last_kept = self.since.map(|_| place);
                    (gap, None)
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
                    self.leave_kept(&source)?;
                    let gap = self.end_gap(key);
                    self.gap = self.since.map(|_| key.successor()..Key::MAX);
                    (gap, (!is_kept).then_some((key, new)))
                }
            };
            if !matches!(outgoing, (None, None)) {
                return Ok(Some(outgoing));
            }
        }
        self.leave_kept(&source)?;
        Ok(self.gap.take().filter(|gap| !gap.is_empty()).map(|gap| (Some(gap), None)))
    }
}
