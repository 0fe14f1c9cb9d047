//! Calling a scalar function.
//!
//! Invariant: no result is larger than `limits.payload_bytes` or nested deeper than
//! `limits.json_depth`. That is checked here for every function; one that could build something
//! far larger than its arguments also calls [`Call::reserve`] first.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Display;

use brooklet_core::data::{DateTime, Envelope, EventRef, Row, RowError, RowRef, ShapeCache, Timestamp, Value};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::catalog::{self, SharedFunction};
use super::declare::{Body, Compile, Compiled, Compiler, Depends, Function, Kind, OnNull, Scalar};
use crate::access::NULL;
use crate::convert::{plain_text, read_time};
use crate::node::Node;
use crate::recent::Recent;
use crate::{Context, Environment, Expr, ExprError};

pub(super) type Outcome = Result<Value, RowError>;

/// The members of an object that is being built. Of a repeated name the last value wins.
pub(super) type Members<'a> = IndexMap<&'a str, Value, foldhash::fast::RandomState>;

#[derive(Clone, Debug)]
pub(crate) struct CallSite {
    pub function: &'static Function,
    pub args: Vec<Expr>,
    body: Scalar,
    /// Takes the place of `body`.
    from_catalog: Option<SharedFunction>,
    /// Which argument is compiled, and by what.
    compiler: Option<(usize, Compiler)>,
    compiled: Recent<Compiled>,
    shapes: ShapeCache,
}

impl Expr {
    pub fn call(function: &'static Function, args: Vec<Self>, env: &Environment) -> Result<Self, ExprError> {
        function.check(&args)?;
        let args: Vec<_> = args.into_iter().map(Self::used_as_number).collect();
        let body = match function.body {
            Body::Scalar(body) => body,
            Body::Coalesce => return Ok(Self(Node::Coalesce(args))),
            Body::If => return Ok(Self::choice(args)),
            _ => return Err(ExprError(format!("`{}` cannot be used here", function.name))),
        };
        let compiler = function.params.iter().take(args.len()).enumerate().find_map(|(at, param)| match param.kind {
            Kind::Compiled(compiler) => Some((at, compiler)),
            _ => None,
        });
        let mut site = CallSite {
            function,
            args,
            body,
            from_catalog: None,
            compiler,
            compiled: Recent::default(),
            shapes: ShapeCache::default(),
        };
        site.compile_constant(env)?;
        Ok(Self(site.fold(env).map_or_else(|| Node::Call(Box::new(site)), Node::Folded)))
    }

    /// `args` are a condition, the value where it holds, and perhaps the value where it does not.
    fn choice(args: Vec<Self>) -> Self {
        let mut args = args.into_iter();
        let arm = args.next().zip(args.next());
        Self::case(None, Vec::from_iter(arm), args.next())
    }

    /// `left || right`.
    pub fn concatenation(operands: Vec<Self>, env: &Environment) -> Result<Self, ExprError> {
        Self::call(&super::string::CONCATENATION, operands, env)
    }

    pub fn catalog_call(function: SharedFunction, args: Vec<Self>, env: &Environment) -> Result<Self, ExprError> {
        let mut call = Self::call(&catalog::DECLARATION, args, env)?;
        if let Node::Call(site) = &mut call.0 {
            site.from_catalog = Some(function);
        }
        Ok(call)
    }
}

impl CallSite {
    pub(crate) fn is_from_catalog(&self) -> bool {
        self.from_catalog.is_some()
    }

    fn compile_constant(&mut self, env: &Environment) -> Result<(), ExprError> {
        if let Some((position, compiler)) = self.compiler
            && let Some(source) = self.args[position].as_constant().and_then(Value::as_str)
            && let Err(why) = self.compiled.get(source, |source| compiler(source, &env.limits))
        {
            return Err(ExprError(format!("{}: {why}", self.function.signature())));
        }
        Ok(())
    }

    /// Only small results are folded, so that the size of a plan follows the size of its SQL.
    fn fold(&mut self, env: &Environment) -> Option<Value> {
        const MAX_FOLDED_SIZE: usize = 4096;
        // A time without a date means today, which is not known yet.
        let reads_time = self.function.params.iter().any(|param| matches!(param.kind, Kind::Time));
        if self.function.depends != Depends::Nothing
            || reads_time
            || self.args.iter().any(|arg| arg.as_constant().is_none())
        {
            return None;
        }
        let no_row = Row::from_pairs::<&str>([]);
        let value = self.eval(&EventRef { row: no_row.view(), envelope: Envelope::default() }, &env.at(0)).ok()?;
        (value.heap_bytes() <= MAX_FOLDED_SIZE && !matches!(value, Value::Time(_))).then_some(value)
    }

