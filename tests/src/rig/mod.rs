//! Drives the `cenote` binary on real mounts, and releases what it made even after a panic.
//!
//! Commands run in the rig's own folder. Its pool is named `tank`, is mounted at `./tank`, and
//! keeps its members in `./devices`.

mod beside;
mod calls;
mod counts;
mod data;
mod loop_device;
mod process;
mod python;
mod tree;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub use beside::beside;
pub use calls::{errno_of, map_file, open_with, sparse_file};
pub use data::{noise, overwrite};
pub use loop_device::LoopDevice;
pub use process::{Process, Reaped, complete, succeed, wait_until};
use rustix::mount::UnmountFlags;
use rustix::process::Signal;
use tempfile::TempDir;
pub use tree::{assert_same_tree, copy_tree, walk};

/// The one group of a test pool.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub keyword: &'static str,
    pub devices: usize,
    /// How many devices it can lose.
    pub tolerance: usize,
}

impl Shape {
    pub const PLAIN: Self = Self { keyword: "", devices: 1, tolerance: 0 };
    pub const MIRROR: Self = Self { keyword: "mirror", devices: 2, tolerance: 1 };
    pub const RAIDZ1: Self = Self { keyword: "raidz1", devices: 4, tolerance: 1 };
    pub const RAIDZ2: Self = Self { keyword: "raidz2", devices: 6, tolerance: 2 };
    pub const RAIDZ3: Self = Self { keyword: "raidz3", devices: 7, tolerance: 3 };
}

/// Cargo's target folder, given that a test runs from `<target>/<profile>/deps`.
pub fn target_dir() -> PathBuf {
    profile_dir().parent().expect("a profile's folder is inside the target folder").to_owned()
}

/// A path in the checkout that the tests were built from.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Whether `CENOTE_LONG` asks for the long form of the tests that have one.
pub fn is_long() -> bool {
    std::env::var_os("CENOTE_LONG").is_some()
}

fn profile_dir() -> PathBuf {
    let test = std::env::current_exe().expect("the test has a path");
    test.ancestors().nth(2).expect("the test runs from a target folder").to_owned()
}

/// The binary under test: `CENOTE_BIN`, or the one built with the tests' profile.
pub fn binary() -> PathBuf {
    let path = std::env::var_os("CENOTE_BIN").map_or(profile_dir().join("cenote"), PathBuf::from);
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; run `cargo build` or set CENOTE_BIN", path.display())
    })
}

pub struct Rig {
    dir: TempDir,
    binary: Option<PathBuf>,
    environment: Vec<(String, String)>,
}

impl Default for Rig {
    fn default() -> Self {
        let parent = target_dir().join("rig");
        fs::create_dir_all(&parent).expect("the target folder is writable");
        // Some tests reach the mount as another user.
        let dir = tempfile::Builder::new()
            .prefix("")
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in(parent)
            .expect("the target folder is writable");
        fs::create_dir(dir.path().join("devices")).expect("the rig's folder is writable");
        Self { dir, binary: None, environment: Vec::new() }
    }
}

impl Rig {
    /// A rig with a mounted pool on image files of `device_size`, such as `256M`.
    pub fn with_pool(shape: Shape, device_size: &str) -> Self {
        let rig = Self::default();
        rig.create_pool(shape, device_size);
        rig
    }

    pub fn create_pool(&self, shape: Shape, device_size: &str) {
        let images: String =
            (0..shape.devices).map(|index| format!(" devices/{index}.img")).collect();
        self.run(&format!("pool create -s {device_size} -m tank tank {}{images}", shape.keyword));
    }

    /// Sets a variable for every later command, and so for the daemons they start.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    /// Runs an installed `cenote` in place of the one that was built with the tests.
    pub fn set_binary(&mut self, path: impl Into<PathBuf>) {
        self.binary = Some(path.into());
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir().join(relative)
    }

    pub fn image(&self, index: usize) -> PathBuf {
        self.path(format!("devices/{index}.img"))
    }

