//! Forms, as in `device=pump-1&temp=61.5`.

use brooklet_core::data::{Batch, DataType, Envelope, RowError, RowRef, Schema, ShapeCache, Value};
use form_urlencoded::byte_serialize;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::csv::{cell_value, write_text};
use super::format::MAX_FIELDS;

/// Adds the form as one row. A name that is repeated, or declared as an array, gives an array.
pub fn read_row(
    form: &str,
    schema: &Schema,
    shapes: &mut ShapeCache,
    envelope: Envelope<'_>,
    out: &mut Batch,
) -> Result<(), RowError> {
    let mut fields = IndexMap::<_, SmallVec<[_; 1]>>::new();
    for (name, text) in form_urlencoded::parse(form.trim_ascii().as_bytes()) {
        fields.entry(name).or_default().push(text);
        if fields.len() > MAX_FIELDS {
            return Err(RowError::new(format!("the form has more than {MAX_FIELDS} fields")));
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

/// The names are in order, and an array repeats its name for each element.
pub fn write_row(row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
    let start = out.len();
    let mut text = Vec::new();
    for (name, value) in row.sorted() {
        for element in if let Value::Array(items) = value { items } else { std::slice::from_ref(value) } {
            text.clear();
            write_text(element, &mut text)?;
            let separator = (out.len() > start).then_some("&");
            let pair = byte_serialize(name.as_bytes()).chain(["="]).chain(byte_serialize(&text));
            out.extend(separator.into_iter().chain(pair).flat_map(str::bytes));
        }
    }
    Ok(())
}
