//! Reads a column's cells as values, by what its own cells and the rest of the file show of their spelling.
//!
//! Invariant: a cell that has two meanings, such as `1,200` or `03/04/2024`, gets one only if a
//! setting or another cell says which.

use std::collections::HashSet;
use std::sync::LazyLock;

use brooklet_core::data::{DataType, Refined, Text, Value};
use brooklet_core::settings::Limits;
use serde::de::IgnoredAny;

use super::CellError;
use super::dates::{self, DateEvidence, Dates};
use super::numbers::{self, Decimal};
use crate::SettingStyle;
use crate::json::parse_value;

const TRUTHS: [(&str, &str); 6] = [
    ("true", "false"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
];

/// What people and spreadsheets put where a number is missing.
const MISSING_MARKERS: [&str; 16] = [
    "n/a", "n.a.", "na", "#n/a", "#nv", "#div/0!", "#value!", "null", "none", "nan", "inf", "-inf", "-", "--",
    "\u{2013}", "?",
];

/// What spreadsheets and people call a row of totals, in lower case and with spaces between.
const TOTAL_NAMES: &str = "total totals sum summe gesamt gesamtergebnis gesamtsumme insgesamt ergebnis totaal eindtotaal \
    totale totales totaux totalt totalsumma summa somme somma soma suma razem ogółem celkem součet spolu összesen \
    végösszeg yhteensä toplam ukupno итого итог всего разом σύνολο 合计 总计 合計 總計 総計 합계 총합계";

static TOTAL_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| TOTAL_NAMES.split(' ').collect());

/// Reads text as a declared type. Text that does not fit stays a string, so that it fails only the
/// rules that use its column.
pub fn cell_value(text: &str, data_type: Option<&DataType>) -> Value {
    let trimmed = text.trim_ascii();
    let float = || trimmed.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
    let converted = match data_type {
        None | Some(DataType::String) => None,
        Some(_) if trimmed.is_empty() => Some(Value::Null),
        Some(DataType::BigInt) => trimmed.parse().map(Value::Int).ok().or_else(float),
        Some(DataType::Float) => float(),
        Some(DataType::DateTime) => trimmed.parse().map(Value::Whole).ok(),
        Some(DataType::Boolean) => match trimmed {
            "1" | "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "0" | "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            _ => None,
        },
        Some(DataType::Refined(Refined::Integer { .. })) => {
            trimmed.parse().map(Value::Int).or_else(|_| trimmed.parse().map(Value::Big)).ok().or_else(float)
        }
        Some(DataType::Bytea | DataType::Array(_) | DataType::Struct(_) | DataType::Refined(_)) => None,
    };
    converted.unwrap_or_else(|| text.into())
}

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
#[derive(Clone, Copy, Debug)]
pub struct Locale {
    pub decimal: Option<Decimal>,
    pub dates: Option<Dates>,
    /// A spreadsheet separates with semicolons where it writes decimal commas.
    pub has_semicolons: bool,
    pub has_commas: bool,
    /// Whether `1.200` is 1.2 where nothing speaks against it.
    pub presumes_point: bool,
    /// Whether the text may have been through a spreadsheet, which a device's message has not.
    pub is_file: bool,
    /// Whether counts of seconds since 1970 stay numbers, for event time to find their unit.
    pub keeps_epochs: bool,
    pub setting_style: SettingStyle,
    pub limits: Limits,
}

impl Locale {
    /// For a file whose delimiter was given by a setting, or else detected.
    pub fn new(delimiter: &str, is_given: bool, limits: &Limits) -> Self {
        Self {
            decimal: None,
            dates: None,
            has_semicolons: delimiter == ";",
            has_commas: delimiter == ",",
            presumes_point: delimiter != ";" || is_given,
            is_file: true,
            keeps_epochs: false,
            setting_style: SettingStyle::Property,
            limits: *limits,
        }
    }
}

/// Which of two readings some cell has ruled in.
#[derive(Clone, Copy, Debug, Default)]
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

