//! The daemon's end of a direct client's ring.
//!
//! The first byte chooses the pool and whether devices write to the client's memory. The second is
//! the slot that is submitted, and the rest is what the client wrote into the first slot.

use std::sync::LazyLock;

use cenote_client::Memory;
use cenote_client::daemon::{Scratch, Session, Source};
use cenote_client::wire::{
    BUFFER, Batch, LENGTH_BYTES, MAX_BATCH_READS, MAX_REGION_BYTES, OUTCOME_BYTES, Outcome,
    SECTOR_BYTES, SLOT_BYTES,
};
use cenote_engine::{Credentials, Engine, Filesystem, ObjectId, SetAttributes};
use cenote_pool::ImportOptions;
use cenote_tests::image::Specimen;

const CANARY: [u8; 64] = [0xca; 64];

struct Dataset {
    filesystem: Filesystem,
    /// One file that the client's modes keep from it, and one that is covered.
    secrets: [ObjectId; 2],
}

impl Source for Dataset {
    fn lend<T>(&self, work: impl FnOnce(&Filesystem, &dyn Fn(ObjectId) -> bool) -> T) -> Option<T> {
        Some(work(&self.filesystem, &|id| id == self.secrets[1]))
    }
}

fn open(specimen: &Specimen, sees_devices: bool) -> cenote_engine::Result<Session<Dataset>> {
    let engine =
        Engine::import(specimen.edited(|_| {}), Specimen::env(), &ImportOptions::default());
    let filesystem = engine?.open("tank/plain")?;
    let find = |name: &str| filesystem.lookup(ObjectId::ROOT, name.as_bytes()).map(|it| it.id);
    let secrets = [find("medium")?, find("twin")?];
    let closed = SetAttributes { permissions: Some(0o600), ..SetAttributes::default() };
    filesystem.set_attributes(secrets[0], &closed)?;
    Ok(Session {
        source: Dataset { filesystem, secrets },
        memory: Memory::shared(BUFFER.end).expect("making the memory").0,
        credentials: Credentials { uid: 4321, groups: vec![4321] },
        folder: ObjectId::ROOT,
        sees_devices,
    })
}

static SESSIONS: LazyLock<Vec<Session<Dataset>>> = LazyLock::new(|| {
    let both = |specimen| [false, true].map(|direct| open(specimen, direct).expect("opening"));
    Specimen::all().iter().flat_map(both).collect()
});

pub fn run(input: &[u8]) {
    bytes_served(input);
}

/// Checks every byte that the daemon serves, and counts them.
pub fn bytes_served(input: &[u8]) -> usize {
    let [choice, slot, written @ ..] = input else { return 0 };
    let session = &SESSIONS[usize::from(*choice) % SESSIONS.len()];
    let (Dataset { filesystem, secrets }, memory) = (&session.source, &session.memory);
    let mut content = written.to_vec();
    content.resize(SLOT_BYTES, 0);
    memory.copy_in(0, &content);
    let batch = Batch::decode(&content[LENGTH_BYTES..]);
    let borders = batch.iter().flat_map(|it| [it.region.start - CANARY.len(), it.region.end]);
    let borders: Vec<_> = borders.filter(|at| at + CANARY.len() <= BUFFER.end).collect();
    borders.iter().for_each(|&at| memory.copy_in(at, &CANARY));

    if session.serve(usize::from(*slot), &mut Scratch::default()).is_none() {
        return 0;
    }
    let batch = batch.expect("only a sound batch is served");
    let copy = |at, len| {
        let mut bytes = vec![0; len];
        memory.copy_out(at, &mut bytes);
        bytes
    };
    assert!(borders.iter().all(|&at| copy(at, CANARY.len()) == CANARY), "it left its region");
    let outcomes = copy(0, MAX_BATCH_READS * OUTCOME_BYTES);
    let (mut outcomes, mut served) = (&outcomes[..], 0);
    for (_, wanted) in &batch.reads {
        let outcome = Outcome::decode(&mut outcomes).expect("each read has an outcome");
        let Outcome::Done(found, within) = outcome else { continue };
        assert!(!secrets.contains(&ObjectId(found.file)) && within.end <= batch.region.len());
        let len = wanted.end.saturating_sub(wanted.start) as usize;
        let expected = filesystem.read(ObjectId(found.file), wanted.start, len).expect("reading");
        assert!(copy(batch.region.start + within.start, within.len()) == *expected);
        served += within.len();
    }
    served
}

pub fn seeds() -> Vec<Vec<u8>> {
    let paths = ["large", "medium", "twin", "outer/inner/../../large", "link", "pipe", "../large"];
    let seed = |choice: u8| {
        let len = if choice < 6 { MAX_REGION_BYTES } else { 9 * SECTOR_BYTES };
        let bytes = [0..u64::MAX, 4000..20_000, 24_000..30_000].into_iter().cycle();
        let reads = paths.map(str::as_bytes).into_iter().zip(bytes.skip(choice.into())).collect();
        [vec![choice, 0], Batch { region: BUFFER.start..BUFFER.start + len, reads }.encode()]
            .concat()
    };
    (0..12).map(seed).collect()
}
