//! What to read.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// A path converts into a request for the whole file.
#[derive(Clone, Debug)]
pub struct Request {
    /// Relative to the reader's folder, or absolute.
    pub path: PathBuf,
    /// It may reach past the end of the file.
    pub bytes: Range<u64>,
}

impl Request {
    pub fn range(path: impl Into<PathBuf>, offset: u64, len: u64) -> Self {
        Self { path: path.into(), bytes: offset..offset.saturating_add(len) }
    }
}

impl<P: AsRef<Path>> From<P> for Request {
    fn from(path: P) -> Self {
        Self::range(path.as_ref(), 0, u64::MAX)
    }
}
