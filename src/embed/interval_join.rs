//! The join of two streams within a time bound, by itself: no engine, runtime or clock.
//!
//! Two rows match if their keys are equal and their times are within the bound. A pair comes out
//! when its second row is pushed. An unmatched row comes out once, when the other side's watermark
//! is strictly past its last possible partner. Nothing is retracted.
//!
//! ```
//! use brooklet::interval_join::{IntervalJoin, JoinKind, JoinSide};
//! use serde_json::json;
//!
//! let mut join = IntervalJoin::builder()
//!     .kind(JoinKind::Left)
//!     .key("id", "order")
//!     .time_columns("ts", "ts")
//!     .between_millis(0, 5_000)
//!     .build()?;
//!
//! join.push(JoinSide::Left, json!({"id": 1, "ts": 1_000}))?;
//! join.push(JoinSide::Left, json!({"id": 2, "ts": 2_000}))?;
//! let paid = join.push(JoinSide::Right, json!({"order": 1, "ts": 3_000, "amount": 9.5}))?;
//! assert_eq!(paid[0].right.as_ref().unwrap()["amount"], 9.5);
//!
//! let unpaid = join.advance_watermark(JoinSide::Right, 7_001);
//! assert_eq!(unpaid[0].left.as_ref().unwrap()["id"], 2);
//! assert_eq!(unpaid[0].right, None);
//! # Ok::<(), brooklet::Error>(())
//! ```

mod config;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use brooklet_core::data::{
    Batch, Column, Envelope, EventRef, Part, Shape, ShapeCache, ShapeMemo, StateReader, StateWriter, Value,
};
use brooklet_plan::operator::Operator;
use brooklet_plan::operator::interval_join::{self, Counts, LEFT, RIGHT};
use serde::Serialize;
use serde_json::{Map, Value as Json};

pub use self::config::{IntervalJoinBuilder, JoinKind, RowEncoding};
use super::Error;
use super::rows::to_json;

/// The hidden column that holds a joined row's time.
const STAMP: &str = "time";

/// One of a join's two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinSide {
    /// The stream of `FROM`, in SQL.
    Left,
    /// The stream of `JOIN`, in SQL.
    Right,
}

impl JoinSide {
    fn index(self) -> usize {
        if self == Self::Left { LEFT } else { RIGHT }
    }
}

/// A pair, or a row by itself.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JoinedRow {
    /// `None` where a right row comes out by itself.
    pub left: Option<Map<String, Json>>,
    /// `None` where a left row comes out by itself.
    pub right: Option<Map<String, Json>>,
    /// The later of a pair's two times, or a single row's own, in epoch milliseconds.
    pub time: i64,
}

/// What a join has done since it was built, or since [`IntervalJoin::reset_metrics`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JoinMetrics {
    /// Left rows that were pushed, late ones included.
    pub left_events: u64,
    /// Right rows that were pushed, late ones included.
    pub right_events: u64,
    /// Pairs found. A semi or anti join finds only a row's first.
    pub matches: u64,
    /// Left rows that came out as unmatched.
    pub unmatched_left: u64,
    /// Right rows that came out as unmatched.
    pub unmatched_right: u64,
    /// Rows that came after their side's watermark had passed them.
    pub late_events: u64,
    /// Kept rows that were let go.
    pub state_cleanups: u64,
    /// Rows that were kept as [`RowEncoding::CpuFriendly`].
    pub cpu_friendly_encodes: u64,
    /// Rows that were kept as [`RowEncoding::Compact`].
    pub compact_encodes: u64,
    /// Rows that caused no clean-up while the other side was idle.
    pub asymmetric_skips: u64,
    /// Keys that were freed with their last row.
    pub idle_key_cleanups: u64,
    /// Rows that were never kept, because the other side was already past them.
    pub build_side_prunes: u64,
    /// The keys that have rows now.
    pub tracked_keys: u64,
    /// Roughly the memory that rows and keys take now.
    pub state_bytes: u64,
}

