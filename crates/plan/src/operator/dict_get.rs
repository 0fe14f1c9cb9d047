//! `dict_get` and its relatives: adds what a lookup has for each row, as a hidden column.
//!
//! Invariant: a lookup that fails does not fail the row here. As with an alias, its error is kept
//! beside it and raised where it is read, so a branch of `CASE` that is not taken costs no row.

use std::sync::Arc;

use brooklet_core::data::{Batch, DataType, EventRef, RowError, RowRef, Shape, ShapeMemo, Text, Timestamp, Value};
use brooklet_expr::{Context, Converter, Environment, Expr};

use super::compute::{error_column, with_hidden};
use super::probing::{Answered, Prober};
use super::{Halt, Operator, Side};

pub struct Attribute {
    pub name: Text,
    /// Its value where the key is absent, which is converted to `data_type`.
    pub fallback: Expr,
    pub data_type: Option<DataType>,
}

pub enum Wanted {
    Presence,
    One(Attribute),
    /// As an array.
    Several(Vec<Attribute>),
}

pub struct DictGet {
    prober: Prober,
    wanted: Wanted,
    converter: Converter,
    columns: [Text; 2],
    shapes: ShapeMemo<Arc<Shape>>,
    environment: Arc<Environment>,
}

impl DictGet {
    pub fn new(
        name: Text,
        prober: Prober,
        wanted: Wanted,
        converter: Converter,
        environment: Arc<Environment>,
    ) -> Self {
        let error = error_column(&name);
        Self { prober, wanted, converter, columns: [name, error], shapes: ShapeMemo::default(), environment }
    }
}

impl Wanted {
    fn value(
        &mut self,
        found: Option<RowRef<'_>>,
        event: EventRef<'_>,
        cx: &Context<'_>,
        converter: &mut Converter,
    ) -> Result<Value, RowError> {
        let mut read = |Attribute { name, fallback, data_type }: &mut Attribute| match (found, data_type) {
            (Some(row), _) => Ok(row.get(name).cloned().unwrap_or_default()),
            (None, Some(data_type)) => converter.convert(&*fallback.eval(event, cx)?, data_type),
            (None, None) => fallback.value(event, cx),
        };
        match self {
            Self::Presence => Ok(found.is_some().into()),
            Self::One(attribute) => read(attribute),
            Self::Several(attributes) => attributes.iter_mut().map(read).collect::<Result<_, _>>().map(Value::Array),
        }
    }
}

impl Operator for DictGet {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { prober, wanted, converter, columns, shapes, environment } = self;
        let cx = environment.at(now);
        prober.probe(batch, &cx, out, |Answered { event, starts_result, rows }, out| {
            if starts_result {
                out.begin_result();
            }
            out.stage_all(event.row.values);
            match rows.and_then(|rows| wanted.value(rows.first().copied(), event, &cx, converter)) {
                Ok(value) => [value, Value::Null],
                Err(error) => [Value::Null, error.reason().into()],
            }
            .into_iter()
            .for_each(|value| out.stage(value));
            out.commit(shapes.get(event.row.shape, |shape| with_hidden(shape, columns)), event.envelope);
        });
        Ok(())
    }

    fn prober(&mut self) -> Option<&mut Prober> {
        Some(&mut self.prober)
    }
}
