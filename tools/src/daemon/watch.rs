//! Takes back a missing or faulted disk when it is plugged in again.
//!
//! Only a disk that appears counts. One that was there all along was left out of the import on
//! purpose, or failed where it is; and an image file may be only half copied.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use cenote_pool::MemberState;

use super::recorder::Recorder;
use super::service::Service;
use crate::control::devices::DeviceRequest;
use crate::devices::members;

const PERIOD: Duration = Duration::from_secs(1);

/// A disk that returns gets a new node, even if it gets the same number.
type Node = Option<(u64, u64)>;

fn node(path: &str) -> Node {
    let file = fs::metadata(path).ok().filter(|file| file.file_type().is_block_device())?;
    Some((file.rdev(), file.ino()))
}

/// The node that each member's path led to when it was last looked at.
pub(super) struct Watch(HashMap<u64, Node>);

impl Watch {
    pub fn new(service: &Service) -> Self {
        let pool = service.engine.status().pool;
        Self(members::all(&pool).map(|member| (member.id, node(&member.path))).collect())
    }

    pub fn run(mut self, service: &Service) {
        loop {
            std::thread::sleep(PERIOD);
            self.look(service);
            service.recorder.iter().for_each(Recorder::follow_devices);
        }
    }

    fn look(&mut self, service: &Service) {
        let pool = service.engine.status().pool;
        for member in members::all(&pool) {
            let is_lost = matches!(member.state, MemberState::Missing | MemberState::Faulted);
            // The node of a working member is remembered: its disk may be pulled and put back
            // before anything is written to it.
            if !is_lost && self.0.contains_key(&member.id) && member.state != MemberState::Offline {
                continue;
            }
            let (now, path) = (node(&member.path), Path::new(&member.path));
            let has_appeared = self.0.insert(member.id, now).is_some_and(|then| then != now);
            let is_same_disk =
                || members::labelled(&pool, path).is_some_and(|found| found.id == member.id);
            if is_lost && has_appeared && now.is_some() && is_same_disk() {
                let device = &member.path;
                match service
                    .keeper
                    .carry_out(DeviceRequest::Online { path: path.into(), expand: false })
                {
                    Ok(()) => tracing::warn!(device, "it is back, and is catching up"),
                    Err(error) => {
                        tracing::error!(device, "it is back, but cannot be used: {error:#}")
                    }
                }
            }
        }
    }
}
