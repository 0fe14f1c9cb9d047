//! `brooklet why --at` and `brooklet record`.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use brooklet_core::data::counted;
use jiff::tz::TimeZone;

use super::backtest::{HISTORY_TIMEOUT, print_notes};
use super::client::{Remote, Reply, escaped};
use crate::backtest::{Causes, Input, RecordedCase};
use crate::cli::Failure;
use crate::cli::output::{self, harmless};

/// How many rows of one table are printed.
const SHOWN_TABLE_ROWS: usize = 20;

/// The options that choose one of a rule's past results.
#[derive(clap::Args)]
pub struct Choice {
    /// Take the result nearest this time, such as 03:12, "yesterday 22:00", 2h or now
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Take only a result that has this value, such as the name of a device
    #[arg(long, value_name = "VALUE")]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Record {
    rule: String,
    #[command(flatten)]
    choice: Choice,
    /// Write the case to this new file, such as rules/overheat.test [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl Choice {
    pub fn is_given(&self) -> bool {
        self.at.is_some() || self.key.is_some()
    }

    fn ask(&self, remote: &Remote, rule: &str, route: &str) -> Result<Reply, Failure> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.at.iter().map(|at| ("at", at)));
        query.extend_pairs(self.key.iter().map(|key| ("key", key)));
        let path = format!("/rules/{}/results/{route}?{}", escaped(rule), query.finish());
        remote.client()?.with_timeout(HISTORY_TIMEOUT).get(&path)
    }
}

pub fn why(rule: &str, choice: &Choice, remote: &Remote) -> Result<(), Failure> {
    let reply = choice.ask(remote, rule, "why")?;
    if remote.json { output::line(reply.text()?) } else { print(&reply.json()?) }
}

fn print(causes: &Causes) -> Result<(), Failure> {
    let Causes { rule, result, inputs, omitted, .. } = causes;
    let zone = &output::zone(causes.timezone.as_deref());
    output::line(format!("At {}, {rule} sent\n  {}", output::time(zone, result.time), result.row))?;
    let key = causes.key.as_object().into_iter().flatten().map(|(name, value)| format!("{name} = {value}"));
    let key = Vec::from_iter(key).join(" and ");
    let of_key = if key.is_empty() { key } else { format!(" with {}", harmless(&key)) };
    match (inputs.len(), *omitted) {
        (0, _) => output::line(format!("\nNo row{of_key} is known to have led to it."))?,
        (rows, 0) => output::line(format!("\nIt came of {}{of_key}:", counted(rows, "row")))?,
        (rows, _) => output::line(format!("\nIt came of {} rows{of_key}. The last {rows}:", rows + omitted))?,
    }
    inputs.iter().try_for_each(|input| print_input(input, zone))?;
    if let Some(closing) = &causes.closed_by {
        output::line("\nIt was sent when this row came:")?;
        print_input(closing, zone)?;
    }
    for (table, rows) in &causes.tables {
        output::line(format!("\nFrom the table {table}, {}", counted(rows.len(), "row")))?;
        rows.iter().take(SHOWN_TABLE_ROWS).try_for_each(|row| output::line(format!("  {row}")))?;
    }
    if let Some(replayed) = &causes.replayed {
        output::line(format!("\nFrom these rows, {rule} now gives\n  {replayed}"))?;
    }
    print_notes(&causes.notes)?;
    let Some(upstream) = &causes.upstream else { return Ok(()) };
    output::line(format!("\nThe last of its rows is a result of {}.\n", upstream.rule))?;
    print(upstream)
}

fn print_input(input: &Input, zone: &TimeZone) -> Result<(), Failure> {
    let place = input.topic.as_deref().unwrap_or(&input.stream);
    output::line(format!("  {}  {}  {}", output::time(zone, input.time), harmless(place), input.row))
}

pub fn record(Record { rule, choice, output: file, remote }: &Record) -> Result<(), Failure> {
    let recorded: RecordedCase = choice.ask(remote, rule, "case")?.json()?;
    recorded.notes.iter().for_each(|note| output::note(format!("note: {note}")));
    let Some(path) = file else {
        return output::line(if remote.json {
            serde_json::to_string(&recorded)?
        } else {
            recorded.case.trim_end().into()
        });
    };
    let file = OpenOptions::new().write(true).create_new(true).open(path);
    let written = file.and_then(|mut file| file.write_all(recorded.case.as_bytes()));
    written.map_err(|error| format!("cannot write {}: {error}; name a new file", path.display()))?;
    output::note(format!("wrote {}; run it with `brooklet test`", path.display()));
    Ok(())
}
