//! Dates as spreadsheets show them in different countries.

use std::ops::Range;

use brooklet_core::data::{MONTHS, Text};
use compact_str::format_compact;
use jiff::civil::{Date, DateTime, date};
use jiff::{SignedDuration, Timestamp};

use super::numbers::{self, Decimal};

/// How a file's dates are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dates {
    DayFirst,
    MonthFirst,
    YearFirst,
    /// A spreadsheet's count of days.
    Serial,
    /// In a way that is for the column's reader to understand.
    Verbatim,
}

/// The day numbers from 1927 to 2119. As epoch milliseconds they would all be the first minutes of 1970.
const LIKELY_SERIALS: Range<f64> = 10_000.0..80_000.0;

/// The years 1973 to 5138 in epoch seconds. The same years in milliseconds are a thousand times as much, and so on.
const EPOCH_SECONDS: Range<f64> = 1e8..1e11;

/// What the cells of a column show of how its dates are written.
#[derive(Clone, Debug, Default)]
pub struct DateEvidence {
    /// Whether some cell can only have the day before the month.
    has_day_first: bool,
    has_month_first: bool,
    /// Whether some cell such as `23/11/99` cannot start with its year.
    has_year_last: bool,
    /// Of the cells that may have a year of two digits at either end, the lowest and highest number at each.
    ends: Option<[(u8, u8); 2]>,
    /// Whether it has a small number that is no day number, as a logger's milliseconds since its start are.
    counts_from_zero: bool,
}

/// The two dates that a cell may be, and the settings that would choose between them.
pub type Ambiguity = ([Text; 2], &'static str);

impl DateEvidence {
    pub fn note(&mut self, text: &str) {
        if is_iso(text) {
            return;
        }
        if let Some(number) = as_number(text) {
            self.counts_from_zero |= (1.0..1e7).contains(&number) && !LIKELY_SERIALS.contains(&number);
            return;
        }
        let day_first = plain(text, Dates::DayFirst).is_some();
        let month_first = plain(text, Dates::MonthFirst).is_some();
        self.has_day_first |= day_first && !month_first;
        self.has_month_first |= month_first && !day_first;
        match (short_ends(text), plain(text, Dates::YearFirst)) {
            (Some([first, last]), Some(_)) => {
                let [firsts, lasts] = self.ends.unwrap_or([(first, first), (last, last)]);
                let widen = |(lowest, highest): (u8, u8), number: u8| (lowest.min(number), highest.max(number));
                self.ends = Some([widen(firsts, first), widen(lasts, last)]);
            }
            (Some(_), None) => self.has_year_last |= day_first || month_first,
            (None, _) => {}
        }
    }

    /// Adds what another column shows of the order.
    pub fn pool(&mut self, other: &Self) {
        self.has_day_first |= other.has_day_first;
        self.has_month_first |= other.has_month_first;
        self.has_year_last |= other.ends_with_year();
    }

    /// Takes from all the columns what this one does not show by itself.
    pub fn adopt(&mut self, pooled: &Self) {
        if !self.has_day_first && !self.has_month_first {
            self.has_day_first = pooled.has_day_first;
            self.has_month_first = pooled.has_month_first;
        }
        self.has_year_last |= pooled.has_year_last;
    }

    /// Days vary more than years do.
    fn ends_with_year(&self) -> bool {
        self.has_year_last || self.ends.is_some_and(|[firsts, lasts]| lasts.1 - lasts.0 < firsts.1 - firsts.0)
    }

    pub fn is_day_number(&self, number: f64) -> bool {
        LIKELY_SERIALS.contains(&number) && !self.counts_from_zero
    }

    /// The date in the order of ISO 8601, if the text is one. `setting` outranks the evidence.
    pub fn read(&self, text: &str, setting: Option<Dates>) -> Result<Option<Text>, Ambiguity> {
        let year_first = short_ends(text).and_then(|_| plain(text, Dates::YearFirst));
        if setting == Some(Dates::YearFirst) && !has_whole_year(text) {
            return Ok(plain(text, Dates::YearFirst));
        }
        let shown = if self.has_day_first { Dates::DayFirst } else { Dates::MonthFirst };
        let order = setting.or((self.has_day_first != self.has_month_first).then_some(shown));
        let year_last = match (plain(text, Dates::DayFirst), plain(text, Dates::MonthFirst), order) {
            (Some(_), Some(month_first), Some(Dates::MonthFirst)) => Some(month_first),
            (Some(day_first), Some(month_first), _) if order != Some(Dates::DayFirst) && day_first != month_first => {
                return Err(([day_first, month_first], "dmy or mdy"));
            }
            (day_first, month_first, _) => day_first.or(month_first),
        };
        match (year_last, year_first) {
            (Some(last), Some(first)) if last != first && setting.is_none() && !self.ends_with_year() => {
                Err(([last, first], "dmy, mdy or ymd"))
            }
            (year_last, year_first) => Ok(year_last.or(year_first)),
        }
    }
}

/// The numbers at the ends of a date such as `24/11/23`, either of which may be its year. With dots it is the last.
fn short_ends(text: &str) -> Option<[u8; 2]> {
    let (first, rest) = field(text.trim());
    let (second, rest) = field(rest.strip_prefix(['/', '-'])?);
    let (third, _) = field(rest.strip_prefix(['/', '-'])?);
    second.parse::<u8>().ok().filter(|_| first.len() <= 2 && third.len() <= 2)?;
    Some([first.parse().ok()?, third.parse().ok()?])
}

pub fn as_number(text: &str) -> Option<f64> {
    numbers::plain(text, Decimal::Point).or_else(|| numbers::plain(text, Decimal::Comma))?.parse().ok()
}

pub fn is_date(text: &str) -> bool {
    plain(text, Dates::DayFirst).is_some() || plain(text, Dates::MonthFirst).is_some()
}

pub fn is_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [a, b, c, d, b'-', _, _, b'-', _, _, ..] if [a, b, c, d].iter().all(|it| it.is_ascii_digit()))
}

