//! `INSERT`, `UPDATE` and `DELETE`, as pure functions of rows.

use std::borrow::Cow;
use std::sync::Arc;

use brooklet_core::data::{
    DataType, Envelope, EventRef, Part, Row, RowError, RowRef, Shape, ShapeCache, ShapeMemo, Text, Timestamp, Value,
};
use brooklet_expr::{Converter, Environment, Expr, Strictness};
use brooklet_sql::{self as sql, Delete, ExprKind, Insert, LongNumbers, Name, Update};
use brooklet_table::Change;
use foldhash::HashSet;

use super::logical::{self, Place, Resolver};
use super::lower::{Lowering, equality};
use super::scope::{Scope, Source};
use super::{PlanError, PlanOptions, Relation, RelationKind};

/// What an `UPDATE` or `DELETE` does to each row. It takes `PlanOptions::started` for the time.
pub struct TableChange {
    condition: Option<Expr>,
    equalities: Vec<(Text, Value)>,
    /// `None` deletes.
    assignments: Option<Vec<(Target, Expr)>>,
    /// The shape of a changed row, and the slot of each assignment in it.
    layouts: ShapeMemo<(Arc<Shape>, Vec<usize>)>,
    converter: Converter,
    environment: Arc<Environment>,
    now: Timestamp,
}

/// A column that is written to.
pub(super) struct Target {
    pub name: Text,
    pub data_type: Option<DataType>,
}

impl Target {
    fn all<'a>(names: impl IntoIterator<Item = &'a Name>, scope: &Scope) -> Result<Vec<Self>, PlanError> {
        let mut seen = HashSet::default();
        let target = |name: &'a Name| {
            scope.holders(None, &name.text, &name.span, std::iter::empty())?;
            if !seen.insert(&name.text) {
                return Err(PlanError::at(&name.span, format!("the column `{}` is named twice", name.text)));
            }
            let data_type = scope.sources[0].relation.schema.field(&name.text).map(|field| field.data_type.clone());
            Ok(Self { name: name.text.clone(), data_type })
        };
        names.into_iter().map(target).collect()
    }

    /// A number that is written for a decimal column becomes the text of its digits, where a float would lose some.
    fn keeping_digits<'e>(&self, expr: &'e sql::Expr, long_numbers: &LongNumbers) -> Cow<'e, sql::Expr> {
        if let ExprKind::Literal(Value::Float(float)) = &expr.kind
            && let Some(DataType::Refined(refined)) = &self.data_type
            && let Some((_, digits)) = long_numbers.range(expr.span.clone()).next()
            && refined.outgrows_float(digits)
        {
            let sign = if float.is_sign_negative() { "-" } else { "" };
            let mut exact = expr.clone();
            exact.kind = ExprKind::Literal(Value::Str(format!("{sign}{digits}").into()));
            return Cow::Owned(exact);
        }
        Cow::Borrowed(expr)
    }

    pub fn fit(&self, value: Value, converter: &mut Converter) -> Result<Value, RowError> {
        let Some(data_type) = &self.data_type else {
            // An untyped number behaves alike whether it came as JSON or as SQL.
            return Ok(if let Value::Int(integer) = value { Value::Whole(integer) } else { value });
        };
        let name = &self.name;
        match converter.convert(&value, data_type) {
            Ok(Value::Int(_)) if value.as_number().is_some_and(|number| number.to_integer().is_none()) => {
                Err(RowError::new(format!("column `{name}`: {} is not a bigint; round or cast it", value.describe())))
            }
            converted => converted.map_err(|error| RowError::new(format!("column `{name}`: {error}"))),
        }
    }
}

fn scope_of(relation: Arc<Relation>, name: &Name) -> Scope {
    Scope { sources: vec![Source::new(relation, Part::FIRST, name.clone())], ..Scope::default() }
}

/// Resolves an expression that has only one row to go by.
fn resolve<'q>(
    lowering: &mut Lowering<'_>,
    place: &'static str,
    expr: &'q sql::Expr,
) -> Result<logical::Expr<'q>, PlanError> {
    Resolver::new(&mut lowering.scope, lowering.environment.limits).resolve(expr, Place::per_row(place))
}

fn lower_alone(lowering: &mut Lowering<'_>, place: &'static str, expr: &sql::Expr) -> Result<Expr, PlanError> {
    let resolved = resolve(lowering, place, expr)?;
    let lowered = lowering.lower(&resolved)?;
    match lowering.hidden.pending.first() {
        Some(analytic) => Err(PlanError::at(&expr.span, format!("`{}` cannot stand in {place}", analytic.written))),
        None => Ok(lowered),
    }
}

