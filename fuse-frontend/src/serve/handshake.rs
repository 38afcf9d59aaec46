//! What is agreed with the kernel when a mount starts.

use std::io;

use fuser::{InitFlags, KernelConfig};

/// The most that the kernel puts in one request, unless an administrator raises its limit.
const MAX_WRITE_BYTES: u32 = 1 << 20;
/// Readahead and writeback requests in flight; the kernel's default of 16 throttles both.
const MAX_BACKGROUND: u16 = 128;

/// Without these the mount would be wrong, not just slow.
const NEEDED: InitFlags = InitFlags::FUSE_NO_OPEN_SUPPORT
    .union(InitFlags::FUSE_NO_OPENDIR_SUPPORT)
    .union(InitFlags::FUSE_DO_READDIRPLUS)
    .union(InitFlags::FUSE_POSIX_ACL)
    .union(InitFlags::FUSE_DONT_MASK);

/// Two are absent on purpose. `ATOMIC_O_TRUNC` leaves truncation to an OPEN that never comes, and
/// under `WRITEBACK_CACHE` a write is acknowledged before there is space for it.
const WANTED: InitFlags = InitFlags::FUSE_PARALLEL_DIROPS
    .union(InitFlags::FUSE_CACHE_SYMLINKS)
    .union(InitFlags::FUSE_HANDLE_KILLPRIV_V2)
    .union(InitFlags::FUSE_HAS_SYNCFS);

pub fn negotiate(config: &mut KernelConfig) -> io::Result<()> {
    let too_old = || io::Error::other("the kernel's FUSE driver is older than Linux 5.1");
    config.add_capabilities(NEEDED | (WANTED & config.capabilities())).map_err(|_| too_old())?;
    config.set_max_write(MAX_WRITE_BYTES).map_err(|_| too_old())?;
    config.set_max_background(MAX_BACKGROUND).map_err(|_| too_old())?;
    Ok(())
}
