//! The commands that bring devices into a pool and take them out.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::JobKind;
use cenote_pool::io::{Access, DeviceSlot, Devices};
use cenote_pool::{GroupStatus, Layout, MemberState, PoolStatus};

use super::jobs;
use super::wait::await_jobs;
use crate::cli::devices::{Add, Command, Newcomers, Reshape, Several};
use crate::control::Client;
use crate::control::devices::{DeviceRequest, JobAction};
use crate::control::protocol::Request;
use crate::control::volumes::{ExportReport, VolumeRequest};
use crate::devices::fresh::{self, Plan};
use crate::devices::{members, topology};
use crate::paths;
use crate::text::{self, escape, try_each};

pub fn run(client: &Client, command: Command) -> Result<()> {
    let on = |name| Pool { client, name };
    match &command {
        Command::Add(arguments) => on(&arguments.pool)
            .add(arguments)
            .with_context(|| format!("cannot add to '{}'", arguments.pool)),
        Command::Attach { joining, pool, device, new_device } => on(pool)
            .attach(device, new_device, &joining.new)
            .with_context(|| format!("cannot attach {} to {device}", new_device.display())),
        Command::Detach { pool, device } => on(pool)
            .with_member(device, |member| DeviceRequest::Detach { member })
            .with_context(|| format!("cannot detach {device}")),
        Command::Replace { joining, pool, device, new_device } => {
            let new = new_device.as_deref();
            on(pool)
                .replace(device, new, &joining.new)
                .with_context(|| format!("cannot replace {device} with {}", new.unwrap_or(device)))
        }
        Command::Offline(Several { pool, devices }) => each_device(devices, "offline", |device| {
            on(pool).with_member(device, |member| DeviceRequest::Offline { member })
        }),
        Command::Online { expand, wait, named: Several { pool, devices } } => {
            each_device(devices, "online", |device| on(pool).online(device, *expand))?;
            if *wait { on(pool).await_resilver() } else { Ok(()) }
        }
        Command::Clear { pool, devices } if devices.is_empty() => on(pool)
            .ask(DeviceRequest::Clear { member: None })
            .with_context(|| format!("cannot clear errors for {pool}")),
        Command::Clear { pool, devices } => each_device(devices, "clear errors for", |device| {
            on(pool).with_member(device, |member| DeviceRequest::Clear { member: Some(member) })
        }),
        Command::Labelclear { force, device } => clear_labels(client, device, *force)
            .with_context(|| format!("failed to clear label for {}", device.display())),
        Command::Remove { stop: true, pool, .. } => {
            jobs::steer(client, pool, Some(JobKind::Remove), JobAction::Cancel, false)
        }
        Command::Remove { wait, pool, devices, .. } => {
            each_device(devices, "remove", |device| on(pool).remove(device, *wait))
        }
        Command::Reshape(arguments) => on(&arguments.pool)
            .reshape(arguments)
            .with_context(|| format!("cannot reshape {}", arguments.group)),
        Command::Rebalance(routine) => jobs::routine(client, JobKind::Rebalance, routine),
        Command::Trim { wait, suspend, cancel, chosen } => {
            let action = jobs::action(*suspend, *cancel);
            jobs::steer_each(client, chosen, JobKind::Trim, action, *wait)
        }
        Command::Pause { pool, job } => {
            jobs::steer(client, pool, job.map(Into::into), JobAction::Pause, false)
        }
        Command::Resume { wait, pool, job } => {
            jobs::steer(client, pool, job.map(Into::into), JobAction::Resume, *wait)
        }
        Command::Cancel { pool, job } => {
            jobs::steer(client, pool, Some((*job).into()), JobAction::Cancel, false)
        }
    }
}

fn each_device(devices: &[String], verb: &str, action: impl Fn(&str) -> Result<()>) -> Result<()> {
    try_each(devices, |device| action(device).with_context(|| format!("cannot {verb} {device}")))
}

struct Pool<'a> {
    client: &'a Client,
    name: &'a String,
}

