//! One query over recorded rows.
//!
//! Invariant: the results depend on the rows alone, not on how fast they are read. Every row arrives at
//! the instant of the start, so only the times within the rows move a window on.

mod catalog;
mod survey;
#[cfg(test)]
mod tests;
mod topics;
mod whole_series;

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Entry, Envelope, Row, RowError, Text, Timestamp, did_you_mean};
use brooklet_core::diagnostic::{Diagnostic, Kind};
use brooklet_expr::Scripts;
use brooklet_plan::{self as plan, Plan, PlanOptions, Query, Relation, RelationKind, TimestampPath};
use brooklet_sql::{self as sql, AlertKind, Calendar, Parsed, Select, Statement, WindowKind};

use self::catalog::Files;
use self::survey::Survey;
use self::topics::{PAYLOAD, Topics};
use brooklet_connectors::file::Recording;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Request<'a> {
    pub sql: &'a str,
    /// For the name after `FROM`.
    pub recording: Recording,
    /// Further streams, for joins by time.
    pub streams: Vec<(Text, Recording)>,
    pub tables: Vec<(Text, Vec<Row>)>,
    /// The column of each stream that has the rows' times, and the pattern that they are written in.
    pub time: Option<(Text, Option<Text>)>,
    /// The column for each value of which time passes by itself.
    pub watermark_key: Option<Text>,
    pub scripts: Scripts,
    pub options: PlanOptions,
}

pub struct Replay {
    work: Work,
    streams: Vec<Stream>,
    survey: Survey,
    now: Timestamp,
    /// Set where the query goes by time, and the rows have none.
    lacks_time: bool,
    /// Those that are known beforehand.
    pub columns: Vec<String>,
    pub warnings: Vec<String>,
}

enum Work {
    /// Gives what a rule would.
    Rule(Box<Plan>),
    /// Gives what a query over a table would.
    Whole(Box<Query>),
}

struct Stream {
    name: Text,
    recording: Recording,
    topics: Topics,
    /// More than one where it is joined with itself.
    inputs: Vec<usize>,
    has_ended: bool,
}

impl Stream {
    fn next_batch(&mut self, now: Timestamp) -> Result<Option<Batch>, Failure> {
        Ok(self.recording.next_batch(now)?.map(|batch| self.topics.apply(batch)))
    }
}

