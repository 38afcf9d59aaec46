//! Requests as blocking system calls.

use std::time::Instant;
use std::{io, thread};

use super::discard::discard;
use super::{Slots, device};
use crate::io::{Operation, Request};

/// Appends one result for each request.
pub(super) fn submit(
    devices: &Slots,
    requests: &mut [Request<'_>],
    results: &mut Vec<io::Result<usize>>,
) {
    let is_flush = |request: &Request<'_>| matches!(request.operation, Operation::Flush);
    if requests.len() < 2 || !requests.iter().all(is_flush) {
        return results.extend(requests.iter_mut().map(|request| perform(devices, request)));
    }
    // A flush can take milliseconds and a thread costs tens of microseconds, so flushes overlap.
    let mut flushes = requests.iter().map(|&Request { device, .. }| {
        move || {
            let mut flush = Request::new(device, Operation::Flush);
            (perform(devices, &mut flush), flush.latency)
        }
    });
    let outcomes: Vec<_> = thread::scope(|scope| {
        let first = flushes.next();
        let helpers: Vec<_> =
            flushes.map(|work| (thread::Builder::new().spawn_scoped(scope, work), work)).collect();
        let others = helpers.into_iter().map(|(helper, work)| match helper {
            Ok(helper) => helper.join().expect("a flush does not panic"),
            Err(_) => work(),
        });
        first.map(|work| work()).into_iter().chain(others).collect()
    });
    for (request, (result, latency)) in requests.iter_mut().zip(outcomes) {
        request.latency = latency;
        results.push(result);
    }
}

fn perform(devices: &Slots, request: &mut Request<'_>) -> io::Result<usize> {
    let (file, started) = (&device(devices, request.device)?.file, Instant::now());
    let moved = match &mut request.operation {
        Operation::Read(at, buffers) => rustix::io::preadv(file, buffers, at.0)?,
        Operation::Write(at, buffers) => rustix::io::pwritev(file, buffers, at.0)?,
        Operation::Flush => file.sync_data().map(|()| 0)?,
        Operation::Discard(at, bytes) => discard(file, at.0, *bytes).map(|()| *bytes as usize)?,
    };
    request.latency = Some(started.elapsed());
    Ok(moved)
}
