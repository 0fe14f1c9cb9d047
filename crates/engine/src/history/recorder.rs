//! What a running rule holds to have its input or its results recorded.

use brooklet_core::data::{Batch, Timestamp};
use brooklet_core::secrets::KnownSecrets;
use brooklet_store::history::{self, Position, Series};

use crate::bus::Sender;

/// Adds rows to a series, which counts as covered while this lives.
pub struct Recorder {
    inner: history::Recorder,
    secrets: KnownSecrets,
    is_of_published_rows: bool,
}

impl Recorder {
    pub(super) fn new(inner: history::Recorder, secrets: KnownSecrets) -> Self {
        let is_of_published_rows = super::is_of_published_rows(inner.series());
        Self { inner, secrets, is_of_published_rows }
    }

    /// Whether it records the rows that come this way.
    pub fn takes(&self, sender: Sender) -> bool {
        sender == Sender::Caller || !self.is_of_published_rows
    }

    pub fn series(&self) -> &Series {
        self.inner.series()
    }

    /// Keeps the series from callers who may not see the server's variables.
    pub fn restrict(&self) {
        self.inner.restrict();
    }

    pub fn position(&self) -> Position {
        self.inner.position()
    }

    /// A source's fault may quote its address or an answer, so secrets are taken out of it.
    pub fn record_input(&self, batch: &Batch) {
        if batch.faults().is_empty() {
            return self.inner.record_input(batch);
        }
        let mut redacted = batch.clone();
        for fault in redacted.faults_mut() {
            *fault = fault.with_reason(&self.secrets.redact(fault.reason()));
        }
        self.inner.record_input(&redacted);
    }

    /// Where each action has results of its own, they are recorded in the order in which the rule gave them.
    pub fn record_results(&self, results: &Batch, now: Timestamp) {
        if results.row_count() > 0 {
            self.inner.record_results(results, now);
        }
    }
}
