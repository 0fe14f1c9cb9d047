//! `CREATE`, `DROP`, `SHOW`, `DESCRIBE` and `EXPLAIN`, for streams and tables.

use brooklet_core::data::{DataType, Field, Text, Value, did_you_mean};
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt, value};

use super::compose::{query, view};
use super::expr::expr;
use super::mutable::{self, comment, settings};
use super::tokens::{
    Expected, Grammar, Step, Tokens, after, any_name, clause, committed, in_parens, name, refuse, relation, require,
    token,
};
use super::types::{self, timeplus_type};
use super::{alter, dictionary};
use crate::lexer::TokenKind;
use crate::{Create, CreateForm, CreateOption, Explain, Name, Object, Statement};

const SCALAR_TYPES: [DataType; 6] =
    [DataType::BigInt, DataType::Float, DataType::String, DataType::Boolean, DataType::DateTime, DataType::Bytea];

pub fn statement(input: Tokens<'_>) -> Step<'_, Statement> {
    if input.at("CREATE") && input.advance().at("MATERIALIZED") {
        let message = "a view stores no rows; write CREATE VIEW, and have a rule send its rows to a table";
        return Err(refuse(input.advance().peek().span.start, message));
    }
    let plural = alt((
        value(Object::Stream, token("STREAMS")),
        value(Object::Table, token("TABLES")),
        value(Object::Link, token("LINKS")),
        value(Object::Dictionary, token("DICTIONARIES")),
        value(Object::View, token("VIEWS")),
    ));
    alt((
        after("CREATE", alt((create, mutable::create, mutable::link, dictionary::create, view))).map(Statement::Create),
        after("ALTER", alter::alter).map(Statement::Alter),
        after("DROP", drop),
        after("SHOW", plural).map(Statement::Show),
        after("DESCRIBE", describe),
        after("EXPLAIN", explain).map(Statement::Explain),
    ))
    .parse(input)
}

fn object(input: Tokens<'_>) -> Step<'_, Object> {
    alt((
        stream_or_table,
        value(Object::Link, token("LINK")),
        value(Object::Dictionary, token("DICTIONARY")),
        value(Object::View, token("VIEW")),
    ))
    .parse(input)
}

pub fn stream_or_table(input: Tokens<'_>) -> Step<'_, Object> {
    alt((value(Object::Stream, token("STREAM")), value(Object::Table, token("TABLE")))).parse(input)
}

/// Whether `phrase` comes next. It does not commit, since `if` may be a name.
pub fn flag<'a, T>(phrase: impl Grammar<'a, T>) -> impl Grammar<'a, bool> {
    opt(phrase).map(|found| found.is_some())
}

/// From `CREATE` to the name: whether it replaces, its kind, and whether it has `IF NOT EXISTS`.
pub fn heading<'a, T>(kind: impl Grammar<'a, T>) -> impl Grammar<'a, (bool, T, bool, Name)> {
    let if_not_exists = flag((token("IF"), after("NOT", token("EXISTS"))));
    let mut heading = (flag(after("OR", token("REPLACE"))), kind, if_not_exists, cut(relation));
    move |input: Tokens<'a>| match heading.parse(input)? {
        (_, (true, _, true, _)) => {
            Err(refuse(input.peek().span.start, "OR REPLACE and IF NOT EXISTS contradict each other; keep one"))
        }
        parsed => Ok(parsed),
    }
}

