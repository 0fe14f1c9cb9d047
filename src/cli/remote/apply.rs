//! `brooklet apply`: makes a server's definitions those of a folder of rule files.

use std::path::PathBuf;

use brooklet_core::data::counted;
use brooklet_core::settings::Limits;
use similar::TextDiff;

use super::client::Remote;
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
    /// Also drop the rules, streams and tables that the files do not declare
    #[arg(long)]
    prune: bool,
    /// Go on even if a table is to lose its rows
    #[arg(long)]
    delete_rows: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(&Arguments { ref folder, diff, prune, delete_rows, ref remote }: &Arguments) -> Result<(), Failure> {
    let submission = Submission { prune, delete_rows, dry_run: diff, ..Submission::read(folder, &Limits::default())? };
    let reply = remote.client()?.call("POST /apply", serde_json::to_string(&submission)?)?;
    if remote.json {
        return output::line(reply.text()?);
    }
    let Applied { changes, unchanged, warnings } = reply.json()?;
    for change in &changes {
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
