//! The decoders for one read. Sparkplug's births are fetched only once a message needs them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use decode::{Decoders, DecodersByStash, Decoding};
use model::cancel::Cancel;
use model::error::Result;
use parking_lot::Mutex;
use values::Page;

use crate::selection::{Needed, Pushdown};
use crate::source::Source;

pub struct SourceDecoders {
    source: Arc<dyn Source>,
    overrides: Decoding,
    without_births: Arc<DecodersByStash>,
    with_births: Mutex<Option<Arc<DecodersByStash>>>,
}

impl SourceDecoders {
    pub fn new(source: Arc<dyn Source>, overrides: &Decoding, cancel: &Cancel) -> Result<Self> {
        let decoders = source.decoders(overrides, cancel)?;
        Ok(Self {
            source,
            overrides: overrides.clone(),
            without_births: Arc::new(decoders),
            with_births: Mutex::default(),
        })
    }

    /// Topic filters that cover all Sparkplug messages.
    pub fn sparkplug_filters(&self) -> Vec<String> {
        self.without_births.0.values().flat_map(Decoders::sparkplug_filters).collect()
    }

    /// The same for all messages that have metrics.
    pub fn metric_filters(&self) -> Vec<String> {
        self.without_births.0.values().flat_map(Decoders::metric_filters).collect()
    }

    pub fn pushdown(&self, needed: Needed) -> Box<Pushdown> {
        let ruled = self.without_births.0.values().flat_map(Decoders::ruled_filters).collect();
        Box::new(Pushdown { needed, ruled })
    }

    pub fn has_max_hold(&self) -> bool {
        self.without_births.0.values().any(Decoders::has_max_hold)
    }

    /// For work that decodes nothing.
    pub fn page_without_births(&self, batches: Vec<RecordBatch>) -> Page {
        Page::new(batches, self.without_births.clone())
    }

    pub fn page(&self, batches: Vec<RecordBatch>, cancel: &Cancel) -> Result<Page> {
        self.needed_for(&batches, cancel).map(|decoders| Page::new(batches, decoders))
    }

    pub fn needed_for(&self, batches: &[RecordBatch], cancel: &Cancel) -> Result<Arc<DecodersByStash>> {
        self.get(Page::has_sparkplug(batches, &self.without_births), cancel)
    }

    pub fn fingerprint(&self) -> u64 {
        self.without_births.of(None).fingerprint()
    }

    pub fn get(&self, needs_births: bool, cancel: &Cancel) -> Result<Arc<DecodersByStash>> {
        if !needs_births {
            return Ok(self.without_births.clone());
        }
        let mut with_births = self.with_births.lock();
        let decoders = with_births.take().map_or_else(|| self.fetch_births(cancel).map(Arc::new), Ok)?;
        Ok(with_births.insert(decoders).clone())
    }

    fn fetch_births(&self, cancel: &Cancel) -> Result<DecodersByStash> {
        let mut all = DecodersByStash::clone(&self.without_births);
        for (name, decoders) in &mut all.0 {
            self.source.add_births(name, decoders, &self.overrides, cancel)?;
        }
        Ok(all)
    }
}
