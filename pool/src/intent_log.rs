//! The intent log: a ring of opaque entries, each made durable by one write and one flush.
//!
//! Every member has the ring at the same size, and an entry goes to one more member than the pool
//! can lose. An entry starts on a fresh sector, so a torn write cannot harm the one before, and
//! begins with the hash of that one, so leftovers of an earlier lap or chain are never believed.

use parking_lot::Mutex;

use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::frame;
use crate::format::root::LogMark;
use crate::members::{Member, Members, Reads, Writes};
use crate::status::MemberState;
use crate::units::{SECTOR, SECTOR_BYTES};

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
            sectors: members.all[0].geometry.log_sectors.into(),
            ends: Mutex::new(Ends { head: mark, tail: mark.position.get() }),
            writing: Mutex::new(()),
        }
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
        let payload = [&head.chain, body].concat();
        let entry = frame::encode(frame::LOG_ENTRY, &payload);
        let sectors = entry.padded().len() as u64 / SECTOR;
        let mut position = head.position.get();
        if position % self.sectors + sectors > self.sectors {
            position = position.next_multiple_of(self.sectors);
        }
        if position + sectors - tail > self.sectors {
            return Ok(false);
        }
        // The same entry is repeated after a failure: a different one could fork the chain.
        loop {
            let targets = targets(members);
            let mut writes = Writes::default();
            for member in &targets {
                let at = member.geometry.log().plus_sectors(position % self.sectors);
                writes.add(member, at, entry.padded());
            }
            members.write(writes)?;
            members.flush(targets.iter().copied())?;
            if targets.iter().all(|member| member.is_working()) {
                break;
            }
        }
        self.ends.lock().head = after(position, entry.len(), &payload);
        Ok(true)
    }

    /// The body of the entry that follows `mark`, which is moved past it.
    pub fn read_next(&self, members: &Members, mark: &mut LogMark) -> Option<Vec<u8>> {
        let start = mark.position.get();
        let positions = [start, start.next_multiple_of(self.sectors)];
        let mut places =
            positions.iter().flat_map(|&at| members.all.iter().map(move |member| (at, member)));
        let (next, body) = places.find_map(|(position, member)| {
            let read = |bytes: usize| {
                let (first, sectors) = (position % self.sectors, bytes.div_ceil(SECTOR_BYTES));
                let fits = first + sectors as u64 <= self.sectors;
                let mut buffer = fits.then(|| Buffer::zeroed(sectors * SECTOR_BYTES))?;
                let mut reads = Reads::default();
                reads.add(member, member.geometry.log().plus_sectors(first), &mut buffer)?;
                members.read(reads).is_empty().then_some(buffer)
            };
            let bytes = frame::claimed_bytes(frame::LOG_ENTRY, &read(SECTOR_BYTES)?)?;
            let entry = read(bytes)?;
            let payload = frame::decode(frame::LOG_ENTRY, &entry)?;
            let body = payload.strip_prefix(&mark.chain)?;
            Some((after(position, bytes, payload), body.to_vec()))
        })?;
        *mark = next;
        Some(body)
    }
}

/// Working members of the most redundant group, complete ones first.
fn targets(members: &Members) -> Vec<&Member> {
    let groups = members.groups.iter().map(|layout| layout.parity()).enumerate();
    let (group, parity) = groups.max_by_key(|group| group.1).unwrap_or_default();
    let mut targets: Vec<_> =
        members.in_group(group).filter(|member| member.is_working()).collect();
    targets.sort_by_key(|member| member.state() != MemberState::Online);
    targets.truncate(parity + 1);
    targets
}
