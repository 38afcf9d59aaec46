//! A shared count of bytes whose parts are given back when they are dropped.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicU64>);

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        let mut charge = Charge { total: self.0.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

pub struct Charge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn set(&mut self, bytes: u64) {
        self.total.fetch_add(bytes.wrapping_sub(self.bytes), SeqCst);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
