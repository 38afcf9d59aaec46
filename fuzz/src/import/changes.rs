//! Reads bytes as a list of changes to a pool's structures.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use cenote_engine::format::key::{Key, Kind};
use cenote_tests::image::{Part, Specimen, Structure};
use cenote_tests::sim::Disks;

const MAX_CHANGES: usize = 6;

/// A change picks its kind of site first, so that the one table gets as many as all the inodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Site {
    Whole(Structure),
    Key(Kind),
    Value(Kind),
    /// The pointer in an item above the leaves.
    Child,
}

/// How many of each site each specimen has.
static CENSUS: LazyLock<Vec<Vec<(Site, usize)>>> = LazyLock::new(|| {
    let count = |specimen| visit(specimen, |_, _, _| {}).1.into_iter().collect();
    Specimen::all().iter().map(count).collect()
});

/// Offers each site's bytes to `edit`, with how many of its kind came before.
fn visit(
    specimen: &Specimen,
    mut edit: impl FnMut(Site, usize, &mut Vec<u8>),
) -> (Arc<Disks>, BTreeMap<Site, usize>) {
    let mut counts = BTreeMap::new();
    let mut offer = |site, bytes: &mut Vec<u8>| {
        let count = counts.entry(site).or_default();
        edit(site, *count, bytes);
        *count += 1;
    };
    let disks = specimen.edited(|part| match part {
        Part::Bytes(structure, bytes) => offer(Site::Whole(structure), bytes),
        Part::Node { level, items, .. } => items.retain_mut(|(key, value)| {
            offer(if level == 0 { Site::Value(key.kind) } else { Site::Child }, value);
            let mut bytes = encode_key(*key);
            offer(Site::Key(key.kind), &mut bytes);
            // Cutting its key short deletes an item.
            decode_key(&bytes).map(|changed| *key = changed).is_some()
        }),
    });
    (disks, counts)
}

fn encode_key(key: Key) -> Vec<u8> {
    [&key.object.to_le_bytes()[..], &key.offset.to_le_bytes(), &[key.kind.0]].concat()
}

fn decode_key(bytes: &[u8]) -> Option<Key> {
    let ([object, offset, ..], _) = bytes.as_chunks() else { return None };
    Some(Kind(*bytes.get(16)?).key(u64::from_le_bytes(*object), u64::from_le_bytes(*offset)))
}

/// Six bytes make a change: the site, which of its kind, the offset (two), how, and an operand.
pub fn apply(specimen: usize, changes: &[u8]) -> Arc<Disks> {
    let (census, changes) = (&CENSUS[specimen], changes.as_chunks().0);
    let edit = |here, ordinal, bytes: &mut Vec<u8>| {
        for &[site, which, low, high, how, operand] in changes.iter().take(MAX_CHANGES) {
            let (site, count) = census[usize::from(site) % census.len()];
            if site == here && usize::from(which) % count == ordinal && !bytes.is_empty() {
                let offset = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
                alter(bytes, offset, how, operand);
            }
        }
    };
    visit(&Specimen::all()[specimen], edit).0
}

/// Fields are little-endian numbers, and faults gather at their neighbours and their limits.
fn alter(bytes: &mut Vec<u8>, offset: usize, how: u8, operand: u8) {
    let word_at = |offset: usize| {
        u64::from_le_bytes(std::array::from_fn(|at| *bytes.get(offset + at).unwrap_or(&0)))
    };
    let power = 1u64.checked_shl((operand / 2 % 65).into()).unwrap_or(0);
    let edge = power.wrapping_sub((operand % 2).into());
    let (word, width) = match how % 8 {
        0 => (word_at(offset).wrapping_add_signed((operand as i8 / 8).into()), 8),
        1 => (word_at(offset) ^ 1 << (operand % 8), 1),
        2 => (operand.into(), 1),
        3 => (edge, 4),
        4 => (edge, 8),
        5 => (word_at(usize::from(operand) % bytes.len()), 8),
        6 => return bytes.truncate(offset),
        _ => return bytes.extend_from_within(offset..),
    };
    bytes[offset..].iter_mut().zip(&word.to_le_bytes()[..width]).for_each(|(to, from)| *to = *from);
}

/// For each kind of site, a change that adds one to a field.
pub fn samples() -> impl Iterator<Item = Vec<u8>> {
    (0..CENSUS[0].len() as u8).map(|site| vec![site, 1, 8, 0, 0, 8])
}
