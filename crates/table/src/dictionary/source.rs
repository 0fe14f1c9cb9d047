//! What a dictionary asks of the system that holds its rows.

use brooklet_core::data::{Key, Row, RowError, RowRef, Text};
use brooklet_core::settings::SettingError;
use smallvec::SmallVec;

use crate::{BoxFuture, Matches};

/// The rows under one key. With none the key is absent, which is safe to cache.
pub type Rows = SmallVec<[Row; 1]>;

/// An error here concerns one key, such as a value that is not JSON. It is never cached.
pub type Reply = Result<Rows, RowError>;

/// Takes the rows of a whole source one by one, and fails once it has too many.
pub type TakeRow<'a> = &'a mut (dyn FnMut(Row) -> Result<(), Outage> + Send);

pub type Reading<'a> = BoxFuture<'a, Result<(), Outage>>;
pub type Replies<'a> = BoxFuture<'a, Result<Vec<Reply>, Outage>>;

/// Why a source cannot answer at all just now. The text never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

impl Outage {
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}

pub trait RemoteSource: Send + Sync {
    /// Refuses columns by which rows cannot be found, saying which would do.
    fn check_key(&self, _columns: &[Text]) -> Result<(), SettingError> {
        Ok(())
    }

    /// True for a source in this process. It cannot be down, so it is not loaded until its rows are
    /// needed, and by then it has had the chance to be filled.
    fn is_local(&self) -> bool {
        false
    }

    /// True for a source that can tell when it has changed, as a file can.
    fn has_versions(&self) -> bool {
        false
    }

    /// A number that changes when the rows may have. `None` while the source is missing. It may block.
    fn version(&self) -> Option<u64> {
        None
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a>;

    /// One reply for each key, in order. The keys are distinct, and hold no null. `None` from a source
    /// that cannot find these keys, such as a file, which is then loaded and searched.
    fn fetch<'a>(&'a self, _columns: &'a [Text], _keys: &'a [Key]) -> Option<Replies<'a>> {
        None
    }
}

/// The values of `columns`, unless one is missing or null.
pub(super) fn key_of(row: &Row, columns: &[Text]) -> Option<Key> {
    columns.iter().map(|column| row.get(column).filter(|value| !value.is_null()).cloned()).collect()
}

#[inline]
pub(super) fn answer_with<'a>(rows: impl Iterator<Item = RowRef<'a>>, answer: &mut dyn FnMut(Matches<'_>)) {
    let mut rows = rows.peekable();
    match (rows.next(), rows.peek()) {
        (None, _) => answer(Matches::Absent),
        (Some(only), None) => answer(Matches::Found(&[only])),
        (Some(first), _) => answer(Matches::Found(&[first].into_iter().chain(rows).collect::<Vec<_>>())),
    }
}

pub(super) fn copy_of(matches: Matches<'_>) -> Reply {
    match matches {
        Matches::Found(rows) => Ok(rows.iter().map(|row| row.to_row()).collect()),
        Matches::Absent => Ok(Rows::new()),
        Matches::Failed(error) => Err(error.clone()),
    }
}
