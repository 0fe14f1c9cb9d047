//! The flags that describe a file of rows, for `import` and `run`.

use std::path::Path;

use brooklet_core::diagnostic::Diagnostic;

pub const FORMATS: [&str; 3] = ["csv", "json", "jsonl"];

/// The extensions of formats that no export is written in.
const FOREIGN_EXTENSIONS: [&str; 32] = [
    "7z", "arrow", "avro", "bz2", "db", "doc", "docx", "feather", "gz", "htm", "html", "numbers", "ods", "orc",
    "parquet", "pdf", "sql", "sqlite", "tar", "tgz", "toml", "tsv", "xls", "xlsb", "xlsm", "xlsx", "xml", "xz", "yaml",
    "yml", "zip", "zst",
];

/// How a file of rows is written, where it does not show that by itself.
#[derive(clap::Args)]
pub struct Saved {
    /// [default: by the file's contents]
    #[arg(long, value_parser = FORMATS)]
    format: Option<String>,
    /// What stands between the cells of CSV [default: detected]
    #[arg(long)]
    delimiter: Option<String>,
    /// The decimal mark of CSV, where its numbers do not show it
    #[arg(long, value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// How dates are written, where they do not show it
    #[arg(long, value_parser = ["dmy", "mdy", "ymd", "serial", "verbatim"])]
    dates: Option<String>,
    /// A name such as windows-1251 or gbk [default: Unicode, or else a guess]
    #[arg(long)]
    encoding: Option<String>,
}

impl Saved {
    /// Those that are given, by their names as properties.
    pub fn settings(&self, file: &Path) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { format, delimiter, decimal, dates, encoding } = self;
        let given = [("delimiter", delimiter), ("decimal", decimal), ("dates", dates), ("encoding", encoding)];
        let all = given.map(|(name, value)| (name, value.as_deref())).into_iter();
        // The name of a JSON file gets it the errors of JSON, whatever it starts with. An array may have any name.
        let by_name = format_of(file).filter(|&format| format != "csv");
        all.chain([("format", format.as_deref().or(by_name))]).filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn has_day_numbers(&self) -> bool {
        self.dates.as_deref() == Some("serial")
    }
}

pub fn format_of(file: &Path) -> Option<&'static str> {
    let extension = file.extension()?.to_ascii_lowercase();
    FORMATS.into_iter().find(|&format| extension == format).or((extension == "ndjson").then_some("jsonl"))
}

/// Refuses a name under which other programs would take an export in `format` for something else.
pub fn check_export_name(file: &Path, format: &str) -> Result<(), Diagnostic> {
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_misleading = match format_of(file) {
        // JSON Lines often go by .json.
        Some(named) => named != format && (named, format) != ("json", "jsonl"),
        None => FOREIGN_EXTENSIONS.contains(&extension.as_str()),
    };
    if !is_misleading {
        return Ok(());
    }
    let better = file.with_extension("").file_name().map(|stem| Path::new(stem).with_extension(format));
    Err(Diagnostic::new(format!(
        "this export is {format}, not {extension}; name it {}",
        better.unwrap_or_default().display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_is_refused_under_the_name_of_another_format() {
        for (file, format) in
            [("a.csv", "csv"), ("a.txt", "csv"), ("a", "json"), ("a.json", "jsonl"), ("a.2024", "csv")]
        {
            assert_eq!(check_export_name(file.as_ref(), format), Ok(()), "{file}");
        }
        for (file, format) in [("a.XLSX", "csv"), ("a.tsv", "csv"), ("a.csv", "json"), ("a.jsonl", "json")] {
            assert!(check_export_name(file.as_ref(), format).is_err(), "{file}");
        }
        let refusal = check_export_name("out/a.csv.gz".as_ref(), "csv").unwrap_err().text();
        assert_eq!(refusal, "this export is csv, not gz; name it a.csv");
    }
}
