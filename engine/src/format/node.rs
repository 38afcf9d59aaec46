//! Tree nodes, searched in place, and the root that names a tree.

use std::sync::Arc;

use cenote_pool::format::Cursor;
use cenote_pool::{Error, Pointer, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::key::{Key, StoredKey};

pub const MAX_HEIGHT: u8 = 32;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    /// Zero for a leaf.
    level: u8,
    count: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Slot {
    key: StoredKey,
    /// Where its value ends, counted from the end of the slots.
    end: U32,
}

const HEADER_BYTES: usize = 5;
/// What an item costs besides its value.
pub const SLOT_BYTES: usize = 21;
const _: () = assert!(size_of::<Header>() == HEADER_BYTES && size_of::<Slot>() == SLOT_BYTES);

/// A header, slots, then values. Above the leaves, a value is a pointer to a child and its key is
/// that child's first key.
///
/// Invariants: there is at least one item, and keys strictly increase.
#[derive(Clone)]
pub struct Node(Arc<[u8]>);

impl Node {
    pub fn encode<'a>(
        level: u8,
        items: impl ExactSizeIterator<Item = (Key, &'a [u8])> + Clone,
    ) -> Self {
        let mut out = Header { level, count: (items.len() as u32).into() }.as_bytes().to_vec();
        out.reserve(items.clone().map(|(_, value)| SLOT_BYTES + value.len()).sum());
        let mut end = 0;
        for (key, value) in items.clone() {
            end += value.len() as u32;
            out.extend_from_slice(Slot { key: key.into(), end: end.into() }.as_bytes());
        }
        items.for_each(|(_, value)| out.extend_from_slice(value));
        Self(out.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "tree node");
        let count = cursor.take::<Header>()?.count.get();
        let slots = cursor.take_many::<Slot>(count as usize)?;
        let value_bytes = cursor.rest().len();
        let is_ordered =
            slots.is_sorted_by(|a, b| Key::from(a.key) < b.key.into() && a.end <= b.end);
        cursor.require(
            is_ordered && slots.iter().all(|slot| Key::from(slot.key).offset < u64::MAX),
        )?;
        cursor.require(slots.last().is_some_and(|last| last.end.get() as usize == value_bytes))?;
        Ok(Self(bytes.into()))
    }

    /// `bytes` must have come from [`Self::bytes`].
    pub(crate) fn from_cache(bytes: Arc<[u8]>) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Arc<[u8]> {
        &self.0
    }

    pub fn level(&self) -> u8 {
        self.0[0]
    }

    fn parts(&self) -> (&[Slot], &[u8]) {
        let (header, rest) = Header::ref_from_prefix(&self.0).expect("checked by decode");
        <[Slot]>::ref_from_prefix_with_elems(rest, header.count.get() as usize)
            .expect("checked by decode")
    }

    pub fn count(&self) -> usize {
        self.parts().0.len()
    }

    pub fn key(&self, index: usize) -> Key {
        self.parts().0[index].key.into()
    }

    pub fn last_key(&self) -> Key {
        self.key(self.count() - 1)
    }

    pub fn value(&self, index: usize) -> &[u8] {
        let (slots, values) = self.parts();
        let start = index.checked_sub(1).map_or(0, |before| slots[before].end.get());
        &values[start as usize..slots[index].end.get() as usize]
    }

    pub fn items(&self) -> impl Iterator<Item = (Key, &[u8])> {
        (0..self.count()).map(|index| (self.key(index), self.value(index)))
    }

    /// How many keys are below `key`.
    pub fn rank(&self, key: Key) -> usize {
        let is_below = |slot: &Slot| Key::from(slot.key) < key;
        // A leaf is seldom in the processor's cache. Seven probes at once wait for memory together.
        let (mut rest, mut passed) = (self.parts().0, 0);
        while rest.len() > 16 {
            let step = rest.len() / 8;
            let parts = (1..8).filter(|part| is_below(&rest[part * step - 1])).count();
            rest = &rest[parts * step..if parts == 7 { rest.len() } else { (parts + 1) * step }];
            passed += parts * step;
        }
        passed + rest.partition_point(is_below)
    }

    /// The child whose range holds `key`; the first child also takes keys below its own.
    pub fn child_index(&self, key: Key) -> usize {
        self.parts().0.partition_point(|slot| Key::from(slot.key) <= key).saturating_sub(1)
    }

    pub fn child(&self, index: usize) -> Result<Pointer> {
        Pointer::decode(&mut Cursor::new(self.value(index), "tree node"))
    }
}

/// Invariant: `height` is zero exactly when there is no top node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TreeRoot {
    pub top: Option<Pointer>,
    pub height: u8,
    pub nodes: Tally,
}

/// A count of records with their sizes before and after compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub plain_bytes: u64,
    pub allocated_bytes: u64,
}

impl Tally {
    /// Keeps sums over many datasets clear of overflow.
    pub const MAX: u64 = 1 << 56;

    pub fn add(&mut self, pointer: &Pointer) {
        self.count += 1;
        self.plain_bytes += u64::from(pointer.plain_bytes);
        self.allocated_bytes += pointer.allocated_bytes();
    }

    pub fn remove(&mut self, pointer: &Pointer) {
        self.count = self.count.saturating_sub(1);
        self.plain_bytes = self.plain_bytes.saturating_sub(pointer.plain_bytes.into());
        self.allocated_bytes = self.allocated_bytes.saturating_sub(pointer.allocated_bytes());
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(
            [self.count, self.plain_bytes, self.allocated_bytes].map(U64::new).as_bytes(),
        );
    }

    pub(super) fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let fields = cursor.take::<[U64; 3]>()?.map(U64::get);
        cursor.require(fields.iter().all(|&field| field < Self::MAX))?;
        let [count, plain_bytes, allocated_bytes] = fields;
        Ok(Self { count, plain_bytes, allocated_bytes })
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            count: each(self.count, other.count),
            plain_bytes: each(self.plain_bytes, other.plain_bytes),
            allocated_bytes: each(self.allocated_bytes, other.allocated_bytes),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Self::plus)
    }
}

impl TreeRoot {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.height);
        self.nodes.encode(out);
        self.top.iter().for_each(|top| top.encode(out));
    }

    pub fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let (height, nodes) = (*cursor.take::<u8>()?, Tally::decode(cursor)?);
        if height > MAX_HEIGHT {
            return Err(Error::Malformed("tree root"));
        }
        let top = (height > 0).then(|| Pointer::decode(cursor)).transpose()?;
        Ok(Self { top, height, nodes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::key::Kind;

    #[test]
    fn round_trips_and_refuses_disorder_and_cuts() {
        let items = [
            (Kind::INODE.key(1, 0), &b"one"[..]),
            (Kind::INODE.key(2, 0), b""),
            (Kind::LINK.key(1, 9), b"x"),
        ];
        let bytes = Node::encode(0, items.into_iter()).bytes().clone();
        assert!(Node::decode(&bytes).unwrap().items().eq(items));
        assert!((0..bytes.len()).all(|len| Node::decode(&bytes[..len]).is_err()));
        assert!(Node::decode(Node::encode(0, items.into_iter().rev()).bytes()).is_err());
    }
}