/// The rows, converted to the declared types, with the defaults of the columns that are left out.
pub fn rows_of_insert(insert: &Insert, relation: &Relation, options: &PlanOptions) -> Result<Vec<Row>, PlanError> {
    if let Some(select) = &insert.select {
        let message = "INSERT … SELECT copies what tables hold at one moment, so it cannot stand here; run it with `brooklet sql`";
        return Err(PlanError::at(&select.span, message));
    }
    let schema = &relation.schema;
    let table = &insert.table;
    let declared: Vec<_> = schema.names().map(|name| Name { text: name.into(), span: table.span.clone() }).collect();
    let names = if insert.columns.is_empty() { &declared } else { &insert.columns };
    if names.is_empty() {
        let message = format!("`{0}` declares no columns, so name them: INSERT INTO {0} (a, b) VALUES …", table.text);
        return Err(PlanError::at(&table.span, message));
    }
    let targets = Target::all(names, &scope_of(Arc::new(relation.clone()), table))?;
    let omitted = schema.fields.iter().filter(|field| targets.iter().all(|target| target.name != field.name));
    let (defaulted, defaults): (Vec<_>, Vec<_>) =
        omitted.filter_map(|it| Some((&it.name, it.default.clone()?))).unzip();
    let shape = Shape::of(targets.iter().map(|target| &target.name).chain(defaulted).cloned());

    let mut lowering = Lowering::new(Scope::default(), options);
    let environment = lowering.environment.clone();
    let mut converter = relation.converter(Strictness::Cast, &options.zone)?;
    let nothing = Row::new(Shape::new([]), []);
    let event = EventRef { row: nothing.view(), envelope: Envelope::at(options.started) };
    let mut bytes = 0;
    let row = |written: &Vec<sql::Expr>| {
        if written.len() != targets.len() {
            let message = format!("each row needs a value for each column: {}, not {}", targets.len(), written.len());
            return Err(PlanError::at(&written[0].span, message));
        }
        let mut values = Vec::with_capacity(shape.len());
        for (expr, target) in written.iter().zip(&targets) {
            let expr = target.keeping_digits(expr, &insert.long_numbers);
            let value = lower_alone(&mut lowering, "VALUES", &expr)?.value(event, &environment.at(options.started));
            let value = value.and_then(|value| target.fit(value, &mut converter));
            let value = value.map_err(|error| PlanError::at(&expr.span, error))?;
            bytes += value.heap_bytes();
            if bytes > options.limits.document_bytes {
                return Err(PlanError::at(
                    &expr.span,
                    "these rows are larger than limits.document_bytes; insert fewer",
                ));
            }
            values.push(value);
        }
        values.extend_from_slice(&defaults);
        Ok(Row::new(shape.clone(), values))
    };
    insert.rows.iter().map(row).collect()
}

/// As [`rows_of_insert`], for the `answer` to the statement's query. `columns` are those that the query is known to give.
pub fn rows_of_insert_select(
    insert: &Insert,
    columns: Option<&[Text]>,
    answer: Vec<Row>,
    relation: &Relation,
    options: &PlanOptions,
) -> Result<Vec<Row>, PlanError> {
    let schema = &relation.schema;
    let span = insert.select.as_ref().map_or(&insert.table.span, |select| &select.span);
    let renamed = pair_columns(insert, columns, relation, span)?;
    let mut converter = relation.converter(Strictness::Cast, &options.zone)?;
    let mut shapes = ShapeCache::default();
    let convert = |row: Row| {
        let mut members: Vec<(&str, Value)> = match &renamed {
            Some(pairs) => pairs.iter().map(|(from, to)| (to.as_str(), row.get(from).cloned().into())).collect(),
            None => row.view().iter().map(|(name, value)| (name, value.clone())).collect(),
        };
        for (name, value) in &mut members {
            let target = Target { name: (*name).into(), data_type: schema.field(name).map(|it| it.data_type.clone()) };
            *value = target.fit(std::mem::take(value), &mut converter).map_err(|error| PlanError::at(span, error))?;
        }
        let omitted = schema.fields.iter().filter(|field| members.iter().all(|(name, _)| *name != field.name));
        let defaults: Vec<_> =
            omitted.filter_map(|field| Some((field.name.as_str(), field.default.clone()?))).collect();
        members.extend(defaults);
        let shape = shapes.get(members.iter().map(|(name, _)| *name)).clone();
        Ok(Row::new(shape, members.into_iter().map(|(_, value)| value).collect::<Vec<_>>()))
    };
    answer.into_iter().map(convert).collect()
}

