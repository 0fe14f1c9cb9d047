//! The steps at which an inner query's rows pass to its reader.

use brooklet_expr::Expr;
use brooklet_sql::{Select, WindowKind};

use super::{Demand, Feed};
use crate::RelationKind;
use crate::builder::{Builder, KeptRows, Port, State, Step};
use crate::hidden::Hidden;
use crate::logical::WindowValue;
use crate::operator::Operator;
use crate::operator::interval_join::{IDLE_TIMEOUT, millis};
use crate::operator::project::{Handover, ResultTime};
use crate::operator::union::{self, Align, Alignment, Concatenate, Interleave};
use crate::operator::watermark::Order;
use crate::part::Reads;
use crate::pieces::{InputConversion, RowPart};
use crate::scope::Source;
use crate::state_keys::StateKey;

/// How the select list of `select` is to hand its rows to a reader.
pub fn handover(select: &Select, demand: &Demand, hidden: &mut Hidden) -> Handover {
    let time = select.window.as_ref().map(|window| {
        // A row must fall into the same later window as the rows that it stands for, and these leave out their end.
        let is_end_excluded = matches!(
            window.kind,
            WindowKind::Tumbling { .. }
                | WindowKind::Hopping { .. }
                | WindowKind::Session { .. }
                | WindowKind::Calendar(_)
        );
        ResultTime { window_end: hidden.window_value(WindowValue::End), before_end: i64::from(is_end_excluded) }
    });
    Handover { keeps_watermarks: demand.order.is_some(), splits_results: demand.takes_single_rows, time }
}

/// Grafts the queries of `source` onto `builder`, adds what they read to `reads`, and gives the port of their rows.
pub fn add_feed(builder: &mut Builder<'_>, source: &Source, feed: Feed, reads: &mut Reads) -> Port {
    let Feed { branches, demand } = feed;
    let is_one_ordered_stream = matches!(&branches[..], [only] if only.is_row_by_row);
    let mut ports = Vec::new();
    for branch in branches {
        reads.append(branch.reads);
        ports.push(builder.graft(branch.wiring));
    }
    let carried = RowPart::all_of(source, InputConversion::Narrowed);
    ports.iter().for_each(|&port| builder.set_carried(port, carried.clone()));

    let is_stream = source.relation.kind == RelationKind::Stream;
    let explain = ("Union", format!("{} queries", ports.len()));
    match (demand.order.filter(|_| source.relation.is_in_event_time()), &ports[..]) {
        (Some(order), _) if !is_one_ordered_stream => {
            let key = builder.keys().alignment(source.part.0.into());
            let time_key = source.relation.options.watermark_key.clone().map(Expr::column);
            let settings = alignment(builder, ports.len(), order, &demand);
            add_align(builder, settings, key, time_key, &ports)
        }
        (_, [only]) if is_stream => *only,
        // A query over a table can then still read it a piece at a time.
        (_, [only]) if is_one_ordered_stream && builder.query == 0 => *only,
        _ if is_stream => builder.add_stateless(union::KIND, explain, Interleave, &ports),
        _ => builder.add_stateless(union::KIND, explain, Concatenate::default(), &ports),
    }
}

/// Merges streams that each have their watermark already, for a join in a window.
pub fn align_for_join(builder: &mut Builder<'_>, ports: &[Port], order: Order) -> Port {
    let settings = Alignment { marks_origins: true, ..alignment(builder, ports.len(), order, &Demand::default()) };
    let key = builder.keys().alignment_of_streams();
    let time_key = builder.time_key.clone();
    add_align(builder, settings, key, time_key, ports)
}

fn alignment(builder: &Builder<'_>, sides: usize, order: Order, demand: &Demand) -> Alignment {
    let of_join = demand.is_joined_by_time.then_some(IDLE_TIMEOUT);
    let idle_timeout =
        builder.options().idle_timeout.or(of_join).map(millis).filter(|&timeout| timeout > 0 && sides > 1);
    Alignment { sides, sorts: order != Order::Any, marks_origins: false, awaits_every_side: true, idle_timeout }
}

fn add_align(
    builder: &mut Builder<'_>,
    settings: Alignment,
    key: StateKey,
    time_key: Option<Expr>,
    from: &[Port],
) -> Port {
    let operator: Box<dyn Operator> = match time_key {
        None => Box::new(Align::new(settings)),
        Some(time_key) => {
            // A join needs a key's rows from all sides, while a union's devices are mostly on one.
            let settings = Alignment { awaits_every_side: settings.marks_origins, idle_timeout: None, ..settings };
            builder.following_time_of(time_key, move || Align::new(settings))
        }
    };
    let sorting = if settings.sorts { "sorts rows" } else { "does not sort rows" };
    let explain = ("Union", format!("{} in event time, {sorting}", settings.sides));
    let state = State { key, rows: KeptRows::Any };
    builder.add(Step::boxed(union::KIND, explain, operator).keeping([state]), from)
}
