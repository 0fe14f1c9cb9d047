//! `INSERT`, `UPDATE` and `DELETE`.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;
use nom::sequence::separated_pair;

use super::compose::{at_subquery, query};
use super::expr::expr;
use super::tokens::{Step, Tokens, after, clause, in_parens, list, name, relation, token};
use crate::{Delete, Insert, LongNumbers, Statement, TokenKind, Update};

pub fn statement(input: Tokens<'_>) -> Step<'_, Statement> {
    alt((after("INSERT", insert), after("UPDATE", update), after("DELETE", delete))).parse(input)
}

fn insert(input: Tokens<'_>) -> Step<'_, Statement> {
    let (rest, table) = after("INTO", relation).parse(input)?;
    let (rest, columns) = if at_subquery(rest) { (rest, None) } else { opt(in_parens(list(name))).parse(rest)? };
    let values = after("VALUES", list(in_parens(list(expr)))).map(|rows| (rows, None));
    let (rest, (rows, select)) = alt((values, query.map(|select| (Vec::new(), Some(select))))).parse(rest)?;
    let long_numbers = long_numbers(input, rest);
    Ok((rest, Statement::Insert(Insert { table, columns: columns.unwrap_or_default(), rows, select, long_numbers })))
}

fn update(input: Tokens<'_>) -> Step<'_, Statement> {
    let assignments = after("SET", list(separated_pair(name, token("="), expr)));
    let (rest, (table, assignments, condition)) = (relation, assignments, clause("WHERE", expr)).parse(input)?;
    Ok((rest, Statement::Update(Update { table, assignments, condition, long_numbers: long_numbers(input, rest) })))
}

/// Those from `input` up to `rest`.
fn long_numbers(mut input: Tokens<'_>, rest: Tokens<'_>) -> LongNumbers {
    let mut numbers = LongNumbers::new();
    while input.peek().span.start < rest.peek().span.start {
        let token = input.peek();
        if matches!(token.kind, TokenKind::Number(_)) && token.text.len() > f64::DIGITS as usize {
            numbers.insert(token.span.start, token.text.into());
        }
        input = input.advance();
    }
    numbers
}

fn delete(input: Tokens<'_>) -> Step<'_, Statement> {
    (after("FROM", relation), clause("WHERE", expr))
        .map(|(table, condition)| Statement::Delete(Delete { table, condition }))
        .parse(input)
}
