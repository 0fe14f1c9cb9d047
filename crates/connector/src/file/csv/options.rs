//! What is known of a CSV file before it is read.

use brooklet_codec::SettingStyle;
use brooklet_codec::csv::{Dates, Decimal, Locale};
use brooklet_codec::text::{Guess, take_encoding};
use brooklet_core::data::{Schema, Text};
use brooklet_core::settings::{Limits, Props, SettingError};
use encoding_rs::Encoding;

/// The settings for what a file does not show by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spelling {
    pub encoding: Option<&'static Encoding>,
    pub decimal: Option<Decimal>,
    pub dates: Option<Dates>,
}

impl Spelling {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        use Dates::{DayFirst, MonthFirst, Serial, Verbatim, YearFirst};
        let dates =
            [("dmy", DayFirst), ("mdy", MonthFirst), ("ymd", YearFirst), ("serial", Serial), ("verbatim", Verbatim)];
        Ok(Self {
            encoding: take_encoding(props)?,
            decimal: props.take_choice("decimal", &[("point", Decimal::Point), ("comma", Decimal::Comma)])?,
            dates: props.take_choice("dates", &dates)?,
        })
    }

    /// For columns whose times are read by a pattern or a unit of their own.
    pub fn keeping_dates(self, has_pattern: bool) -> Self {
        Self { dates: self.dates.or(has_pattern.then_some(Dates::Verbatim)), ..self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// Found from the file where it is not given.
    pub delimiter: Option<Text>,
    pub quotes_are_text: bool,
    pub has_header: bool,
    /// The names, where there is no header. Failing these, the schema's are used.
    pub columns: Vec<String>,
    pub schema: Schema,
    /// Names that the header may have besides the schema's.
    pub likely_names: Vec<Text>,
    /// A column that holds times, though the schema does not declare it.
    pub time_column: Option<Text>,
    pub spelling: Spelling,
    /// Whether a column without a declared type holds numbers or booleans if all its cells do, and
    /// an empty cell is null in any column.
    pub infers_types: bool,
    /// Whether the file is a stream's, whose owner changes properties rather than the file.
    pub is_source: bool,
    /// How the user gives `spelling`. `None` where the file is read with no settings.
    pub setting_style: Option<SettingStyle>,
    pub limits: Limits,
}

impl CsvOptions {
    pub fn locale(&self, delimiter: &str) -> Locale {
        let Spelling { decimal, dates, .. } = self.spelling;
        let keeps_epochs = self.time_column.is_some();
        let setting_style = self.setting_style.unwrap_or_default();
        Locale {
            decimal,
            dates,
            keeps_epochs,
            setting_style,
            ..Locale::new(delimiter, self.delimiter.is_some(), &self.limits)
        }
    }

    /// A guess at the file's encoding that is yet to be made.
    pub fn guess(&self) -> Guess {
        Guess::new(self.setting_style)
    }

    /// The names of the columns where no header gives them. With none, they are numbered.
    pub(super) fn listed_names(&self) -> Vec<Text> {
        let is_numbered = |name: &str| name.strip_prefix("cols").is_some_and(|number| number.parse::<u32>().is_ok());
        match (self.has_header, self.columns.is_empty()) {
            (false, false) => self.columns.iter().map(Text::from).collect(),
            (false, true) if !self.schema.names().any(is_numbered) => self.schema.names().map(Text::from).collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn titles_remedy(&self) -> &'static str {
        if self.is_source { "set `ignoreStartLines`" } else { "delete the lines above the header" }
    }

    pub(super) fn totals_remedy(&self) -> &'static str {
        if self.is_source { "set `ignoreEndLines`" } else { "delete it" }
    }

    pub(super) fn notes_remedy(&self) -> &'static str {
        match self.is_source {
            true => "pass over titles and totals with `ignoreStartLines` and `ignoreEndLines`",
            false => "delete any notes around the table",
        }
    }
}

/// Takes `\t` for a tab.
pub fn check_delimiter(written: &str) -> Result<Text, SettingError> {
    match written {
        r"\t" => Ok("\t".into()),
        _ if written.contains(['"', '\r', '\n']) => {
            Err(SettingError::about("delimiter", "`delimiter` cannot hold a quote or a line end"))
        }
        _ => Ok(written.into()),
    }
}
