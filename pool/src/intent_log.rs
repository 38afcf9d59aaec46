//! The intent log: a ring of opaque entries, each made durable by one write and one flush.
//!
//! Every member has the ring at the same size, and an entry goes to one more member than the pool
//! can lose. An entry starts on a fresh sector, so a torn write cannot harm the one before, and
//! begins with the hash of that one, so leftovers of an earlier lap or chain are never believed.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, MutexGuard};

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::frame;
use crate::format::root::LogMark;
use crate::members::{Member, Members, Reads, Roster, Writes};
use crate::units::{SECTOR, SECTOR_BYTES, Txg};

const MAX_ENTRY_SECTORS: usize = 16 << 10;
/// How much of the ring a scrub reads at once.
const SCAN_SECTORS: u64 = 256;

pub struct LogEntry {
    /// The commit that was durable when it was written. It is meaningless on an older one.
    pub builds_on: Txg,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Ends {
    /// After the last entry written.
    head: LogMark,
    /// The position that the newest durable root replays from.
    tail: u64,
}

pub(crate) struct IntentLog {
    sectors: u64,
    ends: Mutex<Ends>,
    /// Held by the one caller that is writing.
    writing: Mutex<()>,
}

fn after(position: u64, frame_bytes: usize, payload: &[u8]) -> LogMark {
    let position = position + frame_bytes.div_ceil(SECTOR_BYTES) as u64;
    LogMark { position: position.into(), chain: blake3::hash(payload).into() }
}

impl IntentLog {
    pub fn new(members: &Members, mark: LogMark) -> Self {
        Self {
            sectors: members.roster().members[0].geometry.log_sectors.into(),
            ends: Mutex::new(Ends { head: mark, tail: mark.position.get() }),
            writing: Mutex::new(()),
        }
    }