/// How one side stands. Clock times are those of [`IntervalJoin::advance_clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SideStats {
    /// Rows that were pushed.
    pub events_received: u64,
    /// Rows since the write rate was last worked out.
    pub events_this_window: u64,
    /// Rows a second, worked out about once a second.
    pub write_rate: u64,
    /// The clock's time at the last row.
    pub last_event_time: Option<i64>,
    /// Whether it has been silent for the idle timeout.
    pub is_idle: bool,
    /// No row with an earlier time is expected.
    pub watermark: Option<i64>,
    /// The rows that are kept now.
    pub rows: usize,
}

/// Joins two streams of JSON objects. See the [module](self) for an example.
pub struct IntervalJoin {
    config: IntervalJoinBuilder,
    operator: interval_join::IntervalJoin,
    /// `None` until the caller tells it.
    clock: Option<i64>,
    shapes: [(ShapeCache, ShapeMemo<Arc<Shape>>); 2],
    input: Batch,
    output: Batch,
}

impl IntervalJoin {
    /// Starts the settings of an inner join.
    pub fn builder() -> IntervalJoinBuilder {
        IntervalJoinBuilder::default()
    }

    /// Takes a row, and gives its pairs and the rows that its time shows to be unmatched.
    ///
    /// A row with a null or missing key matches nothing. A late row is dropped, and counted.
    ///
    /// # Errors
    ///
    /// If the row is no object or nests more than 64 levels deep, if its time is missing or unreadable,
    /// or if the join is at its [state limit](IntervalJoinBuilder::state_limit). The row is then not taken, and
    /// the join can go on.
    pub fn push(&mut self, side: JoinSide, row: impl Serialize) -> Result<Vec<JoinedRow>, Error> {
        let Json::Object(row) = serde_json::to_value(row).map_err(Error::new)? else {
            return Err(Error::new("a row must be a struct, a map or a JSON object"));
        };
        self.config.admit(&row, self.operator.state_bytes())?;
        let side = side.index();
        let now = self.clock.unwrap_or(0);
        let (names, tagged) = &mut self.shapes[side];
        let tag = |column: &Column| Column { part: Part(side as u8), ..column.clone() };
        let untagged = names.get(row.keys().map(String::as_str));
        let shape = tagged.get(untagged, |shape| Shape::new(shape.columns().iter().map(tag)));
        self.input.clear();
        row.values().for_each(|value| self.input.stage(Value::from_json(value)));
        self.input.commit(shape, Envelope::at(now));

        self.output.clear();
        self.operator.on_batch(side, &self.input, now, &mut self.output).map_err(Error::new)?;
        self.output.faults().first().map_or_else(|| Ok(self.joined_rows()), |fault| Err(Error::new(fault)))
    }

    /// Promises that `side` has no more rows before `time`, and gives the rows that this shows to
    /// be unmatched. Give `i64::MAX` when a side has ended.
    pub fn advance_watermark(&mut self, side: JoinSide, time: i64) -> Vec<JoinedRow> {
        self.input.clear();
        self.input.push_watermark(time);
        self.output.clear();
        // Only pairs can fail, and a watermark makes none.
        let _ = self.operator.on_batch(side.index(), &self.input, time, &mut self.output);
        self.joined_rows()
    }

    /// Tells the time in epoch milliseconds, so that a side which has been silent for the idle
    /// timeout is moved on, and gives the rows that this shows to be unmatched. Call it about once a
    /// second. Without it, no side is ever idle.
    pub fn advance_clock(&mut self, now: i64) -> Vec<JoinedRow> {
        if self.clock.replace(now).is_none() {
            self.operator.resume_at(now);
        }
        self.output.clear();
        let _ = self.operator.on_deadline(now, &mut self.output);
        self.joined_rows()
    }

