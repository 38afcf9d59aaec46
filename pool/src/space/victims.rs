//! Chooses segments to move, and makes their copies take their place.

use std::sync::Arc;

use super::allocator::{Allocator, Lane};
use super::segment_space::{Guest, SegmentSpace, Tenancy};
use crate::bitmap::Bitmap;
use crate::format::forward::{Forward, MAX_SPAN};
use crate::format::table::Segment;
use crate::layout::Layout;
use crate::units::{Run, SectorAddr, Txg};

/// A forward ends at a gap this long, so that it costs at most 64 bytes for each run.
const MAX_GAP_SECTORS: u64 = 512;
/// A move costs a little padding and a record, so it must win back at least this many rows.
const MIN_GAIN_ROWS: u64 = 3;
/// A rebalance also compacts the segments that have stranded one part in this many.
const REBALANCE_STRANDED_ONE_IN: u64 = 16;

/// Why segments are moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Those that have a former layout, or a leaving member.
    Evacuate,
    /// Those that have stranded at least one part in so many.
    Compact { one_in: u64 },
    /// Those from before an address that are on fuller members or groups than they need be.
    Rebalance { before: SectorAddr },
}

/// Why nothing is being moved. The reason that most needs telling comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NothingLeft,
    /// The caller passed over all that is left.
    Skipped,
    NoRoom,
    /// With a member absent or stale, no parity is left over to check the rows with.
    Degraded,
}

/// A segment that a goal wants moved.
pub(crate) struct Candidate {
    pub segment: Arc<Segment>,
    pub busy_sectors: u64,
    /// By how much moving it lowers the room there is now, until it is given back.
    pub cost_sectors: u64,
}

/// Sectors that have been copied, and where to.
pub(crate) struct Copied {
    pub tenancy: Tenancy,
    pub target: SectorAddr,
}

impl Copied {
    pub fn targets(&self) -> Run {
        Run { start: self.target, ..self.tenancy.named }
    }
}

