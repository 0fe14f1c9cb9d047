//! One test's gateway: it takes the steps, and keeps what comes out until that is asked for.
//!
//! Invariant: every message has run its course before the next is sent, and the clock moves only in a
//! wait. So a test gives the same output on every machine. The runtime's timer must be paused.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::{Decoder, Decoding, json};
use brooklet_connectors::file::read_table;
use brooklet_connectors::mqtt::{DefaultBroker, SimulatedBrokers};
use brooklet_core::clock::{Clock, ManualClock};
use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::data::{Batch, DateTime, Envelope, EventRef, Meta, Row, RowRef, Schema, Timestamp, Value};
use brooklet_core::settings::Props;
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_engine::bus::{self, FanOut, FullPolicy, Inbox, Reader};
use brooklet_engine::sandbox::{SandboxedEngine, Space};
use brooklet_expr::TimeReader;
use brooklet_plan::RelationKind;
use brooklet_sql::{self as sql, Statement};

use super::Flaw;
use super::compare::Output;
use super::script::{Action, Inlet, Item, Step, Subject, Test};
use super::syntax::{Word, payload_bytes};
use crate::ekuiper::status;
use crate::offline::Site;
use crate::rule_files::{self, FileProblem, RuleFolder, Submission};

/// The start of 2030, in UTC.
const START: Timestamp = 1_893_456_000_000;
const MAX_ROWS: usize = 1 << 20;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub enum Unready {
    Rules(Vec<FileProblem>),
    Test(Flaw),
}

/// Where the rules of a test come from.
pub enum Rules<'a> {
    OfSite,
    Given(&'a Submission),
}

pub struct Bench<'a> {
    gateway: SandboxedEngine,
    brokers: SimulatedBrokers,
    /// Where the test file is.
    folder: &'a Path,
    manual_clock: &'static ManualClock,
    decoder: Decoder,
    /// Reads every memory topic.
    inbox: Arc<Inbox>,
    /// The memory topic on which the test has just published. What comes back on it is no output.
    echoing: Option<String>,
    has_started: bool,
    on_mqtt: Vec<Output>,
    on_memory: Vec<Output>,
    by_rule: BTreeMap<String, Vec<Output>>,
    /// For each rule, how many failed rows have been reported, and what it was last said to be stuck on.
    reported: BTreeMap<String, (u64, String)>,
}

