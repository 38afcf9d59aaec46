//! `kill -9` in the middle of writes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use cenote_tests::nbd::{FLUSH, FUA, request, write_request};
use cenote_tests::rig::{noise, wait_until};

use super::{client, served};

/// Not a whole number of blocks or sectors.
const SLOT_BYTES: usize = 10_000;
const SLOTS: u64 = 512;

#[test]
fn what_was_flushed_or_sent_with_fua_survives_and_the_export_comes_back() {
    let rig = served("8M");
    let place = |serial: u64| serial % SLOTS * SLOT_BYTES as u64;
    let durable = AtomicU64::new(0);
    for round in 0..8 {
        let (first, mut writer, mut other) =
            (durable.load(Ordering::SeqCst), client(&rig), client(&rig));
        let mut persist = |serial: u64| {
            let flags = if round % 2 == 0 { FUA } else { 0 };
            writer
                .try_ask(&write_request(flags, place(serial), &noise(serial, SLOT_BYTES)))?
                .unwrap();
            if flags != FUA {
                other.try_ask(&request(FLUSH, 0, 0, 0))?.unwrap();
            }
            durable.store(serial + 1, Ordering::SeqCst);
            std::io::Result::Ok(())
        };
        thread::scope(|scope| {
            let writing = scope.spawn(|| (first..).try_for_each(&mut persist));
            let has_enough = || durable.load(Ordering::SeqCst) > first + 20 * round;
            wait_until("writes are acknowledged", || has_enough() || writing.is_finished());
            rig.kill_daemon();
        });
        rig.import();
        let (end, mut reader) = (durable.load(Ordering::SeqCst), client(&rig));
        assert!(end > first);
        // The write that was in flight may have replaced the oldest.
        for serial in (end + 1).saturating_sub(SLOTS)..end {
            let found = reader.read(place(serial), SLOT_BYTES).unwrap();
            assert!(found == noise(serial, SLOT_BYTES), "write {serial} of {end}");
        }
    }
    rig.finish();
}
