//! The greeting and the options, up to the choice of an export.
//!
//! Nothing here reads ahead, so no byte sent before TLS began can pass for one sent after.

use std::io::{self, Read, Write};

use cenote_pool::SECTOR_BYTES;
use zerocopy::IntoBytes;
use zerocopy::big_endian::{U16, U32};

use super::wire::option_reply::{self, ACK, INVALID};
use super::wire::{
    self, ALLOCATION_CONTEXT, ALLOCATION_CONTEXT_ID, MAX_PAYLOAD_BYTES, OptionHeader,
    OptionReplyHeader, export_flag, handshake_flag, info, option, violation,
};
use crate::disk::{Disk, Geometry};

/// Room for a name and many queries of the protocol's longest string, which is 4 KiB.
const MAX_OPTION_BYTES: u32 = 64 << 10;
const EXPORT_NAME_PADDING: [u8; 124] = [0; 124];

/// An export as a client may see it. It holds no volume, so a client that stalls pins none.
pub struct Offer {
    pub key: u64,
    pub name: String,
    pub geometry: Geometry,
}

impl Offer {
    pub fn of(key: u64, disk: &dyn Disk) -> Self {
        Self { key, name: disk.name(), geometry: disk.geometry() }
    }

    /// Its size and its flags.
    fn summary(&self) -> Vec<u8> {
        use export_flag::*;
        let writing = FUA | TRIM | WRITE_ZEROES | FAST_ZERO;
        let access = if self.geometry.read_only { READ_ONLY } else { writing };
        let flags = HAS_FLAGS | FLUSH | MULTI_CONN | access;
        [&self.geometry.size_bytes.to_be_bytes()[..], &flags.to_be_bytes()].concat()
    }
}

/// What was agreed.
pub struct Terms {
    pub offer: Offer,
    pub structured: bool,
    pub block_status: bool,
}

/// An option's error reply and its message.
type Refusal = (u32, &'static str);
const MALFORMED: Refusal = (INVALID, "malformed option");

/// Returns the client's flags.
pub fn greet(input: &mut dyn Read, output: &mut dyn Write) -> io::Result<u32> {
    let known = handshake_flag::FIXED_NEWSTYLE | handshake_flag::NO_ZEROES;
    output.write_all(&[&wire::GREETING[..], &(known as u16).to_be_bytes()].concat())?;
    let flags = wire::receive::<U32>(input)?.get();
    if flags & !known == 0 { Ok(flags) } else { Err(violation("unknown handshake flags")) }
}

fn next_option(input: &mut dyn Read) -> io::Result<(Replies, Vec<u8>)> {
    let header: OptionHeader = wire::receive(input)?;
    if header.magic != wire::OPTION_MAGIC || header.bytes > MAX_OPTION_BYTES {
        return Err(violation("malformed or oversized option"));
    }
    let mut data = vec![0; header.bytes.get() as usize];
    input.read_exact(&mut data)?;
    Ok((Replies { option: header.option.get(), bytes: Vec::new() }, data))
}

/// The replies to one option.
struct Replies {
    option: u32,
    bytes: Vec<u8>,
}

impl Replies {
    fn add(&mut self, kind: u32, parts: &[&[u8]]) {
        let payload = parts.concat();
        let header = OptionReplyHeader {
            magic: wire::OPTION_REPLY_MAGIC.into(),
            option: self.option.into(),
            kind: kind.into(),
            bytes: (payload.len() as u32).into(),
        };
        self.bytes.extend(header.as_bytes().iter().chain(&payload));
    }

    fn send(mut self, output: &mut dyn Write, outcome: Result<(), Refusal>) -> io::Result<()> {
        let (kind, message) = outcome.err().unwrap_or((ACK, ""));
        self.add(kind, &[message.as_bytes()]);
        output.write_all(&self.bytes)
    }
}

/// Refuses everything until the client asks for TLS. False if it gives up instead.
pub fn await_tls(input: &mut dyn Read, output: &mut dyn Write) -> io::Result<bool> {
    loop {
        let (replies, data) = next_option(input)?;
        let refusal = match replies.option {
            option::EXPORT_NAME => return Err(violation("the client did not start TLS")),
            option::ABORT => return replies.send(output, Ok(())).map(|()| false),
            option::START_TLS if data.is_empty() => {
                return replies.send(output, Ok(())).map(|()| true);
            }
            option::START_TLS => MALFORMED,
            _ => (option_reply::TLS_REQUIRED, "this server needs TLS and a client certificate"),
        };
        replies.send(output, Err(refusal))?;
    }
}

/// `None` if the client gives up.
pub fn negotiate(
    input: &mut dyn Read,
    output: &mut dyn Write,
    client_flags: u32,
    is_secure: bool,
    offers: &dyn Fn() -> Vec<Offer>,
) -> io::Result<Option<Terms>> {
    // The context is chosen for one export, and lapses if the client opens another.
    let (mut structured, mut context_for) = (false, None);
    let offer = loop {
        let (mut replies, data) = next_option(input)?;
        let outcome = match replies.option {
            option::EXPORT_NAME => {
                let offer = find(offers(), &data).map_err(|refusal| violation(refusal.1))?;
                let is_padded = client_flags & handshake_flag::NO_ZEROES == 0;
                let padding = if is_padded { &EXPORT_NAME_PADDING[..] } else { &[] };
                output.write_all(&[&offer.summary(), padding].concat())?;
                break offer;
            }
            option::ABORT => return replies.send(output, Ok(())).map(|()| None),
            option::LIST | option::STRUCTURED_REPLY | option::START_TLS if !data.is_empty() => {
                Err(MALFORMED)
            }
            option::LIST => {
                for Offer { name, .. } in offers() {
                    let length = (name.len() as u32).to_be_bytes();
                    replies.add(option_reply::SERVER, &[&length, name.as_bytes()]);
                }
                Ok(())
            }
            option::START_TLS if is_secure => Err((INVALID, "TLS has started already")),
            option::START_TLS => Err((option_reply::POLICY, "this server has no certificate")),
            option::STRUCTURED_REPLY => {
                structured = true;
                Ok(())
            }
            option::INFO | option::GO => match describe(&data, offers(), &mut replies) {
                Ok(offer) if replies.option == option::GO => {
                    replies.send(output, Ok(()))?;
                    break offer;
                }
                outcome => outcome.map(drop),
            },
            option::LIST_META_CONTEXT => contexts(&data, offers(), &mut replies).map(drop),
            option::SET_META_CONTEXT if structured => {
                let outcome = contexts(&data, offers(), &mut replies);
                context_for = outcome.unwrap_or_default();
                outcome.map(drop)
            }
            option::SET_META_CONTEXT => Err((INVALID, "ask for structured replies first")),
            _ => Err((option_reply::UNSUPPORTED, "unknown option")),
        };
        replies.send(output, outcome)?;
    };
    Ok(Some(Terms { structured, block_status: context_for == Some(offer.key), offer }))
}

/// An export that is alone is also the default, which has the empty name.
fn find(offers: Vec<Offer>, name: &[u8]) -> Result<Offer, Refusal> {
    let is_default = name.is_empty() && offers.len() == 1;
    let found = offers.into_iter().find(|offer| is_default || offer.name.as_bytes() == name);
    found.ok_or((option_reply::UNKNOWN_EXPORT, "no export of that name is open to this client"))
}

fn take_string<'a>(data: &mut &'a [u8]) -> Result<&'a [u8], Refusal> {
    let length = wire::receive::<U32>(data).or(Err(MALFORMED))?;
    data.split_off(..length.get() as usize).ok_or(MALFORMED)
}

