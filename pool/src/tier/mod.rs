//! The cache tier: copies, on fast devices, of stored sectors that were read from the groups.
//!
//! Nothing here is trusted. A copy is checked against its pointer's sums on every read, like any
//! sector, and one that fails is read from its group instead. So the tier needs no flushes and no
//! part in commits, and whatever a crash or a bad device does to it costs only time.
//!
//! A device is a row of regions, each a summary and the sectors that it lists. One region at a time
//! fills in memory, and is written whole by the reader that fills it. An import reads the summaries.

mod attach;
mod feed;
mod index;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::feed::Open;
use self::index::{Index, Place};
use crate::buffer::Buffer;
use crate::cache::Misses;
use crate::format::pointer::Pointer;
use crate::format::region::record_name;
use crate::io::Ticket;
use crate::members::{Members, Reads, Roster};
use crate::meter::{Charge, Meter};
use crate::units::SECTOR_BYTES;

/// A record, the first of its stored sectors that is wanted, and where they go.
pub(crate) type Wanted<'a> = (&'a Pointer, usize, &'a mut [u8]);
/// Whether sectors match their sums.
pub(crate) type Check = fn(&[u8], &[u32]) -> bool;

/// Counts since the import, and present sizes. All are of stored bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TierStats {
    pub hit_bytes: u64,
    pub miss_bytes: u64,
    /// Misses whose copy was unreadable, or failed its checksum.
    pub damaged_bytes: u64,
    pub size_bytes: u64,
    pub used_bytes: u64,
    /// Part of the cache's budget.
    pub memory_bytes: u64,
}

struct State {
    index: Index,
    open: Option<Open>,
    /// The most that the index may take.
    limit_bytes: u64,
    charge: Charge,
}

pub(crate) struct Tier {
    /// Spares every read of a pool without cache devices the lock.
    is_active: AtomicBool,
    /// Held while summaries are read.
    attaching: Mutex<()>,
    state: RwLock<State>,
    /// Counts misses.
    clock: AtomicU64,
    misses: Misses,
    pub memory: Meter,
    hit_bytes: AtomicU64,
    miss_bytes: AtomicU64,
    damaged_bytes: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Absent,
    Right,
    /// With the region that its first sector is in.
    Wrong(u32),
    Unreadable,
}

impl Tier {
    pub fn new() -> Self {
        let memory = Meter::default();
        let state =
            State { index: Index::default(), open: None, limit_bytes: 0, charge: memory.charge(0) };
        Self {
            is_active: false.into(),
            attaching: Mutex::new(()),
            state: RwLock::new(state),
            clock: 1.into(),
            misses: Misses::new(),
            memory,
            hit_bytes: 0.into(),
            miss_bytes: 0.into(),
            damaged_bytes: 0.into(),
        }
    }

    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Fills the requests that it has every sector of, and says for each whether it did.
    pub fn read(&self, members: &Members, wanted: &mut [Wanted<'_>], check: Check) -> Vec<bool> {
        let outcomes = self.attempt(members, wanted, check);
        let conclude = |(outcome, (pointer, first, into)): (Outcome, &Wanted<'_>)| {
            if !matches!(outcome, Outcome::Absent | Outcome::Right) {
                self.investigate(
                    members,
                    (pointer, *first, &mut Buffer::zeroed(into.len())),
                    check,
                );
            }
            let counter =
                if outcome == Outcome::Right { &self.hit_bytes } else { &self.miss_bytes };
            counter.fetch_add(into.len() as u64, Relaxed);
            outcome == Outcome::Right
        };
        outcomes.into_iter().zip(&*wanted).map(conclude).collect()
    }

    /// Reads again before blaming the device: the region may just have been reused, and the
    /// caller's memory may be another process's to write.
    fn investigate(&self, members: &Members, wanted: Wanted<'_>, check: Check) {
        let (record, bytes) = (record_name(wanted.0), wanted.2.len() as u64);
        let outcome = self.attempt(members, &mut [wanted], check)[0];
        if matches!(outcome, Outcome::Absent | Outcome::Right) {
            return;
        }
        self.damaged_bytes.fetch_add(bytes, Relaxed);
        let index = &mut self.state.write().index;
        index.forget(record);
        if let Outcome::Wrong(region) = outcome
            && let region = &index.regions[region as usize]
            && !region.is_inherited
            && region.unwritten.is_none()
            && let Some(member) = members.roster().members.get(region.member)
        {
            member.count_checksum_error();
        }
    }

    fn attempt(&self, members: &Members, wanted: &mut [Wanted<'_>], check: Check) -> Vec<Outcome> {
        let (state, mut reads) = (self.state.read(), Reads::default());
        let roster = members.roster();
        let queued: Vec<_> = (wanted.iter_mut())
            .map(|(pointer, first, into)| {
                let places = locate(&state.index, &roster, pointer, *first, into.len())?;
                Some((
                    places.first()?.region,
                    self.queue(&state.index, &roster, &places, into, &mut reads)?,
                ))
            })
            .collect();
        drop(state);
        let failed = members.read(reads);
        let judge = |((pointer, first, into), queued): (&Wanted<'_>, Option<(u32, Tickets)>)| {
            match queued {
                None => Outcome::Absent,
                Some((_, tickets)) if tickets.iter().any(|at| failed.contains(at)) => {
                    Outcome::Unreadable
                }
                Some(_) if check(into, &pointer.sums[*first..]) => Outcome::Right,
                Some((region, _)) => Outcome::Wrong(region),
            }
        };
        wanted.iter().zip(queued).map(judge).collect()
    }

    fn queue<'a>(
        &self,
        index: &Index,
        roster: &Roster,
        places: &[Place],
        mut into: &'a mut [u8],
        reads: &mut Reads<'a>,
    ) -> Option<Tickets> {
        let mut tickets = Tickets::new();
        for place in places {
            let region = &index.regions[place.region as usize];
            let part = into.split_off_mut(..usize::from(place.sectors) * SECTOR_BYTES)?;
            region.last_use.store(self.clock.load(Relaxed), Relaxed);
            if let Some(content) = &region.unwritten {
                part.copy_from_slice(
                    &content[usize::from(place.first) * SECTOR_BYTES..][..part.len()],
                );
            } else {
                let at = region.offset.plus_sectors(place.first.into());
                tickets.push(reads.add(&roster.members[region.member], at, part)?);
            }
        }
        Some(tickets)
    }
}

type Tickets = SmallVec<[Ticket; 2]>;

/// `None` unless working devices have every sector.
fn locate(
    index: &Index,
    roster: &Roster,
    pointer: &Pointer,
    mut first: usize,
    bytes: usize,
) -> Option<SmallVec<[Place; 2]>> {
    let (record, end, mut places) =
        (record_name(pointer), first + bytes / SECTOR_BYTES, SmallVec::new());
    while first < end {
        let is_working =
            |at: &Place| roster.members[index.regions[at.region as usize].member].is_working();
        let place = index.find(record, first, end).filter(is_working)?;
        first += usize::from(place.sectors);
        places.push(place);
    }
    Some(places)
}
