//! The join with a [`Lookup`]: one probe for a whole batch.

use std::sync::Arc;

use super::Pairing;
use crate::data::{Batch, DataType, Entry, EventRef, RowError, Timestamp, Value};
use crate::expr::{Context, Converter, Environment, Expr};
use crate::operator::{Halt, Operator, Side};
use crate::table::{Lookup, Matches};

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

pub struct LookupJoin {
    lookup: Arc<dyn Lookup>,
    probing: Probing,
    pairing: Pairing,
    environment: Arc<Environment>,
}

/// A row that does not simply have one key.
enum Exception {
    /// Its key is nulls, so that answers and rows stay in step.
    Failed(RowError),
    /// Its converted key is followed by the original.
    TwoKeys,
}

impl LookupJoin {
    pub fn new(lookup: Arc<dyn Lookup>, probing: Probing, pairing: Pairing, environment: Arc<Environment>) -> Self {
        Self { lookup, probing, pairing, environment }
    }
}

impl Probing {
    #[inline]
    fn add_key(&mut self, event: EventRef<'_>, cx: &Context<'_>, keys: &mut Vec<Value>) -> Option<Exception> {
        let (start, width) = (keys.len(), self.exprs.len());
        if let Err(error) = self.exprs.iter_mut().try_for_each(|expr| expr.value(event, cx).map(|it| keys.push(it))) {
            keys.resize(start + width, Value::Null);
            return Some(Exception::Failed(error));
        }
        for (slot, data_type) in (start..).zip(&self.types) {
            let Some(data_type) = data_type else { continue };
            let converted = self.converter.probe(&keys[slot], data_type).unwrap_or_default();
            if self.tries_unconverted && keys.len() == start + width && converted != keys[slot] {
                keys.extend_from_within(start..);
            }
            keys[slot] = converted;
        }
        (keys.len() > start + width).then_some(Exception::TwoKeys)
    }
}

impl Operator for LookupJoin {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { lookup, probing, pairing, environment } = self;
        let cx = environment.at(now);
        let mut keys = Vec::with_capacity(batch.row_count() * probing.exprs.len());
        let rows = batch.events().enumerate();
        let exceptions: Vec<_> =
            rows.filter_map(|(row, event)| Some((row, probing.add_key(event, &cx, &mut keys)?))).collect();

        let mut exceptions = exceptions.into_iter().peekable();
        let mut entries = batch.entries();
        let (mut row, mut skips_answer, mut outcome) = (0, false, Ok(()));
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
                Some((_, Exception::Failed(error))) => candidates = Err(error),
                Some((_, Exception::TwoKeys)) if matches!(matches, Matches::Absent) => return,
                Some((_, Exception::TwoKeys)) => skips_answer = true,
                None => {}
            }
            for entry in entries.by_ref() {
                let Entry::Row { event, starts_result } = entry else {
                    out.push_entry(entry);
                    continue;
                };
                if starts_result {
                    pairing.begin_result(out);
                }
                if outcome.is_ok() {
                    let candidates = candidates.clone().map(|rows| rows.iter().copied().enumerate());
                    outcome = pairing.join(event, candidates, &cx, out, drop);
                }
                row += 1;
                // With no key there is one answer, which serves every row.
                if !keys.is_empty() {
                    break;
                }
            }
        };
        if batch.row_count() > 0 {
            lookup.probe(&keys, &mut answer);
        }
        entries.for_each(|entry| out.push_entry(entry));
        outcome
    }
}
