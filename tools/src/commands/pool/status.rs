//! `pool status`: health, the tree of devices with their errors, the last scrub and the damage.

use anyhow::Result;
use cenote_engine::{Clock, Damage, ScrubStatus, Status};
use cenote_pool::{GroupStatus, Health, MemberState, MemberStatus, PoolStatus};
use serde_json::{Map, Value, json};

use super::each_pool;
use super::listing::{NO_POOLS, POOLS, heading, health_name};
use crate::cli;
use crate::control::Client;
use crate::control::protocol::{MountReport, Request};
use crate::host::Host;
use crate::text::{self, Align, Table, escape, size, time};

pub fn show(client: &Client, arguments: &cli::pool::Status) -> Result<()> {
    let (mut pages, mut entries, mut healthy) = (Vec::new(), Map::new(), 0);
    let outcome = each_pool(client, &arguments.pools, "open", |pool| {
        let status = client.status(pool)?.status;
        if arguments.troubled_only && advice(&status).is_none() {
            healthy += 1;
            return Ok(());
        }
        let mounts = client.mounts(pool)?;
        let damage = arguments.verbose.then(|| client.ask::<Vec<Damage>>(pool, &Request::Damage));
        let files = damage.transpose()?.map(|damage| {
            damage.iter().map(|damage| damaged_name(damage, &mounts)).collect::<Vec<_>>()
        });
        if arguments.json {
            entries.insert(pool.to_owned(), entry(&status, files, &mounts));
        } else {
            pages.push(page(&status, files));
        }
        Ok(())
    });
    let printed = match &arguments.pools[..] {
        _ if arguments.json => POOLS.print_json("status", entries),
        _ if !pages.is_empty() || outcome.is_err() => text::print(&pages.join("\n")),
        _ if healthy == 0 => text::print(NO_POOLS),
        [pool] => text::print(&format!("pool '{pool}' is healthy\n")),
        _ => text::print("all pools are healthy\n"),
    };
    printed.and(outcome)
}

/// The pool, a group or a device.
struct Node {
    name: String,
    kind: String,
    state: &'static str,
    /// Read, write and checksum errors; only devices have any.
    errors: [u64; 3],
    traffic: Option<(u64, u64)>,
    children: Vec<Node>,
}

impl Node {
    fn of_pool(pool: &PoolStatus) -> Self {
        let groups = pool.groups.iter().enumerate().map(Self::of_group).collect();
        Self::branch(pool.name.clone(), "root".to_owned(), health_name(pool.health), groups)
    }

    fn of_group((index, group): (usize, &GroupStatus)) -> Self {
        let mut members: Vec<_> = group.members.iter().map(Self::of_member).collect();
        if members.len() == 1 {
            return members.remove(0);
        }
        let state = match group.health {
            Health::Suspended => "UNAVAIL",
            health => health_name(health),
        };
        let kind = group.layout.to_string();
        Self::branch(format!("{kind}-{index}"), kind.replace(char::is_numeric, ""), state, members)
    }

    fn of_member(member: &MemberStatus) -> Self {
        Self {
            name: member.path.clone(),
            kind: if member.path.starts_with("/dev/") { "disk" } else { "file" }.to_owned(),
            state: match member.state {
                MemberState::Online => "ONLINE",
                MemberState::Stale => "DEGRADED",
                MemberState::Faulted => "FAULTED",
                MemberState::Missing => "UNAVAIL",
                MemberState::Offline => "OFFLINE",
            },
            errors: [member.read_errors, member.write_errors, member.checksum_errors],
            traffic: Some((member.reads.bytes, member.writes.bytes)),
            children: Vec::new(),
        }
    }

    fn branch(name: String, kind: String, state: &'static str, children: Vec<Self>) -> Self {
        Self { name, kind, state, errors: [0; 3], traffic: None, children }
    }

    fn add_rows(&self, table: &mut Table, indent: usize) {
        let labels = [format!("{:indent$}{}", "", self.name), self.state.to_owned()];
        table.push(labels.into_iter().chain(self.errors.map(|count| count.to_string())));
        self.children.iter().for_each(|child| child.add_rows(table, indent + 2));
    }

    fn json(&self) -> (String, Value) {
        let [read, write, checksum] = self.errors;
        let mut entry = json!({
            "name": self.name, "vdev_type": self.kind, "state": self.state,
            "read_errors": read, "write_errors": write, "checksum_errors": checksum,
        });
        if let Some((read, written)) = self.traffic {
            entry["path"] = json!(self.name);
            entry["bytes_read"] = json!(read);
            entry["bytes_written"] = json!(written);
        } else {
            entry["vdevs"] = self.children.iter().map(Self::json).collect();
        }
        (self.name.clone(), entry)
    }
}

