//! Properties that may be templates, and are rendered when a request is made.

use std::borrow::Cow;

use brooklet_codec::{Input, Template, parse_template};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Row, RowError, Text};
use brooklet_core::settings::{Props, SettingError};
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value as Json;

use crate::headers::{append, header_value};
use brooklet_connector::ConnectorContext;

pub fn is_template(text: &str) -> bool {
    text.contains("{{")
}

pub enum PropertyTemplate {
    Fixed(String),
    Template { property: String, template: Box<Template>, clock: Clock },
}

impl PropertyTemplate {
    pub fn new(property: &str, text: String, around: ConnectorContext<'_>) -> Result<Self, SettingError> {
        if !is_template(&text) {
            return Ok(Self::Fixed(text));
        }
        let property = format!("`{property}`");
        let template = parse_template(&property, &text, around.limits, around.zone)?.into();
        Ok(Self::Template { property, template, clock: around.clock })
    }

    /// The property `body`: text, or any other JSON as its text.
    pub fn take_body(props: &mut Props, around: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let body = props.take_or("body", Json::from(""))?;
        Self::new("body", body.as_str().map_or_else(|| body.to_string(), str::to_owned), around)
    }

    pub fn for_url(self) -> Self {
        let Self::Template { property, template, clock } = self else { return self };
        Self::Template { property, template: template.for_url().into(), clock }
    }

    /// The fields that it names.
    pub fn reads(&self) -> Vec<Text> {
        let Self::Template { template, .. } = self else { return Vec::new() };
        template.reads().of_input.into_iter().collect()
    }

    pub fn render(&self, fields: &Row) -> Result<Cow<'_, str>, RowError> {
        match self {
            Self::Fixed(text) => Ok(text.into()),
            Self::Template { property, template, clock } => {
                let mut text = String::new();
                let outcome = template.render(Input::Row(fields.view()), clock.now(), &mut text);
                outcome
                    .map(|_| text.into())
                    .map_err(|problem| RowError::new(format_args!("{property} fails at {problem}")))
            }
        }
    }
}

#[derive(Default)]
pub struct Headers(Vec<(HeaderName, PropertyTemplate)>);

impl Headers {
    pub fn new(written: Vec<(HeaderName, String)>, around: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let checked = written.into_iter().map(|(name, text)| {
            let template = PropertyTemplate::new(&format!("headers.{name}"), text, around)?;
            if let PropertyTemplate::Fixed(text) = &template {
                header_value(&name, text).map_err(SettingError::new)?;
            }
            Ok((name, template))
        });
        checked.collect::<Result<_, _>>().map(Self)
    }

    pub fn reads(&self) -> impl Iterator<Item = Text> {
        self.0.iter().flat_map(|(_, template)| template.reads())
    }

    pub fn render(&self, fields: &Row) -> Result<HeaderMap, RowError> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.0 {
            append(&mut headers, name, &template.render(fields)?)?;
        }
        Ok(headers)
    }
}

/// The fields of both, and of two with one name that of `over`.
pub fn overlaid(under: &Row, over: &Row) -> Row {
    let kept = under.view().iter().filter(|(name, _)| over.get(name).is_none());
    Row::from_pairs(kept.chain(over.view().iter()).map(|(name, value)| (name, value.clone())))
}

pub fn no_fields() -> Row {
    Row::from_json(&Default::default())
}
