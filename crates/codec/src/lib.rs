//! Bytes to rows and back.
//!
//! Invariant: nothing here does I/O or reads a clock, and a payload or row that cannot be converted
//! fails alone.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod compression;
pub mod csv;
mod decoding;
mod encoder;
mod encoding;
mod format;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub mod fuzz;
pub mod influx;
pub mod json;
mod packed;
mod protobuf;
pub mod search_cost;
mod setting_style;
mod template;
#[cfg(test)]
mod testing;
pub mod text;
mod urlencoded;

pub use decoding::{Decoder, Decoding, NewPayloadReader, PayloadReader, excerpt};
pub use encoding::{
    HEADER_ATTRIBUTE, MessageEncoder, OPTIONAL_ATTRIBUTE, RESULT_COLUMN, RESULT_ID_ATTRIBUTE, RowEncoder, SinkEncoding,
    Target, TargetKind, let_through, parse_template,
};
pub use format::Format;
pub use packed::Packing;
pub use protobuf::{SchemaFile, Schemas};
pub use setting_style::SettingStyle;
pub use template::{Input, Template, TemplateError, starts_as_json, url_flaw};
