//! The command at the other end of a connection. Every change passes here on its way to being
//! acknowledged, so this is where it enters the pool's history.

use std::ops::Deref;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use serde::Serialize;

use super::history::History;
use crate::control::protocol::{self, Invocation, Reply};

pub(super) struct Caller<'a> {
    pub stream: &'a UnixStream,
    pub history: &'a History,
    pub uid: u32,
    /// Present if the request is one that changes the pool.
    pub change: Option<Invocation>,
}

impl Caller<'_> {
    pub fn record(&self) {
        self.change.iter().for_each(|change| self.history.record(change, self.uid));
    }
}

impl Deref for Caller<'_> {
    type Target = UnixStream;

    fn deref(&self) -> &UnixStream {
        self.stream
    }
}

/// Sends the outcome of the whole request.
pub(super) fn reply<T: Serialize>(caller: &Caller<'_>, outcome: Result<T>) {
    match (&outcome, &caller.change) {
        (Ok(_), _) => caller.record(),
        (Err(error), Some(change)) => {
            tracing::info!(command = change.line, error = format!("{error:#}"), "not carried out");
        }
        (Err(_), None) => {}
    }
    send(caller, outcome);
}

pub(super) fn send<T: Serialize>(stream: &UnixStream, outcome: Result<T>) {
    let reply: Reply<T> = outcome.map_err(|error| format!("{error:#}"));
    if let Err(error) = protocol::send(stream, &reply) {
        tracing::debug!(%error, "the command left before its reply");
    }
}
