//! `SELECT` and its clauses.

use brooklet_core::data::nearest;
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt, value};

use super::alert::{alert, at_alert};
use super::compose::{subquery, unnamed_source};
use super::definition::flag;
use super::emit::{at_emit, emit, refuse_unknown_part};
use super::expr::{expr, node};
use super::interval::duration;
use super::mutable::settings;
use super::operand::{argument, at_distinct};
use super::streamsql;
use super::tokens::{
    Expected, Step, Tokens, after, clause, committed, in_parens, list, name, refuse, relation, require, string, token,
    whole_number,
};
use super::window::{linear_fill, window};
use crate::{
    BinaryOp, Expr, ExprKind, Join, JoinKind, Logic, Name, OrderKey, Select, SelectItem, Source, Span, Window,
    results_name,
};

/// Words that may be names, but which would be taken for syntax where an alias has no `AS`.
const NOT_BARE_ALIASES: [&str; 16] = [
    "ANTI",
    "ASC",
    "ASOF",
    "DESC",
    "EXCEPT",
    "FILTER",
    "INVISIBLE",
    "IS",
    "NATURAL",
    "OUTER",
    "OVER",
    "REPLACE",
    "SEMI",
    "SETTINGS",
    "UNION",
    "USING",
];

/// One `SELECT`, without a leading `WITH` or a `UNION ALL`. The input is at its keyword.
pub fn simple_select(input: Tokens<'_>) -> Step<'_, Box<Select>> {
    committed(body(input.advance(), input.peek().span.clone()))
}

fn body(input: Tokens<'_>, span: Span) -> Step<'_, Box<Select>> {
    let distinct = at_distinct(input).then(|| input.peek().span.clone());
    let input = if distinct.is_some() { input.advance() } else { input };
    let (mut input, (items, from)) = (list(item), after("FROM", source)).parse(input)?;
    let mut joins = Vec::new();
    while let (rest, Some(kind)) = opt(kind).parse(input)? {
        let (rest, join) = committed(join(rest, kind, joins.is_empty().then_some(&from)))?;
        joins.push(join);
        input = rest;
    }
    let (input, condition) = clause("WHERE", expr).parse(input)?;
    let (input, alert) = alert(input)?;
    let (input, grouping) = clause("GROUP", after("BY", grouping)).parse(input)?;
    let mut with = Vec::new();
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, having) = clause("HAVING", expr).parse(input)?;
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, early_emit) = emit(input)?;
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, order_by) = opt(order_by).map(Option::unwrap_or_default).parse(input)?;
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, limit) = clause("LIMIT", whole_number).parse(input)?;
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, emit) = if early_emit.is_some() { (input, early_emit) } else { emit(input)? };
    let (input, ()) = streamsql::with(input, &mut with)?;
    let (input, settings) = settings(input)?;
    if emit.is_some() && ["WHERE", "GROUP", "HAVING", "EMIT"].iter().any(|word| input.at(word)) {
        let message = "a query has one EMIT, which comes after WHERE, GROUP BY and HAVING";
        return Err(refuse(input.peek().span.start, message));
    }
    // Before anything that is no part of the clause, the word has been taken for an alias. A subquery has it as its name.
    let last_source = joins.last().map_or(&from, |join| &join.source);
    if emit.is_some() || last_source.alias.as_ref().unwrap_or(&last_source.name).text.eq_ignore_ascii_case("EMIT") {
        refuse_unknown_part(input)?;
    }
    if at_alert(input) {
        let message = "a query has one ALERT, which comes right after WHERE and takes no window";
        return Err(refuse(input.peek().span.start, message));
    }
    let (group_by, mut window) = grouping.unwrap_or_default();
    window.iter_mut().for_each(|window| streamsql::partition(window, &group_by, &joins));
    let select = Select {
        span,
        named_queries: Vec::new(),
        distinct,
        items,
        from,
        joins,
        condition,
        alert,
        group_by,
        window,
        having,
        emit,
        with,
        order_by,
        limit,
        settings,
    };
    Ok((input, Box::new(select)))
}

