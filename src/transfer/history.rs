//! Exports history as a file: a stream's rows, a rule's results, or the answer to a query.
//!
//! Invariant: the query is run once before any of the file is sent. So its columns and warnings are known by then, and
//! a query that fails is refused instead of broken off.

use brooklet_connector::file::{TableFormat, TableWriter};
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{RowError, ShapeMemo, Text};
use brooklet_engine::past::{HistoryQuery, HistoryRequest, Period, Update, describe_failure};
use brooklet_engine::{Engine, EngineError, Planner, Result, blocking};
use brooklet_plan::RelationKind;
use brooklet_sql::{self as sql, Parsed, Statement};
use indexmap::IndexSet;
use serde_json::Map;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::MAX_COLUMNS;

/// The arrival and the topic of a row, which come first in a CSV file.
const ADDED_COLUMNS: [&str; 2] = ["_time", "_topic"];

/// What an export of history is of.
pub enum Subject {
    /// A stream or a view.
    Stream(String),
    /// The results of a rule.
    Results(String),
    /// The text of a `SELECT`.
    Query(String),
}

/// History, ready to be written out.
pub struct HistoryExport {
    /// It may be a little more than the file gets.
    pub row_count: usize,
    pub warnings: Vec<String>,
    query: HistoryQuery,
    format: TableFormat,
    columns: Vec<Text>,
    cancel: CancellationToken,
    _cancel_on_drop: DropGuard,
}

impl Subject {
    /// `None` for a table, whose rows are not history.
    pub fn named(engine: &Engine, name: &str) -> Option<Self> {
        match sql::results_rule(name) {
            Some(rule) => Some(Self::Results(rule.to_owned())),
            None => engine
                .catalog()
                .relation(name)
                .filter(|it| it.kind == RelationKind::Stream)
                .map(|_| Self::Stream(name.to_owned())),
        }
    }

    fn request(&self, planner: &Planner, period: Period) -> Result<HistoryRequest> {
        const ARRIVAL: &str = "cast(event_time(), 'datetime') AS _time";
        let catalog = planner.catalog();
        let mut options = Map::new();
        // Each name is one that the catalog has, so it can stand in the text as it is.
        let text = match self {
            Self::Query(text) => text.clone(),
            Self::Results(rule) => catalog.rule(rule).map(|_| format!("SELECT {ARRIVAL}, * FROM results('{rule}')"))?,
            Self::Stream(name) => {
                let relation = catalog.declared(name, None)?.declaration.relation;
                let has_topics = planner.topic_space(&relation.options.source_type).is_some();
                let added = match relation.view {
                    Some(_) => String::new(),
                    None if has_topics => format!("{ARRIVAL}, meta(topic) AS _topic, "),
                    None => format!("{ARRIVAL}, "),
                };
                options.extend(relation.view.is_none().then(|| ("isEventTime".to_owned(), false.into())));
                format!("SELECT {added}* FROM table(`{name}`)")
            }
        };
        let statements = sql::parse(&text, &planner.settings().limits).map_err(EngineError::statement)?;
        let request = match &statements[..] {
            [Parsed { statement: Statement::Select(select), .. }] => {
                HistoryRequest::of(planner, select, &text, period)?
            }
            _ => None,
        };
        let refusal = "only history is exported this way: give one SELECT from table(STREAM) or results('RULE')";
        request.ok_or_else(|| EngineError::statement(refusal))?.with_options(options)
    }
}

pub async fn export_history(
    engine: &Engine,
    subject: &Subject,
    period: Period,
    format: TableFormat,
) -> Result<HistoryExport> {
    let planner = engine.planner().clone();
    let request = subject.request(&planner, period)?;
    let cancel = engine.drained().child_token();
    let cancel_on_drop = cancel.clone().drop_guard();
    let cancelled = cancel.clone();
    let (query, survey) = blocking(move || {
        // In this order, so that the survey sees every row that the file will get.
        let query = request.clone().plan(&planner)?;
        let survey = Survey::of(request.plan(&planner)?, &planner, format, &cancelled)?;
        Ok::<_, EngineError>((query, survey))
    })
    .await?;
    let Survey { row_count, columns, warnings } = survey;
    let mut columns: Vec<Text> = columns.into_iter().collect();
    columns.compact_sort_by_key(|name| !ADDED_COLUMNS.contains(&name.as_str()));
    Ok(HistoryExport { row_count, warnings, query, format, columns, cancel, _cancel_on_drop: cancel_on_drop })
}

/// What a run of the query has shown.
struct Survey {
    row_count: usize,
    columns: IndexSet<Text>,
    warnings: Vec<String>,
}

impl Survey {
    fn of(mut query: HistoryQuery, planner: &Planner, format: TableFormat, cancel: &CancellationToken) -> Result<Self> {
        let columns = query.columns.take().into_iter().flatten().collect();
        let mut survey = Self { row_count: 0, columns, warnings: std::mem::take(&mut query.warnings) };
        let mut seen = ShapeMemo::default();
        query.run(cancel, &mut |update| {
            match update {
                Update::Rows(batch) => {
                    survey.row_count += batch.row_count();
                    survey.warnings.extend(batch.faults().iter().map(|it| describe_failure(it, planner.secrets())));
                    for event in batch.events().filter(|_| format == TableFormat::Csv) {
                        let names = &mut survey.columns;
                        seen.get(event.row.shape, |shape| {
                            names.extend(shape.columns().iter().map(|it| it.name.clone()))
                        });
                    }
                }
                Update::Warning(warning) => survey.warnings.push(warning),
                Update::Progress(_) => {}
            }
            if survey.columns.len() > MAX_COLUMNS {
                let reason = format!("the rows have more than {MAX_COLUMNS} different columns; export them as JSON");
                return Err(EngineError::statement(reason));
            }
            Ok(())
        })?;
        Ok(survey)
    }
}

impl HistoryExport {
    /// Blocking. Hands over the file a piece at a time, for as long as `send` takes them.
    pub fn write(self, send: &mut dyn FnMut(Vec<u8>) -> Result<(), RowError>) -> Result<(), RowError> {
        let mut out = Vec::new();
        let mut writer = TableWriter::start(self.format, self.columns, &mut out);
        let written = self.query.run(&self.cancel, &mut |update| {
            if let Update::Rows(batch) = &update {
                batch.events().try_for_each(|event| writer.write(event.row, &mut out))?;
            }
            // An empty piece still shows whether the reader has gone.
            Ok(send(std::mem::take(&mut out))?)
        });
        written.map_err(RowError::new)?;
        writer.finish(&mut out);
        send(out)
    }
}
