//! Runs an analytic function: one [`Memory`] for each partition.
//!
//! Invariant: idleness is measured in the rows' own times, and a partition that has been idle for
//! `stateTtl` starts afresh whether or not it has been swept away yet. So neither a backlog, a
//! replay nor the moment of a sweep changes a result.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{EventRef, Key, RowError, StateError, StateReader, StateWriter, Timestamp, Value};
use hashbrown::HashMap;

use super::access::NULL;
use super::functions::{Args, Step, evaluate};
use super::{Context, Environment, Expr, ExprError, Function, eval_key};

/// `OVER (PARTITION BY … WHEN …)`.
#[derive(Clone, Debug, Default)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub when: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Analytic {
    function: &'static Function,
    step: Step,
    args: Vec<Expr>,
    /// Which arguments are `*`.
    starred: Box<[bool]>,
    over: Over,
    ttl: Option<Timestamp>,
    partitions: HashMap<Key, Partition, foldhash::fast::RandomState>,
    key: Key,
    bytes: usize,
    /// The latest time of any row so far.
    time: Timestamp,
    next_sweep: Timestamp,
}

#[derive(Clone, Debug, Default)]
struct Partition {
    memory: Memory,
    touched: Timestamp,
}

/// One row's turn at an analytic function.
pub(super) struct Invocation<'a> {
    pub args: Args<'a>,
    pub starred: &'a [bool],
    /// False where the row fails `WHEN`, and so must leave the memory alone.
    pub counts: bool,
}

impl Analytic {
    pub fn new(function: &'static Function, args: Vec<Expr>, over: Over, env: &Environment) -> Result<Self, ExprError> {
        let step = function.step()?;
        function.check(&args)?;
        Ok(Self {
            function,
            step,
            starred: args.iter().map(Expr::is_whole_row).collect(),
            args: args.into_iter().map(Expr::used_as_number).collect(),
            ttl: env.state_ttl.filter(|_| !over.partition_by.is_empty()),
            over,
            partitions: HashMap::default(),
            key: Key::new(),
            bytes: 0,
            time: Timestamp::MIN,
            next_sweep: Timestamp::MIN,
        })
    }

    /// Call it once for every row, in order. A row that fails changes no value that is remembered.
    pub fn eval(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Result<Value, RowError> {
        self.advance_to(event.envelope.time);
        let idle_since = self.idle_since();
        let counts = self.over.when.as_mut().map_or(Ok(true), |when| when.test(event, cx))?;
        eval_key(&mut self.over.partition_by, event, cx, &mut self.key)?;
        let values = evaluate(&mut self.args, &event, cx)?;
        let invocation = Invocation { args: Args::new(self.function, &values), starred: &self.starred, counts };

        let partition = match self.partitions.get_mut(&self.key) {
            Some(partition) => partition,
            None => {
                self.bytes += overhead(&self.key);
                self.partitions.entry(self.key.clone()).or_default()
            }
        };
        self.bytes -= partition.memory.bytes;
        if idle_since.is_some_and(|since| partition.touched <= since) {
            partition.memory = Memory::default();
        }
        partition.touched = self.time;
        let result = (self.step)(&invocation, &mut partition.memory);
        self.bytes += partition.memory.bytes;
        result
    }

    /// For rows that carry the time of their arrival.
    pub fn on_clock_step(&mut self, step: ClockStep) {
        step.apply(&mut self.time);
        step.apply(&mut self.next_sweep);
        self.partitions.values_mut().for_each(|partition| step.apply(&mut partition.touched));
    }

    /// A partition whose last row came at or before this time has expired.
    fn idle_since(&self) -> Option<Timestamp> {
        self.ttl.map(|ttl| self.time.saturating_sub(ttl))
    }

    fn advance_to(&mut self, time: Timestamp) {
        self.time = self.time.max(time);
        if self.time >= self.next_sweep
            && let Some((ttl, since)) = self.ttl.zip(self.idle_since())
        {
            // A partition sees at most three sweeps after its last row, so they cost O(1) a row.
            self.next_sweep = self.time.saturating_add(ttl / 2 + 1);
            self.partitions.retain(|_, partition| partition.touched > since);
            self.partitions.shrink_to(2 * self.partitions.len());
            self.recount();
        }
    }

    fn recount(&mut self) {
        self.bytes = self.partitions.iter().map(|(key, partition)| overhead(key) + partition.memory.bytes).sum();
    }

    pub fn state_bytes(&self) -> usize {
        self.bytes
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.time, self.partitions.len()));
        for (key, partition) in &self.partitions {
            into.put(key);
            into.put(&partition.touched);
            into.put(&partition.memory.values);
        }
    }

    pub fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        let count: usize;
        (self.time, count) = from.get()?;
        for _ in 0..count {
            let (key, touched) = from.get()?;
            let mut memory = Memory::default();
            from.get::<Vec<Value>>()?.into_iter().for_each(|value| memory.push(value));
            self.partitions.insert(key, Partition { memory, touched });
        }
        self.recount();
        Ok(())
    }
}

/// What a partition costs before it remembers anything. Its memory starts with room for four values.
fn overhead(key: &Key) -> usize {
    size_of::<(Key, Partition, [Value; 4])>() + key.iter().map(footprint).sum::<usize>()
}

fn footprint(value: &Value) -> usize {
    size_of::<Value>() + value.heap_bytes()
}

/// The values that a function remembers, as numbered slots or as a queue. One form for every
/// function means that none can have state that is not counted or not saved.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    values: VecDeque<Value>,
    bytes: usize,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Null until it is set.
    pub fn get(&self, slot: usize) -> &Value {
        self.values.get(slot).unwrap_or(&NULL)
    }

    pub fn set(&mut self, slot: usize, value: Value) {
        while self.values.len() <= slot {
            self.push(Value::Null);
        }
        self.bytes = self.bytes + value.heap_bytes() - self.values[slot].heap_bytes();
        self.values[slot] = value;
    }

    pub fn push(&mut self, value: Value) {
        self.bytes += footprint(&value);
        self.values.push_back(value);
    }

    /// Forgets all but the newest `count` values.
    pub fn keep_last(&mut self, count: usize) {
        while self.values.len() > count {
            self.bytes -= self.values.pop_front().as_ref().map_or(0, footprint);
        }
    }
}
