//! The NBD server in this process, on simulated disks and with short limits.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cenote_block::nbd::{Endpoint, Limits, Server};
use cenote_engine::Volume;
use cenote_tests::nbd::*;
use fastrand::Rng;
use tempfile::TempDir;

use crate::bench::*;
use crate::volumes::content;

struct Served {
    socket: PathBuf,
    _server: Server,
    _folder: TempDir,
}

fn serve(volume: Volume, limits: Limits) -> Served {
    let folder = TempDir::new().expect("a temporary folder");
    let socket = folder.path().join("nbd.sock");
    let server = Server::listen(&Endpoint::Unix(socket.clone()), None, limits).expect("listening");
    server.add(1, Arc::new(volume), Vec::new());
    Served { socket, _server: server, _folder: folder }
}

#[test]
fn a_flush_on_any_connection_or_fua_carries_a_change_through_a_power_cut() {
    let (mut bench, mut random) = (Bench::new(5, MIRROR), Rng::with_seed(5));
    drop(bench.volume(MIB, None, true));
    let (mut model, mut lost) = (vec![0; MIB], 0);
    for round in 0..scaled(80) {
        let served = serve(bench.reopen(), Limits::default());
        let [mut writer, mut other] = [(); 2].map(|()| Client::open(&served.socket));
        // The longer changes are too much for the log, and take a commit.
        let len = random.usize(1..[9 * KIB, 200 * KIB][(round / 4 % 2) as usize]);
        let (at, flags) = (random.usize(..MIB - len), if round % 4 == 0 { FUA } else { 0 });
        let before = model.clone();
        let change = match random.u8(..5) {
            kind @ 0..2 => {
                model[at..][..len].fill(0);
                request([TRIM, WRITE_ZEROES][usize::from(kind)], flags, at as u64, len as u32)
            }
            _ => {
                random.fill(&mut model[at..][..len]);
                write_request(flags, at as u64, &model[at..][..len])
            }
        };
        writer.ask(&change).unwrap();
        match round % 4 {
            1 => writer.ask(&request(FLUSH, 0, 0, 0)).unwrap(),
            2 => other.ask(&request(FLUSH, 0, 0, 0)).unwrap(),
            _ => {}
        }
        bench.crash();
        let found = content(&bench.reopen());
        if round % 4 == 3 && found == before && found != model {
            (model, lost) = (before, lost + 1);
        }
        assert!(found == model, "round {round}");
    }
    assert!(lost > 0, "the power cuts lose nothing, so they prove nothing");
}

#[test]
fn a_flush_fails_once_the_disks_have() {
    let bench = Bench::new(6, MIRROR);
    let served = serve(bench.volume(MIB, None, true), Limits::default());
    let mut client = Client::open(&served.socket);
    client.write(0, b"never durable").unwrap();
    (0..2).for_each(|disk| bench.disks.unplug(disk));
    assert_eq!(client.ask(&request(FLUSH, 0, 0, 0)), Err(EIO));
    assert_eq!(client.ask(&write_request(FUA, 0, b"nor this")), Err(EIO));
}

#[test]
fn damage_is_an_error_before_any_byte_of_a_simple_reply_and_within_a_structured_one() {
    let bench = Bench::new(7, MIRROR);
    let served = serve(bench.volume(4 * MIB, None, true), Limits::default());
    let (mut client, data) = (Client::open(&served.socket), noise(7, 32 * KIB));
    client.write(3 << 20, &data).unwrap();
    bench.engine.commit().unwrap();
    bench.ruin(&data);
    assert_eq!(client.read(3 << 20, 512), Err(EIO));
    assert_eq!(client.read(0, 4 * MIB), Err(EIO));
    assert!(client.read((3 << 20) + (16 << 10), 16 * KIB).unwrap() == data[16 * KIB..]);

    let mut client = Client::greeted(&served.socket).unwrap();
    assert_eq!(client.negotiate(&option(OPTION_STRUCTURED, &[])), ACK);
    assert_eq!(client.negotiate(&go("")), ACK);
    client.send(&request(READ, 0, 0, 4 << 20)).unwrap();
    let (first, last) = (client.take(28 + 2 * MIB).unwrap(), client.take(26).unwrap());
    assert_eq!(first[4..8], [0, 0, 0, 1], "data, with more to come");
    assert_eq!((&last[4..8], &last[20..]), (&[0, 1, 0x80, 1][..], &[0, 0, 0, 5, 0, 0][..]));
}

#[test]
fn a_client_that_stalls_is_dropped_and_one_that_is_idle_is_not() {
    let bench = Bench::new(8, MIRROR);
    let limits = Limits { patience: Duration::from_secs(3), ..Limits::default() };
    let served = serve(bench.volume(32 * MIB, None, true), limits);
    let mut idle = Client::open(&served.socket);
    let stalls = [
        request(READ, 0, 0, 4096)[..20].to_vec(),
        write_request(0, 0, &[1; 4096])[..2000].to_vec(),
        request(READ, 0, 0, 32 << 20),
        request(READ, 0, 0, 1 << 20).repeat(64),
    ];
    let stalled = stalls.map(|bytes| {
        let mut client = Client::open(&served.socket);
        client.send(&bytes).map(|()| client).unwrap()
    });
    let silent = Client::greeted(&served.socket).unwrap();
    stalled.iter().chain([&silent]).for_each(Client::await_close);
    assert_eq!(idle.read(0, 4096), Ok(vec![0; 4096]));
}

#[test]
fn at_the_limit_of_connections_handshakes_make_way_and_working_clients_stay() {
    let bench = Bench::new(9, MIRROR);
    let limits = Limits { connections: 2, ..Limits::default() };
    let served = serve(bench.volume(MIB, None, true), limits);
    let working = || {
        let mut client = Client::open(&served.socket);
        client.write(0, b"here").map(|()| client).unwrap()
    };
    let mut first = working();
    let lingering = Client::greeted(&served.socket).unwrap();
    let mut second = working();
    lingering.await_close();
    assert!(Client::greeted(&served.socket).is_err());
    assert_eq!([first.read(0, 2), second.read(2, 2)], [Ok(b"he".to_vec()), Ok(b"re".to_vec())]);
}
