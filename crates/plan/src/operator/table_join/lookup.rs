//! The join with a [`Lookup`](brooklet_table::Lookup): one probe for a whole batch.

use std::sync::Arc;

use brooklet_core::data::{Batch, Timestamp};
use brooklet_expr::Environment;

use super::Pairing;
use crate::operator::insight::Insight;
use crate::operator::probing::{Answered, Prober};
use crate::operator::{Halt, Operator, Side};

pub struct LookupJoin {
    prober: Prober,
    pairing: Pairing,
    environment: Arc<Environment>,
}

impl LookupJoin {
    pub fn new(prober: Prober, pairing: Pairing, environment: Arc<Environment>) -> Self {
        Self { prober, pairing, environment }
    }
}

impl Operator for LookupJoin {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { prober, pairing, environment } = self;
        let cx = environment.at(now);
        let mut outcome = Ok(());
        prober.probe(batch, &cx, out, |Answered { event, starts_result, rows }, out| {
            if starts_result {
                pairing.begin_result(out);
            }
            if outcome.is_ok() {
                outcome = pairing.join(event, rows.map(|it| it.iter().copied().enumerate()), &cx, out, drop);
            }
        });
        if !prober.is_paused() {
            pairing.misses.count.end_batch(batch.row_count());
        }
        outcome
    }

    fn insight(&mut self, now: Timestamp) -> Option<Insight> {
        Some(self.pairing.insight(self.prober.key_exprs(), &self.environment.at(now)))
    }

    fn prober(&mut self) -> Option<&mut Prober> {
        Some(&mut self.prober)
    }
}
