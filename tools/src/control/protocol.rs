//! The messages. Each is one line of JSON; a reply is a [`Reply`] of the type its request names.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use cenote_engine::{Listing, Status};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::devices::DeviceRequest;
pub use super::invocation::Invocation;
use super::versions::VersionRequest;
pub use crate::properties::CacheSize;

/// Enough to name several hundred thousand snapshots.
pub const MAX_REQUEST_BYTES: u64 = 32 << 20;
pub const MAX_REPLY_BYTES: u64 = 2 << 30;

/// A daemon outlives an upgrade of the command. This way out needs only [`Request::Stop`], so
/// that request and its reply never change.
pub const OTHER_VERSION: &str =
    "if Cenote was upgraded, export the pool and import it again to start the new daemon";

pub type Reply<T> = Result<T, String>;

/// What a command sends: a [`Request`], or a reference to one.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call<R = Request> {
    pub invocation: Invocation,
    pub request: R,
}

/// The reply is `()` unless stated.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Replies with a [`PoolReport`].
    Status,
    /// Replies with a [`StatsReport`].
    Stats,
    /// Replies with a `Vec<Damage>`.
    Damage,
    /// Replies with a `Vec<MountReport>`.
    Mounts,
    /// Replies with a `Vec<DatasetInfo>`: `root`, then what is wanted below it.
    Datasets {
        root: String,
        listing: Listing,
    },
    Sync,
    /// Replies with a `Vec<HistoryEntry>`.
    History,
    Device(DeviceRequest),
    SetCacheSize(CacheSize),
    SetAutotrim(bool),
    Create {
        name: String,
        parents: bool,
        settings: Vec<(String, String)>,
    },
    Snapshot {
        names: Vec<String>,
    },
    Destroy {
        names: Vec<String>,
        force: bool,
    },
    /// A value of `None` inherits.
    Set {
        name: String,
        changes: Vec<(String, Option<String>)>,
    },
    Mount {
        name: String,
        at: Option<PathBuf>,
    },
    /// Replies with a message for each filesystem that it could not mount.
    MountAll,
    Unmount {
        at: PathBuf,
        force: bool,
    },
    /// The connection then carries [more](super::ingest).
    Ingest {
        name: String,
    },
    Version(VersionRequest),
    Volume(super::volumes::VolumeRequest),
    /// Replies with any warnings, and then the daemon exits.
    Stop {
        destroy: bool,
        force: bool,
    },
}

impl Request {
    /// Whether its command belongs in the pool's history.
    pub fn changes_pool(&self) -> bool {
        match self {
            Self::Status | Self::Damage | Self::Mounts | Self::Datasets { .. } => false,
            Self::Sync | Self::Mount { .. } | Self::MountAll | Self::Unmount { .. } => false,
            Self::History | Self::Stats => false,
            Self::Device(_) | Self::SetCacheSize(_) | Self::SetAutotrim(_) => true,
            Self::Stop { .. } => true,
            Self::Create { .. } | Self::Destroy { .. } => true,
            Self::Volume(request) => *request != super::volumes::VolumeRequest::List,
            Self::Snapshot { .. } | Self::Set { .. } => true,
            Self::Ingest { .. } => false,
            Self::Version(request) => request.changes_pool(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolReport {
    pub status: Status,
    pub pid: u32,
    pub backend: String,
    /// The daemon's log file, unless it runs in the foreground.
    pub log: Option<String>,
    pub cache_size: CacheSize,
    pub autotrim: bool,
    /// The time that the devices' counters cover.
    pub uptime: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MountReport {
    pub dataset: String,
    pub path: PathBuf,
    /// Where `path` leads, which differs for an ordinary user's inner mounts.
    pub real_path: PathBuf,
    /// How many the kernel has sent since it was mounted.
    pub requests: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StatsReport {
    pub cache: cenote_pool::CacheStats,
    pub tier: cenote_pool::TierStats,
    /// For each present mount, its dataset and path.
    pub requests: Vec<(String, PathBuf, Vec<cenote_fuse::Requests>)>,
}

pub fn send(mut peer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    peer.write_all(&line)
}

/// Reads the only message that `peer` will send, holding at most `limit_bytes` of it.
pub fn receive<T: DeserializeOwned>(peer: impl Read, limit_bytes: u64) -> io::Result<T> {
    receive_next(&mut BufReader::new(peer.take(limit_bytes)), limit_bytes)
}

pub fn receive_next<T: DeserializeOwned>(
    peer: &mut impl BufRead,
    limit_bytes: u64,
) -> io::Result<T> {
    let mut line = Vec::new();
    peer.take(limit_bytes).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") {
        serde_json::from_slice(&line).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    } else if line.len() as u64 == limit_bytes {
        Err(io::Error::new(ErrorKind::InvalidData, "the message is too long"))
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_can_stop_a_daemon() {
        let line = r#"{"invocation":{"id":1,"line":""},"request":{"Stop":{"destroy":false,"force":true}}}"#;
        let call: Call = serde_json::from_str(line).unwrap();
        assert_eq!(call.request, Request::Stop { destroy: false, force: true });
        assert_eq!(serde_json::to_string(&call).unwrap(), line);
    }

    #[test]
    fn only_a_whole_message_within_the_limit_arrives() {
        let request = Request::Snapshot { names: vec!["tank@a\nb".to_owned()] };
        let mut wire = Vec::new();
        send(&mut wire, &request).unwrap();
        assert_eq!(receive::<Request>(&wire[..], wire.len() as u64).unwrap(), request);
        let cut = receive::<Request>(&wire[..wire.len() - 1], MAX_REQUEST_BYTES);
        assert_eq!(cut.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        let endless = receive::<Request>(io::repeat(b' '), 4096);
        assert_eq!(endless.unwrap_err().to_string(), "the message is too long");
    }
}
