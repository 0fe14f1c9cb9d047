//! Hands each joined row to a function of the embedding program.
//!
//! Invariant: a call that fails or panics emits nothing, and fails its own row only.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, EventRef, Key, Part, RowError, RowRef, Shape, Text, Timestamp};
use brooklet_expr::{Environment, Expr, eval_key};
use dashmap::DashMap;

use super::window::check_output;
use super::{Halt, Operator, Side};

/// Which columns of a joined row are whose.
pub struct Parts {
    pub message: Part,
    /// The joined sources, each by the name that the rule calls it.
    pub states: Vec<(Text, Part)>,
}

/// One rule's use of a function.
pub trait Processor: Send {
    fn process(&mut self, row: RowRef<'_>, key: RowRef<'_>, parts: &Parts, out: &mut Batch) -> Result<(), RowError>;
}

type Factory = Box<dyn Fn() -> Box<dyn Processor> + Send + Sync>;

/// The registered functions. Clones share them.
#[derive(Clone, Default)]
pub struct Processors(Arc<DashMap<Text, Factory>>);

impl Processors {
    pub fn register(&self, name: &str, factory: Factory) {
        self.0.insert(name.into(), factory);
    }

    pub fn make(&self, name: &str) -> Option<Box<dyn Processor>> {
        self.0.get(name).map(|factory| factory())
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.0.iter().map(|entry| entry.key().to_string()).collect();
        names.compact_sort();
        names
    }
}

impl std::fmt::Debug for Processors {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.names().fmt(formatter)
    }
}

pub struct Process {
    pub name: Text,
    pub processor: Box<dyn Processor>,
    /// One for each column of `key_shape`.
    pub key: Vec<Expr>,
    pub key_shape: Arc<Shape>,
    pub parts: Parts,
    pub environment: Arc<Environment>,
}

impl Operator for Process {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let cx = self.environment.at(now);
        let mut values = Key::new();
        let mut emitted = Batch::default();
        let mut outcome = Ok(());
        batch.map_rows(out, |event, out| {
            if outcome.is_err() {
                return Ok(());
            }
            eval_key(&mut self.key, event, &cx, &mut values)?;
            emitted.clear();
            let key = RowRef { shape: &self.key_shape, values: &values };
            let call = AssertUnwindSafe(|| self.processor.process(event.row, key, &self.parts, &mut emitted));
            match catch_unwind(call) {
                Ok(Ok(())) => emitted.events().for_each(|it| out.push(EventRef { row: it.row, ..event })),
                Ok(Err(error)) => return Err(RowError::new(format_args!("`{}` failed: {error}", self.name))),
                Err(panic) => {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("with no message");
                    return Err(RowError::new(format_args!("`{}` panicked: {text}", self.name)));
                }
            }
            outcome = check_output(out, cx.env).map_err(|_| {
                Halt(format!("`{}` emitted more than limits.state_bytes at once; emit less, or raise it", self.name))
            });
            Ok(())
        });
        outcome
    }
}
