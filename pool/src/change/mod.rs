//! Changes to a running pool's groups and members.
//!
//! A change is worked out on a draft of the roster, so one that is refused has changed nothing. It
//! takes effect between two commits and two log entries, and `fsync` commits until a root records
//! it. So every entry that a root replays was written to the members that its table names.

mod draft;
mod order;
mod rules;

use std::sync::atomic::Ordering::SeqCst;

use self::draft::Draft;
pub(crate) use self::draft::MIN_EXTENTS;
pub use self::order::{Change, Order, Transition};
use crate::error::{Error, Result};
use crate::format::member::Role;
use crate::headers::{self, Survey};
use crate::io::DeviceSlot;
use crate::layout::Layout;
use crate::members::{Member, Roster};
use crate::options::Entropy;
use crate::pool::{Committed, Pool};
use crate::space::{Allocator, Room};
use crate::status::Evacuation;
use crate::units::{SECTOR, Txg};

/// What reservations of space depend on.
#[derive(Clone, Copy, Debug)]
pub struct Measures {
    pub capacity_bytes: u64,
    /// The data in the widest row, which is the most that padding can add to one write.
    pub row_bytes: u64,
    pub metadata_copies: u64,
}

/// The room that a change which moves data must leave.
#[derive(Clone, Copy)]
pub struct Margins {
    pub during_bytes: u64,
    pub after_bytes: u64,
}

/// Devices that a change has taken out of use.
#[must_use]
pub struct Departed {
    /// Each with whether it has left the pool.
    slots: Vec<(DeviceSlot, bool)>,
}

impl Departed {
    /// Whether any has left for good, and must not be [dismissed](Pool::dismiss) before the second
    /// commit, since the root before the first names it.
    pub fn has_left(&self) -> bool {
        self.slots.iter().any(|slot| slot.1)
    }
}

fn measures(roster: &Roster, room: Room) -> Measures {
    Measures {
        capacity_bytes: room.capacity * SECTOR,
        row_bytes: roster.row_sectors() * SECTOR,
        metadata_copies: roster.metadata_copies() as u64,
    }
}

/// Refuses a job that could not start, or could not end.
fn require_fit(room: Room, margins: Margins) -> Result<()> {
    let used = room.capacity + room.deficit - room.later;
    for (needed_bytes, available_bytes) in [
        ((used + room.spare) * SECTOR + margins.after_bytes, room.capacity * SECTOR),
        (room.spare * SECTOR + margins.during_bytes, room.now * SECTOR),
    ] {
        if needed_bytes > available_bytes {
            return Err(Error::WouldNotFit { needed_bytes, available_bytes });
        }
    }
    Ok(())
}

impl Pool {
    pub fn measures(&self) -> Measures {
        let room = self.store.allocator.lock().room(Layout::data);
        measures(&self.store.members.roster(), room)
    }

    /// Makes every check of a change, writing nothing, and says what the pool would be like.
    pub fn rehearse(
        &self,
        order: Order<'_>,
        entropy: &dyn Entropy,
        margins: impl Fn(Measures) -> Margins,
    ) -> Result<Measures> {
        let draft = self.draft(&self.committed.lock(), order, entropy)?;
        self.admit(&draft, &self.store.allocator.lock(), margins)
    }

    fn admit(
        &self,
        draft: &Draft<'_>,
        allocator: &Allocator,
        margins: impl Fn(Measures) -> Margins,
    ) -> Result<Measures> {
        let room = if draft.moves_data {
            allocator.room_under(&draft.roster)
        } else {
            allocator.room(Layout::data)
        };
        let measures = measures(&draft.roster, room);
        if draft.moves_data {
            require_fit(room, margins(measures))?;
        }
        Ok(measures)
    }

    /// Makes a change, which the next commit records. No commit may be half done, and no move or
    /// discard under way. `margins` is asked while no space changes hands.
    pub fn change(
        &self,
        order: Order<'_>,
        entropy: &dyn Entropy,
        margins: impl Fn(Measures) -> Margins,
    ) -> Result<Departed> {
        let (committed, members) = (self.committed.lock(), &self.store.members);
        loop {
            let draft = self.draft(&committed, order, entropy)?;
            self.admit(&draft, &self.store.allocator.lock(), &margins)?;
            let old = members.roster();
            // A log device that returns needs the newest root, or a crash could leave it current
            // and looking like an old copy.
            let is_new = |member: &&Member| {
                let is_log = matches!(member.role, Role::Log { .. });
                let mut known = old.members.iter().filter(|old| !is_log || old.is_working());
                !known.any(|old| old.id == member.id && old.geometry == member.geometry)
            };
            let new: Vec<_> = draft.roster.working().filter(is_new).collect();
            let is_known = |member: &Member| old.members.iter().any(|old| old.id == member.id);
            let labelled = new.iter().try_for_each(|member| {
                headers::label(&*members.backend, member, &committed.root, is_known(member))
            });

            let _no_entry = self.log.pause();
            let departed = labelled.and_then(|()| {
                members.replace(|current, install| {
                    if current.changes != draft.roster.changes {
                        return Ok(None);
                    }
                    let mut allocator = self.store.allocator.lock();
                    self.admit(&draft, &allocator, &margins)?;
                    install(draft.roster.clone());
                    allocator.adopt_roster(&draft.roster);
                    Ok(Some(departures(current, &draft.roster)))
                })
            });
            match departed {
                Ok(Some(departed)) => {
                    draft.news.iter().for_each(|(device, news)| tracing::info!(device, "{news}"));
                    return Ok(departed);
                }
                // A member has just failed, which may change the answer.
                Ok(None) => {}
                Err(error) => {
                    let strangers = new.iter().filter(|member| !is_known(member));
                    for slot in strangers.filter_map(|member| member.slot) {
                        headers::clear_labels(&*members.backend, slot).ok();
                    }
                    return Err(error);
                }
            }
        }
    }

