//! Finds a pool's newest root on its devices, and decides which members can be trusted.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::label::RING_ROOTS;
use crate::format::root::{Root, Session};
use crate::format::table::Table;
use crate::headers::{Survey, read_table, survey};
use crate::io::{Backend, DeviceSlot};
use crate::members::{Member, Members, Roster};
use crate::options::{Entropy, ImportOptions, PoolLimits};
use crate::pool::Pool;
use crate::status::{Health, PoolState};

impl Pool {
    /// Opens the pool and lets `load` read what the caller needs from it. Nothing is written until
    /// [`Pool::activate`].
    ///
    /// If `load` finds the newest root damaged, the one before is tried only when `options` allow:
    /// that root was acknowledged, so passing over it loses data.
    pub fn import<T>(
        backend: Arc<dyn Backend>,
        entropy: &dyn Entropy,
        limits: &PoolLimits,
        options: &ImportOptions,
        load: impl Fn(&Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        let surveys = survey_all(&*backend)?;
        let mut roots: Vec<&Root> = surveys.iter().flat_map(|survey| &survey.roots).collect();
        roots.sort_by_key(|root| std::cmp::Reverse((root.txg, root.has_served(), root.session.id)));
        roots.dedup();
        if roots[0].state == PoolState::Destroyed {
            return Err(Error::Destroyed);
        }
        let sealed = surveys.iter().map(|survey| survey.sealed).max().unwrap_or_default();
        let newest = roots[0].txg.max(sealed);
        let is_newest_found = roots[0].txg == newest;
        // An import that could not see a root writes over that root's table. Passing over such a
        // root loses nothing if it only repeats an earlier one, or if it was never acknowledged.
        let is_superseded = |root: &Root| {
            let is_unfinished = root.txg > sealed && !is_everywhere(&surveys, root);
            (is_unfinished || !root.has_served())
                && read_table(&*backend, &surveys, root.table).is_err()
        };
        while roots.len() > 1 && is_superseded(roots[0]) {
            roots.remove(0);
        }

        let open = |root: &Root| {
            let stored_table = read_table(&*backend, &surveys, root.table)?;
            let table = Table::decode(&stored_table)?;
            let mut roster = assemble(&surveys, &table, root, options)?;
            // An absent member may hold the root after the newest, and this session is about to
            // overwrite what that points to. So number past it too, in a ring slot other than
            // the one being built on.
            let mut first_txg = newest.next().next();
            if (first_txg.0 - root.txg.0).is_multiple_of(RING_ROOTS) {
                first_txg = first_txg.next();
            }
            let session = Session { id: entropy.next_u64().into(), first_txg: first_txg.0.into() };
            let name = options.new_name.clone().unwrap_or_else(|| root.name.clone());
            for member in roster.members.iter_mut().filter(|member| member.is_working()) {
                member.session_id = session.id.get();
            }
            let members = Members::new(backend.clone(), roster, root.txg);
            let pool = Self::new(members, &table, root.clone(), session, name, limits);
            // What has not been moved can be rescued without the forwards.
            pool.load_forwards()
                .or_else(|error| if options.read_only { Ok(()) } else { Err(error) })?;
            if !is_everywhere(&surveys, root) {
                pool.committed.lock().unshared_table = Some(stored_table);
            }
            let loaded = load(&pool)?;
            if !options.read_only {
                pool.load_space()?;
            }
            Ok((pool, loaded))
        };

        let error = match is_newest_found.then(|| open(roots[0])) {
            Some(Err(error @ (Error::Damaged | Error::Malformed(_) | Error::SpaceDamaged))) => {
                error
            }
            Some(outcome) => return outcome,
            None => Error::Damaged,
        };
        // Only the root just before the newest is protected; older ones are fit for reading only.
        let is_usable =
            |root: &Root| root.txg < newest && (options.read_only || root.txg.next() == newest);
        match roots.iter().filter(|root| is_usable(root)).find_map(|root| open(root).ok()) {
            Some(opened) if options.rewind => Ok(opened),
            Some(_) if error != Error::SpaceDamaged => Err(Error::NeedsRewind),
            _ => Err(error),
        }
    }

    /// A record of the chain may itself have been moved. The forward to it is then in a later
    /// record, which has been read by then.
    fn load_forwards(&self) -> Result<()> {
        let committed = &mut *self.committed.lock();
        committed.forward_log.load(&self.store, committed.root.forwards.clone(), |forwards| {
            forwards.into_iter().try_for_each(|forward| self.store.map.write().load(forward))
        })
    }

    /// Reads the record of free space, which a read-only import does without.
    pub fn load_space(&self) -> Result<()> {
        let (committed, mut records) = (&mut *self.committed.lock(), Vec::new());
        let loaded =
            committed.space_log.load(&self.store, committed.root.space.clone(), |changes| {
                records.push(changes);
                Ok(())
            });
        let mut allocator = self.store.allocator.lock();
        let mut own_runs = committed.chain_records().flat_map(|pointer| &pointer.runs);
        loaded
            .ok()
            .filter(|()| committed.forward_log.newest() == committed.root.forwards)
            .and_then(|()| allocator.replay(records.into_iter().rev().flatten()).ok())
            .and_then(|()| own_runs.try_for_each(|&run| allocator.hold(run)).ok())
            .ok_or(Error::SpaceDamaged)
    }
}

fn is_everywhere(surveys: &[Survey], root: &Root) -> bool {
    surveys.iter().all(|survey| survey.roots.contains(root))
}

fn survey_all(backend: &dyn Backend) -> Result<Vec<Survey>> {
    let mut surveys: Vec<Survey> = Vec::new();
    for slot in (0..backend.devices().len()).map(DeviceSlot) {
        let Some(new) = survey(backend, slot)? else { continue };
        for known in &surveys {
            let (first, second) = (known.path.clone(), new.path.clone());
            if known.label.pool_id != new.label.pool_id {
                return Err(Error::BadSpec(format!(
                    "{first} and {second} belong to different pools"
                )));
            } else if known.label.member_id == new.label.member_id {
                return Err(Error::DuplicateMember(first, second));
            }
        }
        surveys.push(new);
    }
    if surveys.is_empty() { Err(Error::NoPool) } else { Ok(surveys) }
}

/// Matches devices to the table's members, and refuses a set that cannot be written safely.
fn assemble(
    surveys: &[Survey],
    table: &Table,
    root: &Root,
    options: &ImportOptions,
) -> Result<Roster> {
    let mut roster = Roster { members: Vec::new(), groups: table.groups.clone(), changes: 0 };
    let mut lagging = Vec::new();
    for entry in &table.members {
        let found = surveys.iter().find(|survey| survey.matches(entry, options.read_only));
        if let Some(survey) = found.filter(|at| at.has_diverged(entry, &table.sessions, root)) {
            let other = surveys.iter().find(|other| other.roots.contains(root)).unwrap_or(survey);
            return Err(Error::Diverged(survey.path.clone(), other.path.clone()));
        }
        let found = found.filter(|_| options.read_only || !entry.is_offline);
        let mut member = Member::new(entry.clone(), found.map(|survey| survey.slot));
        match found {
            Some(survey) => {
                let own = survey.roots[0].txg;
                if root.has_served() && own.next() < root.txg {
                    lagging.push((roster.members.len(), own));
                }
                survey.welcome(&mut member, root.txg);
            }
            None => member.fall_behind(root.txg),
        }
        roster.members.push(member);
    }
    // A device put back from an old copy is behind although the table does not say so. It may
    // only have lost its newest roots, so the suspicion alone never makes the import fail.
    for (index, txg) in lagging {
        let was_complete = roster.members[index].is_online();
        roster.members[index].fall_behind(txg);
        let health = roster.members[index].group().map(|group| roster.group_health(group));
        if was_complete && health == Some(Health::Suspended) {
            roster.members[index].missed_from = None;
        }
    }
    if roster.health() == Health::Suspended && !options.read_only {
        let lacking = roster.members.iter().filter(|at| at.group().is_some() && !at.is_online());
        return Err(Error::TooFewDevices(lacking.map(|member| member.path.clone()).collect()));
    }
    roster.accept_logs(surveys, root, options.discard_log)?;
    Ok(roster)
}
