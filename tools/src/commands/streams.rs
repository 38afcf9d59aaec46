//! `send` and `receive`.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cenote_engine::{Naming, ReceiveOptions, SendOptions, SendPart};

use super::dataset;
use crate::cli::versions::{Receive, Send};
use crate::control::versions::{self, Source, VersionRequest};
use crate::control::{Client, Direction, Transfer};
use crate::text::{self, Progress, escape, size, time};
use crate::{names, properties};

const LINE_INTERVAL: Duration = Duration::from_secs(1);

pub fn send(client: &Client, arguments: Send) -> Result<()> {
    let (snapshot, source, refusal) = match arguments.token.clone() {
        Some(token) => {
            let refusal = "cannot resume send".to_owned();
            let snapshot = cenote_engine::resumed_snapshot(&token).context(refusal.clone())?;
            (snapshot, Source::Token(token), refusal)
        }
        None => {
            let snapshot = arguments.snapshot.clone().unwrap_or_default();
            let source = Source::Snapshot(snapshot.clone(), send_options(&arguments, &snapshot));
            let refusal = format!("cannot send '{snapshot}'");
            (snapshot, source, refusal)
        }
    };
    send_from(client, &snapshot, source, &arguments).context(refusal)
}

fn send_options(arguments: &Send, snapshot: &str) -> SendOptions {
    let complete = |from: &String| match from.contains(['@', '#']) {
        true => names::beside(from, snapshot),
        false => names::beside(&format!("@{from}"), snapshot),
    };
    SendOptions {
        from: arguments.from.as_ref().or(arguments.all_from.as_ref()).map(complete),
        intermediates: arguments.all_from.is_some(),
        recursive: arguments.replicate,
        properties: arguments.properties,
        compressed: arguments.compressed,
    }
}

fn send_from(client: &Client, snapshot: &str, source: Source, arguments: &Send) -> Result<()> {
    let Send { dry_run, verbose, parsable, .. } = *arguments;
    names::split_snapshot(snapshot)?;
    ensure!(
        dry_run || !stdout().is_terminal(),
        "stream can not be written to a terminal; redirect the standard output to a file or a pipe"
    );
    let (verbose, watched) = (verbose || parsable, stderr().is_terminal() && !parsable);
    let estimate = verbose || (watched && !dry_run);
    let request = VersionRequest::Send { source, estimate, dry_run };
    let transfer = Transfer::begin(client, snapshot, request)?;
    let total_bytes = transfer.parts.iter().map(|part| part.estimated_bytes).sum();
    let plan = if verbose { describe(&transfer.parts, total_bytes, parsable) } else { "".into() };
    if dry_run {
        return text::print(&plan);
    }
    comment(&plan);
    let (bar, mut last_line) = (watched.then(|| Progress::new("sending")), Instant::now());
    let moved = |bytes, snapshot: Option<&str>| match &bar {
        Some(bar) => bar.update(bytes, total_bytes),
        None if verbose && last_line.elapsed() >= LINE_INTERVAL => {
            last_line = Instant::now();
            let (now, snapshot) = (time::clock(), escape(snapshot.unwrap_or("-")));
            comment(&match parsable {
                true => format!("{now}\t{bytes}\t{snapshot}\n"),
                false => format!("{now}   {:>5}   {snapshot}\n", size::format(bytes)),
            });
        }
        None => {}
    };
    transfer.run(stdout().as_fd(), Direction::Out, moved).map(drop)
}

fn describe(parts: &[SendPart], total_bytes: u64, parsable: bool) -> String {
    let line = |SendPart { from, snapshot, estimated_bytes: bytes }: &SendPart| {
        let (to, size) = (escape(snapshot), size::format(*bytes));
        match (from.as_ref().map(escape), parsable) {
            (None, true) => format!("full\t{to}\t{bytes}\n"),
            (Some(from), true) => format!("incremental\t{from}\t{to}\t{bytes}\n"),
            (None, false) => format!("full send of {to} estimated size is {size}\n"),
            (Some(from), false) => format!("send from {from} to {to} estimated size is {size}\n"),
        }
    };
    let total = match parsable {
        true => format!("size\t{total_bytes}\n"),
        false => format!("total estimated size is {}\n", size::format(total_bytes)),
    };
    parts.iter().map(line).chain([total]).collect()
}

/// The standard output is the stream's.
fn comment(lines: &str) {
    // Nobody listening is no reason to stop the transfer.
    let _ = stderr().write_all(lines.as_bytes());
}

pub fn receive(client: &Client, arguments: Receive) -> Result<()> {
    let target = arguments.target.clone();
    if arguments.abort {
        return client
            .ask_version(&target, VersionRequest::AbortReceive { target: target.clone() })
            .with_context(|| format!("cannot abort the receive into '{target}'"));
    }
    receive_into(client, &arguments).with_context(|| format!("cannot receive into '{target}'"))
}

fn receive_into(client: &Client, arguments: &Receive) -> Result<()> {
    ensure!(
        !stdin().is_terminal(),
        "stream can not be read from a terminal; pipe `cenote send` in, or redirect a file"
    );
    let request = VersionRequest::Receive(versions::Receive {
        target: arguments.target.clone(),
        options: receive_options(arguments)?,
        mount: !arguments.unmounted,
        force_unmount: arguments.force_unmount,
    });
    // Only a file has a size. The sender of a pipe may be drawing on the same terminal.
    let total_bytes = rustix::fs::fstat(stdin())?.st_size.unsigned_abs();
    let bar = match total_bytes {
        0 => arguments.verbose.then(|| Progress::open_ended("receiving")),
        _ => Some(Progress::new("receiving")),
    };
    let (started, transfer) =
        (Instant::now(), Transfer::begin(client, &arguments.target, request)?);
    let moved =
        move |bytes, _: Option<&str>| bar.iter().for_each(|bar| bar.update(bytes, total_bytes));
    let (bytes, received) = transfer.run(stdin().as_fd(), Direction::In, moved)?;
    if !arguments.verbose {
        return Ok(());
    }
    let seconds = started.elapsed().as_secs_f64();
    let (size, rate) = (size::format(bytes), size::format((bytes as f64 / seconds) as u64));
    let snapshots = received.iter().map(|name| format!("received snapshot {}\n", escape(name)));
    let summary = format!("received {size} stream in {seconds:.2} seconds ({rate}/sec)\n");
    text::print(&snapshots.chain([summary]).collect::<String>())
}

fn receive_options(arguments: &Receive) -> Result<ReceiveOptions> {
    let set = dataset::checked(&arguments.settings)?;
    let mut exclude = Vec::new();
    for name in arguments.excluded.iter().map(|name| properties::full_name(name)) {
        dataset::require_settable(name)?;
        let is_set = properties::value_of(&set, name).is_some();
        ensure!(!is_set, "property '{name}' specified multiple times");
        exclude.push(name.to_owned());
    }
    let naming = match arguments {
        Receive { without_pool: true, .. } => Naming::WithoutPool,
        Receive { last_element: true, .. } => Naming::LastElement,
        _ => Naming::Exact,
    };
    let Receive { force, resumable, .. } = *arguments;
    Ok(ReceiveOptions { force, resumable, naming, set, exclude, ..ReceiveOptions::default() })
}
