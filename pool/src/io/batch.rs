//! Gathers transfers, merges neighbours, and drives them to completion on any back end.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};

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

    fn continued(
        &mut self,
        device: DeviceSlot,
        at: DeviceOffset,
    ) -> Option<(Ticket, &mut Operation<'a>)> {
        let &(_, ticket, _) = self.tails.iter().find(|tail| tail.0 == device && tail.2 == at.0)?;
        Some((ticket, &mut self.requests[ticket].operation))
    }

    fn push(&mut self, device: DeviceSlot, operation: Operation<'a>) -> Ticket {
        self.requests.push(Request { device, operation });
        self.requests.len() - 1
    }

    fn set_tail(&mut self, device: DeviceSlot, ticket: Ticket, end: u64) -> Ticket {
        self.tails.retain(|tail| tail.0 != device);
        self.tails.push((device, ticket, end));
        ticket
    }

    /// Completes every request and returns those that failed.
    pub fn run(self, backend: &dyn Backend) -> Vec<Failure> {
        let mut failures = Vec::new();
        let mut requests = self.requests;
        let mut states: Vec<(Ticket, u32)> =
            (0..requests.len()).map(|ticket| (ticket, 0)).collect();
        while !requests.is_empty() {
            let results = backend.submit(&mut requests);
            let attempted = requests.into_iter().zip(states).zip(results);
            (requests, states) = attempted
                .filter_map(|((mut request, (ticket, mut stalls)), result)| {
                    let finished = advance(&mut request.operation, result, &mut stalls);
                    let device = request.device;
                    let finished = finished.unwrap_or_else(|error| {
                        failures.push(Failure { ticket, device, error });
                        true
                    });
                    (!finished).then_some((request, (ticket, stalls)))
                })
                .unzip();
        }
        failures
    }
}

pub(crate) struct Failure {
    pub ticket: Ticket,
    pub device: DeviceSlot,
    pub error: io::Error,
}

/// Drops the part of `operation` that one attempt covered, and says whether that was all of it.
fn advance(
    operation: &mut Operation<'_>,
    attempt: io::Result<usize>,
    stalls: &mut u32,
) -> io::Result<bool> {
    match (operation, attempt) {
        // A flush reports its error once, so a second try would prove nothing.
        (Operation::Flush, attempt) => attempt.map(|_| true),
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
