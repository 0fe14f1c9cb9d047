//! Splits each `ON` into keys to hash on and a residual, and builds the joins with tables.

use brooklet_core::data::{Part, Text};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::{BinaryOp, Environment, Expr, Strictness};
use brooklet_sql::{JoinKind, Span};

use super::builder::{Builder, Port, State, Step};
use super::grouped::StreamJoin;
use super::hidden::Hidden;
use super::interval::{self, Timed};
use super::logical::{self, LogicalPlan, Phase};
use super::lower::{Lowering, all_of};
use super::pieces::{InputConversion, RowPart};
use super::scope::{Source, SourceSet};
use super::view::View;
use super::{Catalog, PlanError, Relation, RelationKind};
use crate::operator::compute::error_column;
use crate::operator::probing::{Prober, Probing};
use crate::operator::table_join::{JoinCondition, LookupJoin, OnMiss, Pairing, Retention, ScanJoin};

pub struct Join {
    /// The position of the joined source.
    pub source: usize,
    pub kind: JoinKind,
    pub on: JoinCondition,
    pub timed: Option<Timed>,
    pub span: Span,
    pub written: String,
}

impl Join {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.on.left_keys.iter().chain(&self.on.right_keys).chain(&self.on.residual)
    }

    pub fn keeps_unmatched_right(&self) -> bool {
        matches!(self.kind, JoinKind::Right | JoinKind::Full)
    }

    pub fn drops_misses(&self) -> bool {
        !matches!(self.kind, JoinKind::Left | JoinKind::Full)
    }

    pub fn in_window(self, hidden: &Hidden) -> StreamJoin {
        let own_columns = hidden.columns.values().filter(|column| column.stream == Some(self.source));
        let own_columns = own_columns.flat_map(|column| [column.name.clone(), error_column(&column.name)]).collect();
        StreamJoin { kind: self.kind, on: self.on, own_columns }
    }
}

pub fn lower_joins(lowering: &mut Lowering<'_>, plan: &LogicalPlan<'_>) -> Result<Vec<Join>, PlanError> {
    let mut joins: Vec<Join> = Vec::new();
    for join in &plan.joins {
        let scope = &lowering.scope;
        let is_stream = scope.streams().contains(join.source);
        let is_timed = is_stream && scope.joins_by_time;
        let computed = (!is_timed).then_some(if is_stream { Phase::Event } else { Phase::Streams });
        let view = View { sources: join.earlier | SourceSet::only(join.source), computed };
        let earlier: Vec<_> = join.earlier.iter().map(|source| scope.sources[source].part).collect();
        let lowered = lowering.in_view(view, |lowering| {
            let mut terms = Vec::from_iter(&join.terms);
            let before = joins.iter().filter_map(|join| join.timed.as_ref());
            let timed = is_timed.then(|| interval::lower(lowering, join, &mut terms, &earlier, before)).transpose()?;
            lower_join(lowering, join, terms, &earlier).map(|join| Join { timed, ..join })
        });
        joins.push(lowered?);
    }
    Ok(joins)
}

