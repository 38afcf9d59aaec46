//! The disks of one machine, from one start to the next crash.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use cenote_pool::SECTOR_BYTES;
use cenote_pool::io::{Backend, DeviceInfo, DeviceSlot, Operation, Request};
use fastrand::Rng;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::counters::{Count, Counters};
use super::device::{Device, Fate};
use super::faults::{Fault, Rot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Flush,
    Discard,
}

/// A request, as a hook sees it.
#[derive(Clone, Debug)]
pub struct Io {
    pub disk: usize,
    pub access: Access,
    /// Empty for a flush.
    pub bytes: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proceed,
    /// Report success and do nothing.
    Ignore,
    /// Report `EIO` and do nothing.
    Fail,
}

type Hook = Arc<dyn Fn(&Io) -> Verdict + Send + Sync>;

/// Methods name a disk by its number, which never changes. Its slot is the same number
/// only while no earlier disk was lost before the last restart.
///
/// A restart makes a new `Disks` and leaves the old one failing every request, so an engine that
/// is still running on it cannot touch what the next one sees.
pub struct Disks {
    /// The disk in each slot.
    attached: Mutex<Vec<usize>>,
    state: Mutex<State>,
}

#[derive(Clone)]
struct State {
    devices: Vec<Device>,
    fate: Fate,
    hook: Option<Hook>,
    /// How many more writes and flushes run before the machine stops.
    fuse: Option<u64>,
    stopped: bool,
}

impl Disks {
    /// Blank disks named `disk0`, `disk1` and so on.
    pub fn new(seed: u64, sizes_bytes: &[u64]) -> Arc<Self> {
        let device = |(disk, &size_bytes)| {
            Device::new(DeviceInfo { path: format!("disk{disk}"), size_bytes })
        };
        Self::start(State {
            devices: sizes_bytes.iter().enumerate().map(device).collect(),
            fate: Fate { random: Rng::with_seed(seed), counters: Counters::default() },
            hook: None,
            fuse: None,
            stopped: false,
        })
    }

    fn start(mut state: State) -> Arc<Self> {
        (state.fuse, state.stopped) = (None, false);
        let attached = (0..state.devices.len()).filter(|&disk| !state.devices[disk].lost);
        Arc::new(Self { attached: Mutex::new(attached.collect()), state: Mutex::new(state) })
    }

    /// An independent machine with the same bytes and caches, and no hook, faults or counts.
    pub fn fork(&self) -> Arc<Self> {
        let mut state = self.state.lock().clone();
        state.hook = None;
        state.fate.counters = Counters::default();
        state.devices.iter_mut().for_each(|device| device.faults.clear());
        Self::start(state)
    }

