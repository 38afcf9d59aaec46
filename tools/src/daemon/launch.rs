//! Starts a daemon and waits until it is ready. Orders and answer cross a socket that is the
//! daemon's standard input.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};

use super::{Orders, serve};
use crate::control::RunDir;
use crate::control::protocol::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply};
use crate::text;

/// Returns a message for each failed mount. In the foreground, it returns only to fail.
pub fn start(orders: Orders, run_dir: &RunDir, foreground: bool) -> Result<Vec<String>> {
    if foreground {
        let ready = |problems: Vec<String>| problems.iter().for_each(|line| text::warn(line));
        return serve(orders, false, ready).map(|()| Vec::new());
    }
    // Whoever waits for the end of a pipe or a lock that we inherited must not wait for the daemon.
    close_fds::set_fds_cloexec(3, &[]);
    let (ours, theirs) = UnixStream::pair()?;
    let mut daemon = Command::new(std::env::current_exe()?)
        .arg0("cenote")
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
