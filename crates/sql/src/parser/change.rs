//! `INSERT`, `UPDATE` and `DELETE`.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;
use nom::sequence::separated_pair;

use super::compose::{at_subquery, query};
use super::expr::expr;
use super::tokens::{Step, Tokens, after, clause, in_parens, list, name, relation, token};
use crate::{Delete, Insert, Statement, Update};

pub fn statement(input: Tokens<'_>) -> Step<'_, Statement> {
    alt((after("INSERT", insert), after("UPDATE", update), after("DELETE", delete))).parse(input)
}

fn insert(input: Tokens<'_>) -> Step<'_, Statement> {
    let (rest, table) = after("INTO", relation).parse(input)?;
    let (rest, columns) = if at_subquery(rest) { (rest, None) } else { opt(in_parens(list(name))).parse(rest)? };
    let values = after("VALUES", list(in_parens(list(expr)))).map(|rows| (rows, None));
    let (rest, (rows, select)) = alt((values, query.map(|select| (Vec::new(), Some(select))))).parse(rest)?;
    Ok((rest, Statement::Insert(Insert { table, columns: columns.unwrap_or_default(), rows, select })))
}

fn update(input: Tokens<'_>) -> Step<'_, Statement> {
    (relation, after("SET", list(separated_pair(name, token("="), expr))), clause("WHERE", expr))
        .map(|(table, assignments, condition)| Statement::Update(Update { table, assignments, condition }))
        .parse(input)
}

fn delete(input: Tokens<'_>) -> Step<'_, Statement> {
    (after("FROM", relation), clause("WHERE", expr))
        .map(|(table, condition)| Statement::Delete(Delete { table, condition }))
        .parse(input)
}
