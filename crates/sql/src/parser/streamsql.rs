//! streamsql's spellings of windows, and its `WITH` clause in a `SELECT`.
//!
//! Invariant: a window is streamsql's only where eKuiper's grammar would refuse it: by a name that
//! eKuiper lacks, or by a string where eKuiper has a unit.

use brooklet_core::settings::parse_duration;
use nom::Parser;
use nom::branch::alt;

use super::definition::options;
use super::tokens::{Step, Tokens, after, clause, refuse, string, whole_number};
use super::window::call;
use crate::lexer::TokenKind;
use crate::{CreateOption, Expr, ExprKind, Join, MAX_WINDOW, TimeUnit, Window, WindowKind};

pub const COUNTING_WINDOW: &str = "COUNTINGWINDOW";

/// For input that is at a window.
pub fn is_spelled_so(input: Tokens<'_>) -> bool {
    let has_string = matches!(input.advance().advance().peek().kind, TokenKind::String(_));
    let takes_durations = ["TUMBLINGWINDOW", "SLIDINGWINDOW", "SESSIONWINDOW"].iter().any(|name| input.at(name));
    input.at(COUNTING_WINDOW) || (takes_durations && has_string)
}

pub fn kind(input: Tokens<'_>) -> Step<'_, WindowKind> {
    use WindowKind as W;
    let unit = TimeUnit::EpochMillisecond;
    alt((
        call("TUMBLINGWINDOW", millis).map(|length| W::Tumbling { unit, length }),
        call("SLIDINGWINDOW", (millis, after(",", millis))).map(|(length, hop)| W::Hopping { unit, length, hop }),
        call("SESSIONWINDOW", millis).map(|timeout| W::Session { unit, max: MAX_WINDOW, timeout }),
        call(COUNTING_WINDOW, whole_number).map(|size| W::Count { size, every: None }),
    ))
    .parse(input)
}

fn millis(input: Tokens<'_>) -> Step<'_, u64> {
    let (rest, text) = string(input)?;
    let duration = parse_duration(&text).filter(|duration| duration.subsec_nanos() % 1_000_000 == 0);
    let millis = duration.and_then(|duration| u64::try_from(duration.as_millis()).ok());
    let message = "a window's size must be a duration of whole milliseconds, such as '500ms', '5s' or '1h30m'";
    millis.map(|millis| (rest, millis)).ok_or_else(|| refuse(input.peek().span.start, message))
}

/// Gives each group its own session or count. As in streamsql, a joined column splits no count.
pub fn partition(window: &mut Window, keys: &[Expr], joins: &[Join]) {
    let is_joined = |key: &&Expr| {
        let ExprKind::Member { base, dotted: true, .. } = &key.kind else { return false };
        let mut names = joins.iter().flat_map(|join| join.source.alias.iter().chain([&join.source.name]));
        names.any(|name| matches!(&base.kind, ExprKind::Name(qualifier) if *qualifier == name.text))
    };
    match window.kind {
        _ if !window.is_streamsql || !window.partition_by.is_empty() => {}
        WindowKind::Session { .. } => window.partition_by = keys.to_vec(),
        WindowKind::Count { .. } => window.partition_by = keys.iter().filter(|key| !is_joined(key)).cloned().collect(),
        _ => {}
    }
}

/// Adds the options of a `WITH`, which may stand between any two clauses from `GROUP BY` on.
pub fn with<'a>(input: Tokens<'a>, found: &mut Vec<CreateOption>) -> Step<'a, ()> {
    let (rest, more) = clause("WITH", options).parse(input)?;
    found.extend(more.into_iter().flatten());
    Ok((rest, ()))
}

/// Fails at a clause of streamsql's that has no meaning here.
pub fn refuse_unsupported(input: Tokens<'_>) -> Step<'_, ()> {
    let message = if input.at("GLOBAL") && input.advance().at("WINDOW") {
        "GLOBAL WINDOW is not supported; use CountingWindow(n), or STATEWINDOW(open, close)"
    } else if input.at("MATCH_RECOGNIZE") && input.advance().at("(") {
        "MATCH_RECOGNIZE is not supported; compare rows with lag(), or use STATEWINDOW(open, close)"
    } else {
        return Ok((input, ()));
    };
    Err(refuse(input.peek().span.start, message))
}
