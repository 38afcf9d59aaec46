//! Keeps and serves file data.
//!
//! The kernel's page cache holds what a mount has read, so data is kept only when it misses a
//! second time. It is kept in the pieces that were asked for: no read is ever widened.

use std::sync::atomic::Ordering::Relaxed;

use super::entries::{Content, Key, OVERHEAD_BYTES};
use super::piece::{PIECE_BYTES, Piece};
use super::policy::Arrival;
use super::{Cache, Class};
use crate::fetch::Fetch;
use crate::format::pointer::Pointer;

fn piece_end(offset: usize) -> usize {
    (offset + 1).next_multiple_of(PIECE_BYTES)
}

impl Cache {
    /// Whether the start of a record is kept as file data.
    pub fn holds(&self, pointer: &Pointer) -> bool {
        self.entries.contains(&Key::piece(&pointer.hash, 0))
    }

    /// Notes that a reader has been given these verified bytes from elsewhere, and perhaps keeps
    /// them. They start on a sector, and end on one or at the end of the record.
    pub fn offer(&self, pointer: &Pointer, offset: usize, bytes: &[u8]) {
        self.data_miss_bytes.fetch_add(bytes.len() as u64, Relaxed);
        let plain = &bytes[..bytes.len().min(pointer.plain_bytes as usize - offset)];
        self.offer_plain(&pointer.hash, offset, plain);
    }

    pub(super) fn offer_plain(&self, hash: &[u8; 32], mut offset: usize, mut rest: &[u8]) {
        let remembered_bytes = self.misses.bytes();
        while !rest.is_empty() {
            let (key, now, piece) = (Key::piece(hash, offset), self.entries.tick(), rest);
            let (piece, after) = piece.split_at(rest.len().min(piece_end(offset) - offset));
            (offset, rest) = (offset + piece.len(), after);
            let Some(sightings) = self.misses.note(key.id(), now) else { continue };
            self.entries.note_reuse(now);
            let (weight, arrival) =
                (piece.len() as u64 + OVERHEAD_BYTES, Arrival::Again(sightings, now));
            if self.policy.lock().make_room(self, key, weight, arrival) {
                let content = Content::Piece(Piece::copy_of(piece));
                self.policy.lock().insert(self, key, content, arrival);
            }
        }
        if self.misses.bytes() > remembered_bytes {
            self.trim();
        }
    }

    /// A decoded record goes once as much of it has been read as it has.
    pub(crate) fn note_served(&self, pointer: &Pointer, bytes: usize) {
        let key = Key::whole(Class::Decoded, pointer);
        if self
            .entries
            .note_served(&key, bytes as u32)
            .is_some_and(|sum| sum >= pointer.plain_bytes)
        {
            self.policy.lock().remove(self, key.id());
        }
    }

    /// Fills the start of `into` from one piece, and says how much of it.
    fn copy(&self, pointer: &Pointer, offset: usize, into: &mut [u8]) -> Option<usize> {
        let mut from =
            |start| self.entries.copy(&Key::piece(&pointer.hash, start), offset - start, into);
        let boundary = piece_end(offset) - PIECE_BYTES;
        from(offset).or_else(|| (boundary < offset).then(|| from(boundary))?)
    }

    /// Serves what it can of a request, and passes on a request for each gap.
    pub(crate) fn serve<'a>(&self, fetch: Fetch<'a>, mut missing: impl FnMut(Fetch<'a>)) {
        let Fetch { pointer, mut offset, mut into } = fetch;
        let mut gap = 0;
        while gap < into.len() {
            let Some(filled) = self.copy(pointer, offset + gap, &mut into[gap..]) else {
                gap = into.len().min(piece_end(offset + gap) - offset);
                continue;
            };
            let (before, rest) = into.split_at_mut(gap);
            if gap > 0 {
                missing(Fetch { pointer, offset, into: before });
            }
            (offset, into, gap) = (offset + gap + filled, &mut rest[filled..], 0);
        }
        if gap > 0 {
            missing(Fetch { pointer, offset, into });
        }
    }
}
