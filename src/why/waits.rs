//! Rows that are not lost, but wait in a window or behind a watermark.

use brooklet_core::data::{Timestamp, counted};
use brooklet_engine::Node;
use brooklet_plan::operator::insight::{Insight, WatermarkInsight, WindowInsight};
use brooklet_sql::WindowKind;

use super::evidence::Evidence;
use super::finding::{Cause, Finding};
use super::words;

/// Seconds since 1970, from 2001 on, that were taken for milliseconds.
const SECONDS_AS_MILLIS: std::ops::Range<Timestamp> = 1_000_000_000..10_000_000_000;

pub fn check(evidence: &Evidence<'_>) -> Option<Finding> {
    // The watermark that a window waits for may be that of a view, and is the slowest of a union's.
    let watermarks = evidence.all_operators().filter_map(|(_, insight)| match insight {
        Some(Insight::Watermark(watermark)) => Some(watermark),
        _ => None,
    });
    let watermark = watermarks.min_by_key(|watermark| watermark.mark);
    for (node, insight) in evidence.operators().filter(|(node, _)| node.counts.dry > 0) {
        let rows = counted(node.counts.dry, "row");
        match (insight, watermark) {
            _ if let Some(groups) = node.metric("groups_awaiting_reading").filter(|&groups| groups > 0) => {
                return Some(awaiting_reading(groups, watermark));
            }
            (Some(Insight::Window(window)), Some(mark))
                if window.is_in_event_time && closes(evidence, window).is_some() =>
            {
                let end = evidence.time(window.due?);
                return Some(behind(evidence, mark, &format!("The window has taken {rows}, and closes at {end}")));
            }
            (Some(Insight::Window(window)), _) => return Some(open_window(evidence, window, &rows)),
            (None, _) if node.kind == "emit" => return not_emitted(evidence, node),
            (None, _) if node.kind == "alert" => {
                let raised = node.metric("raised_alerts").unwrap_or(0);
                let raised = counted(raised, "alert");
                let alert = evidence.select.as_ref()?.alert.as_ref()?;
                let message = format!(
                    "No device changed its state in {}, with {raised} raised.",
                    words::last_rows(node.counts.dry)
                );
                let remedy = format!("A row is sent only at a change. Check `{alert}` against the data.");
                return Some(Finding::new(Cause::Waiting, message, remedy));
            }
            (None, _)
                if node.counts.exceptions == 0
                    && !matches!(node.kind.as_str(), "join" | "filter" | "having" | "union") =>
            {
                let message = format!("The {} has taken {rows} since it last gave one.", words::step(node));
                let remedy =
                    "It gives a row only when what the query asks for has happened; check that against the data.";
                return Some(Finding::new(Cause::Waiting, message, remedy));
            }
            _ => {}
        }
    }
    let mark = watermark.filter(|mark| mark.held_rows > 0)?;
    Some(behind(
        evidence,
        mark,
        &format!("The rule holds {} to put them in order", counted(mark.held_rows as u64, "row")),
    ))
}

/// Whether a filter or a join has only dropped the latest rows, while earlier ones wait in a window or an alert.
pub fn has_rows_past_the_drops(evidence: &Evidence<'_>, findings: &[Finding]) -> bool {
    let mut stops = findings.iter().filter(|finding| finding.stops_rows);
    stops.all(|finding| matches!(finding.cause, Cause::Filter | Cause::JoinMisses))
        && match evidence.all_operators().filter(|(node, _)| node.counts.dry > 0).last() {
            Some((node, Some(Insight::Window(window)))) => node.counts.dry > window.rejected.streak,
            Some((node, _)) => node.kind == "alert" || node.kind == "emit",
            None => false,
        }
}

