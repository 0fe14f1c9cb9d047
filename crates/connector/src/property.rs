//! The properties that a descriptor declares.

use std::time::Duration;

use brooklet_core::settings::{Props, SettingError};
use serde_json::{Map, Value as Json};

use crate::Role;

/// What a property's value must be. As in eKuiper, a number or a flag may also be written as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyType {
    Text,
    Flag,
    /// A whole number, 0 or more.
    Count,
    Duration,
    Object,
    TextList,
    /// One of several shapes, which the connector tells apart.
    Any,
}

/// One property of a connector.
#[derive(Clone, Copy, Debug)]
pub struct Property {
    pub name: &'static str,
    pub value_type: PropertyType,
    /// As a user would write it. `None` where there is none, or it depends on other properties.
    pub default: Option<&'static str>,
    pub doc: &'static str,
    /// Whether its value must never be shown.
    pub is_secret: bool,
}

/// The properties that a connector takes in some of its roles.
#[derive(Debug)]
pub struct PropertyGroup {
    pub roles: &'static [Role],
    pub properties: &'static [Property],
}

impl Property {
    pub const fn new(name: &'static str, value_type: PropertyType, doc: &'static str) -> Self {
        Self { name, value_type, default: None, doc, is_secret: false }
    }

    pub const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// Takes it from `props`, and refuses a value of another type.
    pub fn check(&self, props: &mut Props) -> Result<(), SettingError> {
        match self.value_type {
            PropertyType::Text => props.take::<String>(self.name).map(drop),
            PropertyType::Flag => props.take::<bool>(self.name).map(drop),
            PropertyType::Count => props.take::<u64>(self.name).map(drop),
            PropertyType::Duration => props.take::<Duration>(self.name).map(drop),
            PropertyType::Object => props.take::<Map<String, Json>>(self.name).map(drop),
            PropertyType::TextList => props.take::<Vec<String>>(self.name).map(drop),
            PropertyType::Any => props.take::<Json>(self.name).map(drop),
        }
    }
}
