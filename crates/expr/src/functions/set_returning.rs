//! Functions of the SELECT list that make rows or columns instead of a value.

use brooklet_core::data::{
    EventRef, Row, RowError, RowRef, ShapeCache, StateError, StateReader, StateWriter, Text, Value,
};
use compact_str::format_compact;
use foldhash::HashMap;

use super::call::{Args, evaluate};
use super::{Function, Param, Role};
use crate::access::NULL;
use crate::{Context, Expr, ExprError};

const CHANGED_COLS: Function = Function::planned(
    "changed_cols",
    &[Param::text("prefix"), Param::boolean("skip_null"), Param::any("e").repeated()],
    Role::ChangedColumns,
)
.doc(
    "A column, its name prefixed, for each value that changed since the last result. `*` stands for every \
     column.",
)
.given(r#"{"t":20,"h":50} {"t":21,"h":50}"#)
.example(r#"changed_cols("new_", true, t, h)"#, r#"{"new_h":50,"new_t":20}, then {"new_t":21}"#);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::planned("unnest", &[Param::array("a")], Role::Unnest)
        .doc("A row for each element, so none for null or `[]`. The members of an object element become columns.")
        .given(r#"{"a":[7,{"mv":3}]}"#)
        .example("unnest(a)", r#"{"unnest":7}, then {"mv":3}"#),
    Function::planned("extract", &[Param::object("o")], Role::Extract)
        .doc("A column for each member.")
        .given(r#"{"o":{"rpm":900}}"#)
        .example("extract(o)", r#"{"rpm":900}"#),
    CHANGED_COLS,
    Function::planned("row_number", &[], Role::RowNumber)
        .doc("The row's position in its window's result, from 1.")
        .example("row_number()", "1"),
];

pub fn unnest_items(value: &Value) -> Result<&[Value], RowError> {
    match value {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(&[]),
        _ => Err(RowError::new(format_args!("unnest(a): `a` must be an array, not {}", value.describe()))),
    }
}

pub fn extract_members(value: &Value) -> Result<Option<RowRef<'_>>, RowError> {
    match value {
        Value::Object(row) => Ok(Some(row.view())),
        Value::Null => Ok(None),
        _ => Err(RowError::new(format_args!("extract(o): `o` must be an object, not {}", value.describe()))),
    }
}

/// One call of `changed_cols`.
#[derive(Clone, Debug)]
pub struct ChangedColumns {
    args: Vec<Expr>,
    /// The name of each argument's column, and `None` for `*`.
    names: Vec<Option<Text>>,
    known: Known,
    shapes: ShapeCache,
}

#[derive(Clone, Debug, Default)]
struct Known {
    values: HashMap<Text, Value>,
    bytes: usize,
}

impl Known {
    /// Whether the value is new.
    fn note(&mut self, name: &str, value: &Value) -> bool {
        if self.values.get(name).unwrap_or(&NULL) == value {
            return false;
        }
        let footprint = |value: &Value| size_of::<(Text, Value)>() + name.len() + value.heap_bytes();
        let value = value.clone();
        self.bytes += footprint(&value);
        self.bytes -= self.values.insert(name.into(), value).as_ref().map_or(0, footprint);
        true
    }
}

impl ChangedColumns {
    /// Each argument comes with the name that its column would have.
    pub fn new(args: Vec<(Text, Expr)>) -> Result<Self, ExprError> {
        let (names, args): (Vec<_>, Vec<_>) =
            args.into_iter().map(|(name, arg)| ((!arg.is_whole_row()).then_some(name), arg)).unzip();
        CHANGED_COLS.check(&args)?;
        Ok(Self { args, names, known: Known::default(), shapes: ShapeCache::default() })
    }

    /// The columns to add to the result.
    pub fn eval(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Result<Row, RowError> {
        let values = evaluate(&mut self.args, &event, cx)?;
        let args = Args::new(&CHANGED_COLS, &values);
        let prefix = args.text(0);
        let skips_null = args.flag(1)?;
        let mut names = Vec::new();
        let mut changes = Vec::new();
        let mut offer = |name: &str, value: &Value| {
            if !(skips_null && value.is_null()) && self.known.note(name, value) {
                names.push(format_compact!("{prefix}{name}"));
                changes.push(value.clone());
            }
        };
        for (name, value) in self.names.iter().zip(args.all()).skip(2) {
            match (name, value) {
                (Some(name), _) => offer(name, value),
                (None, Value::Object(row)) => row.view().iter().for_each(|(name, value)| offer(name, value)),
                (None, _) => {}
            }
        }
        let shape = self.shapes.get(names.iter().map(Text::as_str));
        Ok(if shape.has_duplicates() {
            Row::from_pairs(names.into_iter().zip(changes))
        } else {
            Row::new(shape.clone(), changes)
        })
    }

    pub fn state_bytes(&self) -> usize {
        self.known.bytes
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.known.values.len());
        for (name, value) in &self.known.values {
            into.put(name);
            into.put(value);
        }
    }

    pub fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        for (name, value) in from.get::<Vec<(Text, Value)>>()? {
            self.known.note(&name, &value);
        }
        Ok(())
    }
}
