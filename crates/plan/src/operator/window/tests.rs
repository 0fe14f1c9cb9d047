//! Random streams through each window, against a reference that keeps every row and looks back.

use brooklet_core::data::{Column, Envelope, Part, Row};
use brooklet_expr::aggregates::Aggregate;
use brooklet_expr::{Function, TimeReader};
use brooklet_sql::TimeUnit;
use fastrand::Rng;
use jiff::tz::TimeZone;

use super::*;
use crate::operator::aggregate::Edge;
use crate::operator::watermark::{EventTime, Order, TimedStream, Watermark};

/// Just before a second ends, where windows of odd lengths align anew.
const START: Timestamp = 1_717_999_200_990;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Grid { length: i64, hop: i64 },
    Sliding { length: i64, delay: i64, has_when: bool },
    Session { max: i64, timeout: i64 },
    Count { size: i64, every: i64 },
    State { has_close: bool },
}

#[derive(Clone, Copy, Debug)]
struct Query {
    kind: Kind,
    /// In event time only.
    tolerance: Option<i64>,
    partitioned: bool,
    aggregates: bool,
    keyed: bool,
    sorted: bool,
}

#[derive(Clone, Debug)]
struct Reading {
    serial: usize,
    arrival: Timestamp,
    time: Timestamp,
    /// The serial of the reading on whose arrival the window saw this one.
    released: usize,
    partition: i64,
    key: i64,
    value: Value,
    kept: bool,
    opens: bool,
    closes: bool,
}

/// A window's rows, each as the serial of its first row, its aggregates and its bounds.
type Emitted = Vec<Vec<Value>>;

fn period(millis: i64) -> Period {
    Period { millis, unit: TimeUnit::Millisecond }
}

fn readings(rng: &mut Rng) -> Vec<Reading> {
    let mut arrival = START;
    let reading = |serial| {
        arrival += if rng.u8(..12) == 0 { rng.i64(0..90) } else { rng.i64(0..4) };
        let value = match rng.u8(..10) {
            0 => Value::Null,
            1 => "offline".into(),
            _ => Value::Float(f64::from(rng.i8(..)) / 4.0),
        };
        let time = arrival - rng.i64(0..7);
        let partition = rng.i64(0..3);
        let key = rng.i64(0..3);
        let kept = rng.u8(..6) > 0;
        let opens = rng.u8(..3) == 0;
        let closes = rng.u8(..4) == 0;
        Reading { serial, arrival, time, released: serial, partition, key, value, kept, opens, closes }
    };
    (0..70).map(reading).collect()
}

