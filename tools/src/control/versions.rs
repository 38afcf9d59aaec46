//! The requests that branch, compare and copy versions of datasets.

use cenote_engine::{ReceiveOptions, SendOptions, SendPart};
use serde::{Deserialize, Serialize};

/// The reply is `()` unless stated.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionRequest {
    Clone {
        snapshot: String,
        name: String,
        parents: bool,
        settings: Vec<(String, String)>,
    },
    Promote {
        name: String,
    },
    Rename(Rename),
    Rollback {
        snapshot: String,
        reach: Reach,
        force: bool,
    },
    Hold {
        tag: String,
        snapshots: Vec<String>,
    },
    Release {
        tag: String,
        snapshots: Vec<String>,
    },
    Bookmark {
        source: String,
        name: String,
    },
    /// Replies with a `Vec<DatasetInfo>`: the snapshot, and those of its name in descendants.
    Namesakes {
        snapshot: String,
    },
    /// Replies with a [`DestroyPlan`]. A snapshot's name may be a list of names and ranges.
    PlanDestroy {
        target: String,
        reach: Reach,
        defer: bool,
        estimate: bool,
    },
    DestroyDeferred {
        snapshots: Vec<String>,
    },
    /// Replies with a `Vec<Difference>`.
    Diff {
        from: String,
        to: String,
    },
    /// Replies with a `[u8; 32]`.
    Fingerprint {
        name: String,
    },
    /// Replies with [`Event`]s; a dry run, with only the first.
    Send {
        source: Source,
        estimate: bool,
        dry_run: bool,
    },
    /// Replies with [`Event`]s.
    Receive(Receive),
    AbortReceive {
        target: String,
    },
}

impl VersionRequest {
    pub fn changes_pool(&self) -> bool {
        !matches!(
            self,
            Self::Namesakes { .. }
                | Self::PlanDestroy { .. }
                | Self::Diff { .. }
                | Self::Fingerprint { .. }
                | Self::Send { .. }
        )
    }
}

/// How much a `destroy` or a `rollback` may take along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Nothing,
    /// `-r`: what lies below the dataset or, for a rollback, after the snapshot.
    Following,
    /// `-R`: that, and its clones.
    Clones,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
    pub recursive: bool,
    pub parents: bool,
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DestroyPlan {
    pub names: Vec<String>,
    pub freed_bytes: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Snapshot(String, SendOptions),
    Token(String),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receive {
    pub target: String,
    pub options: ReceiveOptions,
    pub mount: bool,
    pub force_unmount: bool,
}

/// The replies of a transfer, in this order. An error takes the place of any, and is the last.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The command now passes the stream's descriptor. Has the estimate, if wanted.
    Ready(Vec<SendPart>),
    Moved {
        bytes: u64,
        snapshot: Option<String>,
    },
    Done {
        bytes: u64,
        received: Vec<String>,
    },
}
