//! Declared columns and their types.

use std::fmt;

use super::{Refined, Text, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum DataType {
    BigInt,
    Float,
    String,
    Boolean,
    DateTime,
    Bytea,
    Array(Box<DataType>),
    Struct(Vec<Field>),
    Refined(Refined),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Text,
    pub data_type: DataType,
    pub default: Option<Value>,
}

/// The columns of a stream or table. With none, it is schemaless and takes any row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub fields: Vec<Field>,
}

impl Schema {
    pub fn is_schemaless(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields.iter().map(|field| field.name.as_str())
    }
}

impl DataType {
    /// Whether a source that has only text, such as a CSV file, would hold this type as JSON.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Struct(_) | Self::Refined(Refined::Json | Refined::Map(_)))
    }

    /// The name without the element or member types.
    pub fn name(&self) -> &'static str {
        match self {
            Self::BigInt => "bigint",
            Self::Float => "float",
            Self::String => "string",
            Self::Boolean => "boolean",
            Self::DateTime => "datetime",
            Self::Bytea => "bytea",
            Self::Array(_) => "array",
            Self::Struct(_) => "struct",
            Self::Refined(refined) => refined.name(),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(element) => write!(f, "array({element})"),
            Self::Struct(fields) => {
                let members: Vec<_> = fields.iter().map(|it| format!("{} {}", it.name, it.data_type)).collect();
                write!(f, "struct({})", members.join(", "))
            }
            Self::Refined(refined) => refined.fmt(f),
            _ => f.write_str(self.name()),
        }
    }
}
