//! Streams that are cut or damaged, and peers that stall or die.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use cenote_tests::rig::{Reaped, assert_same_tree, wait_until};
use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use super::*;

const DATA_BYTES: usize = 48 * MIB;

/// Two pools, and the full stream of `tank/data@v1`, which is also in the file `full`.
fn with_stream(data_bytes: usize) -> (Rig, Vec<u8>) {
    let rig = two_pools();
    write_noise(&rig, "tank/data/file", 1, data_bytes);
    rig.shell("zfs snapshot tank/data@v1; zfs send tank/data@v1 > full");
    let stream = fs::read(rig.path("full")).unwrap();
    (rig, stream)
}

fn start(rig: &Rig, line: &str) -> Child {
    let mut command = rig.command(line);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A receive that has taken most of `part` and waits for more.
fn stalled_receive(rig: &Rig, arguments: &str, part: &[u8]) -> Child {
    let mut receiver = start(rig, &format!("receive {arguments}"));
    receiver.stdin.as_mut().unwrap().write_all(part).unwrap();
    receiver
}

/// A send that has begun and whose output nobody reads.
fn stalled_send(rig: &Rig) -> Child {
    let mut sender = start(rig, "send tank/data@v1");
    sender.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    sender
}

/// Waits for a failure, without closing the command's stream first, and returns its message.
fn complaint(mut command: Child) -> String {
    let mut message = String::new();
    command.stderr.as_mut().unwrap().read_to_string(&mut message).unwrap();
    assert_eq!(command.wait().unwrap().code(), Some(1), "{message}");
    message
}

#[test]
fn a_cut_or_damaged_stream_changes_nothing() {
    let (rig, full) = with_stream(3 * MIB);
    rig.shell("zfs receive lake/data < full");
    for number in [2, 3] {
        write_noise(&rig, "tank/data/file", number, 2 * MIB);
        rig.run(&format!("snapshot tank/data@v{number}"));
    }
    let later = rig.output("send -I v1 tank/data@v3").stdout;
    rig.shell("echo unsent > lake/data/local; zpool sync lake");
    let state = || (rig.run("list -Hrt all -o name,guid,refer lake"), rig.shell("b3sum lake/*/*"));
    let before = state();
    for (stream, target) in [(full, "lake/new"), (later, "-F lake/data")] {
        for at in [0, 5, 60, stream.len() / 3, stream.len() * 3 / 4, stream.len() - 1] {
            let mut flipped = stream.clone();
            flipped[at] ^= 0x10;
            for bad in [&stream[..at], &flipped] {
                fs::write(rig.path("bad"), bad).unwrap();
                let refusal = failing(&rig, &format!("zfs receive {target} < bad"));
                assert!(refusal.contains("invalid stream"), "{target} at {at}: {refusal}");
                assert_eq!(state(), before, "{target} at {at}");
            }
        }
    }
    finish_both(&rig);
}

#[test]
fn a_stalled_peer_holds_up_nothing_not_even_an_export() {
    let (rig, full) = with_stream(8 * MIB);
    let (sender, receiver) =
        (stalled_send(&rig), stalled_receive(&rig, "tank/new", &full[..6 * MIB]));
    rig.shell(
        "zfs snapshot tank/data@v2; zfs rollback tank/data@v2; zfs create tank/other
         echo x > tank/other/file; zpool sync; zfs send tank/data@v1 | zfs receive tank/copy",
    );
    assert!(rig.fail("destroy tank/data@v1").contains("busy"));
    assert_eq!(listed(&rig, "-r tank"), "tank tank/copy tank/data tank/other");
    rig.export();
    for command in [sender, receiver] {
        assert!(complaint(command).contains("was exported"));
    }
    rig.check();
    rig.import();
    rig.shell("zfs receive tank/new < full");
    finish_both(&rig);
}

/// Opens a file of the mount, and on a byte from its standard error splices between that and the
/// pipe. That holds the pipe's lock until the mount replies.
const SPLICER: &str = "
import os, sys
file = os.open('tank/data/file', os.O_RDWR | os.O_DIRECT)
os.write(2, b'.')
os.read(2, 1)
os.splice(0, file, 4096) if sys.argv[1] == 'send' else os.splice(file, 1, 4096)";

#[test]
fn a_killed_daemon_exits_while_its_pipe_is_locked_on_its_own_mount() {
    let (rig, full) = with_stream(8 * MIB);
    for verb in ["send", "receive"] {
        let mut splicer = rig.program("python3");
        let (mut cue, theirs) = UnixStream::pair().unwrap();
        splicer.args(["-c", SPLICER, verb]).stderr(OwnedFd::from(theirs));
        let mut command = match verb {
            "send" => stalled_send(&rig),
            _ => stalled_receive(&rig, "tank/new", &full[..100]),
        };
        match verb {
            "send" => splicer.stdin(command.stdout.take().unwrap()),
            _ => {
                let pipe = command.stdin.take().unwrap();
                wait_until("the daemon has read it", || ioctl_fionread(&pipe) == Ok(0));
                splicer.stdout(pipe)
            }
        };
        let mut splicer = Reaped(splicer.spawn().unwrap());
        cue.read_exact(&mut [0]).unwrap();
        let daemon = rig.daemon();
        daemon.freeze();
        cue.write_all(b".").unwrap();
        let call = format!("/proc/{}/syscall", splicer.0.id());
        wait_until("the splice waits for the mount", || {
            fs::read_to_string(&call).unwrap().starts_with(&format!("{} ", libc::SYS_splice))
        });
        daemon.stop(Signal::KILL);
        assert!(complaint(command).contains("has died"));
        assert!(!splicer.0.wait().unwrap().success());
        rig.import();
    }
    finish_both(&rig);
}

#[test]
fn transfers_through_the_pools_own_mount_end_with_a_forced_export_or_a_kill() {
    let (rig, _) = with_stream(DATA_BYTES);
    rig.shell("cp full tank/whole; zpool sync tank");
    let endings: [&dyn Fn(); 2] = [&|| drop(rig.run("pool export -f tank")), &|| rig.kill_daemon()];
    for (round, end) in endings.into_iter().enumerate() {
        let output = File::create(rig.path("tank/part")).unwrap();
        let input = File::open(rig.path("tank/whole")).unwrap();
        let [mut sender, mut receiver] =
            ["send tank/data@v1", &format!("receive -u tank/new{round}")].map(|it| rig.command(it));
        sender.stdout(output.try_clone().unwrap());
        receiver.stdin(input.try_clone().unwrap());
        let commands = [sender, receiver].map(|mut command| Reaped(command.spawn().unwrap()));
        wait_until("both are under way", || {
            [&input, &output].into_iter().all(|mut file| file.stream_position().unwrap() > 0)
        });
        drop((input, output));
        end();
        for mut command in commands {
            wait_until("the command ends", || command.0.try_wait().unwrap().is_some());
        }
        rig.import();
    }
    rig.shell("zfs receive tank/copy < tank/whole; cmp tank/data/file tank/copy/file");
    finish_both(&rig);
}

#[test]
fn a_killed_command_or_reader_ends_the_transfer() {
    let (rig, full) = with_stream(8 * MIB);
    let mut sender = stalled_send(&rig);
    drop(sender.stdout.take());
    assert!(complaint(sender).contains("Broken pipe"));

    let before = settled_bytes(&rig);
    let mut commands = [stalled_send(&rig), stalled_receive(&rig, "tank/new", &full[..6 * MIB])];
    // The pipes stay open, so only the commands' end can tell the daemon.
    let pipes = commands.each_mut().map(|command| command.stdin.take());
    for command in &mut commands {
        command.kill().unwrap();
        command.wait().unwrap();
    }
    wait_until("the snapshot is let go", || rig.output("destroy tank/data@v1").status.success());
    wait_until("the received part is freed", || settled_bytes(&rig) < before + MIB);
    assert_eq!(listed(&rig, "-rt all tank"), "tank tank/data");
    drop((commands, pipes));
    finish_both(&rig);
}

#[test]
fn a_transfer_resumes_after_a_cut_and_after_a_crash() {
    let (rig, _) = with_stream(DATA_BYTES);
    let refusal = failing(&rig, "head -c 12M full | zfs receive -s tank/copy");
    let token = rig.property("receive_resume_token", "tank/copy");
    assert!(refusal.contains(&format!("send -t {token}")), "{refusal}");
    assert!(failing(&rig, "zfs receive -s tank/copy < full").contains("partially-complete state"));
    rig.run("snapshot -r tank@beside");

    let rest = rig.output(&format!("send -t {token}")).stdout;
    assert!(rest.len() < DATA_BYTES - 10 * MIB, "{}", rest.len());
    let receiver = stalled_receive(&rig, "-s tank/copy", &rest[..24 * MIB]);
    rig.run("pool sync tank");
    rig.kill_daemon();
    assert!(complaint(receiver).contains("has died"));
    rig.import();
    let token = rig.property("receive_resume_token", "tank/copy");
    rig.shell(&format!("zfs send -t {token} | zfs receive -s tank/copy"));
    assert_eq!(rig.property("receive_resume_token", "tank/copy"), "-");
    assert_same_tree(&rig.path("tank/data"), &rig.path("tank/copy"));

    failing(&rig, "head -c 12M full | zfs receive -s lake/data");
    rig.run("receive -A lake/data");
    assert_eq!(listed(&rig, "-rt all lake"), "lake");
    finish_both(&rig);
}
