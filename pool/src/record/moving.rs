//! The move, on which removing, reshaping, rebalancing and compacting are built.
//!
//! Some segments are closed to writes and drained. Their sectors in use are copied, densely, to free
//! rows elsewhere. One commit then replaces the segments by forwards, and their extents are freed
//! like any row. Until that commit the copies are in limbo, so a crash simply forgets them.
//!
//! A move has no sums to go by, and its copies get fresh parity, which would make damage permanent.
//! So it copies a row only if parity vouches for it, and otherwise hands the segment back.

use std::collections::VecDeque;
use std::sync::Arc;

use super::rows::read_vouched;
use super::write::Writer;
use crate::error::Result;
use crate::format::table::Segment;
use crate::space::{Copied, Lane, Tenancy};
use crate::store::Store;
use crate::units::{Run, SectorAddr};

/// About how much one step copies.
const STEP_SECTORS: u64 = 1024;

pub enum MoveStep {
    Copied {
        bytes: u64,
    },
    /// Writes to the segment are in flight. A commit waits for them.
    Draining,
    /// This segment has a row that parity does not vouch for. It is left where it is.
    Doubted(Run),
    /// All that remains is [`crate::Pool::finish_move`].
    Ready,
}

pub(crate) struct Victim {
    pub segment: Arc<Segment>,
    lane: Lane,
    /// `None` until it has drained.
    uncopied: Option<VecDeque<Tenancy>>,
    pub copied: Vec<Copied>,
}

impl Victim {
    pub fn new(segment: Arc<Segment>, lane: Lane) -> Self {
        Self { segment, lane, uncopied: None, copied: Vec::new() }
    }
}

/// Only one may exist at a time. Dropping it undoes it.
pub struct Move {
    store: Arc<Store>,
    pub(crate) victims: Vec<Victim>,
    /// How many have been copied.
    done: usize,
}

impl Move {
    /// The victims have been claimed.
    pub(crate) fn new(store: Arc<Store>, victims: Vec<Victim>) -> Self {
        Self { store, victims, done: 0 }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.done == self.victims.len()
    }

    /// Whether every segment has been handed back.
    pub fn is_empty(&self) -> bool {
        self.victims.is_empty()
    }

    pub fn step(&mut self) -> Result<MoveStep> {
        let store = &*self.store;
        store.members.require_writable()?;
        let Some(victim) = self.victims.get_mut(self.done) else { return Ok(MoveStep::Ready) };
        if victim.uncopied.is_none() {
            victim.uncopied = store.allocator.lock().tenancies(victim.segment.base).map(Into::into);
        }
        let Some(uncopied) = &mut victim.uncopied else { return Ok(MoveStep::Draining) };

        // Whole rows, so that only a segment's last step pads one.
        let mut left = STEP_SECTORS.next_multiple_of(store.members.roster().row_sectors()) as u32;
        let mut chunk = Vec::new();
        while let Some(next) = uncopied.front_mut().filter(|_| left > 0) {
            let part = next.split_off_front(left);
            left -= part.held.sectors;
            chunk.push(part);
            uncopied.pop_front_if(|next| next.held.sectors == 0);
        }
        let sources: Vec<_> = chunk.iter().map(|tenancy| tenancy.held).collect();
        let Some(content) = read_vouched(store, &victim.segment, &sources) else {
            let Victim { segment, copied, .. } = self.victims.remove(self.done);
            store.allocator.lock().abandon(segment.base, &copied);
            return Ok(MoveStep::Doubted(segment.run()));
        };

        let bytes = content.len() as u64;
        let mut targets = Writer::copy(store, victim.lane, content)?.into_iter();
        let mut target = Run { start: SectorAddr(0), sectors: 0 };
        for mut tenancy in chunk {
            while tenancy.held.sectors > 0 {
                if target.sectors == 0 {
                    target = targets.next().expect("every sector was placed");
                }
                let taken = target.split_off_front(tenancy.held.sectors);
                let tenancy = tenancy.split_off_front(taken.sectors);
                victim.copied.push(Copied { tenancy, target: taken.start });
            }
        }
        self.done += usize::from(uncopied.is_empty());
        Ok(MoveStep::Copied { bytes })
    }
}

impl Drop for Move {
    fn drop(&mut self) {
        let mut allocator = self.store.allocator.lock();
        for victim in &self.victims {
            allocator.abandon(victim.segment.base, &victim.copied);
        }
        allocator.end_move();
    }
}
