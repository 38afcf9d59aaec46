//! Unix and TCP sockets behind one type.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};

use super::requests::WINDOW_BYTES;
use super::transmission::Link;
use crate::error::{Error, Explain, Result};

const BACKLOG: i32 = 128;
/// A local client's next request usually comes sooner than a sleeping thread could be woken.
const LINGER: Duration = Duration::from_micros(60);
/// When a silent TCP peer is first asked whether it is still there.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

pub struct Listener {
    socket: OwnedFd,
    /// With the port that was chosen, if any was asked for.
    pub endpoint: Endpoint,
    /// The inode of a Unix socket, so that nothing else at its path is ever removed.
    inode: Option<u64>,
}

fn unix_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

/// Only the owner may connect, since a connection is full access to the volume.
fn bind_unix(path: &Path) -> io::Result<(OwnedFd, u64)> {
    // An address holds about 100 bytes, so a longer path is reached through its open folder.
    let folder = File::open(path.parent().unwrap_or(path))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let short = short.join(path.file_name().unwrap_or_default());
    let address = SocketAddrUnix::new(path).or_else(|_| SocketAddrUnix::new(short))?;
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && net::connect(unix_socket(SocketFlags::NONBLOCK)?, &address) == Err(Errno::CONNREFUSED)
    {
        fs::remove_file(path)?;
    }
    let socket = unix_socket(SocketFlags::empty())?;
    net::bind(&socket, &address)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    net::listen(&socket, BACKLOG)?;
    Ok((socket, fs::symlink_metadata(path)?.ino()))
}

impl Listener {
    /// Replaces a Unix socket that nobody listens on, and nothing else.
    pub fn bind(endpoint: &Endpoint) -> Result<Self> {
        let (place, bound) = match endpoint {
            Endpoint::Unix(path) => {
                let bound = bind_unix(path).map(|(socket, inode)| (socket, None, Some(inode)));
                (format!("'{}'", path.display()), bound)
            }
            Endpoint::Tcp(address) => {
                let bound = TcpListener::bind(address).and_then(|socket| {
                    let chosen = socket.local_addr()?;
                    Ok((socket.into(), Some(chosen), None))
                });
                (address.to_string(), bound)
            }
        };
        if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            return Err(Error(format!("{place} is already in use; choose another")));
        }
        let (socket, chosen, inode) = bound.cannot(format_args!("listen on {place}"))?;
        Ok(Self { socket, endpoint: chosen.map_or(endpoint.clone(), Endpoint::Tcp), inode })
    }

    /// A transfer that makes no progress for `patience` fails with `WouldBlock`.
    pub fn accept(&self, patience: Duration) -> io::Result<Socket> {
        let socket = retry_on_intr(|| net::accept_with(&self.socket, SocketFlags::CLOEXEC))?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(patience))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
        if let Endpoint::Tcp(_) = self.endpoint {
            sockopt::set_tcp_nodelay(&socket, true)?;
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
        } else {
            // TCP sizes its own buffer. The usual one here takes a long reply in many wake-ups.
            sockopt::set_socket_send_buffer_size_force(&socket, WINDOW_BYTES / 2)
                .or_else(|_| sockopt::set_socket_send_buffer_size(&socket, WINDOW_BYTES / 2))?;
        }
        Ok(Socket(socket))
    }

    /// Makes [`Self::accept`] fail, now and from now on.
    pub fn close(&self) {
        if let Endpoint::Unix(path) = &self.endpoint
            && fs::symlink_metadata(path).is_ok_and(|found| Some(found.ino()) == self.inode)
            && let Err(error) = fs::remove_file(path)
        {
            tracing::warn!(?path, %error, "cannot remove a socket");
        }
        // It fails only if the socket has stopped listening already.
        let _ = net::shutdown(&self.socket, Shutdown::Both);
    }
}

pub struct Socket(OwnedFd);

impl Link for Socket {
    fn linger(&self) {
        let (started, at_once) = (Instant::now(), Timespec::default());
        let is_quiet = || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&at_once)) == Ok(0);
        while started.elapsed() < LINGER && is_quiet() {
            std::thread::yield_now();
        }
    }

    fn hang_up(&self) {
        // It fails only if the peer has gone already.
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}

impl Read for &Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(retry_on_intr(|| net::recv(&self.0, &mut *into, RecvFlags::empty()))?.0)
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let send = || net::sendmsg(&self.0, slices, &mut Default::default(), SendFlags::NOSIGNAL);
        Ok(retry_on_intr(send)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
