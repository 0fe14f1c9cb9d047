//! What a poll remembers of the rows that it has read lately, so that it can tell one that commits late among them.
//!
//! Writers take their ids and times before they commit, so a row can appear behind the position. The recent range
//! of the indexes is kept as a few spans. The database counts each, and one whose count has changed is read again.
//!
//! Invariant: a span knows every row that has been sent from its range, and no two spans overlap.

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Timestamp, Value};
use foldhash::HashMap;

use super::pages::Position;

/// Each costs the database a count at each poll.
const MAX_SPANS: usize = 8;
/// Each costs up to 10 bytes of the source's offset.
const MAX_ROWS: usize = 8192;

/// Checksums that stand for a row. Only rows with equal indexes are told apart by their cells, since those may
/// be updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub indexes: u32,
    pub cells: u32,
}

/// How many rows a span has. A query's `LIMIT` can keep `all` as it was, but then a late row changes `before_end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub all: u64,
    pub before_end: u64,
}

/// The rows after one position, and up to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub after: Position,
    pub end: Position,
    /// When its last rows were first read.
    pub read_at: Timestamp,
    /// What the database counted when the span was last read.
    pub tally: Tally,
    seen: Vec<Fingerprint>,
}

/// The spans in which a row may still appear, the oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookback {
    pub spans: Vec<Span>,
}

impl Span {
    /// `seen` are the rows of a page, in order.
    pub fn new(after: Position, end: Position, seen: Vec<Fingerprint>, read_at: Timestamp) -> Self {
        let is_before_end = |row: &&Fingerprint| seen.last().is_some_and(|last| last.indexes != row.indexes);
        let tally = Tally { all: seen.len() as u64, before_end: seen.iter().filter(is_before_end).count() as u64 };
        Self { after, end, read_at, tally, seen }
    }

    /// Whether it has one row for each id in its range, and so no place for another.
    pub fn is_gapless(&self) -> bool {
        let id = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let ([after], [end]) = (&self.after[..], &self.end[..]) else { return false };
        let ids = id(after).zip(id(end)).map(|(after, end)| end.abs_diff(after));
        let has_ties = self.seen.array_windows().any(|[first, second]| first.indexes == second.indexes);
        ids == Some(self.seen.len() as u64) && !has_ties
    }

    /// Says for each row of a page of this span whether it is new, and remembers the page.
    ///
    /// Where a row joins others with equal indexes, one of those that has been updated cannot be told from it. Both
    /// count as new, since a repeat is better than a loss.
    pub fn take_new(&mut self, page: &[Fingerprint]) -> Vec<bool> {
        // How many more rows each value of the indexes has than it had.
        let mut surplus = HashMap::<u32, i64>::default();
        let mut known = HashMap::<Fingerprint, i64>::default();
        page.iter().for_each(|row| *surplus.entry(row.indexes).or_default() += 1);
        for row in &self.seen {
            *surplus.entry(row.indexes).or_default() -= 1;
            *known.entry(*row).or_default() += 1;
        }
        let is_new = |row: &Fingerprint| {
            let times_known = known.entry(*row).or_default();
            *times_known -= 1;
            *times_known < 0 && surplus[&row.indexes] > 0
        };
        let are_new = page.iter().map(is_new).collect();
        // Rows that have gone stay known, in case they are put back.
        self.seen.retain(|row| surplus[&row.indexes] < 0);
        self.seen.extend(page.iter().filter(|row| surplus[&row.indexes] >= 0));
        are_new
    }

    /// Gives up the range up to `end`, whose rows are `page`, if the span has grown past the bound.
    pub fn shed(&mut self, end: &Position, page: &[Fingerprint]) {
        if self.seen.len() > MAX_ROWS {
            let shed: foldhash::HashSet<_> = page.iter().map(|row| row.indexes).collect();
            self.seen.retain(|row| !shed.contains(&row.indexes));
            self.after = end.clone();
        }
    }

    fn append(&mut self, next: Self) {
        self.tally = Tally { all: self.tally.all + next.tally.all, before_end: self.tally.all + next.tally.before_end };
        self.end = next.end;
        self.read_at = next.read_at;
        self.seen.extend(next.seen);
    }
}

impl Lookback {
    /// Adds the newest span. Past the bounds, those without a gap are forgotten first, and then the oldest.
    pub fn push(&mut self, span: Span) {
        self.spans.push(span);
        while self.spans.iter().map(|span| span.seen.len()).sum::<usize>() > MAX_ROWS {
            self.forget_one();
        }
        if self.spans.len() > MAX_SPANS && !self.merge_smallest() {
            self.forget_one();
        }
    }

    fn forget_one(&mut self) {
        self.spans.remove(self.spans.iter().position(Span::is_gapless).unwrap_or(0));
    }

    /// False where no two spans adjoin.
    fn merge_smallest(&mut self) -> bool {
        let pairs = self.spans.array_windows().enumerate().filter(|(_, [first, second])| first.end == second.after);
        let smallest = pairs.min_by_key(|(_, [first, second])| first.seen.len() + second.seen.len());
        let Some((at, _)) = smallest else { return false };
        let second = self.spans.remove(at + 1);
        self.spans[at].append(second);
        true
    }
}

impl Persist for Fingerprint {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.indexes);
        into.put(&self.cells);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { indexes: from.get()?, cells: from.get()? })
    }
}

impl Persist for Span {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.after);
        into.put(&self.end);
        into.put(&self.read_at);
        into.put(&self.tally.all);
        into.put(&self.tally.before_end);
        into.put(&self.seen);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self {
            after: from.get()?,
            end: from.get()?,
            read_at: from.get()?,
            tally: Tally { all: from.get()?, before_end: from.get()? },
            seen: from.get()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(rows: &[(u32, u32)]) -> Vec<Fingerprint> {
        rows.iter().map(|&(indexes, cells)| Fingerprint { indexes, cells }).collect()
    }

    fn span_of_ids(after: u32, ids: impl Iterator<Item = u32>) -> Span {
        let seen = Vec::from_iter(ids.map(|id| Fingerprint { indexes: id, cells: id }));
        let end = seen.last().unwrap().indexes;
        Span::new(vec![Value::Int(after.into())], vec![Value::Int(end.into())], seen, 0)
    }

    #[test]
    fn only_a_row_that_was_not_there_is_new() {
        let mut span = Span::new(Vec::new(), Vec::new(), rows(&[(1, 10), (3, 30), (4, 40)]), 0);
        // The first is updated, the second late, and the others have late twins.
        let page = rows(&[(1, 11), (2, 20), (3, 31), (3, 30), (4, 40), (4, 40)]);
        assert_eq!(span.take_new(&page), [false, true, true, false, false, true]);
        assert_eq!(span.take_new(&page), [false; 6]);
        assert_eq!(span.take_new(&rows(&[(1, 12), (1, 13)])), [true, true], "either may be the updated one");
    }

    #[test]
    fn a_gap_outlasts_many_rows_without_one() {
        let mut lookback = Lookback::default();
        lookback.push(span_of_ids(0, 2..=100));
        for after in (100..100_000).step_by(100) {
            lookback.push(span_of_ids(after, after + 1..=after + 100));
            assert!(lookback.spans.len() <= MAX_SPANS);
            assert!(lookback.spans.iter().map(|span| span.seen.len()).sum::<usize>() <= MAX_ROWS);
        }
        assert_eq!(lookback.spans[0].take_new(&rows(&[(1, 1), (2, 2)])), [true, false]);
    }
}
