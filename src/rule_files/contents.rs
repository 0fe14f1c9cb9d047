//! What one rule file declares, with the line of each item.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use brooklet_codec::SchemaFile;
use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Diagnostic, Kind, Location, Step};
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::settings::Limits;
use brooklet_engine::variables::{Filled, Syntax, Written, fill_in};
use brooklet_engine::{Declaration, Origin, RuleDefinition, check_schema_name};
use brooklet_expr::Script;
use brooklet_sql::{self as sql, Insert, Parsed, Statement};
use serde_json::value::RawValue;

use super::FileProblem;
use super::scripts::{is_script, script_of};
use crate::ekuiper::ruleset::{Ruleset, item_text};
use crate::json_habits::habit_at;

type Line = usize;

pub struct Contents {
    pub file: Text,
    /// With its variables filled in.
    pub text: String,
    pub relations: Vec<(Line, Declaration)>,
    pub rules: Vec<(Line, RuleDefinition)>,
    /// The rows that the file puts into keyed tables, with each statement's text.
    pub inserts: Vec<(Line, Insert, sql::Span)>,
    /// What a `.proto` file is, under its name without that ending.
    pub schema: Option<(String, SchemaFile)>,
    /// What a `.js` file is.
    pub script: Option<Arc<Script>>,
    /// The values of its variables, which its problems do not show.
    secrets: KnownSecrets,
}

/// `item` is a part of `text`.
fn span_of(item: &RawValue, text: &str) -> Range<usize> {
    let start = item.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + item.get().len()
}

/// How a rule, or an item of a ruleset, was written.
fn written_item(item: &RawValue, filled: &Filled) -> Option<Arc<Written>> {
    let written = filled.written_at(span_of(item, &filled.text))?;
    Some(serde_json::from_str(&written.text).map_or_else(|_| written.clone(), |content| written.with_text(content)))
}

/// Finds the lines of offsets, quickly where they come in order.
struct Lines<'a> {
    text: &'a str,
    reached: (usize, Line),
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, reached: (0, 1) }
    }

    fn at(&mut self, offset: usize) -> Line {
        let (from, line) = if offset < self.reached.0 { (0, 1) } else { self.reached };
        self.reached = (offset, line + self.text[from..offset].matches('\n').count());
        self.reached.1
    }

    /// `item` is a part of the text.
    fn of(&mut self, item: &RawValue) -> Line {
        self.at(span_of(item, self.text).start)
    }
}

impl Contents {
    pub fn read(
        file: &Text,
        text: &str,
        variable: &dyn Fn(&str) -> Option<String>,
        limits: &Limits,
    ) -> Result<Self, FileProblem> {
        let mut bad_rules = Vec::new();
        let contents = Self::read_past_bad_rules(file, text, variable, limits, &mut bad_rules);
        bad_rules.into_iter().next().map_or(contents, Err)
    }

    /// Leaves out each rule that is not shaped like one, so that the others can still be checked.
    pub fn read_past_bad_rules(
        file: &Text,
        text: &str,
        variable: &dyn Fn(&str) -> Option<String>,
        limits: &Limits,
        bad_rules: &mut Vec<FileProblem>,
    ) -> Result<Self, FileProblem> {
        let (relations, rules, inserts, secrets) = Default::default();
        let mut contents = Self {
            file: file.clone(),
            text: String::new(),
            relations,
            rules,
            inserts,
            schema: None,
            script: None,
            secrets,
        };
        // In JavaScript `${…}` has a meaning of its own, so no variables are filled in.
        if is_script(Path::new(file)) {
            return Ok(Self { script: Some(script_of(file, text)), ..contents });
        }
        if file.to_lowercase().ends_with(".proto") {
            let name = Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
            check_schema_name(&name).map_err(|error| contents.whole_problem(format!("{error}; rename the file")))?;
            let schema = SchemaFile { content: text.to_owned(), version: String::new(), owner: Some(file.clone()) };
            return Ok(Self { schema: Some((name, schema)), ..contents });
        }
        if crate::rule_schema::is_schema(text) {
            return Ok(contents);
        }
        let syntax = Syntax::of(file);
        let filled =
            fill_in(text, syntax, variable).map_err(|(at, error)| contents.problem(Lines::new(text).at(at), error))?;
        filled.values.iter().for_each(|(name, value)| contents.secrets.add_variable(name, value));
        match syntax {
            Syntax::Json => contents.read_json(&filled, limits, bad_rules),
            _ => contents.read_sql(&filled, limits),
        }?;
        contents.text = filled.text;
        contents.refuse_repeats().map(|()| contents)
    }

    pub fn origin(&self) -> Origin {
        Origin::File(self.file.clone())
    }

    pub fn problem(&self, line: Line, message: impl ToString) -> FileProblem {
        let message = self.secrets.remove_from(&message.to_string()).into_owned();
        FileProblem::new(self.file.clone(), Some(line), message)
    }

    /// As [`Contents::problem`], keeping the location.
    pub fn diagnosed(&self, line: Line, diagnostic: Diagnostic) -> FileProblem {
        let problem = self.problem(line, &diagnostic);
        // The excerpt is of the filled text, so it may show a variable's value.
        let location = Box::new(Location { excerpt: None, ..(*diagnostic.location).clone() });
        let message = self.secrets.remove_from(&diagnostic.text()).into_owned();
        FileProblem { cause: Some(Box::new(Diagnostic { message, help: None, location, ..diagnostic })), ..problem }
    }

