//! Gathers transfers, merges neighbours, and drives them to completion on any back end.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::time::Duration;

use smallvec::SmallVec;

use super::{Backend, DeviceSlot, Operation, Request};
use crate::units::DeviceOffset;

/// The kernel's limit on the buffers of one vectored call.
const MAX_BUFFERS: usize = 1024;
/// How often a device may ask to be tried again before that counts as a failure.
const MAX_STALLS: u32 = 100;

/// Names the request that carries a transfer. Merged transfers share one, and fail together.
pub(crate) type Ticket = usize;

#[derive(Default)]
pub(crate) struct Batch<'a> {
    requests: Vec<Request<'a>>,
    /// For each device, its latest request and where that ends.
    tails: SmallVec<[(DeviceSlot, Ticket, u64); 8]>,
}

impl<'a> Batch<'a> {
    pub fn read(&mut self, device: DeviceSlot, at: DeviceOffset, into: &'a mut [u8]) -> Ticket {
        let len = into.len();
        let ticket = match self.continued(device, at) {
            Some((ticket, Operation::Read(_, buffers))) if buffers.len() < MAX_BUFFERS => {
                buffers.push(IoSliceMut::new(into));
                ticket
            }
            _ => self.push(device, Operation::Read(at, vec![IoSliceMut::new(into)])),
        };
        self.set_tail(device, ticket, at.0 + len as u64)
    }

    pub fn write(&mut self, device: DeviceSlot, at: DeviceOffset, from: &'a [u8]) -> Ticket {
        let ticket = match self.continued(device, at) {
            Some((ticket, Operation::Write(_, buffers))) if buffers.len() < MAX_BUFFERS => {
                buffers.push(IoSlice::new(from));
                ticket
            }
            _ => self.push(device, Operation::Write(at, vec![IoSlice::new(from)])),
        };
        self.set_tail(device, ticket, at.0 + from.len() as u64)
    }

    pub fn flush(&mut self, device: DeviceSlot) -> Ticket {
        self.push(device, Operation::Flush)
    }

    pub fn discard(&mut self, device: DeviceSlot, at: DeviceOffset, bytes: u64) -> Ticket {
        self.push(device, Operation::Discard(at, bytes))
    }

    fn continued(
        &mut self,
        device: DeviceSlot,
        at: DeviceOffset,
    ) -> Option<(Ticket, &mut Operation<'a>)> {
        let &(_, ticket, _) = self.tails.iter().find(|tail| tail.0 == device && tail.2 == at.0)?;
        Some((ticket, &mut self.requests[ticket].operation))
    }

    fn push(&mut self, device: DeviceSlot, operation: Operation<'a>) -> Ticket {
        self.requests.push(Request::new(device, operation));
        self.requests.len() - 1
    }

    fn set_tail(&mut self, device: DeviceSlot, ticket: Ticket, end: u64) -> Ticket {
        self.tails.retain(|tail| tail.0 != device);
        self.tails.push((device, ticket, end));
        ticket
    }

    /// Completes every request and returns those that failed.
    pub fn run(self, backend: &dyn Backend) -> Vec<Failure> {
        self.run_observed(backend, |_| {})
    }

    pub fn run_observed(
        self,
        backend: &dyn Backend,
        mut observe: impl FnMut(&Attempt),
    ) -> Vec<Failure> {
        let mut failures = Vec::new();
        let mut requests = self.requests;
        let mut states: Vec<(Ticket, u32)> =
            (0..requests.len()).map(|ticket| (ticket, 0)).collect();
        while !requests.is_empty() {
            let results = backend.submit(&mut requests);
            let attempted = requests.into_iter().zip(states).zip(results);
            (requests, states) = attempted
                .filter_map(|((mut request, (ticket, mut stalls)), result)| {
                    let (device, latency) = (request.device, request.latency.take());
                    let (kind, offset) = describe(&request.operation);
                    let bytes = *result.as_ref().unwrap_or(&0) as u64;
                    observe(&Attempt { device, kind, bytes, latency });
                    let finished = advance(&mut request.operation, result, &mut stalls);
                    let finished = finished.unwrap_or_else(|error| {
                        failures.push(Failure { ticket, device, kind, offset, error });
                        true
                    });
                    (!finished).then_some((request, (ticket, stalls)))
                })
                .unzip();
        }
        failures
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Read,
    Write,
    Flush,
    Discard,
}

/// One submission of a request.
pub(crate) struct Attempt {
    pub device: DeviceSlot,
    pub kind: Kind,
    pub bytes: u64,
    pub latency: Option<Duration>,
}

pub(crate) struct Failure {
    pub ticket: Ticket,
    pub device: DeviceSlot,
    pub kind: Kind,
    pub offset: u64,
    pub error: io::Error,
}

fn describe(operation: &Operation<'_>) -> (Kind, u64) {
    match operation {
        Operation::Read(at, _) => (Kind::Read, at.0),
        Operation::Write(at, _) => (Kind::Write, at.0),
        Operation::Flush => (Kind::Flush, 0),
        Operation::Discard(at, _) => (Kind::Discard, at.0),
    }
}

/// Drops the part of `operation` that one attempt covered, and says whether that was all of it.
fn advance(
    operation: &mut Operation<'_>,
    attempt: io::Result<usize>,
    stalls: &mut u32,
) -> io::Result<bool> {
    match (operation, attempt) {
        // A flush reports its error once, so a second try would prove nothing.
        (Operation::Flush | Operation::Discard(..), attempt) => attempt.map(|_| true),
        (_, Ok(0)) => Err(ErrorKind::UnexpectedEof.into()),
        (_, Err(error)) => {
            *stalls += 1;
            let passing = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
            if passing && *stalls < MAX_STALLS { Ok(false) } else { Err(error) }
        }
        (Operation::Read(at, buffers), Ok(moved)) => {
            at.0 += moved as u64;
            let mut rest = &mut buffers[..];
            IoSliceMut::advance_slices(&mut rest, moved);
            let left = rest.len();
            buffers.drain(..buffers.len() - left);
            Ok(left == 0)
        }
        (Operation::Write(at, buffers), Ok(moved)) => {
            at.0 += moved as u64;
            let mut rest = &mut buffers[..];
            IoSlice::advance_slices(&mut rest, moved);
            let left = rest.len();
            buffers.drain(..buffers.len() - left);
            Ok(left == 0)
        }
    }
}
