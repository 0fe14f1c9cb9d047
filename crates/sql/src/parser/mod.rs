//! The grammar, as nom parsers over tokens: a file for each family of statements.
//!
//! Invariant: a parser commits once it has read its opening keyword, so an error points at the
//! token that is wrong and parsing takes linear time.

mod alert;
mod alter;
mod change;
mod compose;
mod definition;
mod dictionary;
mod emit;
mod expr;
mod interval;
mod mutable;
mod operand;
mod select;
mod streamsql;
mod tokens;
mod types;
mod window;

use crate::error::syntax_error;
use brooklet_core::settings::Limits;
use nom::Parser;
use nom::branch::alt;

use self::tokens::{Expected, Failure, Step, Tokens};
use super::lexer::{self, TokenKind};
use super::{Create, CreateForm, Span, SqlError, Statement};

pub(super) use self::tokens::is_reserved;

#[derive(Clone, Debug, PartialEq)]
pub struct Parsed {
    pub statement: Statement,
    /// Without the semicolon, or the comments before and after.
    pub span: Span,
}

/// Parses any number of statements, with semicolons between them.
pub fn parse(text: &str, limits: &Limits) -> Result<Vec<Parsed>, SqlError> {
    if text.len() > limits.sql_bytes {
        let size = text.len();
        let limit = limits.sql_bytes;
        let message =
            format!("the SQL is {size} bytes long and the limit is {limit}; split it, or raise limits.sql_bytes");
        return Err(syntax_error(text, limit, message));
    }
    let tokens = lexer::tokens(text)?;
    let mut parsed = statements(Tokens::new(&tokens, limits.sql_depth)).map_err(|error| match error {
        nom::Err::Error(failure) | nom::Err::Failure(failure) => {
            syntax_error(text, failure.offset, failure.message(&tokens))
        }
        nom::Err::Incomplete(_) => syntax_error(text, text.len(), "the statement is incomplete"),
    })?;
    for Parsed { statement, span } in &mut parsed {
        if let Statement::Create(Create { form: CreateForm::View(view), .. }) = statement {
            view.statement = text[span.clone()].into();
            view.offset = span.start;
        }
    }
    Ok(parsed)
}

fn statements(mut input: Tokens<'_>) -> Result<Vec<Parsed>, nom::Err<Failure>> {
    let mut parsed = Vec::new();
    while input.peek().kind != TokenKind::End {
        if input.at(";") {
            input = input.advance();
            continue;
        }
        let (rest, statement) = statement(input)?;
        if !rest.at(";") && rest.peek().kind != TokenKind::End {
            return Err(rest.expected(Expected::Thing("the end of the statement")));
        }
        parsed.push(Parsed { statement, span: input.span_to(rest) });
        input = rest;
    }
    Ok(parsed)
}

fn statement(input: Tokens<'_>) -> Step<'_, Statement> {
    alt((compose::query.map(Statement::Select), definition::statement, change::statement, dictionary::reload))
        .parse(input)
}
