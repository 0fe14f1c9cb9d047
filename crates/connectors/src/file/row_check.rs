//! Finds the rows that will fail on their stream's declared types, so that their file is not deleted.

use brooklet_core::data::{Batch, DataType, Field, Schema};
use brooklet_expr::{Converter, Strictness, TimeReader};
use jiff::tz::TimeZone;

#[derive(Clone)]
pub struct RowCheck {
    fields: Vec<Field>,
    is_strict: bool,
    converter: Converter,
    times: TimeReader,
}

impl RowCheck {
    pub fn new(schema: &Schema, is_strict: bool, time_format: Option<&str>, zone: &TimeZone) -> Self {
        // The planner refuses a pattern that is not valid.
        let times = TimeReader::new(time_format, zone).unwrap_or_else(|_| TimeReader::in_zone(zone));
        let converter =
            Converter::new(if is_strict { Strictness::Strict } else { Strictness::Declared }, times.clone());
        Self { fields: schema.fields.clone(), is_strict, converter, times }
    }

    pub fn passes(&mut self, batch: &Batch) -> bool {
        let Self { fields, is_strict, converter, times } = self;
        batch.events().all(|event| {
            let arrival = event.envelope.time;
            converter.arrived_at(arrival);
            let is_all_undeclared =
                !event.row.values.is_empty() && fields.iter().all(|field| event.row.get(&field.name).is_none());
            if is_all_undeclared && !fields.is_empty() {
                return false;
            }
            fields.iter().all(|field| match event.row.get(&field.name).filter(|value| !value.is_null()) {
                None => !*is_strict || field.default.is_some(),
                Some(value) if field.data_type == DataType::DateTime => times.read_near(value, arrival).is_ok(),
                Some(value) => converter.convert(value, &field.data_type).is_ok(),
            })
        })
    }
}