/// Each column of the query with the column that it fills. `None` where the rows keep whichever names they have.
fn pair_columns(
    insert: &Insert,
    columns: Option<&[Text]>,
    relation: &Relation,
    span: &sql::Span,
) -> Result<Option<Vec<(Text, Text)>>, PlanError> {
    let listed = Target::all(&insert.columns, &scope_of(Arc::new(relation.clone()), &insert.table))?;
    let (given, filled): (_, Vec<Text>) = match columns {
        None if listed.is_empty() => return Ok(None),
        None => {
            return Err(PlanError::at(
                span,
                "the data decides this query's columns; list them, or list none after INTO",
            ));
        }
        Some(given) if !listed.is_empty() => (given, listed.into_iter().map(|target| target.name).collect()),
        Some(given) if given.iter().all(|name| relation.may_have(name)) => (given, given.to_vec()),
        Some(given) => (given, relation.schema.names().map(Text::from).collect()),
    };
    if given.len() != filled.len() {
        let message = format!("the query must give a value for each column: {}, not {}", filled.len(), given.len());
        return Err(PlanError::at(span, message).with_help("list the columns that it fills after INTO"));
    }
    Ok(Some(given.iter().cloned().zip(filled).collect()))
}

pub fn plan_update(update: &Update, table: &Arc<Relation>, options: &PlanOptions) -> Result<TableChange, PlanError> {
    let (mut change, mut lowering) = TableChange::plan(&update.table, update.condition.as_ref(), table, options)?;
    let targets = Target::all(update.assignments.iter().map(|(name, _)| name), &lowering.scope)?;
    let mut assignments = Vec::new();
    for (target, (_, value)) in targets.into_iter().zip(&update.assignments) {
        let value = lower_alone(&mut lowering, "SET", &target.keeping_digits(value, &update.long_numbers))?;
        assignments.push((target, value));
    }
    change.assignments = Some(assignments);
    Ok(change)
}

pub fn plan_delete(delete: &Delete, table: &Arc<Relation>, options: &PlanOptions) -> Result<TableChange, PlanError> {
    TableChange::plan(&delete.table, delete.condition.as_ref(), table, options).map(|(change, _)| change)
}

/// One equality for each column, less those for which SQL's `=` finds more than an index does.
pub(super) fn indexable(mut equalities: Vec<(Text, Value)>, table: &Relation) -> Vec<(Text, Value)> {
    let is_datetime = |column: &str| table.schema.field(column).is_some_and(|it| it.data_type == DataType::DateTime);
    let mut seen = HashSet::default();
    equalities.retain(|(column, _)| !is_datetime(column) && seen.insert(column.clone()));
    equalities
}

impl TableChange {
    fn plan(
        name: &Name,
        condition: Option<&sql::Expr>,
        table: &Arc<Relation>,
        options: &PlanOptions,
    ) -> Result<(Self, Lowering<'static>), PlanError> {
        if table.kind != RelationKind::LookupTable {
            let message = format!("`{}` keeps no rows to change; only a table with a KEY does", name.text);
            return Err(PlanError::at(&name.span, message));
        }
        let mut lowering = Lowering::new(scope_of(table.clone(), name), options);
        let environment = lowering.environment.clone();
        let lowered = condition.map(|condition| lower_alone(&mut lowering, "this WHERE", condition)).transpose()?;
        let mut equalities = Vec::new();
        for term in condition.into_iter().flat_map(sql::Expr::conjuncts) {
            equalities.extend(equality(&resolve(&mut lowering, "this WHERE", term)?, &[], &lowering.scope));
        }
        let change = Self {
            condition: lowered,
            equalities: indexable(equalities, table),
            assignments: None,
            layouts: ShapeMemo::default(),
            converter: table.converter(Strictness::Cast, &options.zone)?,
            environment,
            now: options.started,
        };
        Ok((change, lowering))
    }

    /// Only rows that have these values can change, so an index may find them.
    pub fn equalities(&self) -> &[(Text, Value)] {
        &self.equalities
    }

    /// Every assignment reads the row as it was, and only the named columns change.
    pub fn apply(&mut self, row: RowRef<'_>) -> Result<Change, RowError> {
        let event = EventRef { row, envelope: Envelope::at(self.now) };
        let cx = self.environment.at(self.now);
        if !self.condition.as_mut().map_or(Ok(true), |condition| condition.test(event, &cx))? {
            return Ok(Change::Keep);
        }
        let Some(assignments) = &mut self.assignments else { return Ok(Change::Delete) };
        let (shape, slots) = self.layouts.get(row.shape, |old| {
            let names = assignments.iter().map(|(target, _)| &target.name);
            let added = names.clone().filter(|name| old.find(name).is_none());
            let widened = Shape::of(old.columns().iter().map(|column| &column.name).chain(added).cloned());
            let shape = if widened == *old { old.clone() } else { widened };
            (shape.clone(), names.filter_map(|name| shape.find(name)).collect())
        });
        let mut values = row.values.to_vec();
        values.resize(shape.len(), Value::Null);
        for ((target, expr), &slot) in assignments.iter_mut().zip(&*slots) {
            values[slot] = target.fit(expr.value(event, &cx)?, &mut self.converter)?;
        }
        Ok(Change::Replace(Row::new(shape.clone(), values)))
    }
}
