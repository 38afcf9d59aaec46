//! Why an export could not be set up or taken down.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message for people, which names the cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn missing_driver(driver: &str, module: &str) -> Self {
        Self(format!(
            "this kernel has no {driver} driver loaded; try `modprobe {module}`, or use \
             `cenote serve nbd`, which needs no driver"
        ))
    }
}

pub(crate) trait Explain<T> {
    /// Puts what was being attempted in front of the cause.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action}: {cause}")))
    }
}
