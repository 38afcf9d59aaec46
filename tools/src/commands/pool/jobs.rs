//! Starts, pauses, resumes and cancels long jobs.

use anyhow::{Context, Result, ensure};
use cenote_engine::{JobKind, JobState, JobStatus};

use super::job_report::{activity, repairs, summary};
use super::wait::await_jobs;
use crate::cli::devices::{Pools, Routine};
use crate::control::Client;
use crate::control::devices::{DeviceRequest, JobAction};
use crate::control::protocol::Request;
use crate::text::{self, try_each};

pub fn action(pause: bool, cancel: bool) -> JobAction {
    match (pause, cancel) {
        (true, _) => JobAction::Pause,
        (_, true) => JobAction::Cancel,
        _ => JobAction::Start,
    }
}

pub fn routine(client: &Client, kind: JobKind, routine: &Routine) -> Result<()> {
    steer_each(client, &routine.chosen, kind, action(routine.pause, routine.stop), routine.wait)
}

/// All the pools start before any is waited for.
pub fn steer_each(
    client: &Client,
    chosen: &Pools,
    kind: JobKind,
    action: JobAction,
    wait: bool,
) -> Result<()> {
    let pools = client.pools_or_all(&chosen.pools)?;
    try_each(&pools, |pool| steer(client, pool, Some(kind), action, false))?;
    try_each(pools.iter().filter(|_| wait), |pool| await_success(client, pool, &[kind]))
}

/// With no `kind`, it acts on every job that the action suits.
pub fn steer(
    client: &Client,
    pool: &str,
    kind: Option<JobKind>,
    action: JobAction,
    wait: bool,
) -> Result<()> {
    let what = kind.map_or("the jobs of", activity);
    let verb = match action {
        JobAction::Start => kind.map(|kind| kind.to_string()).unwrap_or_default(),
        JobAction::Pause => format!("pause {what}"),
        JobAction::Resume => format!("resume {what}"),
        JobAction::Cancel => format!("cancel {what}"),
    };
    let ask = || {
        let kinds = kind.map_or_else(|| suited(client, pool, action), |kind| Ok(vec![kind]))?;
        for &kind in &kinds {
            client.ask::<()>(pool, &Request::Device(DeviceRequest::Job(kind, action)))?;
        }
        anyhow::Ok(kinds)
    };
    let kinds = ask().with_context(|| format!("cannot {verb} '{pool}'"))?;
    if wait { await_success(client, pool, &kinds) } else { Ok(()) }
}

fn suited(client: &Client, pool: &str, action: JobAction) -> Result<Vec<JobKind>> {
    let resuming = action == JobAction::Resume;
    let suits =
        |job: &JobStatus| job.ended.is_none() && (job.state != JobState::Running) == resuming;
    let jobs = client.status(pool)?.status.jobs;
    let kinds: Vec<_> = jobs.into_iter().filter(suits).map(|job| job.kind).collect();
    ensure!(!kinds.is_empty(), "no job is {}", if resuming { "paused" } else { "running" });
    Ok(kinds)
}

fn await_success(client: &Client, pool: &str, kinds: &[JobKind]) -> Result<()> {
    let status = await_jobs(client, pool, kinds)?;
    for &kind in kinds {
        let job = status.jobs.iter().find(|job| job.kind == kind);
        ensure!(
            job.is_none_or(|job| job.state == JobState::Finished),
            "the {kind} of '{pool}' was canceled"
        );
        if kind == JobKind::Scrub {
            let job = job.with_context(|| {
                format!("the scrub of '{pool}' gave way to a resilver; scrub again after it")
            })?;
            text::print(&format!("{pool}: {}\n", summary(&status, job)))?;
            ensure!(
                repairs(&status).1 == 0,
                "'{pool}' has data that cannot be repaired; `cenote pool status -v {pool}` names \
                 the files"
            );
        }
    }
    Ok(())
}
