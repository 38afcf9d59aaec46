//! The pools to bring back at boot. A daemon keeps its pool's record up to date, and it stays until
//! someone exports or destroys the pool, so neither a shutdown nor a crash forgets one.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::RunDir;

const SYSTEM_FOLDER: &str = "/var/lib/cenote";
const ENDING: &str = ".known";

/// Later releases read what this one wrote, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct KnownPool {
    pub id: u64,
    /// Of its root dataset.
    pub mountpoint: Option<PathBuf>,
    pub devices: Vec<KnownDevice>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownDevice {
    pub id: u64,
    /// Where it was last seen.
    pub path: PathBuf,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It holds data, and has every commit.
    Current,
    /// It is catching up, or is a log, a cache or a spare.
    InUse,
    /// It is missing, faulted or offline.
    Out,
}

pub struct KnownPools {
    folder: PathBuf,
}

impl KnownPools {
    /// Pools of a private run folder are no business of the machine's boot.
    pub fn of(run_dir: &RunDir) -> Self {
        let folder = if run_dir.is_system() { Path::new(SYSTEM_FOLDER) } else { run_dir.path() };
        Self { folder: folder.to_owned() }
    }

    fn path(&self, pool: &str) -> PathBuf {
        self.folder.join(format!("{pool}{ENDING}"))
    }

    /// In order.
    pub fn names(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => {
                listing.with_context(|| format!("cannot list '{}'", self.folder.display()))?
            }
        };
        let files = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> =
            files.filter_map(|file| Some(file.strip_suffix(ENDING)?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    pub fn read(&self, pool: &str) -> Result<KnownPool> {
        let path = self.path(pool);
        let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        parse().with_context(|| {
            format!("cannot read '{}', which importing the pool by name rewrites", path.display())
        })
    }

    /// Durably, and in place of the record under any name that the pool had before.
    pub fn write(&self, pool: &str, record: &KnownPool) -> Result<()> {
        let store = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let draft = self.folder.join(format!("{pool}{ENDING}-draft"));
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(record)?)?;
            file.sync_all()?;
            fs::rename(draft, self.path(pool))?;
            File::open(&self.folder)?.sync_all()
        };
        store().with_context(|| format!("cannot write '{}'", self.path(pool).display()))?;
        for other in self.names()?.iter().filter(|other| *other != pool) {
            if self.read(other).is_ok_and(|former| former.id == record.id) {
                self.forget(other)?;
            }
        }
        Ok(())
    }

    pub fn contains(&self, pool: &str) -> bool {
        !pool.contains('/') && self.path(pool).exists()
    }

    pub fn forget(&self, pool: &str) -> Result<()> {
        if !self.contains(pool) {
            return Ok(());
        }
        let path = self.path(pool);
        fs::remove_file(&path).and_then(|()| File::open(&self.folder)?.sync_all()).with_context(
            || format!("the next boot may import it, since '{}' remains", path.display()),
        )
    }
}