/// What is most wrong, and what to do about it.
fn advice(status: &Status) -> Option<(&'static str, &'static str)> {
    let members = || status.pool.groups.iter().flat_map(|group| &group.members);
    let any_is = |state| members().any(|member| member.state == state);
    let erred = |one: &MemberStatus| one.read_errors + one.write_errors + one.checksum_errors > 0;
    Some(if status.pool.health == Health::Suspended && status.pool.read_only {
        ("Too many devices are missing, so only some files can be read.", "Copy out what you can.")
    } else if status.pool.health == Health::Suspended {
        (
            "Too many devices have failed, so writes and syncs are refused.",
            "Run `cenote pool export -f`, bring the devices back, and import the pool.",
        )
    } else if status.damaged_objects > 0 {
        (
            "Some data is damaged beyond what redundancy can repair.",
            "Restore or delete the files that `cenote pool status -v` names, then scrub.",
        )
    } else if any_is(MemberState::Missing) || any_is(MemberState::Faulted) {
        (
            "A device is missing or has failed. The pool works, with less redundancy.",
            "Bring the device back, then export and import the pool; it will catch up.",
        )
    } else if any_is(MemberState::Stale) {
        (
            "A device lacks what was written while it was away.",
            "Wait for it to catch up, or run `cenote pool scrub -w`.",
        )
    } else if members().any(erred) {
        (
            "A device has had errors. Redundancy covered them, and no data is lost.",
            "Run `cenote pool scrub -w`, and distrust the device if its counts grow.",
        )
    } else {
        return None;
    })
}

/// A path that can be opened if the dataset is mounted, and `dataset:/path` otherwise.
fn damaged_name(damage: &Damage, mounts: &[MountReport]) -> String {
    let Some(path) = &damage.path else { return escape(format!("{}:<metadata>", damage.dataset)) };
    let mount = mounts.iter().find(|mount| mount.dataset == damage.dataset);
    let place =
        mount.map_or(format!("{}:", damage.dataset), |mount| mount.path.display().to_string());
    escape(place) + &escape(path)
}

pub fn scan_summary(scrub: &ScrubStatus) -> String {
    let ScrubStatus { started, scanned_bytes, total_bytes, errors, .. } = *scrub;
    let kind = if scrub.resilver { "resilver" } else { "scrub" };
    let repaired = size::format(scrub.repaired_bytes);
    let end = scrub.finished.unwrap_or_else(|| Host.now());
    let seconds = end.seconds.saturating_sub(started.seconds).max(0).unsigned_abs();
    if scrub.finished.is_some() {
        let (took, date) = (time::duration(seconds), time::date(end.seconds, time::TO_THE_SECOND));
        return format!("{kind} repaired {repaired} in {took} with {errors} errors on {date}");
    }
    let rate = scanned_bytes / seconds.max(1);
    let left = total_bytes.saturating_sub(scanned_bytes).checked_div(rate).map(time::duration);
    format!(
        "{kind} in progress since {}\n\t{} / {} scanned at {}/s, {repaired} repaired, {}",
        time::date(started.seconds, time::TO_THE_SECOND),
        size::format(scanned_bytes),
        size::format(total_bytes),
        size::format(rate),
        left.map_or("no estimated completion time".to_owned(), |left| left + " to go"),
    )
}

fn page(status: &Status, damaged: Option<Vec<String>>) -> String {
    let pool = &status.pool;
    let mut page = format!("  pool: {}\n state: {}\n", pool.name, health_name(pool.health));
    if let Some((problem, action)) = advice(status) {
        page += &format!("status: {problem}\naction: {action}\n");
    }
    if let Some(scrub) = &status.scrub {
        page += &format!("  scan: {}\n", scan_summary(scrub));
    }
    let labels = ["name", "state"].map(|title| (title, Align::Left));
    let counts = ["read", "write", "cksum"].map(|title| (title, Align::Right));
    let mut table = Table::new(labels.into_iter().chain(counts));
    Node::of_pool(pool).add_rows(&mut table, 0);
    let config: String = table.render(false).lines().map(|line| format!("\t{line}\n")).collect();
    let errors = match (damaged, status.damaged_objects) {
        (Some(files), _) if !files.is_empty() => format!(
            "Permanent errors have been detected in the following files:\n\n        {}",
            files.join("\n        ")
        ),
        (_, 0) => "No known data errors".to_owned(),
        (_, count) => format!("{count} data errors, use '-v' for a list"),
    };
    format!("{page}config:\n\n{config}\nerrors: {errors}\n")
}

fn entry(status: &Status, damaged: Option<Vec<String>>, mounts: &[MountReport]) -> Value {
    let mut entry = heading(&status.pool);
    if let Some((problem, action)) = advice(status) {
        entry["status"] = json!(problem);
        entry["action"] = json!(action);
    }
    if let Some(scrub) = &status.scrub {
        entry["scan_stats"] = json!({
            "function": if scrub.resilver { "RESILVER" } else { "SCRUB" },
            "state": if scrub.finished.is_some() { "FINISHED" } else { "SCANNING" },
            "start_time": scrub.started.seconds,
            "end_time": scrub.finished.map(|end| end.seconds),
            "to_examine": scrub.total_bytes,
            "examined": scrub.scanned_bytes,
            "processed": scrub.repaired_bytes,
            "errors": scrub.errors,
        });
    }
    entry["vdevs"] = Value::from_iter([Node::of_pool(&status.pool).json()]);
    entry["error_count"] = json!(status.damaged_objects);
    if let Some(files) = damaged {
        entry["errlist"] = json!(files);
    }
    entry["mounts"] = json!(mounts);
    entry
}