impl Allocator {
    /// Emptiest first. Those gain the most room, so a job that fits at its start and at its end
    /// fits all the way.
    pub fn candidates(&self, goal: Goal) -> Vec<Candidate> {
        let spaces = self.spaces.values().filter(|space| !space.is_held);
        let candidates = spaces.filter_map(|space| {
            let (busy_sectors, data) = (space.busy.ones(), space.segment.layout.data() as u64);
            let free_sectors = if space.is_closed() { 0 } else { space.free_rows() * data };
            self.lane_for(goal, space, 0).map(|_| Candidate {
                segment: space.segment.clone(),
                busy_sectors,
                cost_sectors: busy_sectors + free_sectors,
            })
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by_key(|candidate| candidate.cost_sectors);
        candidates
    }

    /// Where a goal wants a segment's content, if it wants it moved. `ahead` segments have been
    /// chosen already, and are yet to be copied.
    fn lane_for(&self, goal: Goal, space: &SegmentSpace, ahead: u64) -> Option<Lane> {
        let (ledger, segment, group) = (&self.ledger, &space.segment, space.group);
        let is_stranded = |one_in: u64| {
            let least = (ledger.segment_rows / one_in).max(MIN_GAIN_ROWS);
            !space.is_closed() && space.stranded_sectors() >= least * segment.layout.data() as u64
        };
        let emptier_group = || {
            let margin = (2 + ahead) * ledger.segment_rows;
            let own = ledger.fullness(group, ledger.used_rows(group).saturating_sub(margin));
            let after = |other| ledger.fullness(other, ledger.used_rows(other) + margin);
            let others = (0..ledger.groups.len()).filter(|&other| ledger.free_rows(other) > margin);
            others.filter(|&other| after(other) < own).min_by_key(|&other| after(other))
        };
        let stays = match goal {
            Goal::Evacuate => space.is_misplaced,
            Goal::Compact { one_in } => is_stranded(one_in),
            Goal::Rebalance { before } if segment.base >= before => false,
            Goal::Rebalance { .. } if let Some(other) = emptier_group() => {
                return Some(Lane::Moved(other));
            }
            Goal::Rebalance { .. } => {
                is_stranded(REBALANCE_STRANDED_ONE_IN)
                    || ledger.extents.imbalance(group, &segment.columns) > 1 + ahead
            }
        };
        stays.then_some(Lane::Moved(group))
    }

    /// Closes a candidate and sets room aside for its content, if the goal still wants it and that
    /// leaves `kept_sectors`. Says where the content is to go.
    pub fn claim(
        &mut self,
        goal: Goal,
        candidate: &Candidate,
        ahead: u64,
        kept_sectors: u64,
    ) -> Result<Lane, Obstacle> {
        let base = candidate.segment.base;
        let lane = self.lane_for(goal, &self.spaces[&base], ahead).ok_or(Obstacle::NothingLeft)?;
        if self.room(Layout::data).now < candidate.cost_sectors + kept_sectors {
            return Err(Obstacle::NoRoom);
        }
        self.set_held(base, true);
        self.ledger.owed_sectors += candidate.busy_sectors;
        Ok(lane)
    }

    /// All that a claimed segment holds; `None` while writes to it are in flight.
    pub fn tenancies(&self, base: SectorAddr) -> Option<Vec<Tenancy>> {
        let space = Some(&self.spaces[&base]).filter(|space| space.writers == 0)?;
        let guests = space.guests.values().flat_map(|guest| space.guest_runs(guest, false));
        Some(space.own_runs(false).into_iter().chain(guests).collect())
    }

    /// Only a misplaced segment stays as a walk found it, since it takes no writes.
    pub fn note_verified(&mut self, base: SectorAddr) {
        if let Some(space) = self.spaces.get_mut(&base) {
            space.is_verified = space.is_misplaced;
        }
    }

    pub fn is_verified(&self, base: SectorAddr) -> bool {
        self.spaces[&base].is_verified
    }

    /// Undoes a claim.
    pub fn abandon(&mut self, base: SectorAddr, copied: &[Copied]) {
        copied.iter().for_each(|copied| self.release(copied.targets()));
        self.set_held(base, false);
    }

    pub fn end_move(&mut self) {
        self.ledger.owed_sectors = 0;
    }

    /// Replaces a claimed segment by forwards to its copies. Each copy takes on the state that its
    /// original has now. The segment's extents stay taken until they are given back.
    pub fn switch(&mut self, base: SectorAddr, copied: &[Copied], txg: Txg) -> Vec<Forward> {
        let source = self.remove(base);
        let map = self.map.clone();
        let mut map = map.write();
        source.guests.keys().for_each(|guest| drop(map.forwards.remove(guest)));
        map.segments.remove(&base);

        let mut forwards = Vec::new();
        for (mut forward, parts) in join(copied, txg) {
            let host = map.segment(parts[0].targets()).expect("copies are in limbo").base;
            let mut held = Bitmap::new(forward.present.ones());
            self.edit(host, |space| {
                for part in &parts {
                    let targets = part.targets();
                    space.set_busy(targets, false);
                    space.set_limbo(targets, false);
                    let (busy, limbo) = source.states(part.tenancy.held);
                    for sectors in busy {
                        let first = part.target.0 - forward.target.0;
                        held.fill(first + sectors.start..first + sectors.end, true);
                        space.set_busy(Run::within(part.target, sectors), true);
                    }
                    limbo.for_each(|sectors| {
                        space.set_limbo(Run::within(part.target, sectors), true)
                    });
                }
            });
            self.touched.push(host);
            if held.ones() > 0 {
                forward.present.resize(forward.present.runs().last().map_or(0, |last| last.end));
                forwards.push(forward.clone());
                let forward = Arc::new(forward);
                map.forwards.insert(forward.base, forward.clone());
                self.edit(host, |space| space.guests.insert(forward.base, Guest { forward, held }));
            }
        }
        self.ledger.extents.recount();
        forwards
    }
}

/// Gathers copies into as few forwards as can be, each with its parts. A forward stays within the
/// range that its sectors came from, so it overlaps no other.
fn join(copied: &[Copied], moved: Txg) -> Vec<(Forward, Vec<Copied>)> {
    let mut all: Vec<(Forward, Vec<Copied>)> = Vec::new();
    for &Copied { mut tenancy, mut target } in copied {
        while tenancy.named.sectors > 0 {
            let start = tenancy.named.start;
            let continues = |(forward, parts): &(Forward, Vec<Copied>)| {
                parts.last().is_some_and(|last| {
                    last.tenancy.range == tenancy.range
                        && last.targets().end() == target
                        && start.0 - last.tenancy.named.end().0 < MAX_GAP_SECTORS
                        && start.0 - forward.base.0 < MAX_SPAN
                })
            };
            if !all.last().is_some_and(continues) {
                let present = Bitmap::new(MAX_SPAN);
                all.push((Forward { base: start, target, moved, present }, Vec::new()));
            }
            let (forward, parts) = all.last_mut().expect("there is one now");
            let first = start.0 - forward.base.0;
            let part =
                Copied { tenancy: tenancy.split_off_front((MAX_SPAN - first) as u32), target };
            forward.present.fill(first..first + u64::from(part.tenancy.named.sectors), true);
            target = part.targets().end();
            parts.push(part);
        }
    }
    all
}
