//! Whole queries: a leading `WITH`, `UNION ALL`, subqueries, and `CREATE VIEW`.

use nom::Parser;
use nom::combinator::cut;

use super::definition::heading;
use super::mutable::comment;
use super::select::simple_select;
use super::tokens::{Expected, Step, Tokens, after, committed, list, name, refuse, require, token};
use crate::{Create, CreateForm, Expr, ExprKind, Name, NamedQuery, Object, Select, SelectItem, Source, Span, ViewBody};

/// What a query in parentheses counts as towards `limits.sql_depth`, since it takes far more stack than an operator.
const LEVELS_OF_A_SUBQUERY: usize = 8;

/// The most queries that one `WITH` can name.
const MAX_NAMED_QUERIES: usize = 64;

pub fn query(input: Tokens<'_>) -> Step<'_, Box<Select>> {
    if !input.at("WITH") {
        return union(input);
    }
    let (rest, mut named_queries) = named_queries(input.advance())?;
    let (rest, mut select) = committed(union(rest))?;
    named_queries.append(&mut select.named_queries);
    select.named_queries = named_queries;
    Ok((rest, select))
}

/// A query in parentheses.
pub fn subquery(input: Tokens<'_>) -> Step<'_, Box<Select>> {
    let (rest, select) = committed(require(input, "(")?.nested_by(LEVELS_OF_A_SUBQUERY, query))?;
    Ok((require(rest, ")")?, select))
}

/// Whether a query in parentheses comes next.
pub fn at_subquery(input: Tokens<'_>) -> bool {
    input.at("(") && input.advance().at("SELECT")
}

/// The source that a subquery without an alias is.
pub fn unnamed_source(branches: Vec<Select>, span: Span) -> Source {
    Source { is_bounded: false, name: Name { text: "subquery".into(), span }, alias: None, branches }
}

/// What follows `CREATE`.
pub fn view(input: Tokens<'_>) -> Step<'_, Create> {
    let (rest, (or_replace, (), if_not_exists, name)) = heading(token("VIEW")).parse(input)?;
    let (rest, (select, ())) = cut((after("AS", query), comment)).parse(rest)?;
    // Tokens do not have the text, so `parse` fills the statement in.
    let form = CreateForm::View(Box::new(ViewBody { select: *select, statement: "".into(), offset: 0 }));
    let fields = Vec::new();
    let settings = Vec::new();
    Ok((rest, Create { object: Object::View, name, or_replace, if_not_exists, fields, options: None, settings, form }))
}

fn named_queries(input: Tokens<'_>) -> Step<'_, Vec<NamedQuery>> {
    if input.at("RECURSIVE") && !input.advance().at("AS") {
        return Err(refuse(input.peek().span.start, "a query cannot read itself; remove RECURSIVE"));
    }
    let named = (name, after("AS", subquery)).map(|(name, select)| NamedQuery { name, select: *select });
    let (rest, all) = list(named).parse(input)?;
    if let Some(extra) = all.get(MAX_NAMED_QUERIES) {
        return Err(refuse(extra.name.span.start, format!("a WITH can name at most {MAX_NAMED_QUERIES} queries")));
    }
    for (position, NamedQuery { name, .. }) in all.iter().enumerate() {
        if all[..position].iter().any(|earlier| earlier.name.text == name.text) {
            return Err(refuse(name.span.start, format!("this WITH names two queries `{}`; rename one", name.text)));
        }
    }
    Ok((rest, all))
}

/// One query, or several with `UNION ALL` between them. Those stand as `SELECT * FROM` the one source that has them all.
fn union(input: Tokens<'_>) -> Step<'_, Box<Select>> {
    let (mut rest, first) = branch(input)?;
    let mut last_start = input;
    let mut branches = vec![*first];
    let first_union = rest.peek().span.clone();
    while rest.at("UNION") {
        if !rest.advance().at("ALL") {
            let message = "UNION would have to remember every row; write UNION ALL, and put SELECT DISTINCT around it \
                           to drop the repeats within a result";
            return Err(refuse(rest.peek().span.start, message));
        }
        last_start = rest.advance().advance();
        let (after_branch, next) = committed(branch(last_start))?;
        branches.push(*next);
        rest = after_branch;
    }
    if let Some(only) = branches.pop_if(|_| last_start.peek().span == input.peek().span) {
        return Ok((rest, Box::new(only)));
    }

    let mut whole = Box::new(everything_of(unnamed_source(Vec::new(), first_union)));
    // As in standard SQL, the clauses at the very end are those of the whole union.
    if let Some(last) = branches.last_mut().filter(|_| !last_start.at("(")) {
        whole.order_by = std::mem::take(&mut last.order_by);
        whole.limit = last.limit.take();
    }
    whole.from.branches = branches;
    Ok((rest, whole))
}

fn branch(input: Tokens<'_>) -> Step<'_, Box<Select>> {
    match input.at("(") {
        true => subquery(input),
        false if input.at("SELECT") => simple_select(input),
        false => Err(input.expected(Expected::Token("SELECT"))),
    }
}

fn everything_of(from: Source) -> Select {
    let star = Expr::new(ExprKind::Wildcard(Box::default()), from.name.span.clone());
    Select {
        span: from.name.span.clone(),
        named_queries: Vec::new(),
        distinct: None,
        items: vec![SelectItem { expr: star, alias: None, invisible: false }],
        from,
        joins: Vec::new(),
        condition: None,
        alert: None,
        group_by: Vec::new(),
        window: None,
        having: None,
        emit: None,
        with: Vec::new(),
        order_by: Vec::new(),
        limit: None,
        settings: Vec::new(),
    }
}
