//! The watermark step of a rule that goes by the times in its rows.

use std::time::Duration;

use super::call::CENTURY;
use crate::builder::{Builder, KeptRows, Port, State, Step};
use crate::grouped::StreamPort;
use crate::operator::watermark::{EventTime, Order, TimedStream, Watermark};
use crate::{PlanError, TimestampPath};

pub(super) fn add(
    builder: &mut Builder<'_>,
    streams: &[StreamPort],
    order: Order,
    from: Port,
) -> Result<Port, PlanError> {
    let timed = |stream: &StreamPort| {
        let name = &stream.relation.name;
        let path = TimestampPath::of(&stream.relation).ok_or_else(|| {
            PlanError::new(format!(
                "the rule has isEventTime, but {name} has no event time; add TIMESTAMP=\"column\" to the stream"
            ))
        })?;
        let reader = stream.relation.time_reader(&builder.environment().zone)?;
        Ok(TimedStream::new(name.clone(), path.written().clone(), path.expr(stream.part), reader))
    };
    let streams = streams.iter().map(timed).collect::<Result<Vec<_>, PlanError>>()?;

    let options = builder.options();
    let millis = |duration: Duration| duration.as_millis().min(CENTURY as u128) as i64;
    let settings = EventTime {
        late_tolerance: millis(options.late_tolerance),
        max_future: Some(millis(options.max_future)),
        idle_timeout: options.idle_timeout.map(millis).filter(|&timeout| timeout > 0),
        order,
        follows_clock: !options.is_recording,
    };
    let sorting = if order == Order::Sorted { "sorts rows" } else { "does not sort rows" };
    let info = format!("lateTolerance {} ms, {sorting}", settings.late_tolerance);
    let state = State { key: builder.keys().watermark(), rows: KeptRows::Any };
    let environment = builder.environment().clone();
    let watermark = builder.keeping_time(move || Watermark::new(streams.clone(), settings, environment.clone()));
    Ok(builder.add(Step::boxed("watermark", ("Watermark", info), watermark).keeping([state]), &[from]))
}
