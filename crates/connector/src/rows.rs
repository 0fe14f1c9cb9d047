//! What the sinks that store rows have in common.

use brooklet_core::data::{EncodedMessage, Row, RowError, StateReader, Value};
use brooklet_core::settings::{Props, SettingError};

/// What a row asks for, by its `rowkindField`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Upsert,
    Delete,
}

impl Action {
    pub const NAMES: [(&str, Self); 4] =
        [("insert", Self::Insert), ("update", Self::Update), ("upsert", Self::Upsert), ("delete", Self::Delete)];

    /// `None` where the row does not say.
    pub fn of(value: Option<&Value>, field: &str) -> Result<Option<Self>, RowError> {
        let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(None) };
        match Self::NAMES.iter().find(|(name, _)| value.as_str().is_some_and(|it| it.eq_ignore_ascii_case(name))) {
            Some(&(_, action)) => Ok(Some(action)),
            None => Err(RowError::new(format!(
                "`{field}` is {}; a row's kind is insert, update, upsert or delete",
                value.describe()
            ))),
        }
    }
}

/// The row in an encoded message that [`SinkEncoding::for_stores`](brooklet_codec::SinkEncoding::for_stores) has packed.
pub fn row_in(message: EncodedMessage<'_>) -> Result<Row, RowError> {
    StateReader::new(message.payload).get().map_err(RowError::new)
}

/// Lets the rule's errors show the row that was refused.
pub fn with_row(refusal: RowError, message: EncodedMessage<'_>) -> RowError {
    match row_in(message) {
        Ok(row) => refusal.of(row.view()),
        Err(_) => refusal,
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
