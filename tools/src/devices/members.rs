//! Finds the member or group of a running pool that a word names.

use std::path::Path;

use anyhow::{Result, bail};
use cenote_pool::{GroupStatus, Layout, MemberStatus, PoolStatus};

use super::discovery;
use crate::paths;

/// The members that hold no data of their own, under their headings.
pub fn others(pool: &PoolStatus) -> [(&'static str, &[MemberStatus]); 3] {
    [("logs", &pool.logs), ("cache", &pool.caches), ("spares", &pool.spares)]
}

pub fn all(pool: &PoolStatus) -> impl Iterator<Item = &MemberStatus> {
    pool.groups
        .iter()
        .flat_map(|group| &group.members)
        .chain(others(pool).into_iter().flat_map(|kind| kind.1))
}

/// Two members share a path while a disk is replaced in place.
pub fn name(pool: &PoolStatus, member: &MemberStatus) -> String {
    let is_displaced =
        all(pool).any(|new| new.replaces == Some(member.id) && new.path == member.path);
    format!("{}{}", member.path, if is_displaced { "/old" } else { "" })
}

pub fn group_name(layout: Layout, number: usize) -> String {
    format!("{layout}-{number}")
}

/// `path` is absolute.
pub fn is_same_path(member: &MemberStatus, path: &Path) -> bool {
    paths::resolve(Path::new(&member.path)) == paths::resolve(path)
}

/// The member whose label the device at `path` holds.
pub fn labelled<'a>(pool: &'a PoolStatus, path: &Path) -> Option<&'a MemberStatus> {
    let identity = discovery::identify(path).ok().flatten()?;
    all(pool).find(|member| identity.pool_id == pool.id && identity.member_id == member.id)
}

/// By id, by any path to it, or by the last part of its path.
pub fn find<'a>(pool: &'a PoolStatus, word: &str) -> Result<&'a MemberStatus> {
    let typed = paths::absolute(Path::new(word))?;
    let resolved = paths::resolve(&typed);
    type Test<'a> = &'a dyn Fn(&MemberStatus, &Path) -> bool;
    let tests: [Test<'_>; 4] = [
        &|member, _| member.id.to_string() == word,
        &|_, name| name == typed,
        &|_, name| paths::resolve(name) == resolved,
        // An existing file that is no member must not be taken for a namesake in another folder.
        &|_, name| !typed.exists() && name.file_name().is_some_and(|last| last == word),
    ];
    for test in tests {
        let found: Vec<_> =
            all(pool).filter(|member| test(member, name(pool, member).as_ref())).collect();
        match found[..] {
            [] => {}
            [member] => return Ok(member),
            _ => bail!(
                "'{word}' names more than one device; give its whole path, or its id from \
                 `cenote pool status -g`"
            ),
        }
    }
    bail!("no such device in pool; `cenote pool status {}` lists them", pool.name)
}

/// A group that is being reshaped answers to its old name too.
pub fn find_group<'a>(pool: &'a PoolStatus, word: &str) -> Option<&'a GroupStatus> {
    pool.groups.iter().find(|group| {
        let mut layouts = group.former_layout.into_iter().chain([group.layout]);
        layouts.any(|layout| group_name(layout, group.number) == word)
    })
}

/// The group of that name, or of the member of that name.
pub fn find_group_or_member<'a>(pool: &'a PoolStatus, word: &str) -> Result<&'a GroupStatus> {
    if let Some(group) = find_group(pool, word) {
        return Ok(group);
    }
    let id = find(pool, word)?.id;
    match pool.groups.iter().find(|group| group.members.iter().any(|member| member.id == id)) {
        Some(group) => Ok(group),
        None => bail!(
            "device is reserved as a hot spare, log or cache; name a group or one of its devices"
        ),
    }
}
