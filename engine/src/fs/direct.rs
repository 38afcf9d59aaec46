//! Reads many files by path, straight into the caller's memory, in one batch of device reads.

use std::ops::Range;

use cenote_pool::{Codec, Fetch, MAX_RECORD_BYTES, SECTOR_BYTES};

use super::Filesystem;
use super::access::{Shortcuts, Visitor};
use super::write::pieces;
use crate::dataset::{Attempt, FileRecord, View};
use crate::error::Result;
use crate::format::key::Kind;
use crate::types::{Attributes, ObjectId};

const SECTOR: u64 = SECTOR_BYTES as u64;
/// A compressed record is read whole into memory of its own, however little of it is wanted.
const MAX_STAGED_BYTES: u32 = 4 * MAX_RECORD_BYTES as u32;

/// What became of one read of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathRead {
    /// The bytes are in this part of the memory. They are short only at the end of the file.
    Done { file: ObjectId, size: u64, within: Range<usize> },
    /// The memory was too full for them.
    NoRoom { file: ObjectId, size: u64 },
    /// The path does not surely lead to a file that the visitor may read.
    Refused,
    /// The file's content cannot be read.
    Failed,
}

struct Plan {
    file: ObjectId,
    size: u64,
    record_bytes: u32,
    bytes: Range<u64>,
    /// `None` if there is no room for them.
    records: Option<Vec<Option<FileRecord>>>,
}

impl Plan {
    fn new(view: &View<'_>, found: &Attributes, wanted: &Range<u64>, room: u64) -> Attempt<Self> {
        let (file, size, record_bytes) = (found.id, found.size, found.record_bytes);
        let bytes = Some(wanted.start..wanted.end.min(size)).filter(|bytes| !bytes.is_empty());
        let mut plan =
            Self { file, size, record_bytes, bytes: bytes.unwrap_or_default(), records: None };
        if plan.memory_bytes() <= room {
            let keys =
                pieces(plan.sectors(), record_bytes).map(|at| Kind::RECORD.key(file.0, at.0));
            plan.records = Some(keys.map(|key| view.record(key)).collect::<Attempt<_>>()?);
        }
        Ok(plan)
    }

    fn sectors(&self) -> Range<u64> {
        self.bytes.start / SECTOR * SECTOR..self.bytes.end.next_multiple_of(SECTOR)
    }

    fn memory_bytes(&self) -> u64 {
        self.sectors().end - self.sectors().start
    }
}

impl Filesystem {
    /// Reads a range of each file, as of one moment for each. They are packed into `memory`, which
    /// starts on a sector boundary.
    ///
    /// Devices write there before their bytes are verified, so any part that no
    /// [`PathRead::Done`] names may hold anything in the pool. What it holds is never trusted: if
    /// someone else changes it, only the result suffers.
    pub fn read_paths<'a>(
        &self,
        visitor: Visitor<'_>,
        shortcuts: &mut Shortcuts,
        reads: impl Iterator<Item = (&'a [u8], Range<u64>)>,
        mut memory: &mut [u8],
    ) -> Vec<PathRead> {
        let (_pin, mut room) = (self.shared.pool.pin(), memory.len() as u64);
        let plan = |(path, bytes): (&[u8], Range<u64>)| {
            let attempt = |view: &View<'_>| {
                let found = self.open_for(view, visitor, shortcuts, path)?;
                Plan::new(view, &found.attributes, &bytes, room)
            };
            let (plan, _) = self.shared.inspect(&self.dataset, attempt).ok()?;
            room -= plan.records.as_ref().map_or(0, |_| plan.memory_bytes());
            Some(plan)
        };
        let plans: Vec<_> = reads.map(plan).collect();

        let (mut fetches, mut used, mut queued) = (Vec::with_capacity(plans.len()), 0, Vec::new());
        for plan in &plans {
            let Some(plan @ &Plan { file, size, records: Some(ref records), .. }) = plan.as_ref()
            else {
                let no_room = |plan: &Plan| PathRead::NoRoom { file: plan.file, size: plan.size };
                queued.push((plan.as_ref().map_or(PathRead::Refused, no_room), Ok(0..0)));
                continue;
            };
            let start = used + (plan.bytes.start % SECTOR) as usize;
            let within = start..start + (plan.bytes.end - plan.bytes.start) as usize;
            let (into, first);
            ((into, memory), first) =
                (memory.split_at_mut(plan.memory_bytes() as usize), fetches.len());
            used += into.len();
            let pieces = pieces(plan.sectors(), plan.record_bytes).map(|piece| piece.1);
            let own = self.plan_read(pieces.zip(records), into).map(|own| {
                fetches.extend(own);
                first..fetches.len()
            });
            queued.push((PathRead::Done { file, size, within }, own));
        }
        let fetched = self.fetch_in_bounds(&mut fetches);

        let finish = |(read, own): (PathRead, Result<Range<usize>>)| {
            let PathRead::Done { file, .. } = read else { return read };
            let outcome = own.and_then(|own| Ok(fetched[own].iter().try_for_each(Clone::clone)?));
            self.reporting(file, outcome).map_or(PathRead::Failed, |()| read)
        };
        queued.into_iter().map(finish).collect()
    }

    /// Not through the cache, which would keep what someone else can change.
    fn fetch_in_bounds(&self, mut fetches: &mut [Fetch<'_>]) -> Vec<cenote_pool::Result<()>> {
        let mut outcomes = Vec::with_capacity(fetches.len());
        while !fetches.is_empty() {
            let mut staged = 0;
            let has_room = |Fetch { pointer, .. }: &&Fetch<'_>| {
                staged += if pointer.codec == Codec::Plain { 0 } else { pointer.stored_bytes };
                staged <= MAX_STAGED_BYTES
            };
            let count = fetches.iter().take_while(has_room).count();
            let (some, rest) = fetches.split_at_mut(count);
            outcomes.extend(self.shared.pool.fetch(some));
            fetches = rest;
        }
        outcomes
    }
}
