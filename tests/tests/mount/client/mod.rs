//! The direct client, from Rust and from Python, and `ingest`.

mod content;
mod failures;
mod ingest;
mod permissions;
mod python;

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use cenote_client::Link;
use cenote_client::wire::{BUFFER, Batch, MAX_REGION_BYTES, OUTCOME_BYTES, Outcome};

const REGION: Range<usize> = BUFFER.start..BUFFER.start + MAX_REGION_BYTES;

fn link_to(folder: &Path) -> Link {
    Link::open(File::open(folder).unwrap()).unwrap()
}

fn put_batch(link: &Link, path: &str) {
    let batch = Batch { region: REGION, reads: vec![(path.as_bytes(), 0..u64::MAX)] };
    link.memory.copy_in(0, &batch.encode());
}

/// Submits the first slot, and waits for it.
fn ring(link: &Link) -> io::Result<()> {
    (&link.socket).write_all(&[0])?;
    (&link.socket).read_exact(&mut [0])
}

/// The daemon's own answer, without the reader's recourse to the mount.
fn ask(link: &Link, path: &str) -> Outcome {
    put_batch(link, path);
    ring(link).unwrap();
    let mut outcome = [0; OUTCOME_BYTES];
    link.memory.copy_out(0, &mut outcome);
    Outcome::decode(&mut &outcome[..]).unwrap()
}

/// Bytes or `errno`, in a form that can be compared.
fn plain(outcome: io::Result<impl AsRef<[u8]>>) -> Result<Vec<u8>, Option<i32>> {
    outcome.map(|bytes| bytes.as_ref().to_vec()).map_err(|error| error.raw_os_error())
}
