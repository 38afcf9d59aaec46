//! Which sectors are in use, and which rows may be written.
//!
//! A sector is *free*, *live* in the state being committed, or *in limbo*: not to be reused, yet
//! not live. Limbo holds records written ahead of their commit, records freed but still reachable
//! from a protected root or a reader, and the space log itself, which is found by walking it and
//! so never has to describe its own sectors. A crash frees all of limbo except the log.
//!
//! Only wholly free rows are handed out, so parity that protects a committed record is never
//! rewritten by a new one.

mod allocator;
mod bitmap;
mod extents;
mod retire;
mod segment_space;

pub(crate) use allocator::{Allocator, Lane};
pub use retire::Pin;
pub(crate) use retire::Retired;