/// Tells all there is to know, whatever was asked: clients ignore what they do not want.
fn describe(mut data: &[u8], offers: Vec<Offer>, replies: &mut Replies) -> Result<Offer, Refusal> {
    let name = take_string(&mut data)?;
    let requests = wire::receive::<U16>(&mut data).or(Err(MALFORMED))?;
    if data.len() != 2 * usize::from(requests.get()) {
        return Err(MALFORMED);
    }
    let offer = find(offers, name)?;
    // Tools align and split their requests by the preferred size, whatever the block is.
    let sizes = [1, SECTOR_BYTES as u32, MAX_PAYLOAD_BYTES].map(U32::new);
    for (kind, payload) in [
        (info::EXPORT, &offer.summary()[..]),
        (info::NAME, offer.name.as_bytes()),
        (info::BLOCK_SIZE, sizes.as_bytes()),
    ] {
        replies.add(option_reply::INFO, &[&kind.to_be_bytes(), payload]);
    }
    Ok(offer)
}

/// Answers a query for contexts, and returns the export's key if it matched the only one.
fn contexts(
    mut data: &[u8],
    offers: Vec<Offer>,
    replies: &mut Replies,
) -> Result<Option<u64>, Refusal> {
    let is_listing = replies.option == option::LIST_META_CONTEXT;
    let name = take_string(&mut data)?;
    let queries = wire::receive::<U32>(&mut data).or(Err(MALFORMED))?.get();
    let mut is_match = is_listing && queries == 0;
    for _ in 0..queries {
        let query = take_string(&mut data)?;
        is_match |= query == ALLOCATION_CONTEXT || (is_listing && query == b"base:");
    }
    if !data.is_empty() {
        return Err(MALFORMED);
    }
    let offer = find(offers, name)?;
    if is_match {
        let id = if is_listing { 0 } else { ALLOCATION_CONTEXT_ID };
        replies.add(option_reply::META_CONTEXT, &[&id.to_be_bytes(), ALLOCATION_CONTEXT]);
    }
    Ok(is_match.then_some(offer.key))
}
