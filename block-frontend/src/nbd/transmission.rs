//! Serves one connection's requests.
//!
//! A few threads, the lanes, take turns at the input. Each reads what has arrived, carries it out
//! and sends the replies, so no request is ever handed from one thread to another. While a client
//! sends one small request at a time, one lane keeps the input and the others are not woken.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::thread;

use cenote_pool::Buffer;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::handshake::Terms;
use super::replies::Replies;
use super::requests::{Arrival, Command, Request, Requests, WINDOW_BYTES};
use crate::disk::Disk;
use crate::jobs::{self, Action, Job};

const MAX_EXTENTS: usize = 1024;
/// After this many lone small requests in a row, a client is taken not to be pipelining.
const LONE_STREAK: u32 = 16;
/// Carrying out a request this long costs more than waking another lane does.
const LARGE_BYTES: usize = 64 << 10;

/// What lies under a connection's streams.
pub trait Link: Sync {
    /// Makes the lanes that are blocked on the streams return.
    fn hang_up(&self) {}
    /// Waits a moment for input, without sleeping.
    fn linger(&self) {}
}

impl Link for () {}

struct Input<'a> {
    /// `None` once there will be no more.
    requests: Option<Requests<'a>>,
    lone_requests: u32,
}

struct Connection<'a> {
    disk: &'a dyn Disk,
    link: &'a dyn Link,
    structured: bool,
    input: Mutex<Input<'a>>,
    output: Mutex<&'a mut (dyn Write + Send)>,
}

/// Returns once every request that was received has its reply, or the connection has failed.
pub fn transmit(
    input: &mut (dyn Read + Send),
    output: &mut (dyn Write + Send),
    disk: &dyn Disk,
    terms: &Terms,
    lanes: usize,
    link: &dyn Link,
) -> io::Result<()> {
    let input = Input { requests: Some(Requests::new(input, terms)), lone_requests: 0 };
    let (input, output) = (Mutex::new(input), Mutex::new(output as _));
    let connection = Connection { disk, link, structured: terms.structured, input, output };
    let lane = || {
        connection.lane().inspect_err(|_| {
            link.hang_up();
            connection.input.lock().requests = None;
        })
    };
    thread::scope(|scope| {
        // With no thread to spare, fewer lanes do the same work.
        let spawn = |_| thread::Builder::new().name("nbd".into()).spawn_scoped(scope, lane).ok();
        let others: Vec<_> = (1..lanes).filter_map(spawn).collect();
        let outcomes = others.into_iter().map(|other| other.join().expect("a lane does not panic"));
        outcomes.fold(lane(), Result::and)
    })
}

fn pieces(request: &Request) -> impl Iterator<Item = Range<u64>> {
    let end = request.bytes.end;
    let starts = request.bytes.clone().step_by(WINDOW_BYTES);
    starts.map(move |start| start..end.min(start + WINDOW_BYTES as u64))
}

fn part<'a>(window: &'a mut Buffer, piece: &Range<u64>) -> &'a mut [u8] {
    window.resize(WINDOW_BYTES);
    &mut window[..(piece.end - piece.start) as usize]
}

