//! Receives a send stream whose frames were changed, and whose digests all hold.
//!
//! The first byte has the flags below. The rest is frames: a kind, a `u16` length and a payload.
//! A refused stream must change nothing. An accepted one must leave a sound pool that stays sound
//! in use, and can send on what it received.

use std::sync::Arc;

use cenote_engine::format::stream::{Chain, FrameKind, Preamble};
use cenote_engine::{Engine, Error, Naming, ReceiveOptions, SendOptions};
use cenote_pool::ImportOptions;
use cenote_tests::image::{History, Specimen};
use cenote_tests::sim::Disks;
use cenote_tests::simulation::{assert_sound, frames, read_rows};
use zerocopy::IntoBytes;

use crate::workout;

const FORCE: u8 = 1;
const RESUMABLE: u8 = 2;
const COMPRESSED: u8 = 4;
/// The target is a name that is free, and not the replica.
const NEW_TARGET: u8 = 8;
const LAST_ELEMENT: u8 = 16;
/// The bytes are the stream as it is.
const UNSEALED: u8 = 32;
/// The replica has saved the start of a stream.
const AFTER_CUT: u8 = 64;

const KINDS: [FrameKind; 4] =
    [FrameKind::Last, FrameKind::Header, FrameKind::Changes, FrameKind::End];

pub fn run(input: &[u8]) {
    receive(input);
}

fn sealed(mut bytes: &[u8], compress: bool) -> Vec<u8> {
    let (mut stream, mut chain) = (Preamble::CURRENT.as_bytes().to_vec(), Chain::default());
    while let Some((&[kind, low, high], rest)) = bytes.split_first_chunk() {
        let payload;
        (payload, bytes) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        let frame = [&Chain::blank_frame(0), payload].concat();
        stream.extend(chain.seal(KINDS[usize::from(kind) % KINDS.len()], frame, compress));
    }
    stream
}

/// Says why the stream was refused, if it was.
pub fn receive(input: &[u8]) -> Option<Error> {
    let (&flags, bytes) = input.split_first().unwrap_or((&0, &[]));
    let has = |flag| flags & flag != 0;
    let stream = if has(UNSEALED) { bytes.to_vec() } else { sealed(bytes, has(COMPRESSED)) };
    let history = History::get();
    let disks = if has(AFTER_CUT) { &history.cut_replica } else { &history.replica }.fork();
    let engine = Engine::import(disks.clone(), Specimen::env(), &ImportOptions::default());
    let engine = engine.expect("importing the replica");
    let options = ReceiveOptions {
        force: has(FORCE),
        resumable: has(RESUMABLE),
        naming: if has(LAST_ELEMENT) { Naming::LastElement } else { Naming::Exact },
        ..ReceiveOptions::default()
    };
    let target = if has(NEW_TARGET) { "tank/new" } else { History::REPLICA };
    let state = || (read_rows(&engine), engine.dataset("tank").map(|root| root.used_bytes));
    let before = state();

    let outcome = engine.receive(target, &options, &mut &stream[..], &mut ());
    engine.sync().expect("syncing");
    assert_sound(&disks, &Specimen::env());
    match &outcome {
        Ok(snapshots) => use_all(&engine, &disks, snapshots),
        // A quota that does not fit is left out, and complained of.
        Err(Error::Rejected(text)) if text.contains("was received") => {
            use_all(&engine, &disks, &[])
        }
        Err(_) if options.resumable || has(AFTER_CUT) => {}
        Err(error) => assert_eq!(state(), before, "after {error:?}"),
    }
    outcome.err()
}

fn use_all(engine: &Engine, disks: &Arc<Disks>, snapshots: &[String]) {
    workout::read_everything(engine);
    if let Some(snapshot) = snapshots.last() {
        let onward = engine.send(snapshot, &SendOptions::default()).and_then(frames);
        let onward = onward.expect("sending on").concat();
        let outcome =
            engine.receive("tank/on@ward", &Default::default(), &mut &onward[..], &mut ());
        assert!(!matches!(outcome, Err(Error::BadStream(_))), "{outcome:?}");
    }
    for stage in [workout::change_and_scrub, workout::delete_and_export] {
        stage(engine);
        assert_sound(disks, &Specimen::env());
    }
}

/// The kind and the payload of each frame.
pub(crate) fn opened(frames: &[Vec<u8>]) -> Vec<(FrameKind, Vec<u8>)> {
    let mut chain = Chain::default();
    let open = |frame: &Vec<u8>| {
        let frame = frame.strip_prefix(Preamble::CURRENT.as_bytes()).unwrap_or(frame);
        let (kind, payload) = chain.open(frame).expect("a sound frame");
        (kind, payload.into_owned())
    };
    frames.iter().map(open).collect()
}

/// Streams of every kind, each of which is accepted.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |flags: u8, frames: &[Vec<u8>]| {
        let mut input = vec![flags];
        for (kind, payload) in opened(frames) {
            input.push(kind as u8);
            input.extend(u16::try_from(payload.len()).expect("a small frame").to_le_bytes());
            input.extend(payload);
        }
        input
    };
    let History { full, incremental, recursive, resumed, .. } = History::get();
    vec![
        seed(NEW_TARGET, full),
        seed(LAST_ELEMENT | COMPRESSED, full),
        seed(0, incremental),
        seed(FORCE | RESUMABLE, incremental),
        seed(FORCE, recursive),
        seed(AFTER_CUT | RESUMABLE, resumed),
        [vec![UNSEALED], incremental.concat()].concat(),
    ]
}
