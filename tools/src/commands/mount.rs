//! `mount` and `unmount`, and what other commands need to know about mounts.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use crate::control::Client;
use crate::control::protocol::{MountReport, Request};
use crate::text::{self, escape};
use crate::{names, paths};

/// The mounts of every pool whose daemon is alive.
pub fn all(client: &Client) -> Result<Vec<MountReport>> {
    let pools = client.run_dir.pools()?;
    Ok(pools.iter().filter_map(|pool| client.mounts(pool).ok()).flatten().collect())
}

/// Has the kernel hand over what was stored through mappings of the chosen datasets' files. A
/// command does this, because a daemon that waits on its own mount can deadlock.
pub fn collect_mapped_pages(
    client: &Client,
    pool: &str,
    chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let mounts = client.mounts(pool)?;
    let writable = mounts.iter().filter(|mount| !names::is_snapshot(&mount.dataset));
    for mount in writable.filter(|mount| chosen(&mount.dataset)) {
        let outcome = File::open(&mount.path).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
        match outcome {
            // It was unmounted just now, or only exists in another mount namespace.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            _ => outcome.with_context(|| format!("cannot sync '{}'", mount.path.display()))?,
        }
    }
    Ok(())
}

pub fn show(client: &Client) -> Result<()> {
    let line = |mount: MountReport| {
        format!("{:<30}  {}\n", escape(mount.dataset), escape(&*mount.path.to_string_lossy()))
    };
    text::print(&all(client)?.into_iter().map(line).collect::<String>())
}

pub fn mount(client: &Client, name: &str, dir: Option<&Path>) -> Result<()> {
    let request =
        Request::Mount { name: name.to_owned(), at: dir.map(paths::absolute).transpose()? };
    client.ask_about(name, &request).with_context(|| format!("cannot mount '{name}'"))
}

pub fn mount_all(client: &Client) -> Result<()> {
    text::try_each(client.run_dir.pools()?, |pool| {
        let problems: Vec<String> = client.ask(&pool, &Request::MountAll)?;
        text::try_each(problems, |problem| Err(anyhow!(problem)))
    })
}

/// With no `target`, everything.
pub fn unmount(client: &Client, target: Option<&str>, force: bool) -> Result<()> {
    let mut mounts = match target {
        Some(target) => {
            matching(client, target).with_context(|| format!("cannot unmount '{target}'"))?
        }
        None => all(client)?,
    };
    mounts.sort_by(|left, right| right.path.cmp(&left.path));
    text::try_each(mounts, |mount| {
        client.ask_about(&mount.dataset, &Request::Unmount { at: mount.path, force })
    })
}

/// The mounts of the dataset named `target`, or else the one at that path.
fn matching(client: &Client, target: &str) -> Result<Vec<MountReport>> {
    let mut mounts = client.mounts(target).unwrap_or_default();
    mounts.retain(|mount| mount.dataset == target);
    if mounts.is_empty() {
        let path = paths::resolve(&paths::absolute(Path::new(target))?);
        mounts.extend(all(client)?.into_iter().filter(|mount| mount.real_path == path));
    }
    match client.datasets(target, 0, false) {
        _ if !mounts.is_empty() => Ok(mounts),
        Ok(_) => bail!("not currently mounted"),
        Err(_) if Path::new(target).exists() => {
            bail!("not a mountpoint; `cenote mount` lists them")
        }
        Err(error) => bail!("{}", error.root_cause()),
    }
}
