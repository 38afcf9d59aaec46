//! The kernel's ublk interface, as `linux/ublk_cmd.h` has defined it since Linux 6.4.

use rustix::ioctl::opcode;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The unit of every position and length, whatever the device's block size.
pub const SECTOR_SHIFT: u8 = 9;
/// Each queue's descriptors are mapped at an offset that leaves room for this many.
pub const MAX_QUEUE_DEPTH: usize = 4096;
pub const ANY_NUMBER: u32 = u32::MAX;
pub const NO_QUEUE: u16 = u16::MAX;
pub const STATE_LIVE: u16 = 1;

pub const GET_INFO: u32 = opcode::read::<ControlCommand>(b'u', 0x02) as _;
pub const ADD: u32 = opcode::read_write::<ControlCommand>(b'u', 0x04) as _;
pub const DELETE: u32 = opcode::read_write::<ControlCommand>(b'u', 0x05) as _;
pub const START: u32 = opcode::read_write::<ControlCommand>(b'u', 0x06) as _;
pub const STOP: u32 = opcode::read_write::<ControlCommand>(b'u', 0x07) as _;
pub const SET_PARAMETERS: u32 = opcode::read_write::<ControlCommand>(b'u', 0x08) as _;
pub const DELETE_WITHOUT_WAITING: u32 = opcode::read::<ControlCommand>(b'u', 0x14) as _;
pub const FETCH: u32 = opcode::read_write::<QueueCommand>(b'u', 0x20) as _;
pub const COMMIT_AND_FETCH: u32 = opcode::read_write::<QueueCommand>(b'u', 0x21) as _;

pub mod operation {
    pub const READ: u8 = 0;
    pub const WRITE: u8 = 1;
    pub const FLUSH: u8 = 2;
    pub const DISCARD: u8 = 3;
    pub const WRITE_ZEROES: u8 = 5;
    pub const FLAG_FUA: u32 = 1 << 13;
}

pub mod attribute {
    pub const READ_ONLY: u32 = 1 << 0;
    pub const VOLATILE_CACHE: u32 = 1 << 2;
    pub const FUA: u32 = 1 << 3;
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct ControlCommand {
    pub number: u32,
    pub queue: u16,
    pub buffer_bytes: u16,
    pub buffer: u64,
    pub argument: u64,
    pub reserved: u64,
}

#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct DeviceInfo {
    pub queues: u16,
    pub queue_depth: u16,
    pub state: u16,
    pub padding: u16,
    pub max_request_bytes: u32,
    pub number: u32,
    pub server_pid: i32,
    pub more_padding: u32,
    pub flags: u64,
    /// The driver only keeps it, for the server's own use.
    pub tag: u64,
    pub reserved: [u64; 3],
}

/// The basic and the discard parameters.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Parameters {
    pub bytes: u32,
    pub kinds: u32,
    pub attributes: u32,
    pub logical_block_shift: u8,
    pub physical_block_shift: u8,
    pub optimal_io_shift: u8,
    pub minimum_io_shift: u8,
    pub max_sectors: u32,
    pub chunk_sectors: u32,
    pub device_sectors: u64,
    pub boundary_mask: u64,
    pub discard_alignment: u32,
    pub discard_granularity: u32,
    pub max_discard_sectors: u32,
    pub max_zeroes_sectors: u32,
    pub max_discard_segments: u16,
    pub reserved: [u16; 3],
}

pub const BASIC_AND_DISCARD: u32 = 0b11;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueueCommand {
    pub queue: u16,
    pub slot: u16,
    pub result: i32,
    pub buffer: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor {
    /// The operation is the low byte.
    pub flags: u32,
    pub sectors: u32,
    pub first_sector: u64,
    pub buffer: u64,
}

const _: () = assert!(size_of::<ControlCommand>() == 32 && size_of::<DeviceInfo>() == 64);
const _: () = assert!(size_of::<Parameters>() == 64 && size_of::<Descriptor>() == 24);
