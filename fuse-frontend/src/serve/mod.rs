//! Answers the kernel's requests: translate, call the engine, reply.

mod contents;
mod convert;
mod covers;
mod crew;
mod direct;
mod fences;
mod handshake;
mod lane;
mod listing;
mod lookups;
mod outside;
mod push;
mod replies;
mod requests;
mod served;
mod signposts;
mod tally;
mod zero_pages;

pub use fences::{Fenced, Fences};
pub use outside::Outside;
pub use requests::Server;
pub use served::Served;
pub use tally::Requests;
