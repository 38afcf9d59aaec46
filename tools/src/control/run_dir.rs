//! The private folder that holds each pool's socket, log and list of mounts.
//!
//! It is checked once it is open and only used through that handle, so nobody can swap it. Short
//! paths through the handle also fit a socket's address, however deep the folder is.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};

use crate::{host, paths};

const SYSTEM_FOLDER: &str = "/run/cenote";

pub struct RunDir {
    handle: File,
    path: PathBuf,
}

impl RunDir {
    pub const VARIABLE: &str = "CENOTE_RUN_DIR";

    /// Creates the folder if it is missing.
    pub fn open() -> Result<Self> {
        let path = std::path::absolute(location())?;
        let handle = open_private(&path).map_err(|error| {
            let (path, variable) = (path.display(), Self::VARIABLE);
            anyhow::anyhow!("cannot use '{path}': {error}; set {variable} to a private folder")
        })?;
        Ok(Self { handle, path: paths::resolve(&path) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is root's usual one, whose pools follow the machine's boot and shutdown.
    pub fn is_system(&self) -> bool {
        self.path == paths::resolve(Path::new(SYSTEM_FOLDER))
    }

    fn entry(&self, pool: &str, ending: &str) -> PathBuf {
        through(&self.handle).join(format!("{pool}.{ending}"))
    }

    pub fn log(&self, pool: &str) -> PathBuf {
        self.entry(pool, "log")
    }

    /// The log's path as people can use it.
    pub fn log_name(&self, pool: &str) -> String {
        format!("{}/{pool}.log", self.path.display())
    }

    /// A place to mount a dataset that cannot be mounted where it belongs.
    pub fn mountpoint(&self, dataset: &str) -> PathBuf {
        self.path.join("mounts").join(dataset.replace('/', "+"))
    }

    /// The pools that have a socket, in order. Their daemons may be dead.
    pub fn pools(&self) -> Result<Vec<String>> {
        let names = fs::read_dir(through(&self.handle))?.flatten().map(|entry| entry.file_name());
        let mut pools: Vec<_> = names
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".sock")?.to_owned()))
            .collect();
        pools.sort();
        Ok(pools)
    }

    pub fn connect(&self, pool: &str) -> io::Result<UnixStream> {
        if pool.contains('/') {
            return Err(ErrorKind::NotFound.into());
        }
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let socket = rustix::fs::open(self.entry(pool, "sock"), flags, Mode::empty())?;
        UnixStream::connect(through(&socket))
    }

    /// Takes a pool's name, unless a daemon is listening under it.
    pub fn claim(&self, pool: &str) -> Result<Option<UnixListener>> {
        // The lock makes the test and the replacement one step.
        let guard = File::open(through(&self.handle))?;
        guard.lock()?;
        if self.connect(pool).is_ok() {
            return Ok(None);
        }
        let unnamed = self.entry("", "new");
        let bind = || {
            remove(&unnamed)?;
            let listener = UnixListener::bind(&unnamed)?;
            fs::set_permissions(&unnamed, Permissions::from_mode(0o600))?;
            fs::rename(&unnamed, self.entry(pool, "sock")).map(|()| Some(listener))
        };
        bind().with_context(|| format!("cannot make a socket in '{}'", self.path.display()))
    }

    /// Held while the returned file is open. Locks on devices cannot stop the two halves of a
    /// mirror from being imported under two names; this does.
    pub fn lock_id(&self, pool_id: u64) -> Result<File> {
        let lock = File::create(self.entry(&pool_id.to_string(), "lock"))?;
        ensure!(lock.try_lock().is_ok(), "it is already imported; `cenote pool list` shows it");
        Ok(lock)
    }

    pub fn forget_id(&self, pool_id: u64) -> io::Result<()> {
        remove(&self.entry(&pool_id.to_string(), "lock"))
    }

    /// Gives a claimed name back. If mounts are on record, the socket stays to show that their
    /// daemon is dead.
    pub fn release(&self, pool: &str) -> io::Result<()> {
        if fs::metadata(self.log(pool)).is_ok_and(|log| log.len() == 0) {
            remove(&self.log(pool))?;
        }
        if self.recorded_mounts(pool).is_empty() {
            remove(&self.entry(pool, "sock"))
        } else {
            Ok(())
        }
    }

    /// Notes where a pool is mounted, so that its next daemon can tell its dead mounts from those
    /// of another pool with the same name.
    pub fn record_mounts(&self, pool: &str, paths: &[&Path]) -> io::Result<()> {
        let (record, draft) = (self.entry(pool, "mounts"), self.entry(pool, "draft"));
        if paths.is_empty() {
            return remove(&record);
        }
        fs::write(&draft, serde_json::to_vec(paths)?)?;
        fs::rename(draft, record)
    }

    pub fn recorded_mounts(&self, pool: &str) -> Vec<PathBuf> {
        let record = fs::read(self.entry(pool, "mounts")).unwrap_or_default();
        serde_json::from_slice(&record).unwrap_or_default()
    }
}

fn location() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let uid = host::owner().uid;
    // `su` can leave another user's session folder in the environment.
    let owned = |dir: &PathBuf| fs::metadata(dir).is_ok_and(|dir| dir.uid() == uid);
    variable(RunDir::VARIABLE).unwrap_or_else(|| match variable("XDG_RUNTIME_DIR").filter(owned) {
        _ if uid == 0 => SYSTEM_FOLDER.into(),
        Some(session) => session.join("cenote"),
        None => format!("/tmp/cenote-{uid}").into(),
    })
}

fn open_private(path: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let flags = OFlags::DIRECTORY.bits() as i32;
    let handle = File::options().read(true).custom_flags(flags).open(path)?;
    // The name may be a link, which then must be ours too.
    let (name, folder) = (fs::symlink_metadata(path)?, handle.metadata()?);
    ensure!([name.uid(), folder.uid()] == [host::owner().uid; 2], "it belongs to another user");
    ensure!(folder.mode() & 0o022 == 0, "other users can write to it (chmod go-w stops that)");
    Ok(handle)
}

fn through(handle: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
