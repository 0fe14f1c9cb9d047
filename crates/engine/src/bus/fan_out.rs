//! One source's rows, handed to every rule that reads them.
//!
//! Invariant: each batch goes to the readers of one moment, so a reader that replaces another gets
//! exactly the batches that the other did not.

use std::sync::Arc;

use brooklet_core::data::{Batch, Text, Value};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::index::EqualityIndex;
use super::recorders::Recorders;
use super::retained::{HadByReader, HadRetained};
use super::sample::{Sample, SampleBudget, Sampler};
use super::{BackpressureMode, BlockedOn, Delivery, FullPolicy, Inbox, Item, PendingBackpressure};
use crate::history::{Position, Recorder, Series};

#[derive(Clone)]
pub struct Reader {
    pub inbox: Arc<Inbox>,
    pub input: usize,
    pub policy: FullPolicy,
    /// Set where the rule does nothing with a row unless this column has this value.
    pub equality: Option<(Text, Value)>,
}

impl Reader {
    pub fn deliver(&self, item: Item, backpressure: BackpressureMode, pending: &mut PendingBackpressure) {
        self.inbox.push(Delivery { input: self.input, item }, self.policy, backpressure, pending);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inbox, &other.inbox) && self.input == other.input
    }
}

/// Who has sent some rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// A source or a rule.
    Engine,
    /// An `INSERT`, a request or the embedding program, on a memory topic.
    Caller,
}

/// What a fan-out has carried. A reader's own metrics are the difference since it was attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub rows: u64,
    pub faults: u64,
    /// The payloads that gave rows although they were not valid JSON.
    pub repaired: u64,
}

#[derive(Default)]
pub struct FanOut {
    state: Mutex<State>,
    /// The reader that the source is waiting for.
    pub blocked_on: BlockedOn,
    released: CancellationToken,
}

#[derive(Default)]
struct State {
    plain: Vec<Reader>,
    indexes: Vec<EqualityIndex>,
    had_retained: HadByReader,
    traffic: Traffic,
    sampler: Option<Box<Sampler>>,
    recorders: Recorders,
}

impl State {
    fn remove(&mut self, reader: &Reader) {
        self.had_retained.remove(reader);
        match &reader.equality {
            Some(_) => self.indexes.retain_mut(|index| index.remove(reader)),
            None => self.plain.retain(|known| !known.is(reader)),
        }
    }
}

impl FanOut {
    /// A fan-out that keeps a sample of its rows.
    pub fn sampled(budget: &SampleBudget) -> Self {
        let state = State { sampler: Some(Box::new(Sampler::new(budget.clone()))), ..State::default() };
        Self { state: Mutex::new(state), ..Self::default() }
    }

    pub fn sample(&self) -> Sample {
        self.state.lock().sampler.as_ref().map(|sampler| sampler.sample()).unwrap_or_default()
    }

    /// Adds `reader` and, in the same step, removes `replaced`. Returns the traffic so far.
    pub fn attach(&self, reader: Reader, replaced: Option<&Reader>) -> Traffic {
        self.attach_recorded(reader, replaced, None).0
    }

    /// As [`FanOut::attach`], and has `recorder` record all that passes from now on, if it does not yet. Also returns
    /// the position in history of the first row that the reader gets.
    pub fn attach_recorded(
        &self,
        reader: Reader,
        replaced: Option<&Reader>,
        recorder: Option<&Arc<Recorder>>,
    ) -> (Traffic, Option<Position>) {
        let mut state = self.state.lock();
        recorder.into_iter().for_each(|recorder| state.recorders.add(recorder));
        replaced.into_iter().for_each(|replaced| state.remove(replaced));
        match &reader.equality {
            None => state.plain.push(reader),
            Some((column, value)) => {
                let known = state.indexes.iter().position(|index| index.covers(column, value));
                let position = known.unwrap_or_else(|| {
                    state.indexes.push(EqualityIndex::new(column, value));
                    state.indexes.len() - 1
                });
                state.indexes[position].insert(value.clone(), reader);
            }
        }
        (state.traffic, recorder.map(|recorder| recorder.position()))
    }

    /// The recorder that puts these rows into `series`, if a reader holds one.
    pub fn recorder_of(&self, series: &Series) -> Option<Arc<Recorder>> {
        self.state.lock().recorders.find(series)
    }

    /// From now on `reader` is not sent these retained messages.
    pub fn withhold(&self, reader: &Reader, had: HadRetained) {
        self.state.lock().had_retained.insert(reader, had);
    }

    pub fn withheld(&self, reader: &Reader) -> HadRetained {
        self.state.lock().had_retained.get(reader).cloned().unwrap_or_default()
    }

    pub fn detach(&self, reader: &Reader) {
        self.state.lock().remove(reader);
    }

    pub fn send(&self, item: &Item, backpressure: BackpressureMode, pending: &mut PendingBackpressure) {
        self.send_from(Sender::Engine, item, backpressure, pending);
    }

    pub fn send_from(
        &self,
        sender: Sender,
        item: &Item,
        backpressure: BackpressureMode,
        pending: &mut PendingBackpressure,
    ) {
        let mut state = self.state.lock();
        let State { plain, indexes, had_retained, traffic, sampler, recorders } = &mut *state;
        if let Item::Rows(batch) = item {
            traffic.count(batch);
            sampler.iter_mut().for_each(|sampler| sampler.offer(batch));
        }
        let had_retained = had_retained.concerns(item).then_some(&*had_retained);
        for recorder in recorders.iter().filter(|recorder| recorder.takes(sender)) {
            let unrecorded = had_retained.map_or_else(|| Some(item.clone()), |had| had.unrecorded(item.clone()));
            if let Some(Item::Rows(batch)) = unrecorded {
                recorder.record_input(&batch);
            }
        }
        let mut deliver = |reader: &Reader, item: Item| {
            let item = match had_retained.and_then(|all| all.get(reader)) {
                Some(had) => had.remove_from(item),
                None => Some(item),
            };
            item.into_iter().for_each(|item| reader.deliver(item, backpressure, pending));
        };
        for reader in plain {
            deliver(reader, item.clone());
        }
        for index in indexes {
            index.route(item, &mut deliver);
        }
    }

    /// Sends a source's rows, and waits until its readers have room for more.
    pub async fn send_and_wait(&self, batch: Batch, backpressure: BackpressureMode) {
        let mut pending = PendingBackpressure::default();
        self.send(&Item::Rows(Arc::new(batch)), backpressure, &mut pending);
        self.wait_for_room(pending).await;
    }

    pub async fn wait_for_room(&self, mut pending: PendingBackpressure) {
        self.released.run_until_cancelled(pending.wait_for_capacity(&self.blocked_on)).await;
    }

    /// The source is closing: it may hand over what it holds without waiting.
    pub fn release_source(&self) {
        self.released.cancel();
    }

    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }
}

impl Traffic {
    fn count(&mut self, batch: &Batch) {
        self.rows += batch.row_count() as u64;
        self.faults += batch.faults().len() as u64;
        self.repaired += u64::from(batch.repaired);
    }

    pub fn since(self, start: Self) -> Self {
        Self {
            rows: self.rows - start.rows,
            faults: self.faults - start.faults,
            repaired: self.repaired - start.repaired,
        }
    }
}
