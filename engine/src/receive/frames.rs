//! Reads a stream's frames, and never past its end.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use cenote_pool::Error as PoolError;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::error::{Error, Result};
use crate::format::stream::{Chain, FRAME_START_BYTES, FrameKind, FrameStart, MAGIC, Preamble};

pub struct Frames<'a> {
    input: &'a mut dyn Read,
    chain: Chain,
    /// Only grows, so that it is zeroed once.
    buffer: Vec<u8>,
    position: u64,
}

pub fn bad_stream(reason: impl Into<String>) -> Error {
    Error::BadStream(reason.into())
}

/// For what passed its checksum, and still cannot be used.
pub fn malformed(error: PoolError) -> Error {
    match error {
        PoolError::Malformed(what) => bad_stream(format!("it has a malformed {what}")),
        other => other.into(),
    }
}

fn fill(input: &mut dyn Read, into: &mut [u8]) -> Result<()> {
    input.read_exact(into).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => bad_stream("it ends early (incomplete stream)"),
        _ => bad_stream(format!("failed to read from stream: {error}")),
    })
}

impl<'a> Frames<'a> {
    pub fn open(input: &'a mut dyn Read) -> Result<Self> {
        let mut preamble = Preamble::new_zeroed();
        fill(input, preamble.as_mut_bytes())?;
        if preamble.magic != MAGIC {
            return Err(bad_stream(
                "bad magic number; only what 'cenote send' wrote can be received",
            ));
        } else if preamble.as_bytes() != Preamble::CURRENT.as_bytes() {
            return Err(bad_stream(format!(
                "it has version {} and features {:#x}, which this release cannot read; upgrade Cenote",
                preamble.version,
                preamble.features.get()
            )));
        }
        let (buffer, position) = (vec![0; FRAME_START_BYTES], size_of::<Preamble>() as u64);
        Ok(Self { input, chain: Chain::default(), buffer, position })
    }

    pub fn next(&mut self) -> Result<(FrameKind, Cow<'_, [u8]>)> {
        let position = self.position;
        let explain = |error| match error {
            PoolError::Damaged => {
                bad_stream(format!("checksum mismatch in the frame at byte {position}"))
            }
            other => malformed(other),
        };
        fill(self.input, &mut self.buffer[..FRAME_START_BYTES])?;
        let (start, _) = FrameStart::ref_from_prefix(&self.buffer).expect("the buffer holds one");
        let len = start.frame_bytes().map_err(explain)?;
        self.buffer.resize(self.buffer.len().max(len), 0);
        fill(self.input, &mut self.buffer[FRAME_START_BYTES..len])?;
        self.position += len as u64;
        self.chain.open(&self.buffer[..len]).map_err(explain)
    }
}
