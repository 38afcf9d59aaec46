//! Running and waiting for processes, such that a hang fails the test.

use std::fs;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const HANG: Duration = Duration::from_secs(600);

/// A handle that names one process for good, even after its id is reused.
pub struct Process(OwnedFd, Pid);

impl Process {
    pub fn open(pid: Pid) -> Option<Self> {
        pidfd_open(pid, PidfdFlags::empty()).ok().map(|handle| Self(handle, pid))
    }

    pub fn signal(&self, signal: Signal) {
        // The only failure is that the process has already gone.
        let _ = pidfd_send_signal(&self.0, signal);
    }

    /// Stops it, and waits until none of its threads runs.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the process is stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.1)).expect("it is alive");
            let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status"));
            threads.flatten().flat_map(status).all(|status| status.contains("State:\tT"))
        });
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Sends the signal and waits for the exit.
    #[track_caller]
    pub fn stop(&self, signal: Signal) {
        self.signal(signal);
        wait_until("the process exits", || self.has_exited());
    }
}

/// A child that is killed on drop, so that it does not outlive a test that fails.
pub struct Reaped(pub Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        // The only failure is that it has already gone.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a command until it exits and its output is closed.
#[track_caller]
pub fn complete(command: &mut Command) -> Output {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let process = Process::open(Pid::from_child(&child)).expect("the child is not yet reaped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(HANG) else {
        process.signal(Signal::KILL);
        panic!("{command:?} hangs");
    };
    output.expect("the child's output is readable")
}

/// Requires success, and returns the standard output without its last newline.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = complete(command);
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout.trim_end_matches('\n').to_owned()
}
