//! A script that has been loaded into a QuickJS runtime of its own.
//!
//! Invariant: the runtime has no module loader and no binding to the outside, except for a line in the debug log.

use std::sync::Arc;
use std::time::Instant;

use brooklet_core::data::{Text, Value};
use brooklet_core::memory::MemoryBudget;
use brooklet_expr::{EntryPoint, Script};
use parking_lot::Mutex;
use rquickjs::context::EvalOptions;
use rquickjs::convert::Coerced;
use rquickjs::function::Args;
use rquickjs::{Context, Ctx, Function, Module, Object, Runtime};

use crate::allowance::Bounds;
use crate::failure::Failure;
use crate::lorawan::Convention;
use crate::memory::{HeapAccount, heap_bytes};
use crate::values::Converter;

/// What one loaded script may hold.
pub const MEMORY_BYTES: usize = 32 << 20;
pub const STACK_BYTES: usize = 2 << 20;

/// QuickJS asks whether to stop after this many steps.
const STEPS_PER_POLL: u64 = 10_000;
const MAX_MESSAGE_CHARACTERS: usize = 300;

const PRELUDE: &str = include_str!("prelude.js");
const BUFFER: &str = include_str!("buffer.js");
/// The globals that [`BUFFER`] defines. A script that names none of them is spared its time and memory.
const BUFFER_GLOBALS: [&str; 3] = ["Buffer", "TextDecoder", "TextEncoder"];
/// What QuickJS throws at its limit of memory.
const OUT_OF_MEMORY: &str = "InternalError: out of memory";
/// The global that holds what the prelude gave. No variable can have this name, and no script can replace it.
const HOST: &str = "brooklet host";
/// The member of [`HOST`] that is the function to call.
const TARGET: &str = "target";
/// What a stack trace calls the script.
const FILE_NAME: &str = "<script>";

pub struct Instance {
    context: Context,
    convention: Convention,
    meter: Arc<Mutex<Meter>>,
    heap: HeapAccount,
}

/// What the call in hand has used.
struct Meter {
    bounds: Bounds,
    started: Instant,
    steps: u64,
    is_spent: bool,
}

impl Meter {
    fn new(bounds: Bounds) -> Self {
        Self { bounds, started: Instant::now(), steps: 0, is_spent: false }
    }

    /// Says whether the script must stop.
    fn poll(&mut self) -> bool {
        self.steps += STEPS_PER_POLL;
        self.is_spent |= self.steps > self.bounds.steps || self.started.elapsed() > self.bounds.time;
        self.is_spent
    }
}

impl Instance {
    pub fn load(script: &Script, entry_point: EntryPoint, memory: &MemoryBudget) -> Result<Self, Failure> {
        let runtime = Runtime::new()?;
        runtime.set_memory_limit(MEMORY_BYTES);
        runtime.set_max_stack_size(STACK_BYTES);
        let meter = Arc::new(Mutex::new(Meter::new(Bounds::FULL)));
        let polled = meter.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || polled.lock().poll())));
        let context = Context::full(&runtime)?;
        let convention = context.with(|ctx| {
            let loaded = load_into(&ctx, script, entry_point);
            loaded.map_err(|failure| explain(&ctx, failure, &meter))
        })?;
        Ok(Self { context, convention, meter, heap: HeapAccount::new(memory) })
    }

    pub fn call(&mut self, arguments: Vec<Value>, bounds: Bounds) -> Result<Value, Failure> {
        *self.meter.lock() = Meter::new(bounds);
        let result = self.convention.call(arguments, |arguments| {
            self.context.with(|ctx| call_target(&ctx, arguments).map_err(|failure| explain(&ctx, failure, &self.meter)))
        });
        // The instance is dropped after an overrun, so what that left behind takes no room from others.
        if !result.as_ref().is_err_and(Failure::is_overrun) {
            let running = self.meter.lock().started.elapsed();
            self.heap.note_call(self.context.runtime(), running)?;
        }
        result
    }

    /// What the last call took.
    pub fn steps(&self) -> u64 {
        self.meter.lock().steps
    }

    /// Whether the script can go on after `failure`. One that was stopped may have left its globals half changed, and
    /// one that keeps its memory full would fail every later row.
    pub fn survives(&self, failure: &Failure) -> bool {
        let is_full = || heap_bytes(self.context.runtime()) > MEMORY_BYTES / 4 * 3;
        !failure.is_overrun() && !is_full()
    }
}

