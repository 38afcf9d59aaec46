//! Turns snapshots into a stream, a frame at a time.
//!
//! A stream carries a tree's items, so a replica has the same file ids and can take the next
//! increment as a change of those items. File content travels as plain bytes, verified by the
//! hash in its pointer.

mod changes;
mod plan;

use std::sync::Arc;

use cenote_pool::{Codec, Error as PoolError, Pool};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

pub use plan::SendOptions;

use self::changes::{Base, Changes, Outgoing};
use self::plan::Part;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::dataset::ResumePoint;
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
use crate::format::stream::{
    Chain, Change, DIGEST_BYTES, FRAME_START_BYTES, FrameKind, Header, Preamble, decode_token,
};
use crate::shared::Shared;
use crate::types::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendPart {
    pub from: Option<String>,
    pub snapshot: String,
    /// Before any compression of the stream.
    pub estimated_bytes: u64,
}

/// Keeps its snapshots from being destroyed, and holds nothing else between calls.
pub struct Sender {
    shared: Arc<Shared>,
    parts: Vec<Part>,
    _in_use: Vec<Arc<()>>,
    /// How many parts are finished.
    done: usize,
    /// Those of the next part, once its header has gone out.
    changes: Option<Changes>,
    chain: Chain,
}

fn read_token(token: &str) -> Result<ResumePoint> {
    decode_token(token).ok_or_else(|| {
        Error::rejected("resume token is corrupt; copy it again from 'get receive_resume_token'")
    })
}

/// The name of the snapshot that a token continues.
pub fn resumed_snapshot(token: &str) -> Result<String> {
    Ok(read_token(token)?.snapshot)
}

impl Engine {
    pub fn send(&self, snapshot: &str, options: &SendOptions) -> Result<Sender> {
        let parts = plan::plan(&self.shared.catalogue.read(), snapshot, options)?;
        Sender::new(&self.shared, parts)
    }

    pub fn resume_send(&self, token: &str) -> Result<Sender> {
        let part = plan::plan_resumed(&self.shared.catalogue.read(), &read_token(token)?)?;
        Sender::new(&self.shared, vec![part])
    }
}

fn encoded_bytes((cleared, item): &Outgoing) -> usize {
    let put = item.as_ref().map_or(0, |(key, item)| {
        let record =
            (key.kind == Kind::RECORD).then(|| Record::decode(item.value()).ok()).flatten();
        Change::PUT_OVERHEAD_BYTES
            + record.map_or(item.value().len(), |at| at.plain_bytes() as usize)
    });
    put + cleared.as_ref().map_or(0, |_| Change::CLEAR_BYTES)
}

impl Sender {
    fn new(shared: &Arc<Shared>, parts: Vec<Part>) -> Result<Self> {
        let datasets = parts.iter().flat_map(|part| &part.datasets);
        let _in_use = datasets.map(|&id| Ok(shared.open(id)?.1)).collect::<Result<_>>()?;
        Ok(Self {
            shared: shared.clone(),
            parts,
            _in_use,
            done: 0,
            changes: None,
            chain: Chain::default(),
        })
    }

    fn changes_of(&self, part: &Part) -> Changes {
        let _pin = self.shared.pool.pin();
        Changes::new(&self.shared.pool, &part.base, &part.contents.tree, part.header.point.next)
    }

    /// Reads the metadata that changed, but none for a whole snapshot.
    pub fn parts(&self) -> Result<Vec<SendPart>> {
        let describe = |part: &Part| {
            let framing = 3 * (FRAME_START_BYTES + DIGEST_BYTES) + part.header.encode().len();
            Ok(SendPart {
                from: part.from.clone(),
                snapshot: part.header.point.snapshot.clone(),
                estimated_bytes: framing as u64 + self.estimate(part)?,
            })
        };
        self.parts.iter().map(describe).collect()
    }

