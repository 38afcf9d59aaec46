//! What each root notes about the long jobs, so that they go on after a crash.

use cenote_pool::format::Cursor;
use cenote_pool::{Regions, Result, Scope, SectorAddr, Txg};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::catalogue::{DatasetId, MAX_ID};
use super::key::{Key, StoredKey};
use super::time::StoredTime;
use crate::report::{JobKind, JobState, JobStatus};

/// The kinds of tree, in the order that a walk takes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Catalogue,
    Snapshots,
    Receiving,
    Filesystems,
    Done,
}

/// How far a walk of all the trees has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub stage: Stage,
    pub dataset: DatasetId,
    pub from: Key,
}

impl Default for Position {
    fn default() -> Self {
        Self { stage: Stage::Catalogue, dataset: DatasetId::POOL, from: Key::MIN }
    }
}

/// The state of a scrub or resilver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Its ceiling is zero until the first step.
    pub scope: Scope,
    pub position: Position,
    /// Where rows are waiting to be mended. If that is forgotten, they take another pass.
    pub unsettled: Regions,
    pub repaired_bytes: u64,
    pub errors: u64,
    /// Rows that could not be mended.
    pub bad_rows: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// The current or last job of each [track](JobKind::track).
    pub jobs: [Option<JobStatus>; 3],
    pub walk: Checkpoint,
    /// A rebalance moves only segments below this, and so none twice.
    pub rebalance_before: SectorAddr,
    pub trim_from: u64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    floor: U64,
    ceiling: U64,
    stage: u8,
    dataset: U64,
    from: StoredKey,
    repaired_bytes: U64,
    errors: U64,
    bad_rows: U64,
    rebalance_before: U64,
    trim_from: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredJob {
    kind: u8,
    state: u8,
    started: StoredTime,
    ended: StoredTime,
    done_bytes: U64,
    total_bytes: U64,
}

const _: () = assert!(size_of::<Header>() == 82 && size_of::<StoredJob>() == 42);

const STAGES: [Stage; 5] =
    [Stage::Catalogue, Stage::Snapshots, Stage::Receiving, Stage::Filesystems, Stage::Done];
const STATES: [JobState; 4] =
    [JobState::Running, JobState::Paused, JobState::Finished, JobState::Cancelled];

impl Notes {
    pub fn encode(&self) -> Vec<u8> {
        let Checkpoint { scope, position, unsettled, .. } = &self.walk;
        let header = Header {
            floor: scope.floor.0.into(),
            ceiling: scope.ceiling.0.into(),
            stage: position.stage as u8,
            dataset: position.dataset.0.into(),
            from: position.from.into(),
            repaired_bytes: self.walk.repaired_bytes.into(),
            errors: self.walk.errors.into(),
            bad_rows: self.walk.bad_rows.into(),
            rebalance_before: self.rebalance_before.0.into(),
            trim_from: self.trim_from.into(),
        };
        let mut out = header.as_bytes().to_vec();
        scope.regions.encode(&mut out);
        unsettled.encode(&mut out);
        for job in self.jobs.iter().flatten() {
            let stored = StoredJob {
                kind: job.kind as u8,
                // One that is blocked tries again at the next import.
                state: STATES.iter().position(|state| *state == job.state).unwrap_or(0) as u8,
                started: job.started.into(),
                ended: job.ended.unwrap_or_default().into(),
                done_bytes: job.done_bytes.into(),
                total_bytes: job.total_bytes.into(),
            };
            out.extend_from_slice(stored.as_bytes());
        }
        out
    }

    /// A pool that has had no job has no notes.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let cursor = &mut Cursor::new(bytes, "note about jobs");
        let header = cursor.take::<Header>()?;
        let counts = [header.dataset, header.repaired_bytes, header.errors, header.bad_rows];
        cursor.require(counts.iter().all(|&count| count < MAX_ID))?;
        let (floor, ceiling) = (Txg(header.floor.get()), Txg(header.ceiling.get()));
        let walk = Checkpoint {
            scope: Scope { floor, ceiling, regions: Regions::decode(cursor)? },
            position: Position {
                stage: *STAGES.get(usize::from(header.stage)).ok_or(cursor.malformed())?,
                dataset: DatasetId(header.dataset.get()),
                from: header.from.into(),
            },
            unsettled: Regions::decode(cursor)?,
            repaired_bytes: header.repaired_bytes.get(),
            errors: header.errors.get(),
            bad_rows: header.bad_rows.get(),
        };
        let mut jobs = [None, None, None];
        while !cursor.is_empty() {
            let job = job(cursor)?;
            let track = job.kind.track();
            jobs[track] = Some(job);
        }
        let rebalance_before = SectorAddr(header.rebalance_before.get());
        Ok(Self { jobs, walk, rebalance_before, trim_from: header.trim_from.get() })
    }
}

fn job(cursor: &mut Cursor<'_>) -> Result<JobStatus> {
    let stored = cursor.take::<StoredJob>()?;
    let state = STATES.get(usize::from(stored.state)).ok_or(cursor.malformed())?.clone();
    cursor.require(stored.done_bytes < MAX_ID)?;
    Ok(JobStatus {
        kind: *JobKind::ALL.get(usize::from(stored.kind)).ok_or(cursor.malformed())?,
        started: stored.started.into(),
        ended: state.has_ended().then(|| stored.ended.into()),
        state,
        done_bytes: stored.done_bytes.get(),
        total_bytes: stored.total_bytes.get(),
    })
}
