//! `brooklet check`.

use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use brooklet_core::data::counted;
use brooklet_core::diagnostic::Severity;

use super::Failure;
use super::output::{self};
use super::site::SiteArguments;
use crate::offline::check::check;
use crate::rule_files::{Checked, FileDiagnostic};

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
    checked.diagnostics.iter().try_for_each(|diagnostic| output::line(format!("{}\n", render(diagnostic))))?;
    let rules = counted(checked.rules, "rule");
    let definitions = counted(checked.definitions, "definition");
    let errors = counted(errors, "error");
    let warnings = counted(warnings, "warning");
    output::line(format!("{rules} and {definitions} in {}: {errors}, {warnings}", counted(checked.files, "file")))
}

/// The headline, and under it the line of the file with the place marked.
fn render(diagnostic: &FileDiagnostic) -> String {
    /// An excerpt has been cut already, and fits in this even if all its characters are wide.
    const WIDTH: usize = 300;
    let headline = diagnostic.headline();
    let Some(excerpt) = &diagnostic.excerpt else { return headline };
    let level = if diagnostic.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let mark = AnnotationKind::Primary.span(excerpt.span.clone());
    let snippet = Snippet::source(excerpt.text.as_str()).line_start(excerpt.line).annotation(mark);
    let snippet = Renderer::plain().term_width(WIDTH).render(&[Group::with_level(level).element(snippet)]);
    format!("{headline}\n{snippet}")
}

#[cfg(test)]
mod tests {
    use brooklet_core::diagnostic::Excerpt;
    use expect_test::expect;

    use super::*;

    fn rendered(source: &str, span: std::ops::Range<usize>) -> String {
        let excerpt = Excerpt::at(source, span);
        render(&FileDiagnostic {
            severity: Severity::Error,
            file: "a.sql".into(),
            line: Some(excerpt.line),
            column: Some(excerpt.column),
            message: "it is wrong".to_owned(),
            excerpt: Some(excerpt),
        })
    }

    #[test]
    fn the_mark_is_under_its_place_after_wide_characters() {
        let source = "\nSELECT '冷库温度', rond(x)";
        let start = source.find("rond").unwrap();
        expect![[r#"
            a.sql:2:16: error: it is wrong
              |
            2 | SELECT '冷库温度', rond(x)
              |                    ^^^^"#]]
        .assert_eq(&rendered(source, start..start + 4));
    }

    #[test]
    fn the_end_of_a_text_can_be_marked() {
        for source in ["", "\n", "SELECT", "温度"] {
            assert!(rendered(source, source.len()..source.len()).contains('^'), "{source:?}");
        }
    }
}
