//! The file operations that are timed. They know only a path, so both sides get the same calls.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::content::Content;
use crate::process::check_interrupt;

/// Equal-sized files, numbered, in one level of directories.
pub struct Tree<'a> {
    pub root: PathBuf,
    pub files: u64,
    pub file_bytes: usize,
    pub files_per_directory: u64,
    pub content: &'a Content,
}

impl Tree<'_> {
    pub fn directory(&self, file: u64) -> PathBuf {
        self.root.join(format!("{:05}", file / self.files_per_directory))
    }

    pub fn path(&self, file: u64) -> PathBuf {
        let mut path = self.directory(file);
        path.push(format!("sample-{file:08}.bin"));
        path
    }

    pub fn create(&self, writers: u64) -> Result<()> {
        for file in (0..self.files).step_by(self.files_per_directory as usize) {
            fs::create_dir_all(self.directory(file))?;
        }
        share_out(self.files, writers, |mut share| {
            share.try_for_each(|file| {
                check_interrupt()?;
                let path = self.path(file);
                fs::write(&path, self.content.piece(file, self.file_bytes))
                    .with_context(|| format!("writing {path:?}"))
            })
        })
    }

    pub fn list_and_stat(&self) -> Result<()> {
        let mut found = 0;
        for directory in fs::read_dir(&self.root)? {
            for entry in fs::read_dir(directory?.path())? {
                check_interrupt()?;
                let entry = entry?;
                let size = entry.metadata()?.len();
                ensure!(size == self.file_bytes as u64, "{:?} has {size} bytes", entry.path());
                found += 1;
            }
        }
        ensure!(found == self.files, "listed {found} of {} files", self.files);
        Ok(())
    }

    pub fn shuffled(&self, seed: u64) -> Vec<u64> {
        let mut order: Vec<u64> = (0..self.files).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        order
    }

    pub fn read(&self, order: &[u64], readers: u64) -> Result<()> {
        share_out(order.len() as u64, readers, |share| {
            // One byte spare, so that the end of the file is seen.
            let mut buffer = vec![0; self.file_bytes + 1];
            order[share.start as usize..share.end as usize].iter().try_for_each(|&file| {
                let path = self.path(file);
                let mut read = || {
                    let bytes = fill(&mut File::open(&path)?, &mut buffer)?;
                    self.content.verify(file, self.file_bytes, bytes)
                };
                read().with_context(|| format!("reading {path:?}"))
            })
        })
    }
}

/// One file, written and read from start to end in equal transfers.
pub struct Stream<'a> {
    pub path: PathBuf,
    pub size_bytes: u64,
    pub transfer_bytes: usize,
    /// The number of its first piece of content, which tells streams apart.
    pub first_piece: u64,
    pub content: &'a Content,
}

impl Stream<'_> {
    /// The number and length of each transfer.
    pub fn transfers(&self) -> impl Iterator<Item = (u64, usize)> {
        let starts = (0..self.size_bytes).step_by(self.transfer_bytes);
        (self.first_piece..)
            .zip(starts.map(|start| self.transfer_bytes.min((self.size_bytes - start) as usize)))
    }

    /// Calls `after_each` after every transfer, and `fsync` at the end.
    pub fn write(&self, after_each: impl Fn(&File) -> std::io::Result<()>) -> Result<()> {
        let mut file = File::create(&self.path)?;
        for (number, len) in self.transfers() {
            check_interrupt()?;
            file.write_all(self.content.piece(number, len))?;
            after_each(&file)?;
        }
        Ok(file.sync_all()?)
    }

    pub fn read(&self) -> Result<()> {
        self.read_from(File::open(&self.path)?, &mut vec![0; self.transfer_bytes])
    }

    /// `buffer` holds one transfer.
    pub fn read_from(&self, mut file: File, buffer: &mut [u8]) -> Result<()> {
        self.transfers().try_for_each(|(number, len)| {
            fill(&mut file, buffer)
                .and_then(|bytes| self.content.verify(number, len, bytes))
                .with_context(|| format!("reading piece {number} of {:?}", self.path))
        })
    }
}

/// Fails unless a filesystem is mounted at `path`: otherwise the disk underneath would be timed.
pub fn require_mount(path: &Path) -> Result<()> {
    let device = |path: &Path| rustix::fs::stat(path).map(|stat| stat.st_dev);
    ensure!(device(path)? != device(&path.join(".."))?, "nothing is mounted at {path:?}");
    Ok(())
}

/// Reads until the buffer is full or the file ends.
pub fn fill<'a>(file: &mut File, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    check_interrupt()?;
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read(&mut buffer[filled..])? {
            0 => break,
            moved => filled += moved,
        }
    }
    Ok(&buffer[..filled])
}

/// Gives each of `threads` a consecutive share of `0..count`.
pub fn share_out(
    count: u64,
    threads: u64,
    work: impl Fn(Range<u64>) -> Result<()> + Sync,
) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        let shares = (0..threads).map(|n| count * n / threads..count * (n + 1) / threads);
        let workers: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn reads_notice_wrong_content() {
        let (folder, content) = (tempfile::tempdir().unwrap(), &Content::new());
        let root = folder.path().into();
        let tree = Tree { root, files: 7, file_bytes: 9000, files_per_directory: 3, content };
        let victim = || File::options().write(true).open(tree.path(6)).unwrap();
        let damages: [(&dyn Fn() -> std::io::Result<()>, bool); 5] = [
            (&|| victim().write_all_at(&[0; 4096], 4096), true),
            (&|| fs::copy(tree.path(5), tree.path(6)).map(drop), true),
            (&|| victim().set_len(8999), false),
            (&|| victim().set_len(9001), false),
            (&|| fs::remove_file(tree.path(6)), false),
        ];
        for (damage, lists_well) in damages {
            tree.create(2).unwrap();
            tree.read(&tree.shuffled(1), 3).unwrap();
            damage().unwrap();
            assert!(tree.read(&tree.shuffled(1), 3).is_err());
            assert_eq!(tree.list_and_stat().is_ok(), lists_well);
        }
    }
}