    pub fn eval(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Outcome {
        let values = evaluate(&mut self.args, event, cx)?;
        let args = Args::new(self.function, &values);
        if let Some(result) = args.result_for_null() {
            return Ok(result);
        }
        let compiled = match self.compiler {
            Some((position, compiler)) => {
                let compiled = self.compiled.get(&args.text(position), |source| compiler(source, &cx.env.limits));
                Some(&**compiled.map_err(|why| args.error(why))?)
            }
            None => None,
        };
        let mut call = Call { args, cx, event_time: event.envelope.time, compiled, shapes: &mut self.shapes };
        let result = match &self.from_catalog {
            None => (self.body)(&mut call)?,
            Some(function) => function.call(&args.all().collect::<SmallVec<[_; 4]>>())?,
        };
        call.measure(&result, 0, 0)?;
        Ok(result)
    }
}

#[inline]
pub(crate) fn evaluate<'a>(
    args: &'a mut [Expr],
    event: &EventRef<'a>,
    cx: &Context<'_>,
) -> Result<SmallVec<[Cow<'a, Value>; 4]>, RowError> {
    /// A few arguments are bounded by the limit on each; a long list of them needs one of its own.
    const FEW: usize = 8;
    let mut values = SmallVec::new();
    let mut bytes = 0usize;
    for (position, arg) in args.iter_mut().enumerate() {
        let value = arg.on(event, cx)?;
        if position >= FEW {
            let limit = cx.env.limits.document_bytes;
            bytes = bytes.saturating_add(value.heap_bytes());
            if bytes > limit {
                return Err(RowError::new(format_args!(
                    "a call's arguments pass {limit} bytes; raise limits.document_bytes"
                )));
            }
        }
        values.push(value);
    }
    Ok(values)
}

/// The values of a call's arguments. Its errors name the function and the parameter.
#[derive(Clone, Copy)]
pub(crate) struct Args<'a> {
    function: &'static Function,
    values: &'a [Cow<'a, Value>],
}

impl<'a> Args<'a> {
    pub fn new(function: &'static Function, values: &'a [Cow<'a, Value>]) -> Self {
        Self { function, values }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// Null where the argument was left out.
    pub fn get(&self, position: usize) -> &'a Value {
        self.values.get(position).map_or(&NULL, |value| value)
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
        self.values.iter().map(|value| &**value)
    }

    pub fn number(&self, position: usize) -> Result<f64, RowError> {
        self.get(position).as_f64().ok_or_else(|| self.mismatch(position))
    }

    pub fn integer(&self, position: usize) -> Result<i64, RowError> {
        self.get(position).as_i64().ok_or_else(|| self.mismatch(position))
    }

    /// A whole number that is not negative.
    pub fn size(&self, position: usize) -> Result<usize, RowError> {
        match self.integer(position)? {
            negative @ ..0 => {
                let name = self.function.param(position).map_or("", |param| param.name);
                Err(self.error(format_args!("`{name}` cannot be negative, as {negative} is")))
            }
            size => Ok(size.try_into().unwrap_or(usize::MAX)),
        }
    }

    /// Null is false.
    pub fn flag(&self, position: usize) -> Result<bool, RowError> {
        match self.get(position) {
            Value::Bool(flag) => Ok(*flag),
            Value::Null => Ok(false),
            _ => Err(self.mismatch(position)),
        }
    }

    /// Any value, printed.
    pub fn text(&self, position: usize) -> Cow<'a, str> {
        match self.get(position) {
            Value::Time(time) => time.go_text().into(),
            other => plain_text(other),
        }
    }