    /// As [`Contents::diagnosed`], for what is wrong with the query of the view that starts in `line`.
    pub fn about_view(&self, line: Line, mut error: Diagnostic) -> FileProblem {
        if Syntax::of(&self.file) == Syntax::Json {
            return self.diagnosed(line, error);
        }
        error.location.excerpt = None;
        let error = error.located(&self.text);
        self.diagnosed(error.location.excerpt.as_ref().map_or(line, |excerpt| excerpt.line), error)
    }

    fn malformed_json(&self, text: &str, error: &serde_json::Error) -> FileProblem {
        let line = error.line().max(1);
        let line_start: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let offset = line_start + error.column().saturating_sub(1);
        let message = format!("not a rule, a list of rules or a ruleset in JSON{}: {error}", habit_at(text, error));
        // `serde_json` has no way to give its message without the position, which the location holds.
        let position = format!(" at line {} column {}", error.line(), error.column());
        let diagnostic = Diagnostic::at(&(offset..offset), message.trim_end_matches(&position)).with_kind(Kind::Syntax);
        FileProblem { cause: self.diagnosed(line, diagnostic).cause, ..self.problem(line, message) }
    }

    pub fn whole_problem(&self, message: impl ToString) -> FileProblem {
        FileProblem { line: None, ..self.problem(1, message) }
    }

    fn read_sql(&mut self, filled: &Filled, limits: &Limits) -> Result<(), FileProblem> {
        let text = filled.text.as_str();
        let whole_file = Limits { sql_bytes: limits.sql_bytes.max(limits.document_bytes), ..*limits };
        let mut lines = Lines::new(text);
        for Parsed { statement, span } in sql::parse(text, &whole_file)
            .map_err(|error| self.diagnosed(error.location.excerpt.as_ref().map_or(1, |it| it.line), error))?
        {
            let line = lines.at(span.start);
            match statement {
                Statement::Create(create) => {
                    let written = filled.written_at(span.clone());
                    let declaration =
                        Declaration::new(&create, text, span, self.origin()).map(|it| it.written_as(written));
                    self.relations.push((line, declaration.map_err(|error| self.diagnosed(line, error.into()))?));
                }
                Statement::Insert(insert) => self.inserts.push((line, insert, span)),
                Statement::Alter(_) => {
                    return Err(
                        self.problem(line, "a file says what is, so it needs no ALTER; edit the columns in its CREATE")
                    );
                }
                _ => {
                    return Err(
                        self.problem(line, "a .sql file holds CREATE and INSERT only; a rule goes in a .json file")
                    );
                }
            }
        }
        Ok(())
    }

    fn read_json(
        &mut self,
        filled: &Filled,
        limits: &Limits,
        bad_rules: &mut Vec<FileProblem>,
    ) -> Result<(), FileProblem> {
        let text = filled.text.as_str();
        let malformed = |error| self.malformed_json(text, &error);
        let mut lines = Lines::new(text);
        let whole = serde_json::from_str::<&RawValue>(text).map_err(malformed)?;
        // Each rule has its path in the file, and the id that a ruleset gives it.
        let rules: Vec<(Vec<Step>, Option<String>, &RawValue)> = if whole.get().starts_with('[') {
            serde_json::from_str::<Vec<_>>(text)
                .map_err(malformed)?
                .into_iter()
                .enumerate()
                .map(|(index, rule)| (vec![Step::Index(index)], None, rule))
                .collect()
        } else {
            match serde_json::from_str(text).map_err(malformed)? {
                Ruleset { streams: None, tables: None, dictionaries: None, rules: None } => {
                    vec![(Vec::new(), None, whole)]
                }
                Ruleset { streams, tables, dictionaries, rules } => {
                    let sections = [("streams", streams), ("tables", tables), ("dictionaries", dictionaries)];
                    let items = sections
                        .into_iter()
                        .flat_map(|(section, items)| items.into_iter().flatten().map(move |item| (section, item)));
                    for (section, (name, item)) in items {
                        let line = lines.of(item);
                        let parsed = Declaration::parse(&item_text(item), &name, self.origin(), limits);
                        let parsed = parsed.map(|it| it.written_as(written_item(item, filled)));
                        let path = [Step::member(section), Step::member(&name)];
                        let parsed =
                            parsed.map_err(|error| self.diagnosed(line, Diagnostic::from(error).under(path)))?;
                        self.relations.push((line, parsed));
                    }
                    rules
                        .into_iter()
                        .flatten()
                        .map(|(id, rule)| (vec![Step::member("rules"), Step::member(&id)], Some(id), rule))
                        .collect()
                }
            }
        };
        for (path, id, item) in rules {
            let line = lines.of(item);
            let parsed = RuleDefinition::parse(&item_text(item), id.as_deref());
            match parsed {
                Ok(rule) => self.rules.push((line, rule.written_as(written_item(item, filled)))),
                Err(error) => bad_rules.push(self.diagnosed(line, Diagnostic::from(error).under(path))),
            }
        }
        Ok(())
    }

    fn refuse_repeats(&self) -> Result<(), FileProblem> {
        let relations = self.relations.iter().map(|(line, it)| (line, ("stream or table", it.relation.name.as_str())));
        let rules = self.rules.iter().map(|(line, it)| (line, ("rule", it.id.as_str())));
        let mut seen = HashSet::new();
        relations.chain(rules).find(|(_, name)| !seen.insert(*name)).map_or(Ok(()), |(line, (kind, name))| {
            Err(self.problem(*line, format!("the {kind} `{name}` is declared twice; rename or remove one")))
        })
    }
}
