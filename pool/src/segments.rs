//! The current map from virtual addresses to segments, readable without a lock.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::error::{Error, Result};
use crate::format::table::Segment;
use crate::units::Run;

pub(crate) struct SegmentMap(ArcSwap<Vec<Arc<Segment>>>);

impl SegmentMap {
    pub fn new(segments: Vec<Arc<Segment>>) -> Self {
        Self(ArcSwap::from_pointee(segments))
    }

    pub fn publish(&self, segments: Vec<Arc<Segment>>) {
        self.0.store(Arc::new(segments));
    }

    /// The segment that holds a run. Records are written so that no run crosses an edge.
    pub fn find(&self, run: Run) -> Result<Arc<Segment>> {
        let segments = self.0.load();
        let after = segments.partition_point(|segment| segment.base <= run.start);
        let segment = segments[..after].last().filter(|segment| run.end() <= segment.run().end());
        segment.cloned().ok_or(Error::Malformed("address"))
    }
}
