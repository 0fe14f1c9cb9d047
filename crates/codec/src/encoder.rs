//! What a sink sends, in its format. A message is one item, or a list of items.

use std::sync::Arc;

use brooklet_core::data::{RowError, RowRef, StateWriter, Text, Timestamp, Value};

use super::csv::{CsvWriter, Style};
use super::influx::{PointFormat, Ranks};
use super::protobuf::MessageType;
use super::{Format, Packing, json, urlencoded};

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Row(RowRef<'a>),
    /// What a `dataField` or a template gave, where that is not an object.
    Value(&'a Value),
    /// A template's output, to be sent as it is.
    Text(&'a str),
}

#[derive(Debug)]
pub enum Encoder {
    Json(json::RowWriter),
    Binary,
    Delimited(Box<CsvWriter>),
    UrlEncoded,
    Influx(Arc<PointFormat>, Ranks),
    Packed(Packing),
    /// A format that has no lists, so that each item must leave as a message of its own.
    Apart(Box<Apart>),
}

#[derive(Debug)]
pub enum Apart {
    Protobuf(MessageType),
    Rows,
}

/// What a format needs besides its name, to write a row.
#[derive(Clone, Debug, Default)]
pub enum Layout {
    #[default]
    Plain,
    Protobuf(MessageType),
    Points(Arc<PointFormat>),
}

impl Encoder {
    pub fn new(format: Format, delimiter: &Text, first_columns: &[String], layout: Layout) -> Self {
        match layout {
            Layout::Protobuf(message) => return Self::Apart(Box::new(Apart::Protobuf(message))),
            Layout::Points(points) => return Self::Influx(points, Ranks::default()),
            Layout::Plain => {}
        }
        if let Some(packing) = format.packing() {
            return Self::Packed(packing);
        }
        match format {
            Format::Json | Format::Auto | Format::Protobuf | Format::Influx | Format::Cbor | Format::MessagePack => {
                Self::Json(json::RowWriter::default())
            }
            Format::Binary => Self::Binary,
            Format::Delimited => {
                let columns = first_columns.iter().map(Text::from);
                Self::Delimited(Box::new(CsvWriter::new(delimiter.clone(), Style::Plain, columns)))
            }
            Format::UrlEncoded => Self::UrlEncoded,
            Format::Rows => Self::Apart(Box::new(Apart::Rows)),
        }
    }

    /// A failure may leave a part of the item in `out`.
    #[inline]
    pub fn write(&mut self, item: Item<'_>, now: Timestamp, out: &mut Vec<u8>) -> Result<(), RowError> {
        match (self, item) {
            (Self::Json(rows), Item::Row(row)) => rows.write(row, out),
            (Self::Json(_), Item::Value(value)) => json::write_value(value, out),
            (Self::Delimited(lines), Item::Row(row)) => lines.write(row, out),
            (Self::Delimited(lines), Item::Value(value)) => lines.write_value(value, out),
            (Self::UrlEncoded, Item::Row(row)) => urlencoded::write_row(row, out),
            (Self::UrlEncoded, Item::Value(value)) => {
                Err(RowError::new(format!("the format `urlencoded` needs an object, not {}", value.describe())))
            }
            (Self::Binary, Item::Row(row)) if let Some(payload) = row.get("self") => write_bytes(payload, out),
            (Self::Binary, Item::Value(value) | Item::Row(RowRef { values: [value], .. })) => write_bytes(value, out),
            (Self::Binary, Item::Row(row)) => Err(RowError::new(format!(
                "the format `binary` sends one column, not {}; name it `self`, or choose it with `dataField`",
                row.values.len()
            ))),
            (Self::Influx(points, ranks), Item::Row(row)) => {
                out.extend_from_slice(points.line(row, ranks.next(now))?.as_bytes());
                Ok(())
            }
            (Self::Influx(..), Item::Value(value)) => {
                Err(RowError::new(format!("the format `influx` needs an object, not {}", value.describe())))
            }
            (Self::Packed(packing), Item::Row(row)) => packing.write_row(row, out),
            (Self::Packed(packing), Item::Value(value)) => packing.write_value(value, out),
            (Self::Packed(packing), Item::Text(text)) => packing.write_value(&text.into(), out),
            (Self::Apart(apart), item) => apart.write(item, out),
            (_, Item::Text(text)) => {
                out.extend_from_slice(text.as_bytes());
                Ok(())
            }
        }
    }

    /// What comes between the items of a list.
    #[inline]
    pub fn separator(&self) -> Option<u8> {
        match self {
            Self::Json(_) => Some(b','),
            Self::Binary | Self::Packed(_) | Self::Apart(_) => None,
            Self::Delimited(_) | Self::Influx(..) => Some(b'\n'),
            Self::UrlEncoded => Some(b'&'),
        }
    }

    /// The line that names the columns, where the format has one.
    #[inline]
    pub fn header(&self) -> &str {
        if let Self::Delimited(lines) = self { lines.header() } else { "" }
    }
}

impl Apart {
    /// Puts the item's length before it.
    fn write(&self, item: Item<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let head = out.len()..out.len() + size_of::<usize>();
        out.resize(head.end, 0);
        match (self, item) {
            (Self::Protobuf(message), Item::Row(row)) => message.write(row, out)?,
            (Self::Rows, Item::Row(row)) => {
                let mut into = StateWriter::default();
                into.put_row(row);
                out.extend_from_slice(into.as_bytes());
            }
            (_, Item::Value(value)) => {
                return Err(RowError::new(format!("this sink needs an object, not {}", value.describe())));
            }
            (_, Item::Text(text)) => out.extend_from_slice(text.as_bytes()),
        }
        let length = out.len() - head.end;
        out[head].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// The items that were written to `body`.
    pub fn items(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (length, rest) = body.split_first_chunk()?;
            let (item, rest) = rest.split_at_checked(usize::from_le_bytes(*length))?;
            body = rest;
            Some(item)
        })
    }
}

fn write_bytes(value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
    out.extend_from_slice(match value {
        Value::Bytes(bytes) => bytes,
        Value::Str(text) => text.as_bytes(),
        _ => {
            return Err(RowError::new(format!(
                "the format `binary` needs bytes or a string, not {}",
                value.describe()
            )));
        }
    });
    Ok(())
}
