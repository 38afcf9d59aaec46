//! Volumes in the engine: content, crashes, damage and space.

use std::ops::Range;

use cenote_engine::{Error, NewVolume, Volume};
use cenote_pool::Buffer;
use fastrand::Rng;

use crate::bench::*;

pub const NAME: &str = "tank/vol";

impl Bench {
    pub fn volume(&self, size: usize, block_bytes: Option<u64>, sparse: bool) -> Volume {
        let new = NewVolume { size_bytes: size as u64, block_bytes, sparse };
        self.engine.create_volume(NAME, new, &[]).expect("creating a volume");
        self.reopen()
    }

    pub fn reopen(&self) -> Volume {
        self.engine.open_volume(NAME).expect("opening the volume")
    }

    fn resize(&self, size: usize) -> Result<(), Error> {
        self.engine.set_properties(NAME, &[("volsize".into(), Some(size.to_string()))])
    }
}

fn write(volume: &Volume, offset: usize, data: &[u8]) -> Result<(), Error> {
    volume.write(&[(offset as u64, data)]).remove(0)
}

pub fn content(volume: &Volume) -> Vec<u8> {
    let mut all = vec![0xee; volume.shape().size_bytes as usize];
    volume.read(&mut [(0, &mut all)]).remove(0).expect("reading the volume");
    all
}

fn some_range(random: &mut Rng, size: usize) -> Range<usize> {
    let unit = [1, 512, 4 * KIB, 16 * KIB][random.usize(..4)];
    let start = random.usize(..size / unit) * unit;
    let longest = [5 * KIB, 40 * KIB, size][random.usize(..3)];
    start..size.min(start + random.usize(..=longest).next_multiple_of(unit))
}

fn wide(bytes: &Range<usize>) -> Range<u64> {
    bytes.start as u64..bytes.end as u64
}

fn check_reads(volume: &Volume, model: &[u8], random: &mut Rng) {
    let ranges: Vec<_> = (0..4).map(|_| some_range(random, model.len())).collect();
    let stale = |bytes: &Range<usize>| Buffer::copy_of(&vec![0xee; bytes.len()]);
    let mut buffers: Vec<_> = ranges.iter().map(stale).collect();
    let reads = ranges.iter().zip(&mut buffers).map(|(at, into)| (at.start as u64, &mut into[..]));
    assert!(volume.read(&mut reads.collect::<Vec<_>>()).iter().all(Result::is_ok));
    assert!(ranges.iter().zip(&buffers).all(|(at, read)| model[at.clone()] == read[..]));

    let (bytes, limit) = (&ranges[0], random.usize(1..6));
    let (extents, mut at) = (volume.extents(wide(bytes), limit).expect("mapping"), bytes.start);
    assert!(extents.windows(2).all(|pair| pair[0].is_hole != pair[1].is_hole));
    for extent in &extents {
        let covered = &model[at..][..extent.bytes as usize];
        assert!(!covered.is_empty() && (!extent.is_hole || covered.iter().all(|&byte| byte == 0)));
        at += covered.len();
    }
    assert!(at == bytes.end || (at < bytes.end && extents.len() == limit));
}

/// `history` holds every state that a crash may leave, and ends with the present one.
fn step(bench: &Bench, volume: &Volume, history: &mut Vec<Vec<u8>>, random: &mut Rng) {
    let mut model = history.last().expect("there is a state").clone();
    let bytes = some_range(random, model.len());
    match random.u8(..12) {
        0..5 => {
            let writes = [bytes, some_range(random, model.len())].map(|bytes| {
                let len = bytes.len();
                let fills = [vec![0; len], vec![random.u8(1..); len], noise(random.u64(..), len)];
                (bytes.start, fills[random.usize(..5).min(2)].clone())
            });
            let batch = writes.each_ref().map(|(at, data)| (*at as u64, &data[..]));
            assert_eq!(volume.write(&batch), [Ok(()), Ok(())]);
            for (at, data) in writes {
                model[at..][..data.len()].copy_from_slice(&data);
                history.push(model.clone());
            }
        }
        5 => {
            volume.discard(wide(&bytes)).expect("discarding");
            let block = volume.shape().block_bytes as usize;
            let inner = (bytes.start.next_multiple_of(block)..bytes.end).step_by(block);
            for end in inner.chain([bytes.end]) {
                model[bytes.start..end].fill(0);
                history.push(model.clone());
            }
        }
        6 => {
            volume.flush().expect("flushing");
            *history = vec![model];
        }
        7 => _ = bench.engine.stream_step().expect("streaming"),
        8 if random.bool() => bench.engine.freeze(),
        8 => bench.engine.commit_frozen().expect("committing"),
        _ => check_reads(volume, &model, random),
    }
}