    /// Lets this many more writes and flushes run, then stops the machine, in mid-batch if need
    /// be. Reads do not count: to the disks, a cut during one is a cut before the next write.
    pub fn stop_after(&self, requests: u64) {
        self.state.lock().fuse = Some(requests);
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// The machine after a power cut: every device cache is lost. Counts, faults and the hook
    /// carry over.
    pub fn power_cycle(&self) -> Arc<Self> {
        let mut state = self.stop();
        state.devices.iter_mut().for_each(|device| device.lose_cache(&mut state.fate));
        state.fate.counters.add(Count::PowerCuts, 1);
        Self::start(state)
    }

    /// The machine after only the process ended: unflushed writes stay readable, and stay at risk.
    pub fn reopen(&self) -> Arc<Self> {
        Self::start(self.stop())
    }

    fn stop(&self) -> State {
        let mut state = self.state.lock();
        state.stopped = true;
        state.clone()
    }

    /// Makes `fault` strike one request in `one_in`, until [`Self::disarm`].
    pub fn arm(&self, disk: usize, fault: Fault, one_in: u32) {
        self.state.lock().devices[disk].faults.insert(0, (fault, one_in));
    }

    pub fn disarm(&self, disk: usize) {
        self.state.lock().devices[disk].faults.clear();
    }

    /// The disk loses its cache and fails every request. After a restart it is not listed.
    pub fn unplug(&self, disk: usize) {
        let state = &mut *self.state.lock();
        state.devices[disk].lost = true;
        state.devices[disk].lose_cache(&mut state.fate);
        state.fate.counters.add(Count::DevicesLost, 1);
    }

    pub fn plug_in(&self, disk: usize) {
        self.state.lock().devices[disk].lost = false;
    }

    /// A disk's slot. One that was unplugged at the last restart gets a new one.
    pub fn slot(&self, disk: usize) -> DeviceSlot {
        let mut attached = self.attached.lock();
        DeviceSlot(attached.iter().position(|&known| known == disk).unwrap_or_else(|| {
            attached.push(disk);
            attached.len() - 1
        }))
    }

    /// Connects a blank disk, and returns its number.
    pub fn add(&self, size_bytes: u64) -> usize {
        let devices = &mut self.state.lock().devices;
        devices
            .push(Device::new(DeviceInfo { path: format!("disk{}", devices.len()), size_bytes }));
        devices.len() - 1
    }

    pub fn count(&self) -> usize {
        self.state.lock().devices.len()
    }

    pub fn enlarge(&self, disk: usize, by_bytes: u64) {
        self.state.lock().devices[disk].info.size_bytes += by_bytes;
    }

    /// Swaps in another machine's version of a disk.
    pub fn transplant(&self, disk: usize, from: &Self) {
        let device = from.state.lock().devices[disk].clone();
        self.state.lock().devices[disk] = device;
    }

    /// Damages those of the sectors at `offsets` that were ever written, and counts them.
    pub fn rot(&self, disk: usize, offsets: impl IntoIterator<Item = u64>, rot: Rot) -> usize {
        let state = &mut *self.state.lock();
        let indexes = offsets.into_iter().map(|offset| offset as usize / SECTOR_BYTES);
        indexes.filter(|&index| state.devices[disk].rot(index, rot, &mut state.fate)).count()
    }

    /// The offset of every sector that was ever written.
    pub fn written(&self, disk: usize) -> Vec<u64> {
        let state = self.state.lock();
        let indexes = state.devices[disk].image().written_indexes();
        indexes.map(|index| (index * SECTOR_BYTES) as u64).collect()
    }

    pub fn sector(&self, disk: usize, offset: u64) -> [u8; SECTOR_BYTES] {
        *self.state.lock().devices[disk].image().get(offset as usize / SECTOR_BYTES)
    }

    /// Changes a sector durably, without counting as I/O.
    pub fn set_sector(&self, disk: usize, offset: u64, sector: [u8; SECTOR_BYTES]) {
        self.state.lock().devices[disk].replace(offset as usize / SECTOR_BYTES, sector);
    }

    /// `hook` sees each request before its batch runs. No lock is held, so it may block.
    pub fn set_hook(&self, hook: impl Fn(&Io) -> Verdict + Send + Sync + 'static) {
        self.state.lock().hook = Some(Arc::new(hook));
    }

    pub fn clear_hook(&self) {
        self.state.lock().hook = None;
    }

    pub fn counters(&self) -> Counters {
        self.state.lock().fate.counters.clone()
    }

    fn describe(&self, request: &Request<'_>) -> Io {
        let (access, start, len) = match &request.operation {
            Operation::Read(at, buffers) => {
                (Access::Read, at.0, buffers.iter().map(|buffer| buffer.len()).sum())
            }
            Operation::Write(at, buffers) => {
                (Access::Write, at.0, buffers.iter().map(|buffer| buffer.len()).sum())
            }
            Operation::Flush => (Access::Flush, 0, 0usize),
            Operation::Discard(at, bytes) => (Access::Discard, at.0, *bytes as usize),
        };
        Io {
            disk: self.attached.lock()[request.device.0],
            access,
            bytes: start..start + len as u64,
        }
    }
}

impl State {
    fn run(
        &mut self,
        io: &Io,
        verdict: Verdict,
        operation: &mut Operation<'_>,
    ) -> io::Result<usize> {
        if io.access != Access::Read {
            self.stopped |= self.fuse == Some(0);
            self.fuse = self.fuse.map(|left| left.saturating_sub(1));
        }
        let (device, fate) = (&mut self.devices[io.disk], &mut self.fate);
        if self.stopped || device.lost || verdict == Verdict::Fail {
            return Err(Errno::IO.into());
        }
        fate.counters.add(Count::Requests, 1);
        match operation {
            _ if verdict == Verdict::Ignore => Ok((io.bytes.end - io.bytes.start) as usize),
            Operation::Read(at, buffers) => device.read(at.0 as usize, buffers, fate),
            Operation::Write(at, buffers) => device.write(at.0 as usize, buffers, fate),
            Operation::Flush => device.flush(fate),
            Operation::Discard(at, bytes) => device.discard(at.0 as usize, *bytes as usize, fate),
        }
    }
}

impl Backend for Disks {
    fn devices(&self) -> Vec<DeviceInfo> {
        let state = self.state.lock();
        self.attached.lock().iter().map(|&disk| state.devices[disk].info.clone()).collect()
    }

    /// A disk is never locked, and keeps its slot until the next restart.
    fn close(&self, _: DeviceSlot) {}

