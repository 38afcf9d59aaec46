//! Everything that an NBD client sends. The input's first byte says whether the disk is read-only,
//! whether it fails, and in what pieces the rest arrives.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use cenote_block::{Disk, Geometry};
use cenote_engine::{Error, Extent, PoolError, Result};
use cenote_tests::nbd::{self, counted, go, option, request, write_request};

const SIZE_BYTES: u64 = 48 << 20;
const NAME: &str = "tank/vol";
/// No request may make the server hold more than this at once.
const MAX_TRANSFER_BYTES: usize = 2 << 20;

/// Stores nothing, and panics at any call that a checked request could not have caused.
struct Strict {
    read_only: bool,
    fails: bool,
    calls: AtomicU64,
}

impl Strict {
    fn touch(&self, bytes: Range<u64>, is_change: bool) -> Result<()> {
        assert!(bytes.start <= bytes.end && bytes.end <= SIZE_BYTES, "{bytes:?}");
        assert!(!(is_change && self.read_only));
        let is_third = self.calls.fetch_add(1, Ordering::Relaxed) % 3 == 2;
        if self.fails && is_third { Err(Error::Pool(PoolError::Damaged)) } else { Ok(()) }
    }

    fn transfer(&self, all: Vec<(u64, usize)>, is_change: bool) -> Vec<Result<()>> {
        assert!(all.iter().map(|one| one.1).sum::<usize>() <= MAX_TRANSFER_BYTES);
        all.into_iter().map(|(at, len)| self.touch(at..at + len as u64, is_change)).collect()
    }
}

impl Disk for Strict {
    fn name(&self) -> String {
        NAME.to_owned()
    }

    fn geometry(&self) -> Geometry {
        Geometry { size_bytes: SIZE_BYTES, block_bytes: 4096, read_only: self.read_only }
    }

    fn read(&self, reads: &mut [(u64, &mut [u8])]) -> Vec<Result<()>> {
        self.transfer(reads.iter().map(|(at, into)| (*at, into.len())).collect(), false)
    }

    fn write(&self, writes: &[(u64, &[u8])]) -> Vec<Result<()>> {
        self.transfer(writes.iter().map(|(at, data)| (*at, data.len())).collect(), true)
    }

    fn discard(&self, bytes: Range<u64>) -> Result<()> {
        self.touch(bytes, true)
    }

    fn flush(&self) -> Result<()> {
        self.touch(0..0, false)
    }

    fn extents(&self, bytes: Range<u64>, _limit: usize) -> Result<Vec<Extent>> {
        assert!(!bytes.is_empty(), "a reply needs an extent");
        let extent = Extent { bytes: bytes.end - bytes.start, is_hole: true };
        self.touch(bytes, false).map(|()| vec![extent])
    }
}

struct Pieces<'a>(&'a [u8], usize);

impl Read for Pieces<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(self.1);
        self.0.read(&mut into[..len])
    }
}

/// How many calls reached the disk.
pub fn calls(input: &[u8]) -> u64 {
    let Some((mode, wire)) = input.split_first() else { return 0 };
    let disk = Strict { read_only: mode & 1 != 0, fails: mode & 2 != 0, calls: 0.into() };
    let input = Pieces(wire, [usize::MAX, 1, 7, 40][usize::from(mode >> 2 & 3)]);
    // An error only ends the connection.
    let _ = cenote_block::nbd::serve_stream(input, io::sink(), &disk);
    disk.calls.into_inner()
}

pub fn run(input: &[u8]) {
    calls(input);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (export_name, list, start_tls, list_contexts, set_contexts) = (1, 3, 5, 9, 10);
    let query = [counted(NAME.as_bytes()), vec![0, 0, 0, 1], counted(b"base:allocation")].concat();
    let modern = [
        option(start_tls, &[]),
        option(list, &[]),
        option(nbd::OPTION_STRUCTURED, &[]),
        option(list_contexts, &query),
        option(set_contexts, &query),
        go(NAME),
    ];
    let requests = [
        write_request(nbd::FUA, 4090, b"some bytes"),
        request(nbd::READ, 0, 512, 8192),
        request(nbd::BLOCK_STATUS, 0, 0, 1 << 20),
        request(nbd::TRIM, 0, 1, 40 << 20),
        request(nbd::WRITE_ZEROES, 0, SIZE_BYTES - 9, 9),
        request(nbd::FLUSH, 0, 0, 0),
        request(nbd::DISCONNECT, 0, 0, 0),
    ];
    let long_read = request(nbd::READ, 0, 3, 5 << 20);
    let mut seeds = Vec::new();
    for handshake in [modern.concat(), option(export_name, &[])] {
        let start = |mode| [&[mode][..], &nbd::CLIENT_FLAGS, &handshake].concat();
        seeds.extend((0..16).map(|mode| [start(mode), requests.concat()].concat()));
        seeds.push([start(2), long_read.clone()].concat());
    }
    seeds
}
