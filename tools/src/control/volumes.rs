//! The messages about volumes.

use std::net::SocketAddr;
use std::path::PathBuf;

use cenote_engine::NewVolume;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeRequest {
    Create {
        name: String,
        new: NewVolume,
        parents: bool,
        settings: Vec<(String, String)>,
    },
    /// Replies with a `Vec<ExportReport>`.
    List,
    /// Replies with an [`ExportReport`].
    Serve {
        name: String,
        export: Export,
    },
    Unserve {
        name: String,
        force: bool,
    },
}

/// One way in which a volume is served. The pool stores a list of these with the volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Export {
    Nbd {
        place: Place,
        tls_dir: Option<PathBuf>,
        allow: Vec<String>,
    },
    /// The number of the device that it had last.
    Ublk {
        number: Option<u32>,
    },
    Nvme {
        transport: Transport,
        address: SocketAddr,
        allow: Vec<String>,
    },
}

impl Export {
    /// An NVMe export takes any free device number, so it waits for those that have their own.
    pub fn starts_last(&self) -> bool {
        matches!(self, Self::Nvme { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Socket(PathBuf),
    Tcp(SocketAddr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Tcp,
    Rdma,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExportReport {
    pub volume: String,
    pub export: Export,
    /// What a client opens: a URI, a device or an NQN. `None` if it is stored and not running.
    pub target: Option<String>,
}
