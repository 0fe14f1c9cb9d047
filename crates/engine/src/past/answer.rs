//! Runs a query over history, and hands its answer over a piece at a time.
//!
//! Invariant: it holds one piece of the answer, and reads on only once that has been taken. Whatever it leaves out, such
//! as rows that are damaged, fail or come late, it reports.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use brooklet_core::data::{BATCH_ROWS, Batch, Entry, Row, RowError, Text, counted};
use brooklet_core::memory::Account;
use brooklet_core::secrets::KnownSecrets;
use brooklet_plan::operator::Halt;
use brooklet_plan::{Bounds, Playback, RelationKind};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::query::{HistoryQuery, Survey};
use super::scan_table::load_scan_table;
use super::tape::{Piece, Progress};
use super::turns::on_a_spare_core;
use super::wait_for_fetch;
use crate::error::{EngineError, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Failed rows and damage past these many are only counted.
const MAX_REPORTS: u64 = 3;
/// How many steps of its clock a query takes in one turn on a core.
const STEPS_IN_A_TURN: usize = 1024;

/// What a running query has to say.
pub enum Update {
    /// Rows of the answer, and the first few that have failed.
    Rows(Batch),
    Warning(String),
    Progress(Progress),
}

/// Why a query over history has ended early.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("the query was cancelled")]
    Cancelled,
    #[error("the server has too little memory left for the query; ask for a shorter time, or narrow it with WHERE")]
    OutOfMemory,
}

impl From<Interruption> for EngineError {
    fn from(interruption: Interruption) -> Self {
        Self::statement(interruption)
    }
}

/// A whole answer.
#[derive(Default)]
pub struct Answer {
    /// In the order of the `SELECT`. `None` where the data decides.
    pub columns: Option<Vec<Text>>,
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
}

/// How large an [`Answer`] may be.
#[derive(Clone, Copy)]
pub(crate) struct AnswerLimit {
    pub rows: usize,
    pub bytes: usize,
}

struct Run<'a> {
    query: HistoryQuery,
    playback: Playback,
    out: Batch,
    report: &'a mut dyn FnMut(Update) -> Result<()>,
    cancel: &'a CancellationToken,
    memory: Account,
    booked_bytes: usize,
    /// Cancelled when the query is to give its memory up for the rules.
    must_give_way: CancellationToken,
    /// The rows of the first pass, which count towards the progress.
    surveyed: u64,
    last_progress: Instant,
    sent_rows: u64,
    failed_rows: u64,
    losses: u64,
}

impl HistoryQuery {
    /// Blocking. It ends early if `report` fails, or once `cancel` is cancelled.
    pub fn run(self, cancel: &CancellationToken, report: &mut dyn FnMut(Update) -> Result<()>) -> Result<()> {
        let must_give_way = CancellationToken::new();
        let signal = must_give_way.clone();
        let mut run = Run {
            memory: self.planner.memory().stoppable_account(move |_| signal.cancel()),
            booked_bytes: 0,
            must_give_way,
            query: self,
            playback: Playback::new(wait_for_fetch),
            out: Batch::default(),
            report,
            cancel,
            surveyed: 0,
            last_progress: Instant::now(),
            sent_rows: 0,
            failed_rows: 0,
            losses: 0,
        };
        run.prepare()?;
        if run.read()?.is_continue() {
            run.finish()?;
        }
        run.report_omissions()
    }

    /// Blocking. Runs it for an answer that is given all at once.
    pub(crate) fn collect(mut self, limit: AnswerLimit, cancel: &CancellationToken) -> Result<Answer> {
        let secrets = self.planner.secrets().clone();
        let mut answer =
            Answer { columns: self.columns.take(), rows: Vec::new(), warnings: std::mem::take(&mut self.warnings) };
        let mut bytes = 0;
        self.run(cancel, &mut |update| {
            match update {
                Update::Rows(batch) => {
                    bytes += batch.bytes();
                    answer.rows.extend(batch.events().map(|event| event.row.to_row()));
                    answer.warnings.extend(batch.faults().iter().map(|fault| describe_failure(fault, &secrets)));
                }
                Update::Warning(warning) => answer.warnings.push(warning),
                Update::Progress(_) => {}
            }
            let excess = if answer.rows.len() > limit.rows {
                format!("has more rows than limits.query_rows ({})", limit.rows)
            } else if bytes > limit.bytes {
                "takes more than limits.state_bytes".to_owned()
            } else {
                return Ok(());
            };
            let remedy = "add WHERE or LIMIT, or have it streamed by `brooklet sql` or POST /sql/live";
            Err(EngineError::statement(format!("the answer {excess}; {remedy}")))
        })?;
        Ok(answer)
    }
}

