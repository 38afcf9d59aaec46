//! A full pool and a full quota keep working, and a reservation holds.

use cenote_engine::{Error, Listing};

use super::*;

/// Adds ever smaller files until none fits, each time for `reason`. Returns the bytes that did.
#[track_caller]
fn fill(files: &Filesystem, prefix: &str, reason: &Error) -> usize {
    let (mut len, mut total) = (64 * KIB, 0);
    for seed in 0.. {
        match files.put(&format!("{prefix}{seed}"), &noise(seed, len)) {
            Ok(_) => total += len,
            Err(error) if error != *reason => panic!("{error:?} in place of {reason:?}"),
            Err(_) if len < 100 => break,
            Err(_) => len /= 4,
        }
    }
    total
}

/// [`WORK`] has the snapshot `small`, then 512 KiB more in `large`.
fn with_history(shape: Shape) -> Bench {
    let bench = Bench::with(0, shape, (16 * MIB / shape.0).min(8 * MIB), small_limits());
    let work = bench.create(WORK);
    work.put("small", &noise(1, 50 * KIB)).unwrap();
    bench.snapshot("tank/work@small");
    work.put("large", &noise(2, 512 * KIB)).unwrap();
    bench.snapshot("tank/work@large");
    bench
}

/// A clone fills all the room there is, twice, and each way out of that must work.
fn escape(mut bench: Bench, reason: &Error) {
    let stream = bench.send("tank/work@large", &SendOptions::default());
    let fill_clone = |bench: &Bench| fill(&bench.open("tank/clone"), "fill", reason);
    bench.engine.clone_snapshot("tank/work@large", "tank/clone", &[]).unwrap();
    bench.snapshot("tank/clone@start");
    bench.engine.hold("keep", &names(&["tank/work@large"])).unwrap();
    let first_bytes = fill_clone(&bench);
    assert!(first_bytes > MIB);

    let before = bench.visible();
    assert_eq!(
        bench.receive("tank/copy", &ReceiveOptions::default(), &stream).as_ref(),
        Err(reason)
    );
    assert!(bench.visible() == before);
    bench.crash();
    bench.engine.rollback("tank/clone@start", &[]).unwrap();
    assert!(fill_clone(&bench) > first_bytes * 9 / 10, "the rollback gave too little back");

    // What was saved of a stream that did not fit goes on when there is room.
    (0..4).for_each(|file| bench.open("tank/clone").delete(&format!("fill{file}")).unwrap());
    assert_eq!(bench.receive("tank/copy", &resumable(), &stream).as_ref(), Err(reason));
    let token = bench.engine.dataset("tank/copy").unwrap().resume_token.unwrap();
    bench.engine.promote("tank/clone").unwrap();
    bench.engine.promote(WORK).unwrap();
    bench.engine.destroy_deferred(&names(&["tank/work@small"])).unwrap();
    bench.engine.release("keep", &names(&["tank/work@large"])).unwrap();
    bench.destroy(&["tank/clone", "tank/clone@start"]);
    let rest = frames(bench.engine.resume_send(&token).unwrap()).unwrap().concat();
    bench.receive("tank/copy", &resumable(), &rest).unwrap();
    bench.crash();
    bench.assert_same("tank/copy", &bench, "tank/work@large");
    bench.assert_nothing_leaks();
}

#[test]
fn a_full_pool_refuses_a_receive_whole_and_is_freed_by_rollback_and_destroy() {
    for shape in [PLAIN, MIRROR, (2, 1), (4, 2)] {
        escape(with_history(shape), &NO_SPACE);
    }
}

#[test]
fn a_full_quota_refuses_a_receive_whole_and_is_freed_by_rollback_and_destroy() {
    let bench = with_history(MIRROR);
    bench.set("tank", "quota", 3 * MIB).unwrap();
    escape(bench, &Error::QuotaExceeded);
}

#[test]
fn a_quota_counts_snapshots_and_children_and_a_refquota_neither() {
    const QUOTA: usize = MIB;
    for (property, more) in [("quota", 0..QUOTA / 10), ("refquota", QUOTA * 8 / 10..QUOTA)] {
        let bench = Bench::working(16 * MIB);
        let (work, child) = (bench.open(WORK), bench.create("tank/work/child"));
        bench.set(WORK, property, QUOTA).unwrap();
        assert!((QUOTA * 8 / 10..QUOTA).contains(&fill(&work, "old", &Error::QuotaExceeded)));
        bench.snapshot("tank/work@full");
        let info = bench.engine.dataset(WORK).unwrap();
        assert!(
            info.referenced_bytes <= (QUOTA + 16 * KIB) as u64 && info.available_bytes < 16 << 10
        );
        assert!(matches!(bench.set(WORK, property, QUOTA / 2), Err(Error::Rejected(_))));

        assert_eq!(child.put("file", &noise(0, 100 * KIB)).is_ok(), property == "refquota");
        bench.files.put("neighbour", &noise(0, 100 * KIB)).unwrap();
        for entry in work.list(ROOT, 0, usize::MAX).unwrap() {
            work.delete(str::from_utf8(&entry.name).unwrap()).unwrap();
        }
        assert!(more.contains(&fill(&work, "new", &Error::QuotaExceeded)), "{property}");
        bench.check();
    }
}

