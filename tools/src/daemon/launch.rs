//! Starts a daemon and waits until it is ready. Orders and answer cross a socket that is the
//! daemon's standard input.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};

use super::life::serve;
use super::open::Orders;
use crate::control::RunDir;
use crate::control::protocol::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply};
use crate::text;

/// Units stop in the reverse of this order: ordinary services, the unit that exports, the daemon
/// if that has left it running, and then the filesystems that hold image files. Each mount has
/// threads of its own.
const SCOPE_PROPERTIES: [&str; 4] = [
    "Before=basic.target cenote-export.service",
    "After=local-fs.target",
    "TimeoutStopSec=10min",
    "TasksMax=infinity",
];

/// Returns a message for each failed mount. In the foreground, it returns only to fail.
pub fn start(orders: Orders, run_dir: &RunDir, foreground: bool) -> Result<Vec<String>> {
    if foreground {
        let ready = |problems: Vec<String>| problems.iter().for_each(|line| text::warn(line));
        return serve(orders, false, ready).map(|()| Vec::new());
    }
    // Whoever waits for the end of a pipe or a lock that we inherited must not wait for the daemon.
    close_fds::set_fds_cloexec(3, &[]);
    let (ours, theirs) = UnixStream::pair()?;
    let mut daemon = daemon_command(&orders.pool, run_dir)?
        .args(["daemon", &orders.pool])
        .env(RunDir::VARIABLE, run_dir.path())
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let answer = protocol::send(&ours, &orders)
        .and_then(|()| protocol::receive::<Reply<Vec<String>>>(&ours, MAX_REPLY_BYTES));
    drop(ours);
    match answer {
        Ok(Ok(problems)) => Ok(problems),
        Ok(Err(message)) => daemon.wait().map_err(Into::into).and(Err(anyhow!(message))),
        Err(error) => {
            let (status, log) = (daemon.wait()?, run_dir.log_name(&orders.pool));
            bail!("the daemon ended while starting ({status}; {error}); see {log}")
        }
    }
}

/// Under systemd, the machine's pools each get a scope. Left in the caller's session or service, a
/// daemon would end with that, and at shutdown before the programs that use its pool.
fn daemon_command(pool: &str, run_dir: &RunDir) -> Result<Command> {
    let program = std::env::current_exe()?;
    let in_scope = || {
        let mut command = Command::new("systemd-run");
        command.args(["--scope", "--quiet", "--collect", "--slice=system.slice"]);
        command.arg(format!("--description=Cenote pool {pool}"));
        command.args(SCOPE_PROPERTIES.map(|property| format!("--property={property}")));
        command
    };
    // A container or a chroot may see systemd's folder, and yet be refused a scope.
    let grants_scopes = || in_scope().arg("true").output().is_ok_and(|run| run.status.success());
    let mut command;
    if run_dir.is_system() && Path::new("/run/systemd/system").exists() && grants_scopes() {
        command = in_scope();
        command.arg(program);
    } else {
        command = Command::new(program);
        command.arg0("cenote");
    }
    Ok(command)
}

/// The other side of [`start`].
pub fn obey_launcher() -> Result<()> {
    let launcher = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let orders = protocol::receive(&launcher, MAX_REQUEST_BYTES)?;
    rustix::process::setsid()?;
    // The pool stays up even if its launcher was interrupted and cannot hear the answer.
    let answer = |reply: Reply<Vec<String>>| drop(protocol::send(&launcher, &reply));
    serve(orders, true, |problems| answer(Ok(problems))).map_err(|error| {
        answer(Err(format!("{error:#}")));
        text::Exit::Quietly(1).into()
    })
}
