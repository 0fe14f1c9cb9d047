//! Asks a [`Lookup`] about a whole batch in one probe.
//!
//! Invariant: a batch is answered whole or not at all. Where a fetch must come first, the keys are
//! kept, so that the answers fit them even if an expression would give another value next time.

use std::sync::Arc;

use brooklet_core::data::{Batch, DataType, Entry, EventRef, RowError, RowRef, Value, ValueList};
use brooklet_expr::{Context, Converter, Expr};
use brooklet_table::{Fetch, Lookup, Matches};

/// Makes the keys to look for.
pub struct Probing {
    /// One for each of the lookup's columns.
    pub exprs: Vec<Expr>,
    /// The declared type of each, to which the value is converted if that loses nothing.
    pub types: Vec<Option<DataType>>,
    pub converter: Converter,
    /// Whether rows may disobey the declared types, as those from a memory topic may. A key that
    /// conversion changed is then also sought as it came.
    pub tries_unconverted: bool,
}

pub struct Prober {
    lookup: Arc<dyn Lookup>,
    probing: Probing,
    pause: Option<Box<Pause>>,
}

/// A row that does not simply have one key.
enum Exception {
    /// Its key is nulls, so that answers and rows stay in step.
    Failed(RowError),
    /// Its converted key is followed by the original.
    TwoKeys,
}

struct Keys {
    values: ValueList,
    /// By the number of the row.
    exceptions: Vec<(usize, Exception)>,
}

struct Pause {
    keys: Keys,
    fetch: Option<Fetch>,
    answers: Option<Box<dyn Lookup>>,
}

/// A row of the batch, and what the lookup has for it.
pub struct Answered<'a> {
    pub event: EventRef<'a>,
    pub starts_result: bool,
    pub rows: Result<&'a [RowRef<'a>], RowError>,
}

impl Probing {
    #[inline]
    fn add_key(&mut self, event: EventRef<'_>, cx: &Context<'_>, keys: &mut ValueList) -> Option<Exception> {
        let start = keys.len();
        let width = self.exprs.len();
        for expr in &mut self.exprs {
            if let Some(value) = expr.in_place(event.row) {
                keys.push_copy(value);
                continue;
            }
            match expr.value(event, cx) {
                Ok(value) => keys.push(value),
                Err(error) => {
                    (keys.len()..start + width).for_each(|_| keys.push_copy(&Value::Null));
                    return Some(Exception::Failed(error));
                }
            }
        }
        for (slot, data_type) in (start..).zip(&self.types) {
            let Some(data_type) = data_type else { continue };
            let converted = self.converter.probe(&keys[slot], data_type).unwrap_or_default();
            if self.tries_unconverted && keys.len() == start + width && converted != keys[slot] {
                let original = keys[start..].to_vec();
                keys.extend_from_slice(&original);
            }
            keys[slot] = converted;
        }
        (keys.len() > start + width).then_some(Exception::TwoKeys)
    }
}

impl Prober {
    pub fn new(lookup: Arc<dyn Lookup>, probing: Probing) -> Self {
        Self { lookup, probing, pause: None }
    }

    /// What the last batch must wait for, if it was not answered.
    pub fn take_fetch(&mut self) -> Option<Fetch> {
        self.pause.as_mut()?.fetch.take()
    }

    /// True where the last batch was not answered.
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn key_exprs(&mut self) -> &mut [Expr] {
        &mut self.probing.exprs
    }

    pub fn supply(&mut self, answers: Option<Box<dyn Lookup>>) {
        if let Some(pause) = &mut self.pause {
            pause.answers = answers;
        }
    }

    fn keys(&mut self, batch: &Batch, cx: &Context<'_>) -> Keys {
        let mut values = ValueList::with_capacity(batch.row_count() * self.probing.exprs.len());
        let mut exceptions = Vec::new();
        for (row, event) in batch.events().enumerate() {
            if let Some(exception) = self.probing.add_key(event, cx, &mut values) {
                exceptions.push((row, exception));
            }
        }
        Keys { values, exceptions }
    }

    /// Calls `each` for every row, and copies the other entries to `out` in their places.
    #[inline]
    pub fn probe(
        &mut self,
        batch: &Batch,
        cx: &Context<'_>,
        out: &mut Batch,
        mut each: impl FnMut(Answered<'_>, &mut Batch),
    ) {
        let (keys, answers) = match self.pause.take() {
            Some(pause) => (pause.keys, pause.answers),
            None => (self.keys(batch, cx), None),
        };
        let mut exceptions = keys.exceptions.iter().peekable();
        let mut entries = batch.entries();
        let mut row = 0;
        let mut skips_answer = false;
        let mut answer = |matches: Matches<'_>| {
            if std::mem::take(&mut skips_answer) {
                return;
            }
            let mut candidates = match matches {
                Matches::Found(rows) => Ok(rows),
                Matches::Absent => Ok(&[][..]),
                Matches::Failed(error) => Err(error.clone()),
            };
            match exceptions.next_if(|(exceptional, _)| *exceptional == row) {
                Some((_, Exception::Failed(error))) => candidates = Err(error.clone()),
                Some((_, Exception::TwoKeys)) if matches!(matches, Matches::Absent) => return,
                Some((_, Exception::TwoKeys)) => skips_answer = true,
                None => {}
            }
            for entry in entries.by_ref() {
                let Entry::Row { event, starts_result } = entry else {
                    out.push_entry(entry);
                    continue;
                };
                each(Answered { event, starts_result, rows: candidates.clone() }, out);
                row += 1;
                // With no key there is one answer, which serves every row.
                if !keys.values.is_empty() {
                    break;
                }
            }
        };
        let lookup = answers.as_deref().unwrap_or(&*self.lookup);
        match (batch.row_count() > 0).then(|| lookup.probe_or_fetch(&keys.values, &mut answer)).flatten() {
            Some(fetch) => self.pause = Some(Box::new(Pause { keys, fetch: Some(fetch), answers: None })),
            None => entries.for_each(|entry| out.push_entry(entry)),
        }
    }
}
