//! Rewrites of a `SELECT`.

use brooklet_core::data::Value;
use brooklet_core::settings::Limits;
use brooklet_expr::Function;
use brooklet_plan::{Catalog, KeyedState, PlanOptions, RelationKind, plan_rule};
use brooklet_sql::{self as sql, AlertKind, Expr, ExprKind, JoinKind, Select, Statement, Token, TokenKind, WindowKind};

use super::Rewrite;
use super::text::{Edit, closing, is, is_any, tokens};

/// What a statement's meaning depends on, besides its text.
struct Context<'a> {
    catalog: &'a dyn Catalog,
    options: &'a PlanOptions,
}

/// Finds the next edit of one kind in a statement, given its text.
type Finder = fn(&Select, &str, &Context<'_>) -> Option<Edit>;

/// Rewrites one `SELECT` of format 1. Text that needs no change, or is no `SELECT`, comes back as it is.
pub fn rewrite_select(text: &str, catalog: &dyn Catalog, options: &PlanOptions) -> Rewrite {
    let context = Context { catalog, options };
    let mut rewrite = Rewrite::of(text);
    // This goes by tokens, since the parser refuses some of what it mends.
    rewrite.apply_all(|text| column_named_silent(text, &context));
    // A key of GROUP BY may become a literal by the rewrite of its expression, so that comes first.
    let finders: [Finder; 7] = [
        constant_expression,
        outer_join_of_table,
        unused_window_clause,
        literal_key,
        join_without_nulls,
        keyed_state_in_on,
        unnested_array,
    ];
    for find in finders {
        rewrite.apply_all(|text| find(&*parse(text, &options.limits)?, text, &context));
    }
    rewrite
}

pub fn parse(text: &str, limits: &Limits) -> Option<Box<Select>> {
    match sql::parse(text, limits).ok()?.pop()?.statement {
        Statement::Select(select) => Some(select),
        _ => None,
    }
}

/// Whether a RIGHT or FULL join of `name` acted as an inner one.
pub fn is_lookup_table(name: &str, catalog: &dyn Catalog) -> bool {
    catalog.relation(name).is_some_and(|relation| relation.kind == RelationKind::LookupTable)
}

/// Every expression of the statement, each before those within it.
fn expressions(select: &Select) -> Vec<&Expr> {
    let mut found: Vec<_> = select.items.iter().map(|item| &item.expr).collect();
    found.extend(select.joins.iter().flat_map(|join| &join.on));
    found.extend(select.condition.iter().chain(&select.group_by).chain(&select.having));
    found.extend(select.alert.iter().flat_map(|alert| alert.expressions()));
    found.extend(select.window.iter().flat_map(|window| window.expressions()));
    found.extend(select.order_by.iter().map(|key| &key.expr));
    with_descendants(found)
}

fn with_descendants(mut found: Vec<&Expr>) -> Vec<&Expr> {
    let mut visited = 0;
    while let Some(&next) = found.get(visited) {
        found.extend(next.children());
        visited += 1;
    }
    found
}

/// A member of a string was null, and `get_keyed_state` gave its default. The call stays where it can be honoured.
fn constant_expression(select: &Select, text: &str, context: &Context<'_>) -> Option<Edit> {
    expressions(select).into_iter().find_map(|expr| match &expr.kind {
        ExprKind::Member { .. } if is_member_of_string(expr) => {
            let change = "a member of a string in quotes is now NULL; a column's name goes in backticks";
            Some(Edit::new(expr.span.clone(), "NULL", change))
        }
        ExprKind::Call(call) if call.function == KeyedState::FUNCTION => {
            let KeyedState::Unreadable(reason) = &context.options.keyed_state else { return None };
            let default = &text[call.arguments.get(2)?.span.clone()];
            let names_column = select.items.iter().any(|item| item.expr.span == expr.span && item.alias.is_none());
            let alias = if names_column { format!(" AS {}", call.function) } else { String::new() };
            let change = format!("get_keyed_state() is now its default, since its store cannot be read: {reason}");
            Some(Edit::new(expr.span.clone(), format!("({default}){alias}"), change))
        }
        _ => None,
    })
}

fn is_member_of_string(mut expr: &Expr) -> bool {
    while let ExprKind::Member { base, .. } = &expr.kind {
        expr = base.bare();
    }
    matches!(expr.kind, ExprKind::Literal(Value::Str(_)))
}

fn outer_join_of_table(select: &Select, text: &str, context: &Context<'_>) -> Option<Edit> {
    let lists_silent_devices = select.alert.as_ref().is_some_and(|alert| alert.is_of_silence());
    let join = select.joins.iter().find(|join| {
        let was_ignored = join.kind == JoinKind::Full || (join.kind == JoinKind::Right && !lists_silent_devices);
        was_ignored && is_lookup_table(&join.source.name.text, context.catalog)
    })?;
    let tokens = tokens(text);
    let before = &tokens[..tokens.partition_point(|token| token.span.start < join.source.name.span.start)];
    let join_word = before.iter().rposition(|token| is(token, "JOIN"))?;
    let kind_word = before[..join_word].iter().rposition(|token| is(token, join.kind.keyword()))?;
    let span = before[kind_word].span.start..before[join_word - 1].span.end;
    Some(Edit::new(
        span,
        "INNER",
        format!("{} JOIN `{}` is now INNER JOIN", join.kind.keyword(), join.source.name.text),
    ))
}

/// Only a sliding window heeded `WHEN`, and neither a tumbling nor a hopping one heeded `PARTITION BY`.
fn unused_window_clause(select: &Select, text: &str, _: &Context<'_>) -> Option<Edit> {
    let window = select.window.as_ref()?;
    let is_grid = matches!(window.kind, WindowKind::Tumbling { .. } | WindowKind::Hopping { .. });
    let unused_when = window.when.as_ref().filter(|_| !matches!(window.kind, WindowKind::Sliding { .. }));
    if unused_when.is_none() && (!is_grid || window.partition_by.is_empty()) {
        return None;
    }
    let mut tokens = tokens(text);
    tokens.retain(|token| window.span.contains(&token.span.start));
    let last = tokens.len() - 1;
    let over = (0..last).find(|&at| is(&tokens[at], "OVER") && closing(&tokens, at + 1) == Some(last))?;
    // streamsql's windows take their keys from GROUP BY, without writing them.
    let writes_keys = window.partition_by.first().is_some_and(|key| window.span.contains(&key.span.start));
    match unused_when {
        Some(when) if writes_keys && !is_grid => {
            let word = tokens.iter().rposition(|token| token.span.end <= when.span.start)?;
            let span = tokens[word - 1].span.end..when.span.end;
            Some(Edit::new(span, "", "the window's OVER has lost its WHEN, which had no effect"))
        }
        _ => {
            let span = tokens[over - 1].span.end..window.span.end;
            Some(Edit::new(span, "", "the window has lost its OVER clause, which had no effect"))
        }
    }
}

/// A literal key put all rows in one group. Leaving it out would not say the same: a window would then give all
/// its rows, or a row when it is empty, and saved groups would no longer match.
fn literal_key(select: &Select, text: &str, _: &Context<'_>) -> Option<Edit> {
    let of_calls = expressions(select).into_iter().filter_map(|expr| match &expr.kind {
        ExprKind::Call(call) => Some(&call.over.as_ref()?.partition_by),
        _ => None,
    });
    let of_clauses = select.window.iter().map(|it| &it.partition_by).chain(select.alert.iter().map(|it| &it.keys));
    let key = of_calls.chain(of_clauses).flatten().chain(&select.group_by).find(|key| key.as_literal().is_some())?;
    let change = "a literal key is now a constant expression, which puts all rows in one group";
    Some(Edit::new(key.span.clone(), constant_key(&text[key.span.clone()]), change))
}

/// The alias of `unnest` was the whole array, and is now each element. Where it was used as an array, it must stay one.
fn unnested_array(select: &Select, text: &str, _: &Context<'_>) -> Option<Edit> {
    let (alias, array) = select.items.iter().find_map(|item| match &item.expr.kind {
        ExprKind::Call(call) if call.function == "unnest" => Some((item.alias.as_ref()?, call.arguments.first()?)),
        _ => None,
    })?;
    let is_alias = |expr: &&Expr| matches!(&expr.kind, ExprKind::Name(name) if *name == alias.text);
    let is_within_array = |expr: &Expr| array.span.start <= expr.span.start && expr.span.end <= array.span.end;
    let used_as_array = expressions(select).into_iter().flat_map(|expr| match &expr.kind {
        ExprKind::Index { base, .. } | ExprKind::Slice { base, .. } | ExprKind::InArray { array: base, .. } => {
            vec![&**base]
        }
        ExprKind::Call(call) => {
            let takes_array = |position| Function::find(&call.function).is_ok_and(|it| it.takes_array_at(position));
            call.arguments.iter().enumerate().filter(|(position, _)| takes_array(*position)).map(|it| it.1).collect()
        }
        _ => Vec::new(),
    });
    let read = used_as_array.filter(is_alias).find(|read| !is_within_array(read))?;
    let source = select.from.alias.as_ref().unwrap_or(&select.from.name);
    let written = match &array.kind {
        _ if is_alias(&array) => format!("{}.{}", &text[source.span.clone()], &text[array.span.clone()]),
        // Written out elsewhere, the array's own mention of that name would be the alias.
        _ if with_descendants(vec![array]).iter().any(is_alias) => return None,
        _ => text[array.span.clone()].to_owned(),
    };
    Some(Edit::new(read.span.clone(), written, "the alias of unnest is now each element, so its array is written out"))
}

pub fn constant_key(literal: &str) -> String {
    format!("coalesce({literal})")
}

/// The columns of an unmatched row were null, whatever `join_use_nulls` said.
fn join_without_nulls(select: &Select, text: &str, _: &Context<'_>) -> Option<Edit> {
    let setting = select.settings.iter().rfind(|setting| setting.name.text.eq_ignore_ascii_case("join_use_nulls"))?;
    if setting.value != "0" && !setting.value.eq_ignore_ascii_case("false") {
        return None;
    }
    let tokens = tokens(text);
    let value = tokens.iter().find(|token| token.span.start >= setting.name.span.end && !is(token, "="))?;
    Some(Edit::new(value.span.clone(), "1", "`join_use_nulls` is now 1"))
}

/// A store cannot be asked for a key that comes from the joined table, so such a call goes on giving its default.
fn keyed_state_in_on(select: &Select, text: &str, context: &Context<'_>) -> Option<Edit> {
    let in_on = with_descendants(select.joins.iter().flat_map(|join| &join.on).collect());
    let (span, default) = in_on.into_iter().find_map(|expr| match &expr.kind {
        ExprKind::Call(call) if call.function == KeyedState::FUNCTION => Some((&expr.span, call.arguments.get(2)?)),
        _ => None,
    })?;
    let without_store = PlanOptions { keyed_state: KeyedState::NoStore, ..context.options.clone() };
    let plans = |options| plan_rule(text, context.catalog, options).is_ok();
    let change = "get_keyed_state() in ON is now its default; to read the store, move the term to WHERE";
    let edit = Edit::new(span.clone(), format!("({})", &text[default.span.clone()]), change);
    (!plans(context.options) && plans(&without_store)).then_some(edit)
}

/// In a threshold alert, `SILENT` was always a column. It is put in backticks wherever it would now be the keyword,
/// except in a `CLEAR WHEN SILENT FOR` with a span of time that was meant as one.
fn column_named_silent(text: &str, context: &Context<'_>) -> Option<Edit> {
    let tokens = tokens(text);
    let alert = tokens.windows(2).position(|pair| is(&pair[0], "ALERT") && is_any(&pair[1], &["BY", "WHEN"]))?;
    let is_column = |run: &&[Token<'_>]| {
        let [first, second, word, next] = run else { return false };
        let ends_condition =
            next.kind == TokenKind::End || is_any(next, &["FOR", "HAVING", "ORDER", "LIMIT", "SETTINGS", "WITH", ";"]);
        if !is(word, "SILENT") || !ends_condition {
            return false;
        }
        if is(first, "CLEAR") && is(second, "WHEN") {
            let is_cased_as_column = second.text == "WHEN" && word.text != "SILENT";
            return is_cased_as_column || !clears_on_silence(text, word.text, context);
        }
        is_any(second, &["OR", "AND", "NOT"]) && is(next, "FOR")
    };
    let word = &tokens[alert..].windows(4).find(is_column)?[2];
    Some(Edit::new(word.span.clone(), format!("`{}`", word.text), "the column `silent` is now in backticks"))
}

/// Whether the statement has a valid `CLEAR WHEN SILENT`, and no column or alias that is spelled as `word`.
fn clears_on_silence(text: &str, word: &str, context: &Context<'_>) -> bool {
    let Some(select) = parse(text, &context.options.limits) else { return false };
    let is_alias = select.items.iter().flat_map(|item| &item.alias).any(|alias| alias.text == word);
    let mut relations = select.sources().filter_map(|source| context.catalog.relation(&source.name.text));
    let is_declared = relations.any(|relation| relation.schema.field(word).is_some());
    let kind = select.alert.as_ref().map(|alert| &alert.kind);
    matches!(kind, Some(AlertKind::Threshold { clear_silence: Some(_), .. })) && !is_alias && !is_declared
}
