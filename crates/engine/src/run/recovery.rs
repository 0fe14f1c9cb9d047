//! Getting a rule going again after a panic, with no other rule disturbed.
//!
//! A panic may leave an operator half-changed, so the operators are planned afresh. A durable rule
//! then brings them back to where they were, from a snapshot and the steps that it has taken since.
//! Checkpoints save a large state in the same form, so that they write only the steps.
//!
//! Invariant: those steps are bounded by a multiple of the state, so retaking the snapshot costs each row little.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Persist, StateError, StateReader, StateWriter, Timestamp};
use brooklet_plan::Pipeline;
use brooklet_plan::operator::Halt;

const MIN_BUDGET: usize = 64 << 10;
const BUDGET_PER_STATE_BYTE: usize = 4;
/// Up to this, the budget goes by the memory of the state. Its snapshot is far smaller, and would be retaken every few batches.
const SMALL_BUDGET: usize = 2 << 20;
/// Past this, the steps may take only half as much memory as the snapshot does.
const LARGE_BUDGET: usize = 16 << 20;
/// How many runs of steps the disk may hold on top of one snapshot.
const MAX_SAVED_RUNS: usize = 4096;
/// What a step takes besides its rows, roughly.
const STEP_BYTES: usize = 256;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A rule that has gone this long without a panic starts again from the first pause.
const HEALTHY_MILLIS: Timestamp = 60_000;
/// How many panics in a row, with no row to blame, make a rule fail.
const MAX_UNEXPLAINED: u32 = 5;

/// Plans the rule's operators afresh, unless the catalog has changed under it.
pub type Replan = Box<dyn Fn() -> Option<Pipeline> + Send + Sync>;

/// One use of a rule's operators.
#[derive(Clone)]
pub enum Step {
    Push { input: usize, batch: Arc<Batch>, now: Timestamp },
    Deadline(Timestamp),
    ClockSet(ClockStep),
}

impl Step {
    fn bytes(&self) -> usize {
        STEP_BYTES + if let Self::Push { batch, .. } = self { batch.bytes() } else { 0 }
    }

    /// Takes the step again. What it gives has been sent already.
    pub fn repeat(&self, pipeline: &mut Pipeline) -> Result<(), Halt> {
        match self {
            Self::Push { input, batch, now } => pipeline.push(*input, batch, *now, &mut Batch::default()),
            Self::Deadline(time) => pipeline.on_deadline(*time, &mut Batch::default()),
            Self::ClockSet(step) => {
                pipeline.on_clock_step(*step);
                Ok(())
            }
        }
    }
}

impl Persist for Step {
    fn save(&self, into: &mut StateWriter) {
        match self {
            Self::Push { input, batch, now } => {
                into.put(&(0u8, (*input, *now)));
                into.put(&**batch);
            }
            Self::Deadline(time) => into.put(&(1u8, *time)),
            Self::ClockSet(ClockStep { by, now }) => into.put(&(2u8, (*by, *now))),
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        match from.get::<u8>()? {
            0 => Ok(Self::Push { input: from.get()?, now: from.get()?, batch: Arc::new(from.get()?) }),
            1 => Ok(Self::Deadline(from.get()?)),
            2 => Ok(Self::ClockSet(ClockStep { by: from.get()?, now: from.get()? })),
            _ => Err(StateError("a step is of no known kind")),
        }
    }
}

/// How a durable rule's operators came to be as they are.
pub struct ReplayLog {
    snapshot: Vec<u8>,
    steps: Vec<Step>,
    step_bytes: usize,
    /// How much of this checkpoints have been given. `None` where they do not have the snapshot.
    saved: Option<Saved>,
}

#[derive(Default)]
struct Saved {
    steps: usize,
    runs: usize,
}

impl From<Vec<u8>> for ReplayLog {
    fn from(mut snapshot: Vec<u8>) -> Self {
        snapshot.shrink_to_fit();
        Self { snapshot, steps: Vec::new(), step_bytes: 0, saved: None }
    }
}

impl ReplayLog {
    /// Starts from a snapshot of `pipeline` that checkpoints have. Steps cannot be added to that of a pipeline which
    /// waits, since its going on is no step.
    pub fn stored(snapshot: Vec<u8>, pipeline: &Pipeline) -> Self {
        Self { saved: (!pipeline.is_waiting()).then(Saved::default), ..snapshot.into() }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.snapshot.len() + self.step_bytes
    }

