//! One disk: a durable image under a volatile write cache, and the ways it misbehaves.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem;
use std::sync::Arc;

use cenote_pool::SECTOR_BYTES;
use cenote_pool::io::DeviceInfo;
use fastrand::Rng;
use rustix::io::Errno;

use super::counters::{Count, Counters};
use super::faults::{Fault, Rot};
use super::image::{Image, Sector};

/// Short transfers and torn sectors break at multiples of this.
const PIECE_BYTES: usize = 512;

/// The dice and the tally, which the devices of a machine share.
#[derive(Clone)]
pub struct Fate {
    pub random: Rng,
    pub counters: Counters,
}

#[derive(Clone)]
pub struct Device {
    pub info: DeviceInfo,
    /// Each fault strikes one request in so many.
    pub faults: Vec<(Fault, u32)>,
    /// Fails every request, and is not listed after a restart.
    pub lost: bool,
    durable: Image,
    /// What reads see: `durable` with `unflushed` applied.
    visible: Image,
    unflushed: Vec<(usize, Arc<Sector>)>,
    unreadable: BTreeSet<usize>,
    /// Where short transfers stopped: the only unaligned offsets a request may have.
    resume_offsets: Vec<usize>,
}

impl Device {
    pub fn new(info: DeviceInfo) -> Self {
        Self {
            info,
            faults: Vec::new(),
            lost: false,
            durable: Image::default(),
            visible: Image::default(),
            unflushed: Vec::new(),
            unreadable: BTreeSet::new(),
            resume_offsets: Vec::new(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.visible
    }

    pub fn read(
        &mut self,
        offset: usize,
        buffers: &mut [IoSliceMut<'_>],
        fate: &mut Fate,
    ) -> io::Result<usize> {
        let len = self.admit(offset, buffers.iter().map(|buffer| &**buffer), fate)?;
        let sectors = offset / SECTOR_BYTES..(offset + len).div_ceil(SECTOR_BYTES);
        if self.unreadable.range(sectors).next().is_some() || self.strikes(Fault::ReadError, fate) {
            // A failed read promises nothing about its buffers.
            buffers.iter_mut().for_each(|buffer| buffer.fill(0xEE));
            return Err(Errno::IO.into());
        }
        let mut position = offset;
        for buffer in buffers {
            let wanted = buffer.len().min(offset + len - position);
            let first = wanted.min(SECTOR_BYTES - position % SECTOR_BYTES);
            let (head, rest) = buffer[..wanted].split_at_mut(first);
            for piece in [head].into_iter().chain(rest.chunks_mut(SECTOR_BYTES)) {
                let sector = self.visible.get(position / SECTOR_BYTES);
                piece.copy_from_slice(&sector[position % SECTOR_BYTES..][..piece.len()]);
                position += piece.len();
            }
        }
        fate.counters.add(Count::BytesRead, len as u64);
        Ok(len)
    }

    pub fn write(
        &mut self,
        offset: usize,
        buffers: &[IoSlice<'_>],
        fate: &mut Fate,
    ) -> io::Result<usize> {
        let len = self.admit(offset, buffers.iter().map(|buffer| &**buffer), fate)?;
        if self.strikes(Fault::WriteError, fate) {
            self.store(offset, buffers, fate.random.usize(..=len / PIECE_BYTES) * PIECE_BYTES);
            return Err(Errno::IO.into());
        }
        if self.strikes(Fault::MisdirectedWrite, fate) {
            let last_start = (self.info.size_bytes as usize - len) / SECTOR_BYTES;
            self.store(fate.random.usize(..=last_start) * SECTOR_BYTES, buffers, len);
        } else if !self.strikes(Fault::LostWrite, fate) {
            self.store(offset, buffers, len);
        }
        fate.counters.add(Count::BytesWritten, len as u64);
        Ok(len)
    }

    pub fn flush(&mut self, fate: &mut Fate) -> io::Result<usize> {
        if self.strikes(Fault::FailedFlush, fate) {
            self.lose_cache(fate);
            return Err(Errno::IO.into());
        }
        self.unflushed.drain(..).for_each(|(index, sector)| self.durable.set(index, sector));
        fate.counters.add(Count::Flushes, 1);
        Ok(0)
    }

    /// What was there reads as noise, and may do so after a power cut even without a flush.
    pub fn discard(&mut self, offset: usize, len: usize, fate: &mut Fate) -> io::Result<usize> {
        assert!((offset | len).is_multiple_of(SECTOR_BYTES), "an unaligned discard");
        assert!((offset + len) as u64 <= self.info.size_bytes, "a discard past the end");
        let noise = Arc::new([fate.random.u8(1..); SECTOR_BYTES]);
        for index in offset / SECTOR_BYTES..(offset + len) / SECTOR_BYTES {
            if self.visible.written(index).is_some() {
                self.visible.set(index, noise.clone());
                self.unflushed.push((index, noise.clone()));
                fate.counters.add(Count::SectorsDiscarded, 1);
            }
        }
        Ok(len)
    }

    /// Keeps, drops or tears each unflushed sector on its own. The odds are drawn per device, so
    /// that "all of it" and "all but one sector" are both common.
    pub fn lose_cache(&mut self, fate: &mut Fate) {
        let Fate { random, counters } = fate;
        let nearly_all = 1.0 - 1.0 / (self.unflushed.len() + 1) as f32;
        let keep_odds = [0.0, 0.2, 0.5, nearly_all, 1.0][random.usize(..5)];
        for (index, sector) in mem::take(&mut self.unflushed) {
            if random.f32() < keep_odds {
                self.durable.set(index, sector);
                counters.add(Count::SectorsKept, 1);
            } else if keep_odds > 0.0 && random.u8(..3) == 0 {
                let mut torn = *self.durable.get(index);
                let new_pieces = random.u8(1..u8::MAX);
                let pieces = torn.chunks_mut(PIECE_BYTES).zip(sector.chunks(PIECE_BYTES));
                for (_, (old, new)) in (0..).zip(pieces).filter(|(n, _)| new_pieces >> n & 1 == 1) {
                    old.copy_from_slice(new);
                }
                self.durable.set(index, Arc::new(torn));
                counters.add(Count::SectorsTorn, 1);
            } else {
                counters.add(Count::SectorsDropped, 1);
            }
        }
        self.visible = self.durable.clone();
    }

    /// Damages a sector, unless it was never written.
    pub fn rot(&mut self, index: usize, rot: Rot, fate: &mut Fate) -> bool {
        let Some(mut sector) = self.visible.written(index).map(|sector| **sector) else {
            return false;
        };
        match rot {
            Rot::FlipBit => sector[fate.random.usize(..SECTOR_BYTES)] ^= 1 << fate.random.u8(..8),
            Rot::Garbage | Rot::Unreadable => fate.random.fill(&mut sector),
        }
        self.replace(index, sector);
        if let Rot::Unreadable = rot {
            self.unreadable.insert(index);
        }
        fate.counters.add(Count::SectorsRotted, 1);
        true
    }

    /// Changes a sector on the medium, behind the cache's back.
    pub fn replace(&mut self, index: usize, sector: Sector) {
        let sector = Arc::new(sector);
        self.unflushed.retain(|(unflushed, _)| *unflushed != index);
        self.visible.set(index, sector.clone());
        self.durable.set(index, sector);
    }

    fn strikes(&self, fault: Fault, fate: &mut Fate) -> bool {
        let odds = self.faults.iter().find(|(armed, _)| *armed == fault);
        let strikes = odds.is_some_and(|&(_, one_in)| fate.random.u32(..one_in) == 0);
        if strikes {
            fate.counters.add(Count::Injected(fault), 1);
        }
        strikes
    }

    /// Asserts what direct I/O requires of a transfer, and decides how much of it happens.
    fn admit<'a>(
        &mut self,
        offset: usize,
        buffers: impl Iterator<Item = &'a [u8]>,
        fate: &mut Fate,
    ) -> io::Result<usize> {
        let mut end = offset;
        for buffer in buffers {
            assert_eq!(buffer.as_ptr().addr() % SECTOR_BYTES, end % SECTOR_BYTES, "bad address");
            end += buffer.len();
            assert_eq!(end % SECTOR_BYTES, 0, "a buffer ends inside a sector");
        }
        assert!(offset < end, "an empty transfer");
        assert!(end as u64 <= self.info.size_bytes, "a transfer past the end of the device");
        let resumed = self.resume_offsets.iter().position(|&stopped| stopped == offset);
        assert!(offset.is_multiple_of(SECTOR_BYTES) || resumed.is_some(), "an unaligned offset");

        if self.strikes(Fault::TryAgain, fate) {
            return Err(ErrorKind::WouldBlock.into());
        }
        resumed.map(|position| self.resume_offsets.swap_remove(position));
        let pieces = (end - offset) / PIECE_BYTES;
        if pieces > 1 && self.strikes(Fault::ShortTransfer, fate) {
            end = offset + fate.random.usize(1..pieces) * PIECE_BYTES;
            self.resume_offsets.push(end);
        }
        Ok(end - offset)
    }

    fn store(&mut self, offset: usize, buffers: &[IoSlice<'_>], len: usize) {
        let mut position = offset;
        for buffer in buffers {
            let mut rest = &buffer[..buffer.len().min(offset + len - position)];
            while !rest.is_empty() {
                let (index, within) = (position / SECTOR_BYTES, position % SECTOR_BYTES);
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(SECTOR_BYTES - within));
                let sector: Arc<Sector> =
                    Arc::<[u8]>::from(piece).try_into().unwrap_or_else(|_| {
                        let mut sector = *self.visible.get(index);
                        sector[within..][..piece.len()].copy_from_slice(piece);
                        Arc::new(sector)
                    });
                self.visible.set(index, sector.clone());
                self.unflushed.push((index, sector));
                self.unreadable.remove(&index);
                position += piece.len();
            }
        }
    }
}
