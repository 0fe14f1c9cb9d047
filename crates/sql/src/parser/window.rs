//! Window calls, and the `OVER` clause that they share with analytic functions.

use brooklet_core::data::did_you_mean;
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, value};

use super::expr::expr;
use super::select::order_by;
use super::streamsql;
use super::tokens::{
    Expected, Grammar, Step, Tokens, after, clause, committed, in_parens, list, refuse, require, string, token,
    whole_number,
};
use crate::{Calendar, Expr, ExprKind, Over, Span, TimeUnit, Window, WindowKind};

const NAMES: [&str; 7] = [
    "TUMBLINGWINDOW",
    "HOPPINGWINDOW",
    "SLIDINGWINDOW",
    "SESSIONWINDOW",
    "COUNTWINDOW",
    "STATEWINDOW",
    "CALENDARWINDOW",
];

pub fn at_window(input: Tokens<'_>) -> bool {
    input.advance().at("(") && NAMES.iter().chain(&[streamsql::COUNTING_WINDOW]).any(|name| input.at(name))
}

pub fn window(input: Tokens<'_>) -> Step<'_, Window> {
    streamsql::refuse_unsupported(input)?;
    if !at_window(input) {
        return Err(input.expected(Expected::Thing("a window")));
    }
    let is_streamsql = streamsql::is_spelled_so(input);
    let kind = if is_streamsql { streamsql::kind } else { kind };
    let filter = clause("FILTER", in_parens(after("WHERE", expr)));
    let (rest, (kind, early_fill, filter)) = cut((kind, linear_fill, filter)).parse(input)?;
    let (rest, over) = over(rest)?;
    let (rest, linear_fill) = if early_fill.is_some() { (rest, early_fill) } else { linear_fill(rest)? };
    let Over { partition_by, when, order_by } = over.unwrap_or_default();
    if let Some(key) = order_by.first() {
        return Err(refuse(
            key.expr.span.start,
            "a window's OVER takes WHEN and PARTITION BY; move ORDER BY to the query",
        ));
    }
    Ok((rest, Window { kind, filter, when, partition_by, linear_fill, is_streamsql, span: input.span_to(rest) }))
}

/// Gives the place of `FILL LINEAR`, if that comes next.
pub fn linear_fill(input: Tokens<'_>) -> Step<'_, Option<Span>> {
    let (rest, fill) = clause("FILL", token("LINEAR")).parse(input)?;
    Ok((rest, fill.map(|()| input.span_to(rest))))
}

fn kind(input: Tokens<'_>) -> Step<'_, WindowKind> {
    use WindowKind as W;
    let [tumbling, hopping, sliding, session, count, state, calendar_window] = NAMES;
    let size = || after(",", whole_number);
    let optional_size = || clause(",", whole_number);
    alt((
        call(tumbling, (unit, size())).map(|(unit, length)| W::Tumbling { unit, length }),
        call(hopping, (unit, size(), size())).map(|(unit, length, hop)| W::Hopping { unit, length, hop }),
        call(sliding, (unit, size(), optional_size())).map(|(unit, length, delay)| W::Sliding { unit, length, delay }),
        call(session, (unit, size(), size())).map(|(unit, max, timeout)| W::Session { unit, max, timeout }),
        call(count, (whole_number, optional_size())).map(|(size, every)| W::Count { size, every }),
        call(state, (expr, clause(",", expr))).map(|(open, close)| W::State { open, close }),
        call(calendar_window, calendar).map(W::Calendar),
    ))
    .parse(input)
}

/// The arguments of `CALENDARWINDOW`: one unit, or any number of times of day.
fn calendar<'a>(input: Tokens<'a>) -> Step<'a, Calendar> {
    const USAGE: &str = "CALENDARWINDOW takes one of 'hour', 'day', 'week', 'month' and 'year', or the times of day \
                         at which windows start, as in CALENDARWINDOW('06:00', '14:00', '22:00')";
    let located = |input: Tokens<'a>| match string(input) {
        Ok((rest, text)) => Ok((rest, (input.peek().span.start, text))),
        Err(_) => Err(refuse(input.peek().span.start, format!("{USAGE}; each stands in quotes"))),
    };
    let (rest, arguments) = list(located).parse(input)?;
    let mut times = Vec::new();
    for (offset, text) in &arguments {
        match (Calendar::of_unit(text), Calendar::time_of_day(text)) {
            (Some(unit), _) if arguments.len() == 1 => return Ok((rest, unit)),
            (Some(_), _) => return Err(refuse(*offset, format!("a unit stands alone: {USAGE}"))),
            (_, Some(time)) => match times.binary_search(&time) {
                Ok(_) => return Err(refuse(*offset, format!("{text:?} is listed twice; remove one"))),
                Err(position) => times.insert(position, time),
            },
            (None, None) => {
                let hint = did_you_mean(text, Calendar::UNITS.map(|(name, _)| name));
                let message = format!("{text:?} is no unit, and no time from 00:00 to 23:59: {USAGE}{hint}");
                return Err(refuse(*offset, message));
            }
        }
    }
    Ok((rest, Calendar::TimesOfDay(times.into())))
}

/// Turns the bare unit in `integral(power, hh)` into a string, so that it is not taken for a column.
pub fn unit_as_text(argument: &mut Expr) {
    if let ExprKind::Name(unit) = &argument.kind {
        argument.kind = ExprKind::Literal(unit.clone().into());
    }
}

pub fn call<'a, T>(name: &'static str, arguments: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    after(name, in_parens(arguments))
}

fn unit(input: Tokens<'_>) -> Step<'_, TimeUnit> {
    alt((
        value(TimeUnit::Day, token("DD")),
        value(TimeUnit::Hour, token("HH")),
        value(TimeUnit::Minute, token("MI")),
        value(TimeUnit::Second, token("SS")),
        value(TimeUnit::Millisecond, token("MS")),
    ))
    .parse(input)
}

/// Its parts may come in any order, each once.
pub fn over(input: Tokens<'_>) -> Step<'_, Option<Over>> {
    if !input.at("OVER") {
        return Ok((input, None));
    }
    // It counts as a level of its own, because it takes more stack than other nesting does.
    require(input.advance(), "(")?.nested(|mut input| {
        let mut over = Over::default();
        loop {
            if input.at("PARTITION") && over.partition_by.is_empty() {
                (input, over.partition_by) = list(expr).parse(require(input.advance(), "BY")?)?;
            } else if input.at("WHEN") && over.when.is_none() {
                (input, over.when) = committed(expr(input.advance())).map(|(rest, when)| (rest, Some(when)))?;
            } else if input.at("ORDER") && over.order_by.is_empty() {
                (input, over.order_by) = input.nested(order_by)?;
            } else {
                return Ok((require(input, ")")?, Some(over)));
            }
        }
    })
}