fn load_into(ctx: &Ctx<'_>, script: &Script, entry_point: EntryPoint) -> Result<Convention, Failure> {
    let name = script.id.clone();
    let log =
        Function::new(ctx.clone(), move |line: String| tracing::debug!(script = %name, "{}", line.escape_debug()))?;
    let host: Object<'_> = ctx.eval::<Function<'_>, _>(PRELUDE)?.call((log,))?;
    ctx.globals().prop(HOST, host.clone())?;
    if BUFFER_GLOBALS.iter().any(|name| script.source.contains(name)) {
        let decode_utf8 = Function::new(ctx.clone(), |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned())?;
        ctx.eval::<Function<'_>, _>(BUFFER)?.call::<_, ()>((decode_utf8,))?;
    }
    evaluate(ctx, &script.source)?;

    for (name, convention) in Convention::candidates(&script.id, entry_point) {
        if let Some(function) = find(ctx, name) {
            host.set(TARGET, function)?;
            return Ok(convention);
        }
    }
    Err(match entry_point {
        EntryPoint::Main => Failure::NoFunction(Text::clone(&script.id)),
        EntryPoint::Encoder => Failure::NoEncoder,
    })
}

/// Runs the script's top level. What an ES module exports becomes `module.exports`.
fn evaluate(ctx: &Ctx<'_>, source: &str) -> rquickjs::Result<()> {
    let mut options = EvalOptions::default();
    // Makers' codecs assign to variables that they have not declared.
    options.strict = false;
    options.filename = Some(FILE_NAME.to_owned());
    let as_script = ctx.eval_with_options::<(), _>(source.as_bytes(), options);
    // Only the parser can tell an `export` from the same word in a comment, so the script is tried first.
    let has_export = source.lines().any(|line| line.trim_start().split([' ', '{']).next() == Some("export"));
    if as_script.is_ok() || !has_export {
        return as_script;
    }
    drop(ctx.catch());
    let (module, evaluation) = Module::declare(ctx.clone(), FILE_NAME, source)?.eval()?;
    evaluation.finish::<()>()?;
    let holder: Object<'_> = ctx.globals().get("module")?;
    holder.set("exports", module.namespace()?)
}

/// The function `name`, whether it is declared, bound with `const`, or exported by name or as the default.
fn find<'js>(ctx: &Ctx<'js>, name: &str) -> Option<Function<'js>> {
    let places = [
        name.to_owned(),
        format!("module.exports.{name}"),
        format!("exports.{name}"),
        format!("module.exports.default.{name}"),
        format!("[module.exports, module.exports.default].find((it) => it?.name === {name:?})"),
    ];
    places.into_iter().find_map(|place| {
        // Evaluating a name that is not defined throws, and the exception must not stay.
        ctx.eval::<Function<'js>, _>(place).inspect_err(|_| drop(ctx.catch())).ok()
    })
}

fn call_target(ctx: &Ctx<'_>, arguments: &[Value]) -> Result<Value, Failure> {
    let host: Object<'_> = ctx.globals().get(HOST)?;
    let target: Function<'_> = host.get(TARGET)?;
    let mut converter = Converter::new(ctx.clone(), host)?;
    let mut converted = Args::new(ctx.clone(), arguments.len());
    for argument in arguments {
        converted.push_arg(converter.to_script(argument)?)?;
    }
    converter.result(target.call_arg(converted)?)
}

/// Replaces the mere fact of an exception by what was thrown.
fn explain(ctx: &Ctx<'_>, failure: Failure, meter: &Mutex<Meter>) -> Failure {
    let thrown = ctx.catch();
    if meter.lock().is_spent {
        return Failure::TooLong;
    }
    if !matches!(failure, Failure::Engine(rquickjs::Error::Exception)) {
        return failure;
    }
    if thrown.is_null() {
        return Failure::Null;
    }
    let stack = thrown.as_object().and_then(|error| error.get::<_, String>("stack").ok());
    let text = match thrown.is_object() && !thrown.is_error() {
        true => ctx.json_stringify(thrown).ok().flatten().and_then(|json| json.to_string_lossy().ok()),
        false => thrown.get::<Coerced<String>>().ok().map(|text| text.0),
    };
    // Turning the value into text runs the script's own code, which may throw in its turn.
    drop(ctx.catch());
    let text = text.unwrap_or_else(|| "it threw a value that cannot be shown".to_owned());
    if text == OUT_OF_MEMORY {
        return Failure::Memory;
    }
    Failure::Thrown { message: abridged(&text), line: stack.as_deref().and_then(line_in) }
}

/// The start of a script's own words, on one line.
pub fn abridged(text: &str) -> String {
    text.chars()
        .take(MAX_MESSAGE_CHARACTERS)
        .map(|character| if character.is_control() { ' ' } else { character })
        .collect()
}

/// The innermost line of the script in a stack trace, which is the only place where QuickJS gives it.
fn line_in(stack: &str) -> Option<usize> {
    let (_, place) = stack.split_once(FILE_NAME)?;
    place.strip_prefix(':')?.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
