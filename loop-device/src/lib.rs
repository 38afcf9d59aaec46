//! Loop devices that the kernel frees however their owner ends.
//!
//! A device is freed only when its last user closes it, and strangers open it too: udev, a scan
//! for btrfs members, or a `losetup` that lost the race for the same free number, which keeps it
//! open for 200 ms. So whoever needs one to be gone must wait, with [`LoopDevice::release`].
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64,
    LOOP_SET_STATUS64, loop_config, loop_info64,
};

/// Another process may claim a free device between our asking for it and configuring it.
const ATTEMPTS: usize = 64;
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);
const RELEASE_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Where in the backing file the device starts.
    pub offset_bytes: u64,
    /// Zero leaves the choice to the kernel.
    pub sector_bytes: u32,
    /// Bypass the backing file's page cache, or fail.
    pub direct: bool,
}

/// Freed once this handle and every other user of the device are gone.
pub struct LoopDevice {
    number: i32,
    path: PathBuf,
    held: File,
}

impl LoopDevice {
    /// The device is read-only if `backing` is.
    pub fn attach(backing: impl AsFd, settings: Settings) -> io::Result<Self> {
        let control = File::open("/dev/loop-control")?;
        // SAFETY: the struct holds only integers, for which zero is valid.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        config.fd = backing.as_fd().as_raw_fd().unsigned_abs();
        config.block_size = settings.sector_bytes;
        config.info.lo_offset = settings.offset_bytes;
        let direct = if settings.direct { LO_FLAGS_DIRECT_IO as u32 } else { 0 };
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | direct;
        for _ in 0..ATTEMPTS {
            match Self::claim_free(&control, &config) {
                // The second means that its taker has already finished, and it is being cleared.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) => {}
                Ok(device) if device.status()?.lo_flags & direct != direct => {
                    return Err(io::Error::other("the backing file does not allow direct I/O"));
                }
                outcome => return outcome,
            }
        }
        Err(ErrorKind::ResourceBusy.into())
    }

    fn claim_free(control: &File, config: &loop_config) -> io::Result<Self> {
        // SAFETY: this request takes no argument.
        let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })?;
        let path = PathBuf::from(format!("/dev/loop{number}"));
        let held = File::options().read(true).write(true).open(&path)?;
        // SAFETY: this request reads one `loop_config`, which outlives the call.
        checked(unsafe { libc::ioctl(held.as_raw_fd(), LOOP_CONFIGURE as _, config) })?;
        Ok(Self { number, path, held })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes effect between two requests. Past the end of the backing file, all I/O fails.
    pub fn set_offset(&self, offset_bytes: u64) -> io::Result<()> {
        let status = loop_info64 { lo_offset: offset_bytes, ..self.status()? };
        // SAFETY: this request reads one `loop_info64`, which outlives the call.
        checked(unsafe { libc::ioctl(self.held.as_raw_fd(), LOOP_SET_STATUS64 as _, &status) })?;
        Ok(())
    }

    /// Lets go, and waits until the kernel has freed the device.
    pub fn release(self) -> io::Result<()> {
        let Self { number, path, held } = self;
        // The number may have a new user at once, but never with the same sequence number.
        let tenure = || {
            let read = |name| fs::read(format!("/sys/block/loop{number}/{name}")).ok();
            Some((read("loop/backing_file")?, read("diskseq")))
        };
        let (ours, started) = (tenure(), Instant::now());
        drop(held);
        while ours.is_some() && tenure() == ours {
            if started.elapsed() > RELEASE_PATIENCE {
                let message = format!("{} is still open in some process", path.display());
                return Err(io::Error::new(ErrorKind::ResourceBusy, message));
            }
            std::thread::sleep(RELEASE_PAUSE);
        }
        Ok(())
    }

    fn status(&self) -> io::Result<loop_info64> {
        // SAFETY: the struct holds only integers, for which zero is valid.
        let mut status: loop_info64 = unsafe { std::mem::zeroed() };
        let device = self.held.as_raw_fd();
        // SAFETY: this request writes one `loop_info64`, which outlives the call.
        checked(unsafe { libc::ioctl(device, LOOP_GET_STATUS64 as _, &mut status) })?;
        Ok(status)
    }
}

fn checked(returned: i32) -> io::Result<i32> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn release_outlasts_a_stranger_and_rivals_all_get_a_device() {
        let attach_often = || {
            let backing = tempfile::NamedTempFile::new().unwrap();
            for _ in 0..5 {
                let device = LoopDevice::attach(&backing, Settings::default()).unwrap();
                let attribute = format!("/sys/block/loop{}/loop/backing_file", device.number);
                let is_ours = || {
                    let name = fs::read_to_string(&attribute).unwrap_or_default();
                    Path::new(name.trim_end()).file_name() == backing.path().file_name()
                };
                assert!(is_ours());
                let stranger = File::open(device.path()).unwrap();
                thread::spawn(move || {
                    thread::sleep(4 * RELEASE_PAUSE);
                    drop(stranger);
                });
                device.release().unwrap();
                assert!(!is_ours());
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(attach_often))));
    }
}
