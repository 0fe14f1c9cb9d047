//! Writes a result and the rows behind it as a case for `brooklet test`.
//!
//! Invariant: the expectations are not composed here. The steps are run as `brooklet test` runs them, on the server's
//! definitions, and what comes out is written down. So the case passes with the same rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brooklet_codec::json::write_row;
use brooklet_codec::{SinkEncoding, Target, TargetKind};
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Batch, EncodedMessages, Meta, Row, Text, Timestamp};
use brooklet_core::settings::Props;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::backtest::{Explanation, InputRow};
use brooklet_engine::past::show_time;
use brooklet_engine::{Catalog, Dependencies, Engine, EngineError, Result, SinkKind, Space, tables_of};
use brooklet_plan::{Relation, RelationKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::shown_notes;
use crate::offline::Site;
use crate::offline::test::{Word, with_expectations, write_payload};
use crate::rule_files::{Submission, script_file_text};

/// With more rules than this on the same topics, the case is tried with its own rule alone.
const MAX_NEIGHBOURS: usize = 100;

/// A test that repeats one result of a rule.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecordedCase {
    /// The text of a `.test` file.
    pub case: String,
    pub notes: Vec<String>,
}

/// Blocking.
pub fn record(engine: &Engine, explanation: Explanation) -> Result<RecordedCase> {
    let steps = steps(engine, &explanation)?;
    let limit = engine.limits().document_bytes;
    if steps.len() > limit {
        return Err(EngineError::invalid(format!("the case is larger than `limits.document_bytes` ({limit})")));
    }
    let mut notes = explanation.notes;
    let rule = &explanation.rule;
    let subjects = subjects(engine, rule)?;
    if subjects.is_empty() {
        notes.push(format!("`{rule}` only writes to queues, so the case checks only that no row fails"));
    }

    let catalog = engine.catalog();
    let site = Site::of(engine);
    let run_with = |rules: &BTreeSet<Text>| with_expectations(&site, &submission(&catalog, rules), &steps, &subjects);
    // What other rules make of the same rows shows in a test too, as errors or on the same topics.
    let case = run_with(&neighbours(&catalog, rule)).or_else(|_| run_with(&BTreeSet::from([rule.clone()])));
    let case = case.unwrap_or_else(|flaw| {
        notes.push(format!(
            "the case could not be run here ({}); complete it with `brooklet test --update`",
            flaw.message
        ));
        steps.clone() + &subjects.iter().map(|subject| format!("expect {subject}\n")).collect::<String>()
    });
    let shown = engine.secrets().remove_from_data(&case);
    if shown != case {
        notes.push("a secret in the case is hidden; complete it with `brooklet test --update`".to_owned());
    }
    Ok(RecordedCase { case: shown.into_owned(), notes: shown_notes(engine, &notes) })
}

