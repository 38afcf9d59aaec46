//! The syntax of names, and the way from a name to a dataset and back.

use std::collections::BTreeSet;

use super::Catalogue;
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;

/// What a receive into an existing filesystem is called, below it. No user can type this.
pub const RECEIVING_NAME: &str = "%recv";
const MAX_NAME_BYTES: usize = 255;
/// Words that the command line reads as the start of a group of devices.
const RESERVED_PREFIXES: [&str; 3] = ["mirror", "raidz", "spare"];
const RESERVED_NAMES: [&str; 2] = ["log", "cache"];

pub struct Name<'a> {
    /// Starts with the pool.
    pub path: Vec<&'a str>,
    /// A snapshot's or a bookmark's own name.
    pub mark: Option<(DatasetKind, &'a str)>,
}

pub(super) fn check_part(part: &str) -> Result<()> {
    let is_allowed = |letter: &char| letter.is_ascii_alphanumeric() || "_-.: ".contains(*letter);
    let reason = match part.chars().find(|letter| !is_allowed(letter)) {
        Some(letter) => {
            format!("invalid character {letter:?} in name; use letters, digits, spaces and _-.:")
        }
        None if part.is_empty() => "empty component or misplaced '/' or '@' in name".to_owned(),
        None if matches!(part, "." | "..") => "'.' and '..' cannot be part of a name".to_owned(),
        None => return Ok(()),
    };
    Err(Error::Rejected(reason))
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::Rejected(format!(
                "name is too long; the limit is {MAX_NAME_BYTES} bytes"
            )));
        }
        let split =
            |delimiter, kind| name.split_once(delimiter).map(|at| (at.0, Some((kind, at.1))));
        let marked =
            split('@', DatasetKind::Snapshot).or_else(|| split('#', DatasetKind::Bookmark));
        let (path, mark) = marked.unwrap_or((name, None));
        let path: Vec<_> = path.split('/').collect();
        path.iter().copied().chain(mark.map(|mark| mark.1)).try_for_each(check_part)?;
        Ok(Self { path, mark })
    }

    pub fn parse_as(name: &'a str, wanted: DatasetKind) -> Result<Self> {
        let parsed = Self::parse(name)?;
        let kind = parsed.mark.map_or(DatasetKind::Filesystem, |mark| mark.0);
        Err(Error::rejected(match (wanted, kind) {
            _ if wanted == kind => return Ok(parsed),
            (DatasetKind::Snapshot, _) => "missing '@' delimiter in snapshot name",
            (DatasetKind::Bookmark, _) => "missing '#' delimiter in bookmark name",
            (_, DatasetKind::Snapshot) => "snapshot delimiter '@' is not expected here",
            _ => "bookmark delimiter '#' is not expected here",
        }))
    }
}

pub fn validate_pool_name(name: &str) -> Result<()> {
    check_part(name)?;
    Name::parse(name)?;
    if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        Err(Error::rejected("name must begin with a letter"))
    } else if RESERVED_NAMES.contains(&name)
        || RESERVED_PREFIXES.iter().any(|word| name.starts_with(word))
    {
        Err(Error::rejected("name is reserved; the pool's name goes before its devices"))
    } else {
        Ok(())
    }
}

impl Catalogue {
    pub fn resolve_filesystem(&self, path: &[&str]) -> Option<DatasetId> {
        let (pool, below) = path.split_first()?;
        let root = (*pool == self.pool_name).then_some(DatasetId::ROOT)?;
        below
            .iter()
            .try_fold(root, |parent, name| self.child(parent, DatasetKind::Filesystem, name))
    }

    /// The unfinished receive that stands for a new filesystem at `path`.
    pub fn resolve_receiving(&self, path: &[&str]) -> Option<DatasetId> {
        let (own, above) = path.split_last()?;
        self.child(self.resolve_filesystem(above)?, DatasetKind::Receiving, own)
    }

