//! What a message holds: `dataTemplate`, then `dataField`, then `fields` or `excludeFields`.

use std::sync::Arc;

use brooklet_core::data::{RowError, RowRef, Shape, ShapeMemo, Timestamp, Value};
use brooklet_core::settings::{Props, SettingError};
use indexmap::IndexSet;

use super::Settings;
use crate::encoder::Item;
use crate::json;
use crate::template::Input;

#[derive(Debug)]
pub enum Selection {
    /// These, in this order, with null for one that is absent.
    Keep(Vec<String>),
    Drop(Vec<String>),
}

impl Selection {
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        let distinct = |names: Vec<String>| Vec::from_iter(IndexSet::<String>::from_iter(names));
        match (props.take_or("fields", Vec::new())?, props.take_or("excludeFields", Vec::new())?) {
            (kept, dropped) if dropped.is_empty() => Ok((!kept.is_empty()).then(|| Self::Keep(distinct(kept)))),
            (kept, dropped) if kept.is_empty() => Ok(Some(Self::Drop(dropped))),
            _ => Err(SettingError::about("excludeFields", "set `fields` or `excludeFields`, not both")),
        }
    }

    fn layout(&self, from: &Shape) -> Layout {
        let all = from.columns().iter().map(|column| column.name.as_str());
        let names: Vec<_> = match self {
            Self::Keep(kept) => kept.iter().map(String::as_str).collect(),
            Self::Drop(dropped) => all.filter(|name| !dropped.iter().any(|it| it == name)).collect(),
        };
        Layout { slots: names.iter().map(|name| from.find(name)).collect(), shape: Shape::of(names) }
    }
}

/// Keeps `fields` and `excludeFields` from dropping the columns that steer a row. Returns those that
/// they would have dropped, which are not to be stored.
pub fn let_through<'a>(
    props: &mut Props,
    steering: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<String>, SettingError> {
    let mut kept: Vec<String> = props.take_or("fields", Vec::new())?;
    let mut dropped: Vec<String> = props.take_or("excludeFields", Vec::new())?;
    let is_left_out = |name: &&String| dropped.contains(name) || !(kept.is_empty() || kept.contains(name));
    let unstored: Vec<_> = steering.into_iter().filter(is_left_out).cloned().collect();
    if !kept.is_empty() {
        kept.extend_from_slice(&unstored);
    }
    dropped.retain(|name| !unstored.contains(name));
    props.set("fields", kept.into());
    props.set("excludeFields", dropped.into());
    Ok(unstored)
}

#[derive(Debug)]
struct Layout {
    shape: Arc<Shape>,
    /// Where each column is in the row that it is taken from.
    slots: Box<[Option<usize>]>,
}

/// Whether the items of a message stand alone or make up a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Alone,
    List,
}

#[derive(Debug)]
pub struct Transform {
    settings: Arc<Settings>,
    /// Whether a template's output is sent as it is. Otherwise it is read as JSON.
    is_verbatim: bool,
    text: String,
    parser: Option<Box<json::Parser>>,
    layouts: ShapeMemo<Layout>,
    values: Vec<Value>,
    /// The rows that were left out of a message whose other rows went on. The caller takes them after each one.
    pub failed_rows: Vec<RowError>,
}

impl Transform {
    pub fn new(settings: Arc<Settings>) -> Self {
        let is_text = settings.batching.as_ref().is_some_and(|it| it.format.takes_template_text());
        let is_verbatim = is_text && settings.data_field.is_none() && settings.selection.is_none();
        let (text, parser, layouts, values) = Default::default();
        Self { settings, is_verbatim, text, parser, layouts, values, failed_rows: Vec::new() }
    }

