//! `scripts/cenote-gluster` on three nodes and a client, each in namespaces of its own. It needs
//! root, `/dev/fuse` and GlusterFS.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod failures;
mod lab;
mod setting_up;
mod snapshots;
