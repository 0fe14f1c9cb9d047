//! Rewrites of a `CREATE` statement.

use brooklet_core::settings::{Refusal, Subject};
use brooklet_plan::{Catalog, Relation};
use brooklet_sql::{Span, Token, TokenKind};
use serde_json::Value as Json;

use super::properties::{SetUsage, describe_removal, remove_refused, without_url_option};
use super::text::{Edit, closing, is, is_any, string_literal, tokens};
use super::{Context, Rewrite};

/// `UNIQUE` on an index was never enforced. This needs no catalog, since a statement that has it cannot enter one.
pub fn remove_unique(rewrite: &mut Rewrite) {
    rewrite.apply_all(|text| {
        let tokens = tokens(text);
        let unique_after_index = |at: usize| {
            let [index, _, open] = tokens.get(at..at + 3)? else { return None };
            let close = closing(&tokens, at + 2).filter(|_| is(index, "INDEX") && is(open, "("))?;
            let word = tokens.get(close + 1).filter(|word| is(word, "UNIQUE"))?;
            Some(tokens[close].span.end..word.span.end)
        };
        let span = (0..tokens.len()).find_map(unique_after_index)?;
        Some(Edit::new(span, "", "an index has lost its UNIQUE, which was not enforced"))
    });
}

pub fn rewrite(name: &str, rewrite: &mut Rewrite, context: &Context<'_>, usage: &mut SetUsage) {
    if context.relation(name).is_some_and(|relation| is_local_dictionary(&relation)) {
        rewrite_dictionary_query(rewrite, context);
    }
    let Some(relation) = context.parse_relation(name, &rewrite.text) else { return };
    let review = context.planner.review_relation(&relation, context).unwrap_or_default();
    usage.note_relation(&relation, &review, context.planner);
    if relation.dictionary.is_none() {
        return rewrite_options(&relation, &review.refusals, rewrite);
    }
    for refusal in &review.refusals {
        // A stored dictionary runs with its refusals, but not with a statement that no longer parses.
        let mut attempt = Rewrite::of(&rewrite.text);
        parameter_removal(&rewrite.text, refusal).into_iter().for_each(|edit| attempt.apply(edit));
        if context.parse_relation(name, &attempt.text).is_some() {
            rewrite.text = attempt.text;
            rewrite.changes.extend(attempt.changes);
        }
    }
}

/// Whether its `QUERY` is in Brooklet's SQL, and runs here.
fn is_local_dictionary(relation: &Relation) -> bool {
    relation.dictionary.as_ref().is_some_and(|spec| {
        let has_host = spec.source.keys().any(|name| name.eq_ignore_ascii_case("HOST"));
        matches!(spec.source_kind.as_str(), "TIMEPLUS" | "BROOKLET") && !has_host
    })
}

/// The last string that is given for the option or parameter `name`.
fn string_value(text: &str, name: &str) -> Option<(Span, String)> {
    let mut tokens = tokens(text);
    tokens.retain(|token| !is(token, "="));
    tokens.windows(2).rev().find_map(|pair| match &pair[1].kind {
        TokenKind::String(value) if is_name(&pair[0], name) => Some((pair[1].span.clone(), value.to_string())),
        _ => None,
    })
}

fn is_name(token: &Token<'_>, name: &str) -> bool {
    match &token.kind {
        TokenKind::String(text) => text.eq_ignore_ascii_case(name),
        _ => token.text.eq_ignore_ascii_case(name),
    }
}

fn rewrite_dictionary_query(rewrite: &mut Rewrite, context: &Context<'_>) {
    let Some((span, text)) = string_value(&rewrite.text, "QUERY") else { return };
    let inner = context.rewrite_select(&text);
    if !inner.changes.is_empty() {
        rewrite.apply(Edit::new(span, string_literal(&inner.text), inner.changes.join("; ")));
    }
}

fn rewrite_options(relation: &Relation, refusals: &[Refusal], rewrite: &mut Rewrite) {
    if refusals.iter().any(|refusal| refusal.subject == Subject::ConfKey)
        && let Some((span, key)) = string_value(&rewrite.text, "CONF_KEY")
    {
        rewrite.apply(Edit::new(
            span,
            "\"default\"",
            format!("CONF_KEY `{key}`, which is not defined, is now `default`"),
        ));
    }
    let mut extra = Json::Object(relation.options.extra.clone());
    let changes = remove_refused(&mut extra, refusals);
    if !changes.is_empty()
        && let Some((span, _)) = string_value(&rewrite.text, "EXTRA")
    {
        rewrite.apply(Edit::new(span, string_literal(&extra.to_string()), changes.join("; ")));
    }
}

/// Takes a parameter out of a dictionary's `SOURCE`, `LAYOUT` or `SETTINGS`.
fn parameter_removal(text: &str, refusal: &Refusal) -> Option<Edit> {
    let name = match &refusal.subject {
        Subject::Property(path) | Subject::Misspelling(path) => path.last()?,
        Subject::UrlOption(option) => {
            let (span, url) = string_value(text, "URL")?;
            return Some(Edit::new(
                span,
                string_literal(&without_url_option(&url, option)?),
                describe_removal(refusal),
            ));
        }
        Subject::ConfKey | Subject::Missing { .. } => return None,
    };
    let tokens = tokens(text);
    let columns_end = closing(&tokens, tokens.iter().position(|token| is(token, "("))?)?;
    let value_end = |at: usize| {
        let value = at + 1 + usize::from(is(tokens.get(at + 1)?, "="));
        let token = tokens.get(value)?;
        let is_scalar = matches!(token.kind, TokenKind::String(_) | TokenKind::Number(_));
        let is_value = is_scalar || is_any(token, &["(", "TRUE", "FALSE"]);
        closing(&tokens, value).filter(|_| is_value && is_name(&tokens[at], name))
    };
    let (first, last) = (columns_end..tokens.len()).find_map(|at| Some((at, value_end(at)?)))?;
    let before = &tokens[first - 1];
    let after = &tokens[last + 1];
    let (first, last) = if is(after, ",") {
        (first, last + 1)
    } else if is_any(before, &[",", "SETTINGS"]) {
        (first - 1, last)
    } else if is(&tokens[first - 2], "SETTINGS") {
        (first - 2, last + 1)
    } else {
        (first, last)
    };
    Some(Edit::new(tokens[first].span.start..tokens[last].span.end, "", describe_removal(refusal)))
}