/// The start of the case, up to its expectations.
fn steps(engine: &Engine, explanation: &Explanation) -> Result<String> {
    let Explanation { rule, result, played, .. } = explanation;
    let catalog = engine.catalog();
    let zone = catalog.zone();
    let start = jiff::Timestamp::from_millisecond(played.start).map_err(EngineError::invalid)?;
    let mut script = Script { lines: Vec::new(), now: played.start };
    script.lines.push(format!("test {rule} at {}", show_time(result.time, zone)));
    script.lines.push(format!("clock {start}"));
    script.lines.extend(zone.iana_name().map(|name| format!("zone {name}")));

    let mut tables = BTreeMap::<Text, Vec<&Row>>::new();
    for (name, rows) in &explanation.tables {
        let table = catalog.followed(name)?.declaration.relation;
        // A dictionary of a local table has that table's rows.
        let holder = tables_of(&table).into_iter().next().filter(|_| is_local_dictionary(&table));
        tables.entry(holder.unwrap_or_else(|| table.name.clone())).or_default().extend(rows);
    }
    let is_scanned = |name: &Text| catalog.relation(name).is_some_and(|it| it.kind == RelationKind::ScanTable);
    let (scanned, looked_up): (Vec<_>, Vec<_>) = tables.into_iter().partition(|(name, _)| is_scanned(name));
    looked_up.iter().try_for_each(|(name, rows)| script.fill_table(name, rows))?;
    if !catalog.rule(rule)?.definition.triggered {
        script.lines.push(format!("start {}", Word(rule.to_string())));
    }
    // A scan table's rows go to the rules that run.
    scanned.iter().filter(|(_, rows)| !rows.is_empty()).try_for_each(|(name, rows)| script.fill_table(name, rows))?;

    let mut pauses = explanation.pauses.iter().peekable();
    for row in explanation.rows.iter().map(Some).chain([None]) {
        let time = row.map_or(played.end - 1, |row| row.event.time);
        while let Some(pause) = pauses.next_if(|pause| pause.end <= time) {
            script.wait_until(pause.start);
            script.lines.push(format!("stop {}", Word(rule.to_string())));
            script.wait_until(pause.end);
            script.lines.push(format!("start {}", Word(rule.to_string())));
        }
        script.wait_until(time);
        if let Some(row) = row {
            script.lines.push(format!("send {} {}", inlet_of(row), write_payload(&payload_of(engine, row)?)));
        }
    }
    if let Some(linger) = longest_linger(&catalog, rule) {
        script.lines.push(format!("wait {}ms", linger.as_millis()));
    }
    Ok(script.lines.join("\n") + "\n")
}

fn is_local_dictionary(table: &Relation) -> bool {
    table.dictionary.as_ref().is_some_and(|spec| matches!(spec.source_kind.as_str(), "TIMEPLUS" | "BROOKLET"))
}

/// How long an action of the rule may hold a result for its batch.
fn longest_linger(catalog: &Catalog, rule: &str) -> Option<Duration> {
    let actions = catalog.find_rule(rule)?.definition.body().ok()?.actions;
    let lingers =
        actions.iter().filter_map(|(_, members)| Props::new(members).take::<Duration>("lingerInterval").ok().flatten());
    lingers.max().filter(|linger| linger.as_millis() > 0)
}

/// The steps of a case so far, and the time that they have reached.
struct Script {
    lines: Vec<String>,
    now: Timestamp,
}

impl Script {
    fn wait_until(&mut self, time: Timestamp) {
        match time - self.now {
            ..=0 => return,
            millis if millis % 1000 == 0 => self.lines.push(format!("wait {}s", millis / 1000)),
            millis => self.lines.push(format!("wait {millis}ms")),
        }
        self.now = time;
    }

    fn fill_table(&mut self, name: &str, rows: &[&Row]) -> Result<()> {
        self.lines.push(format!("table {name}"));
        for row in rows {
            self.lines.push(format!("  {}", String::from_utf8_lossy(&json_of(row)?)));
        }
        Ok(())
    }
}

fn json_of(row: &Row) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    write_row(row.view(), &mut json)?;
    Ok(json)
}

fn inlet_of(row: &InputRow) -> String {
    match row.event.meta.as_deref() {
        Some(Meta::Mqtt { topic, .. }) if row.stream.options.source_type == "mqtt" => {
            format!("mqtt {}", Word(topic.to_string()))
        }
        Some(Meta::Memory { topic }) => format!("memory {}", Word(topic.to_string())),
        _ => format!("stream {}", row.stream.name),
    }
}

