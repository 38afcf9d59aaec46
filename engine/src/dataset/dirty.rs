//! A file record that has been changed and is in no commit yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cenote_pool::{Buffer, Charge, Compression, HashForm, Provisional};
use parking_lot::Mutex;

#[derive(Clone)]
pub enum Content {
    InMemory(Arc<Buffer>),
    Written(Arc<Provisional>),
}

/// Its bytes never change: a later write makes a new one, reusing the memory if nobody else has it.
pub struct DirtyRecord {
    pub plain_bytes: u32,
    pub compression: Compression,
    pub hash_form: HashForm,
    content: Mutex<(Content, Charge)>,
    claimed: AtomicBool,
}

impl DirtyRecord {
    pub fn new(
        plain: Arc<Buffer>,
        compression: Compression,
        hash_form: HashForm,
        memory: Charge,
    ) -> Self {
        let plain_bytes = plain.len() as u32;
        let content = Mutex::new((Content::InMemory(plain), memory));
        Self { plain_bytes, compression, hash_form, content, claimed: false.into() }
    }

    pub fn content(&self) -> Content {
        self.content.lock().0.clone()
    }

    pub fn is_claimed(&self) -> bool {
        self.claimed.load(Ordering::SeqCst)
    }

    /// Gives its bytes to the first caller, who must write them.
    pub fn claim(&self) -> Option<Arc<Buffer>> {
        match self.content() {
            Content::InMemory(plain) if !self.claimed.swap(true, Ordering::SeqCst) => Some(plain),
            _ => None,
        }
    }

    pub fn set_written(&self, written: Provisional) {
        let mut content = self.content.lock();
        content.0 = Content::Written(Arc::new(written));
        content.1.set(0);
    }
}
