//! Compares the results of two versions of a rule as they come, in bounded memory.
//!
//! Two results are the same if they have the same values and are about the same time: that of their row, or of their
//! window. One may be sent later than the other, so a result waits for its match until the room is needed.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use brooklet_core::data::{Batch, EventRef, Row, Timestamp};
use foldhash::HashMap;
use foldhash::quality::FixedState;

/// How many equal parts of the period the results are counted in.
pub const TIMELINE_STEPS: usize = 48;
/// What a waiting result takes besides its row, with the spare room of the queue and the table.
const WAITING_BYTES: usize = 192;

/// The server's version of a rule, or that of an edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// A result that only one side has.
#[derive(Debug, PartialEq)]
pub struct Difference {
    pub side: Side,
    /// When it was sent, or would have been.
    pub time: Timestamp,
    pub row: Row,
}

/// How the results of one rule compare.
pub struct RuleOutcome {
    /// The results of the server's version, in each step of the period.
    pub before: [u64; TIMELINE_STEPS],
    pub after: [u64; TIMELINE_STEPS],
    pub added: u64,
    pub removed: u64,
    /// The first ones, in the order of time.
    pub differences: Vec<Difference>,
}

/// The comparison of one rule's two sides.
pub struct Comparison {
    outcome: RuleOutcome,
    range: Range<Timestamp>,
    max_differences: usize,
    max_bytes: usize,
    /// Oldest first. One that has found its match stays until it is at the front.
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    /// By fingerprint, the results in `waiting`.
    balances: HashMap<u64, Balance>,
}

struct Waiting {
    side: Side,
    fingerprint: u64,
    time: Timestamp,
    /// `None` once enough differences are known.
    row: Option<Row>,
}

/// How many equal results wait on each side. Those that are matched are the older ones.
#[derive(Default, PartialEq)]
struct Balance {
    unmatched: [u32; 2],
    matched: [u32; 2],
}

impl Waiting {
    fn bytes(&self) -> usize {
        WAITING_BYTES + self.row.as_ref().map_or(0, |row| row.view().bytes())
    }
}

fn fingerprint_of(result: EventRef<'_>) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    result.envelope.time.hash(&mut hasher);
    result.row.sorted().for_each(|column| column.hash(&mut hasher));
    hasher.finish()
}

impl Comparison {
    pub fn new(range: Range<Timestamp>, max_differences: usize, max_bytes: usize) -> Self {
        let none = [0; TIMELINE_STEPS];
        Self {
            outcome: RuleOutcome { before: none, after: none, added: 0, removed: 0, differences: Vec::new() },
            range,
            max_differences,
            max_bytes,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            balances: HashMap::default(),
        }
    }

    /// Takes what `side` has sent at `now`. Without a side, both have.
    pub fn add(&mut self, side: Option<Side>, results: &Batch, now: Timestamp) {
        let length = (self.range.end - self.range.start).max(1);
        let step = ((now - self.range.start).clamp(0, length - 1) * TIMELINE_STEPS as i64 / length) as usize;
        let rows = results.row_count() as u64;
        if side != Some(Side::After) {
            self.outcome.before[step] += rows;
        }
        if side != Some(Side::Before) {
            self.outcome.after[step] += rows;
        }
        let Some(side) = side else { return };
        results.events().for_each(|result| self.match_up(side, result, now));
        // The other side may still have its turn at this instant.
        while self
            .waiting
            .front()
            .is_some_and(|oldest| self.is_matched(oldest) || (self.waiting_bytes > self.max_bytes && oldest.time < now))
        {
            self.settle_oldest();
        }
    }

    fn match_up(&mut self, side: Side, result: EventRef<'_>, now: Timestamp) {
        let fingerprint = fingerprint_of(result);
        let balance = self.balances.entry(fingerprint).or_default();
        let other = 1 - side as usize;
        if balance.unmatched[other] > 0 {
            balance.unmatched[other] -= 1;
            balance.matched[other] += 1;
            return;
        }
        balance.unmatched[side as usize] += 1;
        let row = (self.outcome.differences.len() < self.max_differences).then(|| result.row.to_row());
        let waiting = Waiting { side, fingerprint, time: now, row };
        self.waiting_bytes += waiting.bytes();
        self.waiting.push_back(waiting);
    }

    fn is_matched(&self, oldest: &Waiting) -> bool {
        self.balances.get(&oldest.fingerprint).is_some_and(|balance| balance.matched[oldest.side as usize] > 0)
    }

    fn settle_oldest(&mut self) {
        let Some(oldest) = self.waiting.pop_front() else { return };
        self.waiting_bytes -= oldest.bytes();
        let Waiting { side, fingerprint, time, row } = oldest;
        let balance = self.balances.entry(fingerprint).or_default();
        if balance.matched[side as usize] > 0 {
            balance.matched[side as usize] -= 1;
        } else {
            balance.unmatched[side as usize] -= 1;
            match side {
                Side::Before => self.outcome.removed += 1,
                Side::After => self.outcome.added += 1,
            }
            if self.outcome.differences.len() < self.max_differences {
                self.outcome.differences.extend(row.map(|row| Difference { side, time, row }));
            }
        }
        if *balance == Balance::default() {
            self.balances.remove(&fingerprint);
        }
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn finish(mut self) -> RuleOutcome {
        while !self.waiting.is_empty() {
            self.settle_oldest();
        }
        self.outcome
    }
}

#[cfg(test)]
mod tests {
    use brooklet_core::data::{Envelope, Value};

    use super::*;

    fn row(number: i64) -> Row {
        Row::from_pairs([("n", Value::Int(number))])
    }

    fn results(numbers: &[i64], time: Timestamp) -> Batch {
        Batch::of_rows(&Vec::from_iter(numbers.iter().copied().map(row)), Envelope::at(time))
    }

    #[test]
    fn a_result_that_is_only_sent_later_is_no_difference() {
        let mut comparison = Comparison::new(0..100, 5, 1 << 20);
        comparison.add(Some(Side::Before), &results(&[1, 1, 2], 10), 11);
        comparison.add(Some(Side::After), &results(&[2, 1], 10), 15);
        comparison.add(Some(Side::After), &results(&[1], 20), 25);
        let outcome = comparison.finish();
        let removed = Difference { side: Side::Before, time: 11, row: row(1) };
        let added = Difference { side: Side::After, time: 25, row: row(1) };
        assert_eq!(outcome.differences, [removed, added]);
    }

    #[test]
    fn memory_stays_bounded_and_counts_stay_exact() {
        let mut comparison = Comparison::new(0..10_000, 3, 4096);
        for time in 0..10_000 {
            comparison.add(Some(Side::Before), &results(&[1, 2], time), time);
            comparison.add(Some(Side::After), &results(&[3, 2, 4], time), time);
            assert!(comparison.bytes() <= 4096 && comparison.balances.len() < 32);
        }
        let outcome = comparison.finish();
        assert_eq!([outcome.removed, outcome.added], [10_000, 20_000]);
        assert_eq!(Vec::from_iter(outcome.differences.into_iter().map(|it| it.row)), [1, 3, 4].map(row));
    }
}