fn operators(query: Query) -> Vec<Box<dyn Operator>> {
    let hidden = |name: &str| Column { name: name.into(), part: Part::HIDDEN };
    let aggregate = |(name, column)| {
        (Aggregate::new(Function::find(name).unwrap(), vec![Expr::column(column)]).unwrap(), hidden(name))
    };
    let calls = [("count", "serial"), ("sum", "value"), ("max", "number"), ("median", "value"), ("collect", "serial")];
    let calls = &calls[..if query.aggregates { 4 + usize::from(query.sorted) } else { 0 }];
    let grouping = Grouping {
        condition: Some(Expr::column("kept")),
        keys: query.keyed.then(|| Expr::column("key")).into_iter().collect(),
        aggregates: calls.iter().copied().map(aggregate).collect(),
        edges: vec![(Edge::Start, hidden("start")), (Edge::End, hidden("end"))],
        forgets_first: false,
        used_columns: None,
        keeps_empty: matches!(query.kind, Kind::Grid { .. }),
        unsorted: !query.sorted,
    };
    fn boxed(schedule: impl Schedule + 'static, grouping: Grouping, query: Query) -> Box<dyn Operator> {
        let domain = if query.tolerance.is_some() { TimeDomain::Event } else { TimeDomain::Processing };
        Box::new(Window::new(schedule, grouping, Arc::default(), domain, false))
    }
    let keys = query.partitioned.then(|| Expr::column("partition")).into_iter().collect();
    let window = match query.kind {
        Kind::Grid { length, hop } => {
            boxed(Grid::new(super::Cadence::Regular { length, hop: period(hop) }), grouping, query)
        }
        Kind::Sliding { length, delay, has_when } => {
            let frame = Sliding::new(length, delay, has_when.then(|| Expr::column("opens")));
            boxed(Keyed::new(frame, keys, None), grouping, query)
        }
        Kind::Session { max, timeout } => {
            boxed(Keyed::new(Session { max: period(max), timeout }, keys, None), grouping, query)
        }
        Kind::Count { size, every } => boxed(Keyed::new(Count { size, every }, keys, None), grouping, query),
        Kind::State { has_close } => {
            let frame = State { open: Expr::column("opens"), close: has_close.then(|| Expr::column("closes")) };
            boxed(Keyed::new(frame, keys, None), grouping, query)
        }
    };
    let watermark = query.tolerance.map(|late_tolerance| {
        let order = match query.kind {
            _ if query.sorted => Order::Sorted,
            Kind::Grid { hop, .. } if period(hop).has_fixed_ticks() => Order::Any,
            _ => Order::EarliestFirst,
        };
        let reader = TimeReader::in_zone(&TimeZone::UTC);
        let stream = TimedStream::new("demo".into(), "time".into(), Expr::column("time"), reader);
        let settings = EventTime { late_tolerance, max_future: None, idle_timeout: None, order, follows_clock: true };
        Box::new(Watermark::new(vec![stream], settings, Arc::default())) as Box<dyn Operator>
    });
    watermark.into_iter().chain([window]).collect()
}

fn row_of(reading: &Reading) -> Row {
    Row::from_pairs([
        ("serial", Value::Int(reading.serial as i64)),
        ("time", reading.time.into()),
        ("partition", reading.partition.into()),
        ("key", reading.key.into()),
        ("value", reading.value.clone()),
        ("number", reading.value.as_f64().into()),
        ("kept", reading.kept.into()),
        ("opens", reading.opens.into()),
        ("closes", reading.closes.into()),
    ])
}

/// With `disturb`, batches are cut, timers fire and the operators restart at random points.
fn run(query: Query, readings: &[Reading], until: Timestamp, mut disturb: Option<&mut Rng>) -> Vec<Emitted> {
    let mut chance = |one_in: u8| disturb.as_mut().is_some_and(|rng| rng.u8(..one_in) == 0);
    let mut chain = operators(query);
    let mut batch = Batch::default();
    let mut out = Batch::default();
    let tick = |chain: &mut [Box<dyn Operator>], now, out: &mut Batch| {
        let window = chain.last_mut().unwrap();
        window.on_deadline(now, out).unwrap();
        assert!(window.deadline().is_none_or(|due| due > now));
    };
    tick(&mut chain, START, &mut out);
    for (position, reading) in readings.iter().enumerate() {
        batch.begin_result();
        batch.push(EventRef { row: row_of(reading).view(), envelope: Envelope::at(reading.arrival) });
        let next = readings.get(position + 1).map(|next| next.arrival);
        if next.is_some() && !chance(3) {
            continue;
        }
        let passed = chain.iter_mut().fold(std::mem::take(&mut batch), |input, operator| {
            let mut output = Batch::default();
            operator.on_batch(0, &input, reading.arrival, &mut output).unwrap();
            output
        });
        passed.entries().for_each(|entry| out.push_entry(entry));
        if chance(2) {
            tick(&mut chain, next.unwrap_or(until), &mut out);
        }
        if chance(4) {
            let mut restarted = operators(query);
            for (old, new) in chain.iter().zip(&mut restarted) {
                let mut state = StateWriter::default();
                old.snapshot(&mut state);
                let mut from = StateReader::new(state.as_bytes());
                new.restore(&mut from).unwrap();
                assert!(from.is_finished());
                // The running count of bytes is within one timer's size a partition of a fresh one.
                assert!(old.state_bytes().abs_diff(new.state_bytes()) <= 3 * 64);
            }
            chain = restarted;
        }
    }
    tick(&mut chain, until, &mut out);
    results(&out)
}

