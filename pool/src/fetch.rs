//! What readers ask of the cache and of the devices.

use crate::format::pointer::Pointer;

/// A request for whole sectors of a record's plain content, which is padded with zeros.
pub struct Fetch<'a> {
    pub pointer: &'a Pointer,
    /// A multiple of the sector size.
    pub offset: usize,
    /// Sector-aligned memory, as from a [`Buffer`](crate::Buffer).
    pub into: &'a mut [u8],
}
