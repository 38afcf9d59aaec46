//! Everything that people read and type.

mod escape;
mod progress;
pub mod size;
mod table;
pub mod time;

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
pub use escape::escape;
pub use progress::Progress;
pub use table::{Align, Table};

/// The failures that are more than a message and exit code 1.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    Usage(String),
    /// All that there is to say has been printed.
    #[error("")]
    Quietly(u8),
}

impl Exit {
    pub fn code(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::Quietly(code) => *code,
        }
    }
}

/// Writes to the standard output. A reader that has left, as `head` does, is not a failure.
pub fn print(text: &str) -> Result<()> {
    print_while_read(text).map(drop)
}

/// Also says whether the reader is still there.
pub fn print_while_read(text: &str) -> Result<bool> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

/// Writes one line to the standard error.
pub fn warn(line: &str) {
    // There is nowhere left to report a failure.
    let _ = writeln!(std::io::stderr(), "{}", escape(line));
}

pub fn report(error: &anyhow::Error) {
    if !matches!(error.downcast_ref(), Some(Exit::Quietly(_))) {
        warn(&format!("{error:#}"));
    }
}

/// Tries every item, reports each failure, and fails if any did.
pub fn try_each<T>(
    items: impl IntoIterator<Item = T>,
    action: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let failures = items.into_iter().map(action).filter_map(Result::err).inspect(report).count();
    if failures == 0 { Ok(()) } else { Err(Exit::Quietly(1).into()) }
}
