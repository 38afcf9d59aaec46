//! The socket and the memory that join a client to its daemon.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::Getter;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};

use crate::memory::Memory;
use crate::wire::{BUFFER, INVITE, Invitation, socket_address};

/// The bare [protocol](crate::wire). Most programs want a [`Reader`](crate::Reader).
pub struct Link {
    pub socket: UnixStream,
    pub memory: Memory,
}

impl Link {
    /// `folder` must be open on a Cenote mount.
    #[allow(unsafe_code)]
    pub fn open(folder: impl AsFd) -> io::Result<Self> {
        // SAFETY: on a FUSE mount the kernel writes no more than the size in the opcode, and the
        // daemon's reply fills all of it.
        let invitation =
            unsafe { rustix::ioctl::ioctl(folder, Getter::<INVITE, Invitation>::new()) };
        let [name, secret] = invitation?;
        let socket = UnixStream::connect_addr(&socket_address(name)?)?;
        rustix::net::send(&socket, &secret, SendFlags::NOSIGNAL)?;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut rights, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut byte)];
            rustix::net::recvmsg(&socket, data, &mut rights, RecvFlags::CMSG_CLOEXEC)
        })?;
        let file = rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok(Self { memory: Memory::map(file.ok_or(Errno::CONNREFUSED)?, BUFFER.end)?, socket })
    }
}
