//! Where the windows of a grid start and end: at regular ticks, or by the calendar.

use std::ops::Range;

use brooklet_core::data::Timestamp;
use brooklet_sql::Calendar;
use jiff::tz::TimeZone;

use super::calendar;
use super::period::{Period, Ticks};

#[derive(Clone, Debug)]
pub enum Cadence {
    /// Tumbling or hopping windows. `length` is in milliseconds.
    Regular {
        length: i64,
        hop: Period,
    },
    Calendar(Calendar),
}

impl Cadence {
    /// The ends of the windows. One that is `known` fixes them, or else `time`, as the first instant.
    pub fn ends<'a>(&self, known: Option<Timestamp>, time: Timestamp, zone: &'a TimeZone) -> Ends<'a> {
        match (self, known) {
            (&Self::Regular { length, hop }, Some(end)) => {
                Ends::Regular { ticks: hop.ticks_through(end, zone), length }
            }
            (&Self::Regular { length, hop }, None) => Ends::Regular { ticks: hop.ticks_from(time, zone), length },
            (Self::Calendar(calendar), _) => Ends::Calendar(calendar.clone(), zone),
        }
    }

    /// Whether a row can be in several windows.
    pub fn overlaps(&self) -> bool {
        matches!(self, Self::Regular { length, hop } if *length > hop.millis)
    }

    /// Whether the ticks are the same whichever instant comes first.
    pub fn has_fixed_ticks(&self) -> bool {
        match self {
            Self::Regular { hop, .. } => hop.has_fixed_ticks(),
            Self::Calendar(_) => true,
        }
    }

    /// Where a window that was saved in another zone ends in this one. In the same zone nothing moves.
    pub fn realign(&self, window: Range<Timestamp>, last_row: Option<Timestamp>, zone: &TimeZone) -> Timestamp {
        match self {
            Self::Regular { hop, .. } => hop.realign(window.end, last_row, zone),
            Self::Calendar(calendar) => {
                calendar::window_around(calendar, window.start.midpoint(window.end - 1), zone).end
            }
        }
    }
}

/// The ends of a cadence's windows in one zone.
pub enum Ends<'a> {
    Regular { ticks: Ticks<'a>, length: i64 },
    Calendar(Calendar, &'a TimeZone),
}

impl Ends<'_> {
    /// The first end after `time`.
    #[inline]
    pub fn after(&self, time: Timestamp) -> Timestamp {
        match self {
            Self::Regular { ticks, .. } => ticks.after(time),
            Self::Calendar(..) => self.around(time).end,
        }
    }

    /// From the last end up to and including `time`, to the first after it.
    #[inline]
    pub fn around(&self, time: Timestamp) -> Range<Timestamp> {
        match self {
            Self::Regular { ticks, .. } => ticks.around(time),
            Self::Calendar(calendar, zone) => calendar::window_around(calendar, time, zone),
        }
    }

    /// Where the window starts that ends at `end`.
    #[inline]
    pub fn start_of(&self, end: Timestamp) -> Timestamp {
        match self {
            Self::Regular { ticks, length } => ticks.start_of(end, *length),
            Self::Calendar(..) => self.around(end - 1).start,
        }
    }

    /// From the last start of a window up to and including `time`, to the first after it.
    #[inline]
    pub fn between_starts(&self, time: Timestamp) -> Range<Timestamp> {
        match self {
            Self::Regular { ticks, length } => ticks.earlier_by(*length).around(time),
            Self::Calendar(..) => self.around(time),
        }
    }
}
