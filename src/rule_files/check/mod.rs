//! Finds all that is wrong with the rule files, where a load stops at each file's first error.
//!
//! Invariant: every definition is judged by the code that a server uses, and one fault is reported
//! once, not again by each rule that depends on it.

mod fragment;
mod location;

use std::path::Path;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Diagnostic, Excerpt, Kind, Severity};
use brooklet_core::settings::Limits;
use brooklet_engine::variables::{Syntax, fill_in};
use brooklet_engine::{
    Controller, Declaration, Draft, INIT_FILE, OnConflict, Planner, Result, RuleDefinition, prepare,
};
use brooklet_plan::{Catalog, RelationKind};
use brooklet_sql::{self as sql, Statement};
use serde::Serialize;

use self::location::{File, Item};
use super::contents::Contents;
use super::listing::Listing;
use super::sync::seeds;
use super::text::read_text;
use super::{FileProblem, RuleFolder, scripts};

/// Finding a place takes a pass over the file, so later diagnostics have only a line.
const MAX_CARETS: usize = 500;

/// A diagnostic at its place in a file.
#[derive(Debug, Serialize)]
pub struct FileDiagnostic {
    pub severity: Severity,
    pub file: Text,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub message: String,
    #[serde(serialize_with = "line_and_caret")]
    pub excerpt: Option<Excerpt>,
}

/// What a check has looked at and found.
#[derive(Default, Serialize)]
pub struct Checked {
    pub files: usize,
    pub rules: usize,
    /// Streams, tables, links and dictionaries.
    pub definitions: usize,
    #[serde(rename = "remarks")]
    pub diagnostics: Vec<FileDiagnostic>,
}

impl FileDiagnostic {
    pub fn error(FileProblem { file, line, message, .. }: FileProblem) -> Self {
        Self { severity: Severity::Error, file, line, column: None, message, excerpt: None }
    }

    /// `file:line:column: error: message`, which editors and CI systems read.
    pub fn headline(&self) -> String {
        let location: String = self.line.iter().chain(&self.column).map(|number| format!(":{number}")).collect();
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        format!("{}{location}: {severity}: {}", self.file, self.message)
    }
}

fn line_and_caret<S: serde::Serializer>(excerpt: &Option<Excerpt>, serializer: S) -> Result<S::Ok, S::Error> {
    excerpt.as_ref().map(Excerpt::to_string).serialize(serializer)
}

/// A problem whose place in its file is still to be found.
struct Note {
    severity: Severity,
    problem: FileProblem,
    item: Item,
}

impl Note {
    /// Without its `file`, it keeps the line on which its item starts.
    fn placed(self, file: Option<&File>) -> FileDiagnostic {
        let Self { severity, mut problem, item } = self;
        let cause = problem.cause.take().map_or_else(|| Diagnostic::new(&problem.message), |cause| *cause);
        let excerpt = file.zip(problem.line).map(|(file, line)| file.excerpt(&item, line, &cause.location));
        FileDiagnostic {
            severity,
            file: problem.file,
            line: excerpt.as_ref().map(|excerpt| excerpt.line).or(problem.line),
            column: excerpt.as_ref().map(|excerpt| excerpt.column),
            message: match item {
                Item::Rule(id) => format!("rule `{id}`: {}", cause.text()),
                _ => cause.text(),
            },
            excerpt,
        }
    }
}

fn item_of(declaration: &Declaration) -> Item {
    Item::Relation { name: declaration.relation.name.clone(), statement: declaration.sql.clone() }
}

#[derive(Default)]
struct Checking {
    notes: Vec<Note>,
    /// What could not be declared: names, and the texts of whole files.
    failed: Vec<String>,
    failed_scripts: Vec<Text>,
    unread_rules: usize,
}

