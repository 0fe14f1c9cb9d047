//! Reads a column's cells as values, by what its own cells and the rest of the file show of their spelling.
//!
//! Invariant: a cell that has two meanings, such as `1,200` or `03/04/2024`, gets one only if a
//! setting or another cell says which.

use serde::de::IgnoredAny;

use super::dates::{self, Dates};
use super::numbers::{self, Decimal};
use crate::codec::cell_value;
use crate::codec::json::parse_value;
use crate::data::{DataType, Refined, Text, Value};
use crate::settings::Limits;

const TRUTHS: [(&str, &str); 6] = [
    ("true", "false"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    Boolean,
    Date,
    /// Written as JSON.
    Nested,
    Other,
}

/// What is known of a file apart from its cells.
#[derive(Clone, Copy)]
pub struct Customs {
    pub decimal: Option<Decimal>,
    pub dates: Option<Dates>,
    /// A spreadsheet separates with semicolons where it writes decimal commas.
    pub has_semicolons: bool,
    pub has_commas: bool,
    /// Whether `1.200` is 1.2 where nothing speaks against it.
    pub presumes_point: bool,
    /// Whether a small number is too unlikely a time to pass for epoch milliseconds.
    pub suspects_serials: bool,
    pub limits: Limits,
}

/// Which of two readings some cell has ruled in.
#[derive(Clone, Copy, Default)]
struct Evidence([bool; 2]);

impl Evidence {
    fn note(&mut self, [first, second]: &[Option<Text>; 2]) {
        self.add(Self([first.is_some() && second.is_none(), second.is_some() && first.is_none()]));
    }

    fn add(&mut self, other: Self) {
        self.0 = [self.0[0] || other.0[0], self.0[1] || other.0[1]];
    }

    fn verdict<T>(self, first: T, second: T) -> Option<T> {
        (self.0[0] != self.0[1]).then_some(if self.0[0] { first } else { second })
    }
}

#[derive(Clone)]
pub struct Column {
    pub name: Text,
    pub data_type: Option<DataType>,
    /// `None` while it is to be inferred, and no cell has been seen.
    kind: Option<Kind>,
    decimal: Evidence,
    order: Evidence,
    /// Of a column whose type is inferred, by how many its numbers outnumber its other cells.
    lead_of_numbers: i64,
    /// The first cell that is no number, and is not written as an id either.
    stray: Option<Text>,
    is_inferred: bool,
}

fn as_numbers(text: &str) -> [Option<Text>; 2] {
    [Decimal::Point, Decimal::Comma].map(|decimal| numbers::plain(text, decimal))
}

fn as_dates(text: &str) -> [Option<Text>; 2] {
    [Dates::DayFirst, Dates::MonthFirst].map(|order| dates::plain(text, order))
}

fn truth(text: &str, words: &[(&str, &str)]) -> Option<bool> {
    let is = |word: &str| word.eq_ignore_ascii_case(text.trim());
    words.iter().find(|(yes, no)| is(yes) || is(no)).map(|(yes, _)| is(yes))
}

impl Kind {
    /// What the text is taken for in a column that has no declared type.
    pub fn of(text: &str) -> Self {
        let is_some = |readings: [Option<Text>; 2]| readings.iter().any(Option::is_some);
        match () {
            () if is_some(as_numbers(text)) && !numbers::looks_like_id(text) => Self::Number,
            () if truth(text, &TRUTHS).is_some() => Self::Boolean,
            () if dates::is_iso(text) || (dates::has_whole_year(text) && is_some(as_dates(text))) => Self::Date,
            () if text.starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok() => Self::Nested,
            () => Self::Other,
        }
    }

    fn declared(data_type: &DataType) -> Self {
        match data_type {
            DataType::BigInt | DataType::Float => Self::Number,
            DataType::Refined(Refined::Integer { .. } | Refined::Decimal { .. }) => Self::Number,
            DataType::Boolean => Self::Boolean,
            DataType::DateTime => Self::Date,
            _ if data_type.is_nested() => Self::Nested,
            _ => Self::Other,
        }
    }
}

/// Lets each column that shows nothing by itself go by the others.
pub fn share_evidence(columns: &mut [Column]) {
    let (mut decimal, mut order) = (Evidence::default(), Evidence::default());
    for column in columns.iter().filter(|column| !column.is_text()) {
        decimal.add(column.decimal);
        order.add(column.order);
    }
    for column in columns {
        for (own, shared) in [(&mut column.decimal, decimal), (&mut column.order, order)] {
            if own.0 == [false; 2] {
                *own = shared;
            }
        }
    }
}

impl Column {
    pub fn new(name: Text, data_type: Option<DataType>, is_inferred: bool) -> Self {
        let kind = data_type.as_ref().map(Kind::declared).or((!is_inferred).then_some(Kind::Other));
        let (decimal, order, lead_of_numbers, stray) = Default::default();
        Self { name, data_type, kind, decimal, order, lead_of_numbers, stray, is_inferred: kind.is_none() }
    }

    pub fn may_be_text(&self) -> bool {
        self.is_text() || self.data_type == Some(DataType::Refined(Refined::Json))
    }

    fn is_text(&self) -> bool {
        self.kind == Some(Kind::Other)
    }

    /// Whether a look at its cells can change how they are read.
    pub fn wants_survey(&self) -> bool {
        matches!(self.kind, None | Some(Kind::Number | Kind::Date))
    }

    /// `is_text` for a cell whose quotes say that it is no number.
    pub fn survey(&mut self, text: &str, is_text: bool, customs: &Customs) {
        if self.is_inferred {
            let kind = if is_text { Kind::Other } else { Kind::of(text) };
            self.lead_of_numbers += if kind == Kind::Number { 1 } else { -1 };
            if kind != Kind::Number && !is_text && !text.bytes().all(|byte| byte.is_ascii_digit()) {
                self.stray.get_or_insert_with(|| text.into());
            }
            self.kind = Some(if self.kind.is_none_or(|known| known == kind) { kind } else { Kind::Other });
        }
        match self.kind {
            Some(Kind::Number) => self.decimal.note(&self.fitting_numbers(text, customs)),
            Some(Kind::Date) if !dates::is_iso(text) => self.order.note(&as_dates(text)),
            _ => {}
        }
    }

    /// For a column that is mostly numbers, and yet is read as text.
    pub fn warning(&self) -> Option<String> {
        let stray = Value::Str(self.stray.clone().filter(|_| self.lead_of_numbers > 0)?).describe();
        Some(format!("the numbers in `{}` are read as text, because one cell is {stray}", self.name))
    }

    /// In a column of integers, the mark that the file's delimiter suggests for thousands is no decimal mark.
    fn fitting_numbers(&self, text: &str, customs: &Customs) -> [Option<Text>; 2] {
        let (mut readings, unusual) = (as_numbers(text), usize::from(!customs.has_semicolons));
        let is_integer = matches!(self.data_type, Some(DataType::BigInt | DataType::Refined(Refined::Integer { .. })));
        if is_integer && readings[1 - unusual].is_some() {
            readings[unusual].take_if(|it| it.split_once('.').is_some_and(|it| it.1.bytes().any(|it| it != b'0')));
        }
        readings
    }

    /// Text that does not fit stays a string, so that it fails only where its column is used.
    #[inline]
    pub fn read(&self, text: &str, customs: &Customs) -> Result<Value, String> {
        let usual = cell_value(text, self.data_type.as_ref());
        let is_text = matches!(usual, Value::Str(_));
        let respelt = match self.kind {
            _ if usual.is_null() => None,
            Some(Kind::Number) if is_text || !self.is_point_decimal(customs) => Some(self.number(text, customs)?),
            Some(Kind::Boolean) if is_text => truth(text, &TRUTHS).or(truth(text, &[("yes", "no")])).map(Value::Bool),
            Some(Kind::Date) if !dates::is_iso(text) => self.date(text, customs)?.map(Value::Str),
            Some(Kind::Nested) => parse_value(text, &customs.limits).ok(),
            _ => None,
        };
        Ok(respelt.unwrap_or(usual))
    }

    #[inline]
    fn is_point_decimal(&self, customs: &Customs) -> bool {
        self.known_decimal(customs).map_or(customs.presumes_point, |decimal| decimal == Decimal::Point)
    }

    #[inline]
    fn known_decimal(&self, customs: &Customs) -> Option<Decimal> {
        customs.decimal.or(self.decimal.verdict(Decimal::Point, Decimal::Comma))
    }

    fn number(&self, text: &str, customs: &Customs) -> Result<Value, String> {
        let plain = match (customs.decimal, self.fitting_numbers(text, customs)) {
            (Some(decimal), _) => numbers::plain(text, decimal),
            (None, [Some(by_point), Some(by_comma)]) if by_point != by_comma => {
                let has_point = text.contains('.');
                Some(match self.known_decimal(customs) {
                    Some(Decimal::Point) => by_point,
                    // Between commas, a decimal comma may be one slip of the hand.
                    Some(Decimal::Comma) if !(has_point && customs.has_commas) => by_comma,
                    None if has_point && customs.presumes_point => by_point,
                    _ => return Err(self.ambiguous(text, [&by_point, &by_comma], "`decimal` to point or comma")),
                })
            }
            (None, [by_point, by_comma]) => by_point.or(by_comma),
        };
        Ok(match (plain, &self.data_type) {
            (None, _) => text.into(),
            (Some(plain), Some(data_type)) => cell_value(&plain, Some(data_type)),
            (Some(plain), None) => (plain.parse().map(Value::Whole).or_else(|_| plain.parse().map(Value::Big)))
                .unwrap_or_else(|_| cell_value(&plain, Some(&DataType::Float))),
        })
    }

    fn date(&self, text: &str, customs: &Customs) -> Result<Option<Text>, String> {
        let serial = || as_numbers(text).into_iter().flatten().next()?.parse::<f64>().ok();
        match customs.dates {
            Some(Dates::Verbatim) => return Ok(None),
            Some(Dates::Serial) => return Ok(serial().and_then(dates::of_serial)),
            _ if customs.suspects_serials && serial().is_some_and(|days| dates::LIKELY_SERIALS.contains(&days)) => {
                return Err(format!(
                    "column `{}`: {text} looks like a spreadsheet's day number; format the column as dates, or set \
                     `dates` to serial, or to verbatim if it is in epoch milliseconds",
                    self.name
                ));
            }
            _ => {}
        }
        let order = customs.dates.or(self.order.verdict(Dates::DayFirst, Dates::MonthFirst));
        match (as_dates(text), order) {
            ([Some(day_first), Some(month_first)], None) if day_first != month_first => {
                Err(self.ambiguous(text, [&day_first, &month_first], "`dates` to dmy or mdy"))
            }
            ([Some(_), Some(month_first)], Some(Dates::MonthFirst)) => Ok(Some(month_first)),
            ([day_first, month_first], _) => Ok(day_first.or(month_first)),
        }
    }

    #[cold]
    fn ambiguous(&self, text: &str, [one, other]: [&Text; 2], setting: &str) -> String {
        let name = &self.name;
        format!("column `{name}`: {text:?} may be {one} or {other}, and the other rows do not tell; set {setting}")
    }
}
