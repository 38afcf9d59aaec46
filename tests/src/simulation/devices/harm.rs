//! Harms disks while a job runs, within what the pool can bear, and brings them back.

use cenote_pool::{Change, MemberState, MemberStatus};

use super::choose::Job;
use super::{DeviceRun, disk_of, members};
use crate::sim::Fault;
use crate::simulation::hazards::rot_some;

impl DeviceRun {
    /// As many as the weakest layout tolerates, of those there are and those the job brings.
    pub(super) fn choose_suspects(&mut self, job: &Job) {
        let status = self.status();
        let present = status.groups.iter().map(|group| group.layout.parity()).min().unwrap_or(0);
        let mut all: Vec<_> = members(&status).collect();
        self.random().shuffle(&mut all);
        let tolerated = match job {
            Job::Change(_, Change::Add { groups, .. }) => {
                groups.iter().map(|group| group.layout.parity()).fold(present, usize::min)
            }
            Job::Change(_, Change::Reshape { layout, .. }) => present.min(layout.parity()),
            Job::Change(_, Change::Detach(_) | Change::Offline(_)) => present.saturating_sub(1),
            Job::Change(_, Change::Remove(id) | Change::Replace { member: id, .. })
                if self.random().bool() =>
            {
                all.sort_by_key(|member| member.id != *id);
                present
            }
            _ => present,
        };
        self.suspects = all.into_iter().take(tolerated).map(disk_of).collect();
        self.run.trace(("suspects", &self.suspects));
    }

    pub(super) fn harm(&mut self) {
        let Some(disk) = self.run.generator.pick(self.suspects.iter().copied()) else { return };
        let (disks, one_in) = (self.run.disks().clone(), 1 << self.random().u8(..5));
        let choice = self.random().u8(..12);
        self.run.trace(("harm", disk, choice, one_in));
        match choice {
            0 => disks.arm(disk, Fault::ReadError, one_in),
            1 => disks.arm(disk, Fault::WriteError, one_in),
            2 => disks.arm(disk, Fault::FailedFlush, one_in),
            3..6 => disks.unplug(disk),
            6 => disks.arm(disk, Fault::LostWrite, one_in),
            7 => disks.arm(disk, Fault::MisdirectedWrite, one_in),
            _ => self.rot(disk, 2 * one_in),
        }
        self.needs_scrub |= choice >= 6;
    }

    fn rot(&mut self, disk: usize, one_in: u32) {
        let disks = self.run.disks().clone();
        let before = self.launders.then(|| disks.fork());
        rot_some(&disks, disk, one_in, self.random());
        let Some(before) = before else { return };
        let start = self.run.headers.geometry(disk).extents().0;
        for at in disks.written(disk).into_iter().filter(|&at| at >= start) {
            let (good, rotten) = (before.sector(disk, at), disks.sector(disk, at));
            for twin in members(&self.status()).map(disk_of).filter(|_| good != rotten) {
                let copies =
                    disks.written(twin).into_iter().filter(|&at| disks.sector(twin, at) == good);
                copies.for_each(|at| disks.set_sector(twin, at, rotten));
            }
        }
    }

    /// Tries to bring back some member that is out.
    pub(super) fn bring_back(&mut self) {
        let status = self.status();
        let is_out =
            |at: &&MemberStatus| !matches!(at.state, MemberState::Online | MemberState::Stale);
        if let Some(member) = self.run.generator.pick(members(&status).filter(is_out)) {
            self.plug_in(member);
        }
    }

    fn plug_in(&mut self, member: &MemberStatus) -> bool {
        self.run.disks().plug_in(disk_of(member));
        let device = self.run.disks().slot(disk_of(member));
        self.change("members brought back", Change::Online { device, expand: false })
    }

    /// Brings a member back if it is out, or else gives it up.
    pub(super) fn revive(&mut self, member: &MemberStatus) {
        let status = self.status();
        let is_replaced = members(&status).any(|new| new.replaces == Some(member.id));
        let Some(member) = members(&status).find(|now| now.id == member.id) else {
            return self.run.disks().plug_in(disk_of(member));
        };
        if matches!(member.state, MemberState::Online | MemberState::Stale) {
            return;
        }
        if self.random().bool() && self.plug_in(member) {
            return;
        }
        if member.is_leaving {
            self.run.reach("dead members removed");
        } else if is_replaced {
            self.run.reach("dead members replaced");
        } else if status
            .spares
            .iter()
            .all(|spare| spare.state != MemberState::Online || spare.size_bytes < member.size_bytes)
            || member.state == MemberState::Offline
        {
            let change = Change::Replace { member: member.id, device: self.large_disk() };
            assert!(self.change("dead members replaced", change) || self.plug_in(member));
        } else {
            self.engine().job_step().expect("calling in a spare");
            let is_called_in = members(&self.status()).any(|new| new.replaces == Some(member.id));
            if is_called_in { self.run.reach("spares called in") } else { self.revive(member) }
        }
    }
}
