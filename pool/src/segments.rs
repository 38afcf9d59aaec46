//! The current map from virtual addresses to the segments that hold them.
//!
//! A segment holds its own addresses. When it is moved it ceases to exist, and *forwards* lead from
//! those of its addresses that were in use to sectors of other segments. A forward always leads
//! straight to a segment: moving that one replaces the forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::format::forward::Forward;
use crate::format::table::Segment;
use crate::units::{Run, SectorAddr};

const BAD_ADDRESS: Error = Error::Malformed("address");

/// Where some consecutive sectors are now.
pub(crate) struct Place {
    pub segment: Arc<Segment>,
    /// In the segment's own addresses.
    pub run: Run,
    pub forward: Option<Arc<Forward>>,
}

pub(crate) type Places = SmallVec<[Place; 2]>;

/// Invariants: each value is keyed by its base, and no two of either kind overlap.
#[derive(Default)]
pub(crate) struct SegmentMap {
    pub segments: BTreeMap<SectorAddr, Arc<Segment>>,
    pub forwards: BTreeMap<SectorAddr, Arc<Forward>>,
}

impl SegmentMap {
    /// The segment whose own addresses include a run.
    pub fn segment(&self, run: Run) -> Option<&Arc<Segment>> {
        let (_, segment) = self.segments.range(..=run.start).next_back()?;
        (run.end() <= segment.run().end()).then_some(segment)
    }

    /// The forwards whose spans overlap a run, in order.
    pub fn forwards_within(&self, run: Run) -> impl Iterator<Item = &Arc<Forward>> {
        let before = self.forwards.range(..run.start).next_back();
        let before = before.filter(|(_, forward)| forward.span().end() > run.start);
        before.into_iter().chain(self.forwards.range(run.start..run.end())).map(|entry| entry.1)
    }

    /// Finds every sector of some runs, in order. No run crosses the edge of a segment.
    pub fn resolve(&self, runs: impl IntoIterator<Item = Run>) -> Result<Places> {
        let mut places = Places::new();
        for run in runs {
            if let Some(segment) = self.segment(run) {
                places.push(Place { segment: segment.clone(), run, forward: None });
                continue;
            }
            let mut found = 0;
            for forward in self.forwards_within(run) {
                let run = Run::within(forward.target, forward.ranks(run));
                let segment = self.segment(run).ok_or(BAD_ADDRESS)?.clone();
                found += run.sectors;
                if run.sectors > 0 {
                    places.push(Place { segment, run, forward: Some(forward.clone()) });
                }
            }
            if found != run.sectors {
                return Err(BAD_ADDRESS);
            }
        }
        Ok(places)
    }

    /// Takes a forward from the stored log. One that is known already was restated, and one whose
    /// target is gone has been replaced, or has died.
    pub fn load(&mut self, forward: Forward) -> Result<()> {
        let is_known = self.forwards.get(&forward.base).is_some_and(|known| **known == forward);
        if is_known || self.segment(forward.targets()).is_none() {
            return Ok(());
        }
        let span = forward.span();
        let segment = self.segments.range(..span.end()).next_back();
        if segment.is_some_and(|(_, segment)| segment.run().end() > span.start)
            || self.forwards_within(span).next().is_some()
        {
            return Err(BAD_ADDRESS);
        }
        self.forwards.insert(forward.base, Arc::new(forward));
        Ok(())
    }
}