fn item(input: Tokens<'_>) -> Step<'_, SelectItem> {
    let (after_expr, expr) = argument(input)?;
    let (rest, (alias, invisible)) = (alias, flag(token("INVISIBLE"))).parse(after_expr)?;
    match (&expr.kind, &alias) {
        // A mistyped FROM reads as an alias with a name after it.
        (_, Some(alias)) if name(rest).is_ok() && nearest(&alias.text, ["FROM"]).is_some() => {
            Err(after_expr.expected(Expected::Token("FROM")))
        }
        (ExprKind::Wildcard(_), Some(alias)) => Err(refuse(alias.span.start, "`*` cannot have an alias")),
        _ => Ok((rest, SelectItem { expr, alias, invisible })),
    }
}

fn alias(input: Tokens<'_>) -> Step<'_, Option<Name>> {
    if input.at("AS") {
        let input = input.advance();
        let quoted = string.map(|text| Name { text, span: input.peek().span.clone() });
        return cut(alt((name, quoted))).map(Some).parse(input);
    }
    // In `0x1F` or `5s`, the letters are no alias.
    let is_attached = input.peek().span.start == input.read_to();
    streamsql::refuse_unsupported(input)?;
    let is_bound = input.at("WITHIN") && duration(input.advance()).is_ok();
    let opens_options = input.at("WITH") && input.advance().at("(");
    let opens_clause = at_alert(input) || at_emit(input);
    if is_attached || is_bound || opens_clause || opens_options || NOT_BARE_ALIASES.iter().any(|word| input.at(word)) {
        return Ok((input, None));
    }
    opt(name).parse(input)
}

fn source(input: Tokens<'_>) -> Step<'_, Source> {
    if input.at("(") {
        let (rest, select) = subquery(input)?;
        let (rest, alias) = alias(rest)?;
        let unnamed = unnamed_source(vec![*select], input.peek().span.clone());
        return Ok((rest, Source { name: alias.unwrap_or(unnamed.name), ..unnamed }));
    }
    if input.at("RESULTS") && input.advance().at("(") {
        let rule = alt((string, name.map(|name| name.text)));
        let (rest, rule) = committed(in_parens(rule).parse(input.advance()))?;
        let span = input.peek().span.start..rest.read_to();
        let (rest, alias) = alias(rest)?;
        let alias = alias.unwrap_or(Name { text: "results".into(), span: span.clone() });
        let name = Name { text: results_name(&rule), span };
        return Ok((rest, Source { is_bounded: true, name, alias: Some(alias), branches: Vec::new() }));
    }
    let is_bounded = input.at("TABLE") && input.advance().at("(");
    let (rest, name) = if is_bounded { in_parens(relation).parse(input.advance())? } else { relation(input)? };
    if rest.at("FOR") && rest.advance().at("SYSTEM_TIME") {
        let message = "FOR SYSTEM_TIME is not supported; a plain JOIN reads a table as it is when the row arrives, \
                       and ASOF JOIN takes a stream's version at the row's time";
        return Err(refuse(rest.peek().span.start, message));
    }
    alias(rest).map(|(rest, alias)| (rest, Source { is_bounded, name, alias, branches: Vec::new() }))
}

/// The words before `JOIN`. Of two that start alike, the longer comes first.
const JOIN_KINDS: [(&[&str], JoinKind); 19] = [
    (&["INNER", "ASOF"], JoinKind::Asof),
    (&["INNER"], JoinKind::Inner),
    (&["CROSS"], JoinKind::Cross),
    (&["LEFT", "SEMI"], JoinKind::LeftSemi),
    (&["LEFT", "ANTI"], JoinKind::LeftAnti),
    (&["LEFT", "ASOF"], JoinKind::LeftAsof),
    (&["LEFT", "OUTER"], JoinKind::Left),
    (&["LEFT"], JoinKind::Left),
    (&["RIGHT", "SEMI"], JoinKind::RightSemi),
    (&["RIGHT", "ANTI"], JoinKind::RightAnti),
    (&["RIGHT", "OUTER"], JoinKind::Right),
    (&["RIGHT"], JoinKind::Right),
    (&["FULL", "OUTER"], JoinKind::Full),
    (&["FULL"], JoinKind::Full),
    (&["SEMI"], JoinKind::LeftSemi),
    (&["ANTI"], JoinKind::LeftAnti),
    (&["ASOF", "LEFT"], JoinKind::LeftAsof),
    (&["ASOF", "INNER"], JoinKind::Asof),
    (&["ASOF"], JoinKind::Asof),
];

fn kind(input: Tokens<'_>) -> Step<'_, JoinKind> {
    let after_words = |words: &[&str]| words.iter().try_fold(input, |rest, word| rest.at(word).then(|| rest.advance()));
    match JOIN_KINDS.iter().find_map(|(words, kind)| Some((after_words(words)?, *kind))) {
        Some((rest, kind)) => Ok((require(rest, "JOIN")?, kind)),
        None => value(JoinKind::Inner, token("JOIN")).parse(input),
    }
}

/// What follows `JOIN`. `only` is the source before it, if there is just one.
fn join<'a>(input: Tokens<'a>, kind: JoinKind, only: Option<&Source>) -> Step<'a, Join> {
    let (rest, source) = source(input)?;
    if kind == JoinKind::Cross && rest.at("ON") {
        return Err(refuse(rest.peek().span.start, "CROSS JOIN takes no ON; use INNER JOIN"));
    }
    let within = || clause("WITHIN", duration);
    let (rest, early) = within().parse(rest)?;
    let (rest, on) = match (rest.at("USING"), kind) {
        (false, _) => clause("ON", expr).parse(rest)?,
        // The shared column would have to be whichever side has a row.
        (true, JoinKind::Right | JoinKind::Full | JoinKind::RightAnti | JoinKind::Cross) => {
            let message = format!("{} JOIN takes no USING; write the equalities after ON", kind.keyword());
            return Err(refuse(rest.peek().span.start, message));
        }
        (true, _) => using(rest, only, &source).map(|(rest, on)| (rest, Some(on)))?,
    };
    let (rest, within) = if early.is_some() { (rest, early) } else { within().parse(rest)? };
    Ok((rest, Join { kind, source, on, within }))
}

/// `USING (a, b)`, as the equalities that it stands for.
fn using<'a>(input: Tokens<'a>, left: Option<&Source>, right: &Source) -> Step<'a, Expr> {
    let (rest, columns) = after("USING", in_parens(list(name))).parse(input)?;
    let boxed = |kind| node(input.peek().span.start, rest, kind).map(|(_, expr)| Box::new(expr));
    let mut terms = Vec::new();
    for column in columns {
        let of = |source: Option<&Source>| match source {
            Some(source) => {
                let base = boxed(ExprKind::Name(source.alias.as_ref().unwrap_or(&source.name).text.clone()))?;
                boxed(ExprKind::Member { base, name: column.text.clone(), dotted: true })
            }
            None => boxed(ExprKind::Name(column.text.clone())),
        };
        terms.push(*boxed(ExprKind::Binary { op: BinaryOp::Equal, left: of(left)?, right: of(Some(right))? })?);
    }
    node(input.peek().span.start, rest, ExprKind::Logic { op: Logic::And, terms })
}

