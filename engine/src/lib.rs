//! Trees, datasets, files, snapshots, the intent log, scrub and check.

mod env;
mod error;
mod report;
mod types;

pub use cenote_pool::Error as PoolError;
pub use env::{Clock, Env, Limits};
pub use error::{Error, Result};
pub use report::*;
pub use types::*;
