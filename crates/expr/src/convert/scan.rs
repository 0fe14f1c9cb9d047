//! Finding the fields of a time in text: by a pattern, or in one of the usual forms.

use brooklet_core::data::{DateTime, MONTHS, Timestamp};
use jiff::tz::{Offset, TimeZone};

use super::pattern::{Token, Unit};
use super::{TimePattern, WEEKDAYS, civil};

/// Longer than any of the usual forms.
const MAX_USUAL_LENGTH: usize = 64;

/// The usual forms that do not start with a year. A zone may follow any of them.
const RARER_FORMS: &[&str] = &[
    "H:m:s",
    "H:m",
    "h:mma",
    "M/d/yyyy",
    "M/d/yyyy H:m:s",
    "EEE, d MMM yyyy HH:mm:ss",
    "EEEE, dd-MMM-yy HH:mm:ss",
    "dd MMM yy HH:mm",
    "EEE MMM d HH:mm:ss yyyy",
    "EEE MMM d HH:mm:ss z yyyy",
    "H:m:s MMM d, yyyy",
];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fields {
    year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    hour: i8,
    minute: i8,
    second: i8,
    nanosecond: i32,
    is_pm: Option<bool>,
    offset: Option<Offset>,
    /// The text says `Z`, `UTC` or `GMT`, which tells the instant and nothing of the sender's place.
    is_utc: bool,
}

impl Fields {
    /// Text without a year takes it from `now`, and without any date takes the whole date.
    pub fn resolve(self, zone: &TimeZone, now: Option<Timestamp>) -> Option<DateTime> {
        let (year, month, day) = match (self.year, self.month, self.day) {
            (Some(year), month, day) => (year, month.unwrap_or(1), day.unwrap_or(1)),
            (None, month, day) => {
                let today = civil(DateTime::from_millis(now?, zone)?);
                (today.year(), month.unwrap_or(today.month()), day.or(month.and(Some(1))).unwrap_or(today.day()))
            }
        };
        let hour = match self.is_pm {
            Some(is_pm) if self.hour <= 12 => self.hour % 12 + if is_pm { 12 } else { 0 },
            _ => self.hour,
        };
        let clock =
            jiff::civil::DateTime::new(year, month, day, hour, self.minute, self.second, self.nanosecond).ok()?;
        match self.offset {
            Some(offset) => Some(DateTime::new(offset.to_timestamp(clock).ok()?, offset)),
            None if self.is_utc => Some(DateTime::in_zone(Offset::UTC.to_timestamp(clock).ok()?, zone)),
            None => Some(DateTime::in_zone(zone.to_timestamp(clock).ok()?, zone)),
        }
    }
}

pub(super) fn scan_by_pattern(text: &str, pattern: &TimePattern) -> Option<Fields> {
    let mut scanner = Scanner::new(text);
    scanner.pattern(pattern)?;
    scanner.fields.is_utc |= pattern.ends_in_z();
    scanner.finish()
}

