//! Functions that remember earlier rows.

use brooklet_core::data::{Row, RowError, Value};

use super::call::Outcome;
use super::{Function, Param};
use crate::Expr;
use crate::ExprError;
use crate::analytic::{Invocation, Memory};

const SKIP_NULL: Param = Param::boolean("skip_null");
const BOUNDED_NUMBER: &[Param] = &[Param::number("e"), START, RESET];
const START: Param = Param::boolean("start").optional();
const RESET: Param = Param::boolean("reset").optional();
const READINGS: &str = r#"{"v":4} {"v":null} {"v":1}"#;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::analytic(
        "lag",
        &[Param::any("e"), Param::integer("n").optional(), Param::any("default").optional(), SKIP_NULL.optional()],
        lag,
    )
    .checked_by(|args| match args.get(1).and_then(Expr::as_constant).and_then(Value::as_i64) {
        Some(..0) => Err(ExprError("`n` cannot be negative".to_owned())),
        _ => Ok(()),
    })
    .doc(
        "The value `n` rows back (1 by default), or until then the first row's `default`. Nulls are skipped \
         unless `skip_null` is false.",
    )
    .given(r#"{"id":"a","v":1} {"id":"b","v":2} {"id":"a","v":3}"#)
    .example("lag(v, 1, 0) OVER (PARTITION BY id)", "0, then 0, then 1"),
    Function::analytic("latest", &[Param::any("e"), Param::any("default").optional()], latest)
        .doc("The newest value that is not null, this row's included.")
        .given(READINGS)
        .example("latest(v)", "4, then 4, then 1"),
    Function::analytic("changed_col", &[SKIP_NULL, Param::any("e")], changed_col)
        .doc("The value if it differs from the one before, and else null. The first value is a change.")
        .given(r#"{"v":5} {"v":5} {"v":7}"#)
        .example("changed_col(true, v)", "5, then null, then 7"),
    Function::analytic("had_changed", &[SKIP_NULL, Param::any("e").repeated()], had_changed)
        .doc("Whether any of the values differs from the one before. `*` stands for every column.")
        .given(r#"{"v":5} {"v":5} {"v":7}"#)
        .example("had_changed(true, *)", "true, then false, then true"),
    Function::analytic(
        "dedup_trigger",
        &[Param::integer("start"), Param::integer("end"), Param::integer("now"), Param::integer("expiry")],
        dedup_trigger,
    )
    .doc(
        "Holds the row for `end` − `now` milliseconds, then gives the parts of the range that no earlier row gave and \
         that are at most `expiry` before `now`. It sees only the rows that pass WHERE.",
    )
    .given(r#"{"s":1,"e":5} {"s":3,"e":8}"#)
    .example(
        "dedup_trigger(s, e, e, 60)",
        r#"[{"end_key":"5","start_key":"1"}], then [{"end_key":"8","start_key":"5"}]"#,
    ),
    Function::analytic("acc_sum", BOUNDED_NUMBER, |invocation, memory| {
        Ok(accumulate(invocation, memory, Some(|total, value| total + value))?.total.into())
    })
    .checked_by(both_bounds)
    .doc(
        "The running total. With `start` and `reset`, each `acc_` function runs from a row that meets the one \
         through a row that meets the other, and is 0 outside.",
    )
    .given(r#"{"v":1} {"v":2} {"v":4} {"v":8}"#)
    .example("acc_sum(v, v = 2, v = 4)", "0, then 2, then 6, then 0"),
    Function::analytic("acc_avg", BOUNDED_NUMBER, |invocation, memory| {
        let Running { total, count } = accumulate(invocation, memory, Some(|total, value| total + value))?;
        Ok((total / count.max(1) as f64).into())
    })
    .checked_by(both_bounds)
    .doc("The running mean, or 0 before any value.")
    .given(READINGS)
    .example("acc_avg(v)", "4, then 4, then 2.5"),
    Function::analytic("acc_min", BOUNDED_NUMBER, |invocation, memory| {
        Ok(accumulate(invocation, memory, Some(f64::min))?.total.into())
    })
    .checked_by(both_bounds)
    .doc("The least value so far, or 0 before any.")
    .given(READINGS)
    .example("acc_min(v)", "4, then 4, then 1"),
    Function::analytic("acc_max", BOUNDED_NUMBER, |invocation, memory| {
        Ok(accumulate(invocation, memory, Some(f64::max))?.total.into())
    })
    .checked_by(both_bounds)
    .doc("The greatest value so far, or 0 before any.")
    .given(READINGS)
    .example("acc_max(v)", "4, then 4, then 4"),
    Function::analytic("acc_count", &[Param::any("e"), START, RESET], |invocation, memory| {
        Ok(accumulate(invocation, memory, None)?.count.into())
    })
    .checked_by(both_bounds)
    .doc("How many values so far were not null.")
    .given(READINGS)
    .example("acc_count(v)", "1, then 1, then 2"),
];

/// The memory is a queue of the last `n` values. The default stands in front until it fills.
fn lag(Invocation { args, counts, .. }: &Invocation<'_>, memory: &mut Memory) -> Outcome {
    let distance = if args.get(1).is_null() { 1 } else { args.size(1)? };
    let skips_null = args.get(3).is_null() || args.flag(3)?;
    if distance == 0 {
        return Ok(args.get(0).clone());
    }
    if memory.len() == 0 {
        memory.push(args.get(2).clone());
    }
    let lagged = memory.get(memory.len().saturating_sub(distance)).clone();
    if *counts && !(skips_null && args.get(0).is_null()) {
        memory.push(args.get(0).clone());
        memory.keep_last(distance);
    }
    Ok(lagged)
}

fn latest(Invocation { args, counts, .. }: &Invocation<'_>, memory: &mut Memory) -> Outcome {
    if *counts && !args.get(0).is_null() {
        memory.set(0, args.get(0).clone());
    }
    Ok(if memory.get(0).is_null() { args.get(1) } else { memory.get(0) }.clone())
}

fn changed_col(invocation: &Invocation<'_>, memory: &mut Memory) -> Outcome {
    Ok(if note_changes(invocation, memory)? { invocation.args.get(1).clone() } else { Value::Null })
}

fn had_changed(invocation: &Invocation<'_>, memory: &mut Memory) -> Outcome {
    note_changes(invocation, memory).map(Value::Bool)
}

/// Remembers each argument after `skip_null`, and says whether any was new.
fn note_changes(invocation: &Invocation<'_>, memory: &mut Memory) -> Result<bool, RowError> {
    let skips_null = invocation.args.flag(0)?;
    let mut changed = false;
    for (slot, (value, &is_star)) in invocation.args.all().zip(invocation.starred).skip(1).enumerate() {
        let new = match (value, memory.get(slot)) {
            _ if !invocation.counts => None,
            (Value::Null, _) if skips_null => None,
            (Value::Object(row), known) if skips_null && is_star => merged(known, row),
            (value, known) => (value != known).then(|| value.clone()),
        };
        if let Some(new) = new {
            memory.set(slot, new);
            changed = true;
        }
    }
    Ok(changed)
}

/// The known columns with the row's non-null ones laid over them, if that makes a difference.
fn merged(known: &Value, row: &Row) -> Option<Value> {
    let known = match known {
        Value::Object(known) => Some(known.view()),
        _ => None,
    };
    let is_news =
        |&(name, value): &(&str, &Value)| !value.is_null() && known.and_then(|it| it.get(name)) != Some(value);
    let mut news = row.view().iter().filter(is_news).peekable();
    news.peek()?;
    let columns = known.into_iter().flat_map(|known| known.iter()).chain(news);
    Some(Row::from_pairs(columns.map(|(name, value)| (name, value.clone()))).into())
}

/// The memory is the starts and ends of the ranges given so far, which are apart and in order.
fn dedup_trigger(Invocation { args, counts, .. }: &Invocation<'_>, memory: &mut Memory) -> Outcome {
    if !counts || args.all().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let start = args.integer(0)?;
    let end = args.integer(1)?;
    if start >= end {
        return Err(args.error(format_args!("`start` ({start}) must be before `end` ({end})")));
    }
    let oldest = args.integer(2)?.saturating_sub(args.integer(3)?);
    let start = start.max(oldest);
    let bounds: Vec<_> = (0..memory.len()).filter_map(|slot| memory.get(slot).as_i64()).collect();
    let mut known: Vec<_> = bounds.as_chunks().0.iter().copied().filter(|&[_, end]| end >= oldest).collect();

    let mut parts = Vec::new();
    let mut from = start;
    for &[taken, free] in known.iter().chain([&[end, end]]) {
        let to = taken.min(end);
        if from < to {
            let keys = [("end_key", to), ("start_key", from)];
            parts.push(Value::from(Row::from_pairs(keys.map(|(name, key)| (name, Value::from(key.to_string()))))));
        }
        from = from.max(free);
    }
    if start < end {
        let touching = known.extract_if(.., |&mut [from, to]| from <= end && start <= to);
        let joined = touching.fold([start, end], |[start, end], [from, to]| [start.min(from), end.max(to)]);
        known.insert(known.partition_point(|range| *range < joined), joined);
    }
    memory.keep_last(0);
    known.into_iter().flatten().for_each(|bound| memory.push(bound.into()));
    Ok(parts.into())
}

#[derive(Default)]
struct Running {
    total: f64,
    count: i64,
}

/// Without `combine` the values are only counted, and so may be of any type.
fn accumulate(
    invocation: &Invocation<'_>,
    memory: &mut Memory,
    combine: Option<fn(f64, f64) -> f64>,
) -> Result<Running, RowError> {
    const COUNT: usize = 0;
    const TOTAL: usize = 1;
    let args = invocation.args;
    let starts = args.count() == 1 || args.flag(1)?;
    let resets = args.flag(2)?;
    // The memory is empty between a reset and the next start.
    if memory.len() == 0 && !starts {
        return Ok(Running::default());
    }
    let mut count = memory.get(COUNT).as_i64().unwrap_or(0);
    let mut total = memory.get(TOTAL).as_f64().unwrap_or(0.0);
    if invocation.counts && !args.get(0).is_null() {
        if let Some(combine) = combine {
            total = if count == 0 { args.number(0)? } else { combine(total, args.number(0)?) };
            args.finite(total)?;
        }
        count = count.saturating_add(1);
    }
    if resets {
        memory.keep_last(0);
    } else {
        memory.set(COUNT, count.into());
        memory.set(TOTAL, total.into());
    }
    Ok(Running { total, count })
}

fn both_bounds(args: &[Expr]) -> Result<(), ExprError> {
    if args.len() == 2 { Err(ExprError("give both `start` and `reset`, or neither".to_owned())) } else { Ok(()) }
}
