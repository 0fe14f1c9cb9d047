//! Brings the rows of an imported file to a table's columns and types, as `INSERT` does.

use std::sync::Arc;

use brooklet_core::data::{Key, Row, RowError, Shape, ShapeMemo, Text, Value, did_you_mean, nearest};
use brooklet_expr::{Converter, Strictness};
use foldhash::HashSet;
use indexmap::IndexSet;

use super::change::Target;
use super::{PlanError, PlanOptions, Relation};

/// How many of the columns that the table lacks are remembered, to be named.
const MAX_NAMED: usize = 20;

pub struct RowFitter {
    table: Arc<Relation>,
    converter: Converter,
    layouts: ShapeMemo<Layout>,
    /// The declared columns that some row has.
    given: HashSet<Text>,
    /// The file's columns that the table lacks.
    ignored: IndexSet<Text>,
}

struct Layout {
    shape: Arc<Shape>,
    fills: Vec<Fill>,
}

enum Fill {
    From(usize, Target),
    Default(Value),
}

impl Layout {
    fn new(given: &Shape, table: &Relation) -> Self {
        let schema = &table.schema;
        let key = &table.options.key;
        let undeclared = given.columns().iter().map(|column| column.name.as_str());
        let undeclared = undeclared.filter(|&name| schema.field(name).is_none());
        let kept = undeclared.filter(|&name| schema.is_schemaless() || key.iter().any(|key| key == name));
        let fill = |name: &str| {
            let field = schema.field(name);
            let target = Target { name: name.into(), data_type: field.map(|field| field.data_type.clone()) };
            let default = || field?.default.clone().map(Fill::Default);
            Some((Text::from(name), given.find(name).map(|slot| Fill::From(slot, target)).or_else(default)?))
        };
        let (names, fills): (Vec<_>, Vec<_>) = schema.names().chain(kept).filter_map(fill).unzip();
        Self { shape: Shape::of(names), fills }
    }
}

impl RowFitter {
    pub fn new(table: Arc<Relation>, options: &PlanOptions) -> Result<Self, PlanError> {
        let converter = table.converter(Strictness::Cast, &options.zone)?;
        let (layouts, given, ignored) = Default::default();
        Ok(Self { table, converter, layouts, given, ignored })
    }

    /// The row as the table is to have it, and its key.
    pub fn fit(&mut self, row: &Row) -> Result<(Row, Key), RowError> {
        let Self { table, converter, layouts, given, ignored } = self;
        let row = row.view();
        let Layout { shape, fills } = layouts.get(row.shape, |shape| {
            let layout = Layout::new(shape, table);
            for name in shape.columns().iter().map(|column| &column.name) {
                if table.schema.field(name).is_some() {
                    given.insert(name.clone());
                } else if layout.shape.find(name).is_none() && ignored.len() < MAX_NAMED {
                    ignored.insert(name.clone());
                }
            }
            layout
        });
        let value = |fill: &Fill| match fill {
            Fill::From(slot, target) => target.fit(row.values[*slot].clone(), converter),
            Fill::Default(value) => Ok(value.clone()),
        };
        let fitted = Row::new(shape.clone(), fills.iter().map(value).collect::<Result<Vec<_>, _>>()?);
        let part = |name: &Text| match fitted.get(name) {
            Some(Value::Null) => Err(RowError::new(format!("the key column `{name}` is empty; give every row a key"))),
            Some(value) => Ok(value.clone()),
            None => {
                let hint = did_you_mean(name, row.iter().map(|(name, _)| name));
                Err(RowError::new(format!("the table's key is `{name}`, and the row has no such column{hint}")))
            }
        };
        let key = table.options.key.iter().map(part).collect::<Result<_, _>>()?;
        Ok((fitted, key))
    }

    /// Warns of the columns that only the file or only the table has. A pair of them that look alike is an error.
    pub fn finish(self) -> Result<Vec<String>, RowError> {
        let missing: Vec<_> = self.table.schema.names().filter(|&name| !self.given.contains(name)).collect();
        // Stricter than a suggestion, since `note` is no slip for `site`.
        let is_slip = |(written, meant): &(&Text, &str)| {
            strsim::osa_distance(&written.to_lowercase(), &meant.to_lowercase()) <= meant.len() / 4
        };
        let alike =
            self.ignored.iter().filter_map(|it| Some((it, nearest(it, missing.iter().copied())?))).find(is_slip);
        if let Some((written, meant)) = alike {
            return Err(RowError::new(format!(
                "the table has no column `{written}`; rename it `{meant}`, or delete it"
            )));
        }
        let ignored: Vec<_> = self.ignored.iter().map(Text::as_str).collect();
        let listed = |lead: &str, names: &[&str]| names.first().map(|_| format!("{lead}: `{}`", names.join("`, `")));
        let lacking = listed("not in the file, so kept as they are, and null or their DEFAULT in new rows", &missing)
            .filter(|_| !self.given.is_empty());
        Ok(listed("not in the table, so left out", &ignored).into_iter().chain(lacking).collect())
    }
}
