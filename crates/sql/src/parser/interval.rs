//! Spans of time: `INTERVAL '5' SECOND`, and the short `30s` of `WITHIN` and `date_diff_within`.

use brooklet_core::settings::parse_duration;
use nom::Parser;

use super::expr::node;
use super::tokens::{Expected, Step, Tokens, committed, refuse};
use crate::lexer::TokenKind;
use crate::{Expr, ExprKind};

/// Each unit's name, and its suffix in a duration.
const UNITS: [(&str, &str); 5] = [("MILLISECOND", "ms"), ("SECOND", "s"), ("MINUTE", "m"), ("HOUR", "h"), ("DAY", "d")];

fn at_amount(input: Tokens<'_>) -> bool {
    matches!(input.peek().kind, TokenKind::Number(_) | TokenKind::String(_))
}

/// Without an amount after it, `interval` is a column.
pub fn at_interval(input: Tokens<'_>) -> bool {
    input.at("INTERVAL") && at_amount(input.advance())
}

fn suffix_of(word: &str) -> Option<&'static str> {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(singular)).map(|(_, suffix)| *suffix)
}

/// `30s`, `'1m30s'`, `30 SECONDS`, `'30' SECOND` or `'30 seconds'`, after `INTERVAL` or not.
pub fn interval(input: Tokens<'_>) -> Step<'_, ExprKind> {
    let start = input.peek().span.start;
    let input = if at_interval(input) { input.advance() } else { input };
    let mut written = match &input.peek().kind {
        TokenKind::String(text) => text.to_string(),
        TokenKind::Number(_) => input.peek().text.to_owned(),
        _ => return committed(Err(input.expected(Expected::Thing("a span of time such as 30s")))),
    };
    let mut rest = input.advance();
    // The lexer takes `1m30.5s` apart at each change between digits and letters.
    while matches!(rest.peek().kind, TokenKind::Word | TokenKind::Number(_)) && rest.peek().span.start == rest.read_to()
    {
        written += rest.peek().text;
        rest = rest.advance();
    }
    let (amount, unit) = written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
    let text = match (suffix_of(unit), suffix_of(rest.peek().text)) {
        (Some(suffix), _) => format!("{}{suffix}", amount.trim()),
        (None, Some(suffix)) if unit.is_empty() => {
            rest = rest.advance();
            format!("{}{suffix}", amount.trim())
        }
        _ => written.to_lowercase(),
    };
    match parse_duration(&text).filter(|duration| duration.subsec_nanos() % 1_000_000 == 0) {
        Some(duration) => Ok((rest, ExprKind::Interval(duration.as_millis() as i64))),
        None => Err(refuse(
            start,
            "this is no span of time in whole milliseconds; write one as 30s or INTERVAL '30' SECOND, \
             in MILLISECOND, SECOND, MINUTE, HOUR or DAY",
        )),
    }
}

pub fn duration(input: Tokens<'_>) -> Step<'_, Expr> {
    let (rest, kind) = interval.parse(input)?;
    node(input.peek().span.start, rest, kind)
}
