//! The temporary folder: the images, a mount point and the daemon's run folder.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use tempfile::TempDir;

use crate::content::Content;
use crate::options::MIB;
use crate::process::check_interrupt;

const WRITE_BYTES: u64 = 8 * MIB;
/// Room for either side's metadata, logs and reserves, whatever the amount of data.
const OVERHEAD_BYTES: u64 = 1024 * MIB;

pub struct Scratch {
    pub images: Vec<PathBuf>,
    pub mount_point: PathBuf,
    /// Apart from the rest, because the path of a socket must be short.
    pub run_folder: TempDir,
    pub folder: TempDir,
}

impl Scratch {
    /// Makes images that `data_bytes` leave at least half empty.
    pub fn new(parent: &Path, data_bytes: u64, content: &Content) -> Result<Self> {
        Self::holding(parent, 2, data_bytes, content)
    }

    /// Two images are for a mirror, and more for raidz2.
    pub fn holding(
        parent: &Path,
        count: usize,
        data_bytes: u64,
        content: &Content,
    ) -> Result<Self> {
        let data_columns = count.max(3) as u64 - 2;
        Self::with_images_of(
            parent,
            count,
            (2 * data_bytes + OVERHEAD_BYTES) / data_columns,
            content,
        )
    }

    pub fn with_images_of(
        parent: &Path,
        count: usize,
        image_bytes: u64,
        content: &Content,
    ) -> Result<Self> {
        let mut private = tempfile::Builder::new();
        private.prefix("cenote-bench-").permissions(Permissions::from_mode(0o700));
        let folder = (parent.canonicalize().and_then(|parent| private.tempdir_in(parent)))
            .with_context(|| format!("cannot make a folder in {parent:?}; choose another --dir"))?;
        let images: Vec<_> =
            (0..count).map(|index| folder.path().join(format!("{index}.img"))).collect();
        let mount_point = folder.path().join("mount");
        fs::create_dir(&mount_point)?;

        let image_bytes = image_bytes.next_multiple_of(WRITE_BYTES);
        let space = rustix::fs::statvfs(folder.path())?;
        let wanted = format!("{count} images of {} MiB in {parent:?}", image_bytes / MIB);
        ensure!(
            image_bytes < space.f_bavail * space.f_frsize / count as u64,
            "no room for {wanted}; choose another --dir or less data"
        );
        eprintln!("writing {wanted}");
        for image in &images {
            write_image(image, image_bytes, content)
                .with_context(|| format!("cannot write {image:?} with direct I/O"))?;
        }
        Ok(Self { images, mount_point, run_folder: private.tempdir()?, folder })
    }
}

/// The first write to each block of a file takes a slow path in the host's filesystem, which
/// would otherwise be charged to whichever side ran first.
fn write_image(path: &Path, size_bytes: u64, content: &Content) -> Result<()> {
    let direct = OFlags::DIRECT.bits().cast_signed();
    let mut file = File::options().write(true).create_new(true).custom_flags(direct).open(path)?;
    for _ in 0..size_bytes / WRITE_BYTES {
        check_interrupt()?;
        file.write_all(content.aligned(WRITE_BYTES as usize))?;
    }
    Ok(file.sync_all()?)
}
