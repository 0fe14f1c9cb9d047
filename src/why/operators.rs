//! The steps at which rows fail, are filtered out, or come too late.

use brooklet_core::data::{counted, nearest};
use brooklet_engine::Node;
use brooklet_plan::operator::insight::Insight;
use brooklet_sql::Expr;

use super::evidence::{Evidence, StepCounts};
use super::finding::{Cause, Finding};
use super::{columns, joins, words};

const LOOSEN: &str = "Loosen the condition, unless no such row was to be expected yet.";

pub fn check(evidence: &Evidence<'_>) -> Vec<Finding> {
    let select = evidence.select.as_deref();
    let mut findings = Vec::new();
    let mut has_no_matches = false;
    for (node, insight) in evidence.operators() {
        findings.extend(failures(evidence, node));
        findings.extend(late_rows(evidence, node, insight));
        let own = StepCounts::from(&node.counts);
        let (clause, condition, passage) = match (node.kind.as_str(), insight) {
            ("join", insight) => {
                let finding = joins::check(evidence, node, insight);
                has_no_matches |= finding.as_ref().is_some_and(|finding| finding.stops_rows);
                findings.extend(finding);
                continue;
            }
            (_, Some(Insight::Window(window))) => ("WHERE", evidence.condition(), window.rejected.into()),
            ("filter" | "aggregate", _) => ("WHERE", evidence.condition(), own),
            ("windowFilter", _) => ("FILTER", evidence.window().and_then(|it| it.filter.as_ref()), own),
            ("having", _) => ("HAVING", select.and_then(|it| it.having.as_ref()), own),
            _ => continue,
        };
        // Before a window, a row without a match is dropped along with those that fail `WHERE`.
        let is_to_blame = !has_no_matches && node.counts.exceptions < node.counts.records_in;
        if is_to_blame && evidence.is_blocked(passage) {
            findings.extend(match select {
                Some(_) => condition.map(|condition| filter(evidence, clause, condition, passage)),
                None => Some(graph_filter(evidence, node, passage)),
            });
        }
    }
    findings
}

/// Of an operator or a sink.
pub fn failures(evidence: &Evidence<'_>, node: &Node) -> Option<Finding> {
    let counts = &node.counts;
    let (error, _) = counts.last_exception.as_ref().filter(|(_, time)| evidence.is_news(*time))?;
    let failed = counts.exceptions;
    let all = counted(counts.records_in.max(counts.exceptions), "row");
    let message = format!("{failed} of {all} failed at the {}. The last: {error}", words::step(node));
    let remedy = format!("Mend the rule or the data. `brooklet errors {}` shows the rows.", evidence.id());
    let fails_all = counts.exceptions >= counts.records_in && counts.records_out == 0;
    Some(Finding::new(Cause::RowsFail, message, remedy).stopping(fails_all))
}

fn verdict(passage: StepCounts) -> String {
    match passage {
        StepCounts { rows, passed: 0, .. } => format!("has passed 0 of {}", counted(rows, "row")),
        StepCounts { dry, passed, .. } => format!("has dropped {}, after passing {passed}", words::last_rows(dry)),
    }
}

fn graph_filter(evidence: &Evidence<'_>, node: &Node, passage: StepCounts) -> Finding {
    let seen = columns::seen(evidence, evidence.mentions.iter());
    let message = format!("The filter at `op_{}` {}.{seen}", node.name, verdict(passage));
    Finding::new(Cause::Filter, message, LOOSEN).stopping(evidence.is_one_line())
}

fn filter(evidence: &Evidence<'_>, clause: &str, condition: &Expr, passage: StepCounts) -> Finding {
    let verdict = verdict(passage);
    let seen = columns::seen(evidence, columns::mentions_in(evidence, &condition.span));
    let remedy =
        match columns::mentions_in(evidence, &condition.span).find(|it| columns::absence(evidence, it).is_some()) {
            Some(absent) => {
                format!("Mend `{}` first: a comparison with an absent column never holds.", columns::name(absent))
            }
            None => (condition.conjuncts().into_iter().find_map(|term| near_literal(evidence, term)))
                .unwrap_or_else(|| LOOSEN.to_owned()),
        };
    Finding::new(Cause::Filter, format!("`{clause} {condition}` {verdict}.{seen}"), remedy)
        .stopping(evidence.is_one_line())
}

/// For `column = 'text'`, a value of the column that differs from the text by a slip.
fn near_literal(evidence: &Evidence<'_>, term: &Expr) -> Option<String> {
    let sought = term.as_equality()?.into_iter().find_map(Expr::as_literal)?.as_str()?;
    let values = columns::values(evidence, columns::mentions_in(evidence, &term.span).next()?);
    let texts = || values.iter().filter_map(|value| value.as_str());
    let near = nearest(sought, texts()).filter(|_| texts().all(|text| text != sought))?;
    Some(format!("Did you mean {near:?}, and not {sought:?}?"))
}

fn late_rows(evidence: &Evidence<'_>, node: &Node, insight: Option<&Insight>) -> Option<Finding> {
    let late = node.metric("late_records_total").or(node.metric("late_events")).filter(|&late| late > 0)?;
    let last = if let Some(Insight::Watermark(watermark)) = insight { watermark.last_late } else { None };
    let all = counted(node.counts.records_in.max(late), "row");
    let fate = if last.is_some() { "set aside" } else { "dropped" };
    let mut message = format!("{late} of {all} came too late for the {}, and were {fate}.", words::step(node));
    if let Some(last) = last {
        evidence.is_news(last.arrival).then_some(())?;
        let time = evidence.time(last.time);
        let behind = words::span(last.mark - last.time);
        message += &format!(" The last had the time {time}, which was {behind} behind the watermark.");
    }
    let remedy = "Raise the rule's `lateTolerance`, or set the clock of the sender that is behind. \
                  A WATERMARK_KEY on the stream gives each sender its own time.";
    let stops_rows = last.is_some() && late >= node.counts.dry && evidence.is_blocked(&node.counts);
    Some(Finding::new(Cause::LateRows, message, remedy).stopping(stops_rows))
}
