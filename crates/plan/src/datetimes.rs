//! Has `DATETIME` columns read as times wherever they are compared or computed with.
//!
//! Invariant: unless a stream is strict, its rows keep such a value as it came, and so does every expression that only
//! passes it on. It becomes a time, by its stream's `TIMESTAMP_FORMAT`, at the operand that needs one.

use std::sync::Arc;

use brooklet_core::data::{CLOCK_IS_SET_FROM, DataType, Text, Value};
use brooklet_expr::{self as expr, Expr, Function, TimeReader};
use brooklet_sql::{BinaryOp, ExprKind};

use super::logical::{self, Node, Operator};
use super::lower::Lowering;
use super::scope::Scope;
use super::{Relation, RelationKind};

/// The declared type of a value, and the position of the source that declares it.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    data_type: DataType,
    source: usize,
    /// The stream or table that has the declaration. It is the source itself, or is read by it.
    declarer: Arc<Relation>,
}

impl Declared {
    pub fn of_column(scope: &Scope, source: usize, column: &str) -> Option<Self> {
        let relation = &scope.sources[source].relation;
        match &relation.derived {
            Some(derived) => Some(Self { source, ..derived.columns.get(column)?.declared.clone()? }),
            None => Some(Self { data_type: type_of(relation, column)?.clone(), source, declarer: relation.clone() }),
        }
    }
}

/// Whether the relation converts its values when it stores them, so that its datetimes are times already.
fn stores_times(relation: &Relation) -> bool {
    relation.mutable.is_some() || relation.link.is_some() || relation.is_remote()
}

/// Whether rows of `source` may hold this column's time in any of several spellings.
pub fn is_spelled_time(scope: &Scope, source: usize, column: &Text) -> bool {
    let relation = &scope.sources[source].relation;
    !stores_times(relation) && type_of(relation, column) == Some(&DataType::DateTime)
}

fn type_of<'a>(relation: &'a Relation, column: &str) -> Option<&'a DataType> {
    let field = relation.schema.field(column).or_else(|| relation.upstream_schema.field(column));
    field.map(|field| &field.data_type)
}

