//! One action of a running rule: rows onto a memory topic or into a queue, or messages into an outbox.

use std::ops::RangeInclusive;
use std::sync::Arc;

use brooklet_codec::RowEncoder;
use brooklet_connector::Action;
use brooklet_connector::delivery::TimedMessages;
use brooklet_core::data::{Batch, Envelope, EventRef, RowError, RowKind, Text, Timestamp};
use brooklet_store::Section;

use super::encoding::Encoding;
use super::message_ids::MessageIds;
use super::metrics::SinkProbe;
use super::outbox::{EXPIRED, Outbox, OutboxPlan, WhenFull};
use super::queue_sink::QueueSink;
use super::{Launch, RuleInputs, RuleMetrics, RunContext};
use crate::bus::{BackpressureMode, LIVE_PREFIX, PendingBackpressure, Publication, Sender, Topics};
use crate::checkpoint::{OutputSnapshot, ids_key};
use crate::error::Result;
use crate::planner::connectors::{RowKindFields, SinkKind, SinkPlan};
use crate::set_aside::{backlog_name, queue_name};

pub struct Output {
    probe: SinkProbe,
    route: Route,
    /// When the input arrived that the results in hand were made of.
    arrivals: RangeInclusive<Timestamp>,
    /// In milliseconds, for a sink that has no outbox to see to it.
    expiry: Option<i64>,
}

enum Route {
    Memory(MemorySink),
    Queue(QueueSink),
    Connector(Box<ConnectorSink>),
}

struct ConnectorSink {
    encoding: Encoding,
    outbox: Outbox,
}

struct MemorySink {
    topics: Arc<Topics>,
    topic: Text,
    /// `None` where the rows go on as they are.
    encoder: Option<Box<RowEncoder>>,
    row_kind: Option<RowKindFields>,
    merges: bool,
    backpressure: BackpressureMode,
}

impl Output {
    pub(super) fn open(
        context: &RunContext,
        plan: SinkPlan,
        (metrics, index): (&Arc<RuleMetrics>, usize),
        rule_inputs: &RuleInputs,
        &Launch { is_on_cycle, is_durable, ref booted, numbering, .. }: &Launch,
        qos: u8,
    ) -> Result<Self> {
        let probe = SinkProbe::new(metrics.clone(), index);
        let has_outbox = matches!(plan.kind, SinkKind::Connector { .. });
        let expiry = plan.expiry.filter(|_| !has_outbox).map(|expiry| expiry.as_millis() as i64);
        let row_shaper = || Some(plan.encoding.rows()).filter(|encoder| !encoder.is_identity()).map(Box::new);
        let route = match plan.kind {
            SinkKind::Memory { topic, row_kind, merges } => {
                probe.connectivity().up();
                let mut encoder = row_shaper();
                if let Some(encoder) = encoder.as_mut().filter(|_| topic.starts_with(LIVE_PREFIX)) {
                    encoder.keep_results();
                }
                let backpressure = if is_on_cycle { BackpressureMode::None } else { BackpressureMode::WhileBusy };
                Route::Memory(MemorySink {
                    topics: context.topics.clone(),
                    topic,
                    encoder,
                    row_kind,
                    merges,
                    backpressure,
                })
            }
            SinkKind::Queue(name) => {
                probe.connectivity().up();
                Route::Queue(QueueSink::new(
                    context.queues.logs().get(&name)?,
                    row_shaper(),
                    &context.checkpoints,
                    rule_inputs.inbox(),
                ))
            }
            SinkKind::Connector { sink, resending } => {
                let name = queue_name(&metrics.rule, &metrics.set_aside.backlogs()[index]);
                let when_full = match qos {
                    _ if is_on_cycle && sink.writes_to_broker() => WhenFull::Shed,
                    0 if rule_inputs.shares_a_stream() => WhenFull::ShedIfDownOrSlow,
                    0 => WhenFull::ShedIfDown,
                    _ => WhenFull::Wait,
                };
                let quota = context.planner.settings().limits.outbox_bytes;
                let (spill, queued) = context.checkpoints.pending_writes().open_outbox(&name, quota, is_durable)?;
                let ids = match sink.wants_ids() {
                    true => {
                        let saved = context.checkpoints.pending_writes().read(Section::Checkpoint, &ids_key(&name))?;
                        // A group's messages may come again on any node, and no two nodes have the same.
                        let assignment = if numbering == super::Numbering::Origin {
                            Default::default()
                        } else {
                            context.planner.settings().assignment
                        };
                        // By position, which is the same on every node, whatever edits the rule has had there.
                        let position = backlog_name(metrics.rank(index), &plan.sink_type);
                        let scope = format!("{} {assignment}", queue_name(&metrics.rule, &position));
                        let saved = saved.as_deref().filter(|_| is_durable);
                        Some(Box::new(MessageIds::new(numbering, scope, rule_inputs.connectivities().collect(), saved)))
                    }
                    false => None,
                };
                let outbox = Outbox::open(OutboxPlan {
                    name,
                    checkpoints: is_durable.then(|| context.checkpoints.clone()),
                    booted: booted.clone(),
                    spill,
                    queued: queued as usize,
                    transport: sink.open(probe.connectivity().clone()),
                    is_direct: sink.is_local() && when_full != WhenFull::Shed,
                    holds_rows: sink.stores_rows(),
                    when_full,
                    resending,
                    probe: probe.clone(),
                    clock: context.planner.settings().clock,
                });
                Route::Connector(Box::new(ConnectorSink {
                    encoding: Encoding::new(plan.encoding.messages(), ids),
                    outbox,
                }))
            }
        };
        Ok(Self { probe, route, arrivals: Timestamp::MIN..=Timestamp::MAX, expiry })
    }

