//! What each change does to the roster, and when it is refused.

use super::draft::{Draft, refuse};
use super::order::{Change, Transition};
use crate::error::{Error, Result};
use crate::format::member::{GroupEntry, Role};
use crate::headers::Survey;
use crate::io::DeviceSlot;
use crate::layout::Layout;
use crate::members::{EVERYTHING, Roster};
use crate::options::GroupSpec;

impl Draft<'_> {
    /// `recognise` finds the member that a device's label names.
    pub fn change(
        &mut self,
        change: &Change,
        recognise: &impl Fn(&Roster, DeviceSlot) -> Result<(usize, Survey)>,
    ) -> Result<()> {
        match *change {
            Change::Add { ref groups, ref spares } => {
                groups.iter().try_for_each(|group| self.add_group(group))?;
                spares.iter().try_for_each(|&spare| self.enlist(spare, Role::Spare, 0).map(drop))
            }
            Change::AddCache(device) => self.enlist_auxiliary(device, Role::Cache),
            Change::AddLog(device) => {
                self.enlist_auxiliary(device, Role::Log { is_current: false })
            }
            Change::Together(ref all) => all.iter().try_for_each(|one| self.change(one, recognise)),
            Change::Attach { group, device } => self.attach(group, device),
            Change::Detach(member) => self.detach(self.find(member)?),
            Change::Replace { member, device } => self.replace(self.find(member)?, device),
            Change::Offline(member) => {
                let index = self.find(member)?;
                if self.roster.members[index].is_leaving {
                    return refuse(
                        "it is being removed, and is needed to check the data that moves; \
                         wait for the removal, or cancel it",
                    );
                }
                self.offline(index);
                Ok(())
            }
            Change::Online { device, expand } => {
                let (index, survey) = recognise(&self.roster, device)?;
                self.online(index, &survey)?;
                if expand { self.expand(index, device) } else { Ok(()) }
            }
            Change::Remove(member) => self.remove(self.find(member)?),
            Change::RemoveGroup(group) => self.remove_group(group),
            Change::Reshape { group, layout, ref devices } => self.reshape(group, layout, devices),
        }
    }

    pub fn transition(&mut self, transition: Transition) {
        for index in 0..self.roster.members.len() {
            let member = &mut self.roster.members[index];
            match transition {
                Transition::CaughtUp if member.is_catching_up && member.group().is_some() => {
                    (member.missed_from, member.is_catching_up) = (None, false);
                    self.tell(index, "has caught up");
                }
                Transition::Evacuated if member.is_leaving => self.dismiss(index),
                Transition::TurnBack => member.is_leaving = false,
                _ => {}
            }
        }
        match transition {
            Transition::CaughtUp => self.finish_replacements(),
            Transition::Evacuated => self.roster.groups.iter_mut().for_each(|at| at.former = None),
            Transition::TurnBack => {
                for group in &mut self.roster.groups {
                    if let Some(former) = &mut group.former {
                        std::mem::swap(former, &mut group.layout);
                        self.moves_data = true;
                    }
                }
            }
        }
    }

    fn finish_replacements(&mut self) {
        for index in 0..self.roster.members.len() {
            let new = &self.roster.members[index];
            let (Role::Understudy { of }, true) = (new.role, new.is_catching_up) else { continue };
            // A spare that was called in for a failed member gives way if that one has come back.
            if new.is_lent && self.roster.members[of].is_online() {
                self.stand_down(index);
            } else {
                let new = &mut self.roster.members[index];
                (new.missed_from, new.is_catching_up) = (None, false);
                self.take_over(of, index);
            }
        }
    }

    fn add_group(&mut self, spec: &GroupSpec) -> Result<()> {
        spec.require_enough_devices()?;
        let groups = &self.roster.groups;
        let vacant = (0..groups.len()).find(|&group| self.holders(group).is_err());
        let (group, entry) = (vacant.unwrap_or(groups.len()), GroupEntry::new(spec.layout));
        match self.roster.groups.get_mut(group) {
            Some(vacant) => *vacant = entry,
            None => self.roster.groups.push(entry),
        }
        spec.devices.iter().try_for_each(|&at| self.enlist(at, Role::Holder { group }, 0).map(drop))
    }

    fn attach(&mut self, group: usize, device: DeviceSlot) -> Result<()> {
        self.require_settled()?;
        let (holders, layout) = (self.holders(group)?, self.roster.groups[group].layout);
        let (data, parity) = (layout.data(), layout.parity());
        if holders.len() > layout.width() {
            return self.reshape(group, layout, &[device]);
        }
        let wider =
            if data == 1 { Layout::new(1, parity + 1) } else { Layout::new(data + 1, parity) };
        let Some(wider) = wider else {
            return refuse(format!("this {layout} cannot be any wider; use `pool add` instead"));
        };
        if data > 1 {
            return self.reshape(group, wider, &[device]);
        }
        let extents = holders.iter().map(|&index| self.extents(index)).min().unwrap_or(0);
        let index = self.enlist(device, Role::Holder { group }, extents)?;
        self.roster.members[index].fall_behind(EVERYTHING);
        self.roster.groups[group].layout = wider;
        Ok(())
    }

    fn detach(&mut self, index: usize) -> Result<()> {
        match (self.roster.members[index].role, self.roster.understudy(index)) {
            (Role::Understudy { .. }, _) => self.stand_down(index),
            (_, Some(understudy)) => self.take_over(index, understudy),
            (Role::Holder { group }, None) => {
                self.require_settled()?;
                let layout = self.roster.groups[group].layout;
                let is_mirror = layout.data() == 1 && self.holders(group)?.len() == layout.width();
                let parity = layout.parity().checked_sub(1).filter(|_| is_mirror);
                let Some(narrower) = parity.and_then(|parity| Layout::new(1, parity)) else {
                    return refuse(
                        "only applicable to mirror and replacing devices; use `pool remove` to \
                         move its data elsewhere",
                    );
                };
                self.roster.groups[group].layout = narrower;
                self.dismiss(index);
            }
            _ => {
                return refuse(
                    "it is a spare that is not in use, or a cache or log device; use `pool remove`",
                );
            }
        }
        Ok(())
    }

    fn replace(&mut self, of: usize, device: DeviceSlot) -> Result<()> {
        let old = &self.roster.members[of];
        if old.group().is_none() || old.is_leaving {
            return refuse(format!(
                "{} holds no data that is to stay; remove or detach it",
                old.path
            ));
        }
        let (extents, has_failed) = (self.extents(of), !old.is_working());
        if let Some(earlier) = self.roster.understudy(of) {
            if self.roster.members[earlier].is_working() {
                return refuse(
                    "it is already being replaced; wait for that, or detach the new device",
                );
            }
            self.stand_down(earlier);
        }
        let is_spare = |&index: &usize| {
            self.roster.members[index].role == Role::Spare
                && self.roster.members[index].is_working()
        };
        let index = match self.roster.by_slot(device).filter(is_spare) {
            Some(spare) if self.extents(spare) < extents => {
                return refuse(
                    "the spare is too small; use a device at least as large as the old one",
                );
            }
            Some(spare) => {
                let member = &mut self.roster.members[spare];
                (member.role, member.is_lent) = (Role::Understudy { of }, has_failed);
                self.tell(spare, "is a spare that is being put to use");
                spare
            }
            None => self.enlist(device, Role::Understudy { of }, extents)?,
        };
        self.roster.members[index].fall_behind(EVERYTHING);
        self.tell(of, "is being replaced");
        Ok(())
    }

    fn offline(&mut self, index: usize) {
        let member = &mut self.roster.members[index];
        (member.slot, member.is_offline, member.is_faulted) = (None, true, false);
        member.fall_behind(self.durable);
        self.tell(index, "goes offline");
    }

    fn online(&mut self, index: usize, survey: &Survey) -> Result<()> {
        let member = &mut self.roster.members[index];
        if member.is_working() && member.slot == Some(survey.slot) {
            return Ok(());
        } else if member.is_working() {
            return Err(Error::DuplicateMember(member.path.clone(), survey.path.clone()));
        } else if !survey.matches(member, false) {
            return refuse(format!("{} is smaller than it was; use `pool replace`", survey.path));
        }
        (member.slot, member.is_offline, member.is_faulted) = (Some(survey.slot), false, false);
        survey.welcome(member, self.durable);
        member.session_id = self.session_id;
        // It may be an older copy than the one that went away.
        member.fall_behind(survey.roots[0].txg);
        self.tell(index, "is back");
        Ok(())
    }

    fn expand(&mut self, index: usize, device: DeviceSlot) -> Result<()> {
        let (old, new) = (self.roster.members[index].geometry, self.geometry(device, 0)?);
        if self.roster.understudy(index).is_some() {
            return refuse("it is being replaced; wait for that, or detach the new device");
        }
        // The new back headers must lie clear of the old ones, which are in use until the commit.
        if new.sectors.get() >= old.sectors.get() + old.header_sectors() {
            self.roster.members[index].geometry = new;
            self.tell(index, "grows");
        }
        Ok(())
    }

    fn remove(&mut self, index: usize) -> Result<()> {
        let group = match self.roster.members[index].role {
            Role::Holder { group } => group,
            Role::Spare | Role::Cache | Role::Log { .. } => {
                self.dismiss(index);
                return Ok(());
            }
            _ => return refuse("it is replacing another device; use `pool detach`"),
        };
        let (staying, layout) = (self.holders(group)?.len() - 1, self.roster.groups[group].layout);
        if staying == 0 {
            return self.remove_group(group);
        }
        self.send_away(&[index])?;
        if staying < layout.width() {
            let Some(narrower) = Layout::new(staying - layout.parity(), layout.parity()) else {
                return refuse(
                    "the mirror would be left with too few devices; use `pool detach` to keep one \
                     copy fewer, or remove the whole group",
                );
            };
            self.roster.groups[group] = GroupEntry { layout: narrower, former: Some(layout) };
        }
        Ok(())
    }

    fn remove_group(&mut self, group: usize) -> Result<()> {
        let holders = self.holders(group)?;
        if self.roster.groups().count() == 1 {
            return refuse("it is the pool's only group; add another first");
        }
        // The move would give up its columns, which may be all that can repair the others.
        if let Some(&away) = holders.iter().find(|&&at| self.roster.members[at].is_offline) {
            let path = &self.roster.members[away].path;
            return refuse(format!(
                "{path} is offline; bring it online, or first detach or remove it alone"
            ));
        }
        self.send_away(&holders)
    }

    fn send_away(&mut self, members: &[usize]) -> Result<()> {
        self.require_settled()?;
        for &index in members {
            if self.roster.understudy(index).is_some() {
                return refuse("a device is being replaced; wait for that, or detach the new one");
            }
            self.roster.members[index].is_leaving = true;
            self.tell(index, "is being removed");
        }
        self.moves_data = true;
        Ok(())
    }

    fn reshape(&mut self, group: usize, layout: Layout, devices: &[DeviceSlot]) -> Result<()> {
        self.require_settled()?;
        let (members, former) =
            (self.holders(group)?.len() + devices.len(), self.roster.groups[group].layout);
        if members < layout.width() {
            let width = layout.width();
            return refuse(format!(
                "this {layout} needs {width} devices, and has {members}; name more"
            ));
        }
        devices.iter().try_for_each(|&at| self.enlist(at, Role::Holder { group }, 0).map(drop))?;
        if layout != former {
            self.roster.groups[group] = GroupEntry { layout, former: Some(former) };
            self.moves_data = true;
        }
        Ok(())
    }
}
