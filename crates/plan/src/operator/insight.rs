//! What an operator can tell of the rows that have not come out of it.

use brooklet_core::data::{Key, Part, Text, Timestamp, Value};

use super::meter::Drops;

pub enum Insight {
    Join(JoinInsight),
    Window(WindowInsight),
    Watermark(WatermarkInsight),
}

/// Of a join with a table.
pub struct JoinInsight {
    pub table: Part,
    pub misses: Drops,
    pub last_miss: Timestamp,
    /// What some of the latest misses looked for.
    pub keys: Vec<Key>,
    /// Whether a row goes on without a match.
    pub is_outer: bool,
}

pub struct WindowInsight {
    pub is_in_event_time: bool,
    /// When time next gives it work.
    pub due: Option<Timestamp>,
    /// The rows that failed the `WHERE` which is folded into the window.
    pub rejected: Drops,
}

pub struct WatermarkInsight {
    pub mark: Option<Timestamp>,
    /// Under a `WATERMARK_KEY`, the key that all this is of.
    pub key: Option<Value>,
    /// The streams that count towards it, each with its highest timestamp.
    pub streams: Vec<(Text, Option<Timestamp>)>,
    pub held_rows: usize,
    pub last_late: Option<LateRow>,
}

#[derive(Clone, Copy)]
pub struct LateRow {
    pub time: Timestamp,
    pub mark: Timestamp,
    pub arrival: Timestamp,
}
