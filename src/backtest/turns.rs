//! Lets long work over history run one at a time.

use std::sync::Arc;

use brooklet_engine::backtest::Job;
use brooklet_engine::{Engine, EngineError, Result};
use tokio::sync::Semaphore;

/// A short queue in front of one kind of work.
pub struct Turns {
    running: Arc<Semaphore>,
    places: Semaphore,
}

/// The queue is full.
#[derive(Debug, thiserror::Error)]
#[error("the server is busy with other questions about history; try again once those are answered")]
pub struct Busy;

impl Turns {
    pub fn new(max_waiting: usize) -> Self {
        Self { running: Arc::new(Semaphore::new(1)), places: Semaphore::new(max_waiting + 1) }
    }

    /// Runs `work` once those before it have ended. Dropping this call cancels it.
    pub async fn run<T: Send + 'static>(
        &self,
        engine: &Engine,
        work: impl FnOnce(&Engine, &mut Job) -> Result<T> + Send + 'static,
    ) -> Result<Result<T>, Busy> {
        let _place = self.places.try_acquire().map_err(|_| Busy)?;
        let turn = self.running.clone().acquire_owned().await.map_err(|_| Busy)?;
        // Cancelled work takes a moment to end, and the next must not start before it has.
        let outcome = Job::run(engine, move |engine, job| {
            let _turn = turn;
            work(engine, job)
        });
        Ok(outcome.await.map_err(|error| match error {
            // Why a rule cannot be planned may quote its definition.
            EngineError::InvalidRule(_) => EngineError::invalid(engine.secrets().redact(&error.to_string())),
            other => other,
        }))
    }
}
