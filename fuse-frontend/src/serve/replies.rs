//! Sends the outcome of a request.

use cenote_engine::{Attributes, MAX_NAME_BYTES, SpaceUsage};
use fuser::{
    Errno, FileHandle, FopenFlags, ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyStatfs,
    ReplyXattr,
};

use super::convert::{CACHE_TIME, GENERATION, file_attr};

const BLOCK_BYTES: u32 = 4096;
/// There is no table of inodes to run out of, so the free ones are estimated from the free space.
const BYTES_PER_EMPTY_FILE: u64 = 512;

pub fn empty(reply: ReplyEmpty, outcome: Result<(), Errno>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

pub fn attributes(reply: ReplyAttr, outcome: Result<Attributes, Errno>) {
    match outcome {
        Ok(attributes) => reply.attr(&CACHE_TIME, &file_attr(&attributes)),
        Err(errno) => reply.error(errno),
    }
}

pub fn entry(reply: ReplyEntry, outcome: Result<Attributes, Errno>) {
    match outcome {
        Ok(attributes) => reply.entry(&CACHE_TIME, &file_attr(&attributes), GENERATION),
        Err(errno) => reply.error(errno),
    }
}

pub fn created(reply: ReplyCreate, outcome: Result<Attributes, Errno>) {
    let (handle, cached) = (FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
    match outcome {
        Ok(file) => reply.created(&CACHE_TIME, &file_attr(&file), GENERATION, handle, cached),
        Err(errno) => reply.error(errno),
    }
}

/// A `room` of zero asks only for the length.
pub fn xattr(reply: ReplyXattr, room: u32, outcome: Result<Vec<u8>, Errno>) {
    match outcome {
        Ok(bytes) if room == 0 => reply.size(u32::try_from(bytes.len()).unwrap_or(u32::MAX)),
        Ok(bytes) if bytes.len() > room as usize => reply.error(Errno::ERANGE),
        Ok(bytes) => reply.data(&bytes),
        Err(errno) => reply.error(errno),
    }
}

pub fn usage(reply: ReplyStatfs, outcome: Result<SpaceUsage, Errno>) {
    let usage = match outcome {
        Ok(usage) => usage,
        Err(errno) => return reply.error(errno),
    };
    let free_blocks = usage.available_bytes / u64::from(BLOCK_BYTES);
    let free_files = usage.available_bytes / BYTES_PER_EMPTY_FILE;
    reply.statfs(
        usage.used_bytes.div_ceil(BLOCK_BYTES.into()) + free_blocks,
        free_blocks,
        free_blocks,
        usage.files + free_files,
        free_files,
        BLOCK_BYTES,
        MAX_NAME_BYTES as u32,
        BLOCK_BYTES,
    );
}
