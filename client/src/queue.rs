//! Keeps the daemon busy with a list of reads, and gives back their results in order.
//!
//! Sizes are not known beforehand, so files are asked for in batches that should fill about half
//! of a region. One that does not fit comes back with its size, and becomes a [`Transfer`].

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use crate::arena::{Lease, own_region};
use crate::bytes::{Bytes, Place};
use crate::connection::{Connection, SignalCheck};
use crate::folder::Folder;
use crate::memory::Memory;
use crate::request::Request;
use crate::transfer::{Setback, Target, Transfer, sector_start};
use crate::wire::{
    Batch, Identity, MAX_BATCH_PATH_BYTES, MAX_BATCH_READS, MAX_REGION_BYTES, Outcome, SLOTS,
};

/// How far a stream reads ahead.
const BATCHES_AHEAD: usize = 8;
/// A large file waits for its turn if those before it add up to this.
const TRANSFER_BYTES_AHEAD: usize = 32 << 20;
/// More would only push the pieces out of the processor's cache before they are used.
const PIECES_IN_FLIGHT: usize = 8;
/// A short list is shared among the daemon's threads, in batches no smaller than this.
const MIN_SHARED_READS: usize = 16;

pub enum State<'a> {
    /// Not asked for, or not answered.
    Open,
    /// Too large for its batch, and without memory of its own yet.
    Sized(Identity),
    Moving(Box<Transfer<'a>>),
    Done(Result<Bytes, Setback>),
}

/// What a slot was sent to do. Reads go by their number, which counts from the queue's start.
enum Errand {
    Batch { first: usize, lease: Option<Lease> },
    Piece { read: usize, start: u64, at: usize },
}

/// After an error it must be dropped, with its connection: the daemon may still be writing.
pub struct Queue<'a> {
    pub connection: Connection,
    reads: VecDeque<(Request, State<'a>)>,
    /// The number of the read at the front.
    front: usize,
    /// The first that is in no batch yet.
    unasked: usize,
    /// Those that have pieces left to ask for.
    large: BTreeSet<usize>,
    transfer_bytes: usize,
    errands: [Option<Errand>; SLOTS],
}

impl<'a> Queue<'a> {
    pub fn new(connection: Connection) -> Self {
        let (reads, large, errands) = Default::default();
        Self { connection, reads, front: 0, unasked: 0, large, transfer_bytes: 0, errands }
    }