impl RuleFolder {
    /// For an empty engine that is never started. Files are named by their paths.
    pub async fn check(&self) -> Result<Checked> {
        let planner = self.engine.planner();
        let limits = *self.engine.limits();
        let mut checking = Checking::default();
        let Listing { files: mut paths, unreadable, .. } = Listing::of(&self.path);
        for (folder, error) in unreadable.into_iter().filter(|(folder, _)| folder.exists()) {
            checking.fail_file(&folder, format!("the folder cannot be listed: {error}"));
        }
        let homes = [Some(&planner.settings().data), planner.presets().folder.as_ref(), Some(&self.path)];
        let inits: Vec<_> = homes.into_iter().flatten().map(|it| it.join(INIT_FILE)).filter(|it| it.exists()).collect();
        inits.iter().for_each(|init| paths.extend((!paths.contains(init)).then(|| init.clone())));

        let variables = self.variables();
        let mut files = Vec::new();
        let mut good = Vec::new();
        for path in &paths {
            let name = Text::from(path.to_string_lossy());
            let is_init = inits.contains(path);
            let saved = match read_text(path, limits.document_bytes) {
                Ok(saved) => saved,
                Err(error) => {
                    checking.fail_file(path, error.text());
                    continue;
                }
            };
            // eKuiper has no variables, so there this is a dollar sign and a template.
            let text = if is_init { saved.replace("${{", "$${{") } else { saved.clone() };
            let variable = |name: &str| variables.get(name);
            let syntax = Syntax::of(&name);
            let mut bad_rules = Vec::new();
            match Contents::read_past_bad_rules(&name, &text, &variable, &limits, &mut bad_rules) {
                Ok(contents) => good.push(contents),
                Err(problem) => {
                    checking.failed.push(saved.clone());
                    checking.add(Severity::Error, problem, Item::File);
                }
            }
            checking.unread_rules += bad_rules.len();
            bad_rules.into_iter().for_each(|problem| checking.add(Severity::Error, problem, Item::File));
            let filled = match scripts::is_script(path) {
                true => Ok(text),
                false => fill_in(&text, syntax, &variable).map(|it| it.text).map_err(|(offset, _)| offset),
            };
            files.push(File { name, syntax, saved, filled });
        }
        let rules = good.iter().map(|file| file.rules.len()).sum::<usize>() + checking.unread_rules;
        let definitions = good.iter().map(|file| file.relations.len()).sum();
        let judged = self.engine.in_transaction(move |controller| {
            Box::pin(async move {
                checking.declare(controller, &good).await?;
                checking.add_rules(controller, &good).await?;
                checking.review_streams(controller.planner(), &good);
                Ok(checking.notes)
            })
        });
        let mut diagnostics = Vec::new();
        for note in judged.await? {
            let file =
                files.iter().find(|file| file.name == note.problem.file).filter(|_| diagnostics.len() < MAX_CARETS);
            diagnostics.push(note.placed(file));
        }
        Ok(Checked { files: paths.len(), rules, definitions, diagnostics })
    }
}

impl Checking {
    fn add(&mut self, severity: Severity, problem: FileProblem, item: Item) {
        let is_about_it = |it: &Note| it.item == item && it.problem.message == problem.message;
        if !(matches!(item, Item::Relation { .. }) && self.notes.iter().any(is_about_it)) {
            self.notes.push(Note { severity, problem, item });
        }
    }

    fn fail_file(&mut self, path: &Path, message: String) {
        self.add(Severity::Error, FileProblem::new(path.to_string_lossy().into(), None, message), Item::File);
    }

