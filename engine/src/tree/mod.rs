//! A copy-on-write B+tree of immutable nodes, loaded on demand.
//!
//! A tree is never edited in memory. Changes gather elsewhere, and a commit merges them in, in key
//! order and in one pass, writing each new node once.

mod ahead;
mod build;
mod compare;
mod merge;
mod search;
mod source;
#[cfg(test)]
mod tests;
mod walk;

pub use ahead::ReadAhead;
pub use build::{Edit, NodeSink};
pub use compare::{Comparison, Item, Step};
pub use merge::{Dropped, Edits, merge};
pub use search::{first_in, leaf_for, scan, siblings};
pub use source::{Cached, NodeSource, Place, Uncached, read_nodes};
pub use walk::{Visit, Walk};
