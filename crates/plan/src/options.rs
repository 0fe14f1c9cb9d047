//! The `WITH` options of a stream or table, typed and checked.

use std::collections::BTreeMap;
use std::time::Duration;

use brooklet_codec::Format;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Text, did_you_mean};
use brooklet_core::settings::parse_duration;
use brooklet_sql::{Create, CreateOption, Object};
use serde_json::{Map, Value as Json};

use super::source_traits::SourceTraits;
use super::{PlanError, TopicLevels};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Text,
    Flag,
    Count,
}

/// Each option's name in SQL, its name in the REST API, and its form.
pub(super) const OPTIONS: [(&str, &str, Form); 22] = [
    ("BUFFER_FULL_POLICY", "bufferFullPolicy", Form::Text),
    ("CONF_KEY", "confKey", Form::Text),
    ("DATASOURCE", "datasource", Form::Text),
    ("DELIMITER", "delimiter", Form::Text),
    ("EXTRA", "extra", Form::Text),
    ("FORMAT", "format", Form::Text),
    ("HISTORY", "history", Form::Text),
    ("KEY", "key", Form::Text),
    ("KIND", "kind", Form::Text),
    ("PARTITION_KEY", "partitionKey", Form::Text),
    ("PERSIST", "persist", Form::Flag),
    ("RETAIN_SIZE", "retainSize", Form::Count),
    ("SCHEMAID", "schemaid", Form::Text),
    ("SHARED", "shared", Form::Flag),
    ("STRICT_VALIDATION", "strictValidation", Form::Flag),
    ("TEMP", "temp", Form::Flag),
    ("TIMESTAMP", "timestamp", Form::Text),
    ("TIMESTAMP_FORMAT", "timestampFormat", Form::Text),
    ("TIMESTAMP_UNIT", "timestampUnit", Form::Text),
    ("TYPE", "type", Form::Text),
    ("VERSION", "version", Form::Text),
    ("WATERMARK_KEY", "watermarkKey", Form::Text),
];

#[derive(Clone, Debug, PartialEq)]
pub struct RelationOptions {
    /// In lower case, as `format` is.
    pub source_type: Text,
    /// Without the names of its wildcards, which are in `topic_levels`.
    pub datasource: Text,
    pub topic_levels: TopicLevels,
    pub format: Text,
    pub delimiter: Option<Text>,
    pub schema_id: Option<Text>,
    pub conf_key: Option<Text>,
    pub extra: Map<String, Json>,
    pub strict_validation: bool,
    pub timestamp: Option<Text>,
    pub timestamp_format: Option<Text>,
    /// What a number in the `TIMESTAMP` or in a `DATETIME` column counts. `None` leaves that to its size.
    pub timestamp_unit: Option<Duration>,
    /// The column for each value of which event time passes by itself.
    pub watermark_key: Option<Text>,
    pub shared: bool,
    pub key: Vec<Text>,
    pub partition_key: Option<Text>,
    pub retain_size: usize,
    pub version: Text,
    pub temp: bool,
    pub buffer_full_policy: BufferFullPolicy,
    pub persist: bool,
    pub history: HistoryOption,
    /// The options that were given a value, by their names in SQL.
    pub(super) written: BTreeMap<&'static str, Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BufferFullPolicy {
    #[default]
    Block,
    DropOldest,
}

/// What a stream's `HISTORY` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HistoryOption {
    /// The configuration and the type of the stream decide.
    #[default]
    Unset,
    Off,
    /// With its own retention, or else that of the configuration.
    On(Option<Duration>),
}

/// The options of one statement. As in eKuiper, the last of a name wins and `""` is no value.
pub(super) struct Written<'a>(BTreeMap<&'static str, &'a CreateOption>);

impl<'a> Written<'a> {
    pub fn of(create: &'a Create) -> Result<Self, PlanError> {
        let mut options = BTreeMap::new();
        for option in create.options.iter().flatten() {
            let (name, names) = (&option.name, OPTIONS.map(|(name, ..)| name));
            let known = names.into_iter().find(|known| name.text.eq_ignore_ascii_case(known));
            if let Some(known) = known {
                options.insert(known, option);
            } else {
                let hint = did_you_mean(&name.text, names);
                return Err(PlanError::at(&name.span, format!("unknown option `{}`{hint}", name.text)));
            }
        }
        options.retain(|_, option| !option.value.is_empty());
        Ok(Self(options))
    }

    fn text(&self, name: &str) -> Option<Text> {
        self.0.get(name).map(|option| option.value.clone())
    }

    /// An error at the option, if it was written.
    pub fn refuse(&self, name: &str, message: impl std::fmt::Display) -> PlanError {
        match self.0.get(name) {
            Some(option) => PlanError::at(&option.name.span, message),
            None => PlanError::new(message),
        }
    }

    /// Which of `choices` was written, in any case.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, PlanError> {
        let Some(value) = self.text(name) else { return Ok(None) };
        match choices.iter().find(|choice| value.eq_ignore_ascii_case(choice)) {
            Some(choice) => Ok(Some(choice)),
            None => Err(self.refuse(name, format!("{name} cannot be {value:?}; use one of {}", choices.join(", ")))),
        }
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool, PlanError> {
        Ok(self.choice(name, &["true", "false"])?.map_or(default, |choice| choice == "true"))
    }