impl<'a> Bench<'a> {
    pub async fn set_up(site: &Site, rules: Rules<'_>, folder: &'a Path, test: &Test) -> Result<Self, Unready> {
        let failed = |error: &dyn ToString| Unready::Test(Flaw::new(test.line, error.to_string()));
        let site = Site { zone: test.setting.zone.clone().unwrap_or_else(|| site.zone.clone()), ..site.clone() };
        let start = test.setting.clock.as_ref().map_or(Ok(START), |(line, text)| {
            let remedy = "is not a time from 1970 on; write it as 2030-01-01T08:00:00Z, or in milliseconds";
            read_time(text, &site).ok_or_else(|| Unready::Test(Flaw::new(*line, format!("{text:?} {remedy}"))))
        })?;
        let given = test.steps.iter().filter_map(|step| match &step.action {
            Action::Table { name, .. } | Action::Send { to: Inlet::Stream(name), .. } => Some(name.into()),
            _ => None,
        });
        let manual_clock = ManualClock::new(start);
        let given = given.collect_set();
        let clock = Clock::Wound(manual_clock);
        let brokers = SimulatedBrokers::new(&site.broker, clock, site.limits);
        // It is never dialled. A connector that speaks over MQTT needs a default broker to pass its checks.
        let default_broker = DefaultBroker::Outside(site.broker.clone());
        let mut connectors = site.connectors(default_broker, clock).map_err(|error| failed(&error))?;
        connectors.add(brokers.clone());
        let gateway = SandboxedEngine::for_testing(site.presets.clone(), site.settings(clock), connectors, given).await;
        let gateway = gateway.map_err(|error| failed(&error))?;
        if let Rules::Given(submission) = rules {
            rule_files::apply(&gateway.engine, submission.clone()).await.map_err(|error| failed(&error))?;
        } else {
            let mut variables = site.variables.clone();
            for (name, value) in &test.setting.variables {
                variables.set(name, value.clone());
            }
            let rules = RuleFolder::new(&gateway.engine, &site.rules).with_variables(variables);
            rules.load().await.map_err(|error| failed(&error))?;
            let problems = rules.problems();
            if !problems.is_empty() {
                return Err(Unready::Rules(problems));
            }
        }

        let inbox = Inbox::new("the test", ["#".into()], MAX_ROWS);
        let feed = Arc::new(FanOut::default());
        feed.attach(Reader { inbox: inbox.clone(), input: 0, policy: FullPolicy::DropOldest, equality: None }, None);
        gateway.engine.topics().add_fan_out(&TopicFilter::parse("#").map_err(|error| failed(&error))?, &feed);
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::default(), &site.limits);
        let decoder = decoding.map_err(|error| failed(&error))?.decoder();
        let (echoing, on_mqtt, on_memory, by_rule, reported) = Default::default();
        Ok(Self {
            gateway,
            brokers,
            folder,
            manual_clock,
            decoder,
            inbox,
            echoing,
            has_started: false,
            on_mqtt,
            on_memory,
            by_rule,
            reported,
        })
    }

    /// Returns the outputs that an `expect` asks for.
    pub async fn take_step(&mut self, Step { line, action, items }: &Step) -> Result<Vec<Output>, Flaw> {
        let at = |line: usize| move |error: Box<dyn std::error::Error>| Flaw::new(line, error.to_string());
        // Tables are filled before the rules that join them start, as on a server.
        if !matches!(action, Action::Table { .. }) {
            self.start().await.map_err(at(*line))?;
        }
        let done = match action {
            Action::Expect(subject) => return self.outputs(subject).await.map_err(at(*line)),
            Action::Send { to, every } => {
                for (index, item) in items.iter().enumerate() {
                    if let Some(pause) = every.filter(|_| index > 0) {
                        self.wait(pause).await.map_err(at(*line))?;
                    }
                    self.send(to, &item.text).await.map_err(at(item.lines.start))?;
                }
                Ok(())
            }
            Action::Table { name, file } => {
                let mut rows =
                    file.as_ref().map_or(Ok(Vec::new()), |it| self.read_rows(name, it)).map_err(at(*line))?;
                for Item { lines, text } in items {
                    rows.extend(self.rows_of(text.as_bytes()).map_err(at(lines.start))?);
                }
                self.fill(name, rows).await
            }
            Action::Sql(text) => self.execute(text).await,
            Action::Wait(duration) => self.wait(*duration).await,
            Action::Trigger { rule, starts } => self.trigger(rule, *starts).await,
        };
        done.map(|()| Vec::new()).map_err(at(*line))
    }

    pub async fn take_down(self) {
        _ = self.gateway.engine.shutdown().await;
    }

    async fn start(&mut self) -> Outcome {
        if !std::mem::replace(&mut self.has_started, true) {
            self.gateway.engine.start().await?;
            self.settle().await?;
        }
        Ok(())
    }

    async fn wait(&mut self, duration: Duration) -> Outcome {
        self.manual_clock.pass(duration).await;
        self.settle().await
    }

    async fn trigger(&mut self, rule: &str, starts: bool) -> Outcome {
        self.gateway.engine.trigger_rule(rule, starts).await?;
        self.settle().await
    }

    async fn execute(&mut self, text: &str) -> Outcome {
        let statements = sql::parse(text, self.gateway.engine.limits())?;
        if statements.iter().any(|it| matches!(it.statement, Statement::Select(_))) {
            return Err("the rows of a SELECT would go unchecked; use `expect table`".into());
        }
        self.gateway.engine.execute(text).await?;
        self.settle().await
    }

    async fn send(&mut self, to: &Inlet, written: &str) -> Outcome {
        let payload = payload_bytes(written)?;
        match to {
            Inlet::Mqtt(topic) => self.brokers.publish(topic, &payload).await?,
            Inlet::Memory(topic) => self.publish(topic, &payload).await?,
            Inlet::Stream(name) => self.feed(name, &payload).await?,
        }
        self.settle().await
    }

    async fn publish(&mut self, topic: &str, payload: &[u8]) -> Outcome {
        let batch = Batch::of_rows(&self.rows_of(payload)?, Envelope::default());
        self.echoing = Some(topic.to_owned());
        Ok(self.gateway.engine.publish_batch(topic, batch).await?)
    }

    async fn feed(&mut self, name: &str, payload: &[u8]) -> Outcome {
        let relation = self.gateway.relation(name)?;
        let kind = relation.options.source_type.as_str();
        let topic = relation.options.datasource.as_str();
        if matches!(kind, "mqtt" | "memory") && (check_topic(topic).is_err() || topic.contains(',')) {
            return Err(format!("`{name}` reads `{topic}`, which is not one topic; use `send {kind} TOPIC`").into());
        }
        match kind {
            "mqtt" => self.brokers.publish(topic, payload).await?,
            "memory" => self.publish(topic, payload).await?,
            _ => {
                let batch = with_given_metadata(&self.decode(payload));
                self.gateway.feed(&relation, batch).await?;
            }
        }
        Ok(())
    }

    async fn fill(&mut self, name: &str, rows: Vec<Row>) -> Outcome {
        let relation = self.gateway.relation(name)?;
        match relation.kind {
            RelationKind::LookupTable => {
                self.echoing = relation.mutable.as_ref().map(|_| relation.options.datasource.to_string());
                self.gateway.fill(name, rows).await?;
            }
            RelationKind::ScanTable => {
                self.start().await?;
                let rows: Vec<_> = rows.iter().map(|row| to_json(row.view())).collect();
                self.feed(name, &[b"[", &rows.join(&b',')[..], b"]"].concat()).await?;
            }
            RelationKind::Stream => return Err(format!("`{name}` is a stream; use `send stream {name}`").into()),
        }
        self.settle().await
    }

    fn read_rows(&self, name: &str, file: &str) -> Outcome<Vec<Row>> {
        let relation = self.gateway.relation(name)?;
        let path = self.folder.join(file);
        Ok(read_table(&path, &relation.schema, self.gateway.engine.limits())?.0)
    }

    fn decode(&mut self, payload: &[u8]) -> Batch {
        let mut batch = Batch::default();
        self.decoder.decode(payload, Envelope::at(Clock::Wound(self.manual_clock).now()), &mut batch);
        batch
    }

    fn rows_of(&mut self, payload: &[u8]) -> Outcome<Vec<Row>> {
        let batch = self.decode(payload);
        match batch.faults().first() {
            Some(fault) => Err(fault.clone().into()),
            None => Ok(batch.events().map(|event| event.row.to_row()).collect()),
        }
    }

    /// Lets every task run until it is idle, which is when a paused timer moves on.
    async fn settle(&mut self) -> Outcome {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let too_much = "the rules put out more than a test can hold; wait less, or send less";
        for sent in self.gateway.take_sent().ok_or(too_much)? {
            let place = if sent.destination.is_empty() { String::new() } else { format!(":{}", sent.destination) };
            let output = |label| Output { label: Some(Word(label)), payload: sent.payload.clone() };
            self.by_rule.entry(sent.rule.to_string()).or_default().push(output(format!("{}{place}", sent.sink_type)));
            self.on_mqtt.extend((sent.sink_type == "mqtt").then(|| output(sent.destination.clone())));
        }
        let mut published = self.take_published();
        let echoing = self.echoing.take();
        published.retain(|(_, output)| Some(label_of(output)) != echoing.as_deref());
        published.compact_sort_by(|a, b| (a.0, label_of(&a.1)).cmp(&(b.0, label_of(&b.1))));
        self.on_memory.extend(published.into_iter().map(|(_, output)| output));
        if self.inbox.dropped() > 0 || self.on_memory.len() > MAX_ROWS { Err(too_much.into()) } else { Ok(()) }
    }

    fn take_published(&self) -> Vec<(Timestamp, Output)> {
        let mut deliveries = VecDeque::new();
        let mut published = Vec::new();
        while !self.inbox.is_empty() {
            self.inbox.take(&mut deliveries);
            for delivery in deliveries.drain(..) {
                let bus::Item::Rows(batch) = delivery.item else { continue };
                for event in batch.events() {
                    let Some(Meta::Memory { topic }) = event.envelope.meta.map(|meta| &**meta) else { continue };
                    let output = Output { label: Some(Word(topic.to_string())), payload: to_json(event.row) };
                    published.push((event.envelope.time, output));
                }
            }
        }
        published
    }

    async fn outputs(&mut self, subject: &Subject) -> Outcome<Vec<Output>> {
        let (space, filter, waiting) = match subject {
            Subject::Mqtt(filter) => (Space::Broker, filter, &mut self.on_mqtt),
            Subject::Memory(filter) => (Space::Memory, filter, &mut self.on_memory),
            Subject::Rule(id) if self.gateway.is_captured(id)? => {
                return Ok(self.by_rule.remove(id).unwrap_or_default());
            }
            Subject::Rule(id) => {
                return Err(format!("rule `{id}` sends nothing out of the gateway; use `expect memory TOPIC`").into());
            }
            Subject::Table(name) => {
                let rows = self.gateway.rows(name)?;
                return Ok(rows.iter().map(|row| Output { label: None, payload: to_json(row.view()) }).collect());
            }
            Subject::Errors => return Ok(self.take_errors()),
        };
        let taken: Vec<_> = waiting.extract_if(.., |output| filter.matches(label_of(output))).collect();
        // Otherwise a slip in the topic would pass for "nothing came".
        if taken.is_empty() && !self.gateway.is_written(space, filter) {
            let seen = waiting.iter().map(label_of).collect_set();
            let seen: Vec<_> = seen.into_iter().take(5).collect();
            let hint =
                if seen.is_empty() { String::new() } else { format!("; there is output on {}", seen.join(", ")) };
            return Err(format!("no rule publishes on `{filter}`{hint}").into());
        }
        Ok(taken)
    }

    /// The rows that have failed since the last call, and the rules that have stopped or got stuck.
    pub fn take_errors(&mut self) -> Vec<Output> {
        let engine = &self.gateway.engine;
        let mut errors = Vec::new();
        for (id, summary) in status::all_statuses(engine) {
            let (Ok(log), Ok(status)) = (status::rule_errors(engine, &id), status::rule_status(engine, &id)) else {
                continue;
            };
            let (count, condition) = self.reported.entry(id.clone()).or_default();
            let new = log.total.saturating_sub(std::mem::replace(count, log.total)) as usize;
            let recent = &log.recent[log.recent.len().saturating_sub(new)..];
            let mut lines =
                Vec::from_iter((new > recent.len()).then(|| format!("{} earlier rows", new - recent.len())));
            lines.extend(recent.iter().map(|error| error.reason.clone()));

            let metric = |name: &str| status.iter().find(|it| it.0 == name).and_then(|it| it.1.as_str());
            let is_failed = summary.status == "stopped by error";
            let now = match (metric("waitingFor"), metric("message")) {
                (_, Some(reason)) if is_failed => format!("stopped: {reason}"),
                (Some(reason), _) => format!("waiting for {reason}"),
                _ => String::new(),
            };
            if std::mem::replace(condition, now.clone()) != now && !now.is_empty() {
                lines.push(now);
            }
            errors.extend(lines.into_iter().map(|line| Output { label: Some(Word(id.clone())), payload: line.into() }));
        }
        errors
    }
}