fn results(out: &Batch) -> Vec<Emitted> {
    let mut results: Vec<Emitted> = Vec::new();
    for entry in out.entries() {
        if matches!(entry, Entry::EmptyResult | Entry::Row { starts_result: true, .. }) {
            results.push(Vec::new());
        }
        if let (Entry::Row { event, .. }, Some(result)) = (entry, results.last_mut()) {
            let columns = event.row.shape.columns().iter().zip(event.row.values);
            let shown = columns.filter(|(column, _)| column.name == "serial" || column.part == Part::HIDDEN);
            result.push(shown.map(|(_, value)| value.clone()).collect());
        }
    }
    results
}

/// The readings that are not late, in time order, and how far time has come at the end.
fn in_event_time(readings: &[Reading], tolerance: i64) -> (Vec<Reading>, Timestamp) {
    let mark_after = |serial: usize| readings[..=serial].iter().map(|reading| reading.time).max().unwrap() - tolerance;
    let release = |reading: &Reading| {
        let released = (reading.serial..readings.len()).find(|&serial| mark_after(serial) >= reading.time)?;
        Some(Reading { released, ..reading.clone() })
    };
    let mut released: Vec<_> =
        readings.iter().filter(|it| it.time >= mark_after(it.serial)).filter_map(release).collect();
    released.sort_by_key(|reading| reading.time);
    (released, mark_after(readings.len() - 1))
}

/// The bounds and rows of the windows of one partition that have closed by `until`.
fn windows<'a>(query: Query, all: &[&'a Reading], until: Timestamp) -> Vec<([Timestamp; 2], Vec<&'a Reading>)> {
    let between = |start, end| all.iter().copied().filter(move |reading| (start..end).contains(&reading.time));
    let first_tick = |millis: i64, time: Timestamp| time - time % 1000 % millis + millis;
    let mut windows = Vec::new();
    match query.kind {
        Kind::Grid { length, hop } => {
            let first = first_tick(hop, query.tolerance.map_or(START, |_| all[0].time));
            for end in (first..=until).step_by(hop as usize) {
                windows.push(([end - length, end], between(end - length, end).collect()));
            }
        }
        Kind::Sliding { length, delay, has_when } => {
            for trigger in all.iter().filter(|it| (it.opens || !has_when) && it.time + delay <= until) {
                let start = trigger.time - length;
                let end = trigger.time + delay;
                let rows = between(start, trigger.time + delay.max(1));
                windows.push(([start, end], rows.filter(|it| delay > 0 || it.released <= trigger.released).collect()));
            }
        }
        Kind::Session { max, timeout } => {
            for session in all.chunk_by(|earlier, later| later.time - earlier.time <= timeout) {
                let mut start = session[0].time;
                let mut rest = session;
                while !rest.is_empty() {
                    let cut = first_tick(max, rest[0].time) + max;
                    let rows = rest.split_off(..rest.partition_point(|it| it.time < cut)).unwrap();
                    let silent = rows[rows.len() - 1].time + timeout;
                    if cut <= until || silent < until {
                        windows.push(([start, cut.min(silent)], rows.to_vec()));
                    }
                    start = cut;
                }
            }
        }
        Kind::Count { size, every } => {
            for seen in (size as usize..=all.len()).filter(|seen| seen % every as usize == 0) {
                let rows = &all[seen - size as usize..seen];
                windows.push(([rows[0].time, all[seen - 1].time], rows.to_vec()));
            }
        }
        Kind::State { has_close } => {
            let mut from = 0;
            while let Some(open) = (from..all.len()).find(|&at| all[at].opens)
                && let Some(close) =
                    (open + 1..all.len()).find(|&at| if has_close { all[at].closes } else { all[at].opens })
            {
                from = close + usize::from(has_close);
                windows.push(([all[open].time, all[close].time], all[open..from].to_vec()));
            }
        }
    }
    windows
}

