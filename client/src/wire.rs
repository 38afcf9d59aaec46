//! What a client and its daemon agree on.
//!
//! A client asks for an [`Invitation`] by an ioctl on a folder, connects to the socket that it
//! names, sends the secret, and is handed a sealed memory file. That begins with a ring of slots,
//! and the rest is buffer. To submit, the client writes a [`Batch`] into a slot and sends the slot's
//! number as one byte. The daemon reads the files into the region of the buffer that the batch
//! names, writes an [`Outcome`] for each over the batch, and sends the byte back.
//!
//! Numbers are 64 bits wide, in the machine's order.

use std::io;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use rustix::ioctl::{Opcode, opcode};

/// A change to anything in this file takes a new number.
pub const INVITE: Opcode = opcode::read::<Invitation>(0xce, 2);

pub const SLOTS: usize = 16;
pub const SLOT_BYTES: usize = 64 << 10;
/// Files take whole sectors of a region, which starts on a sector boundary.
pub const SECTOR_BYTES: usize = 4096;
pub const MAX_REGION_BYTES: usize = 2 << 20;
pub const MAX_BATCH_READS: usize = 128;
pub const BUFFER: Range<usize> = SLOTS * SLOT_BYTES..256 << 20;

const WORD_BYTES: usize = 8;
const HEADER_WORDS: usize = 3;
const READ_WORDS: usize = 3;
pub const LENGTH_BYTES: usize = WORD_BYTES;
pub const OUTCOME_BYTES: usize = 5 * WORD_BYTES;
/// The paths of a batch always fit its slot if they add up to no more than this.
pub const MAX_BATCH_PATH_BYTES: usize =
    SLOT_BYTES - (1 + HEADER_WORDS + MAX_BATCH_READS * READ_WORDS) * WORD_BYTES;

pub type Token = [u8; 16];
/// The socket's name, which anyone can list, and a secret.
pub type Invitation = [Token; 2];

pub fn socket_address(name: Token) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cenote-{:032x}", u128::from_ne_bytes(name)))
}

fn take_words<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let (words, _) = bytes.split_off(..N * WORD_BYTES)?.as_chunks();
    Some(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
}

fn put_words<const N: usize>(out: &mut Vec<u8>, words: [u64; N]) {
    out.extend_from_slice(words.map(u64::to_ne_bytes).as_flattened());
}

#[derive(Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    /// Counted from the start of the memory.
    pub region: Range<usize>,
    /// A range of the file at each relative path.
    pub reads: Vec<(&'a [u8], Range<u64>)>,
}

impl<'a> Batch<'a> {
    /// Starts with the length of the rest.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![0; LENGTH_BYTES];
        let header = [self.region.start, self.region.end, self.reads.len()];
        put_words(&mut out, header.map(|word| word as u64));
        for (path, bytes) in &self.reads {
            put_words(&mut out, [bytes.start, bytes.end, path.len() as u64]);
            out.extend_from_slice(path);
        }
        let length = (out.len() - LENGTH_BYTES) as u64;
        out[..LENGTH_BYTES].copy_from_slice(&length.to_ne_bytes());
        out
    }

    /// Takes what follows the length. `None` for a batch that breaks any limit.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let size = |word: u64| usize::try_from(word).ok();
        let [start, end, count] = take_words::<HEADER_WORDS>(&mut bytes)?.map(size);
        let (region, count) = (start?..end?, count.filter(|&count| count <= MAX_BATCH_READS)?);
        let is_sound = BUFFER.contains(&region.start)
            && (region.start..=BUFFER.end).contains(&region.end)
            && region.len() <= MAX_REGION_BYTES
            && region.start.is_multiple_of(SECTOR_BYTES);
        let reads = (0..count).map(|_| {
            let [start, end, path_bytes] = take_words::<READ_WORDS>(&mut bytes)?;
            Some((bytes.split_off(..size(path_bytes)?)?, start..end))
        });
        Some(Self { region, reads: reads.collect::<Option<_>>()? }).filter(|_| is_sound)
    }
}

/// Tells whether two reads found the same file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub file: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The bytes are in this part of the region.
    Done(Identity, Range<usize>),
    /// They do not fit what was left of it.
    NoRoom(Identity),
    /// The path is for the kernel to judge.
    Refused,
    /// With this `errno`.
    Failed(i32),
}

impl Outcome {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let words = match self {
            Self::Done(Identity { file, size }, within) => {
                [0, *file, *size, within.start as u64, within.end as u64]
            }
            Self::NoRoom(Identity { file, size }) => [1, *file, *size, 0, 0],
            Self::Refused => [2, 0, 0, 0, 0],
            Self::Failed(errno) => [3, *errno as u64, 0, 0, 0],
        };
        put_words(out, words);
    }

    /// Takes one off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(match take_words(bytes)? {
            [0, file, size, start, end] => {
                Self::Done(Identity { file, size }, start as usize..end as usize)
            }
            [1, file, size, ..] => Self::NoRoom(Identity { file, size }),
            [2, ..] => Self::Refused,
            [3, errno, ..] => Self::Failed(errno as i32),
            _ => return None,
        })
    }
}