pub(super) fn scan_usual_forms(text: &str) -> Option<Fields> {
    let scan = |form: &dyn Fn(&mut Scanner<'_>) -> Option<()>| {
        let mut scanner = Scanner::new(text);
        form(&mut scanner)?;
        // Go prints both an offset and a name.
        for _ in 0..2 {
            scanner.skip(&[' ']);
            scanner.attempt(Scanner::zone);
        }
        scanner.finish()
    };
    if text.len() > MAX_USUAL_LENGTH {
        return None;
    }
    scan(&|scanner| scanner.year_first())
        .or_else(|| RARER_FORMS.iter().find_map(|form| scan(&|scanner| scanner.pattern(&TimePattern::new(form).ok()?))))
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    rest: &'a str,
    fields: Fields,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text, fields: Fields::default() }
    }

    fn finish(self) -> Option<Fields> {
        self.rest.is_empty().then_some(self.fields)
    }

    /// Takes nothing unless all of `step` matches.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Option<()>) {
        let mut trial = *self;
        if step(&mut trial).is_some() {
            *self = trial;
        }
    }

    /// ISO 8601, and the same order with other separators or with the later fields left out.
    fn year_first(&mut self) -> Option<()> {
        self.unit(Unit::Year, 4)?;
        let is_compact = self.rest.starts_with(|next: char| next.is_ascii_digit());
        let width = if is_compact { 2 } else { 1 };
        let fields: [(&[char], Unit); 5] = [
            (&['-', '/', '.'], Unit::Month),
            (&['-', '/', '.'], Unit::Day),
            (&['T', 't', ' '], Unit::Hour),
            (&[':'], Unit::Minute),
            (&[':'], Unit::Second),
        ];
        for (separators, unit) in fields {
            // In the compact form the time of day may be left out, or follow the date as `HHmmss`.
            let follows_at_once = is_compact && (unit != Unit::Hour || self.digits_ahead() == 6);
            if self.skip(separators).is_none() && !follows_at_once {
                return Some(());
            }
            self.unit(unit, width)?;
        }
        self.attempt(Self::dotted_fraction);
        Some(())
    }

    fn pattern(&mut self, pattern: &TimePattern) -> Option<()> {
        for (position, &token) in pattern.tokens.iter().enumerate() {
            match token {
                Token::Plain(' ') => self.rest = self.rest.trim_start_matches(' '),
                Token::Plain(character) => self.skip(&[character])?,
                Token::Number(unit, width) => {
                    self.unit(unit, width)?;
                    // Seconds may have a fraction that the pattern does not mention.
                    if unit == Unit::Second
                        && !matches!(pattern.tokens.get(position + 1), Some(Token::Plain('.' | ',')))
                    {
                        self.attempt(Self::dotted_fraction);
                    }
                }
                Token::Fraction(_) => {
                    self.skip(&['.', ',']);
                    self.attempt(Self::fraction);
                }
                Token::MonthName { short } => self.fields.month = Some(self.name(&MONTHS, short)? as i8 + 1),
                Token::WeekdayName { short } => _ = self.name(&WEEKDAYS, short)?,
                Token::AmPm => self.fields.is_pm = Some(self.name(&["AM", "PM"], false)? == 1),
                Token::Era => _ = self.name(&["AD"], false)?,
                Token::ZoneName | Token::Offset(_) => self.zone()?,
            }
        }
        Some(())
    }

    fn digits_ahead(&self) -> usize {
        self.rest.bytes().take_while(u8::is_ascii_digit).count()
    }

    fn skip(&mut self, any_of: &[char]) -> Option<()> {
        self.rest = self.rest.strip_prefix(any_of)?;
        Some(())
    }

    fn take_while(&mut self, most: usize, accepts: fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.bytes().take(most).take_while(accepts).count());
        taken
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<i16> {
        Some(self.take_while(most, u8::is_ascii_digit)).filter(|digits| digits.len() >= fewest)?.parse().ok()
    }

    fn unit(&mut self, unit: Unit, width: usize) -> Option<()> {
        // Go reads an hour of one digit even where the pattern has two.
        let number = self.number(if unit == Unit::Hour { 1 } else { width }, width.max(2))?;
        let fields = &mut self.fields;
        match unit {
            Unit::Year => fields.year = Some(number),
            Unit::YearOfCentury => fields.year = Some(number + if number < 69 { 2000 } else { 1900 }),
            Unit::Month => fields.month = Some(number as i8),
            Unit::Day => fields.day = Some(number as i8),
            Unit::Hour | Unit::HourOfHalfDay => fields.hour = number as i8,
            Unit::Minute => fields.minute = number as i8,
            Unit::Second => fields.second = number as i8,
        }
        Some(())
    }

    fn dotted_fraction(&mut self) -> Option<()> {
        self.skip(&['.', ','])?;
        self.fraction()
    }

    fn fraction(&mut self) -> Option<()> {
        let digits = self.take_while(9, u8::is_ascii_digit);
        self.fields.nanosecond = digits.parse::<i32>().ok()? * 10i32.pow(9 - digits.len() as u32);
        self.take_while(usize::MAX, u8::is_ascii_digit);
        Some(())
    }

    /// Which of `names` comes next, in any case.
    fn name(&mut self, names: &[&str], short: bool) -> Option<usize> {
        names.iter().position(|name| {
            let name = if short { &name[..3] } else { name };
            let found = self.rest.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name));
            found.inspect(|(_, rest)| self.rest = rest).is_some()
        })
    }

    /// An offset or a zone's name. Names other than UTC's are ambiguous, and mean the rule's zone.
    fn zone(&mut self) -> Option<()> {
        let sign = if self.rest.starts_with('-') { -1 } else { 1 };
        if self.skip(&['+', '-']).is_some() {
            let hours = i32::from(self.number(2, 2)?);
            let has_minutes = self.skip(&[':']).is_some() || self.rest.starts_with(|next: char| next.is_ascii_digit());
            let minutes = if has_minutes { i32::from(self.number(2, 2).filter(|minutes| *minutes < 60)?) } else { 0 };
            self.fields.offset = Some(Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()?);
            return Some(());
        }
        match self.take_while(5, u8::is_ascii_alphabetic) {
            "Z" | "z" | "UTC" | "GMT" => self.fields.is_utc = true,
            name if name.len() >= 3 && name.bytes().all(|letter| letter.is_ascii_uppercase()) => {}
            _ => return None,
        }
        Some(())
    }
}
