//! The Protocol Buffers messages of Sparkplug B, with the fields that Brooklet reads or writes.

use prost::{Enumeration, Message, Oneof};

/// What every message but a host's state holds.
#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub timestamp: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(uint64, optional, tag = "3")]
    pub seq: Option<u64>,
}

/// One value. A birth gives its name and type, which later messages may leave out.
#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub datatype: Option<u32>,
    #[prost(bool, optional, tag = "5")]
    pub is_historical: Option<bool>,
    #[prost(bool, optional, tag = "7")]
    pub is_null: Option<bool>,
    #[prost(oneof = "Datum", tags = "10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub value: Option<Datum>,
}

/// A metric's value as it is sent, which its type gives a meaning.
#[derive(Clone, PartialEq, Oneof)]
pub enum Datum {
    #[prost(uint32, tag = "10")]
    Int(u32),
    #[prost(uint64, tag = "11")]
    Long(u64),
    #[prost(float, tag = "12")]
    Float(f32),
    #[prost(double, tag = "13")]
    Double(f64),
    #[prost(bool, tag = "14")]
    Boolean(bool),
    #[prost(string, tag = "15")]
    Text(String),
    #[prost(bytes = "vec", tag = "16")]
    Bytes(Vec<u8>),
    #[prost(message, tag = "17")]
    DataSet(Box<DataSet>),
    #[prost(message, tag = "18")]
    Template(Template),
}

/// A value that is made of metrics, or the definition of such values.
#[derive(Clone, PartialEq, Message)]
pub struct Template {
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(bool, optional, tag = "5")]
    pub is_definition: Option<bool>,
}

/// A value that is a table.
#[derive(Clone, PartialEq, Message)]
pub struct DataSet {
    #[prost(string, repeated, tag = "2")]
    pub columns: Vec<String>,
    #[prost(uint32, repeated, packed = "false", tag = "3")]
    pub types: Vec<u32>,
    #[prost(message, repeated, tag = "4")]
    pub rows: Vec<DataSetRow>,
}

/// One row of a [`DataSet`].
#[derive(Clone, PartialEq, Message)]
pub struct DataSetRow {
    #[prost(message, repeated, tag = "1")]
    pub elements: Vec<Element>,
}

/// One cell of a [`DataSet`].
#[derive(Clone, PartialEq, Message)]
pub struct Element {
    #[prost(oneof = "Cell", tags = "1, 2, 3, 4, 5, 6")]
    pub value: Option<Cell>,
}

/// The value of an [`Element`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Cell {
    #[prost(uint32, tag = "1")]
    Int(u32),
    #[prost(uint64, tag = "2")]
    Long(u64),
    #[prost(float, tag = "3")]
    Float(f32),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(bool, tag = "5")]
    Boolean(bool),
    #[prost(string, tag = "6")]
    Text(String),
}

/// The type of a metric, by its number in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum DataType {
    Unknown = 0,
    Int8 = 1,
    Int16 = 2,
    Int32 = 3,
    Int64 = 4,
    UInt8 = 5,
    UInt16 = 6,
    UInt32 = 7,
    UInt64 = 8,
    Float = 9,
    Double = 10,
    Boolean = 11,
    String = 12,
    DateTime = 13,
    Text = 14,
    Uuid = 15,
    DataSet = 16,
    Bytes = 17,
    File = 18,
    Template = 19,
    Int8Array = 22,
    Int16Array = 23,
    Int32Array = 24,
    Int64Array = 25,
    UInt8Array = 26,
    UInt16Array = 27,
    UInt32Array = 28,
    UInt64Array = 29,
    FloatArray = 30,
    DoubleArray = 31,
    BooleanArray = 32,
    StringArray = 33,
    DateTimeArray = 34,
}

impl DataType {
    pub fn of(number: u32) -> Self {
        Self::try_from(number.cast_signed()).unwrap_or(Self::Unknown)
    }
}

impl Metric {
    /// A metric with a name and a type. Without a value it is null.
    pub fn named(name: &str, data_type: DataType, value: Option<Datum>, timestamp: u64) -> Self {
        Self {
            name: Some(name.to_owned()),
            timestamp: Some(timestamp),
            datatype: Some(data_type as u32),
            is_null: value.is_none().then_some(true),
            value,
            ..Self::default()
        }
    }
}

impl From<Cell> for Datum {
    fn from(cell: Cell) -> Self {
        match cell {
            Cell::Int(it) => Self::Int(it),
            Cell::Long(it) => Self::Long(it),
            Cell::Float(it) => Self::Float(it),
            Cell::Double(it) => Self::Double(it),
            Cell::Boolean(it) => Self::Boolean(it),
            Cell::Text(it) => Self::Text(it),
        }
    }
}
