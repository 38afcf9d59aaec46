//! An NBD client that can misbehave. It shares nothing with the server, not even its numbers.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub const READ: u16 = 0;
pub const WRITE: u16 = 1;
pub const DISCONNECT: u16 = 2;
pub const FLUSH: u16 = 3;
pub const TRIM: u16 = 4;
pub const WRITE_ZEROES: u16 = 6;
pub const BLOCK_STATUS: u16 = 7;
pub const FUA: u16 = 1;
pub const EPERM: u32 = 1;
pub const EIO: u32 = 5;
pub const EINVAL: u32 = 22;
pub const ENOSPC: u32 = 28;

pub const OPTION_GO: u32 = 7;
pub const OPTION_STRUCTURED: u32 = 8;
/// Fixed newstyle, without padding.
pub const CLIENT_FLAGS: [u8; 4] = [0, 0, 0, 3];
pub const ACK: u32 = 1;
const HANG: Duration = Duration::from_secs(300);

/// A length, then the bytes.
pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn option(number: u32, data: &[u8]) -> Vec<u8> {
    [&b"IHAVEOPT"[..], &number.to_be_bytes(), &counted(data)].concat()
}

pub fn go(name: &str) -> Vec<u8> {
    option(OPTION_GO, &[counted(name.as_bytes()), vec![0, 0]].concat())
}

/// Its cookie is its offset.
pub fn request(command: u16, flags: u16, offset: u64, len: u32) -> Vec<u8> {
    let (kind, offset) = ([flags.to_be_bytes(), command.to_be_bytes()], offset.to_be_bytes());
    [&0x2560_9513_u32.to_be_bytes(), kind.as_flattened(), &offset, &offset, &len.to_be_bytes()]
        .concat()
}

pub fn write_request(flags: u16, offset: u64, data: &[u8]) -> Vec<u8> {
    [&request(WRITE, flags, offset, data.len() as u32), data].concat()
}

/// A request's data, or the error that the server gave.
pub type Answer = Result<Vec<u8>, u32>;

pub struct Client(UnixStream);

impl Client {
    /// Stops after the greeting.
    pub fn greeted(socket: &Path) -> io::Result<Self> {
        let mut client = Self(crate::rig::connect(socket)?);
        client.0.set_read_timeout(Some(HANG))?;
        assert_eq!(client.take(18)?, b"NBDMAGICIHAVEOPT\0\x03");
        client.send(&CLIENT_FLAGS).map(|()| client)
    }

    /// Opens the default export, with simple replies.
    #[track_caller]
    pub fn open(socket: &Path) -> Self {
        let mut client = Self::greeted(socket).expect("the server greets");
        assert_eq!(client.negotiate(&go("")), ACK);
        client
    }

    /// Sends an option, and returns the kind of its last reply.
    #[track_caller]
    pub fn negotiate(&mut self, option: &[u8]) -> u32 {
        self.send(option).expect("the server takes options");
        loop {
            let header = self.take(20).expect("an option has a reply");
            self.take(number(&header[16..]) as usize).expect("a reply is whole");
            let kind = number(&header[12..16]) as u32;
            if kind == ACK || kind >> 31 == 1 {
                return kind;
            }
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub fn take(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The next simple reply and its cookie, given how much data a success carries.
    pub fn reply(&mut self, data_bytes: usize) -> io::Result<(u64, Answer)> {
        let header = self.take(16)?;
        assert_eq!(number(&header[..4]), 0x6744_6698, "the stream is out of step");
        let error = number(&header[4..8]) as u32;
        Ok((number(&header[8..]), if error == 0 { Ok(self.take(data_bytes)?) } else { Err(error) }))
    }

    /// For a request whose reply has no data.
    pub fn try_ask(&mut self, request: &[u8]) -> io::Result<Result<(), u32>> {
        self.send(request)?;
        Ok(self.reply(0)?.1.map(drop))
    }

    #[track_caller]
    pub fn ask(&mut self, request: &[u8]) -> Result<(), u32> {
        self.try_ask(request).expect("the server replies")
    }

    #[track_caller]
    pub fn write(&mut self, offset: u64, data: &[u8]) -> Result<(), u32> {
        self.ask(&write_request(0, offset, data))
    }

    #[track_caller]
    pub fn read(&mut self, offset: u64, len: usize) -> Answer {
        self.send(&request(READ, 0, offset, len as u32)).expect("the server takes requests");
        self.reply(len).expect("the server replies").1
    }

    /// Waits for the server to close the connection, without reading what it has sent.
    #[track_caller]
    pub fn await_close(&self) {
        use rustix::event::{PollFd, PollFlags, poll};
        let timeout = HANG.try_into().expect("it is in range");
        let events = poll(&mut [PollFd::new(&self.0, PollFlags::RDHUP)], Some(&timeout));
        assert_eq!(events, Ok(1), "the connection stays open");
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