#[derive(Clone, Debug)]
pub struct Column {
    pub name: Text,
    pub data_type: Option<DataType>,
    /// `None` while it is to be inferred, and no cell has been seen.
    kind: Option<Kind>,
    decimal: Evidence,
    dates: DateEvidence,
    /// Set for a column whose type is inferred.
    tally: Option<Tally>,
}

/// What the cells of a column without a declared type have been.
#[derive(Clone, Debug, Default)]
struct Tally {
    numbers: u64,
    others: u64,
    /// The first cell that is no number, and is not written as an id either.
    stray: Option<Text>,
    /// The first cell such as `n/a`.
    missing_marker: Option<Text>,
    /// The first cell such as `8.9445E+19`.
    shortened: Option<Text>,
}

fn as_numbers(text: &str) -> [Option<Text>; 2] {
    [Decimal::Point, Decimal::Comma].map(|decimal| numbers::plain(text, decimal))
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
            () if text.contains('\n') && !text.starts_with(['[', '{']) => Self::Other,
            () if is_some(as_numbers(text)) && !numbers::looks_like_id(text) => Self::Number,
            () if truth(text, &TRUTHS).is_some() => Self::Boolean,
            () if dates::is_iso(text) || (dates::has_whole_year(text) && dates::is_date(text)) => Self::Date,
            () if text.starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok() => Self::Nested,
            () => Self::Other,
        }
    }

    pub fn is_missing_marker(text: &str) -> bool {
        MISSING_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
    }

    /// Whether text is a name for a row of totals, and nothing else.
    pub fn is_total_word(text: &str) -> bool {
        let text = text.trim_end_matches(':').to_lowercase();
        let word = text.strip_prefix("grand ").unwrap_or(&text);
        TOTAL_WORDS.contains(word)
    }

    /// Whether one of the words of a text is such a name, as in `Total (2 assets)`.
    pub fn has_total_word(text: &str) -> bool {
        text.split([' ', '(', ')', ',', ':']).any(Self::is_total_word)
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
    let mut decimal = Evidence::default();
    let mut dates = DateEvidence::default();
    for column in columns.iter().filter(|column| !column.is_text()) {
        decimal.add(column.decimal);
        dates.pool(&column.dates);
    }
    for column in columns {
        if column.decimal.0 == [false; 2] {
            column.decimal = decimal;
        }
        column.dates.adopt(&dates);
    }
}

impl Column {
    /// A column without a declared type holds text, unless `is_inferred`.
    pub fn new(name: Text, data_type: Option<DataType>, is_inferred: bool) -> Self {
        let kind = data_type.as_ref().map(Kind::declared).or((!is_inferred).then_some(Kind::Other));
        let tally = kind.is_none().then(Tally::default);
        Self { name, data_type, kind, decimal: Evidence::default(), dates: DateEvidence::default(), tally }
    }

    pub fn may_be_text(&self) -> bool {
        self.is_text() || self.data_type == Some(DataType::Refined(Refined::Json))
    }

    fn is_text(&self) -> bool {
        self.kind == Some(Kind::Other)
    }

    fn is_integer(&self) -> bool {
        matches!(self.data_type, Some(DataType::BigInt | DataType::Refined(Refined::Integer { .. })))
    }

    /// Whether its type is to be inferred, and no cell has shown it yet.
    pub fn is_undecided(&self) -> bool {
        self.kind.is_none()
    }

    /// Whether `value` is text in a column that was inferred to hold numbers.
    #[inline]
    pub fn is_misfit(&self, value: &Value) -> bool {
        matches!(value, Value::Str(_)) && self.kind == Some(Kind::Number) && self.tally.is_some()
    }

    /// Whether a look at its cells can change how they are read.
    pub fn wants_survey(&self) -> bool {
        self.tally.is_some() || matches!(self.kind, Some(Kind::Number | Kind::Date))
    }

