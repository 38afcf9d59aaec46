//! Moves sectors between free, limbo and live, by the addresses that pointers have for them.

use std::sync::Arc;

use super::allocator::Allocator;
use super::segment_space::Guest;
use crate::bitmap::Bitmap;
use crate::error::{Error, Result};
use crate::format::forward::Forward;
use crate::format::space::SpaceChange;
use crate::segments::Place;
use crate::units::{Run, SectorAddr};

const BAD_RECORD: Error = Error::Malformed("record of free space");

impl Allocator {
    fn leave_limbo(&mut self, run: Run, live: bool) {
        let places = self.map.read().resolve([run]);
        for Place { segment, run, forward } in places.expect("sectors in limbo stay on the map") {
            self.edit(segment.base, |space| {
                assert_eq!(space.limbo_sectors(run), run.sectors.into(), "{run:?} is not in limbo");
                space.set_limbo(run, false);
                if !live {
                    space.set_busy(run, false);
                    space.set_held_by(forward.as_deref(), run, false);
                    space.freed_rounds_ago = Some(0);
                }
            });
            if self.touched.last() != Some(&segment.base) {
                self.touched.push(segment.base);
            }
        }
    }

    /// From limbo to live.
    pub fn adopt(&mut self, run: Run) {
        self.leave_limbo(run, true);
    }

    /// From limbo to free.
    pub fn release(&mut self, run: Run) {
        self.leave_limbo(run, false);
    }

    /// From live to limbo. The run comes from a stored pointer, so it is not trusted.
    pub fn retire(&mut self, run: Run) -> Result<()> {
        self.enter_limbo(run, true)
    }

    /// From free to limbo, for the chains' own records at import.
    pub fn hold(&mut self, run: Run) -> Result<()> {
        self.enter_limbo(run, false)
    }

    fn enter_limbo(&mut self, run: Run, is_busy: bool) -> Result<()> {
        let places = self.map.read().resolve([run])?;
        places.into_iter().try_for_each(|Place { segment, run, forward }| {
            self.edit(segment.base, |space| {
                let expected = if is_busy { run.sectors.into() } else { 0 };
                let held = forward.as_deref().map(|forward| space.held_by(forward, run));
                if space.busy_sectors(run) != expected
                    || held.is_some_and(|held| held != expected)
                    || space.limbo_sectors(run) != 0
                {
                    return Err(BAD_RECORD);
                }
                space.set_busy(run, true);
                space.set_held_by(forward.as_deref(), run, true);
                space.set_limbo(run, true);
                Ok(())
            })
        })
    }

    /// Applies the space log, oldest change first, to an allocator with every sector free. A change
    /// to addresses that are no longer on the map is moot.
    pub fn replay(&mut self, changes: impl Iterator<Item = SpaceChange>) -> Result<()> {
        let map = self.map.clone();
        let map = map.read();
        let host = |forward: &Forward| map.segment(forward.targets()).map(|segment| segment.base);
        let guest = |forward: &Arc<Forward>| {
            let held = Bitmap::new(forward.present.ones());
            (forward.base, Guest { forward: forward.clone(), held })
        };
        let mut guests: std::collections::BTreeMap<_, _> =
            map.forwards.values().map(guest).collect();
        for SpaceChange { run, live } in changes {
            if let Some(segment) = map.segment(run) {
                self.edit(segment.base, |space| space.set_busy(run, live));
            }
            for forward in map.forwards_within(run) {
                let guest = guests.get_mut(&forward.base).expect("every forward has a guest");
                guest.held.fill(forward.ranks(run), live);
            }
        }
        // Only now, since a segment is restated as all free but for its own live runs.
        guests.into_iter().try_for_each(|(base, guest)| {
            self.edit(host(&guest.forward).ok_or(BAD_RECORD)?, |space| {
                for run in guest.held_runs() {
                    if space.busy_sectors(run) != 0 {
                        return Err(BAD_RECORD);
                    }
                    space.set_busy(run, true);
                }
                space.guests.insert(base, guest);
                Ok(())
            })
        })
    }

    /// The data columns that are in use in the row that starts at a segment's own address. If the
    /// segment has been moved, all count.
    pub fn busy_columns(&self, row: Run) -> u32 {
        let space = self.spaces.range(..=row.start).next_back().map(|(_, space)| space);
        let space = space.filter(|space| row.end() <= space.segment.run().end());
        (0..row.sectors).fold(0, |set, column| {
            let sector = Run { start: row.start.plus(column.into()), sectors: 1 };
            set | u32::from(space.is_none_or(|space| space.busy_sectors(sector) > 0)) << column
        })
    }

    /// Takes one of a segment's own addresses.
    pub fn is_live(&self, address: SectorAddr) -> bool {
        let run = Run { start: address, sectors: 1 };
        self.spaces.range(..=address).next_back().is_some_and(|(_, space)| {
            run.end() <= space.segment.run().end()
                && space.busy_sectors(run) > space.limbo_sectors(run)
        })
    }

    /// The first segment or forward at or after `from`, whole, and its live runs.
    pub fn live_runs(&self, from: SectorAddr) -> Option<(Run, Vec<Run>)> {
        let map = self.map.read();
        let own = self.spaces.range(from..).next();
        let forward = map.forwards.range(from..).next();
        let (range, space, guest) = match forward.filter(|at| own.is_none_or(|own| at.0 < own.0)) {
            Some((base, forward)) => {
                let space = &self.spaces[&map.segment(forward.targets())?.base];
                (forward.span(), space, space.guests.get(base))
            }
            None => (own?.1.segment.run(), own?.1, None),
        };
        let live =
            guest.map_or_else(|| space.own_runs(true), |guest| space.guest_runs(guest, true));
        Some((range, live.into_iter().map(|tenancy| tenancy.named).collect()))
    }
}