impl Connection<'_> {
    fn lane(&self) -> io::Result<()> {
        let (mut window, mut kept) = (Buffer::default(), None);
        loop {
            let mut input = kept.take().unwrap_or_else(|| self.input.lock());
            // It is put back only if the stream is still at the start of a request.
            let Some(mut requests) = input.requests.take() else { return Ok(()) };
            match requests.next(&mut window)? {
                Arrival::End => return Ok(()),
                Arrival::Long(request) if request.command == Command::Write => {
                    self.long_write(&request, &mut requests, &mut window)?;
                    input.requests = Some(requests);
                }
                Arrival::Long(request) => {
                    input.requests = Some(requests);
                    drop(input);
                    self.long_read(&request, &mut window)?;
                }
                Arrival::Batch(batch) => {
                    let is_small = matches!(&batch[..], [one] if one.window_bytes() < LARGE_BYTES);
                    let is_lone = is_small && !requests.has_input();
                    input.lone_requests = if is_lone { input.lone_requests + 1 } else { 0 };
                    input.lone_requests = input.lone_requests.min(LONE_STREAK);
                    input.requests = Some(requests);
                    kept = Some(input).filter(|input| input.lone_requests == LONE_STREAK);
                    self.answer(&batch, &mut window)?;
                    if kept.is_some() {
                        self.link.linger();
                    }
                }
            }
        }
    }

    fn answer(&self, batch: &[Request], mut window: &mut [u8]) -> io::Result<()> {
        let job = |request: &Request| {
            let memory = window.split_off_mut(..request.window_bytes()).expect("it was sized");
            let action = match request.command {
                Command::Read => Action::Read(request.bytes.start, &mut memory[..request.len()]),
                Command::Write => Action::Write(request.bytes.start, &memory[..request.len()]),
                Command::Discard => Action::Discard(request.bytes.clone()),
                Command::Flush | Command::Status { .. } => Action::Nothing,
                Command::Refused(errno) => return Job::refused(errno),
            };
            Job::new(action, request.durable)
        };
        let mut jobs: Vec<_> = batch.iter().map(job).collect();
        jobs::execute(self.disk, &mut jobs);

        let mut replies = Replies::new(self.structured);
        for (&Request { command, cookie, ref bytes, .. }, job) in batch.iter().zip(&jobs) {
            match (command, &job.action, job.outcome) {
                (_, Action::Read(offset, data), Ok(())) => {
                    replies.data(cookie, *offset, data, true, true);
                }
                (Command::Status { only_one }, ..) => {
                    match self.disk.extents(bytes.clone(), if only_one { 1 } else { MAX_EXTENTS }) {
                        Ok(extents) => replies.extents(cookie, &extents),
                        Err(error) => replies.outcome(cookie, Err(jobs::errno(error))),
                    }
                }
                (.., outcome) => replies.outcome(cookie, outcome),
            }
        }
        replies.send(*self.output.lock())
    }

    fn execute(&self, action: Action<'_>, durable: bool) -> Result<(), Errno> {
        let mut jobs = [Job::new(action, durable)];
        jobs::execute(self.disk, &mut jobs);
        jobs[0].outcome
    }

    fn conclude(&self, request: &Request, outcome: Result<(), Errno>) -> io::Result<()> {
        let mut reply = Replies::new(self.structured);
        reply.outcome(request.cookie, outcome);
        reply.send(*self.output.lock())
    }

    fn long_write(
        &self,
        request: &Request,
        requests: &mut Requests<'_>,
        window: &mut Buffer,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for piece in pieces(request) {
            let data = part(window, &piece);
            requests.read_payload(data)?;
            let durable = request.durable && piece.end == request.bytes.end;
            outcome =
                outcome.and_then(|()| self.execute(Action::Write(piece.start, data), durable));
        }
        self.conclude(request, outcome)
    }

    fn long_read(&self, request: &Request, window: &mut Buffer) -> io::Result<()> {
        let read = |piece: &Range<u64>, window: &mut Buffer| {
            self.execute(Action::Read(piece.start, part(window, piece)), false)
        };
        // A simple reply cannot take back its success, so all of the data is tried first.
        if !self.structured
            && let Err(errno) = pieces(request).try_for_each(|piece| read(&piece, window))
        {
            return self.conclude(request, Err(errno));
        }
        let mut output = self.output.lock();
        for piece in pieces(request) {
            match read(&piece, window) {
                Ok(()) => {}
                Err(errno) if self.structured => {
                    drop(output);
                    return self.conclude(request, Err(errno));
                }
                Err(errno) => return Err(errno.into()),
            }
            let (first, last) =
                (piece.start == request.bytes.start, piece.end == request.bytes.end);
            let mut reply = Replies::new(self.structured);
            reply.data(request.cookie, piece.start, part(window, &piece), first, last);
            reply.send(*output)?;
        }
        Ok(())
    }
}
