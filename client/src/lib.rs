//! Reads files from a Cenote pool in batches, through memory shared with its daemon: no system
//! call for each file, no page cache, and deep device queues.
//!
//! ```no_run
//! let reader = cenote_client::Reader::open("/tank/data")?;
//! for image in reader.stream(["cat/1.jpg", "dog/7.jpg"])? {
//!     println!("{} bytes", image?.len());
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The daemon serves a path only if it is sure that the kernel would. The reader takes every other
//! path to the mount, so results and errors are those of `openat` and `pread`.

mod arena;
mod bytes;
mod connection;
#[cfg(feature = "daemon")]
pub mod daemon;
mod folder;
mod fork;
mod link;
mod memory;
mod queue;
mod reader;
mod request;
mod transfer;
pub mod wire;

pub use bytes::Bytes;
pub use link::Link;
pub use memory::Memory;
pub use reader::{Counts, Reader, Stream};
pub use request::Request;