#[test]
fn cloning_a_file_is_no_way_past_a_quota() {
    let bench = Bench::working(16 * MIB);
    let (work, len) = (bench.open(WORK), 256 * KIB);
    bench.set(WORK, "quota", MIB).unwrap();
    let original = work.put("original", &noise(0, len)).unwrap();
    let clone = |number: &u32| {
        work.copy_range(original, 0, work.make(&number.to_string())?, 0, len as u64, false)
    };
    assert_eq!((0..10).find(|number| clone(number) != Ok(len as u64)), Some(2));
    assert!(bench.used_bytes() <= (MIB + 32 * KIB) as u64);
}

#[test]
fn a_reservation_holds_against_a_neighbour_that_fills_the_pool() {
    const RESERVED: usize = 2 * MIB;
    let cases =
        [("reservation", WORK), ("reservation", "tank/work/child"), ("refreservation", WORK)];
    for (shape, (property, writer)) in [MIRROR, (4, 2), PLAIN].into_iter().zip(cases) {
        let mut bench = with_history(shape);
        bench.create("tank/work/child");
        bench.engine.clone_snapshot("tank/work@large", "tank/clone", &[]).unwrap();
        let stream = bench.send("tank/work@large", &SendOptions::default());
        let used_bytes = bench.engine.dataset(WORK).unwrap().used_bytes as usize;
        let value = RESERVED + if property == "reservation" { used_bytes } else { 0 };
        bench.set(WORK, property, value).unwrap();
        assert!(matches!(bench.set("tank/clone", property, 100 * MIB), Err(Error::Rejected(_))));

        assert!(fill(&bench.open("tank/clone"), "fill", &NO_SPACE) > MIB);
        bench.crash();
        fill(&bench.files, "fill", &NO_SPACE);
        assert_eq!(bench.receive("tank/copy", &ReceiveOptions::default(), &stream), Err(NO_SPACE));
        let available_bytes = bench.engine.dataset(writer).unwrap().available_bytes as usize;
        let written_bytes = fill(&bench.open(writer), "fill", &NO_SPACE);
        // The rest goes to metadata.
        assert!(
            written_bytes > RESERVED * 9 / 10 && available_bytes > RESERVED * 8 / 10,
            "{property} on {writer}: {written_bytes} written of {available_bytes}"
        );
        bench.check();
    }
}

#[test]
fn a_snapshot_that_would_break_a_refreservation_is_refused() {
    let bench = Bench::working(8 * MIB);
    bench.set(WORK, "refreservation", 2 * MIB).unwrap();
    let (work, piece) = (bench.open(WORK), 128 * KIB);
    let id = work.make("disk").unwrap();
    let overwrite =
        |seed| (0..12).try_for_each(|at| work.store(id, at * piece, &noise(seed, piece)));
    overwrite(1).unwrap();
    bench.snapshot("tank/work@roomy");
    fill(&bench.files, "fill", &NO_SPACE);
    (2..5).for_each(|seed| overwrite(seed).unwrap());
    assert!(bench.engine.snapshot(&names(&["tank/work@tight"])).is_err());
    overwrite(5).unwrap();
    bench.check();
}

#[test]
fn a_refquota_refuses_a_stream_that_would_pass_it() {
    let bench = with_history(MIRROR);
    bench.accept("tank/copy", &bench.send("tank/work@small", &SendOptions::default()));
    bench.set("tank/copy", "refquota", 256 * KIB).unwrap();
    let (stream, before) =
        (bench.send("tank/work@large", &since("tank/work@small")), bench.visible());
    let refused = bench.receive("tank/copy", &ReceiveOptions::default(), &stream);
    assert_eq!(refused, Err(Error::QuotaExceeded));
    assert!(bench.visible() == before);
    bench.set("tank/copy", "refquota", MIB).unwrap();
    bench.accept("tank/copy", &stream);
    bench.assert_same("tank/copy@large", &bench, "tank/work@large");
}

#[test]
fn a_promotion_past_a_quota_is_refused_and_changes_nothing() {
    let mut bench = with_history(MIRROR);
    bench.open(WORK).delete("small").unwrap();
    bench.snapshot("tank/work@last");
    bench.create("tank/team");
    bench.engine.clone_snapshot("tank/work@last", "tank/team/clone", &[]).unwrap();
    bench.engine.bookmark("tank/work@small", "tank/work#donors").unwrap();
    bench.engine.bookmark("tank/work@small", "tank/team/clone#own").unwrap();
    let listing = Listing { depth: usize::MAX, snapshots: true, bookmarks: true };
    let list = |bench: &Bench| format!("{:?}", bench.engine.list("tank", listing).unwrap());
    for limited in ["tank/team", "tank/team/clone"] {
        bench.set(limited, "quota", 256 * KIB).unwrap();
        let before = list(&bench);
        let refusal = bench.engine.promote("tank/team/clone").unwrap_err();
        assert!(refusal.to_string().contains(&format!("quota of '{limited}'")), "{refusal}");
        assert_eq!(list(&bench), before);
        bench.set(limited, "quota", MIB).unwrap();
        bench.crash();
    }
    bench.engine.promote("tank/team/clone").unwrap();
    bench.assert_nothing_leaks();
}
