//! Draws an episode's job, and starts it.

use cenote_engine::Engine;
use cenote_pool::io::DeviceSlot;
use cenote_pool::{Change, GroupSpec, Layout};

use super::{DISK_BYTES, DeviceRun, disk_of, members};

pub(super) enum Job {
    Change(&'static str, Change),
    Rebalance,
    Trim,
    Scrub,
}

impl DeviceRun {
    pub(super) fn new_disk(&mut self, size_bytes: u64) -> DeviceSlot {
        let disk = self.run.disks().add(size_bytes);
        self.run.headers.add(size_bytes);
        self.run.disks().slot(disk)
    }

    fn new_disks(&mut self, count: usize) -> Vec<DeviceSlot> {
        let sizes: Vec<_> = (0..count).map(|_| self.random().u64(DISK_BYTES) & !0xfff).collect();
        sizes.into_iter().map(|size_bytes| self.new_disk(size_bytes)).collect()
    }

    /// Large enough to stand in for any other, even one that has grown a few times.
    pub(super) fn large_disk(&mut self) -> DeviceSlot {
        let largest = members(&self.status()).map(|member| member.size_bytes).max().unwrap_or(0);
        self.new_disk(largest + (1 << 20))
    }

    fn layout(&mut self) -> Layout {
        let shapes = [(1, 0), (1, 1), (1, 1), (1, 2), (2, 1), (3, 1), (2, 2), (3, 2), (2, 3)];
        let (data, parity) = shapes[self.random().usize(..shapes.len())];
        Layout::new(data, parity).expect("a valid shape")
    }

    pub(super) fn choose_job(&mut self) -> Job {
        let status = self.status();
        let chosen = self.run.generator.pick(&status.groups).expect("a group");
        let (group, member) =
            (chosen.number, self.run.generator.pick(&chosen.members).expect("a member"));
        let (what, change) = match self.random().u8(..20) {
            0 | 1 => {
                let (layout, extra) = (self.layout(), self.random().usize(..2));
                let groups =
                    vec![GroupSpec { layout, devices: self.new_disks(layout.width() + extra) }];
                ("groups added", Change::Add { groups, spares: Vec::new() })
            }
            2 | 3 => (
                "spares added",
                Change::Add { groups: Vec::new(), spares: vec![self.large_disk()] },
            ),
            4 => ("attachments", Change::Attach { group, device: self.large_disk() }),
            5 if chosen.layout.data() == 1 => ("detachments", Change::Detach(member.id)),
            5 | 6 => {
                ("replacements", Change::Replace { member: member.id, device: self.large_disk() })
            }
            7 | 8 => ("members taken offline", Change::Offline(member.id)),
            9 => {
                self.forget_roots();
                self.run.disks().enlarge(disk_of(member), 512 << 10);
                let device = self.run.disks().slot(disk_of(member));
                ("members grown", Change::Online { device, expand: true })
            }
            10 | 11 if status.groups.len() > 1 => ("groups removed", Change::RemoveGroup(group)),
            10..13 => ("members removed", Change::Remove(member.id)),
            13..17 => {
                let layout = self.layout();
                let count =
                    layout.width().saturating_sub(chosen.members.len()) + self.random().usize(..2);
                ("reshapes", Change::Reshape { group, layout, devices: self.new_disks(count) })
            }
            17 => return Job::Rebalance,
            18 => return Job::Trim,
            _ => return Job::Scrub,
        };
        Job::Change(what, change)
    }

    pub(super) fn start(&mut self, job: Job) {
        match job {
            Job::Change(what, change) => self.change(what, change),
            Job::Rebalance => self.ask("rebalances", Engine::rebalance),
            Job::Trim => self.ask("trims", Engine::trim),
            Job::Scrub => self.ask("scrubs", Engine::start_scrub),
        };
    }
}
