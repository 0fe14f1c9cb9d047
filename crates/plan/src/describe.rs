//! A relation in the forms in which eKuiper's clients expect it.

use brooklet_core::data::{DataType, Field};
use brooklet_core::secrets::{HIDDEN, hide_props, hide_secrets};
use brooklet_sql::written_option;
use serde_json::{Map, Value as Json, json};

use super::options::{Form, OPTIONS};
use super::{Relation, RelationKind};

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
    pub fn to_json(&self) -> Json {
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
        json!({
            "Name": self.name,
            "StreamFields": (!self.schema.is_schemaless()).then(|| definitions(&self.schema.fields)),
            "Options": options.collect::<Map<_, _>>(),
            "StreamType": u8::from(self.kind != RelationKind::Stream),
            "Statement": null,
        })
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
    pub fn schema_json(&self) -> Json {
        properties(&self.schema.fields)
    }
}

fn definitions(fields: &[Field]) -> Json {
    let definition = |field: &Field| {
        let mut definition = json!({"Name": field.name, "FieldType": field_type(&field.data_type)});
        field.default.iter().for_each(|default| definition["DefaultClause"] = default.to_json());
        definition
    };
    fields.iter().map(definition).collect()
}

fn field_type(data_type: &DataType) -> Json {
    match data_type {
        DataType::Array(element) => json!({"Type": "array", "ElementType": field_type(element)}),
        DataType::Struct(fields) => json!({"Type": "struct", "Fields": definitions(fields)}),
        scalar => scalar.to_string().into(),
    }
}

fn properties(fields: &[Field]) -> Json {
    let property = |(index, field): (usize, &Field)| {
        let mut property = type_schema(&field.data_type, index);
        field.default.iter().for_each(|default| property["default"] = default.to_json());
        (field.name.to_string(), property)
    };
    Json::Object(fields.iter().enumerate().map(property).collect())
}

fn type_schema(data_type: &DataType, index: usize) -> Json {
    let mut schema = json!({"type": data_type.name(), "index": index});
    match data_type {
        DataType::Array(element) => schema["items"] = type_schema(element, 0),
        DataType::Struct(fields) => schema["properties"] = properties(fields),
        _ => {}
    }
    schema
}
