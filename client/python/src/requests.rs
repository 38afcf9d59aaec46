//! Turns what a Python iterable yields into requests.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cenote_client::Request;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyString, PyTuple};

/// Takes what `open` takes, but for a descriptor.
pub fn path_of(path: &Bound<'_, PyAny>) -> PyResult<PathBuf> {
    if path.is_instance_of::<PyString>() {
        Ok(path.extract::<OsString>()?.into())
    } else if let Ok(bytes) = path.cast::<PyBytes>() {
        Ok(OsStr::from_bytes(bytes.as_bytes()).into())
    } else {
        path_of(&path.py().import("os")?.call_method1("fspath", (path,))?)
    }
}

fn request_of(item: &Bound<'_, PyAny>) -> PyResult<Request> {
    if !item.is_instance_of::<PyTuple>() {
        return Ok(Request::range(path_of(item)?, 0, u64::MAX));
    }
    let (path, offset, len): (Bound<'_, PyAny>, u64, u64) = item.extract()?;
    Ok(Request::range(path_of(&path)?, offset, len))
}

/// It ends at the iterable's first exception, which it keeps for after the results before it.
#[derive(Clone)]
pub struct Requests(Arc<(Py<PyIterator>, Mutex<Option<PyErr>>)>);

impl Requests {
    pub fn new(iterable: &Bound<'_, PyAny>) -> PyResult<Self> {
        if iterable.is_instance_of::<PyString>() || iterable.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("expected several paths; for one, use read()"));
        }
        Ok(Self(Arc::new((iterable.try_iter()?.unbind(), Mutex::default()))))
    }

    pub fn take_failure(&self) -> Option<PyErr> {
        self.0.1.lock().ok()?.take()
    }
}

impl Iterator for Requests {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        Python::attach(|py| {
            let (items, failure) = &*self.0;
            match items.bind(py).clone().next()?.and_then(|item| request_of(&item)) {
                Ok(request) => Some(request),
                Err(error) => {
                    *failure.lock().ok()? = Some(error);
                    None
                }
            }
        })
    }
}