/// Without one, `1.2.24` is as likely a version.
pub fn has_whole_year(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_digit()).any(|digits| digits.len() == 4)
}

/// The date, and any time after it, in the order of ISO 8601. `order` counts only where the text leaves it open.
fn plain(text: &str, order: Dates) -> Option<Text> {
    let (first, rest) = field(text.trim());
    let separator = rest.chars().next().filter(|it| "/.- ".contains(*it))?;
    let (second, rest) = field(rest[1..].trim_start());
    let (third, rest) = field(rest.strip_prefix([separator, ',', ' '])?.trim_start());
    let date = match (month_named(first), month_named(second)) {
        _ if first.len() == 4 && first.parse::<i16>().is_ok() => date_of(first, second.parse().ok()?, third),
        (Some(month), _) => date_of(third, month, second),
        (_, Some(month)) => date_of(third, month, first),
        _ if separator == ' ' => None,
        _ if order == Dates::YearFirst => date_of(first, second.parse().ok()?, third),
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
    let hour = hour.parse::<u8>().ok().filter(|&hour| hour < 24)?;
    let capitals = rest.to_ascii_uppercase();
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

/// The date of `20240304`, and the time of `202403041200` or `20240304120000`.
pub fn of_digits(text: &str) -> Option<Text> {
    if !matches!(text.len(), 8 | 12 | 14) || !(text.starts_with("19") || text.starts_with("20")) {
        return None;
    }
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{text:0<14}")).ok()?;
    Some(format_compact!("{}", time.strftime(if text.len() == 8 { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S" })))
}

/// The instant of a count of seconds, microseconds or nanoseconds. Milliseconds need no help, and give `None`.
pub fn of_epoch(number: f64) -> Option<Text> {
    let per_second = [1.0, 1e6, 1e9].into_iter().find(|unit| EPOCH_SECONDS.contains(&(number / unit)))?;
    let instant = Timestamp::from_millisecond((number / per_second * 1000.0).round() as i64).ok()?;
    Some(format_compact!("{instant}"))
}
