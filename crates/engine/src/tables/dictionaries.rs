//! The open dictionaries, with eKuiper's lookup tables whose rows are in other systems.
//!
//! Invariant: after every change, each is open as its definition, its properties and its local
//! tables now say, or else holds the reason why it cannot be. So none keeps the engine from starting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Row, RowError, Text, Value};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_plan::{Query, Relation};
use brooklet_sql::Object;
use brooklet_table::dictionary::{Dictionary, Report};
use brooklet_table::{Fetch, Lookup, Matches};
use parking_lot::RwLock;

use crate::catalog::Declaration;
use crate::error::{EngineError, Result};
use crate::planner::{Planner, tables_of};

/// The open dictionaries, by name.
#[derive(Default)]
pub struct Dictionaries(RwLock<BTreeMap<Text, Arc<Opened>>>);

struct Opened {
    relation: Arc<Relation>,
    /// Differs whenever the dictionary must be opened again.
    fingerprint: String,
    dictionary: Result<Dictionary, Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Dictionaries {
    /// Opens what the catalog now declares. Returns those that could not change under the rules that use them.
    pub(super) fn refresh(&self, planner: &Arc<Planner>) -> Vec<Text> {
        let catalog = planner.catalog();
        let declarations = catalog.relations().map(|declared| &declared.declaration);
        let mut before = self.0.read().clone();
        let mut after = BTreeMap::new();
        let mut interrupted = Vec::new();
        for declaration in declarations.filter(|it| it.relation.is_remote()) {
            let name = &declaration.relation.name;
            let fingerprint = fingerprint(planner, declaration);
            let opened = match before.remove(name) {
                Some(old) if old.fingerprint == fingerprint && old.dictionary.is_ok() => old,
                old => {
                    let (opened, is_continuous) =
                        open(planner, declaration.relation.clone(), fingerprint, old.as_deref());
                    if old.is_some_and(|old| !is_continuous && (old.dictionary.is_ok() || opened.dictionary.is_ok())) {
                        interrupted.push(name.clone());
                    }
                    Arc::new(opened)
                }
            };
            after.insert(name.clone(), opened);
        }
        *self.0.write() = after;
        interrupted.extend(before.into_keys());
        interrupted
    }

    /// `None` where `name` is not a dictionary or a remote lookup table.
    pub fn get(&self, name: &str) -> Option<Result<Dictionary, Diagnostic>> {
        let opened = self.0.read().get(name)?.dictionary.clone();
        Some(opened.map_err(|reason| Diagnostic::new(format!("`{name}` cannot be opened: {reason}"))))
    }

    pub fn warnings(&self, name: &str) -> Vec<Diagnostic> {
        self.0.read().get(name).map(|opened| opened.warnings.clone()).unwrap_or_default()
    }

    /// Refuses a join that `relation` cannot serve, if it is a dictionary that is open already.
    pub fn check_join(&self, relation: &Arc<Relation>, columns: &[Text]) -> Result<(), Diagnostic> {
        let opened = self.0.read().get(&relation.name).filter(|it| it.relation == *relation).cloned();
        let dictionary = opened.and_then(|opened| opened.dictionary.clone().ok());
        dictionary.map_or(Ok(()), |it| it.lookup(columns).map(drop).map_err(Diagnostic::new))
    }

    /// A dictionary that holds on to a table, if any does.
    pub fn user_of(&self, table: &str) -> Option<Text> {
        let all = self.0.read();
        all.iter().find(|(_, it)| tables_of(&it.relation).iter().any(|name| name == table)).map(|it| it.0.clone())
    }

    /// A row of metrics for each dictionary and remote lookup table, by name.
    pub fn metrics(&self) -> Vec<Row> {
        self.0.read().values().map(|opened| metrics_snapshot(opened)).collect()
    }

    /// Reloads one, or all. One that fails keeps its rows, and does not keep the others from reloading.
    pub async fn reload(&self, name: Option<&str>) -> Result<String> {
        let known: Vec<_> = self.0.read().keys().map(Text::to_string).collect();
        let names = name.map_or_else(|| known.clone(), |name| vec![name.to_owned()]);
        let mut failures = Vec::new();
        for name in &names {
            match self.get(name) {
                None => return Err(EngineError::not_found(Object::Dictionary.title(), name, &known)),
                Some(Ok(dictionary)) => failures.extend(dictionary.reload().await.err().map(|it| it.to_string())),
                Some(Err(reason)) => failures.push(reason.to_string()),
            }
        }
        match (failures.is_empty(), name) {
            (false, _) => Err(EngineError::statement(failures.join("; "))),
            (true, Some(name)) => Ok(format!("Dictionary {name} is reloaded.")),
            (true, None) => Ok("Every dictionary is reloaded.".to_owned()),
        }
    }
}

fn fingerprint(planner: &Planner, Declaration { relation, sql, .. }: &Declaration) -> String {
    let tables: Vec<_> = tables_of(relation).iter().map(|name| planner.catalog().declared(name, None).ok()).collect();
    let tables =
        tables.iter().flatten().map(|it| (&it.declaration.sql, it.table.as_ref().map(|it| Arc::as_ptr(&it.1))));
    format!("{sql} {:?} {:?} {:?}", Vec::from_iter(tables), planner.source_props(relation), planner.zone())
}

/// Also returns whether the rules that read `old` now read this.
fn open(planner: &Arc<Planner>, relation: Arc<Relation>, fingerprint: String, old: Option<&Opened>) -> (Opened, bool) {
    let checked = planner.check_remote(&relation, &*planner.catalog());
    let warnings: Vec<_> =
        checked.iter().flat_map(|it| it.review.diagnostics()).cloned().map(Diagnostic::into_warning).collect();
    let config = checked.and_then(|checked| planner.configure(&relation, checked));
    let is_alike =
        |old: &&Opened| (&old.relation.schema, &old.relation.options.key) == (&relation.schema, &relation.options.key);
    let kept = old.filter(is_alike).and_then(|old| old.dictionary.clone().ok());
    let kept = kept.filter(|kept| config.as_ref().is_ok_and(|config| kept.replace(config.clone()).is_ok()));
    let is_continuous = kept.is_some();
    let dictionary = kept.map_or_else(|| Dictionary::new(config?).map_err(Diagnostic::new), Ok);
    let dictionary = dictionary.map_err(|reason| Diagnostic::new(planner.secrets().redact(&reason.to_string())));
    // A test or a check jumps through time, and reads each file once.
    if let Ok(dictionary) = &dictionary
        && !planner.is_sandboxed()
    {
        dictionary.follow_source();
    }
    for problem in warnings.iter().chain(dictionary.as_ref().err()).map(Diagnostic::to_string) {
        tracing::warn!("in `{}`, {}", relation.name, problem.escape_debug());
    }
    (Opened { relation, fingerprint, dictionary, warnings }, is_continuous)
}

/// Sees a fetch to its end for a statement, which unlike a rule does not wait out an outage. Blocking.
pub fn finish_fetch(Fetch { answers, mut outage, .. }: Fetch) -> Result<Option<Box<dyn Lookup>>, RowError> {
    // Read before the fetch starts, since that may fail at its first poll.
    let was_down = outage.borrow().is_some();
    let fails_again = async {
        // An old failure says nothing of now, so the source gets the time for another try.
        if was_down {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        outage.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone())
    };
    tokio::runtime::Handle::current().block_on(async {
        tokio::select! {
            biased;
            answers = answers => Ok(answers),
            Some(reason) = fails_again => Err(reason),
        }
    })
}

/// The rows of a dictionary that `query` needs: one key's if it names a key, or else all. Blocking.
pub fn rows_for(query: &Query, dictionary: &Dictionary) -> Result<Vec<Row>, RowError> {
    let value_of = |column: &Text| query.equalities().iter().find(|(name, _)| name == column).cloned();
    let key = match query.table.dictionary {
        Some(_) => query.table.options.key.iter().map(value_of).collect::<Option<Vec<_>>>().unwrap_or_default(),
        None => query.equalities().to_vec(),
    };
    let (columns, key): (Vec<Text>, Vec<Value>) = key.into_iter().collect_map().into_iter().unzip();
    let Some(lookup) = (!key.is_empty()).then(|| dictionary.lookup(&columns).ok()).flatten() else {
        return tokio::runtime::Handle::current().block_on(dictionary.rows());
    };
    let mut reply = Ok(Vec::new());
    let mut answer = |matches: Matches<'_>| match matches {
        Matches::Found(rows) => reply = Ok(rows.iter().map(|row| row.to_row()).collect()),
        Matches::Failed(error) => reply = Err(error.clone()),
        Matches::Absent => {}
    };
    let mut pinned = None;
    while let Some(fetch) = pinned.as_deref().unwrap_or(&*lookup).probe_or_fetch(&key, &mut answer) {
        pinned = finish_fetch(fetch)?;
    }
    reply
}