    fn estimate(&self, part: &Part) -> Result<u64> {
        if matches!(&part.base, Base::Tree(tree) if tree.top.is_none())
            && part.header.point.next == Key::MIN
        {
            return Ok(part.contents.referenced().plain_bytes);
        }
        let (mut changes, mut total) = (self.changes_of(part), 0);
        loop {
            let _pin = self.shared.pool.pin();
            match gather(&self.shared, &mut changes)?.1 {
                0 => return Ok(total),
                bytes => total += bytes as u64,
            }
        }
    }

    /// The snapshot that the next frame belongs to.
    pub fn current_snapshot(&self) -> Option<&str> {
        self.parts.get(self.done).map(|part| part.header.point.snapshot.as_str())
    }

    /// The stream ends with `None`. After an error it has no valid end.
    pub fn next_frame(&mut self) -> Result<Option<Vec<u8>>> {
        let frame = self.build_frame();
        if frame.is_err() {
            self.done = self.parts.len();
        }
        frame
    }

    fn build_frame(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(part) = self.parts.get(self.done) else { return Ok(None) };
        let compress = part.header.has(Header::COMPRESSED);
        let Some(changes) = &mut self.changes else {
            self.changes = Some(self.changes_of(part));
            let frame = [Chain::blank_frame(0), part.header.encode()].concat();
            let preamble = if self.done == 0 { Preamble::CURRENT.as_bytes() } else { &[] };
            return Ok(Some(
                [preamble, &self.chain.seal(FrameKind::Header, frame, compress)].concat(),
            ));
        };
        let _pin = self.shared.pool.pin();
        let (outgoing, bytes) = gather(&self.shared, changes)?;
        let mut frame = Chain::blank_frame(bytes);
        let kind = if bytes > 0 {
            encode(&self.shared, part, &outgoing, &mut frame)?;
            FrameKind::Changes
        } else {
            (self.done, self.changes) = (self.done + 1, None);
            if self.done == self.parts.len() { FrameKind::Last } else { FrameKind::End }
        };
        Ok(Some(self.chain.seal(kind, frame, compress)))
    }
}

/// The changes for one frame, and their size there.
fn gather(shared: &Shared, changes: &mut Changes) -> Result<(Vec<Outgoing>, usize)> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    while bytes <= shared.env.limits.stream_bytes / 2
        && let Some(outgoing) = changes.next(&shared.pool)?
    {
        bytes += encoded_bytes(&outgoing);
        all.push(outgoing);
    }
    Ok((all, bytes))
}

/// Reads the content that the changes need, in one batch.
fn encode(shared: &Shared, part: &Part, outgoing: &[Outgoing], frame: &mut Vec<u8>) -> Result<()> {
    let items = outgoing.iter().filter_map(|outgoing| outgoing.1.as_ref());
    let pointers: Vec<_> =
        items.filter_map(|(key, item)| Record::pointer_at(*key, item.value())).collect();
    shared.pool.read_many(&pointers.iter().collect::<Vec<_>>(), |contents| {
        let mut contents = contents.into_iter();
        for (cleared, item) in outgoing {
            cleared.iter().for_each(|keys| Change::Clear(keys.clone()).encode(frame));
            let Some((key, item)) = item else { continue };
            let mut put = |value: &[u8]| Change::Put(*key, value).encode(frame);
            if key.kind != Kind::RECORD {
                put(item.value());
                continue;
            }
            put_record(&shared.pool, item.value(), &mut contents, put)
                .inspect_err(|_| shared.note_damage(part.datasets[0], ObjectId(key.object)))?;
        }
        Ok(())
    })
}

fn put_record<'a>(
    pool: &Pool,
    value: &[u8],
    fetched: &mut impl Iterator<Item = cenote_pool::Result<&'a [u8]>>,
    mut put: impl FnMut(&[u8]),
) -> cenote_pool::Result<()> {
    match Record::decode(value)? {
        Record::Inline(content) => put(content),
        Record::Lost(_) => return Err(PoolError::Damaged),
        // A fast read has checked only the sector sums of an uncompressed record.
        Record::Stored(pointer) => match fetched.next().transpose()? {
            Some(content) if pointer.codec != Codec::Plain || pointer.matches(content) => {
                put(content)
            }
            _ => put(&pool.read(&pointer)?),
        },
    }
    Ok(())
}
