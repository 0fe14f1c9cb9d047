//! What an answer must say about the times that history does not cover.

use std::time::Duration;

use brooklet_core::data::{DateTime, Timestamp};
use brooklet_store::history::{Coverage, Gap, Selection, Series};
use jiff::tz::TimeZone;

/// Further gaps are only counted.
const MAX_NAMED_GAPS: usize = 3;

/// Why a series may have no history at all.
#[derive(Clone, Copy)]
pub(super) enum Availability {
    NoDataFolder,
    Disabled,
    Enabled,
}

pub(super) fn of(
    series: &Series,
    coverage: &Coverage,
    selection: Selection,
    availability: Availability,
    zone: &TimeZone,
) -> Vec<String> {
    let Some(since) = coverage.since else {
        return vec![format!("there is no history of {series}: {}", why_none(series, availability))];
    };
    let mut warnings = Vec::new();
    let reach = coverage.first.map_or(since, |first| first.min(since));
    if selection.since.is_some_and(|asked| asked < reach) || selection.until.is_some_and(|asked| asked <= reach) {
        warnings.push(format!(
            "the history of {series} reaches back only to {}; it is kept for up to {}",
            shown(reach, zone),
            duration_text(coverage.retention)
        ));
    }
    if !coverage.gaps.is_empty() {
        let span = |gap: &Gap| format!("from {} to {}", shown(gap.since, zone), shown(gap.until, zone));
        let unnamed = coverage.gaps.len().saturating_sub(MAX_NAMED_GAPS);
        let mut spans: Vec<_> = coverage.gaps[unnamed..].iter().map(span).collect();
        spans.extend((unnamed > 0).then(|| format!("and in {unnamed} earlier spans")));
        let cause = match series {
            Series::Stream(_) => "no rule was reading it",
            Series::Results(_) => "the rule was not running",
        };
        warnings.push(format!(
            "the history of {series} may lack rows {}: {cause}, the clock was set, or the disk failed",
            spans.join(", ")
        ));
    }
    warnings
}

fn why_none(series: &Series, availability: Availability) -> &'static str {
    match (availability, series) {
        (Availability::NoDataFolder, _) => "an engine without a data folder keeps none",
        (Availability::Disabled, _) => "`history.enabled` is false, so only a stream with a HISTORY has one",
        (Availability::Enabled, Series::Stream(_)) => {
            "a stream is recorded while a rule without \"qos\": 0 reads it, unless its HISTORY is off, and a stream of \
             a file or queue only if it has a HISTORY"
        }
        (Availability::Enabled, Series::Results(_)) => {
            "results are recorded while a rule runs, unless it has \"qos\": 0, reads only files, or reads a stream \
             whose HISTORY is off"
        }
    }
}

fn shown(time: Timestamp, zone: &TimeZone) -> String {
    DateTime::from_millis(time, zone).map_or_else(|| time.to_string(), |time| time.to_string())
}

/// A duration as the settings write it, in the largest unit that fits it exactly.
pub fn duration_text(duration: Duration) -> String {
    let millis = duration.as_millis();
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000)];
    let (unit, size) = units.into_iter().find(|(_, size)| millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
    format!("{}{unit}", millis / size)
}
