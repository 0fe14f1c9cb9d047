//! `CREATE MUTABLE STREAM` and `CREATE LINK`, and the clauses that Timeplus's statements share.

use brooklet_core::data::{DataType, Field};
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};

use super::definition::{data_type, flag, heading, option_value};
use super::expr::expr;
use super::tokens::{Step, Tokens, after, any_name, clause, committed, in_parens, list, name, refuse, require};
use super::tokens::{relation, string, token};
use crate::{Create, CreateForm, CreateOption, ExprKind, Mutable, Name, Object};

const COMPUTED: &str = "compute the value in the rule or INSERT that writes the row";

const KEY_GOES_LAST: &str = "write the key after the columns, as in `(id string, name string) PRIMARY KEY id`";

/// What may follow a column's type in Timeplus, and what to do instead.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("ALIAS", COMPUTED),
    ("MATERIALIZED", COMPUTED),
    ("EXPRESSION", COMPUTED),
    ("AUTO_INCREMENT", COMPUTED),
    ("CODEC", "remove it"),
    ("TTL", "use SETTINGS ttl_seconds"),
];

/// What follows `CREATE`.
pub fn create(input: Tokens<'_>) -> Step<'_, Create> {
    let (rest, (or_replace, (), if_not_exists, name)) = heading(after("MUTABLE", token("STREAM"))).parse(input)?;
    let (rest, (fields, mut mutable)) = members(rest)?;
    let (rest, (key, (), settings, ())) = cut((primary_key, comment, settings, comment)).parse(rest)?;
    mutable.key = key;
    let form = CreateForm::Mutable(Box::new(mutable));
    Ok((rest, Create { object: Object::Table, name, or_replace, if_not_exists, fields, options: None, settings, form }))
}

/// What follows `CREATE`.
pub fn link(input: Tokens<'_>) -> Step<'_, Create> {
    let (rest, ((or_replace, (), if_not_exists, name), target)) =
        (heading(token("LINK")), cut(after("TO", relation))).parse(input)?;
    let fields = Vec::new();
    let settings = Vec::new();
    let form = CreateForm::Link(target);
    Ok((rest, Create { object: Object::Link, name, or_replace, if_not_exists, fields, options: None, settings, form }))
}

/// Columns in parentheses, with neither indexes nor computed defaults.
pub fn columns(input: Tokens<'_>) -> Step<'_, Vec<Field>> {
    match members(input)? {
        (rest, (fields, extras)) if extras == Mutable::default() => Ok((rest, fields)),
        _ => Err(refuse(input.peek().span.start, "only a mutable stream has INDEX, FAMILY or DEFAULT now()")),
    }
}

pub fn primary_key(input: Tokens<'_>) -> Step<'_, Vec<Name>> {
    after("PRIMARY", after("KEY", alt((names, list(name))))).parse(input)
}

/// An optional clause. Its parentheses are optional too.
pub fn settings(input: Tokens<'_>) -> Step<'_, Vec<CreateOption>> {
    let items = || list((any_name, after("=", setting_value)).map(|(name, value)| CreateOption { name, value }));
    clause("SETTINGS", alt((in_parens(items()), items()))).map(Option::unwrap_or_default).parse(input)
}

fn setting_value(input: Tokens<'_>) -> Step<'_, brooklet_core::data::Text> {
    (flag(token("-")), option_value)
        .map(|(is_negative, value)| if is_negative { compact_str::format_compact!("-{value}") } else { value })
        .parse(input)
}

/// An optional clause, which stays in the statement's text for its readers.
pub fn comment(input: Tokens<'_>) -> Step<'_, ()> {
    clause("COMMENT", string).map(drop).parse(input)
}

fn names(input: Tokens<'_>) -> Step<'_, Vec<Name>> {
    in_parens(list(name)).parse(input)
}

/// Columns, indexes and families in parentheses. A comma may follow the last.
fn members(input: Tokens<'_>) -> Step<'_, (Vec<Field>, Mutable)> {
    let mut fields = Vec::new();
    let mut mutable = Mutable::default();
    let mut seen = foldhash::HashSet::default();
    let mut input = require(input, "(")?;
    while !input.at(")") {
        if input.at("PRIMARY") && input.advance().at("KEY") {
            return Err(refuse(input.peek().span.start, KEY_GOES_LAST));
        }
        // `index` and `family` may also be the names of columns, as in `index decimal(9, 2)`.
        let is_list = input.advance().advance().at("(") && data_type(input.advance()).is_err();
        let rest = if is_list && input.at("INDEX") {
            let storing = clause("STORING", names);
            let (rest, (_, columns, is_unique, storing)) =
                cut((name, names, flag(token("UNIQUE")), storing)).parse(input.advance())?;
            mutable.indexes.push(columns);
            mutable.hints.extend(is_unique.then_some("UNIQUE").into_iter().chain(storing.map(|_| "STORING")));
            rest
        } else if is_list && input.at("FAMILY") {
            mutable.hints.push("FAMILY");
            cut((name, names)).parse(input.advance())?.0
        } else {
            let (rest, field) = committed(column(input, &mut mutable))?;
            if !seen.insert(field.name.clone()) {
                return Err(refuse(input.peek().span.start, format!("the column `{}` is declared twice", field.name)));
            }
            fields.push(field);
            rest
        };
        input = if rest.at(")") { rest } else { committed(alt((token(","), token(")"))).parse(rest))?.0 };
    }
    Ok((input.advance(), (fields, mutable)))
}

pub fn column<'a>(input: Tokens<'a>, mutable: &mut Mutable) -> Step<'a, Field> {
    let (rest, name) = name(input)?;
    let (rest, data_type) = rest.nested(data_type)?;
    let (rest, (_, written, ())) = (opt(token("NULL")), clause("DEFAULT", expr), comment).parse(rest)?;
    if rest.at("PRIMARY") {
        return Err(refuse(rest.peek().span.start, KEY_GOES_LAST));
    }
    if let Some((word, remedy)) = UNSUPPORTED.iter().find(|(word, _)| rest.at(word)) {
        return Err(refuse(rest.peek().span.start, format!("{word} on a column is not supported; {remedy}")));
    }
    let default = written.as_ref().and_then(|written| written.as_literal()).cloned();
    match written.filter(|_| default.is_none()) {
        None => {}
        Some(written) => match &written.kind {
            ExprKind::Call(call) if data_type == DataType::DateTime && matches!(&*call.function, "now" | "now64") => {
                mutable.default_to_now.push(name.text.clone());
            }
            _ => return Err(refuse(written.span.start, "DEFAULT takes a literal, or now() for a datetime")),
        },
    }
    Ok((rest, Field { name: name.text, data_type, default }))
}
