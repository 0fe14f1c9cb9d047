//! Forms, as in `device=pump-1&temp=61.5`.

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::cell_value;
use super::format::MOST_FIELDS;
use crate::data::{Batch, DataType, Envelope, Schema, ShapeCache, Value};

/// Adds the form as one row. A name that is repeated, or declared as an array, gives an array.
pub fn read_row(
    form: &str,
    schema: &Schema,
    shapes: &mut ShapeCache,
    envelope: Envelope<'_>,
    out: &mut Batch,
) -> Result<(), String> {
    let mut fields = IndexMap::<_, SmallVec<[_; 1]>>::new();
    for (name, text) in form_urlencoded::parse(form.trim_ascii().as_bytes()) {
        fields.entry(name).or_default().push(text);
        if fields.len() > MOST_FIELDS {
            return Err(format!("the form has more than {MOST_FIELDS} fields"));
        }
    }
    for (name, texts) in &fields {
        let array = |element| Value::Array(texts.iter().map(|text| cell_value(text, element)).collect());
        out.stage(match (schema.field(name).map(|field| &field.data_type), texts.as_slice()) {
            (Some(DataType::Array(element)), _) => array(Some(element)),
            (data_type, [text]) => cell_value(text, data_type),
            (data_type, _) => array(data_type),
        });
    }
    out.begin_result();
    out.commit(shapes.get(fields.keys().map(AsRef::as_ref)), envelope);
    Ok(())
}
