//! `brooklet run`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brooklet_codec::SettingStyle;
use brooklet_codec::json::RowWriter;
use brooklet_core::data::{Batch, RowError, Schema, Text, counted, now};
use brooklet_core::settings::{Limits, Props, parse_duration};
use brooklet_plan::PlanOptions;
use jiff::tz::TimeZone;

use super::Failure;
use super::config::{Config, Flags};
use super::output::{self};
use super::rows::Rolling;
use super::saved::Saved;
use crate::offline::replay::{Replay, Request};
use crate::rule_files::scripts_in;
use brooklet_connector::file::{CsvOptions, Spelling, TableFormat, check_delimiter};
use brooklet_connectors::file::{Recording, read_table};

/// More would bury the first, which is usually the one to mend.
const SHOWN_FAILURES: usize = 20;
/// In place of `limits.query_rows`, which is meant for a reply.
const MAX_ANSWER_ROWS: usize = 10_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// One SELECT; the name after FROM stands for FILE
    sql: String,
    /// JSON Lines, JSON, CSV with a header, .xlsx or the lines of `mosquitto_sub -v`, compressed or not [default: standard input]
    file: Option<PathBuf>,
    /// A table that the query joins
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    table: Vec<(Text, PathBuf)>,
    /// Another recording that the query joins, by time or in a window
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    stream: Vec<(Text, PathBuf)>,
    /// The column with each row's time, by which windows and joins then go
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// What a number in that column counts [default: ms, or the unit that puts it within a year of now]
    #[arg(long, requires = "time", value_parser = ["s", "ms", "us", "ns"])]
    time_unit: Option<String>,
    /// How text in that column is written, such as "dd.MM.yyyy HH:mm"
    #[arg(long, requires = "time", value_name = "PATTERN")]
    time_format: Option<String>,
    /// How far out of order the times may be [default: 1s]
    #[arg(long, requires = "time", value_name = "DURATION", value_parser = duration)]
    late: Option<Duration>,
    /// Give each value of this column its own time, as for a file that is sorted by device
    #[arg(long, requires = "time", value_name = "COLUMN")]
    watermark_key: Option<String>,
    #[command(flatten)]
    saved: Saved,
    /// Print JSON Lines on a terminal too
    #[arg(long)]
    json: bool,
}

fn named_file(text: &str) -> Result<(Text, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    parts.map(|(name, file)| (name.into(), file.into())).ok_or("write a name and a file, as in sites=sites.csv")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).and_then(|it| it.try_into().ok()).ok_or("write a duration such as 30s or 24h")
}

/// Rows that fail are left out and reported, and the command then fails.
pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let config = Config::load(&Flags::default())?;
    let limits = Limits { query_rows: config.limits.query_rows.max(MAX_ANSWER_ROWS), ..config.limits };
    let usual = PlanOptions::default();
    let unit = arguments.time_unit.as_ref().map(|unit| duration(&format!("1{unit}"))).transpose()?;
    let options = PlanOptions {
        timestamp_unit: unit,
        late_tolerance: arguments.late.unwrap_or(usual.late_tolerance),
        zone: if config.has_zone() { config.zone()? } else { TimeZone::UTC },
        started: now(),
        limits,
        ..usual
    };
    let warn = |warning: String| output::note(format!("warning: {warning}"));
    let table = |(name, path): &(Text, PathBuf)| {
        let (rows, warnings) = read_table(path, &Schema::default(), &limits)?;
        warnings.into_iter().for_each(warn);
        Ok((name.clone(), rows))
    };
    let stream = |(name, path): &(Text, PathBuf)| Ok((name.clone(), arguments.open(Some(path), &limits)?));
    let mut replay = Replay::plan(Request {
        sql: &arguments.sql,
        tables: arguments.table.iter().map(table).collect::<Result<_, Failure>>()?,
        streams: arguments.stream.iter().map(stream).collect::<Result<_, Failure>>()?,
        recording: arguments.open(arguments.file.as_deref().filter(|&path| path != Path::new("-")), &limits)?,
        time: arguments.time.as_ref().map(|column| (column.into(), arguments.time_format.as_ref().map(Text::from))),
        watermark_key: arguments.watermark_key.as_ref().map(Text::from),
        scripts: scripts_in(&config.rules, &limits, warn),
        options,
    })?;

    replay.warnings.drain(..).for_each(warn);
    let table = (!arguments.json && io::stdout().is_terminal()).then(|| Rolling::new(&replay.columns));
    let mut printer = Printer { table, writer: RowWriter::default(), failed: 0 };
    replay.run(&mut |batch| printer.print(batch))?.into_iter().for_each(warn);
    match printer.failed {
        0 => Ok(()),
        rows => Err(format!("{} failed", counted(rows, "row")).into()),
    }
}

impl Arguments {
    fn open(&self, path: Option<&Path>, limits: &Limits) -> Result<Recording, Failure> {
        let mut props = Props::default();
        self.saved.settings(path.unwrap_or(Path::new("-"))).for_each(|(name, value)| props.set(name, value.into()));
        if self.saved.has_day_numbers() && self.time.is_none() {
            return Err("`--dates serial` needs to know which column holds them; name it with `--time`".into());
        }
        let csv = CsvOptions {
            delimiter: props.take::<String>("delimiter")?.as_deref().map(check_delimiter).transpose()?,
            has_header: true,
            setting_style: Some(SettingStyle::Flag),
            infers_types: true,
            spelling: Spelling::take(&mut props)?.keeping_dates(self.time_format.is_some()),
            // With a unit, its numbers leave no doubt.
            time_column: self.time.as_ref().filter(|_| self.time_unit.is_none()).map(Text::from),
            limits: *limits,
            ..CsvOptions::default()
        };
        let format = TableFormat::take(&mut props)?;
        Ok(match path {
            Some(path) => Recording::of_file(path, format, &csv)?,
            None if io::stdin().is_terminal() => return Err("name a FILE, or pipe the rows in".into()),
            None => Recording::open("standard input", Box::new(io::stdin()), format, &csv)?,
        })
    }
}

struct Printer {
    table: Option<Rolling>,
    writer: RowWriter,
    failed: usize,
}

impl Printer {
    fn print(&mut self, batch: &Batch) -> Result<(), Failure> {
        let mut lines = Vec::new();
        for event in batch.events() {
            let start = lines.len();
            match self.writer.write(event.row, &mut lines) {
                Ok(()) => lines.push(b'\n'),
                Err(error) => {
                    lines.truncate(start);
                    self.report(&error);
                }
            }
        }
        batch.faults().iter().for_each(|fault| self.report(fault));
        let text = || String::from_utf8_lossy(&lines);
        match &mut self.table {
            Some(table) => text().lines().try_for_each(|line| table.print(line)),
            None if io::stdout().is_terminal() => text().lines().try_for_each(output::line),
            None => output::bytes(&lines),
        }
    }

    fn report(&mut self, error: &RowError) {
        self.failed += 1;
        if self.failed <= SHOWN_FAILURES {
            let row = error.abridged().row().map(|row| format!(", in {}", serde_json::json!(row.to_json())));
            output::note(format!("error: {}", output::harmless(&format!("{error}{}", row.unwrap_or_default()))));
        }
    }
}
