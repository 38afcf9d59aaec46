//! Reads stored structs one after another, with bounds checked.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, Result};

pub struct Cursor<'a> {
    bytes: &'a [u8],
    /// Names the structure in errors.
    what: &'static str,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { bytes, what }
    }

    pub fn malformed(&self) -> Error {
        Error::Malformed(self.what)
    }

    pub fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self.malformed()) }
    }

    pub fn take<T: FromBytes + KnownLayout + Immutable>(&mut self) -> Result<&'a T> {
        let (value, rest) = T::ref_from_prefix(self.bytes).map_err(|_| self.malformed())?;
        self.bytes = rest;
        Ok(value)
    }

    pub fn take_many<T: FromBytes + Immutable>(&mut self, count: usize) -> Result<&'a [T]> {
        let (values, rest) =
            <[T]>::ref_from_prefix_with_elems(self.bytes, count).map_err(|_| self.malformed())?;
        self.bytes = rest;
        Ok(values)
    }

    /// Reads what [`put_sized`] wrote.
    pub fn take_sized(&mut self) -> Result<&'a [u8]> {
        let len = self.take::<U32>()?.get();
        self.take_many(len as usize)
    }

    pub fn take_text(&mut self) -> Result<String> {
        String::from_utf8(self.take_sized()?.to_vec()).map_err(|_| self.malformed())
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

/// Appends `bytes` after their 32-bit length.
pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(U32::new(bytes.len() as u32).as_bytes());
    out.extend_from_slice(bytes);
}
