//! Runs a rule over a script, and gives a transcript.
//!
//! Each script runs twice: a line at a time, with a snapshot and a restore into a new plan after
//! every line; then in batches as large as can be, straight through. The two must agree.
//!
//! | line | meaning |
//! |---|---|
//! | `NAME {json}` | a row of a stream or table; a bare `{json}` is one of `demo` |
//! | `at MILLIS` | the clock moves on, and deadlines pass |
//! | `set_clock MILLIS` | the clock is set, with no time passing |
//! | `end streams` | every stream has ended |
//! | `option NAME [MILLIS, BYTES or ZONE]` | a rule option, before any row |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, Entry, Envelope, EventRef, Meta, Row, RowError, StateReader, StateWriter, Text, Timestamp, Value,
};
use brooklet_core::settings::Limits;
use brooklet_expr::{CatalogFunction, SharedFunction};
use brooklet_sql::{self as sql, Statement};
use brooklet_store::Store;
use brooklet_table::{KeyedTable, Lookup, Tables};

use super::{Catalog, Plan, PlanError, PlanOptions, Relation, RelationKind, plan_rule};
use crate::operator::Halt;

pub struct World {
    relations: BTreeMap<Text, Arc<Relation>>,
    pub tables: BTreeMap<Text, Arc<KeyedTable>>,
}

impl World {
    /// Has a schemaless stream `demo`, unless `ddl` defines it.
    pub fn new(ddl: &str) -> Result<Self, PlanError> {
        let registry = Tables::open(Store::in_memory(), &Limits::default());
        let mut world = Self { relations: BTreeMap::new(), tables: BTreeMap::new() };
        for parsed in sql::parse(&format!("CREATE STREAM demo () WITH (); {ddl}"), &Limits::default())? {
            let Statement::Create(create) = parsed.statement else { panic!("not a CREATE: {ddl}") };
            let relation = Relation::define(&create)?;
            if relation.kind == RelationKind::LookupTable {
                let table = registry.acquire(&relation.name, &relation.options.key, false).unwrap();
                world.tables.insert(relation.name.clone(), table);
            }
            world.relations.insert(relation.name.clone(), Arc::new(relation));
        }
        Ok(world)
    }
}

/// The one function that the catalog defines. It also tries to take the name of a built-in one.
#[derive(Debug)]
struct Halve;

impl CatalogFunction for Halve {
    fn call(&self, arguments: &[&Value]) -> Result<Value, RowError> {
        let number = arguments.first().and_then(|argument| argument.as_f64());
        number.map(|number| Value::Float(number / 2.0)).ok_or_else(|| RowError::new("halve() takes a number"))
    }
}

impl Catalog for World {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relations.get(name).cloned()
    }

    fn names(&self) -> Vec<String> {
        self.relations.keys().map(Text::to_string).collect()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        Ok(self.tables[table].lookup(columns))
    }

    fn function(&self, name: &str) -> Option<SharedFunction> {
        ["halve", "abs"].contains(&name).then(|| Arc::new(Halve) as SharedFunction)
    }
}

#[cfg(test)]
pub fn check(ddl: &str, sql: &str, script: &str, expected: expect_test::Expect) {
    expected.assert_eq(&transcript(ddl, sql, script));
}

/// A line for each warning, result and fault; or the refusal.
#[cfg(test)]
pub fn transcript(ddl: &str, sql: &str, script: &str) -> String {
    match both_transcripts(ddl, sql, script) {
        Ok([batched, stepwise]) => {
            assert_eq!(batched, stepwise, "batches (left) and restores (right) give different output for {sql}");
            stepwise
        }
        Err(error) => format!("refused: {}\n", error.to_string().lines().next().unwrap_or_default()),
    }
}

/// In batches, and a line at a time.
pub fn both_transcripts(ddl: &str, sql: &str, script: &str) -> Result<[String; 2], PlanError> {
    let run = |is_stepwise| Run::start(ddl, sql, script).map(|run| run.finish(script, is_stepwise));
    Ok([run(false)?, run(true)?])
}

/// Only in batches, which is much quicker.
#[cfg(test)]
pub fn batched_transcript(ddl: &str, sql: &str, script: &str) -> Result<String, PlanError> {
    Run::start(ddl, sql, script).map(|run| run.finish(script, false))
}

struct Run<'a> {
    world: World,
    sql: &'a str,
    options: PlanOptions,
    plan: Plan,
    now: Timestamp,
    out: Batch,
}

fn lines(script: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = script.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| if line.starts_with('{') { ("demo", line) } else { line.split_once(' ').unwrap() })
}

