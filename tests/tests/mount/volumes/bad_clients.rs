//! Clients that break the protocol, or stop halfway.

use std::fs;

use cenote_tests::nbd::*;
use cenote_tests::rig::{Rig, noise};

use super::{client, served};

const SIZE: u64 = 64 << 20;
const UNSUPPORTED: u32 = 1 << 31 | 1;
const INVALID: u32 = 1 << 31 | 3;
const UNKNOWN_EXPORT: u32 = 1 << 31 | 6;

#[test]
fn a_bad_request_gets_an_error_or_ends_its_connection_and_changes_nothing() {
    let (rig, data) = (served("64M"), noise(1, 8192));
    let mut good = client(&rig);
    good.write(0, &data).unwrap();

    for (bytes, error) in [
        (request(READ, 0, SIZE - 1, 2), EINVAL),
        (request(READ, 0, u64::MAX, 4096), EINVAL),
        (request(READ, 0, 0, (32 << 20) + 1), EINVAL),
        (request(READ, 1 << 9, 0, 512), EINVAL),
        (write_request(0, SIZE - 100, &data), ENOSPC),
        (write_request(0, u64::MAX - 9, &noise(2, 3 << 20)), ENOSPC),
        (write_request(1 << 15, 0, b"unknown flag"), EINVAL),
        (request(TRIM, 0, 0, u32::MAX), EINVAL),
        (request(WRITE_ZEROES, 0, 0, u32::MAX), ENOSPC),
        (request(BLOCK_STATUS, 0, 0, 512), EINVAL),
        (request(99, 0, 0, 512), EINVAL),
    ] {
        assert_eq!(good.ask(&bytes), Err(error), "{:?}", &bytes[..28]);
    }
    for command in [READ, WRITE, TRIM, WRITE_ZEROES] {
        assert_eq!(good.ask(&request(command, FUA, SIZE, 0)), Ok(()));
    }

    for fatal in [noise(3, 28), request(WRITE, 0, 0, u32::MAX), request(DISCONNECT, 0, 0, 0)] {
        let mut bad = client(&rig);
        bad.send(&[request(READ, 0, 5, 9), fatal].concat()).unwrap();
        bad.await_close();
    }
    client(&rig).send(&write_request(0, 0, &[7; 8192])[..5000]).unwrap();

    let greeted = || Client::greeted(&rig.path("nbd.sock")).unwrap();
    let mut asking = greeted();
    assert_eq!(asking.negotiate(&option(4242, b"what")), UNSUPPORTED);
    assert_eq!(asking.negotiate(&option(OPTION_GO, &[0xff; 6])), INVALID);
    assert_eq!(asking.negotiate(&go("tank/other")), UNKNOWN_EXPORT);
    assert_eq!(asking.negotiate(&go("tank/vol")), ACK);
    for fatal in [noise(4, 16), [&option(OPTION_GO, &[])[..12], &[0xff; 4]].concat()] {
        let mut bad = greeted();
        bad.send(&fatal).unwrap();
        bad.await_close();
    }

    assert!(good.read(0, 8192).unwrap() == data);
    assert_eq!(good.read(SIZE - 100, 100), Ok(vec![0; 100]));
    rig.finish();
}

fn peak_mebibytes(rig: &Rig) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", rig.pool_number("pid"))).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.unwrap().trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn clients_that_stall_hold_little_memory_and_delay_nobody() {
    const STALLED: u64 = 24;
    let (rig, data) = (served("64M"), noise(5, 100_000));
    let before = peak_mebibytes(&rig);
    let stall = |index| {
        let mut client = client(&rig);
        if index % 3 == 2 {
            client.send(&[request(WRITE, 0, 0, 32 << 20), vec![1; 1 << 20]].concat()).unwrap();
        } else {
            client
                .send(&request(READ, 0, 0, [32 << 20, 1 << 20][index as usize % 3]).repeat(200))
                .unwrap();
            client.take(16).unwrap();
        }
        client
    };
    let stalled: Vec<_> = (0..STALLED).map(stall).collect();

    let mut good = client(&rig);
    good.ask(&write_request(FUA, 3, &data)).unwrap();
    assert!(good.read(3, data.len()).unwrap() == data);
    let grown = peak_mebibytes(&rig) - before;
    assert!(grown < 8 * STALLED, "{grown} MiB, where they asked for over 50 GiB");
    rig.run("unserve tank/vol");
    stalled.iter().chain([&good]).for_each(Client::await_close);
    rig.run("destroy tank/vol");
    rig.finish();
}
