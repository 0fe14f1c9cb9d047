//! What flows through the engine: values, shaped rows and batches of them.
//!
//! Invariant: this module imports nothing from the rest of the crate.

mod assignment;
mod batch;
mod encoded_message;
mod excerpt;
mod fault;
mod json;
mod meta;
mod number;
mod refined;
mod row;
mod schema;
mod shape;
mod suggest;
mod text;
mod time;
mod value;
mod value_list;
mod wire;

pub use assignment::{Assignment, PARTITION_LEVEL, SHARED_TABLE_PREFIX, partition_of};
pub use batch::{BATCH_ROWS, Batch, Entry, Envelope, Event, EventRef, Mark, RowKind};
pub use encoded_message::{EncodedMessage, EncodedMessages};
pub use fault::{FaultCause, RowError};
pub use meta::Meta;
pub use number::{Number, write_json_float, write_json_integer};
pub use refined::Refined;
pub use row::{Row, RowRef};
pub use schema::{DataType, Field, Schema};
pub use shape::{Column, Part, Shape, ShapeCache, ShapeMemo};
pub use suggest::{did_you_mean, nearest};
pub use text::{counted, hex, no_break_space_hint};
pub use time::{CLOCK_IS_SET_FROM, DateTime, MONTHS, Timestamp, now};
pub use value::{Key, Value};
pub use value_list::ValueList;
pub use wire::{Persist, StateError, StateReader, StateWriter};

/// A string that lives inline up to 24 bytes, as most names and readings do.
pub type Text = compact_str::CompactString;