    fn draft<'a>(
        &self,
        committed: &Committed,
        order: Order<'_>,
        entropy: &'a dyn Entropy,
    ) -> Result<Draft<'a>> {
        self.require_writable()?;
        let members = &self.store.members;
        let mut draft = Draft {
            roster: Roster::clone(&members.roster()),
            devices: members.backend.devices(),
            entropy,
            extent_sectors: self.extent_sectors,
            session_id: committed.session.id.get(),
            durable: Txg(members.durable.load(SeqCst)),
            moves_data: false,
            news: Vec::new(),
        };
        match order {
            Order::Change(change) => {
                draft.change(change, &|roster, device| self.recognise(committed, roster, device))?
            }
            Order::Transition(transition) => draft.transition(transition),
        }
        draft.require_sound()?;
        Ok(draft)
    }

    /// The member that a device is, unless it has been written to apart from the pool.
    fn recognise(
        &self,
        committed: &Committed,
        roster: &Roster,
        device: DeviceSlot,
    ) -> Result<(usize, Survey)> {
        let (backend, root) = (&*self.store.members.backend, &committed.root);
        let survey =
            headers::survey(backend, device)?.filter(|at| at.label.pool_id == root.pool_id);
        let found = survey.and_then(|survey| {
            let is_it =
                |member: &Member| member.role != Role::Gone && survey.label.member_id == member.id;
            Some((roster.members.iter().position(is_it)?, survey))
        });
        let Some((index, survey)) = found else {
            let path = &backend.devices()[device.0].path;
            return Err(Error::BadSpec(format!(
                "{path} has no label of a member of this pool; use `pool replace` to put it in a \
                 member's place"
            )));
        };
        let member = &roster.members[index];
        if survey.roots[0].txg.max(survey.sealed) > root.txg
            || survey.has_diverged(member, &committed.sessions, root)
        {
            let other = roster.working().find(|other| other.id != member.id).unwrap_or(member);
            return Err(Error::Diverged(survey.path, other.path.clone()));
        }
        Ok((index, survey))
    }

    /// Closes the devices, and clears the labels of those that have left.
    pub fn dismiss(&self, departed: Departed) {
        let backend = &*self.store.members.backend;
        for (slot, has_left) in departed.slots {
            if has_left && let Err(error) = headers::clear_labels(backend, slot) {
                tracing::warn!(%error, "a device that has left keeps its label");
            }
            backend.close(slot);
        }
    }

    /// Closes a slot, unless a member has it.
    pub fn release_device(&self, device: DeviceSlot) {
        if self.store.members.roster().by_slot(device).is_none() {
            self.store.members.backend.close(device);
        }
    }

    /// A member that has failed or is missing, and a spare that can take its place.
    pub fn wanted_replacement(&self) -> Option<Change> {
        let roster = self.store.members.roster();
        let extents = |member: &Member| member.geometry.extent_count(self.extent_sectors);
        roster.members.iter().enumerate().find_map(|(index, old)| {
            let is_wanted = old.group().is_some() && !(old.is_offline || old.is_leaving);
            let spares = roster.working().filter(|spare| is_wanted && spare.role == Role::Spare);
            let spare = spares
                .filter(|spare| extents(spare) >= extents(old))
                .min_by_key(|at| extents(at))?;
            let change = Change::Replace { member: old.id, device: spare.slot? };
            roster.writers(index).next().is_none().then_some(change)
        })
    }

    /// Zeroes the error counts of one member or all, and returns the devices of those that are faulted.
    pub fn clear_errors(&self, id: Option<u64>) -> Vec<DeviceSlot> {
        let roster = self.store.members.roster();
        let chosen = roster.members.iter().filter(|member| id.is_none_or(|id| member.id == id));
        let chosen = chosen.inspect(|member| member.counters.clear_errors());
        chosen.filter_map(|member| member.slot.filter(|_| member.is_faulted)).collect()
    }

    pub fn evacuation(&self) -> Option<Evacuation> {
        self.store.members.roster().evacuation()
    }
}

fn departures(old: &Roster, new: &Roster) -> Departed {
    let unused = old.members.iter().filter_map(|member| {
        let slot = member.slot.filter(|&slot| new.by_slot(slot).is_none())?;
        let stays = new.members.iter().any(|new| new.id == member.id && new.role != Role::Gone);
        Some((slot, !stays))
    });
    Departed { slots: unused.collect() }
}