/// In event time the reading that `FILL LINEAR` waits for may have come, and be held behind the watermark.
fn awaiting_reading(groups: u64, watermark: Option<&WatermarkInsight>) -> Finding {
    let mut message = format!("The windows of {} have ended, and wait for a reading.", counted(groups, "group"));
    let mut remedy =
        "FILL LINEAR sends a window once each of its aggregates has a reading at or after its end.".to_owned();
    if let Some(mark) = watermark.filter(|mark| mark.held_rows > 0) {
        message += &format!(" The rule holds {} until a later one comes.", counted(mark.held_rows as u64, "row"));
        remedy += " If the rows come in order, set the rule option `lateTolerance` to 0.";
    }
    Finding::new(Cause::WindowOpen, message, remedy)
}

fn not_emitted(evidence: &Evidence<'_>, node: &Node) -> Option<Finding> {
    let emit = evidence.select.as_ref()?.emit.as_ref()?;
    let throttled = match node.metric("throttled_rows").unwrap_or(0) {
        0 => String::new(),
        rows => format!(" It holds {} until AT MOST EVERY allows more.", counted(rows, "row")),
    };
    let message = format!("EMIT has sent none of {}.{throttled}", words::last_rows(node.counts.dry));
    Some(Finding::new(
        Cause::Waiting,
        message,
        format!("It sends only what `{emit}` asks for. Check that against the data."),
    ))
}

/// When time closes the window. The timers of other kinds only tidy up.
fn closes(evidence: &Evidence<'_>, window: &WindowInsight) -> Option<Timestamp> {
    let kind = evidence.window().map(|window| &window.kind);
    window.due.filter(|&due| due > 0 && !matches!(kind, Some(WindowKind::Count { .. } | WindowKind::State { .. })))
}

fn open_window(evidence: &Evidence<'_>, window: &WindowInsight, rows: &str) -> Finding {
    let written = evidence.window();
    let each = if written.is_some_and(|it| !it.partition_by.is_empty()) { " in one partition" } else { "" };
    let until = match (written.map(|it| (&it.kind, &it.when)), closes(evidence, window)) {
        (Some((WindowKind::Count { size, .. }, _)), _) => format!("needs {}{each}", counted(*size, "row")),
        (Some((WindowKind::State { open, close: Some(close) }, _)), _) => {
            format!("waits for `{open}` and then `{close}`")
        }
        (Some((WindowKind::State { open, .. }, _) | (_, Some(open))), _) => format!("waits for `{open}`"),
        (_, Some(due)) if !window.is_in_event_time => format!("closes in {}", words::span(due - evidence.now)),
        _ => "waits for later rows".to_owned(),
    };
    let message = format!("The window has taken {rows} since it last gave a result, and {until}.");
    Finding::new(Cause::WindowOpen, message, "Wait, or try the query with a shorter window.")
}

fn behind(evidence: &Evidence<'_>, watermark: &WatermarkInsight, what: &str) -> Finding {
    let slowest = watermark.streams.iter().min_by_key(|(_, highest)| *highest);
    let mark = watermark.mark.map_or_else(|| "has not started".to_owned(), |it| format!("is at {}", evidence.time(it)));
    let reason = match slowest {
        Some((stream, Some(time))) => format!(": the latest time in `{stream}` is {}", evidence.time(*time)),
        Some((stream, None)) => format!(": `{stream}` has sent no row"),
        None => String::new(),
    };
    let remedy = match slowest {
        Some((_, Some(time))) if SECONDS_AS_MILLIS.contains(time) => {
            "The timestamps look like seconds, and are read as milliseconds; give the stream TIMESTAMP_UNIT=\"s\"."
        }
        Some((_, Some(time))) if *time > evidence.now => {
            "The rows are ahead of the gateway's clock, which the watermark never passes. Wait, or set the clock that is wrong."
        }
        _ => "Only rows with later times move it. For it to move on in silence, set the rule option `idleTimeout`.",
    };
    let of_key = watermark.key.as_ref().map_or_else(String::new, |key| format!(" of {}", words::value(key)));
    Finding::new(Cause::Watermark, format!("{what}, but the watermark{of_key} {mark}{reason}."), remedy)
}