fn options_of(script: &str) -> PlanOptions {
    let mut options = PlanOptions { rule_id: "rule1".into(), ..PlanOptions::default() };
    for (_, option) in lines(script).filter(|(first, _)| *first == "option") {
        if let Some(zone) = option.strip_prefix("zone ") {
            options.zone = jiff::tz::TimeZone::get(zone).unwrap();
            continue;
        }
        let (name, number) = option.split_once(' ').map_or((option, 0), |(name, it)| (name, it.parse().unwrap()));
        match name {
            "isEventTime" => options.is_event_time = true,
            "sendNilField" => options.send_nil_field = true,
            "sendMetaToSink" => options.send_meta_to_sink = true,
            "lateTolerance" => options.late_tolerance = Duration::from_millis(number),
            "idleTimeout" => options.idle_timeout = Some(Duration::from_millis(number)),
            "stateTtl" => options.state_ttl = Some(Duration::from_millis(number)),
            "maxFuture" => options.max_future = Duration::from_millis(number),
            "maxGap" => options.max_gap = Duration::from_millis(number),
            "interval" => options.sampled.push(("demo".into(), Duration::from_millis(number))),
            "shareOfTwo" => options.assignment = format!("{number}/2").parse().unwrap(),
            "limits.state_bytes" => options.limits.state_bytes = number as usize,
            "limits.document_bytes" => options.limits.document_bytes = number as usize,
            "limits.memory_bytes" => options.limits.memory_bytes = Some(number as usize),
            "limits.payload_bytes" => options.limits.payload_bytes = number as usize,
            other => panic!("unknown option {other}"),
        }
    }
    options
}

impl<'a> Run<'a> {
    fn start(ddl: &str, sql: &'a str, script: &str) -> Result<Self, PlanError> {
        let world = World::new(ddl)?;
        let options = options_of(script);
        let plan = plan_rule(sql, &world, &options)?;
        Ok(Self { world, sql, options, plan, now: 0, out: Batch::default() })
    }

    fn finish(mut self, script: &str, is_stepwise: bool) -> String {
        let lines: Vec<_> = lines(script).filter(|(first, _)| *first != "option").collect();
        let outcome = lines.chunk_by(|a, b| a.0 == b.0 && !is_stepwise).try_for_each(|chunk| {
            match chunk[0].0 {
                "at" => chunk.iter().try_for_each(|(_, time)| self.wait_until(time.parse().unwrap()))?,
                "set_clock" => chunk.iter().for_each(|(_, time)| self.set_clock(time.parse().unwrap())),
                "end" => self.plan.pipeline.on_end(self.now, &mut self.out)?,
                name => self.feed(name, chunk.iter().map(|(_, json)| *json))?,
            }
            if is_stepwise {
                self.restart();
            }
            Ok(())
        });
        let warnings: String = self.plan.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        match outcome {
            Ok(()) => warnings + &render(&self.out),
            // How far a rule gets, and the metrics, depend on where batches are cut.
            Err(Halt(reason)) if reason.contains("limits.state_bytes") => warnings + "halted at limits.state_bytes\n",
            Err(Halt(reason)) => format!("{warnings}halted: {reason}\n"),
        }
    }

    fn wait_until(&mut self, time: Timestamp) -> Result<(), Halt> {
        while let Some(deadline) = self.plan.pipeline.deadline().filter(|&deadline| deadline <= time) {
            self.now = self.now.max(deadline);
            self.plan.pipeline.on_deadline(self.now, &mut self.out)?;
        }
        self.now = time;
        Ok(())
    }

    fn set_clock(&mut self, now: Timestamp) {
        let step = ClockStep { by: now - self.now, now };
        self.plan.pipeline.on_clock_step(step);
        step.apply(&mut self.options.started);
        self.now = now;
    }

    fn feed<'j>(&mut self, name: &str, rows: impl Iterator<Item = &'j str>) -> Result<(), Halt> {
        let rows: Vec<_> = rows.map(|json| Row::from_json(&serde_json::from_str(json).unwrap())).collect();
        if let Some(table) = self.world.tables.get(name) {
            table.insert_all(&rows).unwrap();
        }
        // As one result, which is how a window's rows come over a memory topic.
        let mut batch = Batch::default();
        let meta = Arc::new(Meta::Memory { topic: name.into() });
        let envelope = Envelope { meta: Some(&meta), ..Envelope::at(self.now) };
        rows.iter().for_each(|row| batch.push(EventRef { row: row.view(), envelope }));
        let Plan { inputs, pipeline, .. } = &mut self.plan;
        let mut readers = inputs.iter().enumerate().filter(|(_, input)| input.relation.name == name);
        readers.try_for_each(|(input, _)| pipeline.push(input, &batch, self.now, &mut self.out))
    }

    fn restart(&mut self) {
        let old = std::mem::replace(&mut self.plan, plan_rule(self.sql, &self.world, &self.options).unwrap());
        if old.pipeline.is_stateful() {
            let mut state = StateWriter::default();
            old.pipeline.snapshot(&mut state);
            let mut state = StateReader::new(state.as_bytes());
            self.plan.pipeline.restore(&mut state, false).unwrap();
            assert!(state.is_finished());
        }
    }
}

/// The rows of one result share a line.
fn render(batch: &Batch) -> String {
    let mut text = String::new();
    for entry in batch.entries() {
        match entry {
            Entry::Row { event, starts_result } => {
                if !starts_result {
                    text.pop();
                    text.push(' ');
                }
                text += &format!("{}\n", serde_json::Value::from(event.row.to_json()));
            }
            Entry::Fault(error) => text += &format!("error: {error}\n"),
            Entry::EmptyResult => text += "empty\n",
            Entry::Watermark(_) => panic!("a watermark left the rule"),
        }
    }
    text
}
