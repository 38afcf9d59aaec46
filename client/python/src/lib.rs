//! The native part of the Python package. `cenote.Reader` wraps it, and documents it.

mod buffers;
mod errors;
mod requests;

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use buffers::{Content, Writable};
use errors::os_error;
use requests::{Requests, path_of};

#[pyclass(frozen, module = "cenote._native")]
struct Reader(cenote_client::Reader);

#[pymethods]
impl Reader {
    #[new]
    fn new(py: Python<'_>, folder: &Bound<'_, PyAny>) -> PyResult<Self> {
        let folder = path_of(folder)?;
        let opened = py.detach(|| cenote_client::Reader::open(&folder));
        let reader = opened.map_err(|error| os_error(py, error, &folder))?;
        Ok(Self(reader.with_signal_check(|| Ok(Python::attach(|py| py.check_signals())?))))
    }

    #[getter]
    fn folder(&self) -> &std::ffi::OsStr {
        self.0.folder().as_os_str()
    }

    #[getter]
    fn dataset(&self) -> &str {
        self.0.dataset()
    }

    fn counts(&self) -> (u64, u64) {
        let counts = self.0.counts();
        (counts.direct, counts.through_mount)
    }

    fn stream(&self, py: Python<'_>, requests: &Bound<'_, PyAny>) -> PyResult<Stream> {
        let requests = Requests::new(requests)?;
        let opened = py.detach(|| self.0.stream(requests.clone()));
        let folder = self.0.folder().to_owned();
        let results = opened.map_err(|error| os_error(py, error, &folder))?;
        Ok(Stream { open: Some((results, requests)), folder })
    }

    fn read_batch_into(
        &self,
        py: Python<'_>,
        reads: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>, u64)>,
    ) -> PyResult<Vec<usize>> {
        let paths = reads.iter().map(|read| path_of(&read.0)).collect::<PyResult<Vec<_>>>()?;
        let offsets: Vec<_> = reads.iter().map(|read| read.2).collect();
        let mut buffers = Writable::new(reads.iter().map(|read| &read.1))?;
        let reads = paths.iter().zip(buffers.slices()).zip(offsets);
        let reads = reads.map(|((path, into), offset)| (Path::new(path), into, offset));
        let counts = py.detach(|| self.0.read_batch_into(reads));
        let counts = counts.map_err(|error| os_error(py, error, self.0.folder()))?;
        let named = counts.into_iter().zip(&paths);
        named.map(|(count, path)| count.map_err(|error| os_error(py, error, path))).collect()
    }
}

#[pyclass(module = "cenote._native")]
struct Stream {
    /// `None` once it has ended, so that it no longer keeps the mount busy.
    open: Option<(cenote_client::Stream<Requests>, Requests)>,
    folder: PathBuf,
}

#[pymethods]
impl Stream {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyMemoryView>>> {
        let Some((results, requests)) = &mut self.open else { return Ok(None) };
        let failure = match results.next_with(|work| py.detach(work)) {
            Some(Ok((request, bytes))) => {
                let bytes = bytes.map_err(|error| os_error(py, error, &request.path))?;
                return Content::view(py, bytes).map(Some);
            }
            Some(Err(error)) => Some(os_error(py, error, &self.folder)),
            None => requests.take_failure(),
        };
        self.open = None;
        failure.map_or(Ok(None), Err)
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Reader, Stream};
}
