//! The `EMIT` clause of a `SELECT`.
//!
//! Invariant: none of its words is reserved, so each can still name a column or a source.

use nom::Parser;

use super::expr::expr;
use super::interval::interval;
use super::tokens::{Expected, Step, Tokens, clause, committed, list, name, refuse, require};
use crate::{BinaryOp, Emit, ExprKind, MAX_WINDOW, Watched};

/// Whether the clause starts here, where `emit` could also be an alias.
pub fn at_emit(input: Tokens<'_>) -> bool {
    let next = input.advance();
    // In `JOIN t emit ON change = t.change`, the words are an alias and a column.
    let after_change = next.advance().advance();
    let is_on_change =
        next.at("ON") && next.advance().at("CHANGE") && name(after_change).is_ok() && !after_change.at("IS");
    input.at("EMIT") && (next.at("BY") || next.at("AT") || is_on_change)
}

/// Refuses what looks like a part of the clause and is none, as in `EMIT EVERY 5s`. The input is after `EMIT` and its parts.
pub fn refuse_unknown_part(input: Tokens<'_>) -> Step<'_, ()> {
    if ["ON", "CHANGE", "CHANGES", "EVERY", "PERIODIC"].iter().any(|word| input.at(word)) {
        let message = "EMIT takes BY key, ON CHANGE OF value [> amount], AT LEAST EVERY 5m and AT MOST EVERY 10s";
        return Err(refuse(input.peek().span.start, message));
    }
    Ok((input, ()))
}

/// The parts after `BY` may come in any order, each once.
pub fn emit(input: Tokens<'_>) -> Step<'_, Option<Box<Emit>>> {
    if !input.at("EMIT") {
        return Ok((input, None));
    }
    let (mut rest, keys) = clause("BY", list(expr)).parse(input.advance())?;
    let keys = keys.unwrap_or_default();
    let mut emit = Emit { keys, watched: Vec::new(), at_least: None, at_most: None, span: 0..0 };
    while rest.at("ON") || rest.at("AT") {
        let start = rest.peek().span.start;
        let next = rest.advance();
        let is_repeated;
        if rest.at("ON") {
            is_repeated = !emit.watched.is_empty();
            (rest, emit.watched) = list(watched).parse(require(require(next, "CHANGE")?, "OF")?)?;
        } else if next.at("LEAST") || next.at("MOST") {
            let bound = if next.at("LEAST") { &mut emit.at_least } else { &mut emit.at_most };
            is_repeated = bound.is_some();
            (rest, *bound) = period.map(Some).parse(require(next.advance(), "EVERY")?)?;
        } else {
            return committed(Err(next.expected(Expected::Thing("`LEAST EVERY` or `MOST EVERY`"))));
        }
        if is_repeated {
            return Err(refuse(start, "EMIT has this part already; remove one, or join the two"));
        }
        if emit.at_least.zip(emit.at_most).is_some_and(|(longest, shortest)| longest < shortest) {
            let message = "AT LEAST EVERY asks for rows more often than AT MOST EVERY allows; swap the two periods";
            return Err(refuse(start, message));
        }
    }
    if rest.at("BY") {
        return Err(refuse(rest.peek().span.start, "BY comes right after EMIT"));
    }
    emit.span = input.span_to(rest);
    Ok((rest, Some(Box::new(emit))))
}

/// `value` or `value > amount`. A comparison that is itself to be watched stands in parentheses.
fn watched(input: Tokens<'_>) -> Step<'_, Watched> {
    let (rest, written) = expr(input)?;
    match written.kind {
        ExprKind::Binary { op: BinaryOp::Greater, left, right } => {
            if right.as_literal().is_some_and(|amount| !amount.as_f64().is_some_and(|amount| amount >= 0.0)) {
                return Err(refuse(right.span.start, "the amount of a change must be a number, 0 or more"));
            }
            Ok((rest, Watched { value: *left, amount: Some(*right) }))
        }
        ExprKind::Binary { op: BinaryOp::GreaterOrEqual | BinaryOp::Less | BinaryOp::LessOrEqual, .. }
        | ExprKind::Logic { .. } => {
            let message = "ON CHANGE OF lists values with commas between, each with `> amount` or without; \
                           to watch whether a condition holds, put it in parentheses";
            Err(refuse(written.span.start, message))
        }
        _ => Ok((rest, Watched { value: written, amount: None })),
    }
}

/// What follows `EVERY`, in milliseconds.
fn period(input: Tokens<'_>) -> Step<'_, i64> {
    match interval(input) {
        Ok((rest, ExprKind::Interval(millis))) if (1..=MAX_WINDOW as i64).contains(&millis) => Ok((rest, millis)),
        _ => {
            let message = "EVERY takes a span of time above zero, as in EVERY 90s or EVERY 5 MINUTES";
            Err(refuse(input.peek().span.start, message))
        }
    }
}
