//! The engine on simulated disks. `docs/contributing.md` says how to run more of each suite.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod bench;
mod cache;
mod costs;
mod crashes;
mod damage;
mod devices;
mod full_pool;
mod heap;
mod history;
mod log_devices;
mod mounted;
mod nbd;
mod prefetch;
mod races;
mod roots;
mod seeded;
mod tier;
mod versions;
mod volumes;
