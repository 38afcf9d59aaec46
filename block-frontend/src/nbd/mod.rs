//! An NBD server: fixed newstyle, with structured replies, `base:allocation` and TLS.
//!
//! `server` owns a listening socket and gives each client a thread, which runs the `handshake` and
//! then the `transmission`. Those two see only byte streams.

mod handshake;
mod replies;
mod requests;
mod server;
mod socket;
mod tls;
mod transmission;
mod wire;

use std::io::{self, Read, Write};

pub use server::{Limits, Server};
pub use socket::Endpoint;
pub use tls::{ClientName, Credentials};

use crate::disk::Disk;

/// Serves `disk` to one client on the calling thread, without TLS, until its input ends.
pub fn serve_stream(
    mut input: impl Read + Send,
    mut output: impl Write + Send,
    disk: &dyn Disk,
) -> io::Result<()> {
    let offers = || vec![handshake::Offer::of(0, disk)];
    let client_flags = handshake::greet(&mut input, &mut output)?;
    let Some(terms) = handshake::negotiate(&mut input, &mut output, client_flags, false, &offers)?
    else {
        return Ok(());
    };
    transmission::transmit(&mut input, &mut output, disk, &terms, 1, &())
}
