//! What a mutable stream's statement fixes: its columns, key, indexes and rules for writes.

use brooklet_core::data::{Field, Text, Timestamp, Value};

/// The column of a change that is 1 for a row that was written, and -1 for one that was deleted.
pub const DELTA: &str = "_tp_delta";

/// Columns are given by their positions in `fields`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamLayout {
    pub name: Text,
    pub fields: Vec<Field>,
    pub default_to_now: Vec<usize>,
    pub key: Vec<usize>,
    pub indexes: Vec<Vec<usize>>,
    /// In milliseconds.
    pub ttl: Option<Timestamp>,
    /// Without one, the TTL counts from a row's last write.
    pub ttl_column: Option<usize>,
    pub version: Option<usize>,
    /// Whether a write loses to a stored row of the same version.
    pub keeps_first_of_version: bool,
    pub is_on_disk: bool,
    /// Whether it is a copy, which only its bucket may change.
    pub is_shared: bool,
}

/// How rows are found by the values of some columns, without a scan.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access<'a> {
    /// 0 for the key, and from 1 the indexes.
    pub order: usize,
    /// The first columns of that order.
    pub prefix: &'a [usize],
}

/// How the columns of a mutable stream's next version differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnEdit {
    pub added: Vec<Text>,
    pub dropped: Vec<Text>,
}

/// Why a join with a stream on disk is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    #[error("`{table}` is on disk, so a join with it needs an equality; join on `{key}`")]
    NoEquality { table: String, key: String },
    #[error(
        "cannot look up `{table}` by `{}`: it is on disk, and neither its key nor an index starts there; \
         join on `{key}`, or declare it with `INDEX by_{first} ({first})`",
        .columns.join("`, `"),
        first = .columns[0]
    )]
    NoIndex { table: String, key: String, columns: Vec<Text> },
}

impl StreamLayout {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == column)
    }

    pub fn names(&self, positions: &[usize]) -> Vec<Text> {
        positions.iter().map(|&position| self.fields[position].name.clone()).collect()
    }

    /// Refuses a join that would have to scan the disk. In memory, any columns can be given an index.
    pub fn check_join(&self, columns: &[Text]) -> Result<(), JoinError> {
        let known: Vec<_> = columns.iter().filter_map(|column| self.position(column)).collect();
        let name = &self.name;
        let key = &self.fields[self.key[0]].name;
        match columns.first() {
            _ if !self.is_on_disk || self.access(&known).is_some() => Ok(()),
            None => Err(JoinError::NoEquality { table: name.to_string(), key: key.to_string() }),
            Some(_) => {
                Err(JoinError::NoIndex { table: name.to_string(), key: key.to_string(), columns: columns.to_vec() })
            }
        }
    }

    /// The whole key if `known` covers it, and otherwise the longest prefix. The key wins a tie.
    pub(super) fn access(&self, known: &[usize]) -> Option<Access<'_>> {
        let orders = std::iter::once(&self.key).chain(&self.indexes).enumerate();
        let accesses = orders.map(|(order, columns)| Access {
            order,
            prefix: &columns[..columns.iter().take_while(|it| known.contains(it)).count()],
        });
        let rank = |it: &Access<'_>| std::cmp::Reverse((self.is_whole_key(*it), it.prefix.len()));
        accesses.filter(|access| !access.prefix.is_empty()).min_by_key(rank)
    }

    pub(super) fn is_whole_key(&self, access: Access<'_>) -> bool {
        access.order == 0 && access.prefix.len() == self.key.len()
    }

    /// How many values a stored row has. With a TTL, the last is when its time began to run.
    pub(super) fn stride(&self) -> usize {
        self.fields.len() + usize::from(self.ttl.is_some())
    }

    /// When a stored row expires.
    #[inline]
    pub(super) fn expiry(&self, stored: &[Value]) -> Timestamp {
        let since = |ttl| Some(stored.last()?.as_i64()?.saturating_add(ttl));
        self.ttl.and_then(since).unwrap_or(Timestamp::MAX)
    }

    /// What `next` adds and drops. `None` if it differs in any other way that the stored rows depend on.
    pub fn edit_to(&self, next: &Self) -> Option<ColumnEdit> {
        let fixed = |layout: &Self| {
            let indexes: Vec<_> = layout.indexes.iter().map(|index| layout.names(index)).collect();
            (layout.names(&layout.key), indexes, layout.ttl.is_some(), layout.is_on_disk)
        };
        let keeps_type =
            |field: &Field| next.position(&field.name).is_none_or(|at| next.fields[at].data_type == field.data_type);
        let only_in = |one: &Self, other: &Self| -> Vec<Text> {
            one.fields.iter().map(|field| field.name.clone()).filter(|name| other.position(name).is_none()).collect()
        };
        // The rows of a shared stream are its bucket's, which other nodes read by their own definitions.
        let is_fit =
            fixed(self) == fixed(next) && self.fields.iter().all(keeps_type) && !(self.is_shared || next.is_shared);
        is_fit.then(|| ColumnEdit { added: only_in(next, self), dropped: only_in(self, next) })
    }

    /// Names the stored rows, and differs for any layout that could not read them. It is part of
    /// the data format.
    pub fn identity(&self) -> String {
        let columns: Vec<_> = self.fields.iter().map(|field| format!("{} {}", field.name, field.data_type)).collect();
        let rest = (&self.key, &self.indexes, self.ttl.is_some(), self.is_on_disk);
        serde_json::json!(["mutable", self.name, columns, rest]).to_string()
    }
}
