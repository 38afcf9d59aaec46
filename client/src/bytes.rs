//! What a read returns.

use std::ops::{Deref, Range};

use crate::arena::Lease;
use crate::memory::Memory;

/// Verified content. It never changes or moves, and outlives its reader and the daemon.
pub struct Bytes {
    place: Place,
    range: Range<usize>,
}

pub(crate) enum Place {
    /// Where the daemon put it.
    Shared(Lease),
    Mapped(Memory),
    Heap(Vec<u8>),
}

impl Bytes {
    /// The daemon must have finished with the range.
    pub(crate) fn new(place: Place, range: Range<usize>) -> Self {
        Self { place, range }
    }

    pub(crate) fn on_heap(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), place: Place::Heap(bytes) }
    }

    pub(crate) fn hand_over(mut self) -> Self {
        if let Place::Shared(lease) = &mut self.place {
            lease.hand_over();
        }
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[allow(unsafe_code)]
    fn deref(&self) -> &[u8] {
        let memory = match &self.place {
            Place::Shared(lease) => lease.memory(),
            Place::Mapped(memory) => memory,
            Place::Heap(bytes) => return &bytes[self.range.clone()],
        };
        // SAFETY: the daemon writes only where a batch tells it to, and no batch names these
        // sectors until their lease has been dropped.
        unsafe { &*memory.part(self.range.clone()) }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}
