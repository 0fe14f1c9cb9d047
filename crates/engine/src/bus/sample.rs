//! A few of the rows that a fan-out has carried lately, to explain what its rules make of them.
//!
//! Invariant: the cost grows with neither the traffic nor the readers. A fan-out copies a bounded number
//! of rows each second, and all feeds together keep a bounded number of bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_core::data::{Batch, Column, Entry, Row, Text, Timestamp};

/// How many rows are kept, and how many are copied in a second.
pub const SAMPLE_ROWS: usize = 200;
const SECOND: u64 = 1000;
const BYTES_OF_ONE: usize = 128 << 10;
const BYTES_OF_ALL: usize = 1 << 20;

/// The memory for samples. Those that hold a clone of it divide it evenly.
#[derive(Clone, Default)]
pub struct SampleBudget(Arc<()>);

pub(super) struct Sampler {
    budget: SampleBudget,
    rows: VecDeque<Sampled>,
    bytes: usize,
    last_arrival: Option<Timestamp>,
    second_began: Timestamp,
    copied: usize,
}

struct Sampled {
    row: Row,
    topic: Option<Text>,
    bytes: usize,
}

#[derive(Default)]
pub struct Sample {
    /// Oldest first.
    pub rows: Vec<Row>,
    /// The topic of each of the rows. It is empty for those of a table.
    pub topics: Vec<Option<Text>>,
    pub last_arrival: Option<Timestamp>,
}

impl Sampler {
    pub fn new(budget: SampleBudget) -> Self {
        Self { budget, rows: VecDeque::new(), bytes: 0, last_arrival: None, second_began: 0, copied: 0 }
    }

    #[inline]
    pub fn offer(&mut self, batch: &Batch) {
        let Some(time) = batch.last_time() else { return };
        self.last_arrival = Some(time);
        if time.abs_diff(self.second_began) >= SECOND {
            self.second_began = time;
            self.copied = 0;
        }
        if self.copied < SAMPLE_ROWS {
            self.copy(batch);
        }
    }

    #[inline(never)]
    fn copy(&mut self, batch: &Batch) {
        let share = BYTES_OF_ONE.min(BYTES_OF_ALL / Arc::strong_count(&self.budget.0));
        for position in batch.len().saturating_sub(SAMPLE_ROWS - self.copied)..batch.len() {
            let Entry::Row { event, .. } = batch.entry(position) else { continue };
            let row = event.row.abridged();
            // Devices that use ids as keys have a new shape for every row.
            let shares_shape = self.rows.back().is_some_and(|last| Arc::ptr_eq(last.row.view().shape, event.row.shape));
            let bytes =
                row.view().bytes() + if shares_shape { 0 } else { row.view().shape.len() * size_of::<Column>() };
            let topic = event.envelope.meta.and_then(|meta| meta.get("topic")?.as_str().map(Text::from));
            let bytes = bytes + topic.as_ref().map_or(0, |topic| topic.len());
            while self.rows.len() == SAMPLE_ROWS || self.bytes + bytes > share {
                let Some(freed) = self.rows.pop_front() else { break };
                self.bytes -= freed.bytes;
            }
            self.rows.push_back(Sampled { row, topic, bytes });
            self.bytes += bytes;
            self.copied += 1;
        }
    }

    pub fn sample(&self) -> Sample {
        Sample {
            rows: self.rows.iter().map(|it| it.row.clone()).collect(),
            topics: self.rows.iter().map(|it| it.topic.clone()).collect(),
            last_arrival: self.last_arrival,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use brooklet_core::data::{Envelope, Shape, Value};

    fn batch(values: impl Iterator<Item = Value>, time: Timestamp) -> Batch {
        let shape = Shape::of(["n"]);
        Batch::of_rows(&values.map(|value| Row::new(shape.clone(), [value])).collect::<Vec<_>>(), Envelope::at(time))
    }

    #[test]
    fn a_burst_is_copied_once_a_second() {
        let mut sampler = Sampler::new(SampleBudget::default());
        let newest = |sampler: &Sampler| sampler.sample().rows.last().and_then(|row| row.get("n")?.as_i64());
        sampler.offer(&batch((0..256).map(Value::Int), 5000));
        sampler.offer(&batch((256..512).map(Value::Int), 5999));
        assert_eq!((newest(&sampler), sampler.last_arrival), (Some(255), Some(5999)));
        sampler.offer(&batch((512..515).map(Value::Int), 6000));
        assert_eq!((newest(&sampler), sampler.rows.len()), (Some(514), SAMPLE_ROWS));
    }

    #[test]
    fn many_feeds_of_large_rows_share_one_budget() {
        let budget = SampleBudget::default();
        let mut samplers: Vec<_> = (0..500).map(|_| Sampler::new(budget.clone())).collect();
        let large = batch((0..50).map(|_| Value::Bytes(vec![0; 1 << 16].into())), 5000);
        samplers.iter_mut().for_each(|sampler| sampler.offer(&large));
        assert!(samplers.iter().all(|sampler| !sampler.rows.is_empty()));
        let kept = samplers.iter().flat_map(|sampler| &sampler.rows).map(|sampled| sampled.row.view().bytes());
        assert!(kept.sum::<usize>() <= BYTES_OF_ALL);
    }
}
