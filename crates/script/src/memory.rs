//! Books what a loaded script holds in the server's memory budget.
//!
//! QuickJS can tell that only by walking its heap. A heap grows only while its script runs, so it is measured after
//! so much running, and not after each call.

use std::time::{Duration, Instant};

use brooklet_core::memory::{Account, MemoryBudget, OutOfMemory};
use rquickjs::Runtime;

/// A script runs this many times as long as a measurement takes before the next.
const RUNNING_PER_MEASURING: u32 = 20;
const MAX_UNMEASURED: Duration = Duration::from_millis(50);

/// One runtime's account in the budget.
pub struct HeapAccount {
    account: Account,
    /// How much longer the script may run before it is measured.
    until_due: Duration,
}

impl HeapAccount {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self { account: budget.account(), until_due: Duration::ZERO }
    }

    /// Fails if the budget has no room for what the script holds after a call that took `running`.
    pub fn note_call(&mut self, runtime: &Runtime, running: Duration) -> Result<(), OutOfMemory> {
        self.until_due = self.until_due.saturating_sub(running);
        if !self.until_due.is_zero() {
            return Ok(());
        }
        let started = Instant::now();
        let bytes = heap_bytes(runtime);
        self.until_due = (started.elapsed() * RUNNING_PER_MEASURING).min(MAX_UNMEASURED);
        self.account.grow_to(bytes).or_else(|_| {
            runtime.run_gc();
            self.account.grow_to(heap_bytes(runtime))
        })
    }
}

pub fn heap_bytes(runtime: &Runtime) -> usize {
    runtime.memory_usage().malloc_size as usize
}