    /// Learns from a cell. `is_text` is for a cell whose quotes say that it is no number.
    pub fn survey(&mut self, text: &str, is_text: bool, locale: &Locale) {
        if let Some(tally) = &mut self.tally {
            if !is_text && Kind::is_missing_marker(text) {
                tally.missing_marker.get_or_insert_with(|| text.into());
                return;
            }
            // Among numbers it is one, but it does not make its column numeric.
            if !is_text && numbers::is_accounting_negative(text) {
                return;
            }
            if numbers::is_shortened(text) {
                tally.shortened.get_or_insert_with(|| text.into());
            }
            let kind = if is_text { Kind::Other } else { Kind::of(text) };
            tally.numbers += u64::from(kind == Kind::Number);
            tally.others += u64::from(kind != Kind::Number);
            if kind != Kind::Number && !is_text && !text.bytes().all(|byte| byte.is_ascii_digit()) {
                tally.stray.get_or_insert_with(|| text.into());
            }
            self.kind = Some(if self.kind.is_none_or(|known| known == kind) { kind } else { Kind::Other });
        }
        match self.kind {
            Some(Kind::Number) => self.decimal.note(&self.fitting_numbers(text, locale)),
            Some(Kind::Date) => self.dates.note(text),
            _ => {}
        }
    }

    /// What was decided about a column without a declared type, and may not be what was meant.
    pub fn warning(&self) -> Option<String> {
        let Self { name, tally, .. } = self;
        let Tally { numbers, others, stray, missing_marker, shortened } = tally.as_ref()?;
        if let Some(cell) = shortened {
            return Some(format!("if `{name}` holds ids, a spreadsheet has dropped digits from them, as in {cell}"));
        }
        match self.kind? {
            Kind::Other => {
                let stray = Value::Str(stray.clone().filter(|_| numbers >= others)?).describe();
                Some(format!("the numbers in `{name}` are read as text, because one cell is {stray}"))
            }
            _ => Some(format!("{:?} in `{name}` is read as null", missing_marker.as_ref()?)),
        }
    }

    /// In a column of integers, the mark that the file's delimiter suggests for thousands is no decimal mark.
    fn fitting_numbers(&self, text: &str, locale: &Locale) -> [Option<Text>; 2] {
        let mut readings = as_numbers(text);
        let unusual = usize::from(!locale.has_semicolons);
        if self.is_integer() && readings[1 - unusual].is_some() {
            readings[unusual].take_if(|it| it.split_once('.').is_some_and(|it| it.1.bytes().any(|it| it != b'0')));
        }
        readings
    }

    /// Text that does not fit stays a string, so that it fails only where its column is used.
    #[inline]
    pub fn read(&self, text: &str, locale: &Locale) -> Result<Value, CellError> {
        if self.tally.is_some() && self.kind.is_some_and(|kind| kind != Kind::Other) {
            if Kind::is_missing_marker(text) {
                return Ok(Value::Null);
            }
            // The survey of a pipe sees only its start, and `007` may come later.
            if self.kind == Some(Kind::Number) && numbers::looks_like_id(text) && !numbers::is_accounting_negative(text)
            {
                return Ok(text.into());
            }
        }
        let usual = cell_value(text, self.data_type.as_ref());
        let is_text = matches!(usual, Value::Str(_));
        let respelt = match self.kind {
            _ if usual.is_null() => None,
            Some(Kind::Number) if matches!(usual, Value::Int(_)) => None,
            Some(Kind::Number) if is_text || !self.is_point_decimal(locale) => Some(self.number(text, locale)?),
            Some(Kind::Boolean) if is_text => truth(text, &TRUTHS).or(truth(text, &[("yes", "no")])).map(Value::Bool),
            Some(Kind::Date) => self.date(text, locale)?,
            Some(Kind::Nested) => parse_value(text, &locale.limits).ok(),
            _ => None,
        };
        Ok(respelt.unwrap_or(usual))
    }

    /// Refuses `8.9445E+19` where every digit counts: the spreadsheet that wrote it has dropped the others.
    #[inline]
    pub fn check_digits(&self, text: &str) -> Result<(), CellError> {
        if (self.is_integer() || self.data_type == Some(DataType::String)) && numbers::is_shortened(text) {
            return Err(CellError::Shortened { column: self.name.to_string(), text: text.to_owned() });
        }
        Ok(())
    }

