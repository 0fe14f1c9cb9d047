//! Plans joins of streams that go by time: within a bound, or `ASOF`.
//!
//! Invariant: a query's streams are joined either all by time or all within its window. With a
//! window, only syntax that eKuiper lacks chooses time, so its rules keep their meaning.

mod bound;
mod stages;
#[cfg(test)]
mod tests;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Part;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::Expr;
use brooklet_sql::{self as sql, JoinKind, Select};

use self::bound::{Bound, Finder, Time, names_a_span};
pub use self::stages::add;
use super::joins::parts_of;
use super::logical;
use super::lower::{Lowering, all_of};
use super::scope::Scope;
use super::{PlanError, RelationKind};
use crate::operator::interval_join::{Bounds, LEFT, RIGHT};

/// What a join by time has besides its keys and residual.
pub struct Timed {
    times: [Time; 2],
    reach: Reach,
    filters: [Option<Expr>; 2],
    /// The bound adds a plain number to the times, so their numbers must be taken as they are.
    is_in_plain_numbers: bool,
}

#[derive(Clone, Copy)]
enum Reach {
    Within(Bounds),
    /// The latest right row that is at least `gap` milliseconds older.
    Latest {
        gap: i64,
    },
}

fn asks_for_time(join: &sql::Join) -> bool {
    join.kind.needs_time() || join.within.is_some() || join.on.as_ref().is_some_and(names_a_span)
}

/// Whether the query joins streams, and does so by time.
pub fn goes_by_time(select: &Select, scope: &Scope) -> Result<bool, PlanError> {
    let mut by_time = false;
    for (join, source) in select.joins.iter().zip(1..) {
        if scope.sources[source].relation.kind == RelationKind::Stream && source != scope.driver {
            by_time |= select.window.is_none() || asks_for_time(join);
        } else if join.kind.needs_time() || join.within.is_some() {
            let what = if join.kind.needs_time() { join.kind.keyword() } else { "WITHIN" };
            let message = format!("{what} joins two streams, and one side here is a table; use JOIN or LEFT JOIN");
            return Err(PlanError::at(&join.source.name.span, message));
        }
    }
    Ok(by_time)
}

/// Takes the time bound and the one-sided terms out of `terms`. `before` holds the joins so far.
pub fn lower<'a>(
    lowering: &mut Lowering<'_>,
    &logical::Join { syntax: join, source, .. }: &logical::Join<'_>,
    terms: &mut Vec<&logical::Expr<'_>>,
    earlier: &[Part],
    before: impl Iterator<Item = &'a Timed>,
) -> Result<Timed, PlanError> {
    let refuse = |message: String| PlanError::at(&join.source.name.span, message);
    let at_join = |error: PlanError| refuse(error.text());
    let joined = lowering.scope.sources[source].part;
    let mut finder = Finder { lowering, earlier, joined };
    let candidates = candidates(&mut finder, join, terms)?;
    let (bound, reach) = match join.kind {
        JoinKind::Asof | JoinKind::LeftAsof => latest(&mut finder, candidates).map_err(at_join)?,
        _ => within(finder.lowering, join, candidates).map_err(at_join)?,
    };
    if earlier.len() > 1
        && let Time::Read { written, .. } = &bound.times[LEFT]
        && !before.flat_map(Timed::ordered_times).any(|time| *time == bound.times[LEFT])
    {
        return Err(refuse(format!(
            "`{written}` is not a time by which the earlier joins go, so it has no watermark; \
             bound this join by one of theirs, or use WITHIN"
        )));
    }

    let mut filters = [Vec::new(), Vec::new()];
    let mut others = Vec::new();
    for (_, &term) in terms.iter().enumerate().filter(|(position, _)| !bound.terms.contains(position)) {
        let expr = lowering.lower(term)?;
        if expr.is_stateful() {
            return Err(PlanError::at(term.span(), "the ON of a join by time counts no hits; move the term to WHERE"));
        }
        let parts = parts_of(&expr, lowering);
        let reads_only = |side: &[Part]| parts.iter().all(|part| part.is_some_and(|part| side.contains(&part)));
        match () {
            () if reads_only(&[joined]) => filters[RIGHT].push(expr),
            () if reads_only(earlier) => filters[LEFT].push(expr),
            () => others.push(term),
        }
    }
    *terms = others;
    let is_in_plain_numbers = !bound.is_explicit && !matches!(reach, Reach::Latest { gap: 0 | 1 });
    let has_other_unit = |time: &Time| time.declared_unit(&lowering.scope).is_some_and(|unit| unit.as_millis() != 1);
    if is_in_plain_numbers && bound.times.iter().any(has_other_unit) {
        let remedy = "write it with a unit, such as INTERVAL '30' SECOND";
        return Err(refuse(format!("a number in a time bound is milliseconds, unlike this TIMESTAMP_UNIT; {remedy}")));
    }
    Ok(Timed { times: bound.times, reach, filters: filters.map(all_of), is_in_plain_numbers })
}