/// A warning about a row that has failed.
pub fn describe_failure(fault: &RowError, secrets: &KnownSecrets) -> String {
    // A query words its own errors, and could use a mask in one to test a guess at a secret.
    match fault.stage() {
        Some(_) => format!("a row failed: {}", fault.reason()),
        None => format!("a row failed: {}", secrets.remove_from(fault.reason())),
    }
}

impl Run<'_> {
    /// Readies the pipeline: with the tolerance that the rows need, its clock at their start, and its tables loaded.
    fn prepare(&mut self) -> Result<()> {
        let disorder = self.query.survey.take().map(|survey| self.measure_disorder(survey)).transpose()?;
        if self.query.plan.pipeline.is_stateful() {
            self.query.replan(disorder.unwrap_or_default())?;
        } else if self.query.plan.views.is_empty() {
            // Only a view could still read the recorded clock.
            self.playback = Playback::new(wait_for_fetch).in_whole_batches();
        }
        let HistoryQuery { planner, plan, start, end, .. } = &mut self.query;
        let start = start.unwrap_or(*end).min(*end);
        self.playback.advance(&mut plan.pipeline, start, &mut self.out).map_err(halted)?;
        for (position, input) in plan.inputs.iter().enumerate() {
            if input.relation.kind == RelationKind::Stream {
                continue;
            }
            for mut batch in Handle::current().block_on(load_scan_table(planner, &input.relation))? {
                batch.move_times(|_| start);
                self.playback.push(&mut plan.pipeline, position, &batch, &mut self.out).map_err(halted)?;
            }
        }
        Ok(())
    }

    fn measure_disorder(&mut self, Survey { mut rows, mut times }: Survey) -> Result<Duration> {
        loop {
            let inputs = &self.query.plan.inputs;
            let has_read = on_a_spare_core(|| {
                let (input, piece) = rows.next()?;
                if let (Piece::Rows(batch), Some(times)) = (piece, &mut times[input]) {
                    times.note(&within(batch, &inputs[input].bounds));
                }
                Some(())
            });
            let Progress { done, total } = rows.progress();
            self.surveyed = total;
            if has_read.is_none() {
                let most = times.iter().flatten().map(|times| times.disorder()).max();
                return Ok(Duration::from_millis(most.unwrap_or(0)));
            }
            self.check_in(done)?;
        }
    }

    /// Reads all the rows. It breaks off where the answer has reached its `LIMIT`.
    fn read(&mut self) -> Result<ControlFlow<()>> {
        // Where state follows the rows that `WHERE` drops, the answer must not depend on which blocks were passed over.
        let is_exact = self.query.plan.pipeline.is_stateful();
        while let Some((input, piece)) = on_a_spare_core(|| self.query.rows.next()) {
            let batch = match piece {
                Piece::Rows(batch) if is_exact => within(batch, &self.query.plan.inputs[input].bounds),
                Piece::Rows(batch) => batch,
                Piece::Loss(sentence) => {
                    self.losses += 1;
                    if self.losses <= MAX_REPORTS {
                        (self.report)(Update::Warning(sentence))?;
                    }
                    continue;
                }
            };
            let mut next = 0;
            loop {
                let is_done = self.take_turn(|run| {
                    if next < batch.len() {
                        next = run.playback.play(&mut run.query.plan.pipeline, input, &batch, next, &mut run.out)?;
                    }
                    Ok(next == batch.len())
                })?;
                if self.sent_rows >= self.query.limit() {
                    return Ok(ControlFlow::Break(()));
                }
                if is_done {
                    break;
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Lets the rest of the period pass, and then closes what is still open.
    fn finish(&mut self) -> Result<()> {
        let end = self.query.end;
        while !self
            .take_turn(|run| Ok(run.playback.step(&mut run.query.plan.pipeline, end, &mut run.out)?.is_none()))?
        {
        }
        self.take_turn(|run| run.playback.finish(&mut run.query.plan.pipeline, &mut run.out).map(|()| true)).map(drop)
    }

    /// Repeats `step` for a short while, hands over what that gave, and says whether `step` has said that it is done.
    fn take_turn(&mut self, mut step: impl FnMut(&mut Self) -> Result<bool, Halt>) -> Result<bool> {
        let is_done = on_a_spare_core(|| {
            for _ in 0..STEPS_IN_A_TURN {
                if step(self)? {
                    return Ok(true);
                }
                if self.out.len() >= BATCH_ROWS {
                    break;
                }
            }
            Ok::<_, Halt>(false)
        });
        let is_done = is_done.map_err(|halt| self.query.explain_halt(&halt))?;
        self.book_memory()?;
        self.hand_over()?;
        self.check_in(self.surveyed + self.query.rows.progress().done)?;
        Ok(is_done)
    }

    /// A query grows only while there is room for it twice over, so that it leaves room for the rules.
    fn book_memory(&mut self) -> Result<()> {
        let bytes = self.query.plan.pipeline.state_bytes() * 3 / 2;
        if bytes > self.booked_bytes {
            self.query.planner.memory().admit(bytes).map_err(|_| Interruption::OutOfMemory)?;
            self.memory.start_with(bytes);
            self.booked_bytes = bytes;
        }
        if self.must_give_way.is_cancelled() { Err(Interruption::OutOfMemory.into()) } else { Ok(()) }
    }

    fn hand_over(&mut self) -> Result<()> {
        let mut piece = Batch::default();
        for entry in self.out.entries() {
            match entry {
                Entry::Row { .. } => self.sent_rows += 1,
                Entry::Fault(_) => self.failed_rows += 1,
                Entry::Watermark(_) | Entry::EmptyResult => continue,
            }
            if self.failed_rows <= MAX_REPORTS || matches!(entry, Entry::Row { .. }) {
                piece.push_entry(entry);
            }
            if piece.len() == BATCH_ROWS {
                (self.report)(Update::Rows(piece.take()))?;
            }
        }
        self.out.clear();
        if piece.is_empty() { Ok(()) } else { (self.report)(Update::Rows(piece)) }
    }

    /// Ends a query that nobody waits for, and now and then reports that `done` rows have been read.
    fn check_in(&mut self, done: u64) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Interruption::Cancelled.into());
        }
        if self.last_progress.elapsed() < PROGRESS_INTERVAL {
            return Ok(());
        }
        self.last_progress = Instant::now();
        (self.report)(Update::Progress(Progress { done, total: self.surveyed + self.query.rows.progress().total }))
    }

    fn report_omissions(&mut self) -> Result<()> {
        let metrics = self.query.plan.pipeline.stages().flat_map(|stage| stage.metrics_snapshot);
        let late: u64 = metrics.filter(|(name, _)| name.starts_with("late_")).map(|(_, rows)| rows).sum();
        let mut warnings = Vec::new();
        if self.losses > MAX_REPORTS {
            warnings.push(format!("history is damaged in {} places in all", self.losses));
        }
        if self.failed_rows > 0 {
            warnings.push(format!("the answer leaves out {} that failed", counted(self.failed_rows, "row")));
        }
        if late > 0 {
            let remedy = "give a longer lateTolerance, such as 1h";
            warnings.push(format!("the answer leaves out {} that came too late; {remedy}", counted(late, "row")));
        }
        warnings.into_iter().try_for_each(|warning| (self.report)(Update::Warning(warning)))
    }
}

fn halted(halt: Halt) -> EngineError {
    EngineError::statement(halt)
}

/// The batch without the rows that `bounds` rule out.
fn within(batch: Batch, bounds: &Bounds) -> Batch {
    if bounds.columns().next().is_none() || batch.events().all(|event| bounds.admits(event.row)) {
        return batch;
    }
    let mut kept = Batch::default();
    batch.map_rows(&mut kept, |event, out| {
        if bounds.admits(event.row) {
            out.push(event);
        }
        Ok(())
    });
    kept
}