#[test]
fn a_volume_is_an_array_of_bytes_and_a_crash_rewinds_it_no_further_than_its_flush() {
    let mut rewound = 0;
    for seed in 0..scaled(30) {
        let (mut random, shape) =
            (Rng::with_seed(seed), [PLAIN, MIRROR, (4, 2)][seed as usize % 3]);
        let mut bench = Bench::new(seed, shape);
        let block_bytes = [None, Some(4 << 10), Some(64 << 10)][random.usize(..3)];
        let mut volume = bench.volume(256 * KIB, block_bytes, true);
        let mut history = vec![vec![0; 256 * KIB]];
        for _ in 0..5 {
            (0..random.u8(..60)).for_each(|_| step(&bench, &volume, &mut history, &mut random));
            bench.crash();
            volume = bench.reopen();
            let found = content(&volume);
            assert!(history.contains(&found), "seed {seed}");
            rewound += u32::from(history.last() != Some(&found));
            history = vec![found];
        }
    }
    assert!(rewound > 0, "no crash lost anything");
}

#[test]
fn requests_fail_alone_whether_out_of_range_or_damaged() {
    let bench = Bench::new(1, MIRROR);
    let (volume, data) = (bench.volume(MIB, None, true), noise(1, 64 * KIB));
    write(&volume, 0, &data).unwrap();
    bench.engine.commit().unwrap();
    bench.ruin(&data[16 * KIB..]);

    let [mut good, mut bad, mut outside] = [(); 3].map(|()| Buffer::zeroed(4 * KIB));
    let reads = &mut [(0, &mut *good), (16 << 10, &mut *bad), (MIB as u64 - 1, &mut *outside)];
    assert_eq!(volume.read(reads), [Ok(()), Err(DAMAGED), Err(Error::Invalid)]);
    assert!(*good == data[..4 * KIB]);
    let writes = [((20 << 10) + 1, &b"beside"[..]), (1, b"fine"), (u64::MAX, b"far")];
    assert_eq!(volume.write(&writes), [Err(DAMAGED), Ok(()), Err(Error::Invalid)]);
    assert_eq!(volume.discard(0..MIB as u64 + 1), Err(Error::Invalid));
    assert_eq!(bench.engine.damage().len(), 1);

    write(&volume, 0, &data).expect("whole blocks replace damaged ones");
    assert!(content(&volume).starts_with(&data));
    assert_eq!(bench.engine.commit().map(|()| bench.scrub()), Ok(0));
}

#[test]
fn a_thick_volume_can_be_filled_and_overwritten_in_a_pool_that_others_have_filled() {
    for shape in [MIRROR, (4, 2)] {
        let bench = Bench::with(2, shape, 12 * MIB / shape.0, small_limits());
        let (volume, mut random) = (bench.volume(2 * MIB, None, false), Rng::with_seed(2));
        let mut model = vec![0; 2 * MIB];
        let hog = bench.files.make("hog").unwrap();
        let mut hog_bytes = 0;
        for round in 0..3 {
            while bench.files.store(hog, hog_bytes, &noise(3, 16 * KIB)).is_ok() {
                hog_bytes += 16 * KIB;
            }
            assert_eq!(bench.files.store(hog, hog_bytes, &noise(3, 64 * KIB)), Err(NO_SPACE));
            let mut starts: Vec<_> = (0..2 * MIB).step_by(8 * KIB).collect();
            random.shuffle(&mut starts);
            for start in starts {
                random.fill(&mut model[start..][..8 * KIB]);
                let outcome = write(&volume, start, &model[start..][..8 * KIB]);
                assert_eq!(outcome, Ok(()), "{shape:?}, round {round}");
            }
        }
        assert!(content(&volume) == model);
        bench.engine.commit().unwrap();
        bench.check();
    }
}

#[test]
fn a_sparse_volume_meets_a_full_pool_and_discard_gives_the_space_back() {
    let bench = Bench::new(3, MIRROR);
    let too_big = NewVolume { size_bytes: 64 << 20, block_bytes: None, sparse: false };
    assert!(bench.engine.create_volume(NAME, too_big, &[]).is_err());
    let volume = bench.volume(64 * MIB, None, true);
    let (empty, piece) = (bench.used_bytes(), noise(3, 64 * KIB));
    for _ in 0..2 {
        let mut outcomes = (0..1024).map(|index| write(&volume, index * piece.len(), &piece));
        assert_eq!(outcomes.find(Result::is_err), Some(Err(NO_SPACE)));
        assert!(bench.used_bytes() > empty + (4 << 20));
        volume.discard(0..64 << 20).unwrap();
        assert_eq!(bench.used_bytes(), empty);
    }
    bench.check();
}

#[test]
fn what_a_shrink_cut_off_never_comes_back_whenever_the_power_fails() {
    let data = noise(4, 128 * KIB);
    for requests in 0.. {
        let mut bench = Bench::new(4, MIRROR);
        let volume = bench.volume(data.len(), None, false);
        write(&volume, 0, &data).unwrap();
        volume.flush().unwrap();
        assert!(bench.resize(32 * KIB).is_err(), "it is in use");
        drop(volume);

        bench.disks.stop_after(requests);
        let outcome = bench.resize(32 * KIB).and_then(|()| bench.engine.commit());
        bench.crash();
        let kept = content(&bench.reopen());
        assert!(kept == data[..32 * KIB] || (outcome.is_err() && kept == data), "{requests}");
        let volume = bench.reopen();
        bench.resize(256 * KIB).expect("it can grow while in use");
        let zeros = vec![0; 256 * KIB - kept.len()];
        assert!(content(&volume) == [kept, zeros].concat(), "{requests}");
        if outcome.is_ok() {
            return assert!(requests > 0);
        }
    }
}
