//! Where a stream's `TIMESTAMP` is found in its rows: in a column, or nested within one.

use brooklet_core::data::{Part, Text, Value};
use brooklet_expr::Expr;

use super::Relation;
use super::scope::{Path, Source};

/// `ts`, `meta.ts`, `meta->ts` or `readings[0].ts`.
pub struct TimestampPath {
    /// A column may have dots in its own name, so one with this very name comes first.
    written: Text,
    /// The column, and the steps from it to a nested time.
    nested: Option<(Text, Vec<Step>)>,
}

enum Step {
    Member(Text),
    Index(i64),
}

impl TimestampPath {
    /// `None` if the relation has no `TIMESTAMP`.
    pub fn of(relation: &Relation) -> Option<Self> {
        let written = relation.options.timestamp.clone()?;
        let is_declared_column = relation.schema.field(&written).is_some();
        let nested = if is_declared_column { None } else { split(&written) };
        Some(Self { written, nested })
    }

    pub fn written(&self) -> &Text {
        &self.written
    }

    /// Whether `text`, a column or a path within one as a query has it, names this time.
    pub fn is_named_by(&self, text: &str) -> bool {
        let spelled_alike = |text: &str| text.replace("->", ".").replace('`', "");
        spelled_alike(text) == spelled_alike(&self.written)
    }

    /// Whether one of the columns that `has_column` accepts can hold the time.
    pub fn is_among(&self, has_column: impl Fn(&str) -> bool) -> bool {
        has_column(&self.written) || self.nested.as_ref().is_some_and(|(column, _)| has_column(column))
    }

    /// The name of its column, unless it may be nested.
    pub fn plain_column(&self) -> Option<&Text> {
        self.nested.is_none().then_some(&self.written)
    }

    /// Has the rows of `source` keep what the time is read from.
    pub(super) fn mark_used(&self, source: &mut Source) {
        source.use_column(&self.written, Path::new());
        if let Some((column, steps)) = &self.nested {
            let members = steps.iter().map_while(|step| match step {
                Step::Member(name) => Some(name.clone()),
                Step::Index(_) => None,
            });
            source.use_column(column, members.collect());
        }
    }

    /// Reads the time from the columns of `part`.
    pub fn expr(&self, part: Part) -> Expr {
        let plain = Expr::column_of(part, self.written.clone());
        let Some((column, steps)) = &self.nested else { return plain };
        let nested = steps.iter().fold(Expr::column_of(part, column.clone()), |outer, step| match step {
            Step::Member(name) => outer.member(name.clone()),
            Step::Index(position) => outer.index(Expr::literal(Value::Int(*position))),
        });
        Expr::coalesce(vec![plain, nested])
    }
}

/// `None` unless `written` is a column followed by members and indexes.
fn split(written: &str) -> Option<(Text, Vec<Step>)> {
    let dotted = written.replace("->", ".").replace('[', ".[");
    let mut pieces = dotted.split('.').map(|piece| piece.trim_matches('`'));
    let column = pieces.next()?;
    let step = |piece: &str| match piece.strip_prefix('[') {
        Some(index) => index.strip_suffix(']')?.parse().ok().map(Step::Index),
        None => Some(Step::Member(piece.into())),
    };
    let steps: Vec<Step> = pieces.map(step).collect::<Option<_>>()?;
    (!steps.is_empty()).then(|| (column.into(), steps))
}
