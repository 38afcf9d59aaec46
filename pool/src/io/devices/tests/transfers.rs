use std::io::{self, IoSlice, IoSliceMut};

use io_uring::IoUring;
use rustix::fs::OFlags;
use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::tempdir;

use super::*;
use crate::io::devices::ring::{self, DEPTH};
use crate::io::{Backend, DeviceSlot, Operation, Request};
use crate::{Buffer, DeviceOffset, SECTOR_BYTES};

/// Each request moves two sectors, in a buffer each.
const PIECE: usize = 2 * SECTOR_BYTES;
const DEVICE_BYTES: u64 = 4 * MIB;
/// The same on every architecture.
const IO_URING_SETUP: i64 = 425;
const IO_URING_ENTER: i64 = 426;

fn two_images(folder: &TempDir, access: Access) -> Devices {
    open(&[&image(folder, "a", DEVICE_BYTES), &image(folder, "b", DEVICE_BYTES)], access).unwrap()
}

fn noise(pieces: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(pieces * PIECE);
    fastrand::Rng::with_seed(pieces as u64).fill(&mut buffer);
    buffer
}

/// Pieces alternate between two devices.
fn request<'a>(index: usize, operation: impl FnOnce(DeviceOffset) -> Operation<'a>) -> Request<'a> {
    let at = DeviceOffset((index / 2 * PIECE) as u64);
    Request::new(DeviceSlot(index % 2), operation(at))
}

fn writes(content: &[u8]) -> Vec<Request<'_>> {
    let pieces = content.chunks(PIECE).map(|piece| piece.chunks(SECTOR_BYTES).map(IoSlice::new));
    let write = |(index, slices)| request(index, |at| Operation::Write(at, Vec::from_iter(slices)));
    pieces.enumerate().map(write).collect()
}

fn reads(content: &mut [u8]) -> Vec<Request<'_>> {
    let pieces = content.chunks_mut(PIECE).map(|piece| piece.chunks_mut(SECTOR_BYTES));
    let pieces = pieces.map(|sectors| sectors.map(IoSliceMut::new).collect());
    pieces
        .enumerate()
        .map(|(index, slices)| request(index, |at| Operation::Read(at, slices)))
        .collect()
}

fn flushes() -> Vec<Request<'static>> {
    (0..2).map(|index| request(index, |_| Operation::Flush)).collect()
}

fn outcomes(results: Vec<io::Result<usize>>) -> Vec<Result<usize, Errno>> {
    let errno = |error| Errno::from_io_error(&error).unwrap();
    results.into_iter().map(|result| result.map_err(errno)).collect()
}

fn check_round_trips(devices: &Devices) {
    for pieces in [0, 1, 2, DEPTH, DEPTH + 1, 5 * DEPTH + 3] {
        let (content, mut copy) = (noise(pieces), Buffer::zeroed(pieces * PIECE));
        assert_eq!(outcomes(devices.submit(&mut writes(&content))), vec![Ok(PIECE); pieces]);
        assert_eq!(outcomes(devices.submit(&mut flushes())), [Ok(0), Ok(0)]);
        assert_eq!(outcomes(devices.submit(&mut reads(&mut copy))), vec![Ok(PIECE); pieces]);
        assert!(*copy == *content);
        let stored = [0, 1].map(|slot| std::fs::read(&devices.devices()[slot].path).unwrap());
        for (index, piece) in content.chunks(PIECE).enumerate() {
            assert!(stored[index % 2][index / 2 * PIECE..].starts_with(piece), "piece {index}");
        }
    }
}

fn with_each_backend(mut devices: Devices, check: impl Fn(&Devices)) {
    for use_rings in [true, false] {
        devices.use_rings = use_rings;
        check(&devices);
    }
    assert!(ring::is_available(), "the ring was given up");
}

fn is_direct(devices: &Devices) -> bool {
    rustix::fs::fcntl_getfl(&devices.devices.load()[0].as_ref().unwrap().file)
        .unwrap()
        .contains(OFlags::DIRECT)
}

#[test]
fn batches_of_any_size_reach_image_files() {
    let folder = tempdir().unwrap();
    with_each_backend(two_images(&folder, Access::ReadWrite), check_round_trips);
}

#[test]
fn batches_of_any_size_reach_block_devices() {
    let folder = tempdir().unwrap();
    let [small, large] = [("a", 512), ("b", 4096)].map(|(name, sector_bytes)| {
        let settings = Settings { sector_bytes, ..Settings::default() };
        loop_device(&image(&folder, name, DEVICE_BYTES), settings)
    });
    let devices = open(&[small.path(), large.path()], Access::ReadWrite).unwrap();
    assert!(is_direct(&devices));
    with_each_backend(devices, check_round_trips);
}

#[test]
fn a_filesystem_without_direct_io_or_fallocate_still_serves() {
    let folder = tempdir().unwrap();
    let _ramfs = Mounted::new(&folder, "ramfs");
    let devices = two_images(&folder, Access::ReadWrite);
    assert!(!is_direct(&devices));
    assert_eq!(devices.devices()[0].size_bytes, DEVICE_BYTES);
    with_each_backend(devices, check_round_trips);
}

