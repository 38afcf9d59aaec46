//! A stream that is cut or damaged is refused, changes nothing visible, and leaks nothing.

use cenote_engine::Error;

use super::*;

/// A source with the snapshots `a`, `b` and `c`, a child, and a clone below it. A replica has `a`
/// as `tank/copy`.
pub fn pair(file_bytes: usize) -> (Bench, Bench) {
    let (source, replica) =
        (Bench::working(16 * MIB), Bench::with(1, MIRROR, 16 * MIB, small_limits()));
    let (work, child) = (source.open(WORK), source.create("tank/work/child"));
    for (seed, name) in (0..).zip(["a", "b", "c"]) {
        let id = work.put(name, &noise(seed, file_bytes)).unwrap();
        work.store(work.id("a").unwrap(), 10, name.as_bytes()).unwrap();
        work.link(id, ROOT, format!("{name}{name}").as_bytes()).unwrap();
        child.put(name, name.as_bytes()).unwrap();
        let filesystems = source.engine.datasets().into_iter().skip(1).map(|info| info.name);
        let all = filesystems.filter(|name| !name.contains('@')).map(|at| format!("{at}@{name}"));
        source.engine.snapshot(&Vec::from_iter(all)).unwrap();
        if name == "b" {
            work.delete("b").unwrap();
            source.engine.clone_snapshot("tank/work@b", "tank/work/clone", &[]).unwrap();
        }
    }
    let first = SendOptions { recursive: true, ..SendOptions::default() };
    replica.accept("tank/copy", &source.send("tank/work@a", &first));
    (source, replica)
}

/// Changes two filesystems of the replica twice each, and adds a clone.
pub fn rest_of_history(source: &Bench) -> Vec<Vec<u8>> {
    let options = SendOptions { recursive: true, intermediates: true, ..since("tank/work@a") };
    frames(source.engine.send("tank/work@c", &options).unwrap()).unwrap()
}

fn assert_replicated(source: &Bench, replica: &Bench) {
    for info in source.engine.datasets().into_iter().filter(|info| info.name.contains('@')) {
        let copy = info.name.replace(WORK, "tank/copy");
        source.assert_same(&info.name, replica, &copy);
        assert_eq!(replica.engine.dataset(&copy).unwrap().guid, info.guid);
    }
    replica.assert_same("tank/copy", source, "tank/work@c");
}

/// The sound stream is accepted afterwards, so the damage was the only reason.
fn assert_all_refused(file_bytes: usize, spoil: impl Fn(&[Vec<u8>]) -> Vec<Vec<u8>>) {
    let (source, replica) = pair(file_bytes);
    // A forced receive would discard these.
    replica.open("tank/copy").put("local", b"must outlive a refused stream").unwrap();
    replica.snapshot("tank/copy@local");
    let (frames, before, used_bytes) =
        (rest_of_history(&source), replica.visible(), replica.used_bytes());
    for (index, stream) in spoil(&frames).iter().enumerate() {
        let outcome = replica.receive("tank/copy", &forced(), stream);
        assert!(matches!(outcome, Err(Error::BadStream(_))), "stream {index}: {outcome:?}");
        assert!(replica.visible() == before, "stream {index} changed something");
        assert_eq!(replica.used_bytes(), used_bytes, "stream {index}");
    }
    replica.check();
    replica.receive("tank/copy", &forced(), &frames.concat()).unwrap();
    assert_replicated(&source, &replica);
    replica.assert_nothing_leaks();
}

#[test]
fn a_stream_cut_at_any_byte_is_refused() {
    assert_all_refused(20, |frames| {
        let stream = frames.concat();
        (0..stream.len()).map(|len| stream[..len].to_vec()).collect()
    });
}

