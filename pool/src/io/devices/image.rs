//! Makes image files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, IFlags};
use rustix::io::Errno;

use super::error::{OpenError, OpenProblem};

/// Makes a new, private, durable file of zeros, with its space allocated so that the host
/// filesystem cannot run out under the pool. Never touches an existing file, and leaves nothing
/// behind when it fails.
pub fn create_image(path: &Path, size_bytes: u64) -> Result<(), OpenError> {
    let created = File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = created.map_err(|error| match OpenProblem::from(error) {
        OpenProblem::Missing => OpenProblem::MissingFolder.at(path),
        problem => problem.at(path),
    })?;
    allocate(&file, size_bytes).and_then(|()| make_durable(&file, path)).map_err(|error| {
        let _ = fs::remove_file(path);
        OpenProblem::from(error).at(path)
    })
}

fn allocate(file: &File, size_bytes: u64) -> io::Result<()> {
    // A doomed fallocate would fill the host filesystem before failing, and hurt its other users.
    let space = rustix::fs::fstatvfs(file)?;
    if space.f_blocks > 0 && size_bytes > space.f_bavail.saturating_mul(space.f_frsize) {
        return Err(Errno::NOSPC.into());
    }
    // On btrfs an overwrite needs new space unless the file is marked while it is still empty.
    // Other filesystems refuse or ignore the flag.
    let _ = rustix::fs::ioctl_getflags(file)
        .and_then(|flags| rustix::fs::ioctl_setflags(file, flags | IFlags::NOCOW));
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size_bytes) {
        Err(Errno::INVAL) if size_bytes == 0 => Ok(()),
        Err(Errno::OPNOTSUPP) => {
            let mut writer = BufWriter::with_capacity(1 << 20, file);
            io::copy(&mut io::repeat(0).take(size_bytes), &mut writer)?;
            writer.flush()
        }
        outcome => Ok(outcome?),
    }
}

fn make_durable(file: &File, path: &Path) -> io::Result<()> {
    file.sync_all()?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}
