//! `pool status`: health, the tree of devices with their errors, the jobs and the damage.

use anyhow::Result;
use cenote_engine::{Damage, JobState, Status};
use cenote_pool::{Health, MemberState, MemberStatus, PoolStatus};
use serde_json::{Map, Value, json};

use super::job_report;
use super::listing::{NO_POOLS, POOLS, heading};
use super::tree::{Node, health_name};
use crate::cli;
use crate::control::Client;
use crate::control::protocol::{MountReport, PoolReport, Request};
use crate::text::{self, Align, Table, escape};

pub fn show(client: &Client, arguments: &cli::pool::Status) -> Result<()> {
    let (mut pages, mut entries, mut healthy) = (Vec::new(), Map::new(), 0);
    let outcome = client.each_pool(&arguments.pools, "open", |pool| {
        let report = client.status(pool)?;
        if arguments.troubled_only && advice(&report.status).is_none() {
            healthy += 1;
            return Ok(());
        }
        // The table of mounts is locked while one changes, which the plain status must not wait for.
        let needs_mounts = arguments.verbose || arguments.json;
        let mounts = if needs_mounts { client.mounts(pool)? } else { Vec::new() };
        let damage = arguments.verbose.then(|| client.ask::<Vec<Damage>>(pool, &Request::Damage));
        let files = damage.transpose()?.map(|damage| {
            damage.iter().map(|damage| damaged_name(damage, &mounts)).collect::<Vec<_>>()
        });
        if arguments.json {
            entries.insert(pool.to_owned(), entry(&report.status, files, &mounts));
        } else {
            pages.push(page(&report, files, arguments.ids));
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
    } else if status.jobs.iter().any(|job| matches!(job.state, JobState::Blocked(_))) {
        (
            "A job cannot go on, for the reason below.",
            "Put that right, and run `cenote pool resume`.",
        )
    } else if any_is(MemberState::Stale) {
        (
            "A device lacks some of its data, and is being resilvered.",
            "Wait for that with `cenote pool wait`; if it is paused, run `cenote pool resume`.",
        )
    } else if any_is(MemberState::Missing) || any_is(MemberState::Faulted) {
        (
            "A device is missing or has failed. The pool works, with less redundancy.",
            "Bring it back with `cenote pool online`, or use `cenote pool replace`.",
        )
    } else if any_is(MemberState::Offline) {
        (
            "A device was taken offline. The pool works, with less redundancy.",
            "Bring it back with `cenote pool online`, or use `cenote pool replace`.",
        )
    } else if members().any(erred) {
        (
            "A device has had errors. Redundancy covered them, and no data is lost.",
            "Run `cenote pool scrub -w`. Then `cenote pool clear`, or `cenote pool replace` it.",
        )
    } else if (status.pool.logs.iter().chain(&status.pool.caches))
        .any(|one| erred(one) || one.state != MemberState::Online)
    {
        (
            "A log or cache device is out of use, or has had errors. The pool works without it.",
            "Use `cenote pool online` or `cenote pool clear`, or `cenote pool remove` it.",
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

/// The daemon keeps a deleted image file open, so nothing else shows the loss until an export.
fn has_left_its_path(member: &MemberStatus) -> bool {
    member.state == MemberState::Online && matches!(std::fs::exists(&member.path), Ok(false))
}

fn config(pool: &PoolStatus, by_id: bool) -> String {
    let labels = ["name", "state"].map(|title| (title, Align::Left));
    let counts = ["read", "write", "cksum"].map(|title| (title, Align::Right));
    let mut table = Table::new(labels.into_iter().chain(counts).chain([("", Align::Left)]));
    let label = |depth: usize, node: &Node<'_>| {
        let id = node.member.filter(|_| by_id).map(|member| member.id.to_string());
        ["  ".repeat(depth) + id.as_ref().unwrap_or(&node.name), node.state.to_owned()]
    };
    let roots: Vec<_> = [Node::of_pool(pool)].into_iter().chain(Node::auxiliaries(pool)).collect();
    for (index, (depth, node)) in roots.iter().flat_map(Node::descend).enumerate() {
        if depth == 0 && index > 0 {
            table.push([node.name.clone()]);
            continue;
        }
        let cells =
            label(depth, node).into_iter().chain(node.errors().map(|count| count.to_string()));
        let gone = node.member.is_some_and(has_left_its_path).then_some("gone from this path");
        table.push(cells.chain(node.note.as_deref().or(gone).map(|note| format!("({note})"))));
    }
    if !pool.spares.is_empty() {
        table.push(["spares".to_owned()]);
        Node::spares(pool).for_each(|spare| table.push(label(1, &spare)));
    }
    table.render(false).lines().map(|line| format!("\t{line}\n")).collect()
}

fn page(report: &PoolReport, damaged: Option<Vec<String>>, by_id: bool) -> String {
    let (status, pool) = (&report.status, &report.status.pool);
    let mut page = format!("  pool: {}\n state: {}\n", pool.name, health_name(pool.health));
    if let Some((problem, action)) = advice(status) {
        page += &format!("status: {problem}\naction: {action}\n");
        let file = report.log.as_ref().map(|log| format!(", and {}", escape(log)));
        page += &format!(
            "   see: `cenote pool history -i {}`{}\n",
            pool.name,
            file.unwrap_or_default()
        );
    }
    for job in &status.jobs {
        let topic = if job_report::is_scan(job) { "scan".to_owned() } else { job.kind.to_string() };
        page += &format!("{topic:>6}: {}\n", job_report::summary(status, job));
    }
    let config = config(pool, by_id);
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
    for (key, job) in status.jobs.iter().map(|job| job_report::entry(status, job)) {
        entry[key] = job;
    }
    entry["vdevs"] = Value::from_iter([Node::of_pool(&status.pool).json()]);
    entry["spares"] = Node::spares(&status.pool).map(|spare| spare.json()).collect();
    for kind in Node::auxiliaries(&status.pool) {
        let key = if kind.name == "cache" { "l2cache" } else { &kind.name };
        entry[key] = kind.children.iter().map(Node::json).collect();
    }
    entry["error_count"] = json!(status.damaged_objects);
    if let Some(files) = damaged {
        entry["errlist"] = json!(files);
    }
    entry["mounts"] = json!(mounts);
    entry
}