fn lower_join(
    lowering: &mut Lowering<'_>,
    &logical::Join { syntax: join, source, kind, .. }: &logical::Join<'_>,
    terms: Vec<&logical::Expr<'_>>,
    earlier: &[Part],
) -> Result<Join, PlanError> {
    let Source { relation, part, .. } = &lowering.scope.sources[source];
    let relation = relation.clone();
    let part = *part;
    let is_lookup = relation.kind == RelationKind::LookupTable;
    let mut on = JoinCondition::default();
    let mut residual = Vec::new();
    for term in terms {
        let sides = term.as_equality().map(|sides| lowering.lower_all(sides));
        let sides = sides.transpose()?.and_then(|sides| <[Expr; 2]>::try_from(sides).ok());
        let whole = match sides.clone() {
            Some(sides) => lowering.equate(term, sides),
            None => lowering.lower(term)?,
        };
        if let Some(&later) =
            parts_of(&whole, lowering).iter().flatten().find(|it| **it != part && !earlier.contains(it))
        {
            let label = &lowering.scope.sources[usize::from(later.0)].label.text;
            let message = format!(
                "`{label}` is joined later, so this ON cannot read it; streams are joined first, then tables in order"
            );
            return Err(PlanError::at(term.span(), message));
        }
        let sides = sides.map(|sides| lowering.as_join_keys(term, sides, source));
        let pair = sides.and_then(|sides| keys(lowering, sides, source, earlier));
        let is_new = |right: &Expr| on.right_keys.iter().all(|known| known.as_column() != right.as_column());
        match pair.filter(|[_, right]| !is_lookup || (right.as_column().is_some() && is_new(right))) {
            Some([left, right]) => {
                on.left_keys.push(left);
                on.right_keys.push(right);
            }
            None => residual.push(whole),
        }
    }
    // A dictionary is asked by its key where that is enough, so that all rules share one cache.
    let position = |column: &Text| on.right_keys.iter().position(|it| it.as_column().is_some_and(|it| it.1 == column));
    let key: Option<Vec<_>> = relation.options.key.iter().map(position).collect();
    if let Some(key) = key.filter(|_| relation.dictionary.is_some()) {
        for other in (0..on.right_keys.len()).rev().filter(|position| !key.contains(position)) {
            residual.push(Expr::binary(BinaryOp::Equal, on.left_keys.remove(other), on.right_keys.remove(other)));
        }
    }
    on.residual = all_of(residual);

    let name = &relation.name;
    if on.left_keys.is_empty() && kind != JoinKind::Cross {
        let remedy = format!("add a term such as `id = {}.id`", lowering.scope.sources[source].label.text);
        let warning = format!("the join with `{name}` has no equality, so it tries every pair of rows");
        lowering.warnings.insert(Diagnostic::at(&join.source.name.span, warning).with_help(remedy).into_warning());
    }
    let written = join.on.as_ref().map_or_else(String::new, |on| format!(", expression:{on}"));
    let written = format!("Join:{{ name:{name}, joinType:{}_JOIN{written} }}", kind.keyword());
    Ok(Join { source, kind, on, timed: None, span: join.source.name.span.clone(), written })
}

/// The part of each column that `expr` reads; `None` where only the row can tell.
pub fn parts_of(expr: &Expr, lowering: &Lowering<'_>) -> Vec<Option<Part>> {
    let reads = expr.reads();
    let sources = &lowering.scope.sources;
    let owner = |name: &Text| {
        let stream = lowering.hidden.columns.get(name.strip_suffix(" error").unwrap_or(name)).and_then(|it| it.stream);
        let source = stream.or_else(|| sources.iter().position(|source| source.meta_column() == *name));
        source.map(|source| sources[source].part)
    };
    let parts = reads.columns.iter().map(|(part, name)| if *part == Some(Part::HIDDEN) { owner(name) } else { *part });
    parts.chain((reads.meta || reads.event_time || reads.whole_row).then_some(None)).collect()
}

/// The sides of an equality as the left and the right key, if one reads only the joined source and
/// the other does not read it.
fn keys(lowering: &Lowering<'_>, sides: [Expr; 2], source: usize, earlier: &[Part]) -> Option<[Expr; 2]> {
    let joined = &lowering.scope.sources[source];
    let [first, second] = sides.each_ref().map(|side| parts_of(side, lowering));
    let is_right = |parts: &[Option<Part>]| !parts.is_empty() && parts.iter().all(|part| *part == Some(joined.part));
    let is_left = |parts: &[Option<Part>]| parts.iter().flatten().all(|part| earlier.contains(part));
    let [a, b] = sides;
    if !(a.is_deterministic() && b.is_deterministic()) || a.reads().whole_row || b.reads().whole_row {
        return None;
    }
    match (is_left(&first), is_left(&second)) {
        (true, false) if is_right(&second) => Some([a, b]),
        (false, true) if is_right(&first) => Some([b, a]),
        // Neither side names the joined source. One that is its key is taken to mean it.
        (true, true) => match (as_key_of(joined, &a), as_key_of(joined, &b)) {
            (_, Some(right)) if !first.is_empty() => Some([a, right]),
            (Some(right), None) if !second.is_empty() => Some([b, right]),
            _ => None,
        },
        _ => None,
    }
}

