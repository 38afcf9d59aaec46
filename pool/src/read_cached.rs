//! Reads file data through the cache.

use std::sync::Arc;

use crate::cache::Class;
use crate::error::Result;
use crate::fetch::Fetch;
use crate::format::pointer::Codec;
use crate::pool::Pool;

/// Up to this size, decoding a record again costs less than reading it outside the batch does.
const SMALL_RECORD_BYTES: u32 = 32 << 10;

impl Pool {
    /// As [`Self::fetch`], through the cache. Nobody else may be able to write to the memory.
    pub fn fetch_cached(&self, fetches: &mut [Fetch<'_>]) -> Vec<Result<()>> {
        let (cache, mut outcomes) = (self.cache(), vec![Ok(()); fetches.len()]);
        let (mut owners, mut batch) = (Vec::new(), Vec::new());
        let mut finish = |owner: usize, gap: &Fetch<'_>, outcome| match outcome {
            Ok(()) => cache.offer(gap.pointer, gap.offset, gap.into),
            failure => outcomes[owner] = failure,
        };
        for (owner, &mut Fetch { pointer, offset, ref mut into }) in fetches.iter_mut().enumerate()
        {
            let is_held = pointer.codec != Codec::Plain && pointer.plain_bytes > SMALL_RECORD_BYTES;
            let wanted_bytes = into.len();
            cache.serve(Fetch { pointer, offset, into }, |mut gap| {
                if is_held && wanted_bytes < pointer.plain_bytes as usize {
                    let outcome = self.fetch_decoded(&mut gap);
                    finish(owner, &gap, outcome);
                } else {
                    owners.push(owner);
                    batch.push(gap);
                }
            });
            if is_held {
                cache.note_served(pointer, wanted_bytes);
            }
        }
        if !batch.is_empty() {
            let fetched = self.fetch(&mut batch);
            for ((owner, gap), outcome) in owners.into_iter().zip(&batch).zip(fetched) {
                finish(owner, gap, outcome);
            }
        }
        outcomes
    }

    /// A compressed record is decoded whole, so it is held for the reads of its other parts.
    fn fetch_decoded(&self, Fetch { pointer, offset, into }: &mut Fetch<'_>) -> Result<()> {
        let load = || Ok(Arc::from(&self.read(pointer)?[..]));
        let content = &self.cache().get_or_load(Class::Decoded, pointer, load)?[*offset..];
        let (start, padding) = into.split_at_mut(content.len().min(into.len()));
        start.copy_from_slice(&content[..start.len()]);
        padding.fill(0);
        Ok(())
    }
}
