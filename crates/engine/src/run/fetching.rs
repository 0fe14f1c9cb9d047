//! A rule's wait for a dictionary.
//!
//! Invariant: a quick fetch is a rule being busy, and its senders wait for it. A slow or failing one
//! is a rule being stuck: its input spills, so that the other rules on its streams go on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{BATCH_ROWS, Batch, RowError};
use brooklet_table::{Fetch, Lookup};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::RuleMetrics;
use crate::bus::{Delivery, Inbox, Item};

/// How long a fetch may take before its rule counts as stuck.
const TIMEOUT: Duration = Duration::from_millis(250);

/// How many batches of input may share one fetch.
pub const GATHERED_BATCHES: usize = 4;

pub struct Fetching {
    fetch: Fetch,
    began: Instant,
    is_stuck: bool,
    metrics: Arc<RuleMetrics>,
    inbox: Arc<Inbox>,
}

pub enum Fetched {
    Answers(Option<Box<dyn Lookup>>),
    /// The rule is to stop, and there is no sign that the answers will come soon.
    Abandoned,
}

impl Fetching {
    pub fn new(mut fetch: Fetch, metrics: Arc<RuleMetrics>, inbox: Arc<Inbox>) -> Self {
        if fetch.outage.borrow().is_some() {
            fetch.outage.mark_changed();
        }
        Self { fetch, began: Instant::now(), is_stuck: false, metrics, inbox }
    }

    /// Cancel-safe.
    pub async fn end(&mut self, stop: &CancellationToken) -> Fetched {
        loop {
            let Fetch { answers, source, outage } = &mut self.fetch;
            tokio::select! {
                biased;
                answers = answers => return Fetched::Answers(answers),
                () = stop.cancelled(), if self.is_stuck => return Fetched::Abandoned,
                () = tokio::time::sleep_until(self.began + TIMEOUT), if !self.is_stuck => {}
                Ok(()) = outage.changed() => {}
            }
            let reason = outage.borrow().as_ref().map(RowError::to_string);
            *self.metrics.waiting_for.lock() =
                Some(reason.unwrap_or_else(|| format!("`{source}`: its source is slow")));
            self.is_stuck = true;
            self.inbox.set_stalled(true);
        }
    }
}

impl Drop for Fetching {
    fn drop(&mut self) {
        if self.is_stuck {
            *self.metrics.waiting_for.lock() = None;
            self.inbox.set_stalled(false);
        }
    }
}

/// Adds the rows that come next to `batch`, so that those which piled up during one fetch share the next.
pub fn gather(input: usize, batch: &mut Arc<Batch>, unread: &mut VecDeque<Delivery>) {
    while let Some(Delivery { input: next_input, item: Item::Rows(next) }) = unread.front()
        && (*next_input, next.hops) == (input, batch.hops)
        && batch.len() + next.len() <= GATHERED_BATCHES * BATCH_ROWS
    {
        let gathered = Arc::make_mut(batch);
        next.entries().for_each(|entry| gathered.push_entry(entry));
        gathered.position = next.position.or(gathered.position);
        unread.pop_front();
    }
}
