//! Watches a recording go by, for the slips that would otherwise give no output or a wrong one.

use std::collections::BTreeSet;

use crate::data::{Batch, Text, Value, did_you_mean};

/// Some devices use ids as keys.
const MOST_NAMES: usize = 1000;
const TIME_NAMES: [&str; 6] = ["ts", "timestamp", "time", "datetime", "event_time", "date"];
/// The years 2001 to 2286 in seconds, and a few weeks of 1970 in milliseconds.
const LIKE_SECONDS: std::ops::Range<f64> = 1e9..1e10;

#[derive(Default)]
pub struct Survey {
    /// The columns that the query reads, and that no row has had yet.
    unseen: Vec<Text>,
    seen: BTreeSet<Text>,
    /// The time column, where its numbers are taken for milliseconds.
    millis: Option<Text>,
    has_seconds: bool,
    has_rows: bool,
}

impl Survey {
    pub fn new(used: Vec<Text>, millis: Option<Text>) -> Self {
        Self { unseen: used, millis, ..Self::default() }
    }

    pub fn note(&mut self, batch: &Batch) {
        for row in batch.events().map(|event| event.row) {
            if !std::mem::replace(&mut self.has_rows, true) {
                let time = self.millis.as_ref().and_then(|column| row.get(column)).and_then(Value::as_f64);
                self.has_seconds = time.is_some_and(|time| LIKE_SECONDS.contains(&time));
            } else if self.unseen.is_empty() {
                return;
            }
            self.unseen.retain(|column| row.get(column).is_none());
            self.seen
                .extend(row.iter().map(|(name, _)| Text::from(name)).take(MOST_NAMES.saturating_sub(self.seen.len())));
        }
    }

    pub fn likely_time(&self) -> Option<&str> {
        TIME_NAMES.iter().find_map(|usual| self.seen.iter().find(|it| it.eq_ignore_ascii_case(usual))).map(Text::as_str)
    }

    pub fn warnings(&self, stream: &str) -> Vec<String> {
        let absent = self.unseen.iter().filter(|_| self.has_rows).map(|column| {
            format!("no row of `{stream}` has `{column}`{}", did_you_mean(column, self.seen.iter().map(Text::as_str)))
        });
        let in_seconds =
            self.millis.iter().filter(|_| self.has_seconds).map(|column| {
                format!("`{column}` looks like seconds, and is read as milliseconds; give `--time-unit s`")
            });
        absent.chain(in_seconds).collect()
    }
}
