//! `pool wait`, and the `-w` of the commands that start a job.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::{JobKind, JobState, JobStatus, Status};
use cenote_pool::Health;
use clap::ValueEnum;
use serde_json::{Map, json};

use super::job_report::activity;
use super::listing::POOLS;
use crate::cli::monitor::{Activity, Wait};
use crate::control::Client;
use crate::devices::members;
use crate::text::{self, Progress, size, time};

/// The daemon is asked after a hundredth of the time waited so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

struct Poller<'a> {
    pool: &'a str,
    started: Instant,
    progress: Option<(JobKind, Progress)>,
}

impl<'a> Poller<'a> {
    fn new(pool: &'a str) -> Self {
        Self { pool, started: Instant::now(), progress: None }
    }

    /// Fails if `job` will not end without help.
    fn require_unblocked(&self, job: &JobStatus) -> Result<()> {
        let (kind, pool) = (job.kind, self.pool);
        match &job.state {
            JobState::Blocked(cause) => bail!("the {kind} of '{pool}' cannot go on: {cause}"),
            _ => Ok(()),
        }
    }

    fn show(&mut self, job: &JobStatus) {
        self.progress.take_if(|shown| shown.0 != job.kind);
        let begin = || (job.kind, Progress::joining(activity(job.kind), job.done_bytes));
        let shown = self.progress.get_or_insert_with(begin);
        shown.1.update(job.done_bytes, job.total_bytes);
    }

    fn pause(&self, status: &Status) -> Result<()> {
        let pool = self.pool;
        ensure!(!status.pool.read_only, "'{pool}' is imported read-only, so its jobs do not run");
        ensure!(
            status.pool.health != Health::Suspended,
            "the work on '{pool}' was cut short: pool I/O is currently suspended"
        );
        std::thread::sleep((self.started.elapsed() / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        Ok(())
    }
}

/// Returns once all jobs of these kinds have ended. A paused one is a failure: whoever waits is
/// about to rely on the result.
pub fn await_jobs(client: &Client, pool: &str, kinds: &[JobKind]) -> Result<Status> {
    let mut poller = Poller::new(pool);
    loop {
        let status = client.status(pool).context("the wait was cut short")?.status;
        let Some(job) =
            status.jobs.iter().find(|job| kinds.contains(&job.kind) && job.ended.is_none())
        else {
            return Ok(status);
        };
        poller.require_unblocked(job)?;
        ensure!(
            job.state != JobState::Paused,
            "the {} of '{pool}' is paused; `cenote pool resume -w {pool}` goes on with it",
            job.kind
        );
        poller.show(job);
        poller.pause(&status)?;
    }
}

fn job_of(status: &Status, activity: Activity) -> Option<&JobStatus> {
    let is_replacing = || members::all(&status.pool).any(|member| member.replaces.is_some());
    let kind = match activity {
        Activity::Replace if is_replacing() => JobKind::Resilver,
        Activity::Discard | Activity::Free | Activity::Initialize | Activity::Replace => {
            return None;
        }
        Activity::Remove => JobKind::Remove,
        Activity::Resilver => JobKind::Resilver,
        Activity::Scrub => JobKind::Scrub,
        Activity::Trim => JobKind::Trim,
        Activity::Reshape => JobKind::Reshape,
        Activity::Rebalance => JobKind::Rebalance,
    };
    status.jobs.iter().find(|job| job.kind == kind && job.ended.is_none())
}

fn remaining_bytes(status: &Status, activity: Activity) -> u64 {
    match job_of(status, activity) {
        Some(job) => job.total_bytes.saturating_sub(job.done_bytes),
        None if activity == Activity::Free => status.freeing_bytes,
        None => 0,
    }
}

pub fn wait(client: &Client, arguments: &Wait) -> Result<()> {
    let Wait { pool, interval, format, .. } = arguments;
    let is_wanted =
        |one: &Activity| arguments.activities.is_empty() || arguments.activities.contains(one);
    let activities: Vec<_> = Activity::value_variants().iter().copied().filter(is_wanted).collect();
    let mut status = client.status(pool).with_context(|| format!("cannot open '{pool}'"))?.status;
    let (mut poller, mut printed) = (Poller::new(pool), None::<Instant>);
    loop {
        let jobs = activities.iter().filter_map(|&activity| job_of(&status, activity));
        jobs.clone().try_for_each(|job| poller.require_unblocked(job))?;
        let running = jobs.clone().find(|job| job.state == JobState::Running);
        let is_over =
            running.is_none() && !(is_wanted(&Activity::Free) && status.freeing_bytes > 0);
        let is_due =
            interval.is_some_and(|interval| printed.is_none_or(|at| at.elapsed() >= interval));
        if is_due || (is_over && (interval.is_some() || format.json)) {
            print_row(arguments, &activities, &status, printed.is_none())?;
            printed = Some(Instant::now());
        }
        if is_over {
            return Ok(());
        }
        running.filter(|_| interval.is_none()).into_iter().for_each(|job| poller.show(job));
        poller.pause(&status)?;
        status = match client.status(pool) {
            // As in OpenZFS, an export ends the wait. Its last commit leaves the pool read-only.
            Ok(report) if report.status.pool.read_only => return Ok(()),
            Ok(report) => report.status,
            Err(_) if !client.run_dir.pools()?.contains(pool) => return Ok(()),
            Err(error) => return Err(error),
        };
    }
}

fn print_row(
    arguments: &Wait,
    activities: &[Activity],
    status: &Status,
    is_first: bool,
) -> Result<()> {
    let format = arguments.format;
    let columns = activities.iter().filter_map(|&activity| {
        Some((
            activity.to_possible_value()?.get_name().to_owned(),
            remaining_bytes(status, activity),
        ))
    });
    if format.json {
        let remaining: Map<_, _> = columns.map(|(name, bytes)| (name, json!(bytes))).collect();
        let entry = json!({ "name": arguments.pool, "remaining": remaining });
        return POOLS.print_json("wait", Map::from_iter([(arguments.pool.clone(), entry)]));
    }
    let (mut header, mut cells) = (String::new(), Vec::new());
    for (name, bytes) in columns {
        let width = name.len().max(if format.exact { 14 } else { 6 }) + 2;
        let cell = if format.exact { bytes.to_string() } else { size::count(bytes) };
        header += &format!("{:>width$}", name.to_uppercase());
        cells.push(if format.scripted { cell } else { format!("{cell:>width$}") });
    }
    let header = if is_first && !format.scripted { header + "\n" } else { String::new() };
    let row = cells.join(if format.scripted { "\t" } else { "" });
    text::print(&format!("{}{header}{row}\n", time::stamp(arguments.stamp)))
}
