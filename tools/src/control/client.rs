//! A command's end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use cenote_engine::{DatasetInfo, Listing};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;

use super::RunDir;
use super::protocol::{
    self, Call, Invocation, MAX_REPLY_BYTES, MountReport, OTHER_VERSION, PoolReport, Reply, Request,
};
use super::versions::VersionRequest;
use crate::{names, text};

pub struct Client {
    pub run_dir: RunDir,
    pub invocation: Invocation,
}

impl Client {
    pub fn new() -> Result<Self> {
        Ok(Self { run_dir: RunDir::open()?, invocation: Invocation::current() })
    }

    /// The named pools, or all of them if none is named.
    pub fn pools_or_all(&self, named: &[String]) -> Result<Vec<String>> {
        if named.is_empty() { self.run_dir.pools() } else { Ok(named.to_vec()) }
    }

    /// Acts on each of those, and reports each failure as one to `verb` the pool.
    pub fn each_pool(
        &self,
        named: &[String],
        verb: &str,
        mut action: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        text::try_each(self.pools_or_all(named)?, |pool| {
            action(&pool).with_context(|| format!("cannot {verb} '{pool}'"))
        })
    }

    /// Whether the pool had a daemon that ended without exporting it.
    pub fn has_died(&self, pool: &str) -> bool {
        self.run_dir.connect(pool).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    pub fn ask<T: DeserializeOwned>(&self, pool: &str, request: &Request) -> Result<T> {
        self.exchange(pool, &self.connect(pool, "no such pool")?, request)
    }

    /// Asks the pool that holds `dataset`.
    pub fn ask_about<T: DeserializeOwned>(&self, dataset: &str, request: &Request) -> Result<T> {
        self.exchange(names::pool(dataset), &self.connect_about(dataset)?, request)
    }

    pub fn ask_version<T: DeserializeOwned>(
        &self,
        dataset: &str,
        request: VersionRequest,
    ) -> Result<T> {
        self.ask_about(dataset, &Request::Version(request))
    }

    pub fn status(&self, pool: &str) -> Result<PoolReport> {
        self.ask(pool, &Request::Status)
    }

    pub fn mounts(&self, dataset: &str) -> Result<Vec<MountReport>> {
        self.ask_about(dataset, &Request::Mounts)
    }

    pub fn datasets(&self, root: &str, depth: usize, snapshots: bool) -> Result<Vec<DatasetInfo>> {
        self.list(root, Listing { depth, snapshots, bookmarks: false })
    }

    pub fn list(&self, root: &str, listing: Listing) -> Result<Vec<DatasetInfo>> {
        self.ask_about(root, &Request::Datasets { root: root.to_owned(), listing })
            .with_context(|| format!("cannot open '{root}'"))
    }

    /// Returns the daemon's warnings once it has exited, and so let go of the devices.
    pub fn stop(&self, pool: &str, destroy: bool, force: bool) -> Result<Vec<String>> {
        let mut stream = self.connect(pool, "no such pool")?;
        let daemon = pidfd_open(socket_peercred(&stream)?.pid, PidfdFlags::empty());
        let warnings = self.exchange(pool, &stream, &Request::Stop { destroy, force })?;
        // The daemon holds the connection to its end, which serves where process handles are
        // refused.
        io::copy(&mut stream, &mut io::sink())?;
        if let Ok(daemon) = daemon {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&daemon, PollFlags::IN)], None))?;
        }
        Ok(warnings)
    }

    pub(super) fn connect_about(&self, dataset: &str) -> Result<UnixStream> {
        let pool = names::pool(dataset);
        self.connect(pool, &format!("dataset does not exist: no such pool '{pool}'"))
    }

    fn connect(&self, pool: &str, absent: &str) -> Result<UnixStream> {
        self.run_dir.connect(pool).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("{absent}"),
            _ => self.explain(pool, error),
        })
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        pool: &str,
        stream: &UnixStream,
        request: &Request,
    ) -> Result<T> {
        self.call(pool, stream, request)?;
        self.next_reply(pool, &mut BufReader::new(stream))
    }

    pub(super) fn call(&self, pool: &str, stream: &UnixStream, request: &Request) -> Result<()> {
        protocol::send(stream, &Call { invocation: self.invocation.clone(), request })
            .map_err(|error| self.explain(pool, error))
    }

    pub(super) fn next_reply<T: DeserializeOwned>(
        &self,
        pool: &str,
        stream: &mut impl BufRead,
    ) -> Result<T> {
        protocol::receive_next::<Reply<T>>(stream, MAX_REPLY_BYTES)
            .map_err(|error| self.explain(pool, error))?
            .map_err(anyhow::Error::msg)
    }

    pub(super) fn explain(&self, pool: &str, error: io::Error) -> anyhow::Error {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        let is_exported = || self.run_dir.pools().is_ok_and(|all| all.iter().all(|it| it != pool));
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof if is_exported() => {
                anyhow!("'{pool}' was exported meanwhile; import it and try again")
            }
            BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof => anyhow!(
                "the daemon of '{pool}' has died (its log is {}); recover with `cenote pool \
                 import -d DIR {pool}`, or drop its mounts with `cenote pool export -f {pool}`",
                self.run_dir.log_name(pool)
            ),
            ErrorKind::InvalidData => {
                anyhow!("cannot understand the daemon of '{pool}' ({error}); {OTHER_VERSION}")
            }
            _ => anyhow!("cannot talk to the daemon of '{pool}': {error}"),
        }
    }
}
