//! A series, and what is known of the times that it covers.

use std::fmt;

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Text, Timestamp};

/// Past this many gaps, the two that are closest become one.
const MAX_GAPS: usize = 64;
const MAX_STARTS: usize = 64;

/// The rows of one stream, or the results of one rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Series {
    Stream(Text),
    Results(Text),
}

/// A span of time of which history may lack rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub since: Timestamp,
    /// The first moment after it.
    pub until: Timestamp,
}

/// What is stored about a series besides its rows.
#[derive(Clone, Debug)]
pub struct SeriesRecord {
    pub series: Series,
    /// In milliseconds. `None` follows the configuration.
    pub retention: Option<i64>,
    /// When recording began, or the end of what has been deleted to make room.
    pub since: Timestamp,
    /// In order, and apart from each other.
    pub gaps: Vec<Gap>,
    /// When recording ended, if it is not going on.
    pub stopped: Option<Timestamp>,
    /// When each of the latest recorders began, the oldest first.
    pub starts: Vec<Timestamp>,
    /// No position below this is given out again, even if its rows are gone.
    pub end: u64,
    /// Whether its rows may hold secrets.
    pub is_restricted: bool,
}

impl SeriesRecord {
    pub fn new(series: Series, now: Timestamp) -> Self {
        Self {
            series,
            retention: None,
            since: now,
            gaps: Vec::new(),
            stopped: None,
            starts: Vec::new(),
            end: 0,
            is_restricted: false,
        }
    }

    /// Notes that a recorder begins.
    pub fn start(&mut self, now: Timestamp) {
        if let Some(stopped) = self.stopped.take() {
            self.add_gap(Gap { since: stopped, until: now });
        }
        if self.starts.len() >= MAX_STARTS {
            self.starts.remove(0);
        }
        self.starts.push(now);
    }

    /// Notes that a recording which seemed to have ended at `assumed` went on until `time`.
    pub fn postpone_stop(&mut self, assumed: Timestamp, time: Timestamp) {
        if self.stopped == Some(assumed) {
            self.stopped = Some(time);
        }
        if let Some(gap) = self.gaps.iter_mut().find(|gap| gap.since == assumed && gap.until > time) {
            gap.since = time;
        }
    }

    pub fn add_gap(&mut self, gap: Gap) {
        if gap.since >= gap.until {
            return;
        }
        self.gaps.insert(self.gaps.partition_point(|known| known.since < gap.since), gap);
        self.gaps.dedup_by(|later, earlier| {
            let touches = later.since <= earlier.until;
            if touches {
                earlier.until = earlier.until.max(later.until);
            }
            touches
        });
        let distance = |at: &usize| self.gaps[*at].since.saturating_sub(self.gaps[at - 1].until);
        if self.gaps.len() > MAX_GAPS
            && let Some(closest) = (1..self.gaps.len()).min_by_key(distance)
        {
            self.gaps[closest - 1].until = self.gaps.remove(closest).until;
        }
    }
}

impl Series {
    /// The name of the stream, or the id of the rule.
    pub fn name(&self) -> &Text {
        match self {
            Self::Stream(name) | Self::Results(name) => name,
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(name) => write!(formatter, "`{name}`"),
            Self::Results(rule) => write!(formatter, "the results of `{rule}`"),
        }
    }
}

impl Persist for Gap {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.since);
        into.put(&self.until);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { since: from.get()?, until: from.get()? })
    }
}

impl Persist for SeriesRecord {
    fn save(&self, into: &mut StateWriter) {
        into.put(&matches!(self.series, Series::Results(_)));
        into.put(self.series.name());
        into.put(&self.retention);
        into.put(&self.since);
        into.put(&self.gaps);
        into.put(&self.stopped);
        into.put(&self.starts);
        into.put(&self.end);
        into.put(&self.is_restricted);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let is_results: bool = from.get()?;
        let name = from.get()?;
        Ok(Self {
            series: if is_results { Series::Results(name) } else { Series::Stream(name) },
            retention: from.get()?,
            since: from.get()?,
            gaps: from.get()?,
            stopped: from.get()?,
            starts: from.get()?,
            end: from.get()?,
            is_restricted: from.get()?,
        })
    }
}