fn as_key_of(source: &Source, expr: &Expr) -> Option<Expr> {
    let (None, name) = expr.as_column()? else { return None };
    source.relation.options.key.iter().any(|key| key == name).then(|| Expr::column_of(source.part, name))
}

/// `input` is the port of a scan table's rows.
pub fn table_join(
    builder: &Builder<'_>,
    catalog: &dyn Catalog,
    source: &Source,
    input: Option<Port>,
    join: Join,
    marks_misses: bool,
) -> Result<Step, PlanError> {
    let relation = &source.relation;
    let environment = builder.environment().clone();
    let keeps_unmatched_rows = join.keeps_unmatched_right();
    let on_miss = match (join.drops_misses(), marks_misses) {
        (false, _) => OnMiss::Keep,
        (true, false) => OnMiss::Drop,
        (true, true) => OnMiss::Mark,
    };
    let JoinCondition { left_keys, right_keys, residual } = join.on;
    let pairing = Pairing::new(source.part, source.used_columns(), residual, on_miss);

    if relation.kind == RelationKind::ScanTable {
        let is_saved = relation.options.traits().saves_scanned_rows;
        let retention = Retention { rows: relation.options.retain_size, is_saved };
        let operator = ScanJoin::new([left_keys, right_keys], pairing, keeps_unmatched_rows, retention, environment);
        let state = is_saved.then(|| State::with_rows(builder.keys().scan_table(join.source)));
        return Ok(Step { second_input: input, ..Step::new("join", ("Join", join.written), operator).keeping(state) });
    }

    let columns: Vec<Text> = right_keys.iter().filter_map(|key| Some(key.as_column()?.1.into())).collect();
    let prober = prober(catalog, (relation, source.is_snapshot), &columns, left_keys, &environment, &join.span)?;
    let operator = LookupJoin::new(prober, pairing, environment);
    let lookup = Some(builder.keys().lookup(join.source));
    let adds = RowPart::all_of(source, InputConversion::Narrowed);
    Ok(Step {
        table: Some(relation.name.clone()),
        lookup,
        adds,
        ..Step::new("join", ("Lookup", join.written), operator)
    })
}

/// Looks for the values of `keys` in `columns` of a lookup table.
pub fn prober(
    catalog: &dyn Catalog,
    (table, is_snapshot): (&Relation, bool),
    columns: &[Text],
    keys: Vec<Expr>,
    environment: &Environment,
    span: &Span,
) -> Result<Prober, PlanError> {
    let lookup = match &table.mutable {
        _ if is_snapshot => catalog.snapshot(&table.name, columns),
        Some(layout) => {
            layout.check_join(columns).map_err(PlanError::new).and_then(|()| catalog.lookup(&table.name, columns))
        }
        None => catalog.lookup(&table.name, columns),
    };
    let lookup = lookup.map_err(|reason| PlanError::at(span, reason))?;
    // A link converts the keys itself, to the types of whichever table it points to.
    let field = |column: &Text| table.schema.field(column).filter(|_| table.link.is_none());
    let declared = |column: &Text| field(column).map(|field| field.data_type.clone());
    let probing = Probing {
        exprs: keys,
        types: columns.iter().map(declared).collect(),
        converter: table.converter(Strictness::Cast, &environment.zone)?,
        tries_unconverted: table.options.source_type == "memory" && table.mutable.is_none(),
    };
    Ok(Prober::new(lookup, probing))
}