impl Timed {
    /// The times that stay near those of the joined rows. A version in `ASOF` may be of any age.
    fn ordered_times(&self) -> &[Time] {
        if matches!(self.reach, Reach::Latest { .. }) { &self.times[..1] } else { &self.times }
    }
}

/// One for each pair of times that the join compares, the likeliest to be about time first.
fn candidates(
    finder: &mut Finder<'_, '_>,
    join: &sql::Join,
    terms: &[&logical::Expr<'_>],
) -> Result<Vec<Bound>, PlanError> {
    let mut candidates = Vec::from_iter(join.within.as_ref().map(|span| finder.within(span, None)).transpose()?);
    for (position, term) in terms.iter().enumerate() {
        let Some(bound) = finder.bound_in(term)? else { continue };
        let bound = Bound { terms: vec![position], ..bound };
        match candidates.iter().enumerate().find_map(|(index, known)| Some((index, known.and(&bound)?))) {
            Some((index, both)) => candidates[index] = both,
            None => candidates.push(bound),
        }
    }
    let scope = &finder.lowering.scope;
    candidates.compact_sort_by_key(|bound| (!bound.is_explicit, !is_on_timestamps(bound, scope)));
    // WITHIN is no term that could be tested on a pair, so it must be the bound.
    let is_within = |bound: &Bound| join.within.is_some() && bound.times == finder.own_times();
    if let Some(position) = candidates.iter().position(is_within) {
        candidates.swap(0, position);
    }
    Ok(candidates)
}

fn is_on_timestamps(bound: &Bound, scope: &Scope) -> bool {
    bound.times.iter().all(|time| match time {
        Time::Read { .. } => time.is_timestamp(scope),
        Time::Arrival | Time::Inherited => true,
    })
}

fn within(lowering: &mut Lowering<'_>, join: &sql::Join, candidates: Vec<Bound>) -> Result<(Bound, Reach), PlanError> {
    let has_one_end = !candidates.is_empty();
    let Some(((lower, upper), bound)) = candidates.into_iter().find_map(|it| Some((it.lower.zip(it.upper)?, it)))
    else {
        let name = &join.source.name.text;
        let window = if join.kind.needs_time() { "" } else { ", or a window, such as GROUP BY TUMBLINGWINDOW(ss, 10)" };
        let ends = if has_one_end { " with both ends" } else { "" };
        return Err(PlanError::new(format!(
            "`{name}` is a stream, and joining two streams needs a time bound{ends} in its ON, such as WITHIN 30s or \
             `b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND`{window}"
        )));
    };
    if let [Time::Read { written: left, .. }, Time::Read { written: right, .. }] = &bound.times
        && !(bound.is_explicit || is_on_timestamps(&bound, &lowering.scope))
    {
        let warning = format!(
            "`{left}` and `{right}` are taken as the join's event times, in milliseconds; \
             write the bound with INTERVAL to confirm that"
        );
        lowering.warnings.insert(Diagnostic::at(&join.source.name.span, warning).into_warning());
    }
    Ok((bound, Reach::Within(Bounds::new(lower, upper).map_err(PlanError::new)?)))
}

fn latest(finder: &mut Finder<'_, '_>, candidates: Vec<Bound>) -> Result<(Bound, Reach), PlanError> {
    let own_times = |times| Bound { times, lower: None, upper: Some(0), is_explicit: false, terms: Vec::new() };
    let bound = candidates.into_iter().next().unwrap_or_else(|| own_times(finder.own_times()));
    match (bound.lower, bound.upper) {
        (None, Some(upper)) => {
            Ok((bound, Reach::Latest { gap: -Bounds::new(upper, upper).map_err(PlanError::new)?.upper }))
        }
        _ => Err(PlanError::new(
            "an ASOF JOIN takes the latest earlier row, so it needs one inequality such as `l.ts >= r.ts`",
        )
        .with_help("test any other in WHERE")),
    }
}
