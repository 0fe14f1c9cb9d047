//! What the sinks that store rows have in common.

pub use brooklet_codec::let_through;
use brooklet_core::data::{EncodedMessage, Row, RowError, StateReader, Value};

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