fn metrics_snapshot(Opened { relation, dictionary, .. }: &Opened) -> Row {
    let Report { hits, misses, queries, failures, query_time, longest_query, last_success, outage, held } =
        dictionary.as_ref().map(Dictionary::report).unwrap_or_default();
    let (status, error) = match (dictionary, outage) {
        (Err(reason), _) => ("broken", Some(reason.to_string())),
        (_, Some(outage)) => ("down", Some(outage.to_string())),
        _ => (if last_success.is_some() { "up" } else { "untried" }, None),
    };
    let spec = relation.dictionary.as_deref();
    let millis = |time: Duration| Value::Float(time.as_micros() as f64 / 1000.0);
    Row::from_pairs([
        ("name", relation.name.clone().into()),
        ("source", spec.map_or(&relation.options.source_type, |spec| &spec.source_kind).clone().into()),
        ("layout", spec.map(|spec| spec.layout_name.clone()).into()),
        ("status", status.into()),
        ("held", Value::unsigned(held as u64)),
        ("hits", Value::unsigned(hits)),
        ("misses", Value::unsigned(misses)),
        ("queries", Value::unsigned(queries)),
        ("failures", Value::unsigned(failures)),
        ("mean_query_ms", millis(query_time.div_f64(queries.max(1) as f64))),
        ("longest_query_ms", millis(longest_query)),
        ("last_success", last_success.into()),
        ("error", error.into()),
    ])
}
