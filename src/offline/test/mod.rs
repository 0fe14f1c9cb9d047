//! Rule tests: `*.test` files beside the rules, each test run on a gateway of its own.

mod bench;
mod compare;
mod record;
mod script;
mod syntax;
#[cfg(test)]
mod tests;
mod update;

use std::path::Path;

use brooklet_core::secrets::hide_secrets;
use brooklet_core::settings::Limits;
use serde::Serialize;

use self::bench::{Bench, Rules, Unready};
pub use self::record::with_expectations;
use self::script::{Action, Subject, Test};
pub use self::syntax::{Word, write_payload};
use self::update::Revision;
use super::Site;
use crate::rule_files::{FileProblem, read_text};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Only the tests whose names have this in them are run.
    pub filter: &'a str,
    /// Whether expectations are rewritten to what comes out.
    pub updates: bool,
}

#[derive(Serialize)]
pub struct Report {
    pub line: usize,
    pub name: String,
    pub outcome: Outcome,
    /// Of an updated test, what was changed.
    pub flaws: Vec<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Updated,
    Failed,
}

/// What is wrong at one line of a test file.
#[derive(Debug, Serialize)]
pub struct Flaw {
    pub line: usize,
    pub message: String,
    pub diff: Vec<String>,
}

impl Flaw {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), diff: Vec::new() }
    }
}

pub fn is_test_file(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("test"))
}

pub(super) fn read(path: &Path, limits: &Limits) -> Result<(String, Vec<Test>), FileProblem> {
    let problem = |line, message| FileProblem::new(path.to_string_lossy().into(), line, message);
    let text = read_text(path, limits.document_bytes).map_err(|error| problem(None, error.text()))?;
    let tests = script::parse(&text).map_err(|flaw| problem(Some(flaw.line), flaw.message))?;
    Ok((text, tests))
}

/// Fails where the file or the rules cannot be loaded, with each problem's file as a path.
pub fn run_file(site: &Site, path: &Path, options: Options<'_>) -> Result<Vec<Report>, Vec<FileProblem>> {
    let problem = |line, message| vec![FileProblem::new(path.to_string_lossy().into(), line, message)];
    let (text, tests) = read(path, &site.limits).map_err(|problem| vec![problem])?;
    let mut revision = Revision::of(&text);
    let mut reports = Vec::new();
    for test in tests.iter().filter(|test| test.name.to_lowercase().contains(&options.filter.to_lowercase())) {
        let runtime = paused_runtime().map_err(|error| problem(None, format!("cannot start a runtime: {error}")))?;
        let revision = Some(&mut revision).filter(|_| options.updates);
        match runtime.block_on(run(site, path.parent().unwrap_or(path), test, revision)) {
            Ok(report) => reports.push(report),
            Err(Unready::Test(flaw)) => return Err(problem(Some(flaw.line), flaw.message)),
            Err(Unready::Rules(mut problems)) => {
                for problem in &mut problems {
                    // An `init.json` is named from the gateway's folder, and any other file from the rules folder.
                    let path = Some(site.rules.join(&problem.file)).filter(|path| path.exists());
                    path.inspect(|path| problem.file = path.to_string_lossy().into());
                    problem.message = hide_secrets(&problem.message).into_owned();
                }
                return Err(problems);
            }
        }
    }
    if !revision.is_empty() {
        revision.save(path).map_err(|error| problem(None, format!("cannot rewrite it: {error}")))?;
    }
    Ok(reports)
}

fn paused_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()
}

async fn run(
    site: &Site,
    folder: &Path,
    test: &Test,
    mut revision: Option<&mut Revision<'_>>,
) -> Result<Report, Unready> {
    let mut bench = Bench::set_up(site, Rules::OfSite, folder, test).await?;
    let mut flaws = Vec::new();
    let mut is_failed = false;
    for step in &test.steps {
        let outputs = match bench.take_step(step).await {
            Ok(outputs) => outputs,
            Err(flaw) => {
                flaws.push(flaw);
                is_failed = true;
                break;
            }
        };
        let Action::Expect(subject) = &step.action else { continue };
        let lines = compare::describe(outputs, &step.items, !matches!(subject, Subject::Table(_)));
        let diff = compare::diff(&step.items, &lines);
        if !diff.is_empty() {
            flaws.push(Flaw { diff, ..Flaw::new(step.line, "the output (+) is not what was expected (-)") });
            match &mut revision {
                Some(revision) => revision.replace(step, &lines),
                None => is_failed = true,
            }
        }
    }
    let diff: Vec<_> = bench.take_errors().iter().map(|error| format!("+ {}", error.line())).collect();
    if !diff.is_empty() {
        flaws.push(Flaw { diff, ..Flaw::new(test.line, "there were errors; if they are meant, add `expect errors`") });
        is_failed = true;
    }
    bench.take_down().await;
    let outcome = match (is_failed, flaws.is_empty()) {
        (true, _) => Outcome::Failed,
        (false, true) => Outcome::Passed,
        (false, false) => Outcome::Updated,
    };
    Ok(Report { line: test.line, name: test.name.clone(), outcome, flaws })
}
