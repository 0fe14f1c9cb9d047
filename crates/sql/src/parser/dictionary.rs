//! `CREATE DICTIONARY`, `SYSTEM RELOAD`, and the tuples that `dict_get` takes.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt, value};
use serde_json::{Map, Value as Json};

use super::definition::heading;
use super::expr::{expr, node};
use super::mutable::{columns, primary_key};
use super::tokens::{
    Expected, Step, Tokens, after, any_name, committed, in_parens, list, refuse, relation, string, token, whole_number,
};
use crate::lexer::TokenKind;
use crate::{Call, Component, Create, CreateForm, DictionaryClauses, Expr, ExprKind, Name, Object, Statement};

#[derive(Clone)]
enum Clause {
    Key(Vec<Name>),
    Source(Component),
    Layout(Component),
    Lifetime((u64, u64)),
    Settings(Map<String, Json>),
    Comment,
}

pub fn reload(input: Tokens<'_>) -> Step<'_, Statement> {
    let which = alt((after("DICTIONARY", relation).map(Some), value(None, token("DICTIONARIES"))));
    after("SYSTEM", after("RELOAD", which)).map(Statement::Reload).parse(input)
}

/// What follows `CREATE`.
pub fn create(input: Tokens<'_>) -> Step<'_, Create> {
    let (rest, (or_replace, (), if_not_exists, name)) = heading(token("DICTIONARY")).parse(input)?;
    let (rest, (fields, clauses)) = cut((columns, clauses)).parse(rest)?;
    let object = Object::Dictionary;
    let form = CreateForm::Dictionary(Box::new(clauses));
    Ok((rest, Create { object, name, or_replace, if_not_exists, fields, options: None, settings: Vec::new(), form }))
}

/// They come in any order.
fn clauses(mut input: Tokens<'_>) -> Step<'_, DictionaryClauses> {
    let mut key = None;
    let mut source = None;
    let mut layout = None;
    let mut lifetime = None;
    let mut settings = None;
    while !input.at(";") && input.peek().kind != TokenKind::End {
        let (rest, clause) = committed(clause(input))?;
        let is_repeated = match clause {
            Clause::Key(found) => key.replace(found).is_some(),
            Clause::Source(found) => source.replace(found).is_some(),
            Clause::Layout(found) => layout.replace(found).is_some(),
            Clause::Lifetime(found) => lifetime.replace(found).is_some(),
            Clause::Settings(found) => settings.replace(found).is_some(),
            Clause::Comment => false,
        };
        if is_repeated {
            return Err(refuse(input.peek().span.start, "this clause is given twice"));
        }
        input = rest;
    }
    let missing = |what| refuse(input.peek().span.start, format!("a dictionary needs {what}"));
    let clauses = DictionaryClauses {
        primary_key: key.ok_or_else(|| missing("a PRIMARY KEY"))?,
        source: source.ok_or_else(|| missing("a SOURCE, such as SOURCE(FILE(PATH 'parts.csv' FORMAT 'CSV'))"))?,
        layout: layout.ok_or_else(|| missing("a LAYOUT, such as LAYOUT(HASHED())"))?,
        lifetime,
        settings: settings.unwrap_or_default(),
    };
    Ok((input, clauses))
}

fn clause(input: Tokens<'_>) -> Step<'_, Clause> {
    if input.at("RANGE") {
        let message = "RANGE is not supported; put the bounds in the join's ON, as in `ts BETWEEN d.since AND d.until`";
        return Err(refuse(input.peek().span.start, message));
    }
    let range = alt((
        (after("MIN", whole_number), cut(after("MAX", whole_number))),
        whole_number.map(|seconds| (seconds, seconds)),
    ));
    let setting = || list((any_name, after("=", scalar)).map(|(name, value)| (name.text.to_string(), value)));
    alt((
        primary_key.map(Clause::Key),
        after("SOURCE", in_parens(component)).map(Clause::Source),
        after("LAYOUT", in_parens(component)).map(Clause::Layout),
        after("LIFETIME", in_parens(range)).map(Clause::Lifetime),
        after("SETTINGS", alt((in_parens(setting()), setting())))
            .map(|all| Clause::Settings(all.into_iter().collect())),
        value(Clause::Comment, after("COMMENT", string)),
    ))
    .parse(input)
}

fn component(input: Tokens<'_>) -> Step<'_, Component> {
    (any_name, opt(in_parens(parameters)))
        .map(|(kind, parameters)| Component { kind, parameters: parameters.unwrap_or_default() })
        .parse(input)
}

/// Names and values with nothing between them, though `=` and commas do no harm.
fn parameters(mut input: Tokens<'_>) -> Step<'_, Map<String, Json>> {
    let mut found = Map::new();
    while !input.at(")") {
        // The usual message would repeat the word that it found.
        if input.at("PASSWORD") && input.advance().peek().kind == TokenKind::Word {
            return Err(refuse(input.peek().span.start, "write the password in quotes"));
        }
        let nested = |input| Tokens::nested(input, |input| in_parens(parameters).parse(input));
        let label = alt((any_name.map(|name| name.text), string));
        let (rest, (name, _, value, _)) =
            (label, opt(token("=")), alt((scalar, nested.map(Json::Object))), opt(token(","))).parse(input)?;
        if found.insert(name.to_string(), value).is_some() {
            return Err(refuse(input.peek().span.start, format!("`{name}` is given twice")));
        }
        input = rest;
    }
    Ok((input, found))
}

fn scalar(input: Tokens<'_>) -> Step<'_, Json> {
    let value = match &input.peek().kind {
        TokenKind::String(text) => text.as_str().into(),
        TokenKind::Number(number) => number.to_json(),
        _ if input.at("TRUE") || input.at("FALSE") => input.at("TRUE").into(),
        _ => return Err(input.expected(Expected::Thing("a string in quotes, a number, true or false"))),
    };
    Ok((input.advance(), value))
}

/// An argument of `dict_get` and its relatives. `(a, b)` is read as a call of `tuple`.
pub fn argument(input: Tokens<'_>) -> Step<'_, Expr> {
    if !is_tuple(input) {
        return expr(input);
    }
    let (rest, arguments) = input.nested(|input| in_parens(list(expr)).parse(input))?;
    node(
        input.peek().span.start,
        rest,
        ExprKind::Call(Box::new(Call {
            function: "tuple".into(),
            arguments,
            is_distinct: false,
            filter: None,
            over: None,
        })),
    )
}

/// Whether a parenthesis opens here that has a comma directly inside it.
fn is_tuple(mut input: Tokens<'_>) -> bool {
    let mut depth = 0;
    while input.peek().kind != TokenKind::End && (depth > 0 || input.at("(")) {
        depth += i32::from(input.at("(")) - i32::from(input.at(")"));
        if depth == 0 || (depth == 1 && input.at(",")) {
            break;
        }
        input = input.advance();
    }
    depth == 1 && input.at(",")
}