    /// Hands each item of the message for `input` to `emit`, and says how they are framed.
    #[inline]
    pub fn apply(
        &mut self,
        input: Input<'_>,
        now: Timestamp,
        mut emit: impl FnMut(Item<'_>),
    ) -> Result<Frame, RowError> {
        if self.settings.template.is_some() || self.settings.data_field.is_some() {
            return self.rebuild(input, now, &mut emit);
        }
        match input {
            Input::Row(row) => {
                emit(Item::Row(self.select(row)));
                Ok(Frame::Alone)
            }
            Input::Rows(rows) => {
                rows.iter().for_each(|&row| emit(Item::Row(self.select(row))));
                Ok(Frame::List)
            }
        }
    }

    fn rebuild(&mut self, input: Input<'_>, now: Timestamp, emit: &mut dyn FnMut(Item<'_>)) -> Result<Frame, RowError> {
        let settings = self.settings.clone();
        let mut parsed = None;
        if let Some(template) = &settings.template {
            let failed = |reason| RowError::new(format!("`dataTemplate` fails at {reason}"));
            template.render(input, now, &mut self.text).map_err(failed)?;
            if settings.omit_if_empty && self.text.trim().is_empty() {
                return Ok(Frame::Alone);
            }
            if self.is_verbatim {
                emit(Item::Text(&self.text));
                return Ok(Frame::Alone);
            }
            let parser = self.parser.get_or_insert_with(|| Box::new(json::Parser::new(&settings.limits)));
            let not_json = |error| RowError::new(format!("`dataTemplate` must give JSON for this sink: {error}"));
            parsed = Some(parser.value_of(&self.text).map_err(not_json)?);
        }
        let Some(name) = &settings.data_field else {
            return self.emit_value(&parsed.unwrap_or_default(), emit);
        };
        let rows: Vec<_> = match (&parsed, input) {
            (Some(Value::Array(items)), _) => items.iter().map(as_row).collect(),
            (Some(value), _) => vec![as_row(value)],
            (None, Input::Row(row)) => return self.emit_member(Some(row), name, emit),
            (None, Input::Rows(rows)) => rows.iter().copied().map(Some).collect(),
        };
        if let [only] = rows[..] {
            return self.emit_member(only, name, emit);
        }
        let mut has_members = false;
        for row in rows {
            has_members |= member(row, name).is_some();
            if let Err(error) = self.emit_member(row, name, emit) {
                self.failed_rows.push(row.into_iter().fold(error, RowError::of));
            }
        }
        Ok(if has_members { Frame::List } else { Frame::Alone })
    }

    /// Emits the `dataField` of one row, which is `name`.
    fn emit_member(
        &mut self,
        row: Option<RowRef<'_>>,
        name: &str,
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<Frame, RowError> {
        match member(row, name) {
            Some(member) => self.emit_value(member, emit),
            None if self.settings.omit_if_empty => Ok(Frame::Alone),
            None => {
                Err(RowError::new(format!("the row has no `{name}`, the `dataField`; set `omitIfEmpty` to skip it")))
            }
        }
    }

    fn emit_value(&mut self, value: &Value, emit: &mut dyn FnMut(Item<'_>)) -> Result<Frame, RowError> {
        let (items, frame) = match value {
            Value::Array(items) => (&items[..], Frame::List),
            other => (std::slice::from_ref(other), Frame::Alone),
        };
        if let (Some(_), Some(odd)) = (&self.settings.selection, items.iter().find(|item| as_row(item).is_none())) {
            return Err(RowError::new(format!("`fields` and `excludeFields` need objects, not {}", odd.describe())));
        }
        for item in items {
            emit(as_row(item).map_or(Item::Value(item), |row| Item::Row(self.select(row))));
        }
        Ok(frame)
    }

    #[inline]
    fn select<'a>(&'a mut self, row: RowRef<'a>) -> RowRef<'a> {
        let Some(selection) = &self.settings.selection else { return row };
        let Layout { shape, slots } = self.layouts.get(row.shape, |shape| selection.layout(shape));
        self.values.clear();
        self.values.extend(slots.iter().map(|slot| slot.map_or(Value::Null, |slot| row.values[slot].clone())));
        RowRef { shape, values: &self.values }
    }
}

fn member<'a>(row: Option<RowRef<'a>>, name: &str) -> Option<&'a Value> {
    row?.get(name).filter(|member| !member.is_null())
}

fn as_row(value: &Value) -> Option<RowRef<'_>> {
    if let Value::Object(row) = value { Some(row.view()) } else { None }
}
