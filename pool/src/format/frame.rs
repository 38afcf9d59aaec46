//! The wrapper of everything that has no parent to hold its checksum.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::buffer::Buffer;

pub type Magic = [u8; 8];

pub const LABEL: Magic = *b"CNT-LABL";
pub const SEAL: Magic = *b"CNT-SEAL";
pub const ROOT: Magic = *b"CNT-ROOT";
pub const LOG_ENTRY: Magic = *b"CNT-ILOG";
pub const REGION: Magic = *b"CNT-RGON";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: Magic,
    payload_bytes: U32,
    /// CRC32C of the payload.
    crc: U32,
}

pub const HEADER_BYTES: usize = 16;
const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

pub fn encode(magic: Magic, payload: &[u8]) -> Buffer {
    let header = Header {
        magic,
        payload_bytes: (payload.len() as u32).into(),
        crc: crc32c::crc32c(payload).into(),
    };
    let mut frame = Buffer::zeroed(HEADER_BYTES + payload.len());
    frame.write_at(0, header.as_bytes());
    frame.write_at(HEADER_BYTES, payload);
    frame
}

/// The length that the frame starting at `bytes` claims, unverified.
pub fn claimed_bytes(magic: Magic, bytes: &[u8]) -> Option<usize> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    (header.magic == magic).then(|| HEADER_BYTES + header.payload_bytes.get() as usize)
}

/// The payload, if `bytes` start with a whole frame of this kind.
pub fn decode(magic: Magic, bytes: &[u8]) -> Option<&[u8]> {
    let payload = bytes.get(HEADER_BYTES..claimed_bytes(magic, bytes)?)?;
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    (crc32c::crc32c(payload) == header.crc.get()).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_cut_is_refused() {
        let frame = encode(ROOT, b"payload");
        assert_eq!(decode(ROOT, frame.padded()), Some(&b"payload"[..]));
        assert_eq!(decode(LABEL, &frame), None);
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(ROOT, damaged.padded()), None);
            assert_eq!(decode(ROOT, &frame[..bit / 8]), None);
        }
    }
}
