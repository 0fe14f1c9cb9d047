//! InfluxDB's line protocol: the format `influx`, and the lines that the InfluxDB sinks send.
//!
//! Invariant: a line that cannot be read, or a row that cannot be written, fails alone.

mod line;
mod point;
mod read;
#[cfg(all(test, feature = "influx"))]
mod tests;
mod time;

pub use self::line::Integers;
pub use self::point::PointFormat;
pub(crate) use self::read::LineReader;
pub use self::time::{Made, Precision, Ranks};

/// The column that holds a point's measurement.
const MEASUREMENT_COLUMN: &str = "measurement";
/// The column that holds a point's time.
const TIME_COLUMN: &str = "time";