impl Replay {
    pub fn plan(request: Request<'_>) -> Result<Self, Failure> {
        let Request { sql, recording, mut streams, tables, time, watermark_key, scripts, mut options } = request;
        let mut statements = sql::parse(sql, &options.limits)?;
        if let [Parsed { statement: Statement::Select(select), .. }] = &mut statements[..] {
            whole_series::prepare(select, time.is_some(), &mut options).map_err(|error| error.located(sql))?;
        }
        let [Parsed { statement: Statement::Select(select), .. }] = &statements[..] else {
            return Err(Diagnostic::new("the query must be exactly one SELECT")
                .with_help("the names in it need no CREATE")
                .into());
        };
        let first = select.outside_sources()[0].source;
        let queries = select.with_inner_queries();
        streams.insert(0, (first.name.text.clone(), recording));
        check_names(select, streams.iter().map(|it| &it.0).chain(tables.iter().map(|it| &it.0)).collect())?;
        // A rule cannot group without a window, so nothing else can be meant.
        let has_window = queries.iter().any(|query| query.window.is_some());
        let is_whole = !has_window && queries.iter().any(|query| query.from.is_bounded || !query.group_by.is_empty());
        if is_whole && (time.is_some() || streams.len() > 1) {
            return Err(Diagnostic::new("a query over the whole file takes no `--time` or `--stream`")
                .with_help("give it a window")
                .into());
        }

        let mut files = Files { scripts, ..Files::default() };
        for (name, _) in &streams {
            let mut relation =
                Relation::implied(name, if is_whole { RelationKind::LookupTable } else { RelationKind::Stream });
            if let Some((column, pattern)) = time.clone() {
                relation.options.timestamp = Some(column);
                relation.options.timestamp_format = pattern;
                relation.options.watermark_key = watermark_key.clone();
            }
            files.relations.push(Arc::new(relation));
        }
        for (name, rows) in tables {
            files.relations.push(Arc::new(Relation::implied(&name, RelationKind::LookupTable)));
            files.tables.insert(name, rows.into());
        }
        let has_option =
            |name| queries.iter().flat_map(|it| &it.with).any(|it| it.name.text.eq_ignore_ascii_case(name));
        let has_own_time = has_option("TIMESTAMP");
        let options = PlanOptions {
            // Among several queries, the time that one of them names is not that of those before it.
            is_event_time: time.is_some() || (has_own_time && queries.len() == 1),
            // The clock says nothing of rows that were recorded at another time.
            is_recording: true,
            max_future: Duration::from_millis(sql::MAX_WINDOW),
            idle_timeout: Some(Duration::ZERO),
            ..options
        };
        let located = |error: plan::PlanError| error.located(sql);
        let mut work = match is_whole {
            true => Work::Whole(Box::new(plan::plan_query(select, &files, &options).map_err(located)?)),
            false => Work::Rule(Box::new(plan::plan_select(select, &files, &options).map_err(located)?)),
        };

        let has_unit = has_option("TIMEUNIT");
        let may_be_misread = options.timestamp_unit.is_none() && !has_unit;
        let mentions = match &work {
            Work::Rule(plan) => &plan.mentions,
            Work::Whole(query) => &query.mentions,
        };
        let mut survey = Survey::new(mentions, options.started);
        // A query that names that column is written for the recorder's own rows.
        let opens_payloads = mentions.iter().all(|mention| mention.column != PAYLOAD);
        let topics = Topics { opens_payloads, limits: options.limits };
        files.tables.iter().for_each(|(name, rows)| survey.note(name, rows.iter().map(Row::view)));
        let stream = |(name, recording): (Text, Recording)| {
            let Work::Rule(plan) = &work else {
                return Stream { name, recording, topics, inputs: Vec::new(), has_ended: false };
            };
            let inputs: Vec<_> = (0..plan.inputs.len()).filter(|&at| plan.inputs[at].relation.name == name).collect();
            let path = inputs.first().and_then(|&at| TimestampPath::of(&plan.inputs[at].relation));
            if let Some(column) = path.as_ref().and_then(TimestampPath::plain_column) {
                survey.expect_time(&name, column, may_be_misread);
            }
            Stream { name, recording, topics, inputs, has_ended: false }
        };
        let streams = streams.into_iter().map(stream).collect();
        let mut columns = Vec::new();
        let mut warnings = Vec::new();
        if let Work::Rule(plan) = &mut work {
            columns.extend(plan.output_columns.iter().flatten().map(Text::to_string));
            // A recording is never idle, and there is no such option here.
            let relevant = plan.warnings.iter().filter(|warning| warning.kind != Kind::NeedsIdleTimeout);
            warnings.extend(relevant.map(ToString::to_string));
            let aggregates = plan.pipeline.stages().any(|stage| stage.kind == "aggregate");
            if !has_window && (aggregates || select.limit.is_some() || !select.order_by.is_empty()) {
                let name = &first.name.text;
                warnings.push(format!(
                    "as in a rule, aggregates, ORDER BY and LIMIT see one row at a time; \
                     for the whole file, write FROM table({name})"
                ));
            }
        }
        let lacks_time = !options.is_event_time && !has_own_time && queries.iter().any(|query| goes_by_time(query));
        Ok(Self { work, streams, survey, now: options.started, lacks_time, columns, warnings })
    }

