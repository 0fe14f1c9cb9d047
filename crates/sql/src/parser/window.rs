//! Window calls, and the `OVER` clause that they share with analytic functions.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, value};

use super::expr::expr;
use super::select::order_by;
use super::streamsql;
use super::tokens::{
    Expected, Grammar, Step, Tokens, after, clause, committed, in_parens, list, refuse, require, token, whole_number,
};
use crate::{Over, TimeUnit, Window, WindowKind};

const NAMES: [&str; 6] =
    ["TUMBLINGWINDOW", "HOPPINGWINDOW", "SLIDINGWINDOW", "SESSIONWINDOW", "COUNTWINDOW", "STATEWINDOW"];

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
    let (rest, (kind, filter)) = cut((kind, clause("FILTER", in_parens(after("WHERE", expr))))).parse(input)?;
    let (rest, over) = over(rest)?;
    let Over { partition_by, when, order_by } = over.unwrap_or_default();
    if let Some(key) = order_by.first() {
        return Err(refuse(
            key.expr.span.start,
            "a window's OVER takes WHEN and PARTITION BY; move ORDER BY to the query",
        ));
    }
    Ok((rest, Window { kind, filter, when, partition_by, is_streamsql, span: input.span_to(rest) }))
}

fn kind(input: Tokens<'_>) -> Step<'_, WindowKind> {
    use WindowKind as W;
    let [tumbling, hopping, sliding, session, count, state] = NAMES;
    let size = || after(",", whole_number);
    let optional_size = || clause(",", whole_number);
    alt((
        call(tumbling, (unit, size())).map(|(unit, length)| W::Tumbling { unit, length }),
        call(hopping, (unit, size(), size())).map(|(unit, length, hop)| W::Hopping { unit, length, hop }),
        call(sliding, (unit, size(), optional_size())).map(|(unit, length, delay)| W::Sliding { unit, length, delay }),
        call(session, (unit, size(), size())).map(|(unit, max, timeout)| W::Session { unit, max, timeout }),
        call(count, (whole_number, optional_size())).map(|(size, every)| W::Count { size, every }),
        call(state, (expr, clause(",", expr))).map(|(open, close)| W::State { open, close }),
    ))
    .parse(input)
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
