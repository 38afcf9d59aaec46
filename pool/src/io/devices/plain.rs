//! Requests as blocking system calls.

use std::{io, thread};

use super::device::Device;
use crate::io::{Operation, Request};

/// Appends one result for each request.
pub(super) fn submit(
    devices: &[Device],
    requests: &mut [Request<'_>],
    results: &mut Vec<io::Result<usize>>,
) {
    let is_flush = |request: &Request<'_>| matches!(request.operation, Operation::Flush);
    if requests.len() < 2 || !requests.iter().all(is_flush) {
        return results.extend(requests.iter_mut().map(|request| perform(devices, request)));
    }
    // A flush can take milliseconds and a thread costs tens of microseconds, so flushes overlap.
    let mut flushes = requests.iter().map(|request| move || flush(&devices[request.device.0]));
    let first = flushes.next();
    thread::scope(|scope| {
        let helpers: Vec<_> =
            flushes.map(|work| (thread::Builder::new().spawn_scoped(scope, work), work)).collect();
        results.extend(first.map(|work| work()));
        results.extend(helpers.into_iter().map(|(helper, work)| match helper {
            Ok(helper) => helper.join().expect("a flush does not panic"),
            Err(_) => work(),
        }));
    });
}

fn perform(devices: &[Device], request: &mut Request<'_>) -> io::Result<usize> {
    let device = &devices[request.device.0];
    match &mut request.operation {
        Operation::Read(at, buffers) => Ok(rustix::io::preadv(&device.file, buffers, at.0)?),
        Operation::Write(at, buffers) => Ok(rustix::io::pwritev(&device.file, buffers, at.0)?),
        Operation::Flush => flush(device),
    }
}

fn flush(device: &Device) -> io::Result<usize> {
    device.file.sync_data().map(|()| 0)
}
