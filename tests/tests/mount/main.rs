//! The suites that run the `cenote` binary on real mounts. They need root and `/dev/fuse`.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod bad_input;
mod caches;
mod client;
mod commands;
mod daemon;
mod damage;
mod devices;
mod durability;
mod footprint;
mod full_pool;
mod golden;
mod kills;
mod main_job;
mod mount_table;
mod posix;
mod programs;
mod pushing;
mod round_trips;
mod sandbox;
mod shipping;
mod versions;
mod volumes;