    /// Says when the input of the next results arrived, from the first to the last.
    pub fn set_arrivals(&mut self, arrivals: RangeInclusive<Timestamp>) {
        self.arrivals = arrivals;
    }

    /// The last output may take the rows away instead of copying them.
    pub fn accept(&mut self, results: &mut Batch, is_last: bool, now: Timestamp, pending: &mut PendingBackpressure) {
        let rows = results.row_count();
        let mut fresh = self.expiry.and_then(|expiry| self.without_expired(results, now - expiry, now));
        let results = fresh.as_mut().unwrap_or(results);
        let mut errors = Vec::new();
        let template_misses = match &mut self.route {
            Route::Memory(sink) => {
                let sent = sink.publish(results, is_last, now, pending, &mut errors);
                self.probe.note_sent(sent);
                sink.encoder.as_ref().map_or(0, |encoder| encoder.template_misses())
            }
            Route::Queue(sink) => {
                self.probe.note_sent(sink.append(results, now, &mut errors));
                0
            }
            Route::Connector(connector) => {
                let ConnectorSink { encoding, outbox } = &mut **connector;
                encoding.encode(results, &self.arrivals, now, outbox.open_messages(), &mut errors);
                encoding.template_misses()
            }
        };
        self.probe.note_accepted(rows, template_misses, now);
        self.note_failed(&errors, now);
    }

    /// `None` where no input arrived as early as `horizon`.
    fn without_expired(&self, results: &Batch, horizon: Timestamp, now: Timestamp) -> Option<Batch> {
        if *self.arrivals.start() > horizon {
            return None;
        }
        let mut fresh = Batch::default();
        let mut expired = Vec::new();
        results.map_rows(&mut fresh, |event, out| {
            match event.envelope.time.min(*self.arrivals.end()) > horizon {
                true => out.push(event),
                false => expired.push(RowError::new(EXPIRED).of(event.row)),
            }
            Ok(())
        });
        fresh.hops = results.hops;
        self.probe.note_expired(expired.len(), now);
        self.probe.note_errors(&expired, now);
        Some(fresh)
    }

    fn note_failed(&self, errors: &[RowError], now: Timestamp) {
        self.probe.set_aside().keep_results(self.probe.index(), errors, now);
        self.probe.note_errors(errors, now);
    }

    /// Whether so many more messages would make the rule wait, or shed older ones.
    pub fn would_overflow(&self, messages: usize) -> bool {
        matches!(&self.route, Route::Connector(connector) if connector.outbox.would_overflow(messages))
    }

    /// Takes messages that an action of the same type had set aside.
    pub fn resend(&mut self, messages: &TimedMessages) {
        if let Route::Connector(connector) = &mut self.route {
            messages.iter().for_each(|message| connector.outbox.open_messages().push(message));
        }
    }

