//! `brooklet backtest`.

use std::path::PathBuf;
use std::time::Duration;

use brooklet_core::data::counted;
use brooklet_core::settings::Limits;
use serde_json::json;

use super::client::{Client, Remote, Reply};
use crate::backtest::{BacktestReport, BacktestRequest, DEFAULT_SINCE, ResultChange, ResultCounts};
use crate::cli::env_files::EnvFiles;
use crate::cli::{Failure, output};
use crate::rule_files::Submission;

/// Work over history gives way to everything else, so on a busy gateway it can take long.
pub const HISTORY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of rule files, which takes the place of the server's; or one file, which is added to its rules
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// How far back to start, such as 7d, yesterday or "2026-03-14 08:00"
    #[arg(long, value_name = "TIME", default_value = DEFAULT_SINCE)]
    since: String,
    /// When to end [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many of each rule's differences to list; with --json, print all that the server answers [default: 5]
    #[arg(long, value_name = "COUNT")]
    show: Option<usize>,
    /// Run only the rules that change, and those that feed them
    #[arg(long)]
    only_changed: bool,
    /// Also take out the rules that were made through REST or `apply`, unless the files declare them
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    env_files: EnvFiles,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let site = arguments.env_files.read()?;
    let Submission { files, variables, .. } = Submission::read(&arguments.folder, &site, &Limits::default())?;
    let request = BacktestRequest {
        files,
        variables,
        rules: Vec::new(),
        prune: arguments.prune,
        replaces_folder: arguments.folder.is_dir(),
        only_changed: arguments.only_changed,
        since: Some(arguments.since.clone()),
        until: arguments.until.clone(),
        show: arguments.show,
    };
    let report: BacktestReport = ask(&arguments.remote.with_variables(site).client()?, &request)?.json()?;
    if !arguments.remote.json {
        return print(&report);
    }
    report.notes.iter().for_each(|note| output::note(format!("note: {note}")));
    output::line(if arguments.show.is_some() { json!(report) } else { json!({"rules": report.rules}) })
}

pub fn ask(client: &Client, request: &BacktestRequest) -> Result<Reply, Failure> {
    client.clone().with_timeout(HISTORY_TIMEOUT).call("POST /backtest", serde_json::to_string(request)?)
}

pub fn print(report: &BacktestReport) -> Result<(), Failure> {
    if report.rules.is_empty() {
        output::line("There is no rule to compare.")?;
        return print_notes(&report.notes);
    }
    let zone = output::zone(report.timezone.as_deref());
    let time = |millis| output::time(&zone, millis);
    let readings = counted(report.readings, "reading");
    output::line(format!("{readings}, from {} to {}\n", time(report.since), time(report.until)))?;
    let mut rows = Vec::new();
    for (id, ResultCounts { before, after, added, removed }) in &report.rules {
        rows.push([id.to_string()].into_iter().chain([before, after, added, removed].map(u64::to_string)).collect());
    }
    output::table(&["RULE", "BEFORE", "AFTER", "ADDED", "REMOVED"], &rows)?;
    for (id, details) in report.details.iter().filter(|(_, details)| !details.differences.is_empty()) {
        let total = report.rules.get(id).map_or(0, |counts| counts.added + counts.removed);
        let which = match details.differences.len() as u64 {
            shown if shown < total => format!("the first {shown} of "),
            _ => String::new(),
        };
        output::line(format!("\n{id}: {which}{}", counted(total, "difference")))?;
        for difference in &details.differences {
            let sign = if difference.change == ResultChange::Added { '+' } else { '-' };
            output::line(format!("  {sign} {}  {}", time(difference.time), difference.row))?;
        }
    }
    print_notes(&report.notes)
}

pub fn print_notes(notes: &[String]) -> Result<(), Failure> {
    if !notes.is_empty() {
        output::line("")?;
    }
    notes.iter().try_for_each(|note| output::line(format!("note: {note}")))
}
