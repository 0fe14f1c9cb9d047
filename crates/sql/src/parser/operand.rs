//! What operators work on: literals, names, calls and `CASE`, and paths into them.

use brooklet_core::data::Value;
use nom::Parser;

use super::definition::scalar_type;
use super::expr::{expr, node};
use super::interval::{at_interval, duration, interval};
use super::tokens::{Expected, Step, Tokens, after, any_name, committed, in_parens, list, name, refuse, require};
use super::window::{at_window, over, unit_as_text};
use crate::lexer::TokenKind;
use crate::{Call, Case, Expr, ExprKind, Wildcard};

pub fn operand(input: Tokens<'_>) -> Step<'_, Expr> {
    let first = match () {
        () if input.at("(") => parenthesised,
        () if input.at("CASE") => case,
        () if at_interval(input) => interval,
        () if input.advance().at("(") && name(input).is_ok() => call,
        () => leaf,
    };
    let mut step = first(input).and_then(|(rest, kind)| node(input.peek().span.start, rest, kind));
    loop {
        let (rest, base) = step?;
        step = match () {
            () if rest.at("->") || rest.at(".") => member(rest, base),
            () if rest.at("[") => subscript(rest.advance(), base),
            () => return Ok((rest, base)),
        };
    }
}

/// An expression, or a wildcard: a select item or the argument of a call.
pub fn argument(input: Tokens<'_>) -> Step<'_, Expr> {
    let is_qualified = input.advance().at(".") && input.advance().advance().at("*");
    if input.at("*") || is_qualified { input.nested(wildcard) } else { expr(input) }
}

fn wildcard(input: Tokens<'_>) -> Step<'_, Expr> {
    let mut wildcard = Box::<Wildcard>::default();
    let mut rest = input;
    if !rest.at("*") {
        wildcard.source = Some(name(rest)?.1);
        rest = rest.advance().advance();
    }
    rest = rest.advance();
    loop {
        if rest.at("EXCEPT") && wildcard.except.is_empty() {
            (rest, wildcard.except) = after("EXCEPT", in_parens(list(name))).parse(rest)?;
        } else if rest.at("REPLACE") && wildcard.replace.is_empty() {
            let replacement = (expr, after("AS", name)).map(|(value, name)| (name, value));
            (rest, wildcard.replace) = list(replacement).parse(require(rest.advance(), "(")?)?;
            rest = require(rest, ")")?;
        } else {
            return node(input.peek().span.start, rest, ExprKind::Wildcard(wildcard));
        }
    }
}

/// Whether the keyword `DISTINCT` comes next, and not a column of that name.
pub fn at_distinct(input: Tokens<'_>) -> bool {
    let next = input.advance();
    let is_followed_by = |words: &[&str]| words.iter().any(|word| next.advance().at(word));
    match next.peek().kind {
        _ if !input.at("DISTINCT") => false,
        TokenKind::Number(_) | TokenKind::String(_) => true,
        _ if next.at("*") => is_followed_by(&["FROM", ",", ")", "EXCEPT", "REPLACE"]),
        _ if next.at("NOT") => !is_followed_by(&["IN", "BETWEEN", "LIKE"]),
        _ if next.at("IS") || next.at("INVISIBLE") || next.at("ASC") || next.at("DESC") => false,
        _ => next.at("(") || next.at("CASE") || name(next).is_ok(),
    }
}

fn leaf(input: Tokens<'_>) -> Step<'_, ExprKind> {
    let token = input.peek();
    let next = input.advance();
    let kind = match &token.kind {
        _ if input.at("SELECT") => {
            return Err(refuse(
                token.span.start,
                "a subquery can stand only after FROM or JOIN; join it, or join a table",
            ));
        }
        TokenKind::Number(number) => ExprKind::Literal(number.clone()),
        TokenKind::String(text) => ExprKind::Literal(text.clone().into()),
        _ if input.at("TRUE") || input.at("FALSE") => ExprKind::Literal(input.at("TRUE").into()),
        _ if input.at("NULL") => ExprKind::Literal(Value::Null),
        _ if at_distinct(input) => {
            return Err(refuse(
                token.span.start,
                "DISTINCT stands right after SELECT, or first in an aggregate's call",
            ));
        }
        _ => ExprKind::Name(name(input).map_err(|_| input.expected(Expected::Thing("an expression")))?.1.text),
    };
    Ok((next, kind))
}

fn parenthesised(input: Tokens<'_>) -> Step<'_, ExprKind> {
    let (rest, inner) = committed(expr(input.advance()))?;
    Ok((require(rest, ")")?, ExprKind::Parenthesised(Box::new(inner))))
}

fn case(input: Tokens<'_>) -> Step<'_, ExprKind> {
    let mut case = Box::new(Case { subject: None, branches: Vec::new(), otherwise: None });
    let mut input = input.advance();
    if !input.at("WHEN") {
        (input, case.subject) = present(input)?;
    }
    while case.branches.is_empty() || input.at("WHEN") {
        let (rest, when) = committed(expr(require(input, "WHEN")?))?;
        let (rest, then) = committed(expr(require(rest, "THEN")?))?;
        case.branches.push((when, then));
        input = rest;
    }
    if input.at("ELSE") {
        (input, case.otherwise) = present(input.advance())?;
    }
    Ok((require(input, "END")?, ExprKind::Case(case)))
}

/// The expression of an optional part that is known to be there.
fn present(input: Tokens<'_>) -> Step<'_, Option<Expr>> {
    committed(expr(input)).map(|(rest, expr)| (rest, Some(expr)))
}

/// Calls nest through their arguments, so all else is left to functions whose frames do not pile up.
fn call(input: Tokens<'_>) -> Step<'_, ExprKind> {
    let (mut rest, mut call) = call_head(input)?;
    if call.function == "date_diff_within" {
        (rest, call.arguments) = span_and_times(rest)?;
    } else if call.function == "meta" && rest.at("GROUP") {
        (rest, call.arguments) = keyword_as_key(rest)?;
    } else if !rest.at(")") {
        let argument = if call.function.starts_with("dict") { super::dictionary::argument } else { argument };
        (rest, call.arguments) = list(argument).parse(rest)?;
    }
    if call.function == "integral" {
        call.arguments.iter_mut().skip(1).for_each(unit_as_text);
    }
    call_tail(rest, call)
}

/// `meta(group)` needs no backticks, since no clause can start there.
fn keyword_as_key(input: Tokens<'_>) -> Step<'_, Vec<Expr>> {
    let (rest, name) = any_name(input)?;
    let (rest, key) = node(input.peek().span.start, rest, ExprKind::Name(name.text))?;
    Ok((rest, vec![key]))
}

/// From the function's name to its first argument.
fn call_head(input: Tokens<'_>) -> Step<'_, Box<Call>> {
    if at_window(input) {
        return Err(refuse(input.peek().span.start, "a window can stand only among the items of GROUP BY"));
    }
    let function = input.peek().text.to_lowercase().into();
    let rest = input.advance().advance();
    let is_distinct = at_distinct(rest);
    let call = Call { function, arguments: Vec::new(), is_distinct, filter: None, over: None };
    Ok((if is_distinct { rest.advance() } else { rest }, Box::new(call)))
}

/// What follows the last argument.
fn call_tail(mut rest: Tokens<'_>, mut call: Box<Call>) -> Step<'_, ExprKind> {
    if matches!(call.function.as_str(), "cast" | "try_cast") && rest.at("AS") {
        rest = cast_type(rest.advance()).map(|(rest, name)| (rest, call.arguments.push(name)))?.0;
    }
    rest = require(rest, ")")?;
    if rest.at("FILTER") && rest.advance().at("(") {
        // It counts as a level of its own, because it takes more stack than an argument does.
        (rest, call.filter) = require(rest.advance().advance(), "WHERE")?.nested(present)?;
        rest = require(rest, ")")?;
    }
    (rest, call.over) = over(rest)?;
    Ok((rest, ExprKind::Call(call)))
}

/// The first argument of `date_diff_within` is a span of time, which may be as short as `2m`.
fn span_and_times(input: Tokens<'_>) -> Step<'_, Vec<Expr>> {
    let (rest, span) = duration(input)?;
    let (rest, times) = if rest.at(",") { list(expr).parse(rest.advance())? } else { (rest, Vec::new()) };
    Ok((rest, [span].into_iter().chain(times).collect()))
}

/// `CAST(x AS float)` is `cast(x, "float")`.
fn cast_type(input: Tokens<'_>) -> Step<'_, Expr> {
    let (rest, data_type) = committed(scalar_type(input))?;
    node(input.peek().span.start, rest, ExprKind::Literal(data_type.name().into()))
}

fn member(input: Tokens<'_>, base: Expr) -> Step<'_, Expr> {
    let (rest, name) = committed(any_name(input.advance()))?;
    node(base.span.start, rest, ExprKind::Member { base: Box::new(base), name: name.text, dotted: input.at(".") })
}

fn subscript(input: Tokens<'_>, base: Expr) -> Step<'_, Expr> {
    fn bound(input: Tokens<'_>) -> Step<'_, Option<Box<Expr>>> {
        let is_omitted = input.at(":") || input.at("]");
        if is_omitted { Ok((input, None)) } else { present(input).map(|(rest, expr)| (rest, expr.map(Box::new))) }
    }
    let start = base.span.start;
    let base = Box::new(base);
    let (rest, kind) = match bound(input)? {
        (rest, from) if rest.at(":") => {
            bound(rest.advance()).map(|(rest, to)| (rest, ExprKind::Slice { base, from, to }))?
        }
        (rest, Some(index)) => (rest, ExprKind::Index { base, index }),
        (rest, None) => (rest, ExprKind::Slice { base, from: None, to: None }),
    };
    node(start, require(rest, "]")?, kind)
}
