//! Serves a dataset as a FUSE mount.
//!
//! `attach` puts a connection in the mount table and takes it out again; `serve` answers its
//! requests. Speed comes from requests that are never made: the kernel opens and closes files by
//! itself, holds the locks, checks permissions, and keeps names, attributes and pages for as long
//! as it likes. That is sound because every change to a mounted dataset goes through its mount,
//! or is reported to it.

mod attach;
mod error;
mod mount;
mod serve;
mod stored_hash;

pub use attach::{can_nest, check_available, clear_dead, isolated, mounted_datasets};
pub use error::MountError;
pub use mount::Mount;
pub use serve::{Fenced, Fences, Outside, Requests};
pub use stored_hash::StoredHashes;
