//! `brooklet check`.

use std::process::ExitCode;

use brooklet_core::data::counted;

use super::Failure;
use super::output::{self};
use super::site::SiteArguments;
use crate::engine::{Checked, Severity};
use crate::offline::check::check;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    place: SiteArguments,
    /// Exit with 1 after a warning too
    #[arg(long)]
    strict: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// Exits with 1 where something is wrong, and with 2 where nothing can be checked.
pub fn run(arguments: &Arguments) -> ExitCode {
    match check_place(&arguments.place) {
        Ok(checked) => {
            let errors = checked.diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
            let warnings = checked.diagnostics.len() - errors;
            // Whether or not anyone reads the output, the exit code must tell the truth.
            _ = if arguments.json {
                output::line(serde_json::json!(checked))
            } else {
                print(&checked, errors, warnings)
            };
            ExitCode::from(u8::from(errors > 0 || arguments.strict && warnings > 0))
        }
        Err(failure) => {
            output::failure(&failure);
            ExitCode::from(2)
        }
    }
}

fn check_place(place: &SiteArguments) -> Result<Checked, Failure> {
    let site = place.site()?;
    let checked = check(&site)?;
    if checked.files == 0 && checked.diagnostics.is_empty() {
        return Err(format!("there is no *.sql or *.json file in {}", site.rules.display()).into());
    }
    Ok(checked)
}

fn print(checked: &Checked, errors: usize, warnings: usize) -> Result<(), Failure> {
    checked.diagnostics.iter().try_for_each(|diagnostic| output::line(format!("{diagnostic}\n")))?;
    let (rules, definitions) = (counted(checked.rules, "rule"), counted(checked.definitions, "definition"));
    let (errors, warnings) = (counted(errors, "error"), counted(warnings, "warning"));
    output::line(format!("{rules} and {definitions} in {}: {errors}, {warnings}", counted(checked.files, "file")))
}
