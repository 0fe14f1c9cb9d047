//! Runs functions that are written in JavaScript, on QuickJS.
//!
//! Invariant: a call ends, for its caller, within a bounded time and memory whatever the script does, and a script
//! can reach nothing but its arguments. No runtime or thread exists until a script is checked or called.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod allowance;
mod failure;
mod instance;
mod lorawan;
mod memory;
#[cfg(test)]
mod tests;
mod threads;
mod values;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use brooklet_core::data::{RowError, Value};
use brooklet_core::memory::MemoryBudget;
use brooklet_expr::{CatalogFunction, EntryPoint, Interpreter, Script, ScriptError, SharedFunction};
use parking_lot::Mutex;

use self::allowance::{Allowance, Bounds};
use self::failure::Failure;
use self::instance::Instance;

/// The interpreter that the program gives its engine.
#[derive(Debug)]
pub struct JavaScript;

impl Interpreter for JavaScript {
    fn check(&self, script: &Arc<Script>) -> Result<(), ScriptError> {
        let checked = script.clone();
        let load = move || Instance::load(&checked, EntryPoint::Main, &MemoryBudget::default()).map(drop);
        let outcome = threads::run(&script.source, Bounds::FULL.time, load).flatten();
        outcome.map_err(|failure| ScriptError::Load { line: failure.line(), reason: failure.to_string() })
    }

    fn function(&self, script: Arc<Script>, entry_point: EntryPoint, memory: MemoryBudget) -> SharedFunction {
        Arc::new(ScriptFunction { script, entry_point, memory, state: Mutex::default() })
    }
}

/// One use of a script by a rule. Its global variables last from one call to the next.
struct ScriptFunction {
    script: Arc<Script>,
    entry_point: EntryPoint,
    memory: MemoryBudget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` before the first call, and after one that has left the script unfit to go on.
    instance: Option<Instance>,
    allowance: Allowance,
}

/// What a call brings back from the thread that ran it.
struct Called {
    instance: Option<Instance>,
    result: Result<Value, Failure>,
    steps: u64,
}

impl ScriptFunction {
    fn run(&self, arguments: Vec<Value>) -> Result<Value, Failure> {
        let mut state = self.state.lock();
        let started = Instant::now();
        let bounds = state.allowance.bounds(started);
        let instance = state.instance.take();
        let script = self.script.clone();
        let entry_point = self.entry_point;
        let memory = self.memory.clone();
        let time = if instance.is_some() { bounds.time } else { bounds.time + Bounds::FULL.time };
        let work = move || {
            let mut instance = instance.map_or_else(|| Instance::load(&script, entry_point, &memory), Ok)?;
            let result = instance.call(arguments, bounds);
            let steps = instance.steps();
            let is_fit = result.as_ref().err().is_none_or(|failure| instance.survives(failure));
            Ok::<_, Failure>(Called { instance: is_fit.then_some(instance), result, steps })
        };
        let Called { instance, result, steps } = threads::run(&self.script.source, time, work)??;
        state.instance = instance;
        match &result {
            Ok(_) => state.allowance.note_success(steps),
            Err(Failure::TooLong) if bounds != Bounds::FULL => return Err(Failure::CutShort),
            Err(failure) if failure.is_overrun() && bounds == Bounds::FULL => {
                state.allowance.note_overrun(started, Instant::now());
            }
            Err(_) => {}
        }
        result
    }
}

impl CatalogFunction for ScriptFunction {
    fn call(&self, arguments: &[&Value]) -> Result<Value, RowError> {
        let arguments = arguments.iter().copied().cloned().collect();
        self.run(arguments)
            .map_err(|failure| RowError::new(format_args!("the script `{}` failed: {failure}", self.script.id)))
    }

    fn is_aggregate(&self) -> bool {
        self.script.is_aggregate
    }

    fn name(&self) -> Option<&str> {
        (self.entry_point == EntryPoint::Main).then_some(self.script.id.as_str())
    }
}

impl fmt::Debug for ScriptFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("ScriptFunction").field(&self.script.id).field(&self.entry_point).finish()
    }
}
