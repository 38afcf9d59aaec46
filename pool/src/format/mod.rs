//! Everything the pool stores, byte for byte. `docs/format.md` describes it.
//!
//! Decoders accept any bytes: they return an error rather than panic, and allocate in
//! proportion to their input.

mod cursor;
pub mod forward;
pub mod frame;
pub mod label;
pub mod link;
pub mod member;
pub mod pointer;
pub mod region;
pub mod root;
pub mod space;
pub mod table;

pub use cursor::{Cursor, put_sized};
