//! Failed rows on their way to a rule's `deadLetter` action.
//!
//! They wait here only until the rule's task next hands on results, since a sink's delivery task, which
//! also finds failures, cannot write to another output.

use brooklet_core::data::{Batch, Envelope, Row, RowError, Shape, Timestamp, Value};
use brooklet_core::secrets::KnownSecrets;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::rule::FailedRow;

/// Beyond this, a failure gets no dead letter. It is still counted, and set aside.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// The failures that have yet to be given to the `deadLetter` action, each with its whole row or message.
pub struct DeadLetters {
    waiting: Mutex<Waiting>,
    posted: Notify,
    secrets: KnownSecrets,
}

#[derive(Default)]
struct Waiting {
    failures: Vec<FailedRow>,
    bytes: usize,
}

impl DeadLetters {
    pub fn new(secrets: KnownSecrets) -> Self {
        Self { waiting: Mutex::default(), posted: Notify::new(), secrets }
    }

    pub fn post(&self, errors: &[RowError], place: &str, now: Timestamp) {
        let mut waiting = self.waiting.lock();
        for error in errors {
            if waiting.bytes >= MAX_WAITING_BYTES {
                break;
            }
            waiting.bytes += size_of::<FailedRow>() + error.reason().len() + error.row().map_or(0, |row| row.bytes());
            waiting.failures.push(FailedRow::new(error.clone(), place, now));
        }
        self.posted.notify_one();
    }

    pub async fn ready(&self) {
        while self.waiting.lock().failures.is_empty() {
            self.posted.notified().await;
        }
    }

    /// A row for each failure.
    pub fn take(&self, rule: &str, now: Timestamp) -> Option<Batch> {
        let failures = std::mem::take(&mut *self.waiting.lock()).failures;
        let shape = (!failures.is_empty()).then(|| Shape::of(["rule", "time", "stage", "reason", "row"]))?;
        let letter = |failure: &FailedRow| {
            let FailedRow { time, stage, error } = failure;
            let row = error.row().map(|row| row.visible());
            let values = [
                rule.into(),
                Value::Int(*time),
                stage.clone().into(),
                self.secrets.redact(error.reason()).as_str().into(),
                row.into(),
            ];
            Row::new(shape.clone(), values)
        };
        Some(Batch::of_rows(&failures.iter().map(letter).collect::<Vec<_>>(), Envelope::at(now)))
    }
}
