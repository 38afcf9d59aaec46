//! Trees, datasets, files, snapshots, the intent log, scrub and check.

mod admin;
mod catalogue;
mod check;
mod commit;
mod damage;
mod dataset;
mod engine;
mod env;
mod error;
pub mod format;
mod fs;
mod intent;
mod operate;
mod prefetch;
mod reclaim;
mod report;
mod reserve;
mod scrub;
mod shared;
mod signals;
mod stream;
mod tree;
mod types;
mod workers;

pub use catalogue::{normalize_property, validate_pool_name};
pub use cenote_pool::Error as PoolError;
pub use check::check;
pub use engine::Engine;
pub use env::{Clock, Env, Limits};
pub use error::{Error, Result};
pub use format::dataset::VolumeShape;
pub use fs::{FileData, Filesystem};
pub use report::*;
pub use signals::Worker;
pub use types::*;