    /// Runs the batch in a random order, so a flush may miss a write that was submitted with it.
    fn submit(&self, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>> {
        let hook = self.state.lock().hook.clone();
        let judge = |(position, request)| {
            let io = self.describe(request);
            (position, hook.as_ref().map_or(Verdict::Proceed, |hook| hook(&io)), io)
        };
        let mut order: Vec<_> = requests.iter().enumerate().map(judge).collect();
        let mut results: Vec<_> = requests.iter().map(|_| Ok(0)).collect();
        let mut state = self.state.lock();
        state.fate.random.shuffle(&mut order);
        for (position, verdict, io) in order {
            results[position] = state.run(&io, verdict, &mut requests[position].operation);
        }
        results
    }
}

#[cfg(test)]
mod tests {
    use std::io::{IoSlice, IoSliceMut};

    use cenote_pool::{Buffer, DeviceOffset};

    use super::*;

    const SECTORS: usize = 16;
    const BYTES: usize = SECTORS * SECTOR_BYTES;

    fn submit(disks: &Disks, operation: Operation<'_>) -> io::Result<usize> {
        disks.submit(&mut [Request::new(DeviceSlot(0), operation)]).remove(0)
    }

    fn write(disks: &Disks, byte: u8) -> io::Result<usize> {
        let bytes = Buffer::copy_of(&[byte; BYTES]);
        submit(disks, Operation::Write(DeviceOffset(0), vec![IoSlice::new(&bytes)]))
    }

    fn read(disks: &Disks) -> io::Result<Vec<u8>> {
        let mut bytes = Buffer::zeroed(BYTES);
        let operation = Operation::Read(DeviceOffset(0), vec![IoSliceMut::new(&mut bytes)]);
        submit(disks, operation).map(|len| bytes[..len].to_vec())
    }

    /// A disk that holds ones durably.
    fn disk(seed: u64) -> Arc<Disks> {
        let disks = Disks::new(seed, &[1 << 20]);
        write(&disks, 1).unwrap();
        submit(&disks, Operation::Flush).unwrap();
        disks
    }

    #[test]
    fn a_power_cut_keeps_drops_and_tears_only_what_was_not_flushed() {
        let mut seen = std::collections::BTreeSet::new();
        for seed in 0..20 {
            let disks = disk(seed);
            write(&disks, 2).unwrap();
            let disks = disks.reopen();
            assert_eq!(read(&disks).unwrap(), [2; BYTES]);
            for sector in read(&disks.power_cycle()).unwrap().chunks(SECTOR_BYTES) {
                seen.insert([0, 1, 2].map(|byte| sector.contains(&byte)));
            }
            assert!(read(&disks).is_err());
        }
        assert_eq!(seen, [[false, true, false], [false, false, true], [false, true, true]].into());
    }

    #[test]
    fn stops_at_the_chosen_request() {
        let disks = disk(0);
        disks.stop_after(1);
        assert!(write(&disks, 2).is_ok() && !disks.is_stopped());
        assert!(write(&disks, 3).is_err() && disks.is_stopped());
        assert_eq!(read(&disks.reopen()).unwrap(), [2; BYTES]);
    }

    #[test]
    fn silent_faults_report_success_and_leave_old_bytes() {
        for fault in [Fault::LostWrite, Fault::MisdirectedWrite] {
            let disks = disk(0);
            disks.arm(0, fault, 1);
            assert_eq!(write(&disks, 2).unwrap(), BYTES);
            assert!(read(&disks).unwrap().contains(&1));
            assert_eq!(disks.written(0).len() > SECTORS, fault == Fault::MisdirectedWrite);
        }
    }

    #[test]
    fn a_failed_flush_loses_writes_for_good() {
        let lost = |seed| {
            let disks = disk(seed);
            write(&disks, 2).unwrap();
            disks.arm(0, Fault::FailedFlush, 1);
            assert!(submit(&disks, Operation::Flush).is_err());
            disks.disarm(0);
            submit(&disks, Operation::Flush).unwrap();
            read(&disks).unwrap().contains(&1)
        };
        assert!((0..10).any(lost));
    }

    #[test]
    fn an_unreadable_sector_heals_when_written_and_spares_forks() {
        let disks = disk(0);
        let fork = disks.fork();
        assert_eq!(disks.rot(0, [0, BYTES as u64], Rot::Unreadable), 1);
        assert!(read(&disks).is_err());
        write(&disks, 2).unwrap();
        assert_eq!(read(&disks).unwrap(), [2; BYTES]);
        assert_eq!(read(&fork).unwrap(), [1; BYTES]);
    }

    #[test]
    #[should_panic(expected = "bad address")]
    fn refuses_what_direct_io_would() {
        let bytes = Buffer::zeroed(2 * SECTOR_BYTES);
        let unaligned = IoSlice::new(&bytes[1..=SECTOR_BYTES]);
        let _ = submit(&disk(0), Operation::Write(DeviceOffset(0), vec![unaligned]));
    }
}
