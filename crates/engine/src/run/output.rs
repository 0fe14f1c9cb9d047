//! One action of a running rule: rows onto a memory topic or into a queue, or messages into an outbox.

use std::sync::Arc;

use brooklet_codec::{MessageEncoder, RowEncoder};
use brooklet_connector::Action;
use brooklet_core::data::{Batch, EncodedMessages, Envelope, EventRef, RowError, RowKind, Text, Timestamp};
use brooklet_store::Section;

use super::message_ids::MessageIds;
use super::metrics::SinkProbe;
use super::outbox::{Outbox, OutboxPlan};
use super::queue_sink::QueueSink;
use super::{Launch, RuleInputs, RuleMetrics, RunContext, queue_prefix};
use crate::bus::{BackpressureMode, PendingBackpressure, Publication, Topics};
use crate::checkpoint::{OutputSnapshot, ids_key};
use crate::error::Result;
use crate::planner::connectors::{RowKindFields, SinkKind, SinkPlan};

pub struct Output {
    probe: SinkProbe,
    route: Route,
}

enum Route {
    Memory(MemorySink),
    Queue(QueueSink),
    Connector(Box<(MessageEncoder, Outbox, Option<Box<MessageIds>>)>),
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
        let row_shaper = || Some(plan.encoding.rows()).filter(|encoder| !encoder.is_identity()).map(Box::new);
        let route = match plan.kind {
            SinkKind::Memory { topic, row_kind, merges } => {
                probe.connectivity().up();
                let encoder = row_shaper();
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
                let name = format!("{}out/{}-{}", queue_prefix(&metrics.rule), metrics.rank(index), plan.sink_type);
                let never_waits = is_on_cycle && sink.writes_to_broker();
                let quota = context.planner.settings().limits.outbox_bytes;
                let spill = context.checkpoints.pending_writes().open_queue(
                    &name,
                    quota,
                    EncodedMessages::bytes,
                    is_durable,
                )?;
                let ids = match sink.wants_ids() {
                    true => {
                        let saved = context.checkpoints.pending_writes().read(Section::Checkpoint, &ids_key(&name))?;
                        // A group's messages may come again on any node, and no two nodes have the same.
                        let assignment = if numbering == super::Numbering::Origin {
                            Default::default()
                        } else {
                            context.planner.settings().assignment
                        };
                        let scope = format!("{name} {assignment}");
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
                    transport: sink.open(probe.connectivity().clone()),
                    is_direct: sink.is_local() && !never_waits,
                    never_waits,
                    sheds_when_down: qos == 0,
                    resending,
                    probe: probe.clone(),
                    clock: context.planner.settings().clock,
                });
                Route::Connector(Box::new((plan.encoding.messages(), outbox, ids)))
            }
        };
        Ok(Self { probe, route })
    }

    /// The last output may take the rows away instead of copying them.
    pub fn accept(&mut self, results: &mut Batch, is_last: bool, now: Timestamp, pending: &mut PendingBackpressure) {
        let rows = results.row_count();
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
                let (encoder, outbox, ids) = &mut **connector;
                match ids {
                    None => encoder.shape(results, now, outbox.open_messages(), &mut errors),
                    Some(ids) => ids.shape((encoder, results), now, outbox.open_messages(), &mut errors),
                }
                encoder.template_misses()
            }
        };
        self.probe.note_accepted(rows, template_misses, now);
        self.probe.note_errors(&errors, now);
    }

    /// When results that wait for `lingerInterval` are due.
    pub fn deadline(&self) -> Option<Timestamp> {
        if let Route::Connector(connector) = &self.route { connector.0.deadline() } else { None }
    }

    pub fn flush(&mut self, now: Timestamp) {
        if let Route::Connector(connector) = &mut self.route {
            let (encoder, outbox, ids) = &mut **connector;
            let mut errors = Vec::new();
            match ids {
                None => encoder.flush(outbox.open_messages(), &mut errors),
                Some(ids) => ids.flush(encoder, outbox.open_messages(), &mut errors),
            }
            self.probe.note_errors(&errors, now);
        }
    }

    /// Sends on what was accepted, and waits until there is room for more. Cancel-safe.
    pub async fn wait_for_capacity(&mut self) {
        match &mut self.route {
            Route::Memory(_) => {}
            Route::Queue(sink) => sink.wait_for_capacity(self.probe.connectivity()).await,
            Route::Connector(connector) => connector.1.dispatch().await,
        }
    }

    /// Waits until all is delivered, or the link is down and `waits_for_delivery` says no. Cancel-safe.
    pub async fn drain(&mut self, waits_for_delivery: impl Fn() -> bool) {
        if let Route::Connector(connector) = &mut self.route {
            connector.1.drain(waits_for_delivery).await;
        }
    }

    /// For a checkpoint. After a crash, results that were held for `batchSize` leave as a short batch.
    pub fn snapshot(&mut self) -> Option<OutputSnapshot> {
        let Route::Connector(connector) = &mut self.route else { return None };
        let (encoder, outbox, ids) = &mut **connector;
        Some(OutputSnapshot { ids: ids.as_ref().map(|ids| ids.save()), ..outbox.snapshot(&encoder.held()) })
    }

    /// Returns what a durable rule's next checkpoint must hold.
    pub async fn close(self) -> Option<OutputSnapshot> {
        let Route::Connector(connector) = self.route else { return None };
        let (_, outbox, ids) = *connector;
        Some(OutputSnapshot { ids: ids.map(|ids| ids.save()), ..outbox.close().await? })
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
                Publication { topic, time: now, delete_key, merges: self.merges, backpressure: self.backpressure },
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
            Err(error) => errors.push(error),
        }
        Ok(())
    });
    marked
}