    /// No entry is written while the guard lives.
    pub fn pause(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    pub fn head(&self) -> LogMark {
        self.ends.lock().head
    }

    /// Abandons the chain. Nothing may be appended until a root with the new head is durable.
    pub fn restart(&self, chain: [u8; 32]) {
        *self.ends.lock() = Ends { head: LogMark { position: 0.into(), chain }, tail: 0 };
    }

    pub fn release_before(&self, mark: LogMark) {
        self.ends.lock().tail = mark.position.get();
    }

    pub fn is_half_full(&self) -> bool {
        let ends = self.ends.lock();
        ends.head.position.get() - ends.tail > self.sectors / 2
    }

    /// Returns false, having written nothing, if the ring has no room.
    pub fn append(&self, members: &Members, body: &[u8]) -> Result<bool> {
        let _turn = self.writing.lock();
        let Ends { head, tail } = *self.ends.lock();
        let builds_on = members.durable.load(SeqCst).to_le_bytes();
        let payload = [&head.chain[..], &builds_on, body].concat();
        let entry = frame::encode(frame::LOG_ENTRY, &payload);
        let sectors = entry.padded().len() as u64 / SECTOR;
        let mut position = head.position.get();
        if position % self.sectors + sectors > self.sectors {
            position = position.next_multiple_of(self.sectors);
        }
        if position + sectors - tail > self.sectors || sectors > MAX_ENTRY_SECTORS as u64 {
            return Ok(false);
        }
        // The same entry is repeated after a failure: a different one could fork the chain.
        loop {
            let roster = members.roster();
            let targets = targets(&roster);
            let mut writes = Writes::default();
            for member in &targets {
                let at = member.geometry.log().plus_sectors(position % self.sectors);
                writes.add(member, at, entry.padded());
            }
            members.write(writes)?;
            members.flush(targets.iter().copied())?;
            if members.changes() == roster.changes {
                break;
            }
        }
        self.ends.lock().head = after(position, entry.len(), &payload);
        Ok(true)
    }

    /// The entry that follows `mark`, which is moved past it.
    pub fn read_next(&self, members: &Members, mark: &mut LogMark) -> Result<Option<LogEntry>> {
        let roster = members.roster();
        let (start, (group, parity)) = (mark.position.get(), log_group(&roster));
        let mut silent = 0;
        for member in roster.in_group(group) {
            let mut is_silent = member.missed_from.is_some();
            for position in [start, start.next_multiple_of(self.sectors)] {
                let read = || self.read_frame(members, member, position);
                let Ok(entry) = read().or_else(|_| read()) else {
                    is_silent = true;
                    continue;
                };
                let payload = frame::decode(frame::LOG_ENTRY, &entry).unwrap_or_default();
                let rest = payload.strip_prefix(&mark.chain);
                if let Some((builds_on, body)) = rest.and_then(|rest| rest.split_first_chunk()) {
                    let builds_on = Txg(u64::from_le_bytes(*builds_on));
                    *mark = after(position, frame::HEADER_BYTES + payload.len(), payload);
                    return Ok(Some(LogEntry { builds_on, body: body.to_vec() }));
                }
            }
            silent += usize::from(is_silent);
        }
        // The log has ended only if some member that would hold the next entry says so.
        if silent > parity { Err(Error::LogDamaged) } else { Ok(None) }
    }

    /// The sectors of the frame that claims to start at `position`; empty if there is none.
    fn read_frame(&self, members: &Members, member: &Member, position: u64) -> Result<Buffer> {
        let first = position % self.sectors;
        let read = |sectors| read_sectors(members, member, first, sectors);
        let claimed = frame::claimed_bytes(frame::LOG_ENTRY, &read(1)?);
        let sectors = claimed.map(|bytes| bytes.div_ceil(SECTOR_BYTES));
        let fits = |&sectors: &usize| {
            sectors <= MAX_ENTRY_SECTORS && first + sectors as u64 <= self.sectors
        };
        sectors.filter(fits).map_or(Ok(Buffer::default()), read)
    }

    /// Rewrites the ring's unreadable sectors that hold no live entry, and counts them. One that
    /// lay where the log ends would keep its member from saying so at an import.
    pub fn renew_unreadable(&self, members: &Members) -> Result<u64> {
        let (roster, zeros, mut renewed) = (members.roster(), Buffer::zeroed(SECTOR_BYTES), 0);
        for member in roster.in_group(log_group(&roster).0).filter(|at| at.is_working()) {
            let fails = |sectors: &Range<u64>| {
                let count = (sectors.end - sectors.start) as usize;
                read_sectors(members, member, sectors.start, count).is_err()
            };
            let starts = (0..self.sectors).step_by(SCAN_SECTORS as usize);
            let chunks = starts.map(|start| start..self.sectors.min(start + SCAN_SECTORS));
            for sector in chunks.filter(fails).flatten().filter(|&at| fails(&(at..at + 1))) {
                let _turn = self.writing.lock();
                let Ends { head, tail } = *self.ends.lock();
                let past_tail = (sector + self.sectors - tail % self.sectors) % self.sectors;
                if tail + past_tail >= head.position.get() {
                    let mut writes = Writes::default();
                    writes.add(member, member.geometry.log().plus_sectors(sector), &zeros);
                    members.write(writes)?;
                    renewed += 1;
                }
            }
        }
        Ok(renewed)
    }
}

fn read_sectors(members: &Members, member: &Member, first: u64, count: usize) -> Result<Buffer> {
    let (mut buffer, mut reads) = (Buffer::zeroed(count * SECTOR_BYTES), Reads::default());
    let queued = reads.add(member, member.geometry.log().plus_sectors(first), &mut buffer);
    let is_read = queued.is_some() && members.read(reads).is_empty();
    is_read.then_some(buffer).ok_or(Error::Damaged)
}

/// The most redundant group, and its parity.
fn log_group(roster: &Roster) -> (usize, usize) {
    let groups = roster.groups().map(|(number, group)| (number, group.tolerance()));
    groups.max_by_key(|group| group.1).unwrap_or_default()
}

/// Working members of the log's group, complete ones first.
fn targets(roster: &Roster) -> Vec<&Member> {
    let (group, parity) = log_group(roster);
    let mut targets: Vec<_> = roster.in_group(group).filter(|member| member.is_working()).collect();
    targets.sort_by_key(|member| !member.is_online());
    targets.truncate(parity + 1);
    targets
}
