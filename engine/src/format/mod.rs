//! Everything the engine stores, byte for byte. `docs/format.md` describes it.
//!
//! Decoders accept any bytes: they return an error rather than panic, and allocate in
//! proportion to their input.

pub mod catalogue;
pub mod dataset;
pub mod history;
pub mod inode;
pub mod items;
pub mod key;
pub mod log;
pub mod node;
pub mod notes;
pub mod stream;
mod time;
