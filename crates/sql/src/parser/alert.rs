//! The `ALERT` clause of a `SELECT`.
//!
//! Invariant: none of its words is reserved, so each can still name a column.

use nom::Parser;

use super::expr::expr;
use super::interval::interval;
use super::tokens::{Step, Tokens, clause, committed, list, refuse, require, whole_number};
use crate::{Alert, AlertKind, Expr, ExprKind, Lasting, MAX_WINDOW};

pub fn at_alert(input: Tokens<'_>) -> bool {
    input.at("ALERT") && (input.advance().at("BY") || input.advance().at("WHEN"))
}

pub fn alert(input: Tokens<'_>) -> Step<'_, Option<Box<Alert>>> {
    if !input.at("ALERT") {
        return Ok((input, None));
    }
    let (rest, keys) = clause("BY", list(expr)).parse(input.advance())?;
    let rest = require(rest, "WHEN")?;
    let (rest, kind) = committed(if rest.at("SILENT") { silence(rest.advance()) } else { threshold(rest) })?;
    Ok((rest, Some(Box::new(Alert { keys: keys.unwrap_or_default(), kind, span: input.span_to(rest) }))))
}

fn silence(input: Tokens<'_>) -> Step<'_, AlertKind> {
    let (rest, millis) = span_of_silence(input)?;
    if rest.at("CLEAR") {
        return Err(refuse(rest.peek().span.start, "silence is cleared by the device's next row; remove CLEAR"));
    }
    Ok((rest, AlertKind::Silence { millis }))
}

/// What follows `SILENT`, in milliseconds.
fn span_of_silence(input: Tokens<'_>) -> Step<'_, i64> {
    match lasting(input)? {
        (rest, Lasting { rows: None, millis: Some(millis) }) => Ok((rest, millis)),
        _ => Err(refuse(
            input.peek().span.start,
            "SILENT takes a span of time, as in SILENT FOR 5m; a column of that name needs backticks",
        )),
    }
}

fn threshold(input: Tokens<'_>) -> Step<'_, AlertKind> {
    let (mut rest, (raise, raise_after)) = (condition, lasting).parse(input)?;
    let mut clear = None;
    let mut clear_after = Lasting::AT_ONCE;
    let mut clear_silence = None;
    if rest.at("CLEAR") && rest.advance().at("FOR") {
        (rest, clear_after) = lasting(rest.advance())?;
    } else if rest.at("CLEAR") {
        let start = require(rest.advance(), "WHEN")?;
        let (after, written) = condition(start)?;
        if start.at("SILENT") && matches!(written.kind, ExprKind::Name(_)) {
            (rest, clear_silence) = span_of_silence.map(Some).parse(after)?;
        } else {
            clear = Some(written);
            (rest, clear_after) = lasting(after)?;
        }
    }
    Ok((rest, AlertKind::Threshold { raise, raise_after, clear, clear_after, clear_silence }))
}

/// Refuses `… OR SILENT FOR 5m`, which would otherwise test a column of that name.
fn condition(input: Tokens<'_>) -> Step<'_, Expr> {
    let (rest, condition) = expr(input)?;
    let mut token = input;
    while token.read_to() < rest.read_to() {
        let next = token.advance();
        if ["OR", "AND", "NOT"].iter().any(|word| token.at(word)) && next.at("SILENT") && next.advance().at("FOR") {
            let message = "SILENT cannot be combined with a condition; give it a WHEN or a rule of its own, or put \
                           a column of that name in backticks";
            return Err(refuse(next.peek().span.start, message));
        }
        token = next;
    }
    Ok((rest, condition))
}

/// `FOR 3 ROWS`, `FOR 5m`, or both with `OR` between them.
fn lasting(mut input: Tokens<'_>) -> Step<'_, Lasting> {
    if !input.at("FOR") {
        return Ok((input, Lasting::AT_ONCE));
    }
    let mut found = Lasting::default();
    loop {
        let amount = input.advance();
        let start = input.advance().peek().span.start;
        let is_new = if ["ROW", "ROWS"].iter().any(|unit| amount.advance().at(unit)) {
            let (rest, rows) = whole_number(amount)?;
            input = rest.advance();
            rows > 0 && found.rows.replace(rows).is_none()
        } else if let Ok((rest, ExprKind::Interval(millis))) = interval(amount) {
            input = rest;
            (1..=MAX_WINDOW as i64).contains(&millis) && found.millis.replace(millis).is_none()
        } else {
            false
        };
        if !is_new {
            let forms = "FOR 3 ROWS, FOR 90s or FOR 3 ROWS OR 5 MINUTES";
            return Err(refuse(start, format!("FOR takes a count or a span of time, above zero, as in {forms}")));
        }
        if !input.at("OR") {
            return Ok((input, found));
        }
    }
}