    fn timestamp_unit(&self) -> Result<Option<Duration>, PlanError> {
        let Some(name) = self.text("TIMESTAMP_UNIT") else { return Ok(None) };
        Ok(Some(match name.to_lowercase().as_str() {
            "s" | "ss" | "second" | "seconds" => Duration::from_secs(1),
            "ms" | "millisecond" | "milliseconds" => Duration::from_millis(1),
            "us" | "microsecond" | "microseconds" => Duration::from_micros(1),
            "ns" | "nanosecond" | "nanoseconds" => Duration::from_nanos(1),
            _ => {
                let message = format!("TIMESTAMP_UNIT cannot be {name:?}; use one of s, ms, us, ns");
                return Err(self.refuse("TIMESTAMP_UNIT", message));
            }
        }))
    }

    fn history(&self, object: Object) -> Result<HistoryOption, PlanError> {
        let Some(text) = self.text("HISTORY") else { return Ok(HistoryOption::Unset) };
        if object != Object::Stream {
            return Err(self.refuse("HISTORY", "only a stream has a history; remove HISTORY"));
        }
        let retention = parse_duration(&text).and_then(|it| Duration::try_from(it).ok());
        match (text.trim().to_ascii_lowercase().as_str(), retention) {
            ("false" | "off" | "none", _) => Ok(HistoryOption::Off),
            (_, Some(retention)) if retention.is_zero() => Ok(HistoryOption::Off),
            ("true" | "on", _) | (_, Some(_)) => Ok(HistoryOption::On(retention)),
            (_, None) => {
                let remedy = "give a duration such as \"30d\" or \"12h\", or \"off\"";
                Err(self.refuse("HISTORY", format!("HISTORY cannot be {text:?}; {remedy}")))
            }
        }
    }

    fn extra(&self) -> Result<Map<String, Json>, PlanError> {
        let parsed = self.text("EXTRA").map(|text| serde_json::from_str(&text)).transpose();
        parsed
            .map(Option::unwrap_or_default)
            .map_err(|it| self.refuse("EXTRA", format!("EXTRA must be a JSON object: {it}")))
    }

    fn key(&self) -> Result<Vec<Text>, PlanError> {
        let Some(list) = self.text("KEY") else { return Ok(Vec::new()) };
        let key: Vec<Text> = list.split(',').map(|column| column.trim().into()).collect();
        let distinct: foldhash::HashSet<_> = key.iter().filter(|column| !column.is_empty()).collect();
        if distinct.len() < key.len() {
            return Err(
                self.refuse("KEY", "KEY must list different columns with commas between, as in KEY=\"site,id\"")
            );
        }
        Ok(key)
    }

    fn retain_size(&self, default: usize) -> Result<usize, PlanError> {
        match self.text("RETAIN_SIZE").map_or(Ok(0), |text| text.parse()) {
            Ok(0) => Ok(default),
            Ok(rows) => Ok(rows),
            Err(_) => Err(self.refuse("RETAIN_SIZE", "RETAIN_SIZE must be a whole number of rows")),
        }
    }
}

impl RelationOptions {
    pub(super) fn traits(&self) -> SourceTraits {
        SourceTraits::of(&self.source_type)
    }

    pub(super) fn read(create: &Create, written: &Written<'_>) -> Result<Self, PlanError> {
        let default_type = match (&create.options, create.object) {
            (_, Object::Dictionary) => "dictionary",
            (None, _) => "memory",
            (Some(_), Object::Stream) => "mqtt",
            (Some(_), _) => "file",
        };
        let source_type = written.text("TYPE").map_or(default_type.into(), |name| name.to_lowercase());
        let traits = SourceTraits::of(&source_type);
        let default_datasource = if traits.is_internal { create.name.text.clone() } else { Text::default() };
        let datasource = written.text("DATASOURCE").unwrap_or(default_datasource);
        let (datasource, topic_levels) = TopicLevels::split(datasource, traits.topics)
            .map_err(|error| written.refuse("DATASOURCE", error.text()))?;
        Ok(Self {
            datasource,
            topic_levels,
            format: written.choice("FORMAT", &Format::names())?.unwrap_or("json").into(),
            delimiter: written.text("DELIMITER"),
            schema_id: written.text("SCHEMAID"),
            conf_key: written.text("CONF_KEY"),
            extra: written.extra()?,
            strict_validation: written.flag("STRICT_VALIDATION", false)?,
            timestamp: written.text("TIMESTAMP"),
            timestamp_format: written.text("TIMESTAMP_FORMAT"),
            timestamp_unit: written.timestamp_unit()?,
            watermark_key: written.text("WATERMARK_KEY"),
            shared: written.flag("SHARED", false)?,
            key: match create.dictionary() {
                Some(clauses) => clauses.primary_key.iter().map(|column| column.text.clone()).collect(),
                None => written.key()?,
            },
            partition_key: written.text("PARTITION_KEY"),
            retain_size: written.retain_size(traits.retain_size)?,
            version: written.text("VERSION").unwrap_or_default().to_lowercase(),
            temp: written.flag("TEMP", false)?,
            buffer_full_policy: match written.choice("BUFFER_FULL_POLICY", &["block", "dropOldest"])? {
                Some("dropOldest") => BufferFullPolicy::DropOldest,
                _ => BufferFullPolicy::Block,
            },
            history: written.history(create.object)?,
            persist: written.flag("PERSIST", true)?,
            written: written.0.iter().map(|(&name, option)| (name, option.value.clone())).collect_map(),
            source_type,
        })
    }
}
