//! A relation in the forms in which eKuiper's clients expect it.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{DataType, Field, Text};
use brooklet_core::secrets::{HIDDEN, hide_props, hide_secrets};
use brooklet_sql::written_option;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::options::{Form, OPTIONS};
use super::{Relation, RelationKind};

/// The definition of a stream or table.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct RelationDescription {
    name: Text,
    /// Those of `WITH`, without their secrets.
    options: Map<String, Json>,
    /// Always null.
    statement: (),
    /// Null if it is schemaless.
    stream_fields: Option<Vec<FieldDefinition>>,
    /// 0 for a stream, and 1 for a table.
    stream_type: u8,
}

/// A declared column, or a field of a struct.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
struct FieldDefinition {
    #[serde(skip_serializing_if = "Option::is_none")]
    default_clause: Option<Json>,
    field_type: FieldType,
    name: Text,
}

/// The name of a scalar type, or the description of an array or struct.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum FieldType {
    Scalar(String),
    #[serde(rename_all = "PascalCase")]
    Array {
        element_type: Box<FieldType>,
        r#type: &'static str,
    },
    #[serde(rename_all = "PascalCase")]
    Struct {
        fields: Vec<FieldDefinition>,
        r#type: &'static str,
    },
}

/// A column's type and position.
#[derive(Serialize, JsonSchema)]
pub struct ColumnSchema {
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<Json>,
    index: usize,
    /// The elements of an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<ColumnSchema>>,
    /// The fields of a struct.
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<BTreeMap<String, ColumnSchema>>,
    r#type: &'static str,
}

impl Relation {
    /// The reply to `DESCRIBE`. It leaves out `EXTRA`, which may hold a password.
    pub fn describe(&self) -> String {
        let fields = self.schema.fields.iter().map(|field| format!("{}\t{}\n", field.name, field.data_type));
        let options = self.options.written.iter().filter(|(name, _)| **name != "EXTRA");
        let options = options.map(|(name, value)| format!("{name}: {}\n", hide_secrets(value)));
        let particulars = self.particulars().into_iter();
        let options = options.chain(particulars.map(|(name, value)| format!("{}: {value}\n", name.to_uppercase())));
        format!("Fields\n{}\n{}\n{}", "-".repeat(80), fields.collect::<String>(), options.collect::<String>())
    }

    /// The reply to `GET /streams/NAME`.
    pub fn description(&self) -> RelationDescription {
        let options = OPTIONS.iter().filter_map(|&(name, key, form)| {
            let value = self.options.written.get(name)?;
            let value = match form {
                Form::Text if name == "EXTRA" => self.shown_extra(value).into(),
                Form::Text => hide_secrets(value).into(),
                Form::Flag => value.eq_ignore_ascii_case("true").into(),
                Form::Count => value.parse::<u64>().unwrap_or_default().into(),
            };
            Some((key.to_owned(), value))
        });
        let options =
            options.chain(self.particulars().into_iter().map(|(name, value)| (name.to_owned(), value.into())));
        RelationDescription {
            name: self.name.clone(),
            options: options.collect_members(),
            statement: (),
            stream_fields: (!self.schema.is_schemaless()).then(|| definitions(&self.schema.fields)),
            stream_type: u8::from(self.kind != RelationKind::Stream),
        }
    }

    /// For describing: this relation with the options that `shown`, its statement without secrets, spells out.
    pub fn with_options_of(&self, shown: &str) -> Self {
        let mut relation = self.clone();
        for (name, value) in &mut relation.options.written {
            let is_text = OPTIONS.iter().any(|(known, _, form)| known == name && matches!(form, Form::Text));
            match written_option(shown, name).filter(|_| is_text) {
                Some(text) => *value = text.into(),
                // A variable holds the option with its name, or a comment is in the way.
                None if matches!(*name, "DATASOURCE" | "EXTRA") => *value = HIDDEN.into(),
                None => {}
            }
        }
        // What `EXTRA` now says is masked already.
        relation.options.extra.clear();
        relation
    }

    fn shown_extra(&self, written: &str) -> String {
        let shown = hide_props(&self.options.extra);
        if shown == self.options.extra { written.to_owned() } else { Json::Object(shown).to_string() }
    }

    /// The reply to `GET /streams/NAME/schema`.
    pub fn column_schemas(&self) -> BTreeMap<String, ColumnSchema> {
        properties(&self.schema.fields)
    }
}

fn definitions(fields: &[Field]) -> Vec<FieldDefinition> {
    let definition = |field: &Field| FieldDefinition {
        default_clause: default_of(field),
        field_type: field_type(&field.data_type),
        name: field.name.clone(),
    };
    fields.iter().map(definition).collect()
}

fn default_of(field: &Field) -> Option<Json> {
    field.default.as_ref().map(|default| default.to_json())
}

fn field_type(data_type: &DataType) -> FieldType {
    match data_type {
        DataType::Array(element) => FieldType::Array { element_type: Box::new(field_type(element)), r#type: "array" },
        DataType::Struct(fields) => FieldType::Struct { fields: definitions(fields), r#type: "struct" },
        scalar => FieldType::Scalar(scalar.to_string()),
    }
}

fn properties(fields: &[Field]) -> BTreeMap<String, ColumnSchema> {
    let property = |(index, field): (usize, &Field)| {
        let schema = ColumnSchema { default: default_of(field), ..type_schema(&field.data_type, index) };
        (field.name.to_string(), schema)
    };
    fields.iter().enumerate().map(property).collect_map()
}

fn type_schema(data_type: &DataType, index: usize) -> ColumnSchema {
    let mut schema = ColumnSchema { default: None, index, items: None, properties: None, r#type: data_type.name() };
    match data_type {
        DataType::Array(element) => schema.items = Some(Box::new(type_schema(element, 0))),
        DataType::Struct(fields) => schema.properties = Some(properties(fields)),
        _ => {}
    }
    schema
}
