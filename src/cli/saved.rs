//! The flags that describe a file of rows, for `import` and `run`.

use std::path::Path;

pub const FORMATS: [&str; 3] = ["csv", "json", "jsonl"];

/// How a file of rows is written, where it does not show that by itself.
#[derive(clap::Args)]
pub struct Saved {
    /// [default: by the file's extension, or else its contents]
    #[arg(long, value_parser = FORMATS)]
    format: Option<String>,
    /// What stands between the cells of CSV [default: detected]
    #[arg(long)]
    delimiter: Option<String>,
    /// The decimal mark of CSV, where its numbers do not show it
    #[arg(long, value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// How the dates of CSV are written, where they do not show it
    #[arg(long, value_parser = ["dmy", "mdy", "serial", "verbatim"])]
    dates: Option<String>,
    /// A name such as windows-1251 or gbk [default: UTF-8, UTF-16 or Windows-1252, detected]
    #[arg(long)]
    encoding: Option<String>,
}

impl Saved {
    /// Those that are given, by their names as properties.
    pub fn settings(&self, file: &Path) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { format, delimiter, decimal, dates, encoding } = self;
        let given = [("delimiter", delimiter), ("decimal", decimal), ("dates", dates), ("encoding", encoding)];
        let all = given.map(|(name, value)| (name, value.as_deref())).into_iter();
        all.chain([("format", format.as_deref().or(format_of(file)))]).filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn has_day_numbers(&self) -> bool {
        self.dates.as_deref() == Some("serial")
    }

    /// Turns the properties that a reader's message recommends into flags, or into what can be done without one.
    pub fn in_flags(message: impl ToString) -> String {
        let message = (message.to_string())
            .replace("pass over titles and totals with `ignoreStartLines` and `ignoreEndLines`", "delete any notes")
            .replace("set `ignoreStartLines`", "delete the lines above the header");
        let as_flag = |message: String, name| message.replace(&format!("set `{name}`"), &format!("set `--{name}`"));
        ["delimiter", "decimal", "dates", "encoding"].into_iter().fold(message, as_flag)
    }
}

pub fn format_of(file: &Path) -> Option<&'static str> {
    let extension = file.extension()?.to_ascii_lowercase();
    FORMATS.into_iter().find(|&format| extension == format).or((extension == "ndjson").then_some("jsonl"))
}