/// The keys, and the one window that may stand among them.
fn grouping(input: Tokens<'_>) -> Step<'_, (Vec<Expr>, Option<Window>)> {
    let (rest, items) = list(alt((window.map(|it| (None, Some(it))), expr.map(|it| (Some(it), None))))).parse(input)?;
    let (keys, windows): (Vec<_>, Vec<_>) = items.into_iter().unzip();
    let mut windows = windows.into_iter().flatten();
    match (windows.next(), windows.next()) {
        (_, Some(second)) => Err(refuse(second.span.start, "a query can have only one window")),
        (Some(mut window), None) if window.linear_fill.is_none() => {
            let (rest, fill) = linear_fill(rest)?;
            window.linear_fill = fill;
            Ok((rest, (keys.into_iter().flatten().collect(), Some(window))))
        }
        (window, None) => Ok((rest, (keys.into_iter().flatten().collect(), window))),
    }
}

pub fn order_by(input: Tokens<'_>) -> Step<'_, Vec<OrderKey>> {
    let direction = opt(alt((value(false, token("ASC")), value(true, token("DESC")))));
    let key = (expr, direction).map(|(expr, descending)| OrderKey { expr, descending: descending.unwrap_or(false) });
    after("ORDER", after("BY", list(key))).parse(input)
}
