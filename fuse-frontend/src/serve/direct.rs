//! Admits direct clients. One asks by an ioctl on a folder, so the kernel has checked the way
//! there, and says who is asking.

use std::io;
use std::sync::Arc;

use cenote_client::daemon::{self, Applicant, Source};
use cenote_engine::{Filesystem, ObjectId};
use fuser::{ReplyIoctl, Request};
use rustix::io::Errno;

use super::covers::Covers;
use super::served::Served;

/// A mount as one client sees it.
struct Seen {
    served: Arc<Served>,
    covers: Covers,
}

impl Source for Seen {
    fn lend<T>(&self, work: impl FnOnce(&Filesystem, &dyn Fn(ObjectId) -> bool) -> T) -> Option<T> {
        self.served.lend(|filesystem| {
            let covered = self.covers.current(filesystem);
            work(filesystem, &|id| {
                covered.as_ref().is_none_or(|covered| covered.contains(&id))
                    || self.served.signposts.stands_at(id)
            })
        })
    }
}

pub fn invite(served: &Arc<Served>, request: &Request, folder: ObjectId, reply: ReplyIoctl) {
    let invite = || -> io::Result<_> {
        // The thread is held in its ioctl until the reply, so its id cannot pass to another.
        let (thread, device) = (request.pid(), *served.device.get().ok_or(Errno::AGAIN)?);
        let (uid, gid) = request.uid().zip(request.gid()).ok_or(Errno::PERM)?;
        let covers = Covers::open(&thread.to_string(), device)?;
        daemon::invite(
            Applicant { thread, uid, gid, folder },
            Seen { served: served.clone(), covers },
        )
    };
    match invite() {
        Ok(invitation) => reply.ioctl(0, invitation.as_flattened()),
        Err(error) => reply.error(error.into()),
    }
}