    fn joined_rows(&self) -> Vec<JoinedRow> {
        let joined = |EventRef { row, .. }: EventRef<'_>| {
            let mut joined = JoinedRow { left: None, right: None, time: 0 };
            for (Column { name, part }, value) in row.shape.columns().iter().zip(row.values) {
                match *part {
                    Part::HIDDEN => joined.time = value.as_i64().unwrap_or_default(),
                    Part::FIRST => _ = joined.left.get_or_insert_default().insert(name.to_string(), to_json(value)),
                    _ => _ = joined.right.get_or_insert_default().insert(name.to_string(), to_json(value)),
                }
            }
            joined
        };
        self.output.events().map(joined).collect()
    }

    /// The counters, and the size of the state.
    pub fn metrics(&self) -> JoinMetrics {
        let counts = self.operator.counts();
        let encodes = |encoding| if self.config.row_encoding == encoding { counts.stored } else { 0 };
        JoinMetrics {
            left_events: counts.events[LEFT],
            right_events: counts.events[RIGHT],
            matches: counts.matches,
            unmatched_left: counts.unmatched[LEFT],
            unmatched_right: counts.unmatched[RIGHT],
            late_events: counts.late,
            state_cleanups: counts.released,
            cpu_friendly_encodes: encodes(RowEncoding::CpuFriendly),
            compact_encodes: encodes(RowEncoding::Compact),
            asymmetric_skips: counts.idle_skips,
            idle_key_cleanups: counts.freed_keys,
            build_side_prunes: counts.pruned,
            tracked_keys: self.operator.key_count() as u64,
            state_bytes: self.operator.state_bytes() as u64,
        }
    }

    /// Sets every counter to 0.
    pub fn reset_metrics(&mut self) {
        self.operator.set_counts(Counts::default());
    }

    /// How busy a side is, and how far it has come.
    pub fn side_stats(&self, side: JoinSide) -> SideStats {
        let metrics_snapshot = self.operator.side(side.index());
        SideStats {
            events_received: self.operator.counts().events[side.index()],
            events_this_window: metrics_snapshot.traffic.in_window,
            write_rate: metrics_snapshot.write_rate(),
            last_event_time: metrics_snapshot.traffic.last_arrival.filter(|_| self.clock.is_some()),
            is_idle: metrics_snapshot.is_idle,
            watermark: metrics_snapshot.watermark,
            rows: metrics_snapshot.rows,
        }
    }

    /// All of the join's state: rows, match flags, watermarks, silences and counters.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use brooklet::interval_join::{IntervalJoin, JoinSide};
    /// use serde_json::json;
    ///
    /// let config = IntervalJoin::builder().key("k", "k").time_columns("t", "t").within(Duration::from_secs(30));
    /// let row = json!({"k": "door", "t": 1_000});
    /// let mut before = config.build()?;
    /// before.push(JoinSide::Left, &row)?;
    ///
    /// let mut after = config.build()?;
    /// after.restore(&before.checkpoint())?;
    /// assert_eq!(after.push(JoinSide::Right, &row)?.len(), 1);
    /// # Ok::<(), brooklet::Error>(())
    /// ```
    pub fn checkpoint(&self) -> Vec<u8> {
        let mut state = StateWriter::default();
        state.put_bytes(self.config.identity().as_bytes());
        self.operator.snapshot(&mut state);
        let mut bytes = state.into_bytes();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Replaces the join's state with a checkpoint's. The time until the next
    /// [`advance_clock`](Self::advance_clock) does not count as silence.
    ///
    /// # Errors
    ///
    /// If the bytes are damaged, or come from a join with another kind, keys, time columns or
    /// bound. The join is then unchanged.
    pub fn restore(&mut self, checkpoint: &[u8]) -> Result<(), Error> {
        let whole = checkpoint.split_last_chunk().filter(|(state, sum)| crc32fast::hash(state).to_le_bytes() == **sum);
        let (state, _) = whole.ok_or_else(|| Error::new("the checkpoint is damaged: its checksum is wrong"))?;
        let mut state = StateReader::new(state);
        let saved = state.get_str().map_err(Error::new)?;
        let own = self.config.identity();
        if saved != own {
            return Err(Error::new(format_args!("the checkpoint is of another join: `{saved}`, and this is `{own}`")));
        }
        let mut restored = self.config.build()?;
        restored.operator.restore(&mut state).map_err(Error::new)?;
        *self = restored;
        Ok(())
    }
}

impl fmt::Debug for IntervalJoin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IntervalJoin").field("config", &self.config).field("metrics", &self.metrics()).finish()
    }
}
