//! The payload formats, by the names that streams and sinks give them.

use brooklet_core::data::did_you_mean;
use brooklet_core::settings::SettingError;

/// The most fields in a delimited line or a form. Each costs far more memory than its one byte.
pub(super) const MAX_FIELDS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    Binary,
    Delimited,
    UrlEncoded,
    Protobuf,
    /// Rows with their types, for a sink that stores them. No user can name it.
    Rows,
}

const FORMATS: [(&str, Format); 5] = [
    ("json", Format::Json),
    ("binary", Format::Binary),
    ("delimited", Format::Delimited),
    ("urlencoded", Format::UrlEncoded),
    ("protobuf", Format::Protobuf),
];

impl Format {
    pub fn names() -> [&'static str; FORMATS.len()] {
        FORMATS.map(|(name, _)| name)
    }

    /// In any case. An empty name means JSON.
    pub(super) fn parse(name: &str) -> Result<Self, SettingError> {
        if name.is_empty() {
            return Ok(Self::Json);
        }
        if let Some(&(_, format)) = FORMATS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(format);
        }
        let names = Self::names();
        let hint = did_you_mean(name, names);
        Err(SettingError::about(
            "format",
            format!("the format must be one of {}, not {name:?}{hint}", names.join(", ")),
        ))
    }
}