    async fn declare(&mut self, controller: &mut Controller, files: &[Contents]) -> Result<()> {
        let mut all: Vec<_> = files.iter().flat_map(|file| file.relations.iter().map(move |it| (file, it))).collect();
        // Dictionaries may name tables, and links name both.
        all.compact_sort_by_key(|(_, (_, new))| (new.relation.link.is_some(), new.relation.is_remote()));
        let planner = controller.planner().clone();
        let mut draft = controller.draft();
        let (mut owners, mut schemas): (Vec<_>, Vec<_>) =
            files.iter().filter_map(|it| Some((it, it.schema.clone()?))).unzip();
        while let Err((index, error)) = draft.put_schemas(&schemas, OnConflict::Replace) {
            self.failed.push(schemas.remove(index).0);
            self.add(Severity::Error, owners.remove(index).whole_problem(error), Item::File);
        }
        for (file, script) in files.iter().filter_map(|file| Some((file, file.script.clone()?))) {
            if let Err(problem) = scripts::put(&mut draft, file, script.clone()) {
                self.failed_scripts.push(script.id.clone());
                self.add(Severity::Error, problem, Item::File);
            }
        }
        for (file, (line, new)) in &all {
            if let Err(error) = draft.put_relation(new.clone(), OnConflict::Replace) {
                self.failed.push(new.relation.name.to_string());
                self.add(Severity::Error, file.diagnosed(*line, error.into()), item_of(new));
            }
        }
        self.check_views(&mut draft, &all);
        let mut rows = Vec::new();
        for file in files {
            let is_orphan = |(_, insert, _): &(_, sql::Insert, _)| self.is_lost(&insert.table.text, &draft);
            match seeds(file, &draft) {
                Ok(seeds) => rows.extend(seeds),
                Err(_) if file.inserts.iter().any(is_orphan) => {}
                Err(problem) => self.add(Severity::Error, problem, Item::File),
            }
        }
        let changes = draft.finish();
        controller.install(changes).await?;
        for seed in rows {
            if let Err(error) = controller.catalog().keyed_table(&seed.table)?.insert_all(&seed.rows) {
                self.add(Severity::Error, FileProblem { message: error.to_string(), ..seed.location }, Item::File);
            }
        }
        for (file, (line, new)) in all {
            let name = &new.relation.name;
            for note in new.relation.notes.iter().cloned().chain(planner.dictionary_warnings(name)) {
                self.add(Severity::Warning, file.diagnosed(*line, note.in_relation(name)), item_of(new));
            }
        }
        Ok(())
    }

    /// Takes each view that cannot be read out of the draft, so that what reads it is not blamed too.
    fn check_views(&mut self, draft: &mut Draft, all: &[(&Contents, &(usize, Declaration))]) {
        let reads_of = |view: &Declaration| -> Vec<Text> {
            let sources = view.relation.view.iter().flat_map(|body| body.select.outside_sources());
            sources.map(|read| read.source.name.text.clone()).collect()
        };
        let mut broken = Vec::new();
        for &(file, (line, view)) in all {
            broken.extend(draft.check_view(&view.relation.name).err().map(|error| (file, *line, view, error)));
        }
        let names: Vec<_> = broken.iter().map(|(_, _, view, _)| view.relation.name.clone()).collect();
        let reads_broken = |view: &Declaration| reads_of(view).iter().any(|name| names.contains(name));
        // Views that read each other in a circle have no cause but that.
        let has_own_cause = broken.iter().any(|(_, _, view, _)| !reads_broken(view));
        for (file, line, view, error) in &broken {
            let is_follower = has_own_cause && reads_broken(view);
            if !is_follower && !reads_of(view).iter().any(|name| self.is_lost(name, &*draft)) {
                self.add(Severity::Error, file.about_view(*line, error.clone()), item_of(view));
            }
        }
        for (_, _, view, _) in broken {
            _ = draft.drop_relation(&view.relation.name, sql::Object::View, &view.origin);
            self.failed.push(view.relation.name.to_string());
        }
    }

