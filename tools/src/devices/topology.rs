//! Reads a pool's shape from words such as `mirror a b raidz1:3d c d e f g`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cenote_pool::io::DeviceSlot;
use cenote_pool::{Change, GroupSpec, Layout};
use serde::{Deserialize, Serialize};

use crate::paths;

/// OpenZFS's kinds of group that have no counterpart here, and slips for those that do.
const OTHER_KINDS: [&str; 5] = ["caches", "dedup", "logs", "slog", "special"];

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub groups: Vec<Group>,
    pub spares: Vec<PathBuf>,
    pub logs: Vec<PathBuf>,
    pub caches: Vec<PathBuf>,
}

impl Topology {
    /// Deals out the slots of the groups' devices, and returns the changes that add the rest.
    pub fn arrange(&self, mut slots: &[DeviceSlot]) -> (Vec<GroupSpec>, Vec<Change>) {
        let group = |group: &Group| {
            let own;
            (own, slots) = slots.split_at(group.devices.len());
            GroupSpec { layout: group.layout, devices: own.to_vec() }
        };
        let groups = self.groups.iter().map(group).collect();
        let (spares, rest) = slots.split_at(self.spares.len());
        let (logs, caches) = rest.split_at(self.logs.len());
        let spares =
            spares.iter().map(|&spare| Change::Add { groups: Vec::new(), spares: vec![spare] });
        let (logs, caches) = (logs.iter().copied(), caches.iter().copied());
        (
            groups,
            spares.chain(logs.map(Change::AddLog)).chain(caches.map(Change::AddCache)).collect(),
        )
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub layout: Layout,
    pub devices: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum Keyword {
    Spare,
    Log,
    Cache,
    Mirror,
    Raidz { parity: usize, data: Option<usize> },
}

pub fn parse(words: &[String], force: bool) -> Result<Topology> {
    let mut runs: Vec<(Option<Keyword>, Vec<PathBuf>)> = Vec::new();
    for word in words {
        if let Some(keyword) = keyword(word)? {
            // Log devices mirror each other in any case.
            let last = runs.last().map(|(last, devices)| (*last, devices.is_empty()));
            match (last, keyword) {
                (Some((Some(Keyword::Log), true)), Keyword::Mirror) => {}
                // OpenZFS would take it for more of the log, and a guess either way could hurt.
                (
                    Some((Some(Keyword::Log | Keyword::Cache), _)),
                    Keyword::Mirror | Keyword::Raidz { .. },
                ) => {
                    bail!(
                        "'{word}' cannot follow log or cache devices; name the groups that hold data first"
                    )
                }
                _ => runs.push((Some(keyword), Vec::new())),
            }
            continue;
        }
        let device = paths::absolute(Path::new(word))?;
        match runs.last_mut() {
            Some((Some(_), devices)) => devices.push(device),
            _ => runs.push((None, vec![device])),
        }
    }
    let mut topology = Topology::default();
    for (keyword, devices) in runs {
        let (word, list) = match keyword {
            Some(Keyword::Spare) => ("spare", &mut topology.spares),
            Some(Keyword::Log) => ("log", &mut topology.logs),
            Some(Keyword::Cache) => ("cache", &mut topology.caches),
            _ => {
                topology.groups.push(Group { layout: layout(keyword, devices.len())?, devices });
                continue;
            }
        };
        ensure!(!devices.is_empty(), "{word} requires at least 1 device");
        list.extend(devices);
    }
    let unequal =
        topology.groups.windows(2).find(|pair| pair[0].layout.parity() != pair[1].layout.parity());
    match unequal.filter(|_| !force) {
        Some([one, other]) => Err(mismatch(one.layout, other.layout)),
        _ => Ok(topology),
    }
}

pub fn mismatch(one: Layout, other: Layout) -> anyhow::Error {
    let [one, other] =
        [one, other].map(|layout| format!("a {layout} group that can lose {}", layout.parity()));
    anyhow!(
        "mismatched replication level: {one} of its devices, and {other}; a pool is only as safe \
         as its weakest group, so make them equal or use '-f' to override"
    )
}

/// The layout that `word` gives to a group of this many devices.
pub fn reshaped(word: &str, devices: usize) -> Result<Layout> {
    let keyword = redundant(word);
    ensure!(
        keyword.is_some() || word == "plain",
        "'{word}' is not a layout; use plain, mirror, raidz1, raidz2 or raidz3"
    );
    if let Some(Keyword::Raidz { parity, data: None }) = keyword {
        // With one data column it would still be a mirror.
        let needed = parity + 2;
        ensure!(
            devices >= needed,
            "{word} requires at least {needed} devices, and the group has {devices}; name new \
             ones after the layout"
        );
    }
    layout(keyword, devices)
}

fn keyword(word: &str) -> Result<Option<Keyword>> {
    match word {
        "spare" => return Ok(Some(Keyword::Spare)),
        "log" => return Ok(Some(Keyword::Log)),
        "cache" => return Ok(Some(Keyword::Cache)),
        _ => {}
    }
    if let Some(redundant) = redundant(word) {
        return Ok(Some(redundant));
    }
    // With -s, a slip such as `miror` would become an image file in a pool with no redundancy.
    let lowercase = word.to_lowercase();
    let suspect = ["raid", "draid"].iter().any(|start| lowercase.starts_with(start))
        || strsim::damerau_levenshtein(&lowercase, "mirror") <= 2
        || strsim::damerau_levenshtein(&lowercase, "spare") <= 1
            && !word.contains(char::is_numeric)
        || OTHER_KINDS.contains(&word);
    ensure!(
        !suspect || word.contains(['/', '.']),
        "'{word}' is not a kind of group; use mirror, raidz1, raidz2, raidz3, spare, log or cache, \
         or write ./{word} for a file"
    );
    Ok(None)
}

fn redundant(word: &str) -> Option<Keyword> {
    if word == "mirror" {
        return Some(Keyword::Mirror);
    }
    let (kind, data) = match word.split_once(':') {
        Some((kind, data)) => (kind, Some(data.strip_suffix('d')?.parse::<u8>().ok()?.into())),
        None => (word, None),
    };
    let parity = match kind {
        "raidz" | "raidz1" => 1,
        "raidz2" => 2,
        "raidz3" => 3,
        _ => return None,
    };
    Some(Keyword::Raidz { parity, data })
}

fn layout(keyword: Option<Keyword>, devices: usize) -> Result<Layout> {
    let (kind, data, parity) = match keyword {
        None | Some(Keyword::Spare | Keyword::Log | Keyword::Cache) => ("a group".to_owned(), 1, 0),
        Some(Keyword::Mirror) => ("mirror".to_owned(), 1, devices.max(2) - 1),
        Some(Keyword::Raidz { parity, data }) => {
            (format!("raidz{parity}"), data.unwrap_or(devices.max(parity + 1) - parity), parity)
        }
    };
    let width = data + parity;
    ensure!(devices >= width, "{kind} requires at least {width} devices, and has {devices}");
    Layout::new(data, parity).with_context(|| {
        let (copies, columns) = (Layout::MAX_PARITY + 1, Layout::MAX_WIDTH);
        format!(
            "{kind} cannot be {width} wide: a mirror has 2 to {copies} devices, and raidz has at \
             least 1 data column and at most {columns} columns; use several groups"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group as (data, parity, devices).
    fn shape(line: &str, force: bool) -> Result<Vec<(usize, usize, usize)>> {
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let sizes =
            |group: &Group| (group.layout.data(), group.layout.parity(), group.devices.len());
        Ok(parse(&words, force)?.groups.iter().map(sizes).collect())
    }

    #[test]
    fn groups_run_to_the_next_keyword() {
        assert_eq!(shape("a ./log", false).unwrap(), [(1, 0, 1), (1, 0, 1)]);
        assert_eq!(shape("mirror a b raidz c d e", false).unwrap(), [(1, 1, 2), (2, 1, 3)]);
        assert_eq!(shape("raidz1:3d a b c d e", false).unwrap(), [(3, 1, 5)]);
        assert_eq!(shape("spare a b mirror c d", false).unwrap(), [(1, 1, 2)]);
        assert_eq!(shape("a mirror b c d", true).unwrap(), [(1, 0, 1), (1, 2, 3)]);
    }

    #[test]
    fn slips_are_named() {
        for (line, cause) in [
            ("mirror a", "mirror requires at least 2 devices"),
            ("mirror mirror a b", "mirror requires at least 2 devices"),
            ("mirror a b c d e", "mirror cannot be 5 wide"),
            ("raidz3 a b c", "raidz3 requires at least 4 devices"),
            ("raidz1:3d a b c", "raidz1 requires at least 4 devices"),
            ("raidz1:0d a b", "at least 1 data column"),
            ("raidz4 a b c d e", "'raidz4' is not a kind of group"),
            ("miror a b", "'miror' is not a kind of group"),
            ("mirror a b special c", "'special' is not a kind of group"),
            ("mirror a b log mirror", "log requires at least 1"),
            ("log a mirror b c", "'mirror' cannot follow log or cache devices"),
            ("a cache mirror b c", "'mirror' cannot follow log or cache devices"),
            ("mirror a b spares c", "'spares' is not a kind of group"),
            ("mirror a b spare", "spare requires at least 1"),
            ("a mirror b c", "mismatched replication level"),
        ] {
            let message = shape(line, false).unwrap_err().to_string();
            assert!(message.contains(cause), "{line}: {message}");
        }
    }
}
