//! `brooklet apply`: makes a server's definitions those of a folder of rule files.

use std::path::PathBuf;

use brooklet_core::data::counted;
use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};
use similar::TextDiff;

use super::backtest;
use super::client::{Refused, Remote};
use crate::backtest::{BacktestReport, BacktestRequest, DEFAULT_SINCE};
use crate::cli::env_files::EnvFiles;
use crate::cli::{Failure, output};
use crate::rule_files::{Applied, Change, Submission};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of rule files, or one file
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    diff: bool,
    /// With --diff, also show what the change would have made of history since this time [default: 7d]
    #[arg(long, visible_alias = "backtest", value_name = "TIME", requires = "diff")]
    #[arg(num_args = 0..=1, default_missing_value = DEFAULT_SINCE)]
    since: Option<String>,
    /// Also drop the rules, streams and tables that the files do not declare
    #[arg(long)]
    prune: bool,
    /// Go on even if a table is to lose its rows
    #[arg(long)]
    delete_rows: bool,
    #[command(flatten)]
    env_files: EnvFiles,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let &Arguments { ref folder, diff, ref since, prune, delete_rows, ref env_files, ref remote } = arguments;
    let site = env_files.read()?;
    let read = Submission::read(folder, &site, &Limits::default())?;
    let submission = Submission { prune, delete_rows, dry_run: diff, ..read };
    let client = remote.with_variables(site).client()?;
    let reply = client.call("POST /apply", serde_json::to_string(&submission)?);
    let tried = || -> Result<Option<BacktestReport>, Failure> {
        let Some(since) = since else { return Ok(None) };
        let Submission { files, variables, .. } = submission;
        let since = Some(since.clone());
        let request = BacktestRequest { files, variables, prune, since, only_changed: true, ..Default::default() };
        Ok(Some(backtest::ask(&client, &request)?.json()?))
    };
    let applied: Applied = match reply {
        Ok(reply) => reply.json()?,
        // An edit of the server's own rule files cannot be applied, but can be tried.
        Err(refusal) if refusal.is::<Refused>() && !remote.json => {
            if let Ok(Some(report)) = tried() {
                backtest::print(&report)?;
            }
            return Err(refusal);
        }
        Err(failure) => return Err(failure),
    };
    let report = tried()?;
    if remote.json {
        let mut reply: Json = json!(applied);
        report.iter().for_each(|report| reply["backtest"] = json!(report));
        return output::line(reply);
    }
    print(&applied, diff)?;
    let Some(report) = report.filter(|report| !report.rules.is_empty()) else { return Ok(()) };
    output::line("")?;
    backtest::print(&report)
}

fn print(Applied { changes, unchanged, warnings }: &Applied, diff: bool) -> Result<(), Failure> {
    for change in changes {
        output::line(summary(change))?;
        if diff && (change.before.is_some() || change.after.is_some()) {
            let [before, after] = [&change.before, &change.after].map(|it| it.as_ref().map(|text| format!("{text}\n")));
            let before = before.unwrap_or_default();
            let after = after.unwrap_or_default();
            output::line(TextDiff::from_lines(&before, &after).unified_diff())?;
        }
    }
    warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    output::line(format!("{} {}, {unchanged} unchanged", changes.len(), if diff { "to change" } else { "changed" }))
}

fn summary(Change { action, object, name, deleted_rows, inserted_rows, .. }: &Change) -> String {
    match (*deleted_rows, *inserted_rows) {
        (0, 0) => format!("{action} {object} {name}"),
        (0, rows) => format!("{action} {} into {object} {name}", counted(rows, "row")),
        (rows, _) => format!("{action} {object} {name}, and delete its {}", counted(rows, "row")),
    }
}
