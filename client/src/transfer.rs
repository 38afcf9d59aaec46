//! A read of known length, done in pieces that the daemon works on at once.

use std::ops::Range;

use rustix::io::Errno;

use crate::arena::Lease;
use crate::bytes::{Bytes, Place};
use crate::memory::Memory;
use crate::wire::{Identity, MAX_REGION_BYTES, Outcome, SECTOR_BYTES};

pub enum Target<'a> {
    /// The daemon fills it, starting with the whole of the first sector.
    Shared(Lease),
    Mapped(Memory),
    Lent(&'a mut [u8]),
}

/// Why a read has no bytes from the daemon.
#[derive(Clone, Copy)]
pub enum Setback {
    /// It must be made through the mount.
    Refused,
    Failed(i32),
}

pub struct Transfer<'a> {
    pub target: Target<'a>,
    bytes: Range<u64>,
    /// Where the next piece starts.
    next: u64,
    in_flight: usize,
    identity: Option<Identity>,
    pub setback: Option<Setback>,
}

pub fn sector_start(offset: u64) -> u64 {
    offset / SECTOR_BYTES as u64 * SECTOR_BYTES as u64
}

impl<'a> Transfer<'a> {
    pub fn new(target: Target<'a>, bytes: Range<u64>, identity: Option<Identity>) -> Self {
        let next = sector_start(bytes.start);
        Self { target, bytes, next, in_flight: 0, identity, setback: None }
    }

    /// The part of the range that the file has, as far as is known.
    fn present(&self) -> Range<u64> {
        let end = self.identity.map_or(self.bytes.end, |found| found.size.min(self.bytes.end));
        self.bytes.start..end.max(self.bytes.start)
    }

    pub fn present_bytes(&self) -> usize {
        (self.present().end - self.bytes.start) as usize
    }

    /// Even an empty read has one, which finds out whether the file can be opened.
    pub fn has_pieces_left(&self) -> bool {
        let is_untried = self.identity.is_none() && self.in_flight == 0;
        self.setback.is_none() && (is_untried || self.next < self.present().end)
    }

    pub fn is_finished(&self) -> bool {
        self.in_flight == 0 && !self.has_pieces_left()
    }

    /// The next piece, and the region for it: `spare`, unless the daemon can fill the target.
    pub fn take_piece(&mut self, spare: usize) -> (Range<u64>, Range<usize>) {
        let start = self.next;
        self.next = start.saturating_add(MAX_REGION_BYTES as u64);
        self.in_flight += 1;
        let piece = start..self.next.min(self.present().end);
        let at = match &self.target {
            Target::Shared(lease) => {
                lease.start() + (start - sector_start(self.bytes.start)) as usize
            }
            _ => spare,
        };
        (piece.clone(), at..at + ((piece.end - start) as usize).next_multiple_of(SECTOR_BYTES))
    }

    /// Takes in the piece from `start` on, whose region began at `at`.
    pub fn absorb(&mut self, start: u64, outcome: &Outcome, shared: &Memory, at: usize) {
        self.in_flight -= 1;
        let within = match *outcome {
            Outcome::Done(found, ref within) if *self.identity.get_or_insert(found) == found => {
                within
            }
            Outcome::Failed(errno) => return self.setback = Some(Setback::Failed(errno)),
            // If the path has come to name another file, the pieces must not be mixed.
            _ => return self.setback = self.setback.or(Some(Setback::Refused)),
        };
        let wanted = start.max(self.bytes.start)..start + within.len() as u64;
        if wanted.is_empty() {
            return;
        }
        let into = match &mut self.target {
            Target::Shared(_) => return,
            Target::Mapped(memory) => memory.as_mut_slice(),
            Target::Lent(lent) => lent,
        };
        let part =
            (wanted.start - self.bytes.start) as usize..(wanted.end - self.bytes.start) as usize;
        match into.get_mut(part) {
            Some(into) => shared.copy_out(at + (wanted.start - start) as usize, into),
            None => self.setback = Some(Setback::Failed(Errno::PROTO.raw_os_error())),
        }
    }

    /// What it read, unless that went to lent memory.
    pub fn into_bytes(self) -> Option<Bytes> {
        let len = self.present_bytes();
        let (start, place) = match self.target {
            Target::Shared(lease) => {
                (lease.start() + self.bytes.start as usize % SECTOR_BYTES, Place::Shared(lease))
            }
            Target::Mapped(memory) => (0, Place::Mapped(memory)),
            Target::Lent(_) => return None,
        };
        Some(Bytes::new(place, start..start + len))
    }
}
