//! Long work over history, which gives way to live rules.

use brooklet_core::memory::{Account, MemoryBudget};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::error::{EngineError, Result};
use crate::{Engine, blocking};

/// How many rows or timers pass between two looks at the cancellation and the memory.
const ROWS_PER_CHECK: usize = 256;
/// Work that holds no more than this goes on however full the memory is.
const SMALL_BYTES: usize = 1 << 20;
/// Planning recurses as deeply as a query is nested.
const STACK_BYTES: usize = 8 << 20;

/// What long work asks whether it may go on.
pub struct Job {
    cancellation: CancellationToken,
    budget: MemoryBudget,
    memory: Account,
    /// Past this much in the whole budget, the work ends, so that no live rule is stopped for its sake.
    max_used_bytes: usize,
    unchecked_rows: usize,
}

impl Job {
    /// Runs `work` on a thread of the lowest priority. It is cancelled when this call is dropped.
    pub async fn run<T: Send + 'static>(
        engine: &Engine,
        work: impl FnOnce(&Engine, &mut Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cancellation = engine.drained().child_token();
        let _cancel_on_drop = cancellation.clone().drop_guard();
        let give_way = cancellation.clone();
        let memory = engine.memory().stoppable_account(move |_| give_way.cancel());
        let max_used_bytes = engine.limits().memory_bytes.map_or(usize::MAX, |limit| limit - limit / 4);
        let mut job = Self { cancellation, budget: engine.memory().clone(), memory, max_used_bytes, unchecked_rows: 0 };
        let engine = engine.clone();
        let runtime = Handle::current();
        // A thread cannot get its priority back, so this is none of the runtime's.
        let on_own_thread = move || {
            lower_priority();
            let _runtime = runtime.enter();
            work(&engine, &mut job)
        };
        blocking(move || {
            let thread = std::thread::Builder::new().name("backtest".to_owned()).stack_size(STACK_BYTES);
            let thread = thread.spawn(on_own_thread).map_err(EngineError::invalid)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
        .await
    }

    /// Counts a step over so many rows, and says whether it is time for [`Job::check`].
    #[inline]
    pub(super) fn step(&mut self, rows: usize) -> bool {
        self.unchecked_rows += rows.max(1);
        let is_due = self.unchecked_rows >= ROWS_PER_CHECK;
        if is_due {
            self.unchecked_rows = 0;
        }
        is_due
    }

    /// Fails if the caller has gone, or if there is no room for the `bytes` that the work holds.
    pub(super) fn check(&self, bytes: usize) -> Result<()> {
        self.memory.start_with(bytes);
        if self.cancellation.is_cancelled() || (bytes > SMALL_BYTES && self.budget.used() > self.max_used_bytes) {
            let reason = "the work over history was ended, because the server is stopping or short of memory";
            return Err(EngineError::invalid(format!("{reason}; try again, or with a shorter period")));
        }
        Ok(())
    }
}

/// On Linux a priority is that of one thread. Elsewhere it would be the whole server's.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::setpriority_process(None, 19) {
        tracing::debug!("work over history runs at the usual priority: {error}");
    }
}