#[test]
fn each_request_gets_its_own_error_or_short_count() {
    for access in [Access::Peek, Access::ReadOnly] {
        let folder = tempdir().unwrap();
        let (short, long) = (image(&folder, "a", SECTOR_BYTES as u64), image(&folder, "b", MIB));
        with_each_backend(open(&[&short, &long], access).unwrap(), |devices| {
            let (content, mut copy) = (noise(1), noise(4));
            let mut requests = reads(&mut copy);
            requests.splice(1..1, writes(&content));
            let expected = [Ok(SECTOR_BYTES), Err(Errno::BADF), Ok(PIECE), Ok(0), Ok(PIECE)];
            assert_eq!(outcomes(devices.submit(&mut requests)), expected);
        });
    }
}

#[test]
fn a_failed_flush_is_reported_for_its_device() {
    for use_rings in [true, false] {
        let (roomy, full) = (tempdir().unwrap(), tempdir().unwrap());
        let _small = Mounted::new(&full, "tmpfs -o size=4k");
        let sparse = full.path().join("sparse");
        shell(r#"fallocate -l 4k "$1.filler"; truncate -s 1M "$1""#, &sparse);
        let failing = loop_device(&sparse, Settings::default());
        let mut devices =
            open(&[&image(&roomy, "a", MIB), failing.path()], Access::ReadWrite).unwrap();
        devices.use_rings = use_rings;
        // Cached writes that the backing file has no room for fail at the next flush.
        std::fs::write(failing.path(), &*noise(8)).unwrap();
        let results = outcomes(devices.submit(&mut flushes()));
        assert!(matches!(results[..], [Ok(0), Err(_)]), "{results:?}");
    }
}

fn refuse_in_this_thread(call: i64, errno: Errno) {
    let refusal = SeccompAction::Errno(errno.raw_os_error() as u32);
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(call, vec![])].into(), SeccompAction::Allow, refusal, machine);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn plain_calls_serve_where_rings_are_refused() {
    for (call, errno) in [
        (IO_URING_SETUP, Errno::PERM),
        (IO_URING_SETUP, Errno::NOSYS),
        (IO_URING_SETUP, Errno::NOMEM),
        (IO_URING_ENTER, Errno::PERM),
    ] {
        let confined = std::thread::spawn(move || {
            refuse_in_this_thread(call, errno);
            let folder = tempdir().unwrap();
            let devices = two_images(&folder, Access::ReadWrite);
            assert_eq!(devices.backend_name(), "pread");
            check_round_trips(&devices);
        });
        confined.join().unwrap();
    }
}

#[test]
fn a_ring_that_stops_working_is_given_up() {
    let confined = std::thread::spawn(|| {
        let folder = tempdir().unwrap();
        let devices = Devices { use_rings: true, ..two_images(&folder, Access::ReadWrite) };
        assert!(ring::is_available());
        refuse_in_this_thread(IO_URING_ENTER, Errno::PERM);
        check_round_trips(&devices);
        assert!(!ring::is_available());
    });
    confined.join().unwrap();
}

/// Reads back `pieces` through a ring entered by `enter`, and returns how many were attempted.
fn read_through(pieces: usize, enter: impl FnMut(&IoUring, usize) -> io::Result<usize>) -> usize {
    let folder = tempdir().unwrap();
    let devices = two_images(&folder, Access::ReadWrite);
    let (content, mut copy) = (noise(pieces), Buffer::zeroed(pieces * PIECE));
    devices.submit(&mut writes(&content));
    let mut ring = ring::create().unwrap();
    let results =
        outcomes(ring::drive(&mut ring, &devices.devices.load(), &mut reads(&mut copy), enter));
    assert!(results.iter().all(|result| *result == Ok(PIECE)));
    let (read, untouched) = copy.split_at(results.len() * PIECE);
    assert!(content.starts_with(read) && untouched.iter().all(|&byte| byte == 0));
    results.len()
}

#[test]
fn one_call_waits_for_a_whole_batch_that_fits_the_ring() {
    let mut calls = Vec::new();
    ring::postpone_timing();
    read_through(DEPTH, |ring, wanted| {
        calls.push(wanted);
        ring.submit_and_wait(wanted)
    });
    assert_eq!(calls[0], DEPTH);
}

#[test]
fn interrupted_waits_lose_nothing() {
    let interrupted = |ring: &IoUring, _| ring.submit_and_wait(1).and(Err(Errno::INTR.into()));
    assert_eq!(read_through(3 * DEPTH, interrupted), 3 * DEPTH);
}

#[test]
fn a_failing_ring_first_waits_for_what_the_kernel_took() {
    let mut calls = 0;
    let attempted = read_through(DEPTH + 1, |ring, _| {
        calls += 1;
        match calls {
            1 => ring.submit(),
            2 | 3 => Ok(0),
            _ => ring.submit_and_wait(1),
        }
        .and(Err(Errno::AGAIN.into()))
    });
    assert!(attempted >= DEPTH);
    assert_eq!(read_through(2, |_, _| Err(Errno::AGAIN.into())), 0);
}

#[test]
fn the_environment_chooses_the_backend() {
    let name = open(&[], Access::Peek).unwrap().backend_name();
    if std::env::var_os("CENOTE_IO").is_some_and(|choice| choice == "pread") {
        return assert_eq!(name, "pread");
    }
    assert_eq!(name, "io_uring");
    let again = r#"CENOTE_IO=pread "$1" the_environment_chooses_the_backend"#;
    assert!(shell(again, &std::env::current_exe().unwrap()).contains("1 passed"));
}
