//! `pool create`, `import`, `export` and `destroy`: the commands that start and end a daemon.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use cenote_engine::validate_pool_name;
use cenote_pool::{Health, PoolState};
use serde_json::json;

use super::listing::POOLS;
use crate::cli::pool::{Create, Import, Search};
use crate::control::Client;
use crate::control::known::KnownPools;
use crate::daemon::{self, Orders, Task};
use crate::devices::discovery::{Found, Survey};
use crate::devices::fresh::{Intake, Plan};
use crate::devices::topology;
use crate::paths;
use crate::properties::{self, PoolSettings};
use crate::text::{self, escape};

pub fn create(client: &Client, arguments: &Create) -> Result<()> {
    let Create { force, image_bytes, ref pool, .. } = *arguments;
    validate_new_name(pool)?;
    let mut root_settings = arguments.dataset_settings.clone();
    if let Some(typed) = &arguments.mountpoint {
        let path = if typed == Path::new("none") { typed.clone() } else { paths::absolute(typed)? };
        root_settings.push(("mountpoint".to_owned(), path.display().to_string()));
    }
    let topology = topology::parse(&arguments.layout, force)?;
    let task = Task::Create {
        plan: Plan { topology, intake: Intake { image_bytes, force } },
        root_settings: properties::for_dataset(&root_settings)?,
    };
    let settings = PoolSettings::parse(&arguments.pool_settings, false)?;
    start(client, pool, settings, task, arguments.attachment.foreground).map(drop)
}

/// Returns a message for each failed mount.
pub fn start(
    client: &Client,
    pool: &str,
    settings: PoolSettings,
    task: Task,
    foreground: bool,
) -> Result<Vec<String>> {
    let orders =
        Orders { pool: pool.to_owned(), settings, task, invocation: client.invocation.clone() };
    daemon::start(orders, &client.run_dir, foreground)
}

fn validate_new_name(name: &str) -> Result<()> {
    // Otherwise a forgotten name would turn `mirror a b` into a pool with no redundancy.
    let reserved = ["mirror", "raidz"].iter().any(|keyword| name.starts_with(keyword));
    ensure!(!reserved, "name is reserved; the pool's name comes before its devices");
    Ok(validate_pool_name(name)?)
}

pub fn import(client: &Client, wanted: &str, arguments: &Import) -> Result<()> {
    let settings = PoolSettings::parse(&arguments.settings, true)?;
    if let Some(new_name) = &arguments.new_name {
        validate_new_name(new_name)?;
        ensure!(!settings.read_only, "a read-only import cannot rename the pool");
    }
    let survey = Survey::of(&arguments.search.places)?;
    let Found { identity, devices } = survey.find(wanted)?;
    let pool = arguments.new_name.as_ref().unwrap_or(&identity.pool_name);
    validate_pool_name(pool)?;
    // Asking also outlasts a daemon that was killed a moment ago and still holds its name.
    let running = client.status(pool).is_ok_and(|report| report.status.pool.id == identity.pool_id);
    ensure!(!running, "a pool with that name already exists: it is already imported");

    let rename = *pool != identity.pool_name;
    let task = Task::Import {
        id: identity.pool_id,
        devices: devices.clone(),
        rename,
        rewind: arguments.rewind,
        discard_log: arguments.discard_log,
        mount: !arguments.no_mount,
        serve: !arguments.no_mount,
    };
    let problems = start(client, pool, settings, task, arguments.attachment.foreground)?;
    if rename && client.has_died(&identity.pool_name) {
        export(client, &identity.pool_name, true, true)?;
    }
    report_import(client, pool, &problems, settings.read_only)
}

pub fn report_import(
    client: &Client,
    pool: &str,
    problems: &[String],
    is_rescue: bool,
) -> Result<()> {
    if client.status(pool)?.status.pool.health != Health::Online {
        text::warn(&format!(
            "'{pool}' has devices that are missing or catching up; see `cenote pool status {pool}`"
        ));
    }
    problems.iter().for_each(|problem| text::warn(problem));
    if !problems.is_empty() {
        text::warn("Import was successful, but unable to mount some datasets");
        // A rescue expects to find only part of the pool.
        ensure!(is_rescue, text::Exit::Quietly(1));
    }
    Ok(())
}

pub fn show_importable(client: &Client, search: &Search, json: bool) -> Result<()> {
    let survey = Survey::of(&search.places)?;
    let is_running = |found: &&Found| {
        let report = client.status(&found.identity.pool_name);
        report.is_ok_and(|report| report.status.pool.id == found.identity.pool_id)
    };
    let importable = survey.pools().filter(|found| !is_running(found));
    if json {
        return POOLS.print_json("import", importable.map(entry).collect());
    }
    let entries: Vec<_> = importable.map(describe).collect();
    if entries.is_empty() {
        text::warn(&format!("no pools available to import; {}", survey.advice()));
    }
    text::print(&entries.join("\n"))
}

/// Keyed by id, since pools that are not imported may share a name.
fn entry(Found { identity, devices }: &Found) -> (String, serde_json::Value) {
    let (id, state) =
        (identity.pool_id.to_string(), format!("{:?}", identity.state).to_uppercase());
    let devices: Vec<_> = devices.iter().map(|path| path.to_string_lossy()).collect();
    (
        id.clone(),
        json!({ "name": identity.pool_name, "pool_guid": id, "state": state, "devices": devices }),
    )
}

fn describe(Found { identity, devices }: &Found) -> String {
    let state = match identity.state {
        PoolState::Exported => "EXPORTED",
        _ => "ACTIVE (in use elsewhere, or its daemon died)",
    };
    let line = |path: &std::path::PathBuf| format!("\t{}\n", escape(&*path.to_string_lossy()));
    format!(
        "   pool: {}\n     id: {}\n  state: {state}\n action: Import it by its name or numeric \
         id.\n config:\n\n{}",
        escape(&identity.pool_name),
        identity.pool_id,
        devices.iter().map(line).collect::<String>()
    )
}

pub fn export(client: &Client, pool: &str, force: bool, keep: bool) -> Result<()> {
    let warnings = match client.stop(pool, false, force) {
        // Claiming the name keeps an import from starting in the middle.
        Err(_) if force && (client.has_died(pool) || is_awaited(client, pool)?) => {
            let claim = client.run_dir.claim(pool)?;
            ensure!(claim.is_some(), "it has just been imported again");
            daemon::clear_dead_mounts(&client.run_dir, pool)?;
            client.run_dir.release(pool)?;
            Vec::new()
        }
        outcome => outcome?,
    };
    if !keep {
        KnownPools::of(&client.run_dir).forget(pool)?;
    }
    require_clean_exit(warnings)
}

/// Whether only its record for the next boot is left.
fn is_awaited(client: &Client, pool: &str) -> Result<bool> {
    let is_imported = client.run_dir.pools()?.iter().any(|name| name == pool);
    Ok(!is_imported && KnownPools::of(&client.run_dir).contains(pool))
}

pub fn destroy(client: &Client, pool: &str, force: bool) -> Result<()> {
    let warnings = client.stop(pool, true, force)?;
    KnownPools::of(&client.run_dir).forget(pool)?;
    require_clean_exit(warnings)
}

fn require_clean_exit(mut warnings: Vec<String>) -> Result<()> {
    match warnings.pop() {
        Some(failure) => bail!("the daemon has exited, but {failure}"),
        None => Ok(()),
    }
}