    async fn add_rules(&mut self, controller: &mut Controller, files: &[Contents]) -> Result<()> {
        let planner = controller.planner().clone();
        let mut draft = controller.draft();
        let mut accepted = Vec::new();
        let mut is_whole = self.failed.is_empty() && self.unread_rules == 0;
        for (file, (line, rule)) in files.iter().flat_map(|file| file.rules.iter().map(move |it| (file, it))) {
            match draft.put_rule(rule.clone(), file.origin(), OnConflict::Replace) {
                Ok(new) => {
                    let dependencies = new.dependencies.clone();
                    let warnings =
                        if new.warnings.is_empty() { Vec::new() } else { diagnostics_of(&planner, rule, &draft) };
                    accepted.push((file, *line, rule, dependencies, warnings));
                }
                Err(error) => {
                    is_whole = false;
                    if sources_of(rule, &planner.settings().limits).iter().any(|name| self.is_lost(name, &draft)) {
                        continue;
                    }
                    // A server stops at `error`. Where that is a property which cannot be honoured, the others are known too.
                    let error = Diagnostic::from(error);
                    if let Kind::UnknownFunction(name) = &error.kind
                        && self.failed_scripts.iter().any(|id| id.eq_ignore_ascii_case(name))
                    {
                        continue;
                    }
                    let all = diagnostics_of(&planner, rule, &draft);
                    for diagnostic in if all.contains(&error) { all } else { vec![error] } {
                        self.add_about_rule(files, file.diagnosed(*line, diagnostic), &rule.id);
                    }
                }
            }
        }
        let changes = draft.finish();
        controller.install(changes).await?;
        let written = controller.planner().written();
        for (file, line, rule, dependencies, mut warnings) in accepted {
            // Otherwise the writer may be among the rules that failed.
            if is_whole {
                warnings.extend(controller.planner().unwritten(&dependencies, &written));
            }
            for warning in warnings {
                self.add_about_rule(files, file.diagnosed(line, warning), &rule.id);
            }
        }
        Ok(())
    }

    /// Warns of what a stream would get its rules refused for, since those may have been made through REST.
    fn review_streams(&mut self, planner: &Planner, files: &[Contents]) {
        for file in files {
            for (line, declaration) in &file.relations {
                let name = &declaration.relation.name;
                let Some(relation) = planner.relation(name).filter(|it| it.kind != RelationKind::LookupTable) else {
                    continue;
                };
                let review = planner.review_relation(&relation, planner).unwrap_or_default();
                for refusal in review.refusals {
                    let problem = file.diagnosed(*line, refusal.diagnostic.in_relation(name));
                    self.add(Severity::Warning, problem, item_of(declaration));
                }
            }
        }
    }

    /// What a rule finds wrong with a stream is put at the stream, where it must be mended.
    fn add_about_rule(&mut self, files: &[Contents], problem: FileProblem, id: &str) {
        let severity = problem.cause.as_ref().map_or(Severity::Error, |cause| cause.severity);
        let stream = problem.cause.as_ref().and_then(|cause| cause.location.relation.clone());
        let mut relations = files.iter().flat_map(|file| file.relations.iter().map(move |it| (file, it)));
        let declared = stream.and_then(|name| relations.find(|(_, (_, it))| it.relation.name == name));
        match (declared, &problem.cause) {
            (Some((file, (line, declaration))), Some(cause)) => {
                self.add(severity, file.diagnosed(*line, Diagnostic::clone(cause)), item_of(declaration));
            }
            _ => self.add(severity, problem, Item::Rule(id.into())),
        }
    }

    /// Whether `name` is probably missing only because of an error that has been reported.
    fn is_lost(&self, name: &str, catalog: &dyn Catalog) -> bool {
        catalog.relation(name).is_none() && self.failed.iter().any(|text| fragment::find_word(text, name).is_some())
    }
}

/// The warnings and refusals of a rule that can be prepared.
fn diagnostics_of(planner: &Planner, rule: &RuleDefinition, catalog: &dyn Catalog) -> Vec<Diagnostic> {
    prepare(planner, rule, catalog).map(|prepared| prepared.diagnostics).unwrap_or_default()
}

fn sources_of(rule: &RuleDefinition, limits: &Limits) -> Vec<Text> {
    let statements = rule.body().ok().and_then(|body| sql::parse(&body.sql, limits).ok());
    match statements.as_deref() {
        Some([sql::Parsed { statement: Statement::Select(select), .. }]) => {
            select.outside_sources().iter().map(|read| read.source.name.text.clone()).collect()
        }
        _ => Vec::new(),
    }
}
