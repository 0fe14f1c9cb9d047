//! What becomes of each item. An engine with no outside is given them all, and says.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use brooklet_core::diagnostic::{Diagnostic, Kind};
use brooklet_core::secrets::{HIDDEN, hide_secrets};
use brooklet_core::settings::Limits;
use brooklet_engine::{ConfKind, Declaration, Engine, EngineError, unsupported};
use serde::Serialize;

use super::{differences, files};
use crate::cli::Failure;
use crate::cli::default_broker::USUAL_ADDRESS;
use crate::ekuiper::bundle::{self, DataBundle, ImportError, ImportScope, Part};
use crate::offline::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    #[serde(rename = "unchanged")]
    Unchanged,
    #[serde(rename = "differs")]
    Differs,
    #[serde(rename = "not supported")]
    Unsupported,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub reasons: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub rules: BTreeMap<String, Finding>,
    /// Whatever else is left behind, by its part of the bundle and its name.
    pub unsupported: BTreeMap<&'static str, BTreeMap<String, String>>,
    pub notes: Vec<String>,
    pub files: Vec<String>,
}

impl Report {
    pub fn is_supported(&self, part: Part, name: &str) -> bool {
        match part {
            Part::Rules => self.rules.get(name).is_some_and(|it| it.verdict != Verdict::Unsupported),
            _ => !self.unsupported.get(part.name()).is_some_and(|items| items.contains_key(name)),
        }
    }

    pub fn note_stopped(&mut self, bundle: &DataBundle) {
        let is_stopped = |text| *differences::member(&files::parsed(text), "triggered") == false;
        let rules = bundle.items().filter(|&(part, id, _)| part == Part::Rules && self.is_supported(part, id));
        let ids: Vec<_> = rules.filter(|&(.., text)| is_stopped(text)).map(|(_, id, _)| id).collect();
        if !ids.is_empty() {
            self.notes.push(format!(
                "These rules stay stopped until `\"triggered\": false` is taken out of their files: {}. An export in \
                 YAML also says that of a running rule that was created without `triggered`.",
                ids.join(", ")
            ));
        }
    }

    fn refuse(&mut self, part: Part, name: &str, reason: &str) {
        self.unsupported.entry(part.name()).or_default().insert(name.to_owned(), hide_secrets(reason).into());
    }

    /// The real cause, where a rule fails for want of something that was left behind.
    fn explain(&self, bundle: &DataBundle, error: &Diagnostic) -> String {
        let is_named = |name: &str| matches!(&error.kind, Kind::Missing(missing) | Kind::UnknownFunction(missing) if missing.eq_ignore_ascii_case(name));
        let mut missing = self.unsupported.values().flatten().filter(|(name, _)| is_named(name));
        let has_extensions = bundle.items().any(|(part, ..)| part.lack().is_some() && part != Part::Uploads);
        match missing.next() {
            Some((name, reason)) => format!("it needs `{name}`: {reason}"),
            None if has_extensions && matches!(error.kind, Kind::UnknownFunction(_)) => {
                format!("{error}\nIf that is a plugin's or a service's: {}", unsupported::PLUGINS)
            }
            None => hide_secrets(&error.to_string()).into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indented = |reason: &str| reason.replace('\n', "\n      ");
        let words =
            [(Verdict::Unchanged, "unchanged"), (Verdict::Differs, "differs"), (Verdict::Unsupported, "not supported")];
        let with = |verdict| self.rules.iter().filter(move |(_, it)| it.verdict == verdict);
        for (verdict, word) in words {
            for (id, finding) in with(verdict) {
                writeln!(f, "rule {id}: {word}")?;
                finding.reasons.iter().try_for_each(|reason| writeln!(f, "    - {}", indented(reason)))?;
            }
        }
        for (part, items) in &self.unsupported {
            for (name, reason) in items {
                writeln!(f, "{name} in {part}: not supported\n    - {}", indented(reason))?;
            }
        }
        let [same, other, lost] = words.map(|(verdict, _)| with(verdict).count());
        write!(f, "\nRules: {same} unchanged, {other} with differences, {lost} not supported.")?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// The streams and tables of a bundle, parsed.
pub fn relations(bundle: &DataBundle) -> impl Iterator<Item = (Part, &str, Result<Declaration, EngineError>)> {
    let parse =
        |(part, name, text)| (part, name, Declaration::parse(text, name, Default::default(), &Limits::default()));
    bundle.items().filter(|(part, ..)| part.is_relation()).map(parse)
}

/// Imports as much as can be. An item that fails may take others with it, in the next round.
async fn take_in(engine: &Engine, bundle: &DataBundle, report: &mut Report) -> Result<(), Failure> {
    loop {
        let mut sound = DataBundle::default();
        let is_wanted = |part, name| ![Part::Rules, Part::Uploads].contains(&part) && report.is_supported(part, name);
        for (part, name, text) in bundle.items().filter(|&(part, name, _)| is_wanted(part, name)) {
            sound.insert(part, name, text.replace(HIDDEN, "unknown"));
        }
        match bundle::import_bundle(engine, sound, ImportScope::Partial, || true).await {
            Err(ImportError::Items(failures)) => {
                failures.items().for_each(|(part, name, why)| report.refuse(part, name, why))
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// The gateway that the files describe.
fn usual_site(out: &Path, file_roots: &[PathBuf]) -> Site {
    Site {
        rules: out.join("rules"),
        data: out.join("data"),
        file_roots: file_roots.to_vec(),
        limits: Limits::default(),
        zone: jiff::tz::TimeZone::UTC,
        broker: USUAL_ADDRESS.to_string(),
        has_own_broker: false,
        presets: Default::default(),
        variables: Default::default(),
    }
}

pub async fn judge(bundle: &DataBundle, out: &Path, file_roots: &[PathBuf]) -> Result<Report, Failure> {
    let engine = usual_site(out, file_roots).engine_for_checking().await?;
    let mut report = Report::default();
    for (part, name, text) in bundle.items() {
        match part {
            Part::Config(ConfKind::Sinks) => {
                report.refuse(
                    part,
                    name,
                    "it only fills in the forms of eKuiper's manager; each action has its own copy",
                );
            }
            Part::Schemas if files::parsed(text)["content"].as_str().is_none_or(str::is_empty) => {
                report.refuse(part, name, "the export lacks its text; migrate from the running eKuiper, which has it");
            }
            Part::Uploads if files::upload(name, text).is_none() => report.refuse(part, name, unsupported::UPLOADS),
            _ => {}
        }
    }
    take_in(&engine, bundle, &mut report).await?;
    let declared: Vec<_> = relations(bundle).filter_map(|(.., it)| it.ok()).collect();
    for (_, id, text) in bundle.items().filter(|(part, ..)| *part == Part::Rules) {
        let finding = match engine.put_rule(id, &text.replace(HIDDEN, "unknown")).await {
            Ok(accepted) => {
                let read = declared.iter().map(|it| &*it.relation).filter(|it| accepted.sources.contains(&it.name));
                let mut reasons = differences::of_rule(&serde_json::from_str(text)?, &Vec::from_iter(read));
                reasons.extend(accepted.warnings.iter().map(|warning| hide_secrets(warning).into_owned()));
                Finding { verdict: if reasons.is_empty() { Verdict::Unchanged } else { Verdict::Differs }, reasons }
            }
            Err(error) => {
                Finding { verdict: Verdict::Unsupported, reasons: vec![report.explain(bundle, &error.into())] }
            }
        };
        report.rules.insert(id.to_owned(), finding);
    }
    Ok(report)
}