    /// Only a string, or bytes that are text.
    pub fn string(&self, position: usize) -> Result<&'a str, RowError> {
        self.get(position).as_text().ok_or_else(|| self.mismatch(position))
    }

    /// Bytes as they are, and any other value printed.
    pub fn bytes(&self, position: usize) -> Cow<'a, [u8]> {
        match self.get(position) {
            Value::Bytes(bytes) => Cow::Borrowed(bytes),
            Value::Str(text) => Cow::Borrowed(text.as_bytes()),
            other => Cow::Owned(other.to_string().into_bytes()),
        }
    }

    /// Null is empty.
    pub fn array(&self, position: usize) -> Result<&'a [Value], RowError> {
        match self.get(position) {
            Value::Array(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(self.mismatch(position)),
        }
    }

    pub fn object(&self, position: usize) -> Result<RowRef<'a>, RowError> {
        match self.get(position) {
            Value::Object(row) => Ok(row.view()),
            _ => Err(self.mismatch(position)),
        }
    }

    /// A float as a result. Infinity and NaN are errors, as no format could carry them.
    pub fn finite(&self, result: f64) -> Outcome {
        if result.is_finite() {
            return Ok(Value::Float(result));
        }
        let operands: Vec<_> = self.all().map(Value::describe).collect();
        let problem = if result.is_nan() { "undefined" } else { "infinite" };
        Err(self.error(format_args!("the result for {} is {problem}", operands.join(" and "))))
    }

    #[cold]
    pub fn error(&self, why: impl Display) -> RowError {
        RowError::new(format_args!("{}: {why}", self.function.signature()))
    }

    #[cold]
    fn mismatch(&self, position: usize) -> RowError {
        self.error(self.function.param(position).map(|param| param.mismatch(self.get(position))).unwrap_or_default())
    }

    fn result_for_null(&self) -> Option<Value> {
        match self.function.on_null {
            OnNull::Run => None,
            _ if !self.all().any(Value::is_null) => None,
            OnNull::Null => Some(Value::Null),
            OnNull::False => Some(Value::Bool(false)),
            OnNull::Integer(integer) => Some(Value::Int(integer)),
        }
    }
}

/// All that the body of a scalar function is given.
pub(super) struct Call<'a> {
    args: Args<'a>,
    pub cx: &'a Context<'a>,
    pub event_time: Timestamp,
    compiled: Option<&'a (dyn Any + Send + Sync)>,
    shapes: &'a mut ShapeCache,
}

impl<'a> std::ops::Deref for Call<'a> {
    type Target = Args<'a>;

    fn deref(&self) -> &Args<'a> {
        &self.args
    }
}

impl<'a> Call<'a> {
    /// What the function's [`Param::compiled`](super::Param::compiled) argument stands for.
    pub fn compiled<T: Compile>(&self) -> &'a T {
        self.compiled.and_then(|compiled| compiled.downcast_ref()).expect("the declaration names this type")
    }

    pub fn time(&self, position: usize) -> Result<DateTime, RowError> {
        read_time(self.get(position), self.cx).map_err(|why| self.error(why))
    }

    /// Objects with the same names share a shape, which keeps later access to them fast.
    pub fn build_object(&mut self, members: Members<'_>) -> Value {
        let shape = self.shapes.get(members.keys().copied()).clone();
        Row::new(shape, members.into_values().collect::<Box<_>>()).into()
    }

    /// Calls a scalar function of one argument.
    pub fn apply(&mut self, function: &'static Function, argument: &Value) -> Outcome {
        let values = [Cow::Borrowed(argument)];
        let args = Args::new(function, &values);
        match (function.body, args.result_for_null()) {
            (_, Some(result)) => Ok(result),
            (Body::Scalar(body), _) => {
                body(&mut Call { args, cx: self.cx, event_time: self.event_time, compiled: None, shapes: self.shapes })
            }
            _ => Ok(argument.clone()),
        }
    }

    /// Fails unless a result may be this large.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<(), RowError> {
        let limit = self.cx.env.limits.payload_bytes;
        if bytes > limit {
            return Err(self.error(format_args!("the result passes {limit} bytes; raise limits.payload_bytes")));
        }
        Ok(())
    }

    /// Adds the least that `value` would take as JSON to `bytes`, and stops as soon as that or its
    /// depth passes a limit. So whatever arrived as a payload is within the limits.
    pub fn measure(&self, value: &Value, bytes: usize, depth: usize) -> Result<usize, RowError> {
        let deepest = self.cx.env.limits.json_depth;
        let bytes = match value {
            Value::Str(text) => bytes + text.len(),
            Value::Bytes(data) => bytes + data.len(),
            Value::Array(_) | Value::Object(_) if depth >= deepest => {
                return Err(self.error(format_args!("the result nests deeper than {deepest}; raise limits.json_depth")));
            }
            Value::Array(items) => {
                items.iter().try_fold(bytes, |bytes, item| self.measure(item, bytes + 1, depth + 1))?
            }
            Value::Object(row) => row
                .view()
                .iter()
                .try_fold(bytes, |bytes, (name, member)| self.measure(member, bytes + name.len() + 4, depth + 1))?,
            _ => bytes + 1,
        };
        self.reserve(bytes).map(|()| bytes)
    }
}
