//! Device damage, kept within what each group's parity tolerates.
//!
//! A disk is a *suspect* from its first damage until a scrub that began after the damage stopped
//! has finished with that disk online. A group never has more suspects than parity columns.

use std::collections::BTreeSet;

use cenote_pool::{MemberState, PoolSpec, PoolStatus, Txg};
use fastrand::Rng;

use crate::sim::{Disks, Fault, Rot};

pub struct Hazards {
    spec: PoolSpec,
    suspects: BTreeSet<usize>,
    /// No new damage is done until the next scrub ends.
    healing: bool,
    /// Roots before this one may still hold damage from disks that are no longer suspects.
    pub healed_txg: Txg,
}

impl Hazards {
    pub fn new(spec: PoolSpec) -> Self {
        Self { spec, suspects: BTreeSet::new(), healing: false, healed_txg: Txg(0) }
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    pub fn is_healing(&self) -> bool {
        self.healing
    }

    /// Makes a suspect of some disk, if its group can bear that.
    fn victim(&mut self, random: &mut Rng) -> Option<usize> {
        let group = random.choice(&self.spec.groups).filter(|_| !self.healing)?;
        let mut candidates: Vec<usize> = group.devices.iter().map(|slot| slot.0).collect();
        let suspects = candidates.iter().filter(|disk| self.suspects.contains(disk)).count();
        if suspects == group.layout.parity() {
            candidates.retain(|disk| self.suspects.contains(disk));
        }
        let disk = random.choice(candidates)?;
        self.suspects.insert(disk);
        Some(disk)
    }

    /// Takes a disk away or brings it back. Just after a crash, it may be alone in holding the
    /// newest root or log entry.
    pub fn move_cable(&mut self, disks: &Disks, random: &mut Rng) -> Option<String> {
        let (disk, connect) = (self.victim(random)?, random.bool());
        if connect {
            disks.plug_in(disk)
        } else {
            disks.unplug(disk)
        }
        Some(format!("disk{disk}: {}", if connect { "plugged in" } else { "unplugged" }))
    }

    /// Harms some disk, and says what it did.
    pub fn strike(&mut self, disks: &Disks, random: &mut Rng) -> Option<String> {
        let disk = self.victim(random)?;
        let choice = random.u8(..12);
        let mut arm = |fault| {
            let one_in = 1 << random.u8(..6);
            disks.arm(disk, fault, one_in);
            format!("{fault:?} on one request in {one_in}")
        };
        let harm = match choice {
            0 => arm(Fault::ReadError),
            1 => arm(Fault::WriteError),
            2 => arm(Fault::FailedFlush),
            3 | 4 => arm(Fault::LostWrite),
            5 | 6 => arm(Fault::MisdirectedWrite),
            7 | 8 => return self.move_cable(disks, random),
            _ => {
                let one_in = 2 << random.u8(..6);
                format!("{} sectors rotted", rot_some(disks, disk, one_in, random))
            }
        };
        Some(format!("disk{disk}: {harm}"))
    }

    /// Stops all damage. Disks that were faulted or unplugged rejoin at the next import.
    pub fn start_healing(&mut self, disks: &Disks) {
        self.healing = true;
        for &disk in &self.suspects {
            disks.disarm(disk);
            disks.plug_in(disk);
        }
    }

    /// A scrub that began while healing has finished, and its repairs are committed.
    pub fn scrubbed(&mut self, status: &PoolStatus) {
        for (spec, group) in self.spec.groups.iter().zip(&status.groups) {
            for (slot, member) in spec.devices.iter().zip(&group.members) {
                assert_ne!(member.state, MemberState::Stale, "a scrub left {member:?} stale");
                if member.state == MemberState::Online {
                    self.suspects.remove(&slot.0);
                }
            }
        }
        (self.healing, self.healed_txg) = (false, status.txg);
    }

    /// Fails the run if a disk that was never harmed is out of service.
    pub fn assert_no_false_blame(&self, status: &PoolStatus) {
        for (spec, group) in self.spec.groups.iter().zip(&status.groups) {
            for (slot, member) in spec.devices.iter().zip(&group.members) {
                let in_order =
                    self.suspects.contains(&slot.0) || member.state == MemberState::Online;
                assert!(in_order, "a healthy disk is out of service: {member:?}");
            }
        }
    }
}

/// Rots about one written sector in `one_in`, and counts them.
pub fn rot_some(disks: &Disks, disk: usize, one_in: u32, random: &mut Rng) -> usize {
    let rot = [Rot::FlipBit, Rot::Garbage, Rot::Unreadable][random.usize(..3)];
    let chosen = disks.written(disk).into_iter().filter(|_| random.u32(..one_in) == 0);
    disks.rot(disk, chosen, rot)
}
