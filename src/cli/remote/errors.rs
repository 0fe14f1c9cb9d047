//! `brooklet errors` and `brooklet retry`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use brooklet_core::data::counted;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::client::{Remote, escaped};
use super::server_zone;
use super::transfer::{Access, save};
use crate::cli::Failure;
use crate::cli::output::{self, harmless};

/// A sink notes an error and sets its message aside within this many milliseconds.
const SAME_MOMENT: u64 = 1000;

#[derive(clap::Args)]
pub struct Errors {
    /// Without one, list the rules that have something set aside
    rule: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// List the entries after this one
    #[arg(long, value_name = "ID", requires = "rule", conflicts_with_all = ["export", "drop"])]
    after: Option<u64>,
    /// Write what is set aside to a file as JSON Lines, or with `-` print it
    #[arg(long, value_name = "FILE", requires = "rule", conflicts_with = "drop")]
    export: Option<PathBuf>,
    /// Delete what is set aside
    #[arg(long, requires = "rule")]
    drop: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Retry {
    rule: String,
    #[command(flatten)]
    selection: Selection,
    /// The position, from 1, of the action that takes the messages of actions that are gone
    #[arg(long, value_name = "ACTION")]
    to: Option<u64>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Selection {
    /// Only this entry
    #[arg(long, requires = "rule")]
    id: Option<u64>,
    /// Only refused messages, failed rows or late rows
    #[arg(long, requires = "rule", value_parser = ["refused", "failed", "late"])]
    kind: Option<String>,
    /// Only what belongs to this backlog, such as 0-mqtt
    #[arg(long, requires = "rule", value_name = "NAME")]
    backlog: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    total: u64,
    recent: Vec<Entry>,
    set_aside: SetAside,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetAside {
    refused: u64,
    failed: u64,
    late: u64,
    orphaned: u64,
    not_kept: u64,
    full: bool,
    entries: Vec<Entry>,
    more: bool,
    backlogs: Vec<Backlog>,
}

/// An error, which has an id if its row or message is set aside.
#[derive(Deserialize)]
struct Entry {
    id: Option<u64>,
    time: i64,
    stage: String,
    reason: String,
    row: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Backlog {
    name: String,
    destination: String,
    messages: u64,
}

#[derive(Deserialize)]
struct Retried {
    retried: u64,
    left: u64,
    reasons: Vec<String>,
}

#[derive(Deserialize)]
struct Dropped {
    messages: u64,
    rows: u64,
}

impl Selection {
    /// The path of one of a rule's routes. `more` is a further parameter, if it is given.
    fn path(&self, rule: &str, route: &str, more: Option<(&str, u64)>) -> String {
        let parameters = [
            self.id.map(|id| format!("id={id}")),
            self.kind.as_ref().map(|kind| format!("kind={kind}")),
            self.backlog.as_ref().map(|backlog| format!("backlog={}", escaped(backlog))),
            more.map(|(name, value)| format!("{name}={value}")),
        ];
        let query = Vec::from_iter(parameters.into_iter().flatten()).join("&");
        format!("/rules/{}/{route}?{query}", escaped(rule)).trim_end_matches('?').to_owned()
    }
}

/// `None` where the reply was printed as it came.
fn call<T: DeserializeOwned>(remote: &Remote, method: &str, path: &str) -> Result<Option<T>, Failure> {
    let reply = remote.client()?.call(&format!("{method} {path}"), String::new())?;
    if remote.json { output::line(reply.text()?).map(|()| None) } else { reply.json().map(Some) }
}

pub fn errors(Errors { rule, selection, after, export: file, drop, remote }: &Errors) -> Result<(), Failure> {
    let Some(rule) = rule else { return list_rules(remote) };
    if let Some(file) = file {
        return export(remote, &selection.path(rule, "errors/export", None), file);
    }
    let path = selection.path(rule, "errors", after.map(|id| ("after", id)));
    if *drop {
        let Some(Dropped { messages, rows }) = call(remote, "DELETE", &path)? else { return Ok(()) };
        return output::line(format!("Deleted {} and {}.", counted(messages, "message"), counted(rows, "row")));
    }
    let reply = remote.client()?.get(&path)?;
    if remote.json {
        return output::line(reply.text()?);
    }
    let zone = server_zone(&reply);
    let mut report: Report = reply.json()?;
    if !path.contains('?') {
        print_recent(rule, &mut report, &zone)?;
    }
    print_set_aside(rule, &report.set_aside, &zone)
}

fn list_rules(remote: &Remote) -> Result<(), Failure> {
    let Some(rules): Option<BTreeMap<String, SetAside>> = call(remote, "GET", "/errors")? else { return Ok(()) };
    if rules.is_empty() {
        return output::line("Nothing is set aside.");
    }
    let cells = |(rule, it): (String, SetAside)| {
        let counts = [it.refused, it.failed, it.late, it.orphaned, it.not_kept].map(|count| count.to_string());
        [rule].into_iter().chain(counts).collect()
    };
    let header = ["RULE", "REFUSED", "FAILED", "LATE", "ORPHANED", "NOT KEPT"];
    output::table(&header, &Vec::from_iter(rules.into_iter().map(cells)))
}

fn print_entry(Entry { id, time, stage, reason, row }: &Entry, zone: &TimeZone) -> Result<(), Failure> {
    let id = id.map(|id| format!("  (id {id})")).unwrap_or_default();
    output::line(format!("{}  {}: {}{id}", output::time(zone, *time), harmless(stage), harmless(reason)))?;
    row.iter().try_for_each(|row| output::line(format!("    {row}")))
}

/// Prints the latest errors, but for those that are listed as set aside.
fn print_recent(rule: &str, Report { total, recent, set_aside }: &mut Report, zone: &TimeZone) -> Result<(), Failure> {
    let shown = recent.len() as u64;
    let is_listed = |error: &Entry| {
        let is_same = |entry: &Entry| entry.reason == error.reason && entry.time.abs_diff(error.time) <= SAME_MOMENT;
        set_aside.entries.iter().any(is_same)
    };
    recent.retain(|error| !is_listed(error));
    recent.iter().try_for_each(|entry| print_entry(entry, zone))?;
    match shown {
        0 if set_aside.entries.is_empty() => output::line(format!("No row of {rule} has failed.")),
        _ if recent.is_empty() => Ok(()),
        _ if shown < *total => output::line(format!("These are the last {} of {total}.", recent.len())),
        _ => output::line(format!("{total} in all.")),
    }
}

fn print_set_aside(rule: &str, set_aside: &SetAside, zone: &TimeZone) -> Result<(), Failure> {
    let SetAside { refused, failed, late, orphaned, not_kept, full, entries, more, backlogs } = set_aside;
    entries.iter().try_for_each(|entry| print_entry(entry, zone))?;
    for Backlog { name, destination, messages } in backlogs {
        let messages = counted(*messages, "message");
        output::line(format!(
            "The backlog {name} has {messages} for {}, whose action is gone.",
            harmless(destination)
        ))?;
    }
    let kinds =
        [(refused, "refused message"), (failed, "failed row"), (late, "late row"), (orphaned, "orphaned message")];
    let counts = Vec::from_iter(kinds.into_iter().filter(|(n, _)| **n > 0).map(|(n, noun)| counted(*n, noun)));
    if !counts.is_empty() {
        let counts = counts.join(", ");
        output::line(format!("Set aside: {counts}. Use `brooklet retry {rule}`, or --export or --drop."))?;
    }
    if let Some(last) = entries.last().and_then(|it| it.id).filter(|_| *more) {
        output::line(format!("Not all are shown; --after {last} goes on from here."))?;
    }
    if *full || *not_kept > 0 {
        let rows = counted(*not_kept, "row");
        output::line(format!("A bound has been reached: refused messages wait at it, and {rows} could not be kept."))?;
    }
    Ok(())
}

fn export(remote: &Remote, path: &str, file: &Path) -> Result<(), Failure> {
    let reply = BufReader::new(remote.client()?.get(path)?);
    if file == Path::new("-") {
        return reply.lines().try_for_each(|line| output::line(line?));
    }
    let mut entries = 0u64;
    save(file, Access::AsBefore, |write| {
        reply.lines().try_for_each(|line| {
            entries += 1;
            write((line? + "\n").as_bytes())
        })
    })?;
    output::note(format!("Wrote {} to {}.", counted(entries, "line"), file.display()));
    Ok(())
}

pub fn retry(Retry { rule, selection, to, remote }: &Retry) -> Result<(), Failure> {
    let path = selection.path(rule, "retry", to.map(|position| ("to", position)));
    let Some(Retried { retried, left, reasons }) = call(remote, "POST", &path)? else { return Ok(()) };
    match (retried, left) {
        (0, 0) => output::line(format!("{rule} has nothing to send again.")),
        (_, 0) => output::line(format!("Sent {retried} again.")),
        _ => {
            output::line(format!("Sent {retried} again, and left {left} set aside:"))?;
            reasons.iter().try_for_each(|reason| output::line(format!("* {}", harmless(reason))))
        }
    }
}
