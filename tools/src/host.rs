//! The real clock, entropy, user and memory, which the engine only sees through its `Env`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cenote_engine::{Clock, Env, Limits, Owner, Timestamp};
use cenote_pool::Entropy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, clock_gettime};

const MAX_DEFAULT_CACHE_BYTES: u64 = 8 << 30;

pub struct Host;

impl Clock for Host {
    fn now(&self) -> Timestamp {
        let now = clock_gettime(ClockId::Realtime);
        Timestamp { seconds: now.tv_sec, nanoseconds: now.tv_nsec as u32 }
    }
}

impl Entropy for Host {
    fn next_u64(&self) -> u64 {
        let mut bytes = [0; 8];
        rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
            .expect("the kernel supplies random bytes");
        u64::from_le_bytes(bytes)
    }
}

pub fn env(cache_bytes: u64) -> Env {
    let mut limits = Limits::default();
    limits.pool.cache_bytes = cache_bytes;
    Env { clock: Arc::new(Host), entropy: Arc::new(Host), limits }
}

pub fn owner() -> Owner {
    Owner { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
}

/// A quarter of the memory this process may use, up to 8 GiB.
pub fn default_cache_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = system.totalram * u64::from(system.mem_unit);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(&membership, Path::new("/sys/fs/cgroup")).unwrap_or(installed);
    (installed.min(limit) / 4).min(MAX_DEFAULT_CACHE_BYTES)
}

/// The tightest memory limit on a control group or its ancestors, in version 1 or 2.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read =
            |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    membership.lines().filter_map(limit).min()
}

/// If the limit stays, the error that it causes will name it.
pub fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ancestors_limit_binds() {
        let root = tempfile::tempdir().unwrap();
        let limits = [("job/memory.max", "4096\n"), ("job/step/memory.max", "max\n")];
        for (file, limit) in limits.into_iter().chain([("memory/memory.limit_in_bytes", "99\n")]) {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(cgroup_limit("3:cpu:/job\n2:memory:/docker/1\n", root.path()), Some(99));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }
}
