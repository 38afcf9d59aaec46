//! A simulated machine: disks that lose power and misbehave, a clock and entropy. Everything
//! follows from a seed, so a single-threaded run replays exactly.

mod counters;
mod device;
mod disks;
mod env;
mod faults;
mod image;

pub use counters::{Count, Counters};
pub use disks::{Access, Disks, Io, Verdict};
pub use env::{SeededEntropy, SimClock, seeded_env};
pub use faults::{Fault, Rot};
