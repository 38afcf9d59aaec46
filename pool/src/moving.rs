//! Starts and completes a [`Move`].

use crate::error::{Error, Result};
use crate::format::table::Segment;
use crate::layout::Layout;
use crate::members::Roster;
use crate::pool::Pool;
use crate::record::{Move, Victim};
use crate::space::{Candidate, Goal, Obstacle};
use crate::units::{Run, SECTOR, SectorAddr};

/// Small segments share a commit, up to this much and this part of the room.
const BATCH_SECTORS: u64 = 16 << 10;
const BATCH_ROOM_ONE_IN: u64 = 4;

/// Whether a segment's rows can be checked: by parity, or by a walk if what is out is leaving.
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
                        victims.push(Victim::new(segment.clone(), lane));
                        cost += cost_sectors;
                    }
                    Err(met) => obstacle = obstacle.max(met),
                }
            }
        }
        if victims.is_empty() {
            return Err(obstacle);
        }
        Ok(Move::new(self.store.clone(), victims))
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
        assert!(ready.is_ready(), "a move is finished once it is ready");
        self.committed.lock().ready_move = Some(ready);
    }

    /// Every segment cut from now on lies at or after this.
    pub fn next_address(&self) -> SectorAddr {
        self.store.allocator.lock().next_address()
    }
}