    /// When results that wait for `lingerInterval` are due.
    pub fn deadline(&self) -> Option<Timestamp> {
        if let Route::Connector(connector) = &self.route { connector.encoding.deadline() } else { None }
    }

    pub fn flush(&mut self, now: Timestamp) {
        if let Route::Connector(connector) = &mut self.route {
            let ConnectorSink { encoding, outbox } = &mut **connector;
            let mut errors = Vec::new();
            encoding.flush(now, outbox.open_messages(), &mut errors);
            self.note_failed(&errors, now);
        }
    }

    /// Sends on what was accepted, and waits until there is room for more. Cancel-safe.
    pub async fn wait_for_capacity(&mut self) {
        match &mut self.route {
            Route::Memory(_) => {}
            Route::Queue(sink) => Box::pin(sink.wait_for_capacity(self.probe.connectivity())).await,
            Route::Connector(connector) => connector.outbox.dispatch().await,
        }
    }

    /// Waits until all is delivered, or the link is down and `waits_for_delivery` says no. Cancel-safe.
    pub async fn drain(&mut self, waits_for_delivery: impl Fn() -> bool) {
        if let Route::Connector(connector) = &mut self.route {
            connector.outbox.drain(waits_for_delivery).await;
        }
    }

    /// For a checkpoint. After a crash, results that were held for `batchSize` leave as a short batch.
    pub fn snapshot(&mut self) -> Option<OutputSnapshot> {
        let Route::Connector(connector) = &mut self.route else { return None };
        let ConnectorSink { encoding, outbox } = &mut **connector;
        Some(OutputSnapshot { ids: encoding.saved_ids(), ..outbox.snapshot(&encoding.held()) })
    }

    /// Returns what a durable rule's next checkpoint must hold.
    pub async fn close(self) -> Option<OutputSnapshot> {
        let Route::Connector(connector) = self.route else { return None };
        let ConnectorSink { encoding, outbox } = *connector;
        Some(OutputSnapshot { ids: encoding.saved_ids(), ..outbox.close().await? })
    }
}

impl MemorySink {
    /// Returns how many rows were published.
    fn publish(
        &mut self,
        results: &mut Batch,
        may_take: bool,
        now: Timestamp,
        pending: &mut PendingBackpressure,
        errors: &mut Vec<RowError>,
    ) -> usize {
        let hops = results.hops;
        let marked = self.row_kind.as_ref().map(|fields| mark_row_kinds(results, &fields.kind, errors));
        let mut by_topic = Vec::new();
        let whole = match (&mut self.encoder, marked) {
            (Some(encoder), marked) => {
                encoder.shape(marked.as_ref().unwrap_or(results), now, &mut by_topic, errors);
                None
            }
            (None, Some(marked)) => Some(marked),
            (None, None) => Some(if may_take { results.take() } else { results.clone() }),
        };
        let delete_key = self.row_kind.as_ref().map(|fields| fields.key.as_str());
        let mut sent = 0;
        let mut publish = |topic: &str, mut batch: Batch| {
            sent += batch.row_count();
            batch.hops = hops;
            self.topics.publish(
                Publication {
                    sender: Sender::Engine,
                    topic,
                    time: now,
                    delete_key,
                    merges: self.merges,
                    backpressure: self.backpressure,
                },
                batch,
                pending,
                errors,
            );
        };
        whole.into_iter().for_each(|batch| publish(&self.topic, batch));
        by_topic.into_iter().for_each(|(topic, batch)| publish(&topic, batch));
        sent
    }
}

fn mark_row_kinds(results: &Batch, field: &str, errors: &mut Vec<RowError>) -> Batch {
    let mut marked = Batch::with_capacity(results.len(), results.value_count());
    results.map_rows(&mut marked, |EventRef { row, envelope }, out| {
        match Action::of(row.get(field), field) {
            Ok(action) => {
                let kind = if action == Some(Action::Delete) { RowKind::Delete } else { RowKind::Upsert };
                out.push(EventRef { row, envelope: Envelope { kind, ..envelope } });
            }
            Err(error) => errors.push(error.of(row)),
        }
        Ok(())
    });
    marked
}