#[test]
fn a_frame_that_is_cut_flipped_dropped_repeated_or_swapped_is_refused() {
    assert_all_refused(300 * KIB, |frames| {
        assert!(frames.len() > 15, "only {} frames", frames.len());
        let (mut spoiled, mut random) = (Vec::new(), fastrand::Rng::with_seed(0));
        for (index, frame) in frames.iter().enumerate() {
            let (before, after) = (frames[..index].concat(), frames[index + 1..].concat());
            // Its kind, both lengths, its payload and its digest.
            for at in [0, 1, 3, 5, 8, frame.len() / 2, frame.len() - 1] {
                let mut flipped = frame.clone();
                flipped[at] ^= 1 << random.u8(..8);
                spoiled.push([&before[..], &flipped, &after].concat());
            }
            spoiled.push([&before, &frame[..frame.len() / 2]].concat());
            spoiled.push([&before[..], &after].concat());
            if let Some(next) = frames.get(index + 1) {
                spoiled.push([&before[..], frame, frame, &after].concat());
                spoiled.push([&before[..], next, frame, &after[next.len()..]].concat());
            }
        }
        spoiled
    });
}

#[test]
fn a_transfer_that_is_cut_and_crashed_again_and_again_gets_through() {
    let (source, mut replica) =
        (Bench::working(16 * MIB), Bench::with(1, (2, 1), 8 * MIB, small_limits()));
    for (base, snapshot) in [(None, "tank/work@a"), (Some("tank/work@a"), "tank/work@b")] {
        for file in 0..20 {
            source
                .open(WORK)
                .put(&format!("{}{file}", &snapshot[10..]), &noise(file, 100 * KIB))
                .unwrap();
        }
        source.snapshot(snapshot);
        let mut stream = source.send(snapshot, &base.map(since).unwrap_or_default());
        let (piece, mut cuts) = (stream.len() / 5, 0);
        while let Err(error) =
            replica.receive("tank/copy", &resumable(), &stream[..piece.min(stream.len())])
        {
            cuts += 1;
            assert!(matches!(error, Error::BadStream(_)) && cuts < 10, "cut {cuts}: {error:?}");
            replica.crash();
            assert!(replica.engine.dataset(&snapshot.replace(WORK, "tank/copy")).is_err());
            let token = replica.engine.dataset("tank/copy").unwrap().resume_token.unwrap();
            stream = frames(source.engine.resume_send(&token).unwrap()).unwrap().concat();
        }
        assert!(cuts >= 4);
        replica.assert_same("tank/copy", &source, snapshot);
    }
    replica.assert_nothing_leaks();
}

#[test]
fn a_power_cut_at_any_request_leaves_the_whole_stream_or_none_of_it() {
    let (source, replica) = pair(40 * KIB);
    let (stream, before) = (rest_of_history(&source).concat(), replica.visible());
    for requests in 0.. {
        let mut copy = replica.import(replica.disks.fork()).unwrap();
        copy.disks.stop_after(requests);
        _ = copy.receive("tank/copy", &forced(), &stream);
        if !copy.disks.is_stopped() {
            return assert!(requests > 20, "it took only {requests} requests");
        }
        copy.crash();
        if copy.visible() != before {
            assert_replicated(&source, &copy);
        }
        copy.assert_nothing_leaks();
    }
}

/// Import and unmount delete the files that were open and nameless when the snapshot was taken.
#[test]
fn a_replica_is_not_modified_by_the_deleted_files_in_its_snapshot() {
    let (source, mut replica) = (Bench::working(8 * MIB), Bench::new(1, MIRROR));
    let work = source.open(WORK);
    let id = work.put("open", &noise(0, 40 * KIB)).unwrap();
    work.unlink(ROOT, b"open").unwrap();
    source.snapshot("tank/work@a");
    work.store(id, 5, b"still in use").unwrap();
    source.snapshot("tank/work@b");
    work.release(id).unwrap();
    source.snapshot("tank/work@c");

    replica.accept("tank/copy", &source.send("tank/work@a", &SendOptions::default()));
    replica.crash();
    replica.accept("tank/copy", &source.send("tank/work@b", &since("tank/work@a")));
    replica.open("tank/copy").release_all().unwrap();
    replica.accept("tank/copy", &source.send("tank/work@c", &since("tank/work@b")));
    replica.assert_nothing_leaks();
}