fn label_of(output: &Output) -> &str {
    output.label.as_ref().map_or("", |Word(label)| label)
}

/// A row that JSON cannot hold is shown as the reason why.
fn to_json(row: RowRef<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    json::write_row(row, &mut text).map_or_else(|error| error.to_string().into(), |()| text)
}

fn read_time(text: &str, site: &Site) -> Option<Timestamp> {
    let value = text.parse().map_or_else(|_| Value::Str(text.into()), Value::Int);
    TimeReader::in_zone(&site.zone).read(&value).ok().map(DateTime::millis).filter(|&millis| millis >= 0)
}

/// Makes each row's `$meta` what `meta()` finds on it, as a source such as EdgeX or Kafka would have.
fn with_given_metadata(rows: &Batch) -> Batch {
    const COLUMN: &str = "$meta";
    let mut out = Batch::default();
    rows.map_rows(&mut out, |event, out| {
        let Some(Value::Object(metadata)) = event.row.get(COLUMN) else {
            out.push(event);
            return Ok(());
        };
        let meta = Arc::new(Meta::Fields(Row::clone(metadata)));
        let others = event.row.iter().filter(|(name, _)| *name != COLUMN);
        let row = Row::from_pairs(others.map(|(name, value)| (name, value.clone())));
        out.push(EventRef { row: row.view(), envelope: Envelope { meta: Some(&meta), ..event.envelope } });
        Ok(())
    });
    out
}