impl Pool<'_> {
    fn status(&self) -> Result<PoolStatus> {
        let report = self.client.status(self.name);
        Ok(report.with_context(|| format!("cannot open '{}'", self.name))?.status.pool)
    }

    fn ask(&self, request: DeviceRequest) -> Result<()> {
        self.client.ask(self.name, &Request::Device(request))
    }

    fn with_member(&self, device: &str, request: impl Fn(u64) -> DeviceRequest) -> Result<()> {
        self.ask(request(members::find(&self.status()?, device)?.id))
    }

    /// The daemon would wait for itself, and the pool could never be imported again.
    fn outside(&self, typed: &Path) -> Result<PathBuf> {
        let path = paths::absolute(typed)?;
        let filesystem = |path: &Path| fs::metadata(path).ok().map(|file| file.dev());
        let holder = path.ancestors().find_map(filesystem);
        let mounts = self.client.mounts(self.name)?;
        let is_on_mount = mounts.iter().any(|mount| filesystem(&mount.real_path) == holder);
        // A volume whose exports cannot be listed must not keep a disk from being replaced.
        let exports: Result<Vec<ExportReport>> =
            self.client.ask(self.name, &Request::Volume(VolumeRequest::List));
        let mut targets = exports.into_iter().flatten().filter_map(|export| export.target);
        ensure!(
            !is_on_mount && !targets.any(|target| paths::resolve(&path) == Path::new(&target)),
            "cannot use '{}': it is inside the pool itself; choose a place outside",
            path.display()
        );
        Ok(path)
    }

    fn add(&self, arguments: &Add) -> Result<()> {
        let (pool, intake) = (self.status()?, arguments.new.intake());
        let plan = Plan { topology: topology::parse(&arguments.layout, intake.force)?, intake };
        for group in plan.topology.groups.iter().filter(|_| !intake.force) {
            require_as_safe(group.layout, &pool.groups)?;
        }
        plan.paths().iter().try_for_each(|path| self.outside(path).map(drop))?;
        if arguments.dry_run {
            intake.inspect(&plan.paths(), Access::ReadOnly)?;
            return text::print(&outline(&pool, &plan));
        }
        let has_spares = !plan.topology.spares.is_empty();
        self.ask(DeviceRequest::Add(plan))?;
        // A new spare goes to work at once if a member is lost.
        if arguments.new.wait && has_spares { self.await_resilver() } else { Ok(()) }
    }

    fn attach(&self, device: &str, new_device: &Path, new: &Newcomers) -> Result<()> {
        let pool = self.status()?;
        let GroupStatus { number: group, layout, .. } =
            *members::find_group_or_member(&pool, device)?;
        ensure!(
            layout.data() == 1 || members::find_group(&pool, device).is_some(),
            "can only attach to mirrors and top-level disks; to widen this device's group, name \
             {} instead",
            members::group_name(layout, group)
        );
        let path = self.outside(new_device)?;
        self.ask(DeviceRequest::Attach { group, path, intake: new.intake() })?;
        match (new.wait, layout.data()) {
            (false, _) => Ok(()),
            (true, 1) => self.await_resilver(),
            (true, _) => self.await_move(JobKind::Reshape, |pool| {
                let is_it = |found: &&GroupStatus| found.number == group;
                pool.groups
                    .iter()
                    .filter(is_it)
                    .any(|found| found.layout != layout || found.members.len() > layout.width() + 1)
            }),
        }
    }

    fn replace(&self, device: &str, new_device: Option<&str>, new: &Newcomers) -> Result<()> {
        let pool = self.status()?;
        let old = members::find(&pool, device)?;
        let spare = new_device.and_then(|word| members::find(&pool, word).ok());
        let spare = spare.filter(|found| pool.spares.iter().any(|spare| spare.id == found.id));
        let path = spare.map(|spare| spare.path.as_str()).or(new_device).unwrap_or(&old.path);
        let (member, path) = (old.id, self.outside(path.as_ref())?);
        self.ask(DeviceRequest::Replace { member, path, intake: new.intake() })?;
        if new.wait {
            self.await_resilver()?;
            let has_left = members::all(&self.status()?).all(|found| found.id != member);
            ensure!(has_left, "the replacement was called off; the old device stays");
        }
        Ok(())
    }

    /// A device that has moved is named by its new path.
    fn online(&self, device: &str, expand: bool) -> Result<()> {
        let (pool, typed) = (self.status()?, self.outside(device.as_ref())?);
        let path = match members::labelled(&pool, &typed) {
            Some(_) => typed,
            None => members::find(&pool, device)?.path.clone().into(),
        };
        ensure!(
            path.exists(),
            "nothing is at '{}'; name the place where the device is now, or put another in its \
             place with `cenote pool replace`",
            path.display()
        );
        self.ask(DeviceRequest::Online { path, expand })
    }

    fn remove(&self, device: &str, wait: bool) -> Result<()> {
        let pool = self.status()?;
        let (request, leaving) = match members::find_group(&pool, device) {
            Some(group) => (DeviceRequest::RemoveGroup { group: group.number }, &group.members[0]),
            None => {
                let member = members::find(&pool, device)?;
                (DeviceRequest::Remove { member: member.id }, member)
            }
        };
        self.ask(request)?;
        if !wait
            || !pool.groups.iter().flat_map(|group| &group.members).any(|at| at.id == leaving.id)
        {
            return Ok(());
        }
        self.await_move(JobKind::Remove, |pool| {
            members::all(pool).all(|kept| kept.id != leaving.id)
        })
    }

    fn reshape(&self, arguments: &Reshape) -> Result<()> {
        let (pool, new) = (self.status()?, &arguments.new);
        let old = members::find_group_or_member(&pool, &arguments.group)?;
        let staying = old.members.iter().filter(|member| member.replaces.is_none()).count();
        let layout = topology::reshaped(&arguments.layout, staying + arguments.devices.len())?;
        if layout.parity() < old.layout.parity() && !new.force {
            ensure!(
                layout.parity() > 0,
                "that would leave the data with no redundancy; use '-f' to override"
            );
            require_as_safe(layout, pool.groups.iter().filter(|other| other.number != old.number))?;
        }
        let paths =
            arguments.devices.iter().map(|path| self.outside(path)).collect::<Result<_>>()?;
        self.ask(DeviceRequest::Reshape {
            group: old.number,
            layout,
            paths,
            intake: new.intake(),
        })?;
        if !new.wait {
            return Ok(());
        }
        self.await_move(JobKind::Reshape, |pool| {
            pool.groups.iter().any(|group| group.number == old.number && group.layout == layout)
        })
    }

    /// Cancelling may start a job that moves the data back, so only the result tells of success.
    fn await_move(&self, kind: JobKind, is_done: impl Fn(&PoolStatus) -> bool) -> Result<()> {
        let status = await_jobs(self.client, self.name, &[kind])?;
        ensure!(is_done(&status.pool), "the {kind} was canceled");
        Ok(())
    }

    /// A scrub does the work of a resilver too.
    fn await_resilver(&self) -> Result<()> {
        let is_behind =
            |pool: &PoolStatus| members::all(pool).any(|member| member.state == MemberState::Stale);
        let mut pool = await_jobs(self.client, self.name, &[JobKind::Resilver])?.pool;
        if is_behind(&pool) {
            pool = await_jobs(self.client, self.name, &[JobKind::Resilver, JobKind::Scrub])?.pool;
        }
        let name = self.name;
        ensure!(
            !is_behind(&pool),
            "the resilver left a device incomplete; see `cenote pool status -v {name}`"
        );
        Ok(())
    }
}

