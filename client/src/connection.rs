//! The client's end of the ring.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Gid, Uid, getegid, geteuid};

use crate::arena::Arena;
use crate::fork;
use crate::link::Link;
use crate::memory::HUGE_PAGE_BYTES;
use crate::wire::{BUFFER, Batch, OUTCOME_BYTES, Outcome, SLOT_BYTES, SLOTS};

/// What a dead FUSE mount gives too.
const DAEMON_GONE: Errno = Errno::NOTCONN;

/// Called when a signal interrupts a wait. An error ends the call.
pub type SignalCheck = fn() -> io::Result<()>;

pub struct Connection {
    socket: UnixStream,
    pub arena: Arc<Arena>,
    user: (Uid, Gid),
    /// How many reads each slot holds, while the daemon has it.
    submitted: [Option<usize>; SLOTS],
    /// For each huge page of the memory.
    is_used: [bool; BUFFER.end / HUGE_PAGE_BYTES],
    /// A running mean of the reads' sizes, by which batches are cut.
    pub typical_bytes: usize,
}

impl Connection {
    pub fn open(folder: impl AsFd) -> io::Result<Self> {
        fork::watch();
        let Link { socket, memory } = Link::open(folder).map_err(explain)?;
        let (arena, user) = (Arena::new(memory), (geteuid(), getegid()));
        let (submitted, is_used) = ([None; _], [false; _]);
        Ok(Self { socket, arena, user, submitted, is_used, typical_bytes: 64 << 10 })
    }

    /// Whether it was made by this process, as the user that it is now.
    pub fn is_ours(&self) -> bool {
        !self.arena.is_inherited() && self.user == (geteuid(), getegid())
    }

    pub fn in_flight(&self) -> usize {
        self.submitted.iter().flatten().count()
    }

    pub fn free_slot(&self) -> Option<usize> {
        self.submitted.iter().position(Option::is_none)
    }

    pub fn submit(&mut self, slot: usize, batch: &Batch<'_>) -> io::Result<()> {
        for page in batch.region.start / HUGE_PAGE_BYTES..batch.region.end.div_ceil(HUGE_PAGE_BYTES)
        {
            if !std::mem::replace(&mut self.is_used[page], true) {
                self.arena.memory.make_contiguous(page * HUGE_PAGE_BYTES);
            }
        }
        self.arena.memory.copy_in(slot * SLOT_BYTES, &batch.encode());
        self.submitted[slot] = Some(batch.reads.len());
        let sent =
            retry_on_intr(|| rustix::net::send(&self.socket, &[slot as u8], SendFlags::NOSIGNAL));
        Ok(sent.map(drop).or(Err(DAEMON_GONE))?)
    }

    /// The slots that have come back. With `wait`, there is at least one.
    pub fn reap(&mut self, wait: Option<SignalCheck>) -> io::Result<Vec<(usize, Vec<Outcome>)>> {
        let mut slots = [0; SLOTS];
        let flags = if wait.is_some() { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let count = loop {
            match rustix::net::recv(&self.socket, &mut slots, flags) {
                Ok((count @ 1.., _)) => break count,
                Err(Errno::AGAIN) => break 0,
                Err(Errno::INTR) => wait.map_or(Ok(()), |check| check())?,
                _ => return Err(DAEMON_GONE.into()),
            }
        };
        let finished = slots[..count].iter().map(|&slot| self.take_outcomes(slot.into()));
        Ok(finished.collect::<Option<_>>().ok_or(Errno::PROTO)?)
    }

    fn take_outcomes(&mut self, slot: usize) -> Option<(usize, Vec<Outcome>)> {
        let reads = self.submitted.get_mut(slot)?.take()?;
        let mut bytes = vec![0; reads * OUTCOME_BYTES];
        self.arena.memory.copy_out(slot * SLOT_BYTES, &mut bytes);
        let mut rest = &bytes[..];
        Some((slot, (0..reads).map(|_| Outcome::decode(&mut rest)).collect::<Option<_>>()?))
    }
}

fn explain(error: io::Error) -> io::Error {
    let reason = match Errno::from_io_error(&error) {
        Some(Errno::NOTTY) => "the pool's daemon is of another version; export and import the pool",
        Some(Errno::USERS) => "the pool's daemon has too many direct clients; close some readers",
        Some(Errno::NOENT | Errno::PERM | Errno::ACCESS) => {
            "the pool's daemon cannot enter this process's namespaces; read through the mount"
        }
        _ => return error,
    };
    io::Error::other(reason)
}
