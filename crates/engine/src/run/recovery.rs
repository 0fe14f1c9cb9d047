//! Getting a rule going again after a panic, with no other rule disturbed.
//!
//! A panic may leave an operator half-changed, so the operators are planned afresh. A durable rule
//! then brings them back to where they were, from a snapshot and the steps that it has taken since.
//! Invariant: those steps are bounded by a multiple of the snapshot, so retaking it costs each row little.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, StateReader, StateWriter, Timestamp};
use brooklet_plan::Pipeline;
use brooklet_plan::operator::Halt;

const MIN_BUDGET: usize = 256 << 10;
const BUDGET_PER_SNAPSHOT_BYTE: usize = 4;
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

pub enum Step {
    Push { input: usize, batch: Arc<Batch>, now: Timestamp },
    Deadline(Timestamp),
    ClockSet(ClockStep),
}

/// How a durable rule's operators came to be as they are.
pub struct ReplayLog {
    snapshot: Vec<u8>,
    steps: Vec<Step>,
    bytes: usize,
}

impl From<Vec<u8>> for ReplayLog {
    fn from(snapshot: Vec<u8>) -> Self {
        Self { snapshot, steps: Vec::new(), bytes: 0 }
    }
}

impl ReplayLog {
    /// `pipeline` has just taken the step.
    pub fn add(&mut self, step: Step, pipeline: &Pipeline) {
        self.bytes += STEP_BYTES + if let Step::Push { batch, .. } = &step { batch.bytes() } else { 0 };
        self.steps.push(step);
        if self.bytes > MIN_BUDGET.max(BUDGET_PER_SNAPSHOT_BYTE * self.snapshot.len()) {
            let mut into = StateWriter::default();
            pipeline.snapshot(&mut into);
            *self = into.into_bytes().into();
        }
    }

    /// What the steps give has been sent already.
    pub fn replay(&self, pipeline: &mut Pipeline) -> Result<(), Halt> {
        pipeline.restore(&mut StateReader::new(&self.snapshot), true).map_err(|error| Halt(error.to_string()))?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Push { input, batch, now } => pipeline.push(*input, batch, *now, &mut Batch::default()),
            Step::Deadline(time) => pipeline.on_deadline(*time, &mut Batch::default()),
            Step::ClockSet(step) => {
                pipeline.on_clock_step(*step);
                Ok(())
            }
        })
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

/// A panic becomes its message.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| message(&*panic))
}

pub async fn guarded_async<T>(work: impl Future<Output = T>) -> Result<T, String> {
    let mut work = pin!(work);
    let poll = |context: &mut std::task::Context<'_>| match guarded(|| work.as_mut().poll(context)) {
        Ok(polled) => polled.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    };
    std::future::poll_fn(poll).await
}
