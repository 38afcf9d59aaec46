//! The intent log: a ring of opaque entries, each made durable by one write and one flush.
//!
//! Every member has the ring at the same size, and an entry goes to one more member than the pool
//! can lose. An entry starts on a fresh sector, so a torn write cannot harm the one before, and
//! begins with the hash of that one, so leftovers of an earlier lap or chain are never believed.
//! [Log devices](crate::log_devices) take the entries instead, if the pool has any.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, MutexGuard};

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::frame;
use crate::format::root::LogMark;
use crate::members::{Member, Members, Reads, Roster, Writes};
use crate::units::{DeviceOffset, SECTOR, SECTOR_BYTES, Txg};

const MAX_ENTRY_SECTORS: usize = 16 << 10;
/// How much of the ring a scrub reads at once.
const SCAN_SECTORS: u64 = 1024;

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

    /// Returns false, having written nothing, if the ring has no room. Also returns false if a log
    /// device has failed, and no commit has yet taken its mark without it.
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
        let is_vouched_for = loop {
            let roster = members.roster();
            let targets = targets(&roster);
            let mut writes = Writes::default();
            for Ring { member, start } in targets.iter().copied().flat_map(rings) {
                writes.add(member, start.plus_sectors(position % self.sectors), entry.padded());
            }
            members.write(writes)?;
            members.flush(targets.iter().copied())?;
            if members.changes() == roster.changes {
                break !roster.has_lost_log();
            }
        };
        self.ends.lock().head = after(position, entry.len(), &payload);
        Ok(is_vouched_for)
    }

    /// The entry that follows `mark`, which is moved past it.
    pub fn read_next(&self, members: &Members, mark: &mut LogMark) -> Result<Option<LogEntry>> {
        let roster = members.roster();
        let (start, (holders, dispensable)) = (mark.position.get(), holders(&roster));
        let mut silent = 0;
        for ring in holders.into_iter().flat_map(rings) {
            let mut is_silent = ring.member.missed_from.is_some();
            for position in [start, start.next_multiple_of(self.sectors)] {
                let read = || self.read_frame(members, ring, position);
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
        // The log has ended only if some ring that would hold the next entry says so.
        if silent > dispensable { Err(Error::LogDamaged) } else { Ok(None) }
    }

    /// The sectors of the frame that claims to start at `position`; empty if there is none.
    fn read_frame(&self, members: &Members, ring: Ring<'_>, position: u64) -> Result<Buffer> {
        let first = position % self.sectors;
        let read = |sectors| read_sectors(members, ring, first, sectors);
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
        for ring in holders(&roster).0.into_iter().filter(|at| at.is_working()).flat_map(rings) {
            let fails = |sectors: &Range<u64>| {
                let count = (sectors.end - sectors.start) as usize;
                read_sectors(members, ring, sectors.start, count).is_err()
            };
            let starts = (0..self.sectors).step_by(SCAN_SECTORS as usize);
            let chunks = starts.map(|start| start..self.sectors.min(start + SCAN_SECTORS));
            for sector in chunks.filter(fails).flatten().filter(|&at| fails(&(at..at + 1))) {
                let _turn = self.writing.lock();
                let Ends { head, tail } = *self.ends.lock();
                let past_tail = (sector + self.sectors - tail % self.sectors) % self.sectors;
                if tail + past_tail >= head.position.get() {
                    let mut writes = Writes::default();
                    writes.add(ring.member, ring.start.plus_sectors(sector), &zeros);
                    members.write(writes)?;
                    renewed += 1;
                }
            }
        }
        Ok(renewed)
    }
}

#[derive(Clone, Copy)]
struct Ring<'a> {
    member: &'a Member,
    start: DeviceOffset,
}

/// A log device may be the only holder, so it has a second ring: rot in one copy of an entry must
/// not pass for the end of the log.
fn rings(member: &Member) -> impl Iterator<Item = Ring<'_>> {
    let second = member.role.is_auxiliary().then(|| member.geometry.extents());
    [member.geometry.log()].into_iter().chain(second).map(move |start| Ring { member, start })
}

fn read_sectors(members: &Members, ring: Ring<'_>, first: u64, count: usize) -> Result<Buffer> {
    let (mut buffer, mut reads) = (Buffer::zeroed(count * SECTOR_BYTES), Reads::default());
    let queued = reads.add(ring.member, ring.start.plus_sectors(first), &mut buffer);
    let is_read = queued.is_some() && members.read(reads).is_empty();
    is_read.then_some(buffer).ok_or(Error::Damaged)
}

/// The members that may have an entry, and how many of their rings it can do without: the current
/// log devices, or else the most redundant group.
fn holders(roster: &Roster) -> (Vec<&Member>, usize) {
    let logs: Vec<_> = roster.current_logs().collect();
    if let Some(dispensable) = (2 * logs.len()).checked_sub(1) {
        return (logs, dispensable);
    }
    let groups = roster.groups().map(|(number, group)| (number, group.tolerance()));
    let (group, parity) = groups.max_by_key(|group| group.1).unwrap_or_default();
    (roster.in_group(group).collect(), parity)
}

/// Enough working holders for an entry, complete ones first.
fn targets(roster: &Roster) -> Vec<&Member> {
    let (mut targets, dispensable) = holders(roster);
    targets.retain(|member| member.is_working());
    targets.sort_by_key(|member| !member.is_online());
    targets.truncate(dispensable + 1);
    targets
}
