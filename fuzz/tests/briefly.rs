//! Runs each target on its seeds, and on seeded changes to them.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cenote_engine::Error;
use cenote_fuzz::import::Reach;
use cenote_fuzz::{control, formats, import, nbd, operations, ring, stream};
use fastrand::Rng;

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..input.len());
    let end = random.usize(at..=input.len().min(at + 8));
    match random.u8(..10) {
        0..3 => input[at] = random.u8(..),
        3..5 => input[at] ^= 1 << random.u8(..8),
        5 | 6 => input[at..end].fill([0, 0xff][random.usize(..2)]),
        7 => random.fill(&mut input[at..end]),
        8 => drop(input.drain(at.max(1).min(end)..end)),
        _ => drop(input.splice(at..at, input[at..end].to_vec())),
    }
}

fn fuzz(seeds: &[Vec<u8>], rounds: usize, mut run: impl FnMut(&[u8])) {
    let mut random = Rng::with_seed(1);
    let changed = (0..rounds).map(|_| {
        let mut input = seeds[random.usize(..seeds.len())].clone();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut input, &mut random));
        input
    });
    for input in seeds.iter().cloned().chain(changed) {
        assert!(catch_unwind(AssertUnwindSafe(|| run(&input))).is_ok(), "failed on {input:?}");
    }
}

#[test]
fn every_decoder_has_samples_and_gives_them_back_unchanged() {
    let seeds = formats::seeds();
    for (choice, (name, round_trip)) in (0..).zip(formats::DECODERS) {
        let samples: Vec<_> =
            seeds.iter().filter_map(|seed| seed.strip_prefix(&[choice])).collect();
        assert!(!samples.is_empty(), "{name} has no sample");
        for sample in samples {
            assert_eq!(round_trip(sample).as_deref(), Some(sample), "{name}");
        }
    }
}

#[test]
fn formats() {
    fuzz(&formats::seeds(), 1_000_000, formats::run);
}

#[test]
fn control() {
    fuzz(&control::seeds(), 20_000, control::run);
}

#[test]
fn nbd() {
    let mut served = BTreeSet::new();
    fuzz(&nbd::seeds(), 20_000, |input| _ = served.insert(nbd::calls(input) > 0));
    assert_eq!(served.len(), 2, "some inputs reach the disk, and some do not");
}

#[test]
fn import() {
    let mut reached = BTreeSet::new();
    fuzz(&import::seeds(), 1200, |input| _ = reached.insert(import::reach(input)));
    assert_eq!(reached, [Reach::Refused, Reach::Readable, Reach::Writable, Reach::Sound].into());
}

#[test]
fn unchanged_pools_are_sound() {
    (0..3).for_each(|pool| assert_eq!(import::reach(&[pool, 0]), Reach::Sound));
}

#[test]
fn stream() {
    let seeds = stream::seeds();
    seeds.iter().for_each(|seed| assert_eq!(stream::receive(seed), None));
    let (mut accepted, mut invalid_trees) = (0, 0);
    fuzz(&seeds, 2000, |input| match stream::receive(input) {
        None => accepted += 1,
        Some(Error::BadStream(why)) if why.starts_with("file ") => invalid_trees += 1,
        Some(_) => {}
    });
    assert!(accepted > 100 && invalid_trees > 100, "{accepted} accepted, {invalid_trees} invalid");
}

#[test]
fn operations() {
    fuzz(&operations::seeds(), 80, operations::run);
}

#[test]
fn ring() {
    assert!(ring::seeds().iter().all(|seed| ring::bytes_served(seed) > 0));
    fuzz(&ring::seeds(), 10_000, ring::run);
}