    pub fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.reads.drain(..).map(|read| read.0)
    }

    fn batch_reads(&self) -> usize {
        (MAX_REGION_BYTES / 2).div_ceil(self.connection.typical_bytes.max(1)).min(MAX_BATCH_READS)
    }

    /// How many more reads it should be given now. They are wanted in whole batches.
    pub fn appetite(&self) -> usize {
        let batch = self.batch_reads();
        (BATCHES_AHEAD * batch).saturating_sub(self.reads.len()) / batch * batch
    }

    pub fn push(&mut self, request: Request) {
        self.reads.push_back((request, State::Open));
    }

    /// A queue takes either these or the other kind.
    pub fn push_lent(&mut self, request: Request, into: &'a mut [u8]) {
        let transfer = Transfer::new(Target::Lent(into), request.bytes.clone(), None);
        self.large.insert(self.unasked);
        self.unasked += 1;
        self.reads.push_back((request, State::Moving(transfer.into())));
    }

    /// Whether [`Self::pop`] has the daemon's last word on the front read, or there is none.
    pub fn is_ready(&self) -> bool {
        self.reads.front().is_none_or(|read| match &read.1 {
            State::Open | State::Sized(_) => false,
            State::Moving(transfer) => transfer.is_finished(),
            State::Done(_) => true,
        })
    }

    pub fn has_bytes_ready(&self) -> bool {
        matches!(self.reads.front(), Some((_, State::Done(Ok(_)))))
    }

    pub fn pop(&mut self) -> Option<(Request, State<'a>)> {
        let read = self.reads.pop_front()?;
        if let State::Moving(transfer) = &read.1 {
            self.transfer_bytes = self.transfer_bytes.saturating_sub(transfer.present_bytes());
        }
        self.large.remove(&self.front);
        self.front += 1;
        Some(read)
    }

    /// Takes in what the daemon has finished, and gives it more.
    pub fn advance(&mut self, folder: &Folder) -> io::Result<()> {
        if self.connection.in_flight() > 0 {
            self.absorb(None)?;
        }
        self.submit(folder)
    }

    pub fn wait(&mut self, folder: &Folder, check: SignalCheck) -> io::Result<()> {
        while !self.is_ready() {
            self.submit(folder)?;
            if !self.is_ready() {
                self.absorb(Some(check))?;
            }
        }
        // The daemon should have work while the program is busy with this result.
        self.submit(folder)
    }

    fn submit(&mut self, folder: &Folder) -> io::Result<()> {
        while self.connection.in_flight() < PIECES_IN_FLIGHT
            && let Some(slot) = self.connection.free_slot()
            && let Some(read) = self.next_transfer()
        {
            let (request, State::Moving(transfer)) = &mut self.reads[read - self.front] else {
                unreachable!("it has just been found moving");
            };
            let (piece, region) = transfer.take_piece(own_region(slot));
            self.errands[slot] = Some(Errand::Piece { read, start: piece.start, at: region.start });
            let reads = vec![(folder.relative(&request.path), piece)];
            self.connection.submit(slot, &Batch { region, reads })?;
        }
        let waiting = self.front + self.reads.len() - self.unasked;
        let idle = (BATCHES_AHEAD / 2).saturating_sub(self.connection.in_flight()).max(1);
        let count = waiting.div_ceil(idle).max(MIN_SHARED_READS).min(self.batch_reads());
        while self.unasked < self.front + self.reads.len()
            && let Some(slot) = self.connection.free_slot()
        {
            self.submit_batch(folder, slot, count)?;
        }
        Ok(())
    }

    fn submit_batch(&mut self, folder: &Folder, slot: usize, count: usize) -> io::Result<()> {
        let mut path_bytes = 0;
        let requests = self.reads.range(self.unasked - self.front..).take(count);
        let reads: Vec<_> = requests
            .map(|(request, _)| (folder.relative(&request.path), request.bytes.clone()))
            .take_while(|(path, _)| {
                path_bytes += path.len();
                path_bytes <= MAX_BATCH_PATH_BYTES
            })
            .collect();
        let lease = self.connection.arena.lease(MAX_REGION_BYTES);
        let at = lease.as_ref().map_or(own_region(slot), Lease::start);
        self.errands[slot] = Some(Errand::Batch { first: self.unasked, lease });
        self.unasked += reads.len();
        self.connection.submit(slot, &Batch { region: at..at + MAX_REGION_BYTES, reads })
    }

    /// The earliest read that has a piece to ask for, and may have the memory for it.
    fn next_transfer(&mut self) -> Option<usize> {
        loop {
            let read = *self.large.first()?;
            match &self.reads[read - self.front] {
                (_, State::Moving(transfer)) if transfer.has_pieces_left() => return Some(read),
                (request, State::Sized(found)) => {
                    if read > self.front && self.transfer_bytes >= TRANSFER_BYTES_AHEAD {
                        return None;
                    }
                    let bytes = request.bytes.start..request.bytes.end.min(found.size);
                    self.reads[read - self.front].1 = self.begin_transfer(bytes, *found);
                }
                _ => drop(self.large.pop_first()),
            }
        }
    }

    fn begin_transfer(&mut self, bytes: Range<u64>, found: Identity) -> State<'a> {
        let len = usize::try_from(bytes.end - sector_start(bytes.start)).unwrap_or(usize::MAX);
        let shared = self.connection.arena.lease(len).map(Target::Shared);
        let Some(target) = shared.or_else(|| Memory::private(len).ok().map(Target::Mapped)) else {
            return State::Done(Err(Setback::Failed(Errno::NOMEM.raw_os_error())));
        };
        let transfer = Transfer::new(target, bytes, Some(found));
        self.transfer_bytes += transfer.present_bytes();
        State::Moving(transfer.into())
    }

    fn absorb(&mut self, wait: Option<SignalCheck>) -> io::Result<()> {
        for (slot, outcomes) in self.connection.reap(wait)? {
            match self.errands[slot].take().ok_or(Errno::PROTO)? {
                Errand::Batch { first, mut lease } => {
                    let at = lease.as_ref().map_or(own_region(slot), Lease::start);
                    for (read, outcome) in (first..).zip(outcomes) {
                        self.reads[read - self.front].1 =
                            self.settle(read, outcome, at, &mut lease);
                    }
                }
                Errand::Piece { read, start, at } => {
                    if let State::Moving(transfer) = &mut self.reads[read - self.front].1 {
                        transfer.absorb(start, &outcomes[0], &self.connection.arena.memory, at);
                    }
                }
            }
        }
        Ok(())
    }

    /// One outcome of the batch whose region began at `at`.
    fn settle(
        &mut self,
        read: usize,
        outcome: Outcome,
        at: usize,
        lease: &mut Option<Lease>,
    ) -> State<'a> {
        let (len, state) = match outcome {
            Outcome::Done(_, within) => {
                let range = at + within.start..at + within.end;
                let bytes = if let Some(lease) = lease {
                    Bytes::new(Place::Shared(lease.take_until(range.end)), range)
                } else {
                    let mut copy = vec![0; range.len()];
                    self.connection.arena.memory.copy_out(range.start, &mut copy);
                    Bytes::on_heap(copy)
                };
                (within.len() as u64, State::Done(Ok(bytes)))
            }
            Outcome::NoRoom(found) => {
                self.large.insert(read);
                let bytes = &self.reads[read - self.front].0.bytes;
                (bytes.end.min(found.size) - bytes.start, State::Sized(found))
            }
            Outcome::Refused => return State::Done(Err(Setback::Refused)),
            Outcome::Failed(errno) => return State::Done(Err(Setback::Failed(errno))),
        };
        let typical = &mut self.connection.typical_bytes;
        *typical = (*typical * 15 + len.min(MAX_REGION_BYTES as u64) as usize) / 16;
        state
    }
}