    /// Hands over the results and the failed rows as they come. Returns the warnings that only the rows could show.
    pub fn run(mut self, emit: &mut dyn FnMut(&Batch) -> Result<(), Failure>) -> Result<Vec<String>, Failure> {
        let now = self.now;
        let mut out = Batch::default();
        let plan = match self.work {
            Work::Rule(ref mut plan) => plan,
            Work::Whole(query) => {
                run_whole(*query, &mut self.streams[0], &mut self.survey, now, emit)?;
                return Ok([self.streams[0].recording.warnings(), self.survey.warnings()].concat());
            }
        };
        let pipeline = &mut plan.pipeline;
        let mut turn = 0;
        loop {
            // The stream that is behind in time is read first, so that a join holds little.
            let count = self.streams.len();
            let open = (turn..turn + count).map(|at| at % count).filter(|&at| !self.streams[at].has_ended);
            let reached = |&at: &usize| self.streams[at].inputs.first().and_then(|&input| pipeline.reached(input));
            let Some(next) = open.min_by_key(reached) else { break };
            let stream = &mut self.streams[next];
            turn = next + 1;
            let Some(batch) = stream.next_batch(now)? else {
                stream.has_ended = true;
                continue;
            };
            self.survey.note(&stream.name, batch.events().map(|event| event.row));
            out.clear();
            let pushed = stream.inputs.iter().try_for_each(|&input| pipeline.push(input, &batch, now, &mut out));
            emit(&out)?;
            pushed?;
        }
        out.clear();
        let flushed = pipeline.on_end(now, &mut out).and_then(|()| pipeline.flush(now, &mut out));
        emit(&out)?;
        flushed?;

        let mut warnings: Vec<_> = self.streams.iter().flat_map(|stream| stream.recording.warnings()).collect();
        warnings.extend(self.survey.warnings());
        let metrics_snapshot = pipeline.stages().flat_map(|stage| stage.metrics_snapshot);
        let late: u64 = metrics_snapshot.filter(|(name, _)| name.starts_with("late_")).map(|(_, rows)| rows).sum();
        if late > 0 {
            warnings.push(format!(
                "{late} of the rows came too late to count; sort them by time, or give `--late`, such as 1h"
            ));
        }
        if self.lacks_time {
            let column = self.survey.likely_time(&self.streams[0].name).unwrap_or("COLUMN");
            warnings.push(format!(
                "all rows were taken to come at one instant; to go by their own times, give `--time {column}`"
            ));
        }
        Ok(warnings)
    }
}

fn run_whole(
    mut query: Query,
    stream: &mut Stream,
    survey: &mut Survey,
    now: Timestamp,
    emit: &mut dyn FnMut(&Batch) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let never_waits = |_| Err(RowError::new("a file cannot be waited for"));
    while let Some(batch) = stream.next_batch(now)? {
        survey.note(&stream.name, batch.events().map(|event| event.row));
        let mut rows = Batch::default();
        let mut faults = Batch::default();
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => rows.push(event),
                other => faults.push_entry(other),
            }
        }
        emit(&faults)?;
        if !query.push(&rows, now, never_waits)? {
            break;
        }
    }
    emit(&Batch::of_rows(&query.finish(now, never_waits)?, Envelope::at(now)))
}

/// `given` are the names that have files. Each must be used, and no other.
fn check_names(select: &Select, given: Vec<&Text>) -> Result<(), Diagnostic> {
    let used: Vec<_> = select.outside_sources().iter().map(|read| &read.source.name.text).collect();
    if let Some((_, name)) = given.iter().enumerate().find(|(at, name)| given[..*at].contains(name)) {
        return Err(Diagnostic::new(format!("`{name}` is given two files")).with_help("the name after FROM reads FILE"));
    }
    if let Some(name) = used.iter().find(|name| !given.contains(name)) {
        let hint = did_you_mean(name, given.iter().map(|it| it.as_str()));
        return Err(Diagnostic::new(format!("`{name}` has no file"))
            .with_help(format!("give `--table {name}=FILE`, or `--stream {name}=FILE`{hint}")));
    }
    given
        .iter()
        .find(|name| !used.contains(name))
        .map_or(Ok(()), |name| Err(Diagnostic::new(format!("the query does not join `{name}`"))))
}

fn goes_by_time(select: &Select) -> bool {
    let is_timed = |window: &sql::Window| {
        !matches!(
            window.kind,
            WindowKind::Count { .. } | WindowKind::State { .. } | WindowKind::Calendar(Calendar::Recording)
        )
    };
    let waits = |alert: &sql::Alert| match alert.kind {
        AlertKind::Threshold { clear_silence: Some(_), .. } => true,
        AlertKind::Threshold { raise_after, clear_after, .. } => raise_after.millis.or(clear_after.millis).is_some(),
        AlertKind::Silence { .. } => true,
    };
    select.window.as_ref().is_some_and(is_timed)
        || select.joins.iter().any(|join| join.within.is_some())
        || select.alert.as_deref().is_some_and(waits)
        || select.emit.as_ref().is_some_and(|emit| emit.at_least.or(emit.at_most).is_some())
}
