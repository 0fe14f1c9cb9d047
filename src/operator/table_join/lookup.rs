//! The join with a [`Lookup`]: one probe for a whole batch.

use std::sync::Arc;

use super::Pairing;
use crate::data::{Batch, DataType, Entry, EventRef, RowError, Timestamp, Value};
use crate::expr::{Context, Converter, Environment, Expr};
use crate::operator::{Halt, Operator, Side};
use crate::table::{Lookup, Matches};

/// What is looked for in one of the lookup's columns.
pub struct Probe {
    pub expr: Expr,
    /// The column's declared type, to which the value is converted if that loses nothing.
    pub data_type: Option<DataType>,
}

pub struct LookupJoin {
    lookup: Arc<dyn Lookup>,
    probes: Vec<Probe>,
    converter: Converter,
    pairing: Pairing,
    environment: Arc<Environment>,
}

impl LookupJoin {
    pub fn new(
        lookup: Arc<dyn Lookup>,
        probes: Vec<Probe>,
        converter: Converter,
        pairing: Pairing,
        environment: Arc<Environment>,
    ) -> Self {
        Self { lookup, probes, converter, pairing, environment }
    }
}

impl Probe {
    #[inline]
    fn value(&mut self, event: EventRef<'_>, cx: &Context<'_>, converter: &mut Converter) -> Result<Value, RowError> {
        let value = self.expr.eval(event, cx)?;
        Ok(match &self.data_type {
            Some(data_type) => converter.probe(&value, data_type).unwrap_or_default(),
            None => value.into_owned(),
        })
    }
}

impl Operator for LookupJoin {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { lookup, probes, converter, pairing, environment } = self;
        let cx = environment.at(now);

        // A key that fails is sent as nulls, so that answers and rows stay in step.
        let mut keys = Vec::with_capacity(batch.row_count() * probes.len());
        let mut failures = Vec::new();
        for (row, event) in batch.events().enumerate() {
            let key =
                probes.iter_mut().try_for_each(|probe| probe.value(event, &cx, converter).map(|it| keys.push(it)));
            if let Err(error) = key {
                keys.resize((row + 1) * probes.len(), Value::Null);
                failures.push((row, error));
            }
        }

        let mut failures = failures.into_iter().peekable();
        let mut entries = batch.entries();
        let (mut row, mut outcome) = (0, Ok(()));
        let mut answer = |matches: Matches<'_>| {
            for entry in entries.by_ref() {
                let Entry::Row { event, starts_result } = entry else {
                    out.push_entry(entry);
                    continue;
                };
                if starts_result {
                    pairing.begin_result(out);
                }
                let candidates = match (failures.next_if(|(failed, _)| *failed == row), matches) {
                    (Some((_, error)), _) => Err(error),
                    (None, Matches::Failed(error)) => Err(error.clone()),
                    (None, Matches::Absent) => Ok(&[][..]),
                    (None, Matches::Found(rows)) => Ok(rows),
                };
                if outcome.is_ok() {
                    outcome = pairing.join(event, candidates.map(|it| it.iter().copied().enumerate()), &cx, out, drop);
                }
                row += 1;
                // With no key there is one answer, which serves every row.
                if !probes.is_empty() {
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
