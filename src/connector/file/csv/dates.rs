//! Dates as spreadsheets show them in different countries.

use compact_str::format_compact;
use jiff::SignedDuration;
use jiff::civil::{Date, date};

use crate::data::Text;
use crate::expr::MONTHS;

/// How a file's dates are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dates {
    DayFirst,
    MonthFirst,
    /// A spreadsheet's count of days.
    Serial,
    /// In a way that is for the column's reader to understand.
    Verbatim,
}

/// The day numbers from 1927 to 2119. As epoch milliseconds they would all be the first minutes of 1970.
pub const LIKELY_SERIALS: std::ops::Range<f64> = 10_000.0..80_000.0;

pub fn is_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [a, b, c, d, b'-', _, _, b'-', _, _, ..] if [a, b, c, d].iter().all(|it| it.is_ascii_digit()))
}

/// Without one, `1.2.24` is as likely a version.
pub fn has_whole_year(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_digit()).any(|digits| digits.len() == 4)
}

/// The date, and any time after it, in the order of ISO 8601. `order` counts only where the text leaves it open.
pub fn plain(text: &str, order: Dates) -> Option<Text> {
    let (first, rest) = field(text.trim());
    let separator = rest.chars().next().filter(|it| "/.- ".contains(*it))?;
    let (second, rest) = field(rest[1..].trim_start());
    let (third, rest) = field(rest.strip_prefix([separator, ',', ' '])?.trim_start());
    let date = match (month_named(first), month_named(second)) {
        _ if first.len() == 4 && first.parse::<i16>().is_ok() => date_of(first, second.parse().ok()?, third),
        (Some(month), _) => date_of(third, month, second),
        (_, Some(month)) => date_of(third, month, first),
        // In `24-03-05` the year may be at either end.
        _ if separator == ' ' || (separator == '-' && third.len() < 4) => None,
        _ if order == Dates::DayFirst || separator == '.' => date_of(third, second.parse().ok()?, first),
        _ => date_of(third, first.parse().ok()?, second),
    }?;
    match rest.trim_start_matches([',', ' ', 'T']) {
        "" => Some(format_compact!("{date}")),
        time => Some(format_compact!("{date} {}", in_24_hours(time)?)),
    }
}

/// A run of digits or of letters, and what follows it.
fn field(text: &str) -> (&str, &str) {
    let is_number = text.starts_with(|it: char| it.is_ascii_digit());
    let is_same = |it: char| if is_number { it.is_ascii_digit() } else { it.is_ascii_alphabetic() };
    text.split_at(text.find(|it| !is_same(it)).unwrap_or(text.len()))
}

fn month_named(word: &str) -> Option<i8> {
    let is_it = |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    (1..).zip(MONTHS).find(|(_, name)| word.len() >= 3 && is_it(name)).map(|(month, _)| month)
}

fn date_of(year: &str, month: i8, day: &str) -> Option<Date> {
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    Date::new(year, month, day.parse().ok()?).ok()
}

fn in_24_hours(time: &str) -> Option<Text> {
    let (hour, rest) = time.split_once(':')?;
    let (hour, capitals) = (hour.parse::<u8>().ok().filter(|&hour| hour < 24)?, rest.to_ascii_uppercase());
    let (hour, rest) = match (capitals.strip_suffix("AM"), capitals.strip_suffix("PM")) {
        (Some(rest), _) => (hour % 12, rest.trim_end()),
        (_, Some(rest)) => (hour % 12 + 12, rest.trim_end()),
        _ => (hour, rest),
    };
    Some(format_compact!("{hour:02}:{rest}"))
}

pub fn of_serial(days: f64) -> Option<Text> {
    let since = SignedDuration::try_from_secs_f64((days * 86_400.0).round()).ok()?;
    let time = date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()?;
    let form = if days.fract() == 0.0 { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S" };
    Some(format_compact!("{}", time.strftime(form)))
}