    /// Anything that a listing shows.
    pub fn resolve(&self, name: &str) -> Result<DatasetId> {
        let Name { path, mark } = Name::parse(name)?;
        let found = match (self.resolve_filesystem(&path), mark) {
            (Some(filesystem), Some((kind, own))) => self.child(filesystem, kind, own),
            (None, None) => self.resolve_receiving(&path).filter(|&id| self.is_listed(id)),
            (filesystem, _) => filesystem,
        };
        found.ok_or(Error::NoDataset)
    }

    pub fn resolve_as(&self, name: &str, kind: DatasetKind) -> Result<DatasetId> {
        Name::parse_as(name, kind)?;
        self.resolve_whole(name)
    }

    pub fn resolve_snapshots(&self, names: &[String]) -> Result<BTreeSet<DatasetId>> {
        names.iter().map(|name| self.resolve_as(name, DatasetKind::Snapshot)).collect()
    }

    /// The lowest filesystem that exists on the way to `name`.
    pub fn nearest_filesystem(&self, name: &str) -> DatasetId {
        let path = Name::parse(name).map(|name| name.path).unwrap_or_default();
        let found =
            (1..=path.len()).rev().find_map(|parts| self.resolve_filesystem(&path[..parts]));
        found.unwrap_or(DatasetId::ROOT)
    }

    /// Anything but an unfinished receive.
    pub fn resolve_whole(&self, name: &str) -> Result<DatasetId> {
        let id = self.resolve(name)?;
        if self.record(id).kind == DatasetKind::Receiving { Err(Error::Incomplete) } else { Ok(id) }
    }

    /// The parent and the last part of a name that something of this kind can take.
    pub fn vacancy<'a>(&self, name: &'a str, kind: DatasetKind) -> Result<(DatasetId, &'a str)> {
        let Name { path, mark } = Name::parse_as(name, kind)?;
        let filesystem = self.resolve_filesystem(&path);
        if let Some((_, own)) = mark {
            let filesystem = filesystem.ok_or(Error::NoDataset)?;
            let is_taken = self.child(filesystem, kind, own).is_some();
            return if is_taken { Err(Error::DatasetExists) } else { Ok((filesystem, own)) };
        } else if filesystem.or_else(|| self.resolve_receiving(&path)).is_some() {
            return Err(Error::DatasetExists);
        }
        let (own, above) = path.split_last().ok_or(Error::NoParent)?;
        let parent = self.resolve_filesystem(above).ok_or(Error::NoParent)?;
        self.require_room_for_children(parent).map(|()| (parent, *own))
    }

    pub fn require_room_for_children(&self, parent: DatasetId) -> Result<()> {
        match self.record(parent).contents.volume {
            Some(_) => Err(Error::rejected("parent is not a filesystem, but a volume")),
            None => Ok(()),
        }
    }

    pub fn full_name(&self, id: DatasetId) -> String {
        let below_root = self.ancestry(id).take_while(|at| at.0 != DatasetId::ROOT);
        let parts: Vec<_> = below_root.map(|(_, record)| record).collect();
        parts.iter().rev().fold(self.pool_name.clone(), |name, record| {
            let delimiter = match record.kind {
                DatasetKind::Snapshot => "@",
                DatasetKind::Bookmark => "#",
                _ => "/",
            };
            name + delimiter + &record.name
        })
    }

    /// The name of the filesystem that an unfinished receive is for.
    pub fn receive_target(&self, received: DatasetId) -> String {
        let record = self.record(received);
        self.full_name(if record.name == RECEIVING_NAME { record.parent } else { received })
    }

    /// Refuses to put `moved` below a name that would make its own too long.
    pub fn require_short_names(&self, moved: &[DatasetId], old: &str, new: &str) -> Result<()> {
        let longest = moved.iter().map(|&id| self.full_name(id).len()).max().unwrap_or(old.len());
        if longest - old.len() + new.len() > MAX_NAME_BYTES {
            let reason =
                format!("a name below '{new}' would be longer than {MAX_NAME_BYTES} bytes");
            return Err(Error::Rejected(reason));
        }
        Ok(())
    }
}
