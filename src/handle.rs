//! A core object as Python holds it.

use std::sync::Arc;

use model::error::{Result, bail};
use process::fork;

/// A forked child can neither use nor drop the object: it is the parent's.
pub struct Handle<T> {
    object: Arc<T>,
    generation: usize,
}

impl<T> Handle<T> {
    pub fn new(object: T) -> Self {
        Self { object: Arc::new(object), generation: fork::generation() }
    }

    pub fn get(&self) -> Result<Arc<T>> {
        if self.generation != fork::generation() {
            bail!(
                Closed,
                "this object was made before a fork and belongs to the parent process; make a new one here"
            );
        }
        Ok(self.object.clone())
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            std::mem::forget(self.object.clone());
        }
    }
}
