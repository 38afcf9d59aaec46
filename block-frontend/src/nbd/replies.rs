//! Builds replies, and sends many in one call without copying their data.

use std::io::{self, ErrorKind, IoSlice, Write};

use cenote_engine::Extent;
use rustix::io::Errno;
use zerocopy::IntoBytes;
use zerocopy::big_endian::U32;

use super::wire::{self, ChunkHeader, SimpleReply, chunk};

pub struct Replies<'a> {
    structured: bool,
    headers: Vec<u8>,
    /// Each piece of data, and how much of `headers` goes before it.
    data: Vec<(usize, &'a [u8])>,
}

/// The protocol's numbers, which are not every system's.
fn code(errno: Errno) -> u32 {
    match errno {
        Errno::PERM => 1,
        Errno::INVAL => 22,
        Errno::NOSPC => 28,
        _ => 5,
    }
}

impl<'a> Replies<'a> {
    pub fn new(structured: bool) -> Self {
        Self { structured, headers: Vec::with_capacity(256), data: Vec::new() }
    }

    fn simple(&mut self, cookie: u64, error: u32) {
        let magic = wire::SIMPLE_REPLY_MAGIC.into();
        let reply = SimpleReply { magic, error: error.into(), cookie: cookie.into() };
        self.headers.extend_from_slice(reply.as_bytes());
    }

    fn chunk(&mut self, cookie: u64, kind: u16, is_last: bool, fields: &[u8], data_bytes: usize) {
        let header = ChunkHeader {
            magic: wire::CHUNK_MAGIC.into(),
            flags: (if is_last { chunk::FLAG_DONE } else { 0 }).into(),
            kind: kind.into(),
            cookie: cookie.into(),
            bytes: ((fields.len() + data_bytes) as u32).into(),
        };
        self.headers.extend_from_slice(header.as_bytes());
        self.headers.extend_from_slice(fields);
    }

    /// Ends any request but a read that succeeded.
    pub fn outcome(&mut self, cookie: u64, outcome: Result<(), Errno>) {
        match outcome.map_err(code) {
            Err(error) if self.structured => {
                let no_message = 0u16.to_be_bytes();
                let fields = [&error.to_be_bytes()[..], &no_message].concat();
                self.chunk(cookie, chunk::ERROR, true, &fields, 0);
            }
            outcome => self.simple(cookie, outcome.err().unwrap_or(0)),
        }
    }

    /// Part of a read. The pieces of a simple reply must be sent with nothing between them.
    pub fn data(&mut self, cookie: u64, offset: u64, data: &'a [u8], first: bool, last: bool) {
        if self.structured && data.is_empty() {
            self.chunk(cookie, chunk::NONE, true, &[], 0);
        } else if self.structured {
            self.chunk(cookie, chunk::DATA, last, &offset.to_be_bytes(), data.len());
        } else if first {
            self.simple(cookie, 0);
        }
        self.data.push((self.headers.len(), data));
    }

    /// The extents lie within a request, so their lengths fit.
    pub fn extents(&mut self, cookie: u64, extents: &[Extent]) {
        let describe = |extent: &Extent| {
            [extent.bytes as u32, if extent.is_hole { wire::STATE_HOLE } else { 0 }]
        };
        let context = std::iter::once(wire::ALLOCATION_CONTEXT_ID);
        let fields: Vec<_> =
            context.chain(extents.iter().flat_map(describe)).map(U32::new).collect();
        self.chunk(cookie, chunk::BLOCK_STATUS, true, fields.as_bytes(), 0);
    }

    pub fn send(&self, output: &mut dyn Write) -> io::Result<()> {
        let (mut slices, mut start) = (Vec::with_capacity(2 * self.data.len() + 1), 0);
        for &(end, data) in &self.data {
            slices.extend([&self.headers[start..end], data].map(IoSlice::new));
            start = end;
        }
        slices.push(IoSlice::new(&self.headers[start..]));
        slices.retain(|slice| !slice.is_empty());
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match output.write_vectored(rest)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut rest, sent),
            }
        }
        Ok(())
    }
}
