//! The Python that has the packages of `tests/python/requirements.txt`.

use std::path::PathBuf;

use super::{Rig, source, succeed, target_dir};

impl Rig {
    /// Runs `CENOTE_PYTHON`, or else the environment that `scripts/test` makes. Requires success.
    #[track_caller]
    pub fn python<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        let usual = target_dir().join("venv/bin/python");
        let python = std::env::var_os("CENOTE_PYTHON").map_or(usual, PathBuf::from);
        succeed(self.program(python).args(arguments))
    }

    /// Runs the script of this name in `tests/python`.
    #[track_caller]
    pub fn python_script(&self, name: &str, arguments: &[&str]) -> String {
        let script = source(&format!("tests/python/{name}.py"));
        self.python([&*script.to_string_lossy()].into_iter().chain(arguments.iter().copied()))
    }

    /// Fetches a small model into a Hugging Face cache, and returns the path of its weights.
    #[track_caller]
    pub fn download_weights(&self, cache: &str) -> String {
        self.python_script("models", &["download", cache])
    }
}
