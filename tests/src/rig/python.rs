//! The Python that has the packages of `tests/python/requirements.txt`.

use std::path::PathBuf;

use super::{Rig, succeed, target_dir};

impl Rig {
    /// Runs `CENOTE_PYTHON`, or else the environment that `scripts/test` makes. Requires success.
    #[track_caller]
    pub fn python<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        let usual = target_dir().join("venv/bin/python");
        let python = std::env::var_os("CENOTE_PYTHON").map_or(usual, PathBuf::from);
        succeed(self.program(python).args(arguments))
    }
}
