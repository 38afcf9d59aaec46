//! Which sectors are in use, and which rows may be written.
//!
//! A sector is *free*, *live* in the state being committed, or *in limbo*: not to be reused, yet
//! not live. Limbo holds records written ahead of their commit, records freed but still reachable
//! from a protected root or a reader, copies that a move has made, and the space and forwarding
//! logs, which are found by walking them. A crash frees all of limbo except those logs.
//!
//! Only wholly free rows are handed out, so parity that protects a committed record is never
//! rewritten by a new one.

mod allocator;
mod discards;
mod extents;
mod ledger;
mod retire;
mod sectors;
mod segment_space;
mod victims;

pub(crate) use allocator::{Allocator, Lane};
pub(crate) use discards::Discard;
pub use discards::Discards;
pub(crate) use ledger::Room;
pub use retire::Pin;
pub(crate) use retire::Retired;
pub(crate) use segment_space::Tenancy;
pub(crate) use victims::{Candidate, Copied};
pub use victims::{Goal, Obstacle};
