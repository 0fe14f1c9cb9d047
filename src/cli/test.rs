//! `brooklet test`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::site::SiteArguments;
use super::{Failure, output};
use crate::offline::Site;
use crate::offline::test::{self, Options, Outcome, Report, is_test_file};
use crate::rule_files::{FileProblem, Listing};

/// More of one diff would bury the other failures. `--json` has it all.
const MAX_DIFF_LENGTH: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    place: SiteArguments,
    /// Run only the tests whose names have this in them
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Rewrite each `expect` to what comes out
    #[arg(long)]
    update: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    passed: usize,
    updated: usize,
    failed: usize,
    tests: Vec<Located>,
    /// What kept tests from running.
    problems: Vec<FileProblem>,
}

#[derive(Serialize)]
struct Located {
    file: String,
    #[serde(flatten)]
    report: Report,
}

/// Exits with 1 where a test fails, and with 2 where one cannot be run.
pub fn run(arguments: &Arguments) -> ExitCode {
    // Whether or not anyone reads the output, the exit code must tell the truth.
    let say = |text: String| _ = (!arguments.json).then(|| output::line(text));
    match run_all(arguments, &say) {
        Ok(summary) => {
            let Summary { passed, updated, failed, problems, .. } = &summary;
            problems.iter().for_each(|problem| say(format!("error: {problem}")));
            let updated = if *updated > 0 { format!(", {updated} updated") } else { String::new() };
            let unrun = if problems.is_empty() { "" } else { "; not all could be run" };
            say(format!("{passed} passed, {failed} failed{updated}{unrun}"));
            if arguments.json {
                _ = output::line(serde_json::json!(summary));
            }
            ExitCode::from(if problems.is_empty() { u8::from(*failed > 0) } else { 2 })
        }
        Err(failure) => {
            output::failure(&failure);
            ExitCode::from(2)
        }
    }
}

fn run_all(arguments: &Arguments, say: &dyn Fn(String)) -> Result<Summary, Failure> {
    let site = arguments.place.site()?;
    let mut summary = Summary::default();
    let options = Options { filter: arguments.filter.as_deref().unwrap_or_default(), updates: arguments.update };
    for path in test_files(&arguments.place, &site)? {
        let reports = test::run_file(&site, &path, options).unwrap_or_else(|mut problems| {
            problems.retain(|problem| !summary.problems.contains(problem));
            summary.problems.extend(problems);
            Vec::new()
        });
        for report in reports {
            *match report.outcome {
                Outcome::Passed => &mut summary.passed,
                Outcome::Updated => &mut summary.updated,
                Outcome::Failed => &mut summary.failed,
            } += 1;
            let test = Located { file: path.display().to_string(), report };
            say(test.describe());
            summary.tests.push(test);
        }
    }
    if summary.tests.is_empty() && summary.problems.is_empty() {
        return Err(format!("no test has {:?} in its name", options.filter).into());
    }
    Ok(summary)
}

fn test_files(place: &SiteArguments, site: &Site) -> Result<Vec<PathBuf>, Failure> {
    if let Some(file) = place.file().filter(|file| is_test_file(file)) {
        return Ok(vec![file.to_owned()]);
    }
    let Listing { files, unreadable, .. } = Listing::matching(&site.rules, is_test_file);
    match unreadable.first() {
        Some((folder, error)) => Err(format!("cannot list {}: {error}", folder.display()).into()),
        None if files.is_empty() => {
            Err(format!("there is no *.test file in {}; `brooklet init` writes an example", site.rules.display())
                .into())
        }
        None => Ok(files),
    }
}

impl Located {
    fn describe(&self) -> String {
        let Self { file, report: Report { line, name, outcome, flaws } } = self;
        let word = match outcome {
            Outcome::Passed => "ok",
            Outcome::Updated => "updated",
            Outcome::Failed => "FAILED",
        };
        let mut text = format!("{word:<8}{file}:{line}  {name}");
        for flaw in flaws {
            text += &format!("\n  {file}:{}: {}", flaw.line, flaw.message.replace('\n', "\n    "));
            flaw.diff.iter().take(MAX_DIFF_LENGTH).for_each(|line| text += &format!("\n    {line}"));
            if flaw.diff.len() > MAX_DIFF_LENGTH {
                text += &format!("\n    and {} more lines", flaw.diff.len() - MAX_DIFF_LENGTH);
            }
        }
        text
    }
}