fn grouped(query: Query, bounds: [Timestamp; 2], mut rows: Vec<&Reading>) -> Option<Emitted> {
    rows.retain(|row| row.kept);
    if rows.is_empty() && (query.keyed || !matches!(query.kind, Kind::Grid { .. })) {
        return None;
    }
    let mut groups: Vec<Vec<&Reading>> =
        if query.aggregates && rows.is_empty() { vec![Vec::new()] } else { Vec::new() };
    for row in rows {
        match groups.iter_mut().find(|group| if query.keyed { group[0].key == row.key } else { query.aggregates }) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    let summary = |group: Vec<&Reading>| {
        let serials: Vec<Value> = group.iter().map(|row| Value::Int(row.serial as i64)).collect();
        let mut numbers: Vec<f64> = group.iter().filter_map(|row| row.value.as_f64()).collect();
        numbers.sort_by(f64::total_cmp);
        let median = numbers.get(numbers.len() / 2).map(|upper| (upper + numbers[(numbers.len() - 1) / 2]) / 2.0);
        let mut row: Vec<Value> = serials.first().cloned().into_iter().collect();
        if query.aggregates {
            let sum = numbers.iter().copied().reduce(|sum, number| sum + number);
            row.extend([Value::Int(group.len() as i64), sum.into(), numbers.last().copied().into(), median.into()]);
            row.extend(query.sorted.then(|| (!serials.is_empty()).then_some(serials).into()));
        }
        row.extend(bounds.map(Value::Int));
        row
    };
    Some(groups.into_iter().map(summary).collect())
}

fn check(kind: impl Fn(&mut Rng) -> Kind) {
    let mut compared = 0;
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let kind = kind(rng);
        let is_grid = matches!(kind, Kind::Grid { .. });
        let tolerance = (rng.bool() && !matches!(kind, Kind::Count { .. })).then(|| rng.i64(0..7));
        let aggregates = rng.u8(..4) > 0;
        let keyed = rng.bool();
        let sorted = !(is_grid && tolerance.is_some() && (aggregates || keyed) && rng.u8(..4) > 0);
        let query = Query { kind, tolerance, partitioned: !is_grid && rng.bool(), aggregates, keyed, sorted };
        let readings = readings(rng);
        let end = readings[readings.len() - 1].arrival + rng.i64(0..30);

        let mut got = run(query, &readings, end, None);
        assert_eq!(run(query, &readings, end, Some(rng)), got, "seed {seed}, disturbed: {query:?}");

        let (seen, until) = match tolerance {
            Some(tolerance) => in_event_time(&readings, tolerance),
            None => (readings.iter().map(|it| Reading { time: it.arrival, ..it.clone() }).collect(), end),
        };
        let mut want = Vec::new();
        for partition in 0..if query.partitioned { 3 } else { 1 } {
            let own: Vec<_> = seen.iter().filter(|it| !query.partitioned || it.partition == partition).collect();
            want.extend(
                windows(query, &own, until).into_iter().filter_map(|(bounds, rows)| grouped(query, bounds, rows)),
            );
        }
        if query.partitioned {
            got.sort();
            want.sort();
        }
        assert_eq!(got, want, "seed {seed}: {query:?}");
        compared += want.len();
    }
    assert!(compared > 1000, "only {compared} windows closed");
}

#[test]
fn tumbling_windows_match_the_reference() {
    check(|rng| {
        let length = rng.i64(1..26);
        Kind::Grid { length, hop: length }
    });
}

#[test]
fn hopping_windows_match_the_reference() {
    check(|rng| Kind::Grid { length: rng.i64(1..40), hop: rng.i64(2..12) });
}

#[test]
fn sliding_windows_match_the_reference() {
    check(|rng| Kind::Sliding { length: rng.i64(0..20), delay: rng.i64(-6..7).max(0), has_when: rng.bool() });
}

#[test]
fn session_windows_match_the_reference() {
    check(|rng| Kind::Session { max: rng.i64(2..30), timeout: rng.i64(1..10) });
}

#[test]
fn count_windows_match_the_reference() {
    check(|rng| {
        let size = rng.i64(1..9);
        Kind::Count { size, every: rng.i64(1..=size) }
    });
}

#[test]
fn state_windows_match_the_reference() {
    check(|rng| Kind::State { has_close: rng.bool() });
}
