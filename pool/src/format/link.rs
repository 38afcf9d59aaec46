//! One record of a chain: a pointer to the record before, then entries.

use super::Cursor;
use super::pointer::Pointer;
use crate::error::Result;

pub trait Entry: Sized {
    /// Names the record in errors.
    const WHAT: &'static str;
    /// How many a record holds, so that its pointer fits in the root.
    const MOST: usize;

    fn encode(&self, out: &mut Vec<u8>);
    fn decode(cursor: &mut Cursor<'_>) -> Result<Self>;
}

pub fn encode<T: Entry>(previous: Option<&Pointer>, entries: &[T]) -> Vec<u8> {
    let mut out = vec![u8::from(previous.is_some())];
    if let Some(previous) = previous {
        previous.encode(&mut out);
    }
    entries.iter().for_each(|entry| entry.encode(&mut out));
    out
}

pub fn decode<T: Entry>(bytes: &[u8]) -> Result<(Option<Pointer>, Vec<T>)> {
    let mut cursor = Cursor::new(bytes, T::WHAT);
    let previous = match cursor.take::<u8>()? {
        0 => None,
        _ => Some(Pointer::decode(&mut cursor)?),
    };
    let mut entries = Vec::new();
    while !cursor.is_empty() {
        entries.push(T::decode(&mut cursor)?);
    }
    Ok((previous, entries))
}
