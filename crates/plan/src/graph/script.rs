//! A `script` node, which is planned as a call of its `exec` whose result is spread into rows.

use std::sync::Arc;

use brooklet_core::data::{Row, RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_expr::{CatalogFunction, Script, Scripts, SharedFunction};

/// What a node's `exec` is given, and must return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    RowToRow,
    RowsToRow,
    RowsToRows,
}

impl Mapping {
    /// The item of a select list that calls `exec` under the name `function`.
    pub fn item(self, function: &str) -> String {
        match self {
            Self::RowToRow => format!("extract({function}(*, meta(*)))"),
            Self::RowsToRow => format!("extract({function}(collect(*)))"),
            Self::RowsToRows => format!("unnest({function}(collect(*)))"),
        }
    }
}

pub fn read(props: &mut Props) -> Result<Script, SettingError> {
    let source = props.require::<String>("script")?.into();
    Ok(Script { id: "exec".into(), source, is_aggregate: props.take_or("isAgg", false)?, ..Script::default() })
}

/// The node's `exec`, which fails a row unless it returns what `mapping` needs.
pub fn compile(script: &Script, mapping: Mapping, scripts: &Scripts) -> Result<SharedFunction, SettingError> {
    let exec = scripts.compile(script.clone()).map_err(|error| SettingError::about("script", error.to_string()))?;
    Ok(Arc::new(Exec { exec, mapping }))
}

#[derive(Debug)]
struct Exec {
    exec: SharedFunction,
    mapping: Mapping,
}

impl CatalogFunction for Exec {
    fn call(&self, arguments: &[&Value]) -> Result<Value, RowError> {
        let result = match arguments {
            // Scripts read members of `meta` without asking whether the source gave any.
            [row, Value::Null] => self.exec.call(&[*row, &Value::from(Row::from_pairs::<&str>([]))])?,
            _ => self.exec.call(arguments)?,
        };
        let is_row = |value: &Value| matches!(value, Value::Object(_));
        let wanted = match (self.mapping, &result) {
            (Mapping::RowToRow | Mapping::RowsToRow, Value::Object(_)) => return Ok(result),
            (Mapping::RowsToRows, Value::Array(items)) if items.iter().all(|item| is_row(item) || item.is_null()) => {
                return Ok(Value::Array(items.iter().filter(|item| is_row(item)).cloned().collect()));
            }
            (Mapping::RowToRow, _) => "an object",
            (Mapping::RowsToRow, _) => "one object, since `isAgg` is set",
            (Mapping::RowsToRows, _) => "an array of objects, unless `isAgg` is set",
        };
        Err(RowError::new(format!("`exec` returned {}, and must return {wanted}", result.describe())))
    }
}