impl Lowering<'_> {
    /// What `expr` was declared as, if it passes on the value of a declared column or of a part of one.
    pub fn declared(&self, expr: &logical::Expr<'_>) -> Option<Declared> {
        let operands = &expr.operands;
        match &expr.node {
            Node::Column { holders, name } => {
                holders.iter().find_map(|source| Declared::of_column(&self.scope, source, name))
            }
            Node::Alias(id) => self.declared_aliases[*id].clone(),
            Node::Member(name) => {
                let Declared { data_type: DataType::Struct(members), source, declarer } =
                    self.declared(&operands[0])?
                else {
                    return None;
                };
                let member = members.into_iter().find(|member| member.name == *name)?;
                Some(Declared { data_type: member.data_type, source, declarer })
            }
            Node::Element | Node::Operator(Operator::Index) => match self.declared(&operands[0])? {
                Declared { data_type: DataType::Array(element), source, declarer } => {
                    Some(Declared { data_type: *element, source, declarer })
                }
                _ => None,
            },
            Node::Operator(Operator::Case { has_subject, branches }) => {
                let (arms, otherwise) = operands[usize::from(*has_subject)..].split_at(2 * branches);
                arms.iter().skip(1).step_by(2).chain(otherwise).find_map(|result| self.declared(result))
            }
            Node::Scalar(function) | Node::Analytic { function, .. } | Node::Aggregate { function, .. } => {
                match function.name {
                    "coalesce" | "least" | "greatest" => operands.iter().find_map(|operand| self.declared(operand)),
                    "if" => operands.iter().skip(1).find_map(|operand| self.declared(operand)),
                    "lag" | "latest" | "min" | "max" | "first_value" | "last_value" | "arg_min" | "arg_max"
                    | "nullif" => self.declared(operands.first()?),
                    "changed_col" => self.declared(operands.get(1)?),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// How to read `expr`, if it is a declared `DATETIME` that may not be a time yet.
    fn time_reader(&self, expr: &logical::Expr<'_>) -> Option<TimeReader> {
        let declared = self.declared(expr).filter(|declared| declared.data_type == DataType::DateTime)?;
        let relation = Some(&declared.declarer).filter(|it| !stores_times(it))?;
        // Its pattern was checked when the relation was defined.
        relation.time_reader(&self.environment.zone).ok()
    }

    /// Gives `lowered`, which is `expr`, as a time if it is a declared `DATETIME`.
    pub fn as_time(&self, expr: &logical::Expr<'_>, lowered: Expr) -> Expr {
        match self.time_reader(expr) {
            Some(reader) => lowered.read_as_time(reader),
            None => lowered,
        }
    }

    /// Converts those of the lowered `operands` of `expr` that it needs as times.
    pub fn read_times(&self, expr: &logical::Expr<'_>, mut operands: Vec<Expr>) -> Vec<Expr> {
        use BinaryOp as B;
        let written = &expr.operands;
        match expr.node {
            Node::Operator(Operator::Binary(B::Add | B::Subtract)) => self.compute_with_times(written, &mut operands),
            Node::Operator(
                Operator::Binary(B::Equal | B::NotEqual | B::Less | B::LessOrEqual | B::Greater | B::GreaterOrEqual)
                | Operator::Between { .. }
                | Operator::InList { .. },
            ) => self.compare_as_times(written, &mut operands, 0..written.len()),
            Node::Operator(Operator::InArray { .. }) => self.compare_as_times(written, &mut operands, 0..1),
            Node::Operator(Operator::Case { has_subject: true, branches }) => {
                let choices = (0..branches).map(|branch| 1 + 2 * branch);
                self.compare_as_times(written, &mut operands, std::iter::once(0).chain(choices));
            }
            Node::Scalar(function) if matches!(function.name, "least" | "greatest") => {
                self.compare_as_times(written, &mut operands, 0..written.len());
            }
            Node::Aggregate { function, .. } if matches!(function.name, "arg_min" | "arg_max") && written.len() > 1 => {
                replace(&mut operands[1], |key| self.as_time(&written[1], key));
            }
            Node::Scalar(function) => self.pass_times_to(function, written, &mut operands),
            Node::Aggregate { function, .. } if matches!(function.name, "min" | "max") => {
                return written.iter().zip(operands).map(|(argument, it)| self.as_time(argument, it)).collect();
            }
            Node::RowNumber { ref descending } => {
                for position in written.len() - descending.len()..written.len() {
                    replace(&mut operands[position], |key| self.as_time(&written[position], key));
                }
            }
            _ => {}
        }
        operands
    }

    /// If a `DATETIME` is among the operands at `compared`, the others are read by its pattern too.
    fn compare_as_times(
        &self,
        written: &[logical::Expr<'_>],
        operands: &mut [Expr],
        compared: impl Iterator<Item = usize> + Clone,
    ) {
        let Some(reader) = compared.clone().find_map(|position| self.time_reader(&written[position])) else { return };
        if compared.clone().any(|position| is_other_text(&operands[position], &reader)) {
            return;
        }
        for position in compared {
            replace(&mut operands[position], |operand| match self.time_reader(&written[position]) {
                Some(own) => operand.read_as_time(own),
                None => operand.read_text_as_time(reader.clone()),
            });
        }
    }

    /// Beside a plain number, a count since 1970 stays a number, as in eKuiper.
    fn compute_with_times(&self, written: &[logical::Expr<'_>], operands: &mut [Expr]) {
        let readers: Vec<_> = written.iter().map(|operand| self.time_reader(operand)).collect();
        let has_interval = written.iter().any(|operand| matches!(operand.syntax.kind, ExprKind::Interval(_)));
        let needs_times = has_interval || readers.iter().all(Option::is_some);
        for (operand, reader) in operands.iter_mut().zip(readers) {
            let Some(reader) = reader else { continue };
            replace(operand, |it| if needs_times { it.read_as_time(reader) } else { it.read_text_as_time(reader) });
        }
    }

    fn pass_times_to(&self, function: &Function, written: &[logical::Expr<'_>], arguments: &mut [Expr]) {
        let cast_type = written.get(1).and_then(|name| name.as_literal()?.as_str()).filter(|_| function.name == "cast");
        let is_cast_to = |name: &str| cast_type.is_some_and(|cast_type| cast_type.eq_ignore_ascii_case(name));
        for (position, argument) in arguments.iter_mut().enumerate() {
            let Some(reader) = written.get(position).and_then(|it| self.time_reader(it)) else { continue };
            if function.takes_time_at(position) || is_cast_to("datetime") {
                replace(argument, |argument| argument.read_as_time(reader));
            } else if is_cast_to("bigint") || is_cast_to("float") {
                replace(argument, |argument| argument.read_text_as_time(reader));
            }
        }
    }

    /// The `equality` of its lowered `sides`.
    pub fn equate(&self, equality: &logical::Expr<'_>, mut sides: [Expr; 2]) -> Expr {
        self.compare_as_times(&equality.operands, &mut sides, 0..2);
        let [left, right] = sides;
        Expr::binary(expr::BinaryOp::Equal, left, right)
    }

    /// The lowered `sides` of an `equality` in the `ON` of the source `joined`, as keys that are equal at one instant.
    pub fn as_join_keys(&self, equality: &logical::Expr<'_>, mut sides: [Expr; 2], joined: usize) -> [Expr; 2] {
        let written = &equality.operands;
        let readers: Vec<_> = written.iter().map(|side| self.time_reader(side)).collect();
        let Some(reader) = readers.iter().flatten().next() else { return sides };
        let table = &self.scope.sources[joined].relation;
        let is_lookup = table.kind == RelationKind::LookupTable;
        let is_stored_time = |side: &logical::Expr<'_>| {
            let declared = self.declared(side).filter(|declared| declared.source == joined && stores_times(table));
            declared.is_some_and(|declared| declared.data_type == DataType::DateTime)
        };
        // A lookup table is asked for a value as it holds it.
        if (is_lookup && !written.iter().any(is_stored_time)) || sides.iter().any(|side| is_other_text(side, reader)) {
            return sides;
        }
        for (side, own) in sides.iter_mut().zip(&readers) {
            match own {
                Some(own) => replace(side, |side| side.read_as_time(own.clone())),
                None if is_lookup => {}
                None => replace(side, |side| side.read_as_time(reader.clone().counting_in(None))),
            }
        }
        sides
    }
}

/// Whether `operand` is a string that is no time. A test against it, such as `seen != ""`, is about the text.
fn is_other_text(operand: &Expr, reader: &TimeReader) -> bool {
    let text = operand.as_constant().filter(|constant| constant.as_str().is_some());
    text.is_some_and(|text| reader.read_near(text, CLOCK_IS_SET_FROM).is_err())
}

fn replace(expr: &mut Expr, with: impl FnOnce(Expr) -> Expr) {
    let old = std::mem::replace(expr, Expr::literal(Value::Null));
    *expr = with(old);
}
