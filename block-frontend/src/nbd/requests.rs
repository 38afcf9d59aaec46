//! Reads requests, checks them, and gathers those that have arrived together.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;

use cenote_pool::{Buffer, SECTOR_BYTES};
use rustix::io::Errno;
use zerocopy::FromBytes;

use super::handshake::Terms;
use super::wire::{self, MAX_PAYLOAD_BYTES, RequestHeader, command, command_flag, violation};

/// The most data that a batch holds. A longer request is carried out in pieces of this size, so
/// no client decides how much memory it gets.
pub const WINDOW_BYTES: usize = 2 << 20;
const MAX_BATCH_REQUESTS: usize = 64;
/// Holds a full batch of small writes.
const INPUT_BYTES: usize = 260 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Read,
    Write,
    Discard,
    Flush,
    Status { only_one: bool },
    Refused(Errno),
}

pub struct Request {
    pub command: Command,
    pub cookie: u64,
    pub bytes: Range<u64>,
    pub durable: bool,
    /// How much follows the header, even if the request is refused.
    pub payload_bytes: usize,
}

impl Request {
    /// The memory it needs, which starts on a sector so that devices can read straight into it.
    pub fn window_bytes(&self) -> usize {
        let has_data = matches!(self.command, Command::Read | Command::Write);
        if has_data { self.len().next_multiple_of(SECTOR_BYTES) } else { 0 }
    }

    pub fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }

    /// `None` is a goodbye.
    fn parse(header: &RequestHeader, terms: &Terms) -> io::Result<Option<Self>> {
        let (kind, flags, len) = (header.command.get(), header.flags.get(), header.bytes.get());
        let payload_bytes = if kind == command::WRITE { len } else { 0 };
        if header.magic != wire::REQUEST_MAGIC {
            return Err(violation("malformed request"));
        } else if payload_bytes > MAX_PAYLOAD_BYTES {
            return Err(violation("oversized write"));
        }
        let only_one = flags & command_flag::ONE_EXTENT != 0;
        let (command, own_flags, past_end) = match kind {
            command::DISCONNECT => return Ok(None),
            command::READ if len <= MAX_PAYLOAD_BYTES => (Command::Read, 0, Errno::INVAL),
            command::WRITE => (Command::Write, 0, Errno::NOSPC),
            command::FLUSH => (Command::Flush, 0, Errno::INVAL),
            command::TRIM => (Command::Discard, 0, Errno::INVAL),
            command::WRITE_ZEROES => {
                (Command::Discard, command_flag::NO_HOLE | command_flag::FAST_ZERO, Errno::NOSPC)
            }
            command::BLOCK_STATUS if terms.block_status && len > 0 => {
                (Command::Status { only_one }, command_flag::ONE_EXTENT, Errno::INVAL)
            }
            _ => (Command::Refused(Errno::INVAL), 0, Errno::INVAL),
        };
        let (geometry, offset) = (terms.offer.geometry, header.offset.get());
        let bytes = offset..offset.saturating_add(len.into());
        let is_change = matches!(command, Command::Write | Command::Discard);
        let command = match command {
            _ if flags & !(own_flags | command_flag::FUA) != 0 => Command::Refused(Errno::INVAL),
            _ if is_change && geometry.read_only => Command::Refused(Errno::PERM),
            _ if bytes.end > geometry.size_bytes => Command::Refused(past_end),
            command => command,
        };
        let durable = command == Command::Flush || (is_change && flags & command_flag::FUA != 0);
        let (cookie, payload_bytes) = (header.cookie.get(), payload_bytes as usize);
        Ok(Some(Self { command, cookie, bytes, durable, payload_bytes }))
    }
}

pub enum Arrival {
    /// Their data lies in the window, one after another.
    Batch(Vec<Request>),
    /// A read or write that is longer than the window. Its payload is still to be read.
    Long(Request),
    End,
}

pub struct Requests<'a> {
    input: BufReader<&'a mut (dyn Read + Send)>,
    terms: &'a Terms,
}

impl<'a> Requests<'a> {
    pub fn new(input: &'a mut (dyn Read + Send), terms: &'a Terms) -> Self {
        Self { input: BufReader::with_capacity(INPUT_BYTES, input), terms }
    }

    pub fn has_input(&self) -> bool {
        !self.input.buffer().is_empty()
    }

    pub fn read_payload(&mut self, into: &mut [u8]) -> io::Result<()> {
        // What is not in the buffer already goes straight to its place.
        let buffered = into.len().min(self.input.buffer().len());
        let (first, rest) = into.split_at_mut(buffered);
        self.input.read_exact(first)?;
        self.input.get_mut().read_exact(rest)
    }

    /// Waits for one request, and takes with it those that have wholly arrived.
    pub fn next(&mut self, window: &mut Buffer) -> io::Result<Arrival> {
        // A client may be idle for ever between requests, though not in the middle of one.
        while let Err(error) = self.input.fill_buf() {
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                return Err(error);
            }
        }
        if !self.has_input() {
            return Ok(Arrival::End);
        }
        let Some(mut request) = Request::parse(&wire::receive(&mut self.input)?, self.terms)?
        else {
            return Ok(Arrival::End);
        };
        if request.window_bytes() > WINDOW_BYTES {
            return Ok(Arrival::Long(request));
        }
        let (mut batch, mut used) = (Vec::new(), 0);
        loop {
            let start = used;
            used += request.window_bytes();
            window.resize(used.max(window.len()));
            if request.command == Command::Write {
                self.read_payload(&mut window[start..][..request.payload_bytes])?;
            } else {
                self.skip(request.payload_bytes as u64)?;
            }
            batch.push(request);
            let has_room = |next: &Request| used + next.window_bytes() <= WINDOW_BYTES / 2;
            match self.peek().filter(|next| batch.len() < MAX_BATCH_REQUESTS && has_room(next)) {
                Some(next) => request = next,
                None => return Ok(Arrival::Batch(batch)),
            }
            self.input.consume(size_of::<RequestHeader>());
        }
    }

    /// The next request, if it is an ordinary one and all of it is in the buffer.
    fn peek(&self) -> Option<Request> {
        let (header, rest) = RequestHeader::read_from_prefix(self.input.buffer()).ok()?;
        Request::parse(&header, self.terms).ok()?.filter(|next| next.payload_bytes <= rest.len())
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        let is_whole =
            bytes == 0 || io::copy(&mut (&mut self.input).take(bytes), &mut io::sink())? == bytes;
        if is_whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
