//! Lets an owner leave between changes, so that whoever asked for one knows whether it was made.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Held for as long as a change is under way.
#[derive(Clone, Default)]
pub struct Pass(Arc<()>);

pub struct Gate {
    /// What passes are copies of. `None` once the gate is closed.
    original: Mutex<Option<Pass>>,
    passes: Weak<()>,
}

impl Gate {
    pub fn new() -> Arc<Self> {
        let original = Pass::default();
        Arc::new(Self { passes: Arc::downgrade(&original.0), original: Mutex::new(Some(original)) })
    }

    /// `None` if the gate is closed.
    pub fn enter(&self) -> Option<Pass> {
        self.original.lock().clone()
    }

    pub fn close(&self) {
        self.original.lock().take();
    }

    pub fn is_closed(&self) -> bool {
        self.original.lock().is_none()
    }

    /// Whether it is closed, and every change has ended.
    pub fn is_drained(&self) -> bool {
        self.passes.strong_count() == 0
    }
}
