//! Watches the files go by, for the slips that would otherwise give no output or a wrong one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::{RowRef, Shape, Text, Timestamp, Value, did_you_mean};
use brooklet_expr::TimeReader;
use brooklet_plan::Mention;
use indexmap::IndexSet;
use jiff::tz::TimeZone;

/// Some devices use ids as keys.
const MAX_NAMES: usize = 1000;
const TIME_NAMES: [&str; 6] = ["ts", "timestamp", "time", "datetime", "event_time", "date"];
/// The years 2001 to 2286 in seconds, and a few weeks of 1970 in milliseconds.
const LIKE_SECONDS: Range<Timestamp> = 1_000_000_000..10_000_000_000;
/// The years 2000 to 2099, as a spreadsheet counts days.
const LIKE_DAYS: Range<f64> = 36_526.0..73_051.0;

pub struct Survey {
    /// The columns that the query reads and that no row has had yet, each with the files that may have it.
    unseen: IndexSet<(Text, Vec<Text>)>,
    /// The columns of each file that has had a row.
    seen: BTreeMap<Text, BTreeSet<Text>>,
    /// The time column of each stream whose numbers have no declared unit, until its first row.
    millis: BTreeMap<Text, Text>,
    odd_times: IndexSet<String>,
    arrival: Timestamp,
}

impl Survey {
    pub fn new(mentions: &[Mention], arrival: Timestamp) -> Self {
        // The planner has warned of `nil` already.
        let columns = mentions.iter().filter(|it| !it.column.eq_ignore_ascii_case("nil"));
        let unseen = columns.map(|it| (it.column.clone(), it.holders.clone())).collect();
        Self { unseen, seen: BTreeMap::new(), millis: BTreeMap::new(), odd_times: IndexSet::new(), arrival }
    }

    pub fn expect_time(&mut self, stream: &Text, column: &Text, may_be_misread: bool) {
        self.unseen.insert((column.clone(), vec![stream.clone()]));
        self.millis.extend(may_be_misread.then(|| (stream.clone(), column.clone())));
    }

    pub fn note<'a>(&mut self, file: &Text, rows: impl Iterator<Item = RowRef<'a>>) {
        let mut last_shape: Option<&Arc<Shape>> = None;
        for row in rows {
            if self.unseen.is_empty() && self.seen.contains_key(file) {
                return;
            }
            if last_shape.replace(row.shape).is_some_and(|last| Arc::ptr_eq(last, row.shape)) {
                continue;
            }
            if let Some(column) = self.millis.remove(file) {
                self.odd_times.extend(row.get(&column).and_then(|time| odd_time(&column, time, self.arrival)));
            }
            self.unseen.retain(|(column, files)| !files.contains(file) || row.get(column).is_none());
            let seen = self.seen.entry(file.clone()).or_default();
            seen.extend(row.iter().map(|(name, _)| Text::from(name)).take(MAX_NAMES.saturating_sub(seen.len())));
        }
    }

    pub fn likely_time(&self, stream: &Text) -> Option<&str> {
        let seen = self.seen.get(stream)?;
        TIME_NAMES.iter().find_map(|usual| seen.iter().find(|it| it.eq_ignore_ascii_case(usual))).map(Text::as_str)
    }

    pub fn warnings(&self) -> Vec<String> {
        let absent = self.unseen.iter().filter_map(|(column, files)| {
            let seen: Vec<_> = files.iter().map(|file| self.seen.get(file)).collect::<Option<_>>()?;
            let hint = did_you_mean(column, seen.into_iter().flatten().map(Text::as_str));
            let files: Vec<_> = files.iter().map(|file| format!("`{file}`")).collect();
            Some(format!("no row of {} has `{column}`{hint}", files.join(" or ")))
        });
        absent.chain(self.odd_times.iter().cloned()).collect()
    }
}

fn odd_time(column: &str, time: &Value, arrival: Timestamp) -> Option<String> {
    let millis = TimeReader::in_zone(&TimeZone::UTC).event_time(time, arrival, None).ok()?;
    let (unit, remedy) = match time.as_f64()? {
        _ if LIKE_SECONDS.contains(&millis) => ("seconds", "give `--time-unit s`"),
        time if LIKE_DAYS.contains(&time) && time.fract() != 0.0 => {
            ("a spreadsheet's day numbers", "format the column as dates, and save the file again")
        }
        _ => return None,
    };
    Some(format!("`{column}` looks like {unit}, and is read as milliseconds; {remedy}"))
}