    /// Whether `1.000` is one where no cell tells. In a file's column of integers it is as likely a thousand.
    fn presumes_point(&self, locale: &Locale) -> bool {
        locale.presumes_point && !(locale.is_file && self.is_integer())
    }

    #[inline]
    fn is_point_decimal(&self, locale: &Locale) -> bool {
        self.known_decimal(locale).map_or(self.presumes_point(locale), |decimal| decimal == Decimal::Point)
    }

    #[inline]
    fn known_decimal(&self, locale: &Locale) -> Option<Decimal> {
        locale.decimal.or(self.decimal.verdict(Decimal::Point, Decimal::Comma))
    }

    fn number(&self, text: &str, locale: &Locale) -> Result<Value, CellError> {
        let plain = match (locale.decimal, self.fitting_numbers(text, locale)) {
            (Some(decimal), _) => numbers::plain(text, decimal),
            (None, [Some(by_point), Some(by_comma)]) if by_point != by_comma => {
                let has_point = text.contains('.');
                match self.known_decimal(locale) {
                    Some(Decimal::Point) => Some(by_point),
                    // Between commas, a decimal comma may be one slip of the hand.
                    Some(Decimal::Comma) if !(has_point && locale.has_commas) => Some(by_comma),
                    None if has_point && self.presumes_point(locale) => Some(by_point),
                    // A message has no such setting.
                    _ if !locale.is_file => None,
                    _ => {
                        let setting = format!("{} to point or comma", locale.setting_style.spell("decimal"));
                        return Err(self.ambiguous(text, [&by_point, &by_comma], setting));
                    }
                }
            }
            (None, [by_point, by_comma]) => by_point.or(by_comma),
        };
        Ok(match (plain, &self.data_type) {
            (None, _) => text.into(),
            (Some(plain), Some(data_type)) => cell_value(&plain, Some(data_type)),
            (Some(plain), None) => untyped_number(&plain),
        })
    }

    /// `None` for text that is to stay as it is.
    fn date(&self, text: &str, locale: &Locale) -> Result<Option<Value>, CellError> {
        if dates::is_iso(text) || locale.dates == Some(Dates::Verbatim) {
            return Ok(None);
        }
        if let Some(number) = dates::as_number(text).filter(|_| self.tally.is_none()) {
            return self.numbered_date(text, number, locale);
        }
        match self.dates.read(text, locale.dates) {
            Ok(date) => Ok(date.map(Value::Str)),
            Err(([one, other], orders)) => {
                let setting = format!("{} to {orders}", locale.setting_style.spell("dates"));
                Err(self.ambiguous(text, [&one, &other], setting))
            }
        }
    }

    fn numbered_date(&self, text: &str, number: f64, locale: &Locale) -> Result<Option<Value>, CellError> {
        if locale.dates == Some(Dates::Serial) {
            return Ok(dates::of_serial(number).map(Value::Str));
        }
        if self.dates.is_day_number(number) {
            let setting = locale.setting_style.spell("dates");
            return Err(CellError::DayNumber { column: self.name.to_string(), text: text.to_owned(), setting });
        }
        let date = dates::of_digits(text.trim()).or_else(|| dates::of_epoch(number).filter(|_| !locale.keeps_epochs));
        Ok(date.map(Value::Str).or((number.fract() != 0.0).then_some(Value::Float(number))))
    }

    #[cold]
    fn ambiguous(&self, text: &str, readings: [&Text; 2], setting: String) -> CellError {
        CellError::Ambiguous {
            column: self.name.to_string(),
            text: text.to_owned(),
            readings: Box::new(readings.map(Text::clone)),
            setting,
        }
    }
}

fn untyped_number(plain: &str) -> Value {
    let whole = plain.parse().map(Value::Whole).or_else(|_| plain.parse().map(Value::Big));
    whole.unwrap_or_else(|_| cell_value(plain, Some(&DataType::Float)))
}