fn create(input: Tokens<'_>) -> Step<'_, Create> {
    let (rest, (or_replace, object, if_not_exists, name)) = heading(stream_or_table).parse(input)?;
    let (rest, (fields, options)) = (fields, clause("WITH", options)).parse(rest)?;
    if rest.at("PRIMARY") {
        return Err(refuse(rest.peek().span.start, "PRIMARY KEY needs CREATE MUTABLE STREAM"));
    }
    let (rest, ((), settings, ())) = (comment, settings, comment).parse(rest)?;
    Ok((rest, Create { object, name, or_replace, if_not_exists, fields, options, settings, form: CreateForm::Plain }))
}

fn drop(input: Tokens<'_>) -> Step<'_, Statement> {
    (object, flag((token("IF"), token("EXISTS"))), relation)
        .map(|(object, if_exists, name)| Statement::Drop { object, name, if_exists })
        .parse(input)
}

fn describe(input: Tokens<'_>) -> Step<'_, Statement> {
    alt(((object.map(Some), relation), relation.map(|name| (None, name))))
        .map(|(object, name)| Statement::Describe { object, name })
        .parse(input)
}

fn explain(input: Tokens<'_>) -> Step<'_, Explain> {
    alt((query.map(Explain::Select), (object, cut(name)).map(|(object, name)| Explain::Relation { object, name })))
        .parse(input)
}

/// Columns in parentheses. A comma may follow the last.
pub fn fields(input: Tokens<'_>) -> Step<'_, Vec<Field>> {
    let mut input = require(input, "(")?;
    let mut fields: Vec<Field> = Vec::new();
    let mut seen = foldhash::HashSet::default();
    while !input.at(")") {
        let (rest, field) = committed(field(input))?;
        if !seen.insert(field.name.clone()) {
            return Err(refuse(input.peek().span.start, format!("the column `{}` is declared twice", field.name)));
        }
        fields.push(field);
        input = if rest.at(")") { rest } else { committed(alt((token(","), token(")"))).parse(rest))?.0 };
    }
    Ok((input.advance(), fields))
}

fn field(input: Tokens<'_>) -> Step<'_, Field> {
    let (rest, name) = name(input)?;
    let (rest, data_type) = rest.nested(data_type)?;
    let (rest, default) = if rest.at("DEFAULT") { default(rest.advance(), &data_type)? } else { (rest, None) };
    Ok((comment(rest)?.0, Field { name: name.text, data_type, default }))
}

fn default<'a>(input: Tokens<'a>, data_type: &DataType) -> Step<'a, Option<Value>> {
    let (rest, written) = expr(input)?;
    let default = match (data_type, written.as_literal()) {
        (DataType::Float, Some(number)) => number.as_f64().map(Value::Float),
        (DataType::BigInt, Some(fitting @ Value::Int(_)))
        | (DataType::String, Some(fitting @ Value::Str(_)))
        | (DataType::Refined(_), Some(fitting))
        | (DataType::Boolean, Some(fitting @ Value::Bool(_))) => Some(fitting.clone()),
        _ => None,
    };
    let message = "DEFAULT takes a literal of the column's type, which must be bigint, float, string or boolean";
    default.map(|default| (rest, Some(default))).ok_or_else(|| refuse(written.span.start, message))
}

pub fn data_type(input: Tokens<'_>) -> Step<'_, DataType> {
    if input.at("ARRAY") {
        let (rest, element) = committed(require(input.advance(), "(")?.nested(data_type))?;
        return Ok((require(rest, ")")?, DataType::Array(Box::new(element))));
    }
    if input.at("STRUCT") {
        return fields(input.advance()).map(|(rest, members)| (rest, DataType::Struct(members)));
    }
    match committed(timeplus_type(input))? {
        (rest, Some(found)) => Ok((rest, found)),
        _ => one_of_the_scalars(input, &types::NAMES),
    }
}

pub fn scalar_type(input: Tokens<'_>) -> Step<'_, DataType> {
    one_of_the_scalars(input, &[])
}

/// `others` are suggested too.
fn one_of_the_scalars<'a>(input: Tokens<'a>, others: &[&'static str]) -> Step<'a, DataType> {
    let (rest, written) = any_name(input).map_err(|_| input.expected(Expected::Thing("a type")))?;
    let known = SCALAR_TYPES.into_iter().find(|known| written.text.eq_ignore_ascii_case(known.name()));
    known.map(|known| (rest, known)).ok_or_else(|| {
        let names = SCALAR_TYPES.map(|known| known.name());
        let all = names.join(", ");
        let hint = did_you_mean(&written.text, names.iter().chain(others).copied());
        refuse(
            written.span.start,
            format!("unknown type `{}`: the types are {all}, array and struct{hint}", written.text),
        )
    })
}

/// Commas between options are optional, and one may follow the last.
pub fn options(input: Tokens<'_>) -> Step<'_, Vec<CreateOption>> {
    let items = |mut input| {
        let mut options = Vec::new();
        while !Tokens::at(input, ")") {
            let (rest, (name, value, _)) = (any_name, after("=", option_value), opt(token(","))).parse(input)?;
            options.push(CreateOption { name, value });
            input = rest;
        }
        Ok((input, options))
    };
    in_parens(items).parse(input)
}

pub fn option_value(input: Tokens<'_>) -> Step<'_, Text> {
    let value = match &input.peek().kind {
        TokenKind::String(text) => text.clone(),
        TokenKind::Number(_) => input.peek().text.into(),
        _ if input.at("TRUE") || input.at("FALSE") => input.peek().text.to_ascii_lowercase().into(),
        _ => return Err(input.expected(Expected::Thing("a value in quotes"))),
    };
    Ok((input.advance(), value))
}