/// History has rows, and a test's MQTT streams decode their messages. So a row is put into its stream's format again.
fn payload_of(engine: &Engine, row: &InputRow) -> Result<Vec<u8>> {
    let options = &row.stream.options;
    if options.source_type != "mqtt" || options.format == "json" {
        return json_of(&row.event.row);
    }
    let mut props = Props::default();
    props.set("format", options.format.as_str().into());
    props.set("sendSingle", true.into());
    props.set("delimiter", json!(options.delimiter));
    props.set("schemaId", json!(options.schema_id));
    let zone = engine.planner().zone();
    let target = Target { destination: None, attributes: Vec::new(), kind: TargetKind::Other, send_error: false, zone };
    let encoding = SinkEncoding::new(&mut props, target, engine.limits(), &engine.catalog().schemas());
    let mut encoding = encoding.map_err(EngineError::InvalidRule)?;
    encoding.order_columns(&Vec::from_iter(row.event.row.view().iter().map(|(name, _)| Text::from(name))));

    let mut batch = Batch::default();
    batch.push(row.event.view());
    let mut messages = EncodedMessages::default();
    let mut errors = Vec::new();
    encoding.messages().shape(&batch, row.event.time, &mut messages, &mut errors);
    match errors.pop() {
        Some(error) => Err(error.into()),
        None => Ok(messages.iter().flat_map(|message| message.payload).copied().collect()),
    }
}

/// What follows `expect` for each place that the rule sends to.
fn subjects(engine: &Engine, rule: &str) -> Result<Vec<String>> {
    let mut subjects = BTreeSet::new();
    for sink in engine.planner().replan(rule)?.sinks {
        subjects.extend(match &sink.kind {
            SinkKind::Memory { .. } => sink.topics().map(|topics| format!("memory {}", Word(topics.to_string()))),
            SinkKind::Connector { .. } => Some(format!("rule {}", Word(rule.to_owned()))),
            SinkKind::Queue(_) => None,
        });
    }
    Ok(subjects.into_iter().collect())
}

/// The rule, and those that are joined to it by topics, however far.
fn neighbours(catalog: &Catalog, rule: &Text) -> BTreeSet<Text> {
    let addresses = |rule: &Dependencies| [rule.reads.clone(), rule.writes.clone()].concat();
    let mut found = BTreeSet::from([rule.clone()]);
    let mut unvisited = Vec::from_iter(catalog.graph().get(rule));
    while let Some(known) = unvisited.pop() {
        let own = addresses(known);
        for (id, other) in catalog.graph().rules() {
            let is_own =
                |(space, topics): &(Space, TopicFilter)| own.iter().any(|it| it.0 == *space && it.1.overlaps(topics));
            if other.reads.iter().chain(&other.writes).any(is_own) && found.insert(id.clone()) {
                unvisited.push(other);
            }
        }
        if found.len() > MAX_NEIGHBOURS {
            return BTreeSet::from([rule.clone()]);
        }
    }
    found
}

/// The definitions of `rules`, with all that they need, as rule files.
fn submission(catalog: &Catalog, rules: &BTreeSet<Text>) -> Submission {
    let dependencies = rules.iter().filter_map(|id| catalog.graph().get(id));
    let mut needed: Vec<Text> = dependencies.flat_map(|rule| rule.relations.clone()).collect();
    let mut statements = BTreeMap::new();
    while let Some(name) = needed.pop() {
        if let Some(declaration) = catalog.declaration(&name)
            && statements.insert(name, declaration.sql.clone()).is_none()
        {
            needed.extend(declaration.relation.link.clone());
            needed.extend(tables_of(&declaration.relation));
        }
    }
    let texts = rules.iter().filter_map(|id| Some((id, &*catalog.find_rule(id)?.definition.text)));
    let ruleset = json!({"streams": statements, "rules": texts.collect_map()});
    let mut files = BTreeMap::from([(Text::from("server.json"), ruleset.to_string())]);
    files.extend(catalog.schemas().iter().map(|(name, file)| (format!("{name}.proto").into(), file.content.clone())));
    let scripts = catalog.scripts();
    files.extend(scripts.iter().map(|script| (format!("{}.js", script.id).into(), script_file_text(script))));
    Submission { files, ..Submission::default() }
}
