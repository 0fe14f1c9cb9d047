//! Times as people type them after `--since`, `--until` and `--at`.
//!
//! Invariant: a time that leaves its day out is the latest such time that is not in the future.

use brooklet_core::data::Timestamp;
use brooklet_core::settings::parse_duration;
use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, ToSpan, ZonedDateTime};

use crate::error::EngineError;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A count since 1970 below this is of seconds, and any other of milliseconds.
const MIN_EPOCH_MILLIS: i64 = 100_000_000_000;
/// A smaller number is more likely a duration without its unit, or a date without its dashes.
const MIN_EPOCH_SECONDS: i64 = 100_000_000;

/// Why a time or a period cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "{0:?} is not a time; write how long ago, as in 7d or 90m, or when, as in 14:30, \"yesterday 14:30\", \
         tuesday or \"2026-03-14 14:30\""
    )]
    Unreadable(String),
    #[error("`since` ({since}) is not before `until` ({until}); give the earlier time as `since`")]
    Reversed { since: String, until: String },
    #[error("`since` ({since}) is in the future; the server's time is {now}")]
    InTheFuture { since: String, now: String },
}

impl From<TimeError> for EngineError {
    fn from(error: TimeError) -> Self {
        Self::invalid(error.to_string())
    }
}

/// A stretch of time, from `since` up to but not including `until`. An end that is `None` is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    /// Reads both ends with [`parse_time`].
    pub fn parse(since: Option<&str>, until: Option<&str>, now: Timestamp, zone: &TimeZone) -> Result<Self, TimeError> {
        let since = since.map(|text| parse_time(text, now, zone)).transpose()?;
        let until = until.map(|text| parse_time(text, now, zone)).transpose()?;
        match (since, until) {
            (Some(since), Some(until)) if since >= until => {
                Err(TimeError::Reversed { since: show_time(since, zone), until: show_time(until, zone) })
            }
            (Some(since), _) if since > now => {
                Err(TimeError::InTheFuture { since: show_time(since, zone), now: show_time(now, zone) })
            }
            _ => Ok(Self { since, until }),
        }
    }

    /// Whether neither end is given.
    pub fn is_open(self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    pub fn contains(self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

/// Reads how long ago (`7d`, `2 hours ago`) or when (`14:30`, `tuesday 9am`, `2026-03-14 14:30`, a count since 1970).
/// A time that states no offset is in `zone`.
pub fn parse_time(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, TimeError> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let read = || {
        let now = jiff::Timestamp::from_millisecond(now).ok()?.to_zoned_datetime(zone.clone());
        let instant = match words.parse::<i64>() {
            Ok(count) => counted(count),
            Err(_) => with_offset(text.trim()).or_else(|| ago(&words, &now)).or_else(|| on_the_wall(&words, &now)),
        };
        instant.map(jiff::Timestamp::as_millisecond)
    };
    read().ok_or_else(|| TimeError::Unreadable(text.chars().take(80).collect()))
}

/// The time as the clocks of `zone` show it, to the second.
pub fn show_time(time: Timestamp, zone: &TimeZone) -> String {
    match jiff::Timestamp::from_millisecond(time) {
        Ok(instant) => instant.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string(),
        Err(_) => time.to_string(),
    }
}

fn counted(count: i64) -> Option<jiff::Timestamp> {
    match count {
        MIN_EPOCH_MILLIS.. => jiff::Timestamp::from_millisecond(count).ok(),
        0 | MIN_EPOCH_SECONDS.. => jiff::Timestamp::from_second(count).ok(),
        _ => None,
    }
}

/// RFC 3339, or the form of [`show_time`] in UTC.
fn with_offset(text: &str) -> Option<jiff::Timestamp> {
    text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").parse().ok()
}

fn ago(words: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    if words == "now" {
        return Some(now.timestamp());
    }
    let length = words.strip_suffix(" ago").unwrap_or(words).trim_start_matches("now").trim_start_matches([' ', '-']);
    // A span can be written as a time of day too.
    if length.contains(':') || length.starts_with('+') {
        return None;
    }
    match parse_duration(length).map(SignedDuration::abs) {
        Some(duration) => now.timestamp().checked_sub(duration).ok(),
        None => Some(now.checked_sub(length.parse::<Span>().ok()?.abs()).ok()?.timestamp()),
    }
}

/// A day, a time of day, or both.
fn on_the_wall(words: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    let zone = now.time_zone();
    let at = |day: Date, time: Time| zone.to_timestamp(day.to_datetime(time)).ok();
    if let Some(time) = time_of_day(words) {
        let today = at(now.date(), time).filter(|today| *today <= now.timestamp());
        return today.or_else(|| at(now.date().yesterday().ok()?, time));
    }
    let rest = words.strip_prefix("last ").unwrap_or(words);
    let is_dated = rest.starts_with(|it: char| it.is_ascii_digit());
    let (day, time) = rest.split_once(|it| it == ' ' || (is_dated && it == 't')).unwrap_or((rest, "0:00"));
    let time = time.strip_prefix("at ").unwrap_or(time);
    // What `show_time` writes ends in the zone's abbreviation.
    if let Some((time, name)) = time.rsplit_once(' ').filter(|_| is_dated && time_of_day(time).is_none()) {
        let civil = zone.to_ambiguous_timestamp(day.parse::<Date>().ok()?.to_datetime(time_of_day(time)?));
        let mut both = [civil.earlier(), civil.later()].into_iter().flatten();
        return both.find(|instant| zone.to_offset_info(*instant).abbreviation().eq_ignore_ascii_case(name));
    }
    let time = time_of_day(time)?;
    match day {
        "today" => at(now.date(), time),
        "yesterday" => at(now.date().yesterday().ok()?, time),
        _ if is_dated => at(Date::strptime("%Y-%m-%d", day.replace('/', "-")).ok().filter(|it| it.year() > 999)?, time),
        _ => {
            let position = WEEKDAYS.iter().position(|name| day.len() >= 3 && name.starts_with(day))?;
            let weekday = Weekday::from_monday_zero_offset(position as i8).ok()?;
            let latest = now.date().checked_sub(i64::from(now.weekday().since(weekday)).days()).ok()?;
            let is_last_week = words.starts_with("last ") && latest == now.date();
            let this_week = at(latest, time).filter(|instant| *instant <= now.timestamp() && !is_last_week);
            this_week.or_else(|| at(latest.checked_sub(7.days()).ok()?, time))
        }
    }
}

/// `14:30`, `3:12:05.250`, `9am` or `9:30 pm`.
fn time_of_day(words: &str) -> Option<Time> {
    let half = [("am", 0), ("pm", 12)].into_iter().find_map(|(name, from)| Some((words.strip_suffix(name)?, from)));
    let digits = half.map_or(words, |(digits, _)| digits.trim_end());
    let (hour, rest) = digits.split_once(':').or(half.map(|_| (digits, "00")))?;
    let hour = match (hour.parse::<u8>().ok()?, half) {
        (hour @ 1..=12, Some((_, from))) => hour % 12 + from,
        (_, Some(_)) => return None,
        (hour, None) => hour,
    };
    // The parser of times would pass over an offset.
    let is_plain = rest.chars().all(|it| it.is_ascii_digit() || it == ':' || it == '.');
    format!("{hour:02}:{rest}").parse().ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    /// Thursday, 10:00 in Berlin.
    fn now() -> Timestamp {
        "2026-10-29T09:00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        let cases = [
            ("now", "2026-10-29 10:00:00 CET"),
            ("90m", "2026-10-29 08:30:00 CET"),
            ("-1h", "2026-10-29 09:00:00 CET"),
            ("now-1h", "2026-10-29 09:00:00 CET"),
            ("7d", "2026-10-22 11:00:00 CEST"),
            ("1w", "2026-10-22 10:00:00 CEST"),
            (" 2 Hours  ago", "2026-10-29 08:00:00 CET"),
            ("3:12", "2026-10-29 03:12:00 CET"),
            ("23:10:05", "2026-10-28 23:10:05 CET"),
            ("12am", "2026-10-29 00:00:00 CET"),
            ("today", "2026-10-29 00:00:00 CET"),
            ("yesterday at 9:30 pm", "2026-10-28 21:30:00 CET"),
            ("Tuesday", "2026-10-27 00:00:00 CET"),
            ("thu 9am", "2026-10-29 09:00:00 CET"),
            ("thu 11:00", "2026-10-22 11:00:00 CEST"),
            ("last thursday", "2026-10-22 00:00:00 CEST"),
            ("2026-10-01", "2026-10-01 00:00:00 CEST"),
            ("2026/10/1 14:30", "2026-10-01 14:30:00 CEST"),
            ("2026-10-01T14:30:05", "2026-10-01 14:30:05 CEST"),
            ("2026-10-01T14:30:05Z", "2026-10-01 16:30:05 CEST"),
            ("2026-10-01 14:30:05 UTC", "2026-10-01 16:30:05 CEST"),
            ("2026-10-01 14:30-04:00", "2026-10-01 20:30:00 CEST"),
            ("2026-10-25 02:30:00 CET", "2026-10-25 02:30:00 CET"),
            ("2026-10-25 02:30:00 CEST", "2026-10-25 02:30:00 CEST"),
            ("1793264400", "2026-10-29 10:00:00 CET"),
            ("1793264400000", "2026-10-29 10:00:00 CET"),
        ];
        for (typed, meant) in cases {
            let read = parse_time(typed, now(), &berlin()).map(|time| show_time(time, &berlin()));
            assert_eq!(read.as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let bad = ["", "7", "20261001", "1/10/26", "25:00", "13pm", "14:30+02:00", "2026-10-01 14:30 EST", "+1h", "é"];
        for typed in bad {
            assert_eq!(parse_time(typed, now(), &berlin()), Err(TimeError::Unreadable(typed.into())));
        }
        let period = |since, until| Period::parse(since, until, now(), &berlin());
        assert!(matches!(period(Some("1h"), Some("2h")), Err(TimeError::Reversed { .. })));
        assert!(matches!(period(Some("today 11:00"), None), Err(TimeError::InTheFuture { .. })));
    }
}
