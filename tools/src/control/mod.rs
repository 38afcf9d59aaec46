//! How a command reaches a pool's daemon: one request and one reply on a private Unix socket.

mod client;
pub mod devices;
pub mod ingest;
mod invocation;
pub(crate) mod known;
pub mod protocol;
mod run_dir;
mod transfer;
pub mod versions;
pub mod volumes;

pub(crate) use client::Client;
pub(crate) use run_dir::RunDir;
pub(crate) use transfer::{Direction, Transfer};
