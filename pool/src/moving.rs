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

use crate::error::{Error, Result};
use crate::format::table::Segment;
use crate::layout::Layout;
use crate::members::Roster;
use crate::pool::Pool;
use crate::record::{Writer, read_vouched};
use crate::space::{Candidate, Copied, Goal, Lane, Obstacle, Tenancy};
use crate::store::Store;
use crate::units::{Run, SECTOR, SectorAddr};

/// About how much one step copies.
const STEP_SECTORS: u64 = 1024;
/// Small segments share a commit, up to this much and this part of the room.
const BATCH_SECTORS: u64 = 16 << 10;
const BATCH_ROOM_ONE_IN: u64 = 4;

pub enum MoveStep {
    Copied {
        bytes: u64,
    },
    /// Writes to the segment are in flight. A commit waits for them.
    Draining,
    /// This segment has a row that parity does not vouch for. It is left where it is.
    Doubted(Run),
    /// All that remains is [`Pool::finish_move`].
    Ready,
}

pub(crate) struct Victim {
    pub segment: Arc<Segment>,
    lane: Lane,
    /// `None` until it has drained.
    uncopied: Option<VecDeque<Tenancy>>,
    pub copied: Vec<Copied>,
}

/// Only one may exist at a time. Dropping it undoes it.
pub struct Move {
    store: Arc<Store>,
    pub(crate) victims: Vec<Victim>,
    /// How many have been copied.
    done: usize,
}

/// Whether a segment's rows can be checked: by parity or, if only leaving members are out, by a walk.
fn can_be_checked(roster: &Roster, segment: &Segment) -> bool {
    let absent = roster.columns(segment, |member| !member.is_online());
    (absent.count_ones() as usize) < segment.layout.parity()
        || absent == roster.columns(segment, |member| !member.is_online() && member.is_leaving)
}

impl Pool {
    /// Closes some of the segments that `goal` wants moved. `kept_bytes` says how much room must
    /// stay free; it is asked while no other space changes hands.
    pub fn begin_move(
        &self,
        goal: Goal,
        is_skipped: impl Fn(Run) -> bool,
        kept_bytes: impl Fn() -> u64,
    ) -> Result<Move, Obstacle> {
        let mut allocator = self.store.allocator.lock();
        let (roster, candidates) = (self.store.members.roster(), allocator.candidates(goal));
        let (kept, room) = (kept_bytes().div_ceil(SECTOR), allocator.room(Layout::data).now);
        let budget = BATCH_SECTORS.min(room.saturating_sub(kept) / BATCH_ROOM_ONE_IN);
        let (mut victims, mut cost, mut obstacle) = (Vec::new(), 0, Obstacle::NothingLeft);
        for candidate @ Candidate { segment, cost_sectors, .. } in &candidates {
            if !victims.is_empty() && cost + cost_sectors > budget {
                break;
            } else if !can_be_checked(&roster, segment) {
                obstacle = Obstacle::Degraded;
            } else if is_skipped(segment.run()) {
                obstacle = obstacle.max(Obstacle::Skipped);
            } else {
                match allocator.claim(goal, candidate, victims.len() as u64, kept) {
                    Ok(lane) => {
                        let segment = segment.clone();
                        victims.push(Victim { segment, lane, uncopied: None, copied: Vec::new() });
                        cost += cost_sectors;
                    }
                    Err(met) => obstacle = obstacle.max(met),
                }
            }
        }
        if victims.is_empty() {
            return Err(obstacle);
        }
        Ok(Move { store: self.store.clone(), victims, done: 0 })
    }

    /// Refuses a goal that would meet an obstacle if the pool stayed as it is.
    pub fn require_movable(&self, goal: Goal, kept_bytes: impl Fn() -> u64) -> Result<()> {
        let allocator = self.store.allocator.lock();
        let (roster, candidates) = (self.store.members.roster(), allocator.candidates(goal));
        if !candidates.iter().all(|candidate| can_be_checked(&roster, &candidate.segment)) {
            return Err(Error::BadSpec(
                "with a device out or behind, data cannot be checked as it moves; bring it back \
                 or replace it, and wait for the resilver"
                    .into(),
            ));
        }
        let (mut needed, mut gained) = (0, 0);
        for Candidate { segment, cost_sectors, .. } in candidates {
            needed = needed.max(cost_sectors.saturating_sub(gained));
            gained += u64::from(segment.run().sectors).saturating_sub(cost_sectors);
        }
        let room_bytes = allocator.room(Layout::data).now * SECTOR;
        let (needed_bytes, available_bytes) =
            (needed * SECTOR, room_bytes.saturating_sub(kept_bytes()));
        if needed_bytes > available_bytes {
            return Err(Error::WouldNotFit { needed_bytes, available_bytes });
        }
        Ok(())
    }

    pub fn bytes_to_move(&self, goal: Goal) -> u64 {
        let candidates = self.store.allocator.lock().candidates(goal);
        candidates.iter().map(|candidate| candidate.busy_sectors * SECTOR).sum()
    }

    /// Notes that a walk has found all of a doubted segment sound, so that it can be moved without
    /// the columns of a leaving member that is out.
    pub fn note_verified(&self, segment: Run) {
        self.store.allocator.lock().note_verified(segment.start);
    }

    /// Hands a move that is ready to the next commit.
    pub fn finish_move(&self, ready: Move) {
        assert_eq!(ready.done, ready.victims.len(), "a move is finished once it is ready");
        self.committed.lock().ready_move = Some(ready);
    }

    /// Every segment cut from now on lies at or after this.
    pub fn next_address(&self) -> SectorAddr {
        self.store.allocator.lock().next_address()
    }
}

impl Move {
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
