//! Lets a client in: a socket for it alone, a check of who connects, and limits on their number.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use cenote_engine::{Credentials, ObjectId};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Resource, geteuid, getrlimit};
use rustix::rand::GetRandomFlags;
use rustix::thread::LinkNameSpaceType;

use super::session::{Session, Source};
use crate::memory::Memory;
use crate::wire::{BUFFER, Invitation, Token, socket_address};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_SESSIONS_OF_A_USER: u64 = 512;
/// A session holds two descriptors. The rest are kept for commands, devices and mounts.
const DESCRIPTORS_PER_SESSION: u64 = 4;
const MAX_GROUPS: usize = 65536;

/// Who asked, as the kernel tells it, and on which folder.
#[derive(Clone, Copy)]
pub struct Applicant {
    pub thread: u32,
    pub uid: u32,
    pub gid: u32,
    pub folder: ObjectId,
}

static SEATS: Mutex<BTreeMap<u32, u64>> = Mutex::new(BTreeMap::new());

/// Counts one session of a user.
struct Seat(u32);

impl Seat {
    fn take(uid: u32) -> io::Result<Self> {
        let all = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_SESSION;
        let mut seats = SEATS.lock();
        let free = all.saturating_sub(seats.values().sum());
        // A user leaves as many as they hold, so that there are always some for the next.
        if seats.get(&uid).copied().unwrap_or(0) >= free.min(MAX_SESSIONS_OF_A_USER) {
            return Err(Errno::USERS.into());
        }
        *seats.entry(uid).or_default() += 1;
        Ok(Self(uid))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS.lock().retain(|&uid, held| {
            *held -= u64::from(uid == self.0);
            *held > 0
        });
    }
}

/// Starts a thread that waits for the applicant, and serves it until it hangs up.
pub fn invite(applicant: Applicant, source: impl Source + 'static) -> io::Result<Invitation> {
    let (seat, mut invitation) = (Seat::take(applicant.uid)?, Invitation::default());
    rustix::rand::getrandom(invitation.as_flattened_mut(), GetRandomFlags::empty())?;
    let listener = listen(applicant.thread, invitation[0])?;
    thread::Builder::new().name("client".to_owned()).spawn(move || -> io::Result<()> {
        let (_seat, socket) = (seat, accept(listener, applicant, invitation[1])?);
        let mut groups = groups_of(&socket)?;
        groups.push(applicant.gid);
        let (memory, file) = Memory::shared(BUFFER.end)?;
        hand_over(&socket, file)?;
        let session = Session {
            source,
            memory,
            credentials: Credentials { uid: applicant.uid, groups },
            folder: applicant.folder,
            sees_devices: [0, geteuid().as_raw()].contains(&applicant.uid),
        };
        session.run(&socket);
        Ok(())
    })?;
    Ok(invitation)
}

/// A socket's name exists in one network namespace, and a container has its own.
fn listen(thread: u32, name: Token) -> io::Result<UnixListener> {
    let bind = || UnixListener::bind_addr(&socket_address(name)?);
    let ours = fs::metadata("/proc/thread-self/ns/net")?.ino();
    let theirs = File::open(format!("/proc/{thread}/ns/net"));
    let Some(theirs) = theirs.ok().filter(|file| file.metadata().is_ok_and(|it| it.ino() != ours))
    else {
        return bind();
    };
    let enter_and_bind = || {
        rustix::thread::move_into_link_name_space(
            theirs.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?;
        bind()
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, enter_and_bind)?.join().expect("it cannot panic")
    })
}

/// Nothing is read from a stranger.
fn accept(listener: UnixListener, applicant: Applicant, secret: Token) -> io::Result<UnixStream> {
    set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let (mut socket, _) = listener.accept()?;
        let (peer, mut given) = (socket_peercred(&socket)?, Token::default());
        socket.set_read_timeout(Some(PATIENCE))?;
        if (peer.uid.as_raw(), peer.gid.as_raw()) == (applicant.uid, applicant.gid)
            && socket.read_exact(&mut given).is_ok()
            && given == secret
        {
            socket.set_read_timeout(None)?;
            return Ok(socket);
        }
    }
    Err(Errno::TIMEDOUT.into())
}

/// The supplementary groups that the peer had when it connected.
#[allow(unsafe_code)]
fn groups_of(socket: &UnixStream) -> io::Result<Vec<u32>> {
    let mut groups = vec![0_u32; MAX_GROUPS];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    let (socket, into) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `groups`.
    if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, into, &mut len) }
        != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(groups[..len as usize / size_of::<u32>()].to_vec())
}

fn hand_over(socket: &UnixStream, file: OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (files, mut rights) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
    rights.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}
