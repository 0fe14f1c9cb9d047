//! The `RIGHT JOIN` of a silence alert, whose table lists the devices that should be reporting.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Assignment, Column, Part, Text};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::Expr;
use brooklet_sql::{JoinKind, Select, Span};

use crate::joins::Join;
use crate::lower::{Lowering, all_of};
use crate::operator::alert::{Listing, Roster};
use crate::scope::{Scope, Source};
use crate::{Catalog, LayoutSpec, PlanError, Relation, RelationKind, partition};

pub struct RosterPlan {
    source: usize,
    key: Vec<Text>,
    echoes: Vec<(Column, Text)>,
    /// The terms of `WHERE` that read only the table.
    condition: Option<Expr>,
    span: Span,
}

/// Whether all of a table's rows are at hand.
fn can_be_listed(table: &Relation) -> bool {
    match (&table.dictionary, &table.mutable) {
        (Some(dictionary), _) => dictionary.layout == LayoutSpec::Loaded,
        (_, Some(layout)) => !layout.is_on_disk,
        _ => table.kind == RelationKind::LookupTable && !table.is_remote(),
    }
}

/// The column of the joined table that `key` is, or that the join equates it with.
fn table_column(key: &Expr, join: &Join, table: Part) -> Option<Text> {
    let (part, name) = key.as_column()?;
    let is_it =
        |side: &Expr| side.as_column().is_some_and(|it| it.1 == name && part.zip(it.0).is_none_or(|(a, b)| a == b));
    let mut pairs = join.on.left_keys.iter().zip(&join.on.right_keys);
    let equated = || Some(pairs.find(|(left, right)| is_it(left) || is_it(right))?.1.as_column()?.1);
    (part == Some(table)).then_some(name).or_else(equated).map(Text::from)
}

impl RosterPlan {
    /// Makes `keys` those of the table. `terms` are those of `WHERE`.
    pub fn lower(
        lowering: &mut Lowering<'_>,
        select: &Select,
        (joins, terms): (&[Join], &[Expr]),
        keys: &mut Vec<Expr>,
        assignment: Assignment,
    ) -> Result<Option<Self>, PlanError> {
        let (Some(alert), Some(join)) = (select.alert.as_ref().filter(|it| it.is_of_silence()), joins.first()) else {
            return Ok(None);
        };
        let Source { relation, part, label, .. } = &lowering.scope.sources[join.source];
        let table = &relation.name;
        let label = &label.text;
        let key: Option<Vec<_>> = keys.iter().map(|key| table_column(key, join, *part)).collect();
        let key = key.filter(|key| !key.is_empty());
        if select.joins.iter().all(|join| !matches!(join.kind, JoinKind::Right | JoinKind::Full)) {
            if join.kind == JoinKind::Inner && key.as_ref() == Some(&relation.options.key) && can_be_listed(relation) {
                let warning = format!("a device in `{table}` that never reports goes unnoticed; write RIGHT JOIN");
                lowering.warnings.insert(Diagnostic::at(&join.span, warning).into_warning());
            }
            return Ok(None);
        }
        let refuse = |span, message: String| Err(PlanError::at(span, message));
        if joins.len() > 1 || select.joins[0].kind == JoinKind::Full {
            let message = "a table of expected devices must be the rule's only join, and a RIGHT JOIN; \
                           read other tables with dict_get()";
            return refuse(&join.span, message.to_owned());
        }
        if !can_be_listed(relation) {
            let remedy = "use a table with a KEY, a mutable stream in memory, or a HASHED dictionary";
            return refuse(&join.span, format!("`{table}` cannot list the expected devices; {remedy}"));
        }
        let Some(key) = key else {
            let example = relation.options.key.first().map_or("id", Text::as_str);
            let message = format!("a device that has never reported is known only by `{table}`");
            return refuse(&alert.span, format!("{message}; use its columns, as in ALERT BY {label}.{example}"));
        };
        let reads = |term: &Expr| term.reads().columns;
        if terms.iter().flat_map(reads).any(|(part, _)| part.is_none_or(|part| part == Part::HIDDEN)) {
            let span = select.condition.as_ref().map_or(&alert.span, |condition| &condition.span);
            let message = "WHERE must show whether it chooses devices or readings";
            return refuse(span, format!("{message}; put the source before each column, as in {label}.column"));
        }
        let is_of_table = |term: &&Expr| {
            let reads = term.reads();
            !(reads.meta || reads.whole_row) && reads.columns.iter().all(|(read, _)| *read == Some(*part))
        };
        let echo = |(left, right): (&Expr, &Expr)| {
            let (_, name) = left.as_column().filter(|(part, _)| *part != Some(Part::HIDDEN))?;
            Some((Column { name: name.into(), part: Part::FIRST }, Text::from(right.as_column()?.1)))
        };
        let mut echoes: Vec<_> = join.on.left_keys.iter().zip(&join.on.right_keys).filter_map(echo).collect();
        echoes.compact_sort();
        echoes.dedup_by(|later, earlier| later.0 == earlier.0);
        *keys = key.iter().map(|name| Expr::column_of(*part, name.clone())).collect();
        // The devices of other nodes are not silent, only elsewhere.
        let partition_key = lowering.scope.sources[lowering.scope.driver].relation.options.partition_key.as_ref();
        let listed = echoes.iter().find(|(column, _)| Some(&column.name) == partition_key && !assignment.is_whole());
        let is_own = |(_, name): &(_, Text)| {
            partition::is_own(Expr::column_of(*part, name.clone()), assignment, &lowering.environment)
        };
        let condition = all_of(terms.iter().filter(is_of_table).cloned().chain(listed.map(is_own).transpose()?));
        Ok(Some(Self { source: join.source, key, echoes, condition, span: join.span.clone() }))
    }

    pub fn open(self, scope: &Scope, catalog: &dyn Catalog) -> Result<Roster, PlanError> {
        let Self { source, key, echoes, condition, span } = self;
        let Source { relation, part, is_snapshot, .. } = &scope.sources[source];
        let by = |columns: &[Text]| {
            let name = &relation.name;
            let lookup = if *is_snapshot { catalog.snapshot(name, columns) } else { catalog.lookup(name, columns) };
            lookup.map_err(|reason| PlanError::at(&span, reason))
        };
        Ok(Roster { everyone: by(&[])?, by_key: by(&key)?, listing: Listing::new(*part, condition), key, echoes })
    }
}
