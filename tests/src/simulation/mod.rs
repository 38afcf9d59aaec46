//! Seeded runs of the whole engine against the model, on disks that lose power and misbehave.
//!
//! A run is a series of *lives*. Each does random work, ends in a crash, and is followed by a
//! recovery that must find a state the model allows and a clean `check`. A broken promise is a
//! panic; [`simulate`] turns it into a [`Failure`] that names the seed.

mod administer;
mod choose_command;
mod devices;
mod generate;
mod hazards;
mod headers;
mod observe;
mod plan;
mod queries;
mod recovery;
mod run;
mod script;
mod sweep;
mod transfers;
mod twin;

pub use devices::DeviceRun;
pub use generate::Generator;
pub use headers::{Area, Headers};
pub use observe::{frames, perform, read_pool, read_rows, read_tree};
pub use plan::{Plan, Theme};
pub use recovery::{assert_empty, assert_sound};
pub use run::Run;
pub use sweep::{Failure, Summary, simulate, simulate_devices, sweep};
