//! Paths that mean the same to a command and to its daemon, which runs elsewhere.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// Makes a typed path absolute. Links are kept, such as those in `/dev/disk/by-id`, unless a `..`
/// makes the meaning depend on them.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    let full = std::path::absolute(path)
        .with_context(|| format!("cannot use the path '{}'", path.display()))?;
    ensure!(full.to_str().is_some(), "the path '{}' is not UTF-8; use another", full.display());
    let climbs = full.components().any(|part| part == Component::ParentDir);
    Ok(if climbs { resolve(&full) } else { full.components().collect() })
}

/// Follows the links in an absolute path, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// Refuses a mount point where a mount would hide something.
pub fn require_vacant(mountpoint: &Path) -> Result<()> {
    let shown = mountpoint.display();
    match fs::read_dir(mountpoint).map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(()),
        Ok(false) => {
            bail!("mountpoint '{shown}' exists and is not empty; empty it or choose another")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotConnected => bail!(
            "mountpoint '{shown}' holds the mount of a dead daemon; import that pool, or `umount` it"
        ),
        Err(error) => bail!("mountpoint '{shown}' cannot be used: {error}; choose another"),
    }
}

/// Files and folders made for a command, which are removed on drop unless it succeeded.
#[derive(Default)]
pub struct Provisional(Vec<PathBuf>);

impl Provisional {
    pub fn add(&mut self, path: &Path) {
        self.0.push(path.to_owned());
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|made| made == path)
    }

    pub fn create_mountpoint(&mut self, path: &Path) -> Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
        for dir in missing.into_iter().rev() {
            fs::create_dir(dir).map_err(|error| {
                let path = path.display();
                anyhow::anyhow!("cannot create mountpoint '{path}': {error}; choose another")
            })?;
            self.add(dir);
        }
        Ok(())
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            if let Err(error) = fs::remove_dir(path).or_else(|_| fs::remove_file(path)) {
                tracing::warn!(?path, %error, "cannot remove what a failed command made");
            }
        }
    }
}
