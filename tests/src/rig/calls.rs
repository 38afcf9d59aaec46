//! System calls that `std` lacks, as tests make them.

use std::fs::File;
use std::path::Path;

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::OFlags;
use rustix::io::Errno;

/// Opens `path` with exactly `flags`; a new file gets mode 0666, less the umask.
#[track_caller]
pub fn open_with(path: &Path, flags: OFlags) -> File {
    match rustix::fs::open(path, flags | OFlags::CLOEXEC, 0o666.into()) {
        Ok(file) => file.into(),
        Err(error) => panic!("{} with {flags:?}: {error}", path.display()),
    }
}

/// A new file, open for reading and writing, that is one hole of `size` bytes.
#[track_caller]
pub fn sparse_file(path: &Path, size: u64) -> File {
    let file = open_with(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
    file.set_len(size).expect("the file can grow");
    file
}

/// The error number of a call that must have failed.
#[track_caller]
pub fn errno_of<T>(result: std::io::Result<T>) -> Errno {
    let error = result.err().expect("the call fails");
    Errno::from_io_error(&error).expect("the error comes from the kernel")
}

/// Maps the whole file for reading and writing.
#[allow(unsafe_code)]
pub fn map_file(file: &File, shared: bool) -> MmapMut {
    let options = MmapOptions::new();
    // SAFETY: tests map only their own files, and change them only while no slice is borrowed.
    unsafe { if shared { options.map_mut(file) } else { options.map_copy(file) } }
        .expect("the file can be mapped")
}
