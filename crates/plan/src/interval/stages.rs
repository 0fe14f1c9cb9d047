//! Builds the operators of a chain of joins by time.

use brooklet_core::data::Text;
use brooklet_expr::{Expr, TimeReader};
use brooklet_sql::JoinKind;
use compact_str::format_compact;

use super::bound::Time;
use super::{Reach, Timed};
use crate::builder::{Builder, KeptRows, Port, State, Step};
use crate::grouped::StreamPort;
use crate::joins::Join;
use crate::operator::arrival::Arrival;
use crate::operator::asof_join::{self, AsofJoin};
use crate::operator::interval_join::{
    self, Bounds, IDLE_TIMEOUT, Inlet, IntervalJoin, Retime, TimeColumn, Timing, WaitPolicy, millis,
};
use crate::operator::table_join::JoinCondition;
use crate::scope::Scope;
use crate::{PlanError, PlanOptions};

/// The hidden column that holds the event time of the rows of join `number`.
fn stamp_of(number: usize) -> Text {
    format_compact!("time of join {number}")
}

/// Joins each of `streams` after the first to those before it, and gives the one stream that results. In event
/// time, `sorts` says whether a later step needs its rows in order, with watermarks.
pub fn add(
    builder: &mut Builder<'_>,
    scope: &Scope,
    mut streams: Vec<StreamPort>,
    joins: Vec<Join>,
    sorts: bool,
) -> Result<StreamPort, PlanError> {
    let options = builder.options();
    let environment = builder.environment().clone();
    let count = joins.len();
    let wait_policy = WaitPolicy::new(options.late_tolerance, options.idle_timeout.or(Some(IDLE_TIMEOUT)));
    let wait_policy = WaitPolicy { follows_clock: !options.is_recording, ..wait_policy };
    let first = streams.remove(0);
    // How far apart any two times in a joined row can be.
    let mut port = first.port;
    let mut spread = 0;
    for (number, (join, right)) in joins.into_iter().zip(streams).enumerate() {
        let Join { kind, on: JoinCondition { left_keys, right_keys, residual }, timed, span, written, source } = join;
        let Some(Timed { times, reach, filters, is_in_plain_numbers }) = timed else { continue };
        let [left_time, right_time] = times;
        let [left_filter, right_filter] = filters;
        let info = format!("{written}, {}", describe(&left_time, &right_time, reach));
        if number == 0 {
            port = ready_for_join(builder, &first, &left_time);
        }
        let right_port = ready_for_join(builder, &right, &right_time);
        let lag = if left_time == Time::Inherited { 0 } else { spread };
        let mut left = inlet(left_time, left_keys, left_filter, is_in_plain_numbers, number, scope, options)?;
        if number > 0 {
            left.timing = Timing::Upstream { lag };
            left.time.iter_mut().for_each(|time| time.inherited = Some(Expr::hidden(stamp_of(number - 1))));
        }
        let inlets = [left, inlet(right_time, right_keys, right_filter, is_in_plain_numbers, number, scope, options)?];
        let stamp = (number + 1 < count || options.is_event_time).then(|| stamp_of(number));
        let from = [port, right_port];
        let keeps_meta = scope.reads_meta || options.send_meta_to_sink;
        let state = State { key: builder.keys().time_join(source), rows: KeptRows::Joinable { has_meta: keeps_meta } };
        port = match reach {
            Reach::Within(bounds) => {
                spread += bounds.lower.abs().max(bounds.upper.abs());
                let encoding = options.join_encoding;
                let design =
                    interval_join::Design { kind, bounds, inlets, residual, wait_policy, encoding, keeps_meta, stamp };
                let operator = IntervalJoin::new(design, environment.clone());
                builder.add(Step::new("join", ("IntervalJoin", info), operator).keeping([state]), &from)
            }
            Reach::Latest { .. } if residual.is_some() => {
                let remedy = "qualify each column, and test the pair in WHERE";
                let message =
                    format!("in an ASOF JOIN, only equalities and one inequality can read both sides; {remedy}");
                return Err(PlanError::at(&span, message));
            }
            Reach::Latest { gap } => {
                let keeps_unmatched = kind == JoinKind::LeftAsof;
                let waits = options.is_event_time;
                let design = asof_join::Design { keeps_unmatched, gap, waits, inlets, wait_policy, stamp };
                let operator = AsofJoin::new(design, environment.clone());
                builder.add(Step::new("join", ("AsofJoin", info), operator).keeping([state]), &from)
            }
        };
    }
    if options.is_event_time {
        let info = if sorts { "of the join, sorts rows" } else { "of the join, does not sort rows" };
        let retime = Retime::new(stamp_of(count - 1), sorts);
        let state = State::with_rows(builder.keys().watermark_of_joins(sorts));
        port = builder.add(Step::new("watermark", ("Watermark", info.to_owned()), retime).keeping([state]), &[port]);
    }
    Ok(StreamPort { port, has_event_time: options.is_event_time, ..first })
}

/// Adds the step that an inner query in event time needs before a join that goes by `time`.
fn ready_for_join(builder: &mut Builder<'_>, stream: &StreamPort, time: &Time) -> Port {
    if !stream.has_event_time {
        return stream.port;
    }
    let explain = ("Preprocessor", "takes the time of arrival".to_owned());
    builder.add_stateless("preprocessor", explain, Arrival::new(time.column_of_query()), &[stream.port])
}

fn inlet(
    time: Time,
    keys: Vec<Expr>,
    filter: Option<Expr>,
    is_in_plain_numbers: bool,
    number: usize,
    scope: &Scope,
    options: &PlanOptions,
) -> Result<Inlet, PlanError> {
    if let Some(column) = time.column_of_query() {
        let reader = TimeReader::in_zone(&options.zone).counting_millis();
        let time = TimeColumn {
            expr: Expr::hidden(column),
            reader,
            written: String::new(),
            max_future: None,
            inherited: None,
        };
        return Ok(Inlet { time: Some(time), timing: Timing::Upstream { lag: 0 }, keys, filter });
    }
    let unit = time.declared_unit(scope);
    let time = match time {
        Time::Arrival => return Ok(Inlet { time: None, timing: Timing::Arrival, keys, filter }),
        Time::Inherited => TimeColumn {
            expr: Expr::hidden(stamp_of(number - 1)),
            reader: TimeReader::in_zone(&options.zone).counting_millis(),
            written: String::new(),
            max_future: None,
            inherited: None,
        },
        Time::Read { part, expr, written } => {
            let reader = scope.sources[usize::from(part.0)].relation.time_reader(&options.zone)?;
            let reader = if is_in_plain_numbers { reader.counting_millis() } else { reader.counting_in(unit) };
            TimeColumn { expr, reader, written, max_future: Some(millis(options.max_future)), inherited: None }
        }
    };
    Ok(Inlet { time: Some(time), timing: Timing::Own, keys, filter })
}

fn describe(left: &Time, right: &Time, reach: Reach) -> String {
    let [left, right] = [left, right].map(|time| match time {
        Time::Arrival => "arrival",
        Time::Inherited => "the time of the earlier join",
        Time::Read { written, .. } => written,
    });
    match reach {
        Reach::Within(Bounds { lower, upper }) => format!("{right} less {left} is {lower} to {upper} ms"),
        Reach::Latest { gap } => format!("the latest {right} that is {gap} ms or more before {left}"),
    }
}
