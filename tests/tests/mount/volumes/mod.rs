//! Volumes, served by the real daemon to real clients.

mod bad_clients;
mod commands;
mod guest;
mod kills;
mod programs;
mod tls;

use cenote_tests::nbd::Client;
use cenote_tests::rig::{Rig, Shape};

/// Relative to the rig's folder, which keeps the socket's address short.
const URI: &str = "nbd+unix:///?socket=nbd.sock";

/// A mirror with the sparse volume `tank/vol`, served at `nbd.sock`.
fn served(size: &str) -> Rig {
    let mut rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.set_env("URI", URI);
    rig.run(&format!("create -sV {size} tank/vol"));
    rig.run("serve nbd --socket nbd.sock tank/vol");
    rig
}

fn client(rig: &Rig) -> Client {
    Client::open(&rig.path("nbd.sock"))
}