    /// `pipeline` has just taken the step.
    pub fn add(&mut self, step: Step, pipeline: &Pipeline) {
        self.step_bytes += step.bytes();
        self.steps.push(step);
        if self.step_bytes > self.budget(pipeline) {
            // The old one goes first, so that memory never holds two.
            *self = Vec::new().into();
            let mut into = StateWriter::default();
            pipeline.snapshot(&mut into);
            *self = into.into_bytes().into();
        }
    }

    /// How much memory the steps may take.
    fn budget(&self, pipeline: &Pipeline) -> usize {
        let by_state = pipeline.state_bytes().saturating_mul(BUDGET_PER_STATE_BYTE).clamp(MIN_BUDGET, SMALL_BUDGET);
        let by_snapshot = self.snapshot.len().saturating_mul(BUDGET_PER_STATE_BYTE).min(LARGE_BUDGET);
        by_state.max(by_snapshot).max(self.snapshot.len() / 2)
    }

    /// The steps that checkpoints do not have yet, with the number of their run. `None` where the whole state must
    /// be saved, or is the cheaper to save.
    pub fn take_unsaved(&mut self, pipeline: &Pipeline) -> Option<(usize, Vec<Step>)> {
        let saved = self.saved.as_mut().filter(|saved| saved.runs < MAX_SAVED_RUNS)?;
        let unsaved = &self.steps[saved.steps..];
        if unsaved.iter().map(Step::bytes).sum::<usize>() > pipeline.state_bytes() || pipeline.is_waiting() {
            return None;
        }
        let number = saved.runs;
        *saved = Saved { steps: self.steps.len(), runs: number + 1 };
        Some((number, unsaved.to_vec()))
    }

    pub fn replay(&self, pipeline: &mut Pipeline) -> Result<(), Halt> {
        pipeline.leave_state_limit_to_driver();
        pipeline.restore(&mut StateReader::new(&self.snapshot), true).map_err(|error| Halt(error.to_string()))?;
        self.steps.iter().try_for_each(|step| step.repeat(pipeline))
    }
}

#[derive(Default)]
pub struct Panics {
    last: Timestamp,
    count: u32,
    unexplained: u32,
}

impl Panics {
    /// How long to pause. `None` where the rule is to give up.
    pub fn note(&mut self, has_culprit: bool, now: Timestamp) -> Option<Duration> {
        if now.saturating_sub(self.last) > HEALTHY_MILLIS {
            *self = Self::default();
        }
        let pause = MAX_PAUSE.min(FIRST_PAUSE * 2u32.pow(self.count.min(16)));
        self.last = now;
        self.count = self.count.saturating_add(1);
        self.unexplained = if has_culprit { 0 } else { self.unexplained + 1 };
        (self.unexplained < MAX_UNEXPLAINED).then_some(pause)
    }
}

pub fn given_up(panic: &str) -> Halt {
    Halt(format!("an internal error stopped the rule ({panic}); please report it"))
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}

/// A panic that was caught, with its message.
pub struct Panic(pub String);

pub fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| Panic(message(&*panic)))
}

pub async fn guarded_async<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    let mut work = pin!(work);
    let poll = |context: &mut std::task::Context<'_>| match guarded(|| work.as_mut().poll(context)) {
        Ok(polled) => polled.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    };
    std::future::poll_fn(poll).await
}
