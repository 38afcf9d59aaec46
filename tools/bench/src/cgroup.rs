//! A memory limit on this process and whatever it starts.
//!
//! In a virtual machine, memory that has not been touched lately is slow, so filling gigabytes
//! of page cache measures the hypervisor. A limit recycles the same pages, and is also what a
//! dataset larger than memory looks like.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::warn;

const ADVICE: &str = "cannot limit memory; run in a cgroup of its own \
    (systemd-run --scope -p Delegate=yes), or do without by --memory-mib 0";

/// A child of this process's own cgroup, so that limits from above still hold.
pub struct MemoryLimit {
    parent: PathBuf,
    child: PathBuf,
    enabled_controller: bool,
}

impl MemoryLimit {
    pub fn enter(limit_bytes: u64) -> Result<Self> {
        Self::try_enter(limit_bytes).context(ADVICE)
    }

    fn try_enter(limit_bytes: u64) -> Result<Self> {
        let parent = own_cgroup(&fs::read_to_string("/proc/self/cgroup")?)?;
        let child = parent.join(format!("cenote-bench-{}", std::process::id()));
        fs::create_dir(&child).with_context(|| format!("making {child:?}"))?;
        let mut this = Self { parent, child, enabled_controller: false };
        // Version 2 hands a controller to children only from a cgroup with no process of its own.
        move_into(&this.child)?;
        let is_version_2 = this.child.join("cgroup.controllers").exists();
        let limit = if is_version_2 { "memory.max" } else { "memory.limit_in_bytes" };
        if is_version_2 && !this.child.join(limit).exists() {
            set(&this.parent, "cgroup.subtree_control", "+memory")?;
            this.enabled_controller = true;
        }
        set(&this.child, limit, &limit_bytes.to_string())?;
        Ok(this)
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        if self.enabled_controller {
            warn(set(&self.parent, "cgroup.subtree_control", "-memory"));
        }
        warn(move_into(&self.parent));
        warn(fs::remove_dir(&self.child).with_context(|| format!("removing {:?}", self.child)));
    }
}

/// Where both versions are mounted, the memory controller belongs to version 1 if it is listed.
fn own_cgroup(membership: &str) -> Result<PathBuf> {
    let path_for = |controllers: &str| {
        membership.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controllers))
    };
    let version_1 = path_for("memory:/").map(|path| Path::new("/sys/fs/cgroup/memory").join(path));
    let version_2 = path_for(":/").map(|path| Path::new("/sys/fs/cgroup").join(path));
    version_1.or(version_2).context("this process is in no memory cgroup")
}

fn move_into(cgroup: &Path) -> Result<()> {
    set(cgroup, "cgroup.procs", &std::process::id().to_string())
}

fn set(cgroup: &Path, name: &str, value: &str) -> Result<()> {
    let path = cgroup.join(name);
    fs::write(&path, value).with_context(|| format!("writing {value} to {path:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_memory_cgroup_of_either_version() {
        let found = |membership| own_cgroup(membership).ok();
        assert_eq!(found("0::/a/b.scope\n"), Some("/sys/fs/cgroup/a/b.scope".into()));
        assert_eq!(found("0::/a\n4:memory:/b\n"), Some("/sys/fs/cgroup/memory/b".into()));
        assert_eq!(found("1:cpu:/\n"), None);
    }
}
