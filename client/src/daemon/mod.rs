//! The daemon's end of the ring.
//!
//! Nothing that a client writes is trusted, and the daemon never waits for a client while it holds
//! anything but that client's own threads.

mod admission;
mod session;

pub use admission::{Applicant, invite};
pub use session::{Scratch, Session, Source};
