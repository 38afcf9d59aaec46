//! What follows [`Request::Ingest`] on its connection.
//!
//! The command reads the source, so that happens with its user's permissions, and no source can
//! hold up the daemon. It sends a list of [`Step`]s as one message, then their content as it is.
//! The reply has an [`Outcome`] for each, or is an error if nothing more can be written.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use cenote_engine::{Description, ObjectId};
use serde::{Deserialize, Serialize};

use super::Client;
use super::protocol::{self, Request};
use crate::names;

/// The most content that one message may carry.
pub const MAX_CONTENT_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Name {
    pub directory: ObjectId,
    pub name: Vec<u8>,
}

/// A hash of all that tells a file from an outdated copy of it, short of its content. Unlike the
/// extended attributes in it, it is small whatever the file.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Likeness([u8; 32]);

impl Likeness {
    pub fn of(file: Description, size: u64) -> Self {
        let Description { kind, permissions, owner, device, accessed: _, modified, mut xattrs } =
            file;
        xattrs.sort();
        let mut hasher = blake3::Hasher::new();
        let traits = (kind, permissions, owner, device, modified, xattrs, size);
        serde_json::to_writer(&mut hasher, &traits).expect("hashing does not fail");
        Self(hasher.finalize().into())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// Finds the file, if it has this likeness.
    Compare(Name, Likeness),
    /// Makes a whole file, with this many bytes of content.
    Place(Name, Description, usize),
    /// Makes a file of this size for a directory, with no name. It lasts as long as the connection.
    Draft(ObjectId, Description, u64),
    Write {
        file: ObjectId,
        offset: u64,
        len: usize,
    },
    Describe(ObjectId, Description),
    Link(Name, ObjectId),
    /// Makes all that went before durable.
    Commit,
}

impl Step {
    pub fn content_bytes(&self) -> usize {
        match *self {
            Self::Place(.., len) | Self::Write { len, .. } => len,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Found {
    pub id: ObjectId,
    pub is_new: bool,
}

pub type Outcome = Result<Option<Found>, String>;

/// A command's end of one connection.
pub(crate) struct Channel<'a> {
    client: &'a Client,
    pool: &'a str,
    stream: BufReader<UnixStream>,
}

impl<'a> Channel<'a> {
    pub fn open(client: &'a Client, dataset: &'a str) -> Result<Self> {
        let (pool, stream) = (names::pool(dataset), client.connect_about(dataset)?);
        // A whole message then fits, where the system allows it, and is sent without a wait.
        rustix::net::sockopt::set_socket_send_buffer_size(&stream, MAX_CONTENT_BYTES)?;
        client.call(pool, &stream, &Request::Ingest { name: dataset.to_owned() })?;
        let mut channel = Self { client, pool, stream: BufReader::new(stream) };
        channel.receive(0).map(|_| channel)
    }

    pub fn send(&mut self, steps: &[Step], content: &[u8]) -> Result<()> {
        let mut stream = self.stream.get_ref();
        (protocol::send(stream, &steps).and_then(|()| stream.write_all(content)))
            .map_err(|error| self.client.explain(self.pool, error))
    }

    pub fn receive(&mut self, steps: usize) -> Result<Vec<Outcome>> {
        let outcomes: Vec<_> = self.client.next_reply(self.pool, &mut self.stream)?;
        ensure!(outcomes.len() == steps, "the daemon answered out of turn");
        Ok(outcomes)
    }

    pub fn exchange(&mut self, steps: &[Step], content: &[u8]) -> Result<Vec<Outcome>> {
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        self.send(steps, content)?;
        self.receive(steps.len())
    }
}
