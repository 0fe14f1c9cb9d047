//! The redis sink, which keeps rows or their columns in strings or lists.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::json::text_of;
use brooklet_core::data::{EncodedMessage, Row, RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_expr::cast_to_text;
use serde_json::Value as Json;

use super::take_client;
use super::writer::{Commands, RedisSink, Request};
use brooklet_connector::Sink;
use brooklet_connector::rows::{Action, let_through, row_in};

enum Keys {
    /// A name, or a template.
    Named(String),
    /// The value of this column.
    Field(String),
    /// One for each column, under the column's name.
    Columns,
}

struct Store {
    keys: Keys,
    is_list: bool,
    expiration: Option<Duration>,
    kind_field: Option<String>,
    /// The steering columns that `fields` or `excludeFields` leave out.
    unstored: Vec<String>,
}

pub fn sink(props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
    let keys = if props.take_choice("keyType", &[("single", false), ("multiple", true)])? == Some(true) {
        ["key", "field"].into_iter().for_each(|name| props.disregard(name, "each column is a key of its own"));
        Keys::Columns
    } else {
        let field = props.take("field")?.map(Keys::Field);
        let key = props.take("key")?.map(Keys::Named);
        let missing = "set `key` to the Redis key, or `field` to the column that holds it";
        field.or(key).ok_or_else(|| SettingError::new(missing))?
    };
    let is_list = props.take_choice("dataType", &[("string", false), ("list", true)])? == Some(true);
    let mut expiration = take_expiration(props)?;
    if expiration.take_if(|_| is_list).is_some() {
        props.cannot_honour("expiration", "`expiration` cannot be honoured: only strings expire; remove it");
    }
    let kind_field: Option<String> = props.take("rowkindField")?;
    let key_field = if let Keys::Field(name) = &keys { Some(name) } else { None };
    let unstored = let_through(props, kind_field.iter().chain(key_field))?;
    let database = props.take_or("db", 0)?;
    let commands = Arc::new(Store { keys, is_list, expiration, kind_field, unstored });
    Ok(Box::new(RedisSink { client: take_client(props, database)?, commands }))
}

/// eKuiper writes -1 for never.
fn take_expiration(props: &mut Props) -> Result<Option<Duration>, SettingError> {
    let is_negative = |it: &Json| it.to_string().trim_start_matches('"').starts_with('-');
    let written = props.take::<Json>("expiration")?.filter(|it| !is_negative(it));
    props.set("expiration", written.unwrap_or_default());
    Ok(props.take::<Duration>("expiration")?.filter(|it| !it.is_zero()))
}

fn bytes_of(value: &Value) -> Result<Vec<u8>, RowError> {
    Ok(match value {
        Value::Bytes(bytes) => bytes.to_vec(),
        Value::Array(_) | Value::Object(_) => text_of(value)?.into(),
        _ => cast_to_text(value).as_bytes().into(),
    })
}

impl Store {
    fn command(&self, is_delete: bool, key: &[u8], value: &Value) -> Result<redis::Cmd, RowError> {
        let mut command = redis::Cmd::new();
        match (self.is_list, is_delete) {
            (true, true) => command.arg("LREM").arg(key).arg(1).arg(bytes_of(value)?),
            (true, false) => command.arg("LPUSH").arg(key).arg(bytes_of(value)?),
            (false, true) => command.arg("DEL").arg(key),
            (false, false) => command.arg("SET").arg(key).arg(bytes_of(value)?),
        };
        if let Some(expiration) = self.expiration.filter(|_| !is_delete) {
            command.arg("PX").arg(expiration.as_millis().max(1) as u64);
        }
        Ok(command)
    }

    /// Each form in which a list may hold the row that `delete` names. A row is stored with its own kind, which
    /// was not `delete`.
    fn stored_forms(&self, delete: Row) -> Vec<Row> {
        let Some((field, kind)) = self.kind_field.as_deref().and_then(|field| Some((field, delete.get(field)?))) else {
            return vec![delete];
        };
        let with_kind = |kind: Option<Value>| {
            let others = delete.view().iter().filter(|(name, _)| *name != field);
            Row::from_pairs(others.map(|(name, value)| (name, value.clone())).chain(kind.map(|kind| (field, kind))))
        };
        // A sender spells all its kinds in one way.
        let writes = match kind.as_str() {
            Some("DELETE") => ["INSERT", "UPDATE", "UPSERT"],
            Some("Delete") => ["Insert", "Update", "Upsert"],
            _ => ["insert", "update", "upsert"],
        };
        let kinds = [None, Some(Value::Null)].into_iter().chain(writes.map(|kind| Some(kind.into())));
        kinds.map(with_kind).collect()
    }
}

impl Commands for Store {
    const STORES_ROWS: bool = true;

    fn destination(&self) -> Option<&str> {
        if let Keys::Named(key) = &self.keys { Some(key) } else { None }
    }

    fn is_by_row(&self) -> bool {
        self.destination().is_none_or(|key| key.contains("{{"))
    }

    fn request(&self, message: EncodedMessage<'_>) -> Result<Request, RowError> {
        let row = row_in(message)?;
        let action = self.kind_field.as_ref().map(|field| Action::of(row.get(field), field)).transpose()?;
        let is_delete = action.flatten() == Some(Action::Delete);
        let stored = row.view().iter().filter(|(name, _)| !self.unstored.iter().any(|it| it == name));
        let whole = |key: &[u8]| {
            let value = match self.unstored.is_empty() {
                true => row.clone(),
                false => Row::from_pairs(stored.clone().map(|(name, value)| (name, value.clone()))),
            };
            let forms = if is_delete && self.is_list { self.stored_forms(value) } else { vec![value] };
            forms.into_iter().map(|form| self.command(is_delete, key, &form.into())).collect()
        };
        let commands = match &self.keys {
            Keys::Named(_) if self.is_by_row() => whole(message.destination.as_bytes()),
            Keys::Named(key) => whole(key.as_bytes()),
            Keys::Field(name) => match row.get(name).filter(|key| !key.is_null()) {
                Some(key) => whole(&bytes_of(key)?),
                None => Err(RowError::new(format_args!("the row has no `{name}`, the `field` that holds its key"))),
            },
            Keys::Columns => stored.clone().map(|(name, it)| self.command(is_delete, name.as_bytes(), it)).collect(),
        };
        Ok(Request { commands: commands?, removes: is_delete && self.is_list })
    }
}