fn require_as_safe<'a>(
    layout: Layout,
    others: impl IntoIterator<Item = &'a GroupStatus>,
) -> Result<()> {
    let others = others.into_iter().map(|group| group.layout);
    match others.min_by_key(|other| other.parity()) {
        Some(weakest) if weakest.parity() > layout.parity() => {
            Err(topology::mismatch(weakest, layout))
        }
        _ => Ok(()),
    }
}

fn outline(pool: &PoolStatus, plan: &Plan) -> String {
    let stored = |members: &[cenote_pool::MemberStatus]| -> Vec<PathBuf> {
        members.iter().map(|member| member.path.clone().into()).collect()
    };
    let old = pool
        .groups
        .iter()
        .map(|group| (members::group_name(group.layout, group.number), stored(&group.members)));
    let new =
        plan.topology.groups.iter().map(|group| (group.layout.to_string(), group.devices.clone()));
    let added = [&plan.topology.logs, &plan.topology.caches, &plan.topology.spares];
    let others = (members::others(pool).into_iter().zip(added))
        .map(|((name, old), new)| (name.to_owned(), [stored(old), new.clone()].concat()));
    let mut page =
        format!("would update '{0}' to the following configuration:\n\n\t{0}\n", pool.name);
    for (name, devices) in old.chain(new).chain(others).filter(|group| !group.1.is_empty()) {
        page += &format!("\t  {name}\n");
        page.extend(
            devices.iter().map(|path| format!("\t    {}\n", escape(&*path.to_string_lossy()))),
        );
    }
    page
}

fn clear_labels(client: &Client, device: &Path, force: bool) -> Result<()> {
    let path = paths::absolute(device)?;
    // An offline member is not locked.
    for name in client.run_dir.pools()? {
        let is_member = client
            .status(&name)
            .is_ok_and(|report| members::labelled(&report.status.pool, &path).is_some());
        ensure!(
            !is_member,
            "it is a member (ACTIVE) of pool '{name}'; detach or remove it, or export the pool"
        );
    }
    let (devices, slot) = (Devices::open(&[path], Access::ReadWrite)?, DeviceSlot(0));
    if let Some(claim) = fresh::claim(&devices, slot).filter(|_| !force) {
        bail!("{claim}; use '-f' to override");
    }
    ensure!(cenote_pool::clear_labels(&devices, slot)?, "it holds no label of a pool");
    Ok(())
}
