//! Why mounting or unmounting failed.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum MountError {
    #[error(
        "cannot open /dev/fuse: {0}; load the driver with `modprobe fuse` and let this user read \
         and write the device, or start the container with `--device /dev/fuse`"
    )]
    NoDevice(io::Error),
    #[error("mounting as an ordinary user needs fusermount3; install the fuse3 package")]
    NoHelper,
    #[error("root may not mount here; start the container with `--cap-add SYS_ADMIN`")]
    NoCapability,
    #[error("cannot mount on {at:?}: {cause}; choose a directory that this user can write to")]
    Attach { at: PathBuf, cause: io::Error },
    #[error(
        "the mount is busy; close its files, leave its directories and unmount what is mounted \
         in or from it (`fuser -vm` lists its users), or use -f"
    )]
    Busy,
    #[error("{0:?} is served by a running daemon; export that pool, or choose another directory")]
    Served(PathBuf),
    #[error("cannot unmount {at:?}: {cause}; detach it as root with `umount -l`")]
    Detach { at: PathBuf, cause: io::Error },
}
