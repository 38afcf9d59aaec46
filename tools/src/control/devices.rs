//! The requests that change a pool's devices and steer its jobs.

use std::path::PathBuf;

use cenote_engine::JobKind;
use cenote_pool::Layout;
use serde::{Deserialize, Serialize};

pub use crate::devices::fresh::{Intake, Plan};

/// A member is named by its id and a group by its number. Paths are absolute. The reply is `()`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceRequest {
    Add(Plan),
    Attach { group: usize, path: PathBuf, intake: Intake },
    Detach { member: u64 },
    Replace { member: u64, path: PathBuf, intake: Intake },
    Offline { member: u64 },
    Online { path: PathBuf, expand: bool },
    Clear { member: Option<u64> },
    Remove { member: u64 },
    RemoveGroup { group: usize },
    Reshape { group: usize, layout: Layout, paths: Vec<PathBuf>, intake: Intake },
    Job(JobKind, JobAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobAction {
    /// Resumes the job if it is held up. Otherwise begins a scrub, a rebalance or a trim.
    Start,
    Pause,
    Resume,
    Cancel,
}
