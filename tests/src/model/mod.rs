//! What the engine must do, written as plainly as possible: filesystems in memory, and the states
//! that a crash may leave. It shares no code with the engine.

mod changes;
mod content;
mod datasets;
mod operation;
mod refusals;
mod tree;

pub use content::Content;
pub use datasets::{Command, Dataset, Model};
pub use operation::{Bytes, Entry, Operation, Template};
pub use tree::{Node, Tree};
