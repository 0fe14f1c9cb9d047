//! A rule's state as pieces, each of which an edited rule keeps or drops by itself.

use brooklet_core::data::Text;

use super::compose::Derived;
use super::digest::{Digest, Digester};
use super::scope::Source;
use super::state_keys::StateKey;

/// One piece of state: a window, a call, a join, an alert and so on.
pub struct Piece {
    pub holder: Holder,
    pub key: StateKey,
    /// What its rows have, and so what those of a saved piece must have to serve this query.
    pub needs: Vec<RowPart>,
    /// The earlier pieces without which it is not kept.
    pub after: Vec<usize>,
    /// The analytic function or the aggregates whose state it is.
    pub calls: Vec<NamedCall>,
}

/// A call that keeps state, as a message names it.
#[derive(Clone)]
pub struct NamedCall {
    pub meaning: Digest,
    pub written: Text,
}

/// Where in a pipeline a piece lives. `part` counts the pieces of one operator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Stage {
        stage: usize,
        part: usize,
    },
    Project {
        part: usize,
    },
    /// The rows that wait for a remote lookup.
    Waiting,
}

/// Something that a kept row carries, such as a column.
#[derive(Clone, Copy)]
pub struct RowPart {
    pub digest: Digest,
    /// A larger part that includes it.
    within: Option<Digest>,
}

/// How a source's rows are changed on their way in.
#[derive(Clone, Copy, PartialEq)]
pub enum InputConversion {
    /// They stay as they came.
    Whole,
    /// They keep the columns that the rule reads.
    Narrowed,
    /// Those columns are also converted to their declared types.
    Typed,
}

impl RowPart {
    fn alone(digest: Digest) -> Self {
        Self { digest, within: None }
    }

    pub fn hidden(name: &Text) -> Self {
        Self::alone(Digest::of("hidden column").with(name).finish())
    }

    /// The metadata in a row's envelope, which a join by time keeps only for a rule that reads it.
    pub fn envelope_meta() -> Self {
        Self::alone(Digest::of("envelope's metadata").finish())
    }

    pub fn all_of(source: &Source, intake: InputConversion) -> Vec<Self> {
        let of_source = |tag| Digest::of(tag).with(&source.part.0);
        // A column of an inner query is another one once that query computes it otherwise.
        let derived = source.relation.derived.as_deref();
        let as_computed =
            |digester: Digester, meaning: Option<Digest>| meaning.iter().fold(digester, Digester::with).finish();
        let every_column = as_computed(of_source("every column"), derived.map(Derived::meaning_of_columns));
        let mut parts = match source.used_columns().filter(|_| intake != InputConversion::Whole) {
            None => vec![Self::alone(every_column)],
            Some(names) => {
                let column = |name: &Text| {
                    let meaning = derived.and_then(|derived| derived.meaning_of(name));
                    Self { digest: as_computed(of_source("column").with(name), meaning), within: Some(every_column) }
                };
                names.iter().map(column).collect()
            }
        };
        // `*` means whatever columns a row has, so rows from before a column was declared still serve.
        if source.has_wildcard && parts.iter().all(|part| part.digest != every_column) {
            parts.push(Self::alone(every_column));
        }
        for field in source.used_fields().into_iter().filter(|_| intake == InputConversion::Typed) {
            let typed = of_source("typed column").with(&field.name).text(&field.data_type.to_string());
            parts.push(Self { digest: typed.finish(), within: source.has_wildcard.then_some(every_column) });
        }
        parts.extend(source.uses_meta.then(|| Self::alone(of_source("metadata").finish())));
        parts
    }
}

impl Piece {
    pub fn new(holder: Holder, key: StateKey, needs: Vec<RowPart>, after: Vec<usize>) -> Self {
        Self { holder, key, needs, after, calls: Vec::new() }
    }

    /// What the rows have that it saves.
    pub fn row_parts(&self) -> Vec<Digest> {
        self.needs.iter().map(|part| part.digest).collect()
    }

    /// Whether a saved piece whose rows have `saved` can stand for this one.
    pub fn can_use_rows_with(&self, saved: &[Digest]) -> bool {
        self.needs.iter().all(|need| saved.contains(&need.digest) || need.within.is_some_and(|it| saved.contains(&it)))
    }
}
