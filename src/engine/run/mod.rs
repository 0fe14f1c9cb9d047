//! A rule while it runs: its taps on the sources, its task, and its outputs.
//!
//! Invariant: stopping loses nothing. Whatever has reached the rule is either processed and
//! delivered within a short grace, or saved on disk for its next run.

mod feeds;
mod fetching;
mod gauges;
mod outbox;
mod output;
mod saved;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use feeds::Feeds;
use feeds::Tap;
pub use gauges::{Gauges, topology};
use output::Output;
use saved::SavedState;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use worker::Worker;
pub use worker::{Ending, Leftovers};

use super::error::{EngineError, Result};
use super::rule::{Prepared, Rule};
use super::{Core, Event};
use crate::bus::{Inbox, Reader};
use crate::data::Text;
use crate::plan::RelationKind;

/// How long a stopping rule may take to drain.
const GRACE: Duration = Duration::from_secs(2);

/// The spill queues of a rule all have names that start with this.
pub fn queue_prefix(rule: &str) -> String {
    format!("rule/{rule}/")
}

/// The receiving end of a rule. It can be attached before the rule runs, and queues meanwhile.
pub struct Intake {
    inbox: Arc<Inbox>,
    /// For the scan tables that the rule reads by itself, which load before any stream is looked at.
    table_inbox: Option<Arc<Inbox>>,
    taps: Vec<Tap>,
}

pub struct Run {
    pub serial: u64,
    pub gauges: Arc<Gauges>,
    pub intake: Intake,
    fingerprint: String,
    stop: CancellationToken,
    task: JoinHandle<Leftovers>,
}

/// How a run is to differ from the plain one.
pub struct Launch {
    pub serial: u64,
    /// What the previous run saved.
    pub saved: Option<Vec<u8>>,
    pub is_on_cycle: bool,
}

impl Intake {
    /// Takes over from `replaced` on the sources that both read, with no row lost or doubled.
    pub fn attach(rule: &str, prepared: &mut Prepared, feeds: &mut Feeds, replaced: Option<&Self>) -> Self {
        let inputs = &prepared.plan.inputs;
        let names = || inputs.iter().map(|input| Text::from(input.relation.name.as_str()));
        let new_inbox = || Inbox::new(rule, names(), prepared.options.buffer_length);
        let mut intake = Self { inbox: new_inbox(), table_inbox: None, taps: Vec::with_capacity(inputs.len()) };
        for (input, source) in std::mem::take(&mut prepared.sources).into_iter().enumerate() {
            let is_table = inputs[input].relation.kind != RelationKind::Stream;
            let inbox = match is_table && source.sharing.is_none() {
                true => intake.table_inbox.get_or_insert_with(new_inbox),
                false => &intake.inbox,
            };
            let equality = prepared.plan.equality.clone();
            let reader = Reader { inbox: inbox.clone(), input, policy: source.policy, equality };
            intake.taps.push(feeds.attach(source, reader, is_table, replaced.and_then(|old| old.taps.get(input))));
        }
        intake
    }

    /// Returns where each of the sources had got to.
    pub async fn detach(&mut self, feeds: &mut Feeds) -> Vec<Option<Vec<u8>>> {
        self.table_inbox.iter().chain([&self.inbox]).for_each(|inbox| inbox.release_senders());
        let mut bookmarks = Vec::new();
        for tap in std::mem::take(&mut self.taps) {
            bookmarks.push(feeds.detach(tap).await);
        }
        bookmarks
    }
}

impl Run {
    /// Also returns whether the rule took up its saved state. A failure hands the intake back.
    pub fn launch(
        core: &Core,
        rule: &Rule,
        mut prepared: Prepared,
        (intake, feeds): (Intake, &mut Feeds),
        how: Launch,
    ) -> Result<(Self, bool), (Intake, EngineError)> {
        let id = &rule.definition.id;
        let saved =
            how.saved.map(|bytes| SavedState::restore(&bytes, &prepared.fingerprint, &mut prepared.plan.pipeline));
        let saved = match saved.transpose() {
            Ok(saved) => saved.flatten(),
            Err(error) => {
                let cause = format!("its saved state cannot be read ({error}); start the rule again to run without it");
                return Err((intake, EngineError::Invalid(cause)));
            }
        };
        for (input, tap) in intake.taps.iter().enumerate() {
            feeds.resume(tap, saved.as_ref().map(|saved| saved.bookmarks.get(input).cloned().flatten()));
        }

        let is_row_by_row = prepared.feeds_its_own_lookup();
        let Prepared { plan, options, sinks, fingerprint, .. } = prepared;
        let gauges = Arc::new(Gauges::new(rule, plan, &intake, &sinks));
        let quota = core.settings.limits.outbox_bytes;
        let opened =
            core.store.spill_queue(&format!("{}in", queue_prefix(id)), quota).map_err(EngineError::from).and_then(
                |spill| {
                    intake.inbox.spill_to(spill);
                    let open = |(index, sink)| Output::open(core, sink, (&gauges, index), options.qos, how.is_on_cycle);
                    sinks.into_iter().enumerate().map(open).collect::<Result<Vec<_>>>()
                },
            );
        let outputs = match opened {
            Ok(outputs) => outputs,
            Err(error) => return Err((intake, error)),
        };

        let worker = Worker::new(gauges.clone(), &intake, outputs, core.settings.clock, how.is_on_cycle, is_row_by_row);
        let stop = CancellationToken::new();
        let farewell = Farewell { events: core.events.clone(), rule: id.into(), serial: how.serial };
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let _farewell = farewell;
            Box::new(worker).run(stopped).await
        });
        Ok((Self { serial: how.serial, gauges, intake, fingerprint, stop, task }, saved.is_some()))
    }

    /// Leaves the sources, and tells the task to drain. Several rules can then drain side by side.
    pub async fn begin_stop(mut self, feeds: &mut Feeds) -> Stopping {
        let bookmarks = self.intake.detach(feeds).await;
        self.gauges.freeze_sources();
        self.stop.cancel();
        Stopping { run: self, bookmarks }
    }
}

pub struct Stopping {
    run: Run,
    bookmarks: Vec<Option<Vec<u8>>>,
}

pub struct Stopped {
    pub ending: Ending,
    pub gauges: Arc<Gauges>,
    /// For [`Launch::saved`].
    pub state: Option<Vec<u8>>,
}

impl Stopping {
    pub async fn finish(self) -> Stopped {
        let Run { gauges, intake, fingerprint, task, .. } = self.run;
        let Leftovers { ending, unread } = task.await.unwrap_or_else(|panic| Leftovers {
            ending: Ending::Failed(format!("an internal error stopped the rule ({panic}); please report it")),
            unread: Default::default(),
        });
        // A finished rule reads its input afresh next time, and a failed one may have failed by its state.
        let state = match ending {
            Ending::Stopped => SavedState { bookmarks: self.bookmarks }.save(&fingerprint, &gauges.pipeline.lock()),
            Ending::Done | Ending::Failed(_) => None,
        };
        if let Err(error) = intake.inbox.persist(unread) {
            tracing::error!(rule = %gauges.rule, "input that could not drain is lost: {error}");
        }
        Stopped { ending, gauges, state }
    }
}

/// Tells the engine that a rule's task has gone, even by a panic.
struct Farewell {
    events: tokio::sync::mpsc::UnboundedSender<Event>,
    rule: Text,
    serial: u64,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        // Nobody listens once the engine is shutting down, and then nobody needs to.
        _ = self.events.send(Event::Ended { rule: std::mem::take(&mut self.rule), serial: self.serial });
    }
}
