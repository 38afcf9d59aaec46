//! What the [jobs](crate::jobs) keep in memory between their steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cenote_pool::{Goal, Move, Regions, Run, Scope, Suspects, Txg, Verification};
use parking_lot::{Mutex, RwLock};

use crate::catalogue::{Catalogue, DamageSet};
use crate::format::notes::{Checkpoint, Notes, Position};

/// A segment that is still in doubt after this many repairs is given up on.
const MAX_REPAIRS: u32 = 3;

/// Locks are taken in the order of the fields. The first two come before the commit's turn.
pub struct Jobs {
    pub scrub: Mutex<Scrub>,
    /// Also held for a discard, and for a change of devices.
    pub mover: Mutex<Mover>,
    pub suspects: Mutex<Arc<Suspects>>,
    pub notes: Mutex<Notes>,
    pub crew: Crew,
}

impl Jobs {
    pub fn new(notes: Notes, catalogue: &Catalogue) -> Self {
        Self {
            scrub: Scrub::resumed(&notes.walk, catalogue.damage()).into(),
            mover: Mutex::default(),
            suspects: Mutex::default(),
            notes: notes.into(),
            crew: Crew::default(),
        }
    }
}

/// What a scrub keeps in memory only.
#[derive(Default)]
pub struct Scrub {
    /// The damage that it has met, which is all that stays listed when it ends.
    pub found: DamageSet,
    /// Subtrees born no later than this are skipped; `None` until that has been worked out.
    pub after: Option<Txg>,
    /// Rows that an earlier import left waiting.
    pub forgotten: Regions,
    pub unsaved_bytes: u64,
}

impl Scrub {
    /// What it had found is not known, so all the damage that is listed stays so.
    pub fn resumed(checkpoint: &Checkpoint, damage: &DamageSet) -> Self {
        Self { found: damage.clone(), forgotten: checkpoint.unsettled.clone(), ..Self::default() }
    }
}

/// The threads that share a scrub's reading and hashing.
#[derive(Default)]
pub struct Crew {
    /// Each helper holds it shared while it works.
    pub task: RwLock<Option<(Verification, Arc<Suspects>)>>,
    /// How many more helpers the task could use.
    pub openings: AtomicUsize,
}

#[derive(Default)]
pub struct Mover {
    pub current: Option<(Goal, Move)>,
    pub doubts: Doubts,
    /// Where the background discard goes on from; `None` between its rounds.
    pub discard_from: Option<u64>,
    /// Whether this trim has told of a device that would not discard.
    pub has_warned: bool,
}

impl Mover {
    /// Undoes the move in progress.
    pub fn abandon(&mut self) {
        self.current = None;
    }

    /// Gives segments that could not be repaired another chance.
    pub fn forgive(&mut self) {
        self.doubts = Doubts::default();
    }
}

#[derive(Default)]
pub struct Doubt {
    pub repairs: u32,
    /// It has not been repaired since a move last handed it back.
    pub is_open: bool,
    /// The repair under way has left something in it wrong.
    pub is_unsound: bool,
}

pub struct Repair {
    pub scope: Scope,
    pub position: Position,
    pub suspects: Suspects,
}

#[derive(Default)]
pub struct Doubts {
    pub segments: BTreeMap<Run, Doubt>,
    pub repair: Option<Repair>,
}

impl Doubts {
    pub fn add(&mut self, segment: Run) {
        self.segments.entry(segment).or_default().is_open = true;
    }

    pub fn contains(&self, segment: Run) -> bool {
        self.segments.get(&segment).is_some_and(|doubt| doubt.is_open)
    }

    pub fn is_repairing(&self) -> bool {
        self.repair.is_some()
    }

    pub fn repairable(&mut self) -> impl Iterator<Item = (&Run, &mut Doubt)> {
        self.segments.iter_mut().filter(|(_, doubt)| doubt.is_open && doubt.repairs < MAX_REPAIRS)
    }
}
