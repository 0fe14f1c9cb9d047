//! Gives each row the named levels of its topic as columns.
//!
//! Invariant: a level wins over a member of the payload with its name, so a device cannot speak for another. The
//! member counts only where the topic gives no such level.

use std::sync::Arc;

use brooklet_core::data::{Batch, Column, DataType, Meta, Part, RowError, Shape, ShapeMemo, Text, Timestamp, Value};
use brooklet_expr::Converter;

use super::{Halt, Operator, Side};
use crate::TopicLevels;

pub struct TopicColumns {
    levels: TopicLevels,
    /// For each level, the type that the stream declares for it and the rule needs.
    types: Vec<Option<DataType>>,
    /// Reads a level's text as its type.
    caster: Converter,
    layouts: ShapeMemo<Layout>,
}

struct Layout {
    /// The payload's shape, and after it the levels that it lacks.
    shape: Arc<Shape>,
    /// Where each level goes.
    slots: Vec<usize>,
}

impl TopicColumns {
    pub fn new(levels: TopicLevels, types: Vec<Option<DataType>>, caster: Converter) -> Self {
        Self { levels, types, caster, layouts: ShapeMemo::default() }
    }
}

fn layout_of(payload: &Shape, levels: &TopicLevels) -> Layout {
    let mut columns = payload.columns().to_vec();
    let slot = |name: &Text| {
        payload.find(name).unwrap_or_else(|| {
            columns.push(Column { name: name.clone(), part: Part::FIRST });
            columns.len() - 1
        })
    };
    let slots = levels.names().iter().map(slot).collect();
    Layout { shape: Shape::new(columns), slots }
}

impl Operator for TopicColumns {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { levels, types, caster, layouts } = self;
        batch.map_rows(out, |event, out| {
            let layout = layouts.get(event.row.shape, |shape| layout_of(shape, levels));
            out.stage_all(event.row.values);
            (event.row.values.len()..layout.shape.len()).for_each(|_| out.stage(Value::Null));
            let topic = match event.envelope.meta.map(Arc::as_ref) {
                Some(Meta::Mqtt { topic, .. } | Meta::Memory { topic }) => Some(topic.as_str()),
                _ => None,
            };
            for (column, text) in levels.read(topic).enumerate() {
                let Some(text) = text.map(Value::from) else { continue };
                out.staged()[layout.slots[column]] = match &types[column] {
                    Some(declared) => caster.convert(&text, declared).map_err(|error| {
                        RowError::new(format_args!("the topic's level `{}`: {error}", levels.names()[column]))
                    })?,
                    None => text,
                };
            }
            out.commit(&layout.shape, event.envelope);
            Ok(())
        });
        Ok(())
    }
}
