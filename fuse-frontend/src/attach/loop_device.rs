//! The placeholder block device that a `fuseblk` mount needs. Nothing is ever stored on it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config,
};
use rustix::fs::MemfdFlags;

const SIZE_BYTES: u64 = 1 << 20;
/// Another process may claim a free device between our asking for it and configuring it.
const ATTEMPTS: usize = 64;

/// The kernel frees it when this handle and any mount of it are gone, however the process ends.
pub struct LoopDevice {
    pub path: String,
    _held: File,
}

impl LoopDevice {
    pub fn new() -> io::Result<Self> {
        let control = File::open("/dev/loop-control")?;
        let backing = rustix::fs::memfd_create("cenote", MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&backing, SIZE_BYTES)?;
        for _ in 0..ATTEMPTS {
            let path = format!("/dev/loop{}", free_number(&control)?);
            let device = File::options().read(true).write(true).open(&path)?;
            match configure(&device, &backing) {
                Ok(()) => return Ok(Self { path, _held: device }),
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }
}

fn free_number(control: &File) -> io::Result<i32> {
    // SAFETY: this request takes no argument.
    checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })
}

fn configure(device: &File, backing: &OwnedFd) -> io::Result<()> {
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    config.fd = backing.as_raw_fd().unsigned_abs();
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32;
    // SAFETY: this request reads one `loop_config`, which outlives the call.
    checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &config) }).map(drop)
}

fn checked(returned: i32) -> io::Result<i32> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
