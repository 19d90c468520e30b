//! How many writers there are, what each may hold, and how large its next batch may be.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::Config;

/// Handlers run one after another while their transaction holds its locks. So their batches begin with this many
/// messages, and grow or shrink until they take about this long.
const FIRST_HANDLER_BATCH: usize = 512;
const HANDLER_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) struct Allotment {
    /// For all writers together.
    pub(crate) queue_bytes: NonZeroU32,
    pub(super) writers: u8,
    pub(super) cache_bytes: usize,
    /// Under load a batch fills up to this while the one before it is committed. When idle it leaves at once.
    batch_messages: usize,
    /// The most bytes of bases in one commit. A small delta can stand for a document of 16 MB.
    pub(super) base_bytes: usize,
}

impl Allotment {
    pub(crate) fn of(config: &Config, is_conditional: bool) -> Self {
        let (queue_bytes, writers) = (config.queue_bytes, config.writers.get());
        if !is_conditional {
            // Such a sink makes up for it with several queries in each commit, however small. So commits are few and
            // large, and take the memory of the cache, which is of no use there.
            let queue_bytes = queue_bytes.saturating_add((config.cache_bytes / 3).try_into().unwrap_or(u32::MAX));
            return Self {
                queue_bytes,
                writers: writers.min(2),
                cache_bytes: 0,
                batch_messages: 32_768,
                base_bytes: 20 << 20,
            };
        }
        let cache_bytes = (config.cache_bytes / u64::from(writers)).try_into().unwrap_or(usize::MAX);
        Self { queue_bytes, writers, cache_bytes, batch_messages: 8192, base_bytes: 8 << 20 }
    }
}

/// The size of one writer's batches for one table.
pub(super) struct BatchSize {
    allotment: Allotment,
    /// How many messages have lately fitted the allotment of bases.
    fitting: usize,
    /// How many the handlers have lately got through in time, if there are handlers.
    timely: Option<usize>,
}

impl BatchSize {
    pub(super) fn new(allotment: Allotment, has_handlers: bool) -> Self {
        Self { allotment, fitting: allotment.batch_messages, timely: has_handlers.then_some(FIRST_HANDLER_BATCH) }
    }

    pub(super) fn messages(&self) -> usize {
        self.fitting.min(self.timely.unwrap_or(usize::MAX))
    }

    pub(super) fn was_too_large(&mut self, messages: usize) {
        self.fitting = messages.div_ceil(4);
    }

    pub(super) fn had_bases(&mut self, messages: usize, bytes: usize) {
        if bytes < self.allotment.base_bytes / 3 && messages == self.fitting {
            self.fitting = (2 * messages).min(self.allotment.batch_messages);
        }
    }

    pub(super) fn took(&mut self, messages: usize, time: Duration) {
        match &mut self.timely {
            Some(timely) if time > 2 * HANDLER_TIME => *timely = messages.div_ceil(2).min(*timely),
            Some(timely) if time < HANDLER_TIME && messages == *timely => *timely = 2 * messages,
            _ => {}
        }
    }
}
