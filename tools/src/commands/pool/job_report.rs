//! Says how a long job stands, for people and in JSON.

use cenote_engine::{Clock, JobKind, JobState, JobStatus, Status};
use serde_json::{Value, json};

use crate::host::Host;
use crate::text::{escape, size, time};

pub fn activity(kind: JobKind) -> &'static str {
    match kind {
        JobKind::Scrub => "scrubbing",
        JobKind::Resilver => "resilvering",
        JobKind::Remove => "removing",
        JobKind::Reshape => "reshaping",
        JobKind::Rebalance => "rebalancing",
        JobKind::Trim => "trimming",
    }
}

pub fn is_scan(job: &JobStatus) -> bool {
    matches!(job.kind, JobKind::Scrub | JobKind::Resilver)
}

/// The bytes that the latest scrub or resilver rewrote, and the records that it found lost.
pub fn repairs(status: &Status) -> (u64, u64) {
    status.scrub.as_ref().map_or((0, 0), |scrub| (scrub.repaired_bytes, scrub.errors))
}

/// One or two lines.
pub fn summary(status: &Status, job: &JobStatus) -> String {
    let JobStatus { kind, done_bytes, total_bytes, .. } = *job;
    let end = job.ended.unwrap_or_else(|| Host.now()).seconds;
    let seconds = end.saturating_sub(job.started.seconds).max(0).unsigned_abs();
    let [began, ended] = [job.started.seconds, end].map(|at| time::date(at, time::TO_THE_SECOND));
    let (repaired_bytes, errors) = repairs(status);
    let [done, total, repaired] = [done_bytes, total_bytes, repaired_bytes].map(size::format);
    let took = time::duration(seconds);
    let (past, extra) = match kind {
        JobKind::Scrub => ("scanned", format!("{repaired} repaired, ")),
        JobKind::Resilver => ("scanned", format!("{repaired} resilvered, ")),
        JobKind::Trim => ("discarded", String::new()),
        _ => ("copied", String::new()),
    };
    let percent = 100.0 * done_bytes as f64 / total_bytes.max(done_bytes).max(1) as f64;
    let amount = format!("{done} / {total} {past}");
    match (&job.state, kind) {
        (JobState::Finished, JobKind::Scrub) => {
            format!("scrub repaired {repaired} in {took} with {errors} errors on {ended}")
        }
        (JobState::Finished, JobKind::Resilver) => {
            format!("resilvered {repaired} in {took} with {errors} errors on {ended}")
        }
        (JobState::Finished, _) => format!("{kind} {past} {done} in {took}, completed on {ended}"),
        (JobState::Cancelled, _) => format!("{kind} canceled on {ended}"),
        (JobState::Paused, _) => {
            format!("{kind} paused; it began on {began}\n\t{amount}, {extra}{percent:.2}% done")
        }
        (JobState::Blocked(cause), _) => {
            format!("{kind} cannot go on: {}\n\t{amount}, {extra}{percent:.2}% done", escape(cause))
        }
        (JobState::Running, _) => {
            let rate = done_bytes / seconds.max(1);
            let left = total_bytes.saturating_sub(done_bytes).checked_div(rate).map(time::duration);
            format!(
                "{kind} in progress since {began}\n\t{amount} at {}/s, {extra}{percent:.2}% done, {}",
                size::format(rate),
                left.map_or("no estimated completion time".to_owned(), |left| left + " to go"),
            )
        }
    }
}

pub fn state_name(job: &JobStatus) -> &'static str {
    match job.state {
        JobState::Running => "SCANNING",
        JobState::Paused => "PAUSED",
        JobState::Blocked(_) => "BLOCKED",
        JobState::Finished => "FINISHED",
        JobState::Cancelled => "CANCELED",
    }
}

/// The job's key and value in `pool status -j`.
pub fn entry(status: &Status, job: &JobStatus) -> (String, Value) {
    let mut entry = json!({
        "function": job.kind.to_string().to_uppercase(),
        "state": state_name(job),
        "start_time": job.started.seconds,
        "end_time": job.ended.map(|end| end.seconds),
        "to_examine": job.total_bytes,
        "examined": job.done_bytes,
    });
    if let JobState::Blocked(cause) = &job.state {
        entry["cause"] = json!(cause);
    }
    if is_scan(job) {
        let (repaired_bytes, errors) = repairs(status);
        (entry["processed"], entry["errors"]) = (json!(repaired_bytes), json!(errors));
    }
    let subject = match job.kind {
        JobKind::Scrub | JobKind::Resilver => "scan".to_owned(),
        JobKind::Remove => "removal".to_owned(),
        kind => kind.to_string(),
    };
    (subject + "_stats", entry)
}
