//! Device damage, kept within what each group's parity tolerates.
//!
//! A disk is a *suspect* from its first damage until it has been healed, and a group never has
//! more suspects than parity columns. Healing takes a scrub that began after the damage stopped,
//! unless the pool was told of all the damage: then its own resilver has to be enough.

use std::collections::{BTreeMap, BTreeSet};

use cenote_pool::{MemberState, MemberStatus, PoolSpec, PoolStatus, Txg};
use fastrand::Rng;

use crate::sim::{Disks, Fault, Rot};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    /// The pool saw an error, or an absence.
    Reported,
    Silent,
}

pub struct Hazards {
    spec: PoolSpec,
    suspects: BTreeMap<usize, Harm>,
    /// Unplugged since the last start. One that comes straight back has lost its cache unnoticed.
    just_unplugged: BTreeSet<usize>,
    /// No new damage is done until the next scrub or resilver ends.
    healing: bool,
    /// Roots before this one may still hold damage from disks that are no longer suspects.
    pub healed_txg: Txg,
}

impl Hazards {
    pub fn new(spec: PoolSpec) -> Self {
        let (suspects, just_unplugged) = Default::default();
        Self { spec, suspects, just_unplugged, healing: false, healed_txg: Txg(0) }
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    pub fn needs_scrub(&self) -> bool {
        self.suspects.values().any(|&harm| harm == Harm::Silent)
    }

    pub fn is_healing(&self) -> bool {
        self.healing
    }

    pub fn note_restart(&mut self) {
        self.just_unplugged.clear();
    }

    /// Makes a suspect of some disk, if its group can bear that.
    fn victim(&mut self, harm: Harm, random: &mut Rng) -> Option<usize> {
        let group = random.choice(&self.spec.groups).filter(|_| !self.healing)?;
        let mut candidates: Vec<usize> = group.devices.iter().map(|slot| slot.0).collect();
        let is_suspect = |disk: &usize| self.suspects.contains_key(disk);
        if candidates.iter().copied().filter(is_suspect).count() == group.layout.parity() {
            candidates.retain(is_suspect);
        }
        let disk = random.choice(candidates)?;
        let worst = self.suspects.entry(disk).or_insert(harm);
        *worst = harm.max(*worst);
        Some(disk)
    }

    fn plug_in(&mut self, disks: &Disks, disk: usize) {
        disks.plug_in(disk);
        if self.just_unplugged.contains(&disk) {
            self.suspects.insert(disk, Harm::Silent);
        }
    }

    /// Takes a disk away or brings it back. Just after a crash, it may be alone in holding the
    /// newest root or log entry.
    pub fn move_cable(&mut self, disks: &Disks, random: &mut Rng) -> Option<String> {
        let disk = self.victim(Harm::Reported, random)?;
        if random.bool() {
            self.plug_in(disks, disk);
            return Some(format!("disk{disk}: plugged in"));
        }
        disks.unplug(disk);
        self.just_unplugged.insert(disk);
        Some(format!("disk{disk}: unplugged"))
    }

    /// Harms some disk, and says what it did.
    pub fn strike(&mut self, disks: &Disks, random: &mut Rng) -> Option<String> {
        let one_in = 1 << random.u8(..6);
        let (fault, harm) = match random.u8(..14) {
            0 => (Fault::ReadError, Harm::Reported),
            1 | 2 => (Fault::WriteError, Harm::Reported),
            3 | 4 => (Fault::FailedFlush, Harm::Reported),
            5 | 6 => (Fault::LostWrite, Harm::Silent),
            7 | 8 => (Fault::MisdirectedWrite, Harm::Silent),
            9 | 10 => return self.move_cable(disks, random),
            _ => {
                let disk = self.victim(Harm::Silent, random)?;
                let sectors = rot_some(disks, disk, 2 * one_in, random);
                return Some(format!("disk{disk}: {sectors} sectors rotted"));
            }
        };
        let disk = self.victim(harm, random)?;
        disks.arm(disk, fault, one_in);
        Some(format!("disk{disk}: {fault:?} on one request in {one_in}"))
    }

    /// Stops all damage. Disks that were faulted or unplugged rejoin at the next import.
    pub fn start_healing(&mut self, disks: &Disks) {
        self.healing = true;
        for disk in self.suspects.keys().copied().collect::<Vec<_>>() {
            disks.disarm(disk);
            self.plug_in(disks, disk);
        }
    }

    /// The scrub or resilver that healing needed has finished, and its repairs are committed.
    pub fn finish_healing(&mut self, status: &PoolStatus) {
        let online = self.members(status).filter(|(_, member)| member.state == MemberState::Online);
        for disk in online.map(|(disk, _)| disk).collect::<Vec<_>>() {
            self.suspects.remove(&disk);
        }
        (self.healing, self.healed_txg) = (false, status.txg);
    }

    /// Fails the run if a disk that is not a suspect is out of service.
    pub fn assert_no_false_blame(&self, status: &PoolStatus) {
        for (disk, member) in self.members(status) {
            let in_order = self.suspects.contains_key(&disk) || member.state == MemberState::Online;
            assert!(in_order, "a healthy disk is out of service: {member:?}");
        }
    }

    fn members<'a>(
        &self,
        status: &'a PoolStatus,
    ) -> impl Iterator<Item = (usize, &'a MemberStatus)> {
        let disks = self.spec.groups.iter().flat_map(|group| &group.devices).map(|slot| slot.0);
        disks.zip(status.groups.iter().flat_map(|group| &group.members))
    }
}

/// Rots about one written sector in `one_in`, and counts them.
pub fn rot_some(disks: &Disks, disk: usize, one_in: u32, random: &mut Rng) -> usize {
    let rot = [Rot::FlipBit, Rot::Garbage, Rot::Unreadable][random.usize(..3)];
    let chosen = disks.written(disk).into_iter().filter(|_| random.u32(..one_in) == 0);
    disks.rot(disk, chosen, rot)
}
