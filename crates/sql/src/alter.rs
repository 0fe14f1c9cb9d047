//! `ALTER`, which is carried out as an edit of the text of a `CREATE`.
//!
//! Invariant: the edit touches only the list of columns, so the statement keeps its options, layout and comments.

use brooklet_core::data::Text;

use super::lexer::{Token, TokenKind, tokens};
use super::{Name, Object, Span, SqlError};

/// `ALTER STREAM|TABLE name change, …`.
#[derive(Clone, Debug, PartialEq)]
pub struct Alter {
    pub object: Object,
    pub name: Name,
    pub changes: Vec<ColumnChange>,
}

/// One `ADD COLUMN` or `DROP COLUMN`.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnChange {
    pub column: Name,
    /// For `ADD`, where the column is declared, from its name on. `None` drops it.
    pub declaration: Option<Span>,
    /// Whether it has `IF NOT EXISTS` or `IF EXISTS`.
    pub is_optional: bool,
}

/// `create` with one more column. `declaration` is as it would stand in the list.
pub fn with_column(create: &str, declaration: &str) -> Result<String, SqlError> {
    let members = members_of(create)?;
    let end = members.last().map_or(create.len(), |last| last.span.end);
    Ok(format!("{}, {declaration}{}", &create[..end], &create[end..]))
}

/// `create` without the column `name`, which must not be its only one.
pub fn without_column(create: &str, name: &str) -> Result<String, SqlError> {
    let members = members_of(create)?;
    let Some(position) = members.iter().position(|member| member.name == name) else { return Ok(create.to_owned()) };
    let own = &members[position].span;
    let cut = match (members.get(position + 1), position.checked_sub(1)) {
        (Some(next), _) => own.start..next.span.start,
        (None, Some(previous)) => members[previous].span.end..own.end,
        (None, None) => own.clone(),
    };
    Ok([&create[..cut.start], &create[cut.end..]].concat())
}

/// A column, an index or a family in the list of a `CREATE`.
struct Member {
    /// Its first word.
    name: Text,
    span: Span,
}

fn members_of(create: &str) -> Result<Vec<Member>, SqlError> {
    let tokens = tokens(create)?;
    let is = |token: &Token<'_>, symbol: &str| token.kind == TokenKind::Symbol && token.text == symbol;
    let mut members: Vec<Member> = Vec::new();
    let mut depth = 0;
    let mut starts_member = true;
    for token in tokens.iter().skip_while(|token| !is(token, "(")).skip(1) {
        match members.last_mut() {
            _ if depth == 0 && is(token, ")") => break,
            _ if depth == 0 && is(token, ",") => starts_member = true,
            Some(member) if !starts_member => member.span.end = token.span.end,
            _ => {
                members.push(Member { name: token.text.into(), span: token.span.clone() });
                starts_member = false;
            }
        }
        depth += i32::from(is(token, "(")) - i32::from(is(token, ")"));
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: &str =
        "CREATE STREAM s (id string, `p, q` decimal(9, 2) DEFAULT 0, tag string, -- free text\n) WITH (A=')')";

    #[test]
    fn a_column_is_added_or_cut_out_and_the_rest_stays_as_written() {
        assert_eq!(with_column(CREATE, "n bigint").unwrap(), CREATE.replace("tag string", "tag string, n bigint"));
        assert_eq!(without_column(CREATE, "id").unwrap(), CREATE.replace("id string, ", ""));
        assert_eq!(without_column(CREATE, "p, q").unwrap(), CREATE.replace("`p, q` decimal(9, 2) DEFAULT 0, ", ""));
        assert_eq!(without_column(CREATE, "tag").unwrap(), CREATE.replace(", tag string", ""));
    }
}
