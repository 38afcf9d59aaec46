//! The control protocol, from both ends, and the engine's handling of what a request names.
//!
//! The first byte chooses the type of message, and the rest is what the peer sent.

use std::sync::Arc;

use cenote::control::devices::{DeviceRequest, JobAction};
use cenote::control::protocol::{
    CacheSize, Call, Invocation, MountReport, PoolReport, Reply, Request, receive, send,
};
use cenote::control::versions::VersionRequest;
use cenote::control::volumes::VolumeRequest;
use cenote_engine::{Damage, DatasetInfo, Engine, JobKind, Listing, NewVolume, Owner};
use cenote_pool::ImportOptions;
use cenote_tests::image::Specimen;
use cenote_tests::sim::Disks;
use cenote_tests::simulation::assert_sound;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Small enough for inputs to pass it.
const LIMIT_BYTES: u64 = 3000;

pub fn run(input: &[u8]) {
    match input {
        [1, wire @ ..] => drop(round_trip::<Reply<PoolReport>>(wire)),
        [2, wire @ ..] => drop(round_trip::<Reply<Vec<DatasetInfo>>>(wire)),
        [3, wire @ ..] => drop(round_trip::<Reply<Vec<Damage>>>(wire)),
        [4, wire @ ..] => drop(round_trip::<Reply<Vec<MountReport>>>(wire)),
        [_, wire @ ..] => {
            round_trip(wire).into_iter().for_each(|call: Call| carry_out(call.request))
        }
        [] => {}
    }
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut wire = Vec::new();
    send(&mut wire, message).expect("sending");
    wire
}

fn round_trip<T: Serialize + DeserializeOwned>(mut wire: &[u8]) -> Option<T> {
    let sent_bytes = wire.len();
    let received = receive::<T>(&mut wire, LIMIT_BYTES);
    assert!((sent_bytes - wire.len()) as u64 <= LIMIT_BYTES, "it read past the limit");
    let message = received.ok()?;
    let again = encode(&message);
    let echoed: T = receive(&again[..], u64::MAX).expect("receiving what was sent");
    assert_eq!(encode(&echoed), again);
    Some(message)
}

fn open_pool() -> (Arc<Disks>, Engine) {
    let disks = Specimen::all()[0].edited(|_| {});
    let engine = Engine::import(disks.clone(), Specimen::env(), &ImportOptions::default());
    (disks, engine.expect("importing"))
}

/// Whatever names and values the engine accepts must leave a sound pool. Paths are not followed,
/// since they would lead out of the simulation.
fn carry_out(request: Request) {
    let call: &dyn Fn(&Engine) -> cenote_engine::Result<()> = match &request {
        Request::Create { name, settings, .. } => {
            &move |engine| engine.create_dataset(name, Owner::default(), settings)
        }
        Request::Snapshot { names } => &move |engine| engine.snapshot(names),
        Request::Destroy { names, .. } => &move |engine| engine.destroy_datasets(names),
        Request::Set { name, changes } => &move |engine| engine.set_properties(name, changes),
        Request::Version(VersionRequest::Clone { snapshot, name, settings, .. }) => {
            &move |engine| engine.clone_snapshot(snapshot, name, settings)
        }
        Request::Version(VersionRequest::Hold { tag, snapshots }) => {
            &move |engine| engine.hold(tag, snapshots)
        }
        Request::Version(VersionRequest::Bookmark { source, name }) => {
            &move |engine| engine.bookmark(source, name)
        }
        Request::Volume(VolumeRequest::Create { name, new, settings, .. }) => {
            &move |engine| engine.create_volume(name, *new, settings)
        }
        _ => return,
    };
    let (disks, engine) = open_pool();
    if call(&engine).is_ok() {
        for listed in engine.datasets() {
            assert_eq!(engine.dataset(&listed.name).map(|found| found.guid), Ok(listed.guid));
        }
        assert_sound(&disks, &Specimen::env());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let text = String::from;
    let requests = [
        Request::Status,
        Request::Stats,
        Request::Damage,
        Request::Mounts,
        Request::Datasets {
            root: text("tank"),
            listing: Listing { depth: 1, snapshots: true, bookmarks: true },
        },
        Request::Sync,
        Request::History,
        Request::Device(DeviceRequest::Detach { member: 1 }),
        Request::Device(DeviceRequest::Job(JobKind::Scrub, JobAction::Pause)),
        Request::SetCacheSize(CacheSize::Bytes(1 << 30)),
        Request::Create {
            name: text("tank/plain/data"),
            parents: true,
            settings: vec![(text("recordsize"), text("4096")), (text("mountpoint"), text("/a/b"))],
        },
        Request::Volume(VolumeRequest::Create {
            name: text("tank/disk"),
            new: NewVolume { size_bytes: u64::MAX / 5, block_bytes: Some(4096), sparse: true },
            parents: false,
            settings: Vec::new(),
        }),
        Request::Snapshot { names: vec![text("tank@a"), text("tank/plain@a")] },
        Request::Destroy { names: vec![text("tank@old"), text("tank/plain")], force: false },
        Request::Set {
            name: text("tank/plain"),
            changes: vec![(text("compression"), Some(text("off"))), (text("user:note"), None)],
        },
        Request::Version(VersionRequest::Clone {
            snapshot: text("tank@old"),
            name: text("tank/branch"),
            parents: false,
            settings: vec![(text("quota"), text("1000000"))],
        }),
        Request::Version(VersionRequest::Hold {
            tag: text("a"),
            snapshots: vec![text("tank@old")],
        }),
        Request::Version(VersionRequest::Bookmark {
            source: text("tank@old"),
            name: text("tank#a"),
        }),
        Request::Mount { name: text("tank"), at: Some("/mnt".into()) },
        Request::MountAll,
        Request::Unmount { at: "/mnt".into(), force: true },
        Request::Stop { destroy: false, force: false },
    ];
    let (_, engine) = open_pool();
    let (status, cache_size) = (engine.status(), CacheSize::Auto);
    let replies = [
        encode(&Reply::Ok(PoolReport {
            status,
            pid: 1,
            backend: text("pread"),
            log: None,
            autotrim: true,
            uptime: std::time::Duration::ZERO,
            cache_size,
        })),
        encode(&Reply::Ok(&engine.datasets()[..2])),
        encode(&Reply::Ok([Damage { dataset: text("tank"), path: Some(b"/\xff".to_vec()) }])),
        encode(&Reply::Ok([MountReport {
            dataset: text("tank"),
            path: "/a".into(),
            real_path: "/b".into(),
            requests: 2,
        }])),
    ];
    let invocation = || Invocation { id: 1, line: text("cenote") };
    let call = |request| (0, encode(&Call { invocation: invocation(), request }));
    let all = requests.iter().map(call).chain((1..).zip(replies));
    all.map(|(kind, wire)| [vec![kind], wire].concat()).collect()
}
