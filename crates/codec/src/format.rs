//! The payload formats, by the names that streams and sinks give them.

use brooklet_core::data::did_you_mean;
use brooklet_core::settings::{Props, SettingError};

use crate::Packing;

/// The most fields in a delimited line, a point or a form. Each costs far more memory than its one byte.
pub(super) const MAX_FIELDS: usize = 4096;

/// How rows are written as a payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    Binary,
    Delimited,
    UrlEncoded,
    Protobuf,
    /// InfluxDB's line protocol.
    Influx,
    Cbor,
    MessagePack,
    /// JSON rows, or else the payload as the one column `value`. It is only for reading.
    Auto,
    /// Rows with their types, for a sink that stores them. No user can name it.
    Rows,
}

const FORMATS: [(&str, Format); 9] = [
    ("json", Format::Json),
    ("binary", Format::Binary),
    ("delimited", Format::Delimited),
    ("urlencoded", Format::UrlEncoded),
    ("protobuf", Format::Protobuf),
    ("influx", Format::Influx),
    ("cbor", Format::Cbor),
    ("msgpack", Format::MessagePack),
    ("auto", Format::Auto),
];

impl Format {
    pub fn names() -> [&'static str; FORMATS.len()] {
        FORMATS.map(|(name, _)| name)
    }

    /// Whether its payloads are text, which has an encoding and can be split into lines.
    pub fn is_text(self) -> bool {
        match self {
            Self::Json | Self::Delimited | Self::UrlEncoded | Self::Influx | Self::Auto => true,
            Self::Binary | Self::Protobuf | Self::Cbor | Self::MessagePack | Self::Rows => false,
        }
    }

    /// Whether it takes its columns from a message in a schema file.
    pub fn needs_schema(self) -> bool {
        self == Self::Protobuf
    }

    /// Whether a payload names and types its own columns, so that a stream's declared ones do not change its rows.
    pub fn is_self_describing(self) -> bool {
        matches!(self, Self::Json | Self::Influx | Self::Cbor | Self::MessagePack | Self::Auto)
    }

    /// Whether its rows are values with a delimiter between, under an optional header.
    pub fn is_delimited(self) -> bool {
        self == Self::Delimited
    }

    /// Whether the text of a `dataTemplate` can be sent as a payload as it is.
    pub fn takes_template_text(self) -> bool {
        matches!(self, Self::Json | Self::Delimited | Self::Influx)
    }

    /// Whether it has arrays, so that a result of several rows, or of none, is one value.
    pub(crate) fn has_arrays(self) -> bool {
        matches!(self, Self::Json | Self::Cbor | Self::MessagePack)
    }

    /// `Some` for CBOR and MessagePack, in a build that has them.
    pub fn packing(self) -> Option<Packing> {
        match self {
            #[cfg(feature = "cbor")]
            Self::Cbor => Some(Packing::CBOR),
            #[cfg(feature = "msgpack")]
            Self::MessagePack => Some(Packing::MESSAGE_PACK),
            _ => None,
        }
    }

    /// Whether this build has it. The name of a format that can be left out is also that of its cargo feature.
    fn is_built(self) -> bool {
        match self {
            Self::Influx => cfg!(feature = "influx"),
            Self::Cbor | Self::MessagePack => self.packing().is_some(),
            _ => true,
        }
    }

    /// The format that a sink's properties name, which are left for the encoder. `None` where they name no known one.
    pub fn of_sink(props: &Props) -> Option<Self> {
        Self::parse_for_sink(props.peek("format")?.as_str()?).ok()
    }

    /// In any case. An empty name means JSON.
    pub(super) fn parse(name: &str) -> Result<Self, SettingError> {
        Self::among(&FORMATS, name)
    }

    pub(super) fn parse_for_sink(name: &str) -> Result<Self, SettingError> {
        let writable: Vec<_> = FORMATS.into_iter().filter(|(_, format)| *format != Self::Auto).collect();
        Self::among(&writable, name)
    }

    fn among(formats: &[(&'static str, Self)], name: &str) -> Result<Self, SettingError> {
        if name.is_empty() {
            return Ok(Self::Json);
        }
        if let Some(&(known, format)) = formats.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            if !format.is_built() {
                return Err(SettingError::unsupported(format_args!("the format `{known}`"), known));
            }
            return Ok(format);
        }
        let names: Vec<_> = formats.iter().map(|(name, _)| *name).collect();
        let hint = did_you_mean(name, names.iter().copied());
        Err(SettingError::about(
            "format",
            format!("the format must be one of {}, not {name:?}{hint}", names.join(", ")),
        ))
    }
}
