//! `brooklet sql`: statements from the command line, a file or a prompt.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::counted;
use brooklet_core::diagnostic::Kind;
use brooklet_core::settings::Limits;
use brooklet_sql::{self as sql, Parsed, Statement};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::client::{Client, Interrupted, Remote};
use super::events::Events;
use super::rules::read_document;
use crate::cli::Failure;
use crate::cli::output::{self, ClosedPipe};
use crate::cli::rows::{AnswerTable, Rolling, print_table};

#[derive(clap::Args)]
pub struct Arguments {
    /// One statement, or several with ; between them [default: standard input, or a prompt]
    #[arg(value_name = "SQL")]
    text: Option<String>,
    /// Run the statements in this file
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// End a query after this many rows
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Print the changes of a mutable stream as they come, in place of its rows
    #[arg(long)]
    follow: bool,
    /// A rule's option for a query on a stream, as in isEventTime=true
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = option)]
    option: Vec<(String, Json)>,
    #[command(flatten)]
    period: PeriodFlags,
    #[command(flatten)]
    remote: Remote,
}

/// The part of history that a command reads. The server reads the times, by its own clock and zone.
#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Read the history that arrived from this time on, such as 7d, 14:30, "yesterday 14:30" or 2026-03-14
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Read the history that arrived before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
}

impl PeriodFlags {
    /// Each time that was given, with its name in a request.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("since", &self.since), ("until", &self.until)]
            .into_iter()
            .filter_map(|(name, time)| Some((name, time.as_deref()?)))
    }

    fn added_to(&self, mut body: Json) -> String {
        self.given().for_each(|(name, time)| body[name] = time.into());
        body.to_string()
    }
}

fn option(text: &str) -> Result<(String, Json), Failure> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// What ends a statement at the prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terminator {
    Semicolon,
    /// As at eKuiper's prompt.
    Line,
}

#[derive(Deserialize)]
struct Answer {
    rows: Option<Vec<Box<RawValue>>>,
    changed: Option<usize>,
    message: Option<String>,
}

struct Session<'a> {
    client: Client,
    arguments: &'a Arguments,
}

pub fn run(arguments: &Arguments, terminator: Terminator) -> Result<(), Failure> {
    let client = arguments.remote.client()?;
    let text = match (&arguments.text, &arguments.file) {
        (Some(text), _) => text.clone(),
        (None, Some(file)) => read_document(file)?,
        (None, None) if terminator == Terminator::Line || std::io::stdin().is_terminal() => {
            return Session { client: client.interruptible(), arguments }.prompt(terminator);
        }
        (None, None) => read_document(Path::new("-"))?,
    };
    Session { client, arguments }.run_all(&text)
}

fn parse(text: &str) -> Result<Vec<Parsed>, sql::SqlError> {
    // The server holds each statement to its own limit.
    sql::parse(text, &Limits { sql_bytes: usize::MAX, ..Limits::default() })
}

/// A blank line ends a statement too.
fn is_complete(text: &str) -> bool {
    let is_within_quotes = || parse(text).is_err_and(|error| error.kind == Kind::Unclosed);
    (text.trim_end().ends_with(';') || text.ends_with("\n\n")) && !is_within_quotes()
}

impl Session<'_> {
    fn prompt(&self, terminator: Terminator) -> Result<(), Failure> {
        let mut editor = DefaultEditor::new()?;
        let mut text = String::new();
        self.client.get("/")?;
        if terminator == Terminator::Semicolon {
            output::note("End each statement with a semicolon. Ctrl-C stops a query, and Ctrl-D leaves.");
        }
        loop {
            match editor.readline(if text.is_empty() { "brooklet> " } else { "      ... " }) {
                Ok(line) => match line.trim().trim_end_matches(';').to_lowercase().as_str() {
                    "" if text.is_empty() => continue,
                    "exit" | "quit" | "\\q" if text.is_empty() => return Ok(()),
                    _ => text += &format!("{line}\n"),
                },
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if text.is_empty() || !(terminator == Terminator::Line || is_complete(&text)) {
                continue;
            }
            editor.add_history_entry(text.trim_end())?;
            match self.run_all(&std::mem::take(&mut text)) {
                Ok(()) => {}
                Err(failure) if failure.is::<ClosedPipe>() => return Err(failure),
                Err(failure) if Interrupted::caused(&failure) => output::note(""),
                Err(failure) => output::note(format!("error: {failure}")),
            }
        }
    }

    /// Up to the first that fails. A syntax error anywhere runs none.
    fn run_all(&self, text: &str) -> Result<(), Failure> {
        let statements = parse(text)?;
        if statements.is_empty() {
            return Err("there is no statement to run".into());
        }
        for (done, Parsed { statement, span }) in statements.iter().enumerate() {
            let sql = &text[span.clone()];
            match if matches!(statement, Statement::Select(_)) { self.query(sql) } else { self.execute(sql) } {
                Err(failure) if done > 0 && !failure.is::<ClosedPipe>() && !Interrupted::caused(&failure) => {
                    let line = 1 + text[..span.start].matches('\n').count();
                    let which = format!("statement {} of {}, on line {line},", done + 1, statements.len());
                    return Err(format!("{which} failed, and those before it stand: {failure}").into());
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn execute(&self, sql: &str) -> Result<(), Failure> {
        let reply = self.client.call("POST /sql", self.arguments.period.added_to(json!({"sql": sql})))?.text()?;
        match (serde_json::from_str(&reply)?, self.arguments.remote.json) {
            (Answer { rows: Some(rows), .. }, true) => rows.iter().try_for_each(output::line),
            (Answer { rows: Some(rows), .. }, false) => {
                print_table(&[], rows.iter().map(|row| serde_json::from_str(row.get())).collect::<Result<_, _>>()?)
            }
            (_, true) => output::line(reply),
            (Answer { changed: Some(rows), .. }, false) => output::line(counted(rows, "row") + " changed"),
            (Answer { message, .. }, false) => output::line(message.unwrap_or_default().trim_end()),
        }
    }

    fn query(&self, sql: &str) -> Result<(), Failure> {
        let Arguments { count, follow, option, period, remote, .. } = self.arguments;
        let body = json!({"sql": sql, "follow": follow, "options": option.iter().cloned().collect_members()});
        let events = Events::open(self.client.call("POST /sql/live", period.added_to(body))?)?;
        if events.is_live {
            output::note("waiting for rows; press Ctrl-C to stop");
        }
        if remote.json {
            events.each(*count, |row| output::line(row))
        } else if events.is_live {
            let mut table = Rolling::new(&events.columns);
            events.each(*count, |row| table.print(row))
        } else {
            let mut table = AnswerTable::new(events.columns.clone());
            events.each(*count, |row| table.add(row))?;
            table.finish()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_complete;

    #[test]
    fn a_semicolon_or_a_blank_line_ends_a_statement_but_not_within_quotes() {
        for whole in ["SHOW STREAMS;\n", "SELECT 1\nFROM s ; \n", "SHOW STREAMS\n\n", "nonsense;\n"] {
            assert!(is_complete(whole), "{whole}");
        }
        for part in ["SELECT *\n", "SELECT 'a;\n", "SELECT 'a\n\n", "SELECT /* a;\n"] {
            assert!(!is_complete(part), "{part}");
        }
    }
}
