//! `ALTER … ADD COLUMN` and `DROP COLUMN`.

use nom::Parser;
use nom::combinator::opt;

use super::definition::{flag, stream_or_table};
use super::mutable::column;
use super::tokens::{Step, Tokens, after, list, name, refuse, relation, token};
use crate::{Alter, ColumnChange, Mutable};

/// What follows `ALTER`.
pub fn alter(input: Tokens<'_>) -> Step<'_, Alter> {
    if input.at("VIEW") {
        return Err(refuse(input.peek().span.start, "a view is changed with CREATE OR REPLACE VIEW"));
    }
    (opt(token("MUTABLE")), stream_or_table, relation, list(change))
        .map(|(_, object, name, changes)| Alter { object, name, changes })
        .parse(input)
}

fn change(input: Tokens<'_>) -> Step<'_, ColumnChange> {
    let is_of_index = input.advance().at("INDEX") && name(input.advance().advance()).is_ok();
    if !(input.at("ADD") || input.at("DROP")) || is_of_index {
        let message = "ALTER takes ADD COLUMN and DROP COLUMN; for any other change, replace the definition";
        return Err(refuse(input.peek().span.start, message));
    }
    let rest = input.advance();
    let rest = if rest.at("COLUMN") && name(rest.advance()).is_ok() { rest.advance() } else { rest };
    if input.at("DROP") {
        let (rest, (is_optional, column)) = (flag((token("IF"), token("EXISTS"))), name).parse(rest)?;
        return Ok((rest, ColumnChange { column, declaration: None, is_optional }));
    }
    let (start, is_optional) = flag((token("IF"), after("NOT", token("EXISTS")))).parse(rest)?;
    let (rest, _) = column(start, &mut Mutable::default())?;
    Ok((rest, ColumnChange { column: name(start)?.1, declaration: Some(start.span_to(rest)), is_optional }))
}
