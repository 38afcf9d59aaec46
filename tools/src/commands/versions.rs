//! The commands that branch, rename, rewind and hold versions of datasets.

use anyhow::{Context, Result, ensure};
use cenote_engine::DatasetInfo;

use super::{dataset, diff, streams};
use crate::cli::versions::{Command, Holds, Tagged, reach};
use crate::control::Client;
use crate::control::versions::{Rename, VersionRequest as Request};
use crate::names;
use crate::properties::Setting;
use crate::text::{self, Align, Table, time};

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Clone { parents, settings, snapshot, dataset } => {
            clone(client, snapshot, &dataset, parents, &settings)
                .with_context(|| format!("cannot create '{dataset}'"))
        }
        Command::Promote { clone } => client
            .ask_version(&clone, Request::Promote { name: clone.clone() })
            .with_context(|| format!("cannot promote '{clone}'")),
        Command::Rename { force, parents, recursive, old, new } => {
            rename(client, Rename { from: old.clone(), to: new, recursive, parents, force })
                .with_context(|| format!("cannot rename '{old}'"))
        }
        Command::Rollback { later, clones, force, snapshot } => {
            let request = Request::Rollback {
                snapshot: snapshot.clone(),
                reach: reach(later, clones),
                force,
            };
            names::split_snapshot(&snapshot)
                .and_then(|_| client.ask_version(&snapshot, request))
                .with_context(|| format!("cannot rollback to '{snapshot}'"))
        }
        Command::Hold(tagged) => {
            change_holds(client, &tagged, "hold", |tag, snapshots| Request::Hold { tag, snapshots })
        }
        Command::Release(tagged) => {
            let request = |tag, snapshots| Request::Release { tag, snapshots };
            change_holds(client, &tagged, "release hold from", request)
        }
        Command::Holds(arguments) => list_holds(client, &arguments),
        Command::Bookmark { source, bookmark: name } => {
            let (source, name) = (names::beside(&source, &name), names::beside(&name, &source));
            bookmark(client, source, &name)
                .with_context(|| format!("cannot create bookmark '{name}'"))
        }
        Command::Diff(arguments) => diff::run(client, &arguments),
        Command::Send(arguments) => streams::send(client, arguments),
        Command::Receive(arguments) => streams::receive(client, arguments),
    }
}

fn clone(
    client: &Client,
    snapshot: String,
    name: &str,
    parents: bool,
    settings: &[Setting],
) -> Result<()> {
    names::split_snapshot(&snapshot)?;
    ensure!(
        names::pool(&snapshot) == names::pool(name),
        "source and target pools differ; copy it with `cenote send` and `cenote receive`"
    );
    let settings = dataset::checked(settings)?;
    client.ask_version(name, Request::Clone { snapshot, name: name.to_owned(), parents, settings })
}

fn rename(client: &Client, mut request: Rename) -> Result<()> {
    let (from, to) = (request.from.clone(), &mut request.to);
    match from.matches(['@', '#']).next() {
        Some(mark) => {
            if !to.contains(['/', '@', '#']) {
                to.insert_str(0, mark);
            }
            *to = names::beside(to, &from);
            ensure!(
                to.starts_with(&format!("{}{mark}", names::filesystem(&from))),
                "snapshots and bookmarks must be part of same dataset; write {mark}NAME"
            );
        }
        None => ensure!(
            names::pool(&from) == names::pool(to),
            "datasets must be within same pool; copy it with `cenote send` and `cenote receive`"
        ),
    }
    ensure!(!request.recursive || names::is_snapshot(&from), "'-r' applies only to snapshots");
    client.ask_version(&from, Request::Rename(request))
}

fn bookmark(client: &Client, source: String, name: &str) -> Result<()> {
    ensure!(name.contains('#'), "missing '#' delimiter; write FILESYSTEM#NAME");
    client.ask_version(name, Request::Bookmark { source, name: name.to_owned() })
}

fn select(client: &Client, snapshot: &str, recursive: bool) -> Result<Vec<DatasetInfo>> {
    names::split_snapshot(snapshot)?;
    if !recursive {
        return client.datasets(snapshot, 0, false);
    }
    client
        .ask_version(snapshot, Request::Namesakes { snapshot: snapshot.to_owned() })
        .with_context(|| format!("cannot open '{snapshot}'"))
}

fn change_holds(
    client: &Client,
    Tagged { recursive, tag, snapshots }: &Tagged,
    verb: &str,
    request: impl Fn(String, Vec<String>) -> Request,
) -> Result<()> {
    text::try_each(snapshots, |name| {
        let chosen = select(client, name, *recursive)?.into_iter().map(|found| found.name);
        client
            .ask_version(name, request(tag.clone(), chosen.collect()))
            .with_context(|| format!("cannot {verb} snapshot '{name}'"))
    })
}

fn list_holds(client: &Client, arguments: &Holds) -> Result<()> {
    let mut table = Table::new(["name", "tag", "timestamp"].map(|title| (title, Align::Left)));
    let outcome = text::try_each(&arguments.snapshots, |name| {
        for snapshot in select(client, name, arguments.recursive)? {
            for (tag, taken) in snapshot.holds {
                let when = match arguments.exact {
                    true => taken.seconds.to_string(),
                    false => time::date(taken.seconds, time::TO_THE_MINUTE),
                };
                table.push([snapshot.name.clone(), tag, when]);
            }
        }
        Ok(())
    });
    text::print(&table.render(arguments.scripted)).and(outcome)
}
