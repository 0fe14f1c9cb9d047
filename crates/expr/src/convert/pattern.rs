//! Time patterns in eKuiper's letters, such as `yyyy-MM-dd HH:mm:ss`, and writing times by them.

use std::fmt::{self, Write as _};

use brooklet_core::data::{DateTime, MONTHS, Text, Value};
use jiff::tz::{Offset, TimeZone};

use super::civil;
use crate::ExprError;

pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Debug)]
pub struct TimePattern {
    source: Text,
    pub(super) tokens: Vec<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Plain(char),
    /// A number, padded with zeros to a width.
    Number(Unit, usize),
    MonthName {
        short: bool,
    },
    WeekdayName {
        short: bool,
    },
    /// A dot and this many digits.
    Fraction(usize),
    AmPm,
    Era,
    ZoneName,
    Offset(OffsetStyle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Year,
    YearOfCentury,
    Month,
    Day,
    Hour,
    HourOfHalfDay,
    Minute,
    Second,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OffsetStyle {
    Hours,
    Compact,
    Colon,
    ColonOrZ,
}

/// eKuiper hands digits on to Go, so Go's own layouts work there as patterns. Longer ones first.
const GO_LAYOUT: &[(&str, Token)] = &[
    ("Z07:00", Token::Offset(OffsetStyle::ColonOrZ)),
    ("-07:00", Token::Offset(OffsetStyle::Colon)),
    ("-0700", Token::Offset(OffsetStyle::Compact)),
    (".000000000", Token::Fraction(9)),
    (".000000", Token::Fraction(6)),
    (".000", Token::Fraction(3)),
    ("2006", Token::Number(Unit::Year, 4)),
    ("01", Token::Number(Unit::Month, 2)),
    ("02", Token::Number(Unit::Day, 2)),
    ("15", Token::Number(Unit::Hour, 2)),
    ("04", Token::Number(Unit::Minute, 2)),
    ("05", Token::Number(Unit::Second, 2)),
];

impl TimePattern {
    pub fn new(source: &str) -> Result<Self, ExprError> {
        let is_iso = ["ISO8601", "RFC3339"].iter().any(|name| source.eq_ignore_ascii_case(name));
        let mut rest = if is_iso { "2006-01-02T15:04:05.000Z07:00" } else { source };
        let go_layout = if rest.contains("2006") || rest.contains("15:04") { GO_LAYOUT } else { &[] };
        let mut tokens = Vec::new();
        while !rest.is_empty() {
            if let Some((spelling, token)) = go_layout.iter().find(|(spelling, _)| rest.starts_with(spelling)) {
                tokens.push(*token);
                rest = &rest[spelling.len()..];
            } else {
                rest = take_token(rest, &mut tokens).map_err(|why| {
                    ExprError(format!("{} is not a time pattern: {why}", Value::from(source).describe()))
                })?;
            }
        }
        Ok(Self { source: source.into(), tokens })
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    /// Whether it ends in a quoted `Z`, as `yyyy-MM-dd'T'HH:mm:ss'Z'` does. Such text is in UTC.
    pub(super) fn ends_in_z(&self) -> bool {
        matches!(self.tokens[..], [.., Token::Number(..) | Token::Fraction(_), Token::Plain('Z')])
    }

    /// `zone` gives the name for `z`, where the time is shown in it.
    pub fn format(&self, time: DateTime, zone: &TimeZone) -> Text {
        let time = if self.ends_in_z() { DateTime::new(time.instant(), Offset::UTC) } else { time };
        let mut out = Text::default();
        // Writing to a string cannot fail.
        let _ = self.write(&mut out, time, zone);
        out
    }

    fn write(&self, out: &mut Text, time: DateTime, zone: &TimeZone) -> fmt::Result {
        let clock = civil(time);
        let name = |name: &'static str, short| if short { &name[..3] } else { name };
        self.tokens.iter().try_for_each(|&token| match token {
            Token::Plain(character) => out.write_char(character),
            Token::Number(unit, width) => write!(out, "{:0width$}", unit.of(clock)),
            Token::MonthName { short } => out.write_str(name(MONTHS[clock.month() as usize - 1], short)),
            Token::WeekdayName { short } => {
                out.write_str(name(WEEKDAYS[clock.weekday().to_sunday_zero_offset() as usize], short))
            }
            Token::Fraction(digits) => {
                write!(out, ".{:0digits$}", clock.subsec_nanosecond() / 10i32.pow(9 - digits as u32))
            }
            Token::AmPm => out.write_str(if clock.hour() < 12 { "AM" } else { "PM" }),
            Token::Era => out.write_str(if clock.year() > 0 { "AD" } else { "BC" }),
            Token::ZoneName => match zone.to_offset_info(time.instant()) {
                local if local.offset() == time.offset() => out.write_str(local.abbreviation()),
                _ if time.offset().is_zero() => out.write_str("UTC"),
                _ => write_offset(out, time.offset(), OffsetStyle::Compact),
            },
            Token::Offset(style) => write_offset(out, time.offset(), style),
        })
    }
}

/// Adds what `text` starts with to `tokens`, and returns the rest.
fn take_token<'a>(text: &'a str, tokens: &mut Vec<Token>) -> Result<&'a str, ExprError> {
    let mut chars = text.chars();
    match chars.next() {
        Some('\\') => {
            tokens.push(Token::Plain(chars.next().ok_or_else(|| ExprError("it ends in a backslash".to_owned()))?))
        }
        Some('\'') => {
            let (quoted, rest) = chars.as_str().split_once('\'').unwrap_or((chars.as_str(), ""));
            tokens.extend((if text.starts_with("''") { "'" } else { quoted }).chars().map(Token::Plain));
            return Ok(rest);
        }
        Some(letter) if "yYMdEHhmsSaGzZX".contains(letter) => {
            let rest = text.trim_start_matches(letter);
            let count = text.len() - rest.len();
            let token = letters(letter, count)
                .ok_or_else(|| ExprError(format!("{count} of `{letter}` mean nothing; quote text")))?;
            if letter == 'S' {
                tokens.pop_if(|before| *before == Token::Plain('.'));
            }
            tokens.push(token);
            return Ok(rest);
        }
        Some('D') if let Some(width) = capital_day_width(text, tokens) => {
            tokens.push(Token::Number(Unit::Day, width));
            return Ok(&text[width..]);
        }
        other => tokens.extend(other.map(Token::Plain)),
    }
    Ok(chars.as_str())
}

/// Reads the `DD` or `D` at the start of `text` as the day of the month, as in `YYYY-MM-DD`. A single
/// `D` that is part of a word, such as `ID`, stays text.
fn capital_day_width(text: &str, before: &[Token]) -> Option<usize> {
    let rest = text.trim_start_matches('D');
    let follows = |is_match: fn(&char) -> bool| matches!(before.last(), Some(Token::Plain(last)) if is_match(last));
    match text.len() - rest.len() {
        2 if !follows(|last| *last == 'D') => Some(2),
        1 if !follows(char::is_ascii_alphabetic) && !rest.starts_with(|next: char| next.is_ascii_alphabetic()) => {
            Some(1)
        }
        _ => None,
    }
}

fn letters(letter: char, count: usize) -> Option<Token> {
    Some(match (letter, count) {
        ('y' | 'Y', 4) => Token::Number(Unit::Year, 4),
        ('y' | 'Y', 2) => Token::Number(Unit::YearOfCentury, 2),
        ('M', 1 | 2) => Token::Number(Unit::Month, count),
        ('M', 3 | 4) => Token::MonthName { short: count == 3 },
        ('d', 1 | 2) => Token::Number(Unit::Day, count),
        ('E', 3 | 4) => Token::WeekdayName { short: count == 3 },
        ('H', 1 | 2) => Token::Number(Unit::Hour, count),
        ('h', 1 | 2) => Token::Number(Unit::HourOfHalfDay, count),
        ('m', 1 | 2) => Token::Number(Unit::Minute, count),
        ('s', 1 | 2) => Token::Number(Unit::Second, count),
        ('S', 1..=9) => Token::Fraction(count),
        ('a', 1) => Token::AmPm,
        ('G', 1) => Token::Era,
        ('z', 1) => Token::ZoneName,
        ('X', 1) => Token::Offset(OffsetStyle::Hours),
        ('Z', 1) | ('X', 2) => Token::Offset(OffsetStyle::Compact),
        ('X', 3) => Token::Offset(OffsetStyle::Colon),
        _ => return None,
    })
}

impl Unit {
    fn of(self, clock: jiff::civil::DateTime) -> i16 {
        match self {
            Self::Year => clock.year(),
            Self::YearOfCentury => clock.year().rem_euclid(100),
            Self::Month => clock.month().into(),
            Self::Day => clock.day().into(),
            Self::Hour => clock.hour().into(),
            Self::HourOfHalfDay => ((clock.hour() + 11) % 12 + 1).into(),
            Self::Minute => clock.minute().into(),
            Self::Second => clock.second().into(),
        }
    }
}

fn write_offset(out: &mut Text, offset: Offset, style: OffsetStyle) -> fmt::Result {
    let sign = if offset.is_negative() { '-' } else { '+' };
    let hours = offset.seconds().abs() / 3600;
    let minutes = offset.seconds().abs() / 60 % 60;
    match style {
        OffsetStyle::ColonOrZ if offset.is_zero() => out.write_char('Z'),
        OffsetStyle::Hours => write!(out, "{sign}{hours:02}"),
        OffsetStyle::Compact => write!(out, "{sign}{hours:02}{minutes:02}"),
        OffsetStyle::Colon | OffsetStyle::ColonOrZ => write!(out, "{sign}{hours:02}:{minutes:02}"),
    }
}
