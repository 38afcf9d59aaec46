//! What the engine must do, written as plainly as possible: filesystems in memory, and the states
//! that a crash may leave. It shares no code with the engine.

mod changes;
mod command_refusals;
mod commands;
mod content;
mod copies;
mod datasets;
mod differences;
mod digests;
mod listing;
mod operation;
mod refusals;
mod replication;
mod tree;

pub use commands::Command;
pub use content::Content;
pub use copies::RangeCopy;
pub use datasets::{Dataset, Model, filesystem_of, is_within};
pub use listing::{Observed, Row, Rows};
pub use operation::{Bytes, Entry, Operation, Template};
pub use replication::{Origin, Parcel};
pub use tree::{Node, Tree};
