//! Rows laid out by columns, which is what makes history small and quick to scan.
//!
//! A column holds a tag for each of its values and, apart from those, their data. A number is stored as its difference
//! from the one before it. The members of an object and the items of an array have columns of their own.
//!
//! Invariant: these bytes are part of the data format. Every value comes back with its exact type and bits, and
//! damaged bytes give an error, never a panic.

mod dates;
mod decoder;
mod encoder;

use std::sync::Arc;

use brooklet_core::data::{Persist, Shape, StateError, StateReader, StateWriter};
pub use decoder::Decoder;
pub use encoder::Encoder;

/// The columns that every run of rows has. Those of the rows' own values follow them.
mod fixed {
    pub const TIME: usize = 0;
    pub const ROW: usize = 1;
    pub const TOPIC: usize = 2;
    /// An MQTT message's id, above two bits for its QoS.
    pub const DELIVERY: usize = 3;
    pub const PROPERTIES: usize = 4;
    pub const RETAINED: usize = 5;
    pub const OTHER_META: usize = 6;
    /// The reason for a fault, and then its row.
    pub const FAULT: usize = 7;
    pub const COUNT: usize = 8;
}

/// The bits of the byte that opens each entry.
mod head {
    pub const CONTINUES_RESULT: u8 = 1;
    pub const DELETES: u8 = 2;
    pub const IS_FAULT: u8 = 4;
    /// With neither of these, a row has the metadata of the row before it.
    pub const HAS_MQTT_META: u8 = 8;
    pub const HAS_OTHER_META: u8 = 16;
}

/// What kind of value comes next in a column.
mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INT: u8 = 3;
    pub const WHOLE: u8 = 4;
    pub const FLOAT: u8 = 5;
    pub const TEXT: u8 = 6;
    /// Any other value, as `Persist` writes it.
    pub const PERSISTED: u8 = 7;
    /// The column's last text or persisted value again.
    pub const REPEATED: u8 = 8;
    pub const ARRAY: u8 = 9;
    pub const OBJECT: u8 = 10;
    /// A float that is a whole number over a power of ten. The number of its decimal places is added to this tag.
    pub const DECIMAL: u8 = 16;
}

const POWERS_OF_TEN: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

/// A shape, and the column that holds each of its members.
struct Layout {
    shape: Arc<Shape>,
    columns: Vec<usize>,
}

impl Persist for Layout {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.shape);
        into.put(&self.columns);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { shape: from.get()?, columns: from.get()? })
    }
}
