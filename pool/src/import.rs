//! Finds a pool's newest root on its devices, and decides which members can be trusted.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::label::RING_ROOTS;
use crate::format::root::{Root, Session};
use crate::format::table::{MemberEntry, Table};
use crate::headers::{Survey, read_table, survey};
use crate::io::{Backend, DeviceSlot};
use crate::members::{Member, Members};
use crate::options::{Entropy, ImportOptions, PoolLimits};
use crate::pool::Pool;
use crate::status::{Health, MemberState, PoolState};
use crate::units::{SECTOR, Txg};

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
        roots.sort_by_key(|root| std::cmp::Reverse((root.txg, has_served(root), root.session.id)));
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
            (is_unfinished || !has_served(root))
                && read_table(&*backend, &surveys, root.table).is_err()
        };
        while roots.len() > 1 && is_superseded(roots[0]) {
            roots.remove(0);
        }

        let open = |root: &Root| {
            let stored_table = read_table(&*backend, &surveys, root.table)?;
            let table = Table::decode(&stored_table)?;
            let members = assemble(&backend, &surveys, &table, root, options)?;
            // An absent member may hold the root after the newest, and this session is about to
            // overwrite what that points to. So number past it too, in a ring slot other than
            // the one being built on.
            let mut first_txg = newest.next().next();
            if (first_txg.0 - root.txg.0).is_multiple_of(RING_ROOTS) {
                first_txg = first_txg.next();
            }
            let session = Session { id: entropy.next_u64().into(), first_txg: first_txg.0.into() };
            let name = options.new_name.clone().unwrap_or_else(|| root.name.clone());
            let pool = Self::new(members, &table, root.clone(), session, name, limits);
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

    /// Reads the record of free space, which a read-only import does without.
    pub fn load_space(&self) -> Result<()> {
        let committed = &mut *self.committed.lock();
        let newest = committed.root.space.clone();
        committed.space_log.load(&self.store, newest).map_err(|_| Error::SpaceDamaged)
    }
}

/// Whether users may have written in this root's session. An import's first commit only repeats
/// the root before, and its second is durable before anything is served.
fn has_served(root: &Root) -> bool {
    root.txg.0 > root.session.first_txg.get()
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

/// A member's newest root that users may have written in. Roots newer than `root` are being
/// discarded on purpose.
fn last_served<'a>(member: &'a Survey, root: &Root) -> Option<&'a Root> {
    member.roots.iter().find(|own| has_served(own) && own.txg <= root.txg)
}

/// Whether a member holds acknowledged commits that are not in the history of `root`.
fn has_diverged(member: &Survey, entry: &MemberEntry, table: &Table, root: &Root) -> bool {
    let Some(own) = last_served(member, root) else { return false };
    let Some(index) = table.sessions.iter().position(|session| *session == own.session) else {
        return ![entry.session_id, entry.earlier_session_id].contains(&own.session.id.get());
    };
    // The next session skipped the number after the newest root it saw. A root with that number
    // is harmless if a crash left it unacknowledged; a later one never is.
    table.sessions.get(index + 1).is_some_and(|next| {
        let skipped = Txg(next.first_txg.get().saturating_sub(1));
        own.txg > skipped || (own.txg == skipped && member.sealed == skipped)
    })
}

/// Matches devices to the table's members, and refuses a set that cannot be written safely.
fn assemble(
    backend: &Arc<dyn Backend>,
    surveys: &[Survey],
    table: &Table,
    root: &Root,
    options: &ImportOptions,
) -> Result<Members> {
    let (mut all, mut lagging) = (Vec::new(), Vec::new());
    for entry in &table.members {
        let found = surveys.iter().find(|survey| {
            let is_whole = survey.size_bytes / SECTOR >= entry.geometry.sectors.get();
            survey.label.member_id == entry.id
                && survey.label.geometry == entry.geometry
                && (is_whole || options.read_only)
        });
        let mut entry = entry.clone();
        if let Some(survey) = found {
            let own = &survey.roots[0];
            if has_diverged(survey, &entry, table, root) {
                let other =
                    surveys.iter().find(|other| other.roots.contains(root)).unwrap_or(survey);
                return Err(Error::Diverged(survey.path.clone(), other.path.clone()));
            }
            if has_served(root) && own.txg.next() < root.txg {
                lagging.push((all.len(), own.txg));
            }
            if let Some(served) = last_served(survey, root) {
                entry.earlier_session_id = served.session.id.get();
            }
            entry.path.clone_from(&survey.path);
        }
        all.push(Member::new(entry, found.map(|survey| survey.slot)));
    }
    let members = Members::new(backend.clone(), all, table.groups.clone(), root.txg);
    // A device put back from an old copy is behind although the table does not say so. It may
    // only have lost its newest roots, so the suspicion alone never makes the import fail.
    for (index, txg) in lagging {
        members.suspect_since(&members.all[index], txg);
    }
    if members.health() == Health::Suspended && !options.read_only {
        let lacking = members.all.iter().filter(|member| member.state() != MemberState::Online);
        return Err(Error::TooFewDevices(lacking.map(|member| member.path.clone()).collect()));
    }
    Ok(members)
}
