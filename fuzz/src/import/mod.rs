//! Import and use of a pool whose structures were changed, and whose checksums all hold.
//!
//! The first byte chooses the pool, the second how it is imported, and the rest are changes.
//! Any call may fail. But if `check` passes the pool, then using it must leave it sound.

mod changes;

use std::sync::Arc;

use cenote_engine::{Engine, check};
use cenote_pool::ImportOptions;
use cenote_tests::image::Specimen;
use cenote_tests::sim::{Count, Disks};

use crate::workout;

const REWIND: u8 = 1;
const WITHOUT_FIRST_DISK: u8 = 2;

/// How far an input got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Refused,
    Readable,
    Writable,
    Sound,
}

pub fn run(input: &[u8]) {
    reach(input);
}

pub fn reach(input: &[u8]) -> Reach {
    let [choice, flags, changes @ ..] = input else { return Reach::Refused };
    let disks = changes::apply(usize::from(*choice) % Specimen::all().len(), changes);
    if flags & WITHOUT_FIRST_DISK != 0 {
        disks.unplug(0);
    }
    let disks = disks.fork();
    let import = |read_only| {
        let options =
            ImportOptions { read_only, rewind: flags & REWIND != 0, ..ImportOptions::default() };
        Engine::import(disks.clone(), Specimen::env(), &options)
    };

    let passed = problems(&disks).is_some_and(|problems| problems.is_empty());
    let rescued = import(true).map(|engine| workout::read_everything(&engine));
    assert_eq!(disks.counters()[Count::BytesWritten], 0, "check or a read-only import wrote");
    let Ok(engine) = import(false) else {
        return if rescued.is_ok() { Reach::Readable } else { Reach::Refused };
    };

    // The log, which `check` does not apply, is in the trees by now.
    let is_sound = passed && problems(&disks).is_some_and(|problems| problems.is_empty());
    for stage in [workout::change_and_scrub, workout::delete_and_export] {
        stage(&engine);
        // A counter that was put at its limit has passed it, and then `check` cannot run.
        if let Some(problems) = is_sound.then(|| problems(&disks)).flatten() {
            assert!(problems.is_empty(), "check passed a pool that use broke: {problems:#?}");
        }
    }
    if is_sound { Reach::Sound } else { Reach::Writable }
}

fn problems(disks: &Arc<Disks>) -> Option<Vec<String>> {
    Some(check(disks.clone(), Specimen::env(), &mut |_, _| {}).ok()?.problems)
}

/// A small change to each kind of structure.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(site, change): (u8, Vec<u8>)| [vec![site, 0], change].concat();
    (0..).zip(changes::samples()).map(seed).collect()
}
