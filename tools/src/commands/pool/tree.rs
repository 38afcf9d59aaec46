//! A pool as the tree of groups and devices that `status`, `list -v` and `iostat -v` show.

use cenote_pool::{GroupStatus, Health, MemberState, MemberStatus, PoolStatus};
use serde_json::{Value, json};

use crate::devices::members;

pub fn health_name(health: Health) -> &'static str {
    match health {
        Health::Online => "ONLINE",
        Health::Degraded => "DEGRADED",
        Health::Suspended => "SUSPENDED",
    }
}

pub fn state_name(state: MemberState) -> &'static str {
    match state {
        MemberState::Online => "ONLINE",
        MemberState::Stale => "DEGRADED",
        MemberState::Faulted => "FAULTED",
        MemberState::Missing => "UNAVAIL",
        MemberState::Offline => "OFFLINE",
    }
}

/// The pool, a group, a replacement or a device.
pub struct Node<'a> {
    pub name: String,
    kind: String,
    pub state: &'static str,
    pub note: Option<String>,
    /// Present if it is a device.
    pub member: Option<&'a MemberStatus>,
    group: Option<&'a GroupStatus>,
    pub children: Vec<Self>,
}

impl<'a> Node<'a> {
    pub fn of_pool(pool: &'a PoolStatus) -> Self {
        let groups = pool.groups.iter().map(|group| Self::of_group(pool, group)).collect();
        Self::branch(pool.name.clone(), "root", health_name(pool.health), groups)
    }

    pub fn spares(pool: &'a PoolStatus) -> impl Iterator<Item = Self> {
        pool.spares.iter().map(|spare| {
            let node = Self::of_member(pool, spare);
            Self {
                state: if spare.state == MemberState::Online { "AVAIL" } else { node.state },
                ..node
            }
        })
    }

    /// The log devices and the cache devices, each under a heading if there are any.
    pub fn auxiliaries(pool: &'a PoolStatus) -> Vec<Self> {
        let [logs, caches, _spares] = members::others(pool);
        let kinds = [logs, caches].into_iter().filter(|kind| !kind.1.is_empty());
        let heading = |(name, all): (&str, &'a [MemberStatus])| {
            let devices = all.iter().map(|member| Self::of_member(pool, member));
            Self::branch(name.to_owned(), name, "-", devices.collect())
        };
        kinds.map(heading).collect()
    }

    fn of_group(pool: &'a PoolStatus, group: &'a GroupStatus) -> Self {
        let place = |(index, old): (usize, &'a MemberStatus)| {
            let Some(new) = group.members.iter().find(|new| new.replaces == Some(old.id)) else {
                return Self::of_member(pool, old);
            };
            let state = if old.state == MemberState::Online { "ONLINE" } else { "DEGRADED" };
            let pair = [old, new].map(|member| Self::of_member(pool, member));
            Self::branch(format!("replacing-{index}"), "replacing", state, pair.into())
        };
        let originals = group.members.iter().filter(|member| member.replaces.is_none());
        let mut places: Vec<_> = originals.enumerate().map(place).collect();
        if places.len() == 1 {
            return places.remove(0);
        }
        let state = match group.health {
            Health::Suspended => "UNAVAIL",
            health => health_name(health),
        };
        let (layout, (data, parity)) = (group.layout, (group.layout.data(), group.layout.parity()));
        let note = match group.former_layout {
            Some(old) => {
                Some(format!("reshaping {}+{} to {data}+{parity}", old.data(), old.parity()))
            }
            None => (places.len() > layout.width())
                .then(|| format!("{data}+{parity} spread over {}", places.len())),
        };
        let kind = layout.to_string().replace(char::is_numeric, "");
        let name = members::group_name(layout, group.number);
        Self { note, group: Some(group), ..Self::branch(name, &kind, state, places) }
    }

    fn of_member(pool: &PoolStatus, member: &'a MemberStatus) -> Self {
        let kind = if member.path.starts_with("/dev/") { "disk" } else { "file" };
        let leaving = member.is_leaving.then_some("removing");
        let note = leaving.or((member.state == MemberState::Stale).then_some("resilvering"));
        let leaf =
            Self::branch(members::name(pool, member), kind, state_name(member.state), Vec::new());
        Self { note: note.map(str::to_owned), member: Some(member), ..leaf }
    }

    fn branch(name: String, kind: &str, state: &'static str, children: Vec<Self>) -> Self {
        Self { name, kind: kind.to_owned(), state, note: None, member: None, group: None, children }
    }

    /// This node and all below it, each with its depth.
    pub fn descend(&self) -> Vec<(usize, &Self)> {
        let below = self.children.iter().flat_map(Self::descend);
        [(0, self)].into_iter().chain(below.map(|(depth, node)| (depth + 1, node))).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &'a MemberStatus> {
        self.descend().into_iter().filter_map(|(_, node)| node.member)
    }

    /// Raw bytes: its size, and how much of that is cut into segments.
    pub fn space(&self) -> (u64, u64) {
        let counted =
            self.members().filter(|member| self.member.is_some() || member.replaces.is_none());
        counted
            .fold((0, 0), |sum, member| (sum.0 + member.size_bytes, sum.1 + member.allocated_bytes))
    }

    /// Read, write and checksum errors; only devices have any.
    pub fn errors(&self) -> [u64; 3] {
        self.member.map_or([0; 3], |one| [one.read_errors, one.write_errors, one.checksum_errors])
    }

    /// Its key and value in `pool status -j`.
    pub fn json(&self) -> (String, Value) {
        let ([read, write, checksum], (size, allocated)) = (self.errors(), self.space());
        let mut entry = json!({
            "name": self.name, "vdev_type": self.kind, "state": self.state,
            "read_errors": read, "write_errors": write, "checksum_errors": checksum,
            "total_space": size, "alloc_space": allocated,
        });
        if let Some(GroupStatus { layout, .. }) = self.group {
            (entry["ndata"], entry["nparity"]) = (json!(layout.data()), json!(layout.parity()));
        }
        if let Some(member) = self.member {
            entry["guid"] = json!(member.id.to_string());
            entry["path"] = json!(member.path);
            entry["removing"] = json!(member.is_leaving);
            entry["bytes_read"] = json!(member.reads.bytes);
            entry["bytes_written"] = json!(member.writes.bytes);
        } else {
            entry["vdevs"] = self.children.iter().map(Self::json).collect();
        }
        (self.name.clone(), entry)
    }
}
