//! Streams that are cut or damaged, and peers that stall or die.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use cenote_tests::rig::{assert_same_tree, wait_until};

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
    let token = get(&rig, "receive_resume_token", "tank/copy");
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
    let token = get(&rig, "receive_resume_token", "tank/copy");
    rig.shell(&format!("zfs send -t {token} | zfs receive -s tank/copy"));
    assert_eq!(get(&rig, "receive_resume_token", "tank/copy"), "-");
    assert_same_tree(&rig.path("tank/data"), &rig.path("tank/copy"));

    failing(&rig, "head -c 12M full | zfs receive -s lake/data");
    rig.run("receive -A lake/data");
    assert_eq!(listed(&rig, "-rt all lake"), "lake");
    finish_both(&rig);
}
