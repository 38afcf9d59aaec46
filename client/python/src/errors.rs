//! Errors as Python's own file calls raise them.

use std::io::{self, ErrorKind};
use std::path::Path;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// Has `errno`, `strerror` and `filename`, and is of the subclass for its `errno`.
pub fn os_error(py: Python<'_>, error: io::Error, path: &Path) -> PyErr {
    if error.get_ref().is_some_and(|cause| cause.is::<PyErr>()) {
        return error.into();
    }
    let build = || -> PyResult<_> {
        let (errno, text) = match error.raw_os_error() {
            Some(errno) => (errno, py.import("os")?.call_method1("strerror", (errno,))?.extract()?),
            None => {
                let is_elsewhere = error.kind() == ErrorKind::Unsupported;
                let name = if is_elsewhere { "ENOTSUP" } else { "ECONNREFUSED" };
                (py.import("errno")?.getattr(name)?.extract()?, error.to_string())
            }
        };
        py.get_type::<PyOSError>().call1((errno, text, path.as_os_str()))
    };
    build().map_or_else(|failure| failure, PyErr::from_value)
}