    /// Any program, set up to run in the rig.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.dir()).env("CENOTE_RUN_DIR", self.path("run"));
        command.envs(self.environment.iter().cloned());
        command
    }

    /// `cenote` with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(self.binary.clone().unwrap_or_else(binary));
        command.args(line.split_whitespace());
        command
    }

    pub fn output(&self, line: &str) -> Output {
        complete(&mut self.command(line))
    }

    /// Requires success, and returns the standard output without its last newline.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    /// Requires exit code 1, and returns the message.
    #[track_caller]
    pub fn fail(&self, line: &str) -> String {
        let output = self.output(line);
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(1), "cenote {line}: {message}");
        message
    }

    /// Runs a bash script that stops at its first failure, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        succeed(self.program("bash").args(["-euo", "pipefail", "-c", script]))
    }

    #[track_caller]
    pub fn pool_number(&self, property: &str) -> u64 {
        self.run(&format!("pool get -Hp -o value {property} tank")).parse().expect("a number")
    }

    /// Exact values, a line for each.
    #[track_caller]
    pub fn property(&self, property: &str, dataset: &str) -> String {
        self.run(&format!("get -Hp -o value {property} {dataset}"))
    }

    #[track_caller]
    pub fn number(&self, property: &str, dataset: &str) -> u64 {
        self.property(property, dataset).parse().expect("a number")
    }

    /// The pool's entry in `pool status -j`.
    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        let mut all: serde_json::Value =
            serde_json::from_str(&self.run("pool status -j tank")).expect("valid JSON");
        all["pools"]["tank"].take()
    }

    /// The entry in `pool status -j` of a member of the pool's one redundant group.
    #[track_caller]
    pub fn member(&self, index: usize) -> serde_json::Value {
        let status = self.status();
        let groups = status["vdevs"]["tank"]["vdevs"].as_object().expect("a list of groups");
        let group = groups.values().next().expect("a group");
        group["vdevs"][&*self.image(index).to_string_lossy()].clone()
    }

    #[track_caller]
    pub fn export(&self) {
        self.run("pool export tank");
    }

    #[track_caller]
    pub fn import(&self) {
        self.run("pool import -d devices tank");
    }

    /// Empties every cache, the kernel's included.
    #[track_caller]
    pub fn reimport(&self) {
        self.export();
        self.import();
    }

    pub fn daemon(&self) -> Process {
        listener(&self.path("run/tank.sock")).expect("the pool has a daemon")
    }

    /// `kill -9`, which leaves the dead mounts in place.
    pub fn kill_daemon(&self) {
        self.daemon().stop(Signal::KILL);
    }

    /// A child that another test is starting holds copies of this test's files until its `exec`.
    #[track_caller]
    pub fn umount(&self, relative: &str) {
        let attempt = || rustix::mount::unmount(self.path(relative), UnmountFlags::empty());
        wait_until("the mount is idle", || match attempt() {
            Err(rustix::io::Errno::BUSY) => false,
            outcome => outcome.map(|()| true).expect("something is mounted there"),
        });
    }

    /// Requires the exported pool to be sound, with no space leaked.
    #[track_caller]
    pub fn check(&self) {
        self.run("pool check -d devices tank");
    }

    /// How every test ends.
    #[track_caller]
    pub fn finish(&self) {
        self.export();
        self.check();
    }

    /// Everything mounted inside the rig, dead or alive, oldest first.
    pub fn mounts(&self) -> Vec<PathBuf> {
        let table = fs::read("/proc/thread-self/mounts").expect("/proc is mounted");
        String::from_utf8_lossy(&table)
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .map(|field| PathBuf::from(field.replace("\\040", " ")))
            .filter(|path| path.starts_with(self.dir()))
            .collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // A test may add run folders of its own, named `run-*`.
        let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let run_dirs = entries(self.dir())
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"run"));
        for path in run_dirs.flat_map(|dir| entries(&dir.path())).map(|entry| entry.path()) {
            if let Some(daemon) = listener(&path) {
                daemon.signal(Signal::KILL);
            }
            if std::thread::panicking() && path.extension().is_some_and(|ending| ending == "log") {
                eprintln!("{}:\n{}", path.display(), fs::read_to_string(&path).unwrap_or_default());
            }
        }
        for path in self.mounts().iter().rev() {
            if let Err(error) =
                rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::FORCE)
            {
                eprintln!("cannot release {}: {error}", path.display());
            }
        }
    }
}

/// The process behind a socket. Asking the socket can never name a stranger, as a stale id could.
fn listener(socket: &Path) -> Option<Process> {
    Process::open(rustix::net::sockopt::socket_peercred(connect(socket).ok()?).ok()?.pid)
}

/// A socket's address holds about 100 bytes, so this reaches it through its open folder.
pub fn connect(socket: &Path) -> std::io::Result<UnixStream> {
    let dir = fs::File::open(socket.parent().unwrap_or(socket))?;
    let short = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&dir));
    UnixStream::connect(Path::new(&short).join(socket.file_name().unwrap_or_default()))
}
