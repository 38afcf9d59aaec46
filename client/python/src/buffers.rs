//! Both directions of Python's buffer protocol.
#![allow(unsafe_code)]

use std::ffi::c_int;

use cenote_client::Bytes;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

/// Keeps a result in place for as long as any view of it exists.
#[pyclass(frozen, module = "cenote._native")]
pub struct Content(Bytes);

impl Content {
    pub fn view(py: Python<'_>, bytes: Bytes) -> PyResult<Bound<'_, PyMemoryView>> {
        PyMemoryView::from(Bound::new(py, Self(bytes))?.as_any())
    }
}

#[pymethods]
impl Content {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        const READ_ONLY: c_int = 1;
        let bytes = &this.get().0;
        let (start, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len().cast_signed());
        // SAFETY: Python passes a view to fill. It takes a reference to this object, whose bytes
        // neither move nor change.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, READ_ONLY, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Contiguous, writable buffers that do not overlap. Their owners cannot resize them meanwhile.
pub struct Writable(Vec<PyUntypedBuffer>);

impl Writable {
    pub fn new<'a, 'py: 'a>(
        objects: impl Iterator<Item = &'a Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let buffers = objects.map(PyUntypedBuffer::get).collect::<PyResult<Vec<_>>>()?;
        if buffers.iter().any(|buffer| buffer.readonly() || !buffer.is_c_contiguous()) {
            return Err(PyTypeError::new_err("the buffer must be writable and contiguous"));
        }
        let filled = buffers.iter().filter(|buffer| buffer.len_bytes() > 0);
        let mut spans: Vec<_> = filled.map(|it| (it.buf_ptr().addr(), it.len_bytes())).collect();
        spans.sort_unstable();
        if spans.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
            return Err(PyValueError::new_err("the buffers overlap"));
        }
        Ok(Self(buffers))
    }

    pub fn slices(&mut self) -> Vec<&mut [u8]> {
        let slices = self.0.iter().map(|buffer| match buffer.len_bytes() {
            0 => &mut [][..],
            // SAFETY: `new` checked that it is writable, contiguous and apart from the others. As
            // with `readinto`, other threads must keep off it until the call returns.
            len => unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), len) },
        });
        slices.collect()
    }
}
