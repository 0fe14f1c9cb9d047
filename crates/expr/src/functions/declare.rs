//! How a function is declared, and the checks that follow from its declaration.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;

use super::call::Call;
use crate::analytic::{Invocation, Memory};
use crate::{Environment, Expr, ExprError, convert};

pub(super) type Scalar = fn(&mut Call<'_>) -> Result<Value, RowError>;
pub(crate) type Step = fn(&Invocation<'_>, &mut Memory) -> Result<Value, RowError>;
type ExtraCheck = fn(&[Expr]) -> Result<(), ExprError>;
pub(super) type Compiled = Arc<dyn Any + Send + Sync>;
pub(super) type Compiler = fn(&str, &Limits) -> Result<Compiled, ExprError>;

/// Where a call may stand, and what evaluates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Scalar,
    Analytic,
    Aggregate,
    ChangedColumns,
    Unnest,
    Extract,
    RowNumber,
    Meta,
    WindowStart,
    WindowEnd,
    WindowTrigger,
    AlertValue,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    Scalar(Scalar),
    /// Unlike other functions, it stops at the first argument that it needs.
    Coalesce,
    /// It evaluates only the branch that its condition picks.
    If,
    Analytic(Step),
    /// The planner turns the call into something else.
    Planned(Role),
}

/// What a result depends on besides the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depends {
    Nothing,
    /// The rule or the process, which may change between planning and running.
    Setting,
    EventTime,
    Hits,
    /// The clock, or chance.
    Moment,
}

/// What a scalar function gives where an argument is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnNull {
    Null,
    False,
    Integer(i64),
    /// Whatever its body decides.
    Run,
}

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    aliases: &'static [&'static str],
    pub(super) params: &'static [Param],
    pub(super) body: Body,
    pub(super) on_null: OnNull,
    pub(crate) depends: Depends,
    extra_check: Option<ExtraCheck>,
    pub doc: &'static str,
    pub example: Example,
}

#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// The input, as JSON objects one after another.
    pub rows: &'static str,
    pub call: &'static str,
    /// As JSON, with `, then ` between the results of several rows.
    pub result: &'static str,
}

impl Function {
    const fn new(name: &'static str, params: &'static [Param], body: Body) -> Self {
        Self {
            name,
            aliases: &[],
            params,
            body,
            on_null: OnNull::Null,
            depends: Depends::Nothing,
            extra_check: None,
            doc: "",
            example: Example { rows: "", call: "", result: "" },
        }
    }

    pub(super) const fn scalar(name: &'static str, params: &'static [Param], body: Scalar) -> Self {
        Self::new(name, params, Body::Scalar(body))
    }

    pub(super) const fn analytic(name: &'static str, params: &'static [Param], step: Step) -> Self {
        Self::new(name, params, Body::Analytic(step))
    }

    pub(super) const fn planned(name: &'static str, params: &'static [Param], role: Role) -> Self {
        Self::new(name, params, Body::Planned(role))
    }

    pub(super) const fn first_non_null(name: &'static str, params: &'static [Param]) -> Self {
        Self::new(name, params, Body::Coalesce)
    }

    pub(super) const fn branching(name: &'static str, params: &'static [Param]) -> Self {
        Self::new(name, params, Body::If)
    }

    pub const fn aggregate(name: &'static str, params: &'static [Param]) -> Self {
        Self::planned(name, params, Role::Aggregate)
    }

    pub(super) const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn on_null(self, on_null: OnNull) -> Self {
        Self { on_null, ..self }
    }

    pub(super) const fn depends_on(self, depends: Depends) -> Self {
        Self { depends, ..self }
    }

    /// A further check at creation, after those of the arguments' number and types.
    pub(super) const fn checked_by(self, check: ExtraCheck) -> Self {
        Self { extra_check: Some(check), ..self }
    }

    pub const fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    pub const fn given(self, rows: &'static str) -> Self {
        Self { example: Example { rows, ..self.example }, ..self }
    }

    pub const fn example(self, call: &'static str, result: &'static str) -> Self {
        Self { example: Example { call, result, ..self.example }, ..self }
    }

    pub fn counts_hits(&self) -> bool {
        self.depends == Depends::Hits
    }

    /// Whether the hits that it counts are those of whole windows.
    pub fn counts_windows(&self) -> bool {
        self.name.starts_with("last_agg_hit_")
    }

    pub fn takes_array_at(&self, position: usize) -> bool {
        // `cardinality` is declared to take anything, since it gives 0 for what is no array.
        self.name == "cardinality" || self.param(position).is_some_and(|param| matches!(param.kind, Kind::Array))
    }

    pub fn reads_event_time(&self) -> bool {
        self.depends == Depends::EventTime
    }

    /// Whether it reads the clock or goes by chance.
    pub fn is_volatile(&self) -> bool {
        self.depends == Depends::Moment
    }

    /// Whether the argument at `position` is read as a time.
    pub fn takes_time_at(&self, position: usize) -> bool {
        self.params.get(position).is_some_and(|param| matches!(param.kind, Kind::Time))
    }

    pub fn role(&self) -> Role {
        match self.body {
            Body::Scalar(_) | Body::Coalesce | Body::If => Role::Scalar,
            Body::Analytic(_) => Role::Analytic,
            Body::Planned(role) => role,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub(crate) fn step(&self) -> Result<Step, ExprError> {
        match self.body {
            Body::Analytic(step) => Ok(step),
            _ => Err(ExprError(format!("`{}` is not an analytic function, so it takes no OVER", self.name))),
        }
    }

    /// The parameter that the argument at `position` fills.
    pub(super) fn param(&self, position: usize) -> Option<&'static Param> {
        self.params.get(position).or(self.params.last().filter(|last| last.is_repeated))
    }

    pub(super) fn takes(&self, count: usize) -> bool {
        count >= self.fewest_args() && (count == 0 || self.param(count - 1).is_some())
    }

    fn fewest_args(&self) -> usize {
        self.params.iter().filter(|param| !param.is_optional).count()
    }

    /// Refuses a wrong number of arguments, and a literal of a wrong type.
    pub fn check(&self, args: &[Expr]) -> Result<(), ExprError> {
        let refuse = |why: String| ExprError(format!("{}: {why}", self.signature()));
        if !self.takes(args.len()) {
            let wanted = match (self.fewest_args(), self.params.len()) {
                (fewest, most) if self.takes(most + 1) => format!("{fewest} or more arguments"),
                (1, 1) => "1 argument".to_owned(),
                (fewest, most) if fewest == most => format!("{most} arguments"),
                (fewest, most) => format!("{fewest} to {most} arguments"),
            };
            return Err(refuse(format!(
                "it takes {wanted}, not {}. {} For example, {}",
                args.len(),
                self.doc,
                self.example
            )));
        }
        for (position, arg) in args.iter().enumerate() {
            if let (Some(param), Some(literal)) = (self.param(position), arg.as_literal())
                && !param.kind.allows(literal)
            {
                return Err(refuse(param.mismatch(literal)));
            }
        }
        self.extra_check.map_or(Ok(()), |check| check(args).map_err(|ExprError(why)| refuse(why)))
    }

    /// `substring(s, from[, to])`.
    pub fn signature(&self) -> String {
        let mut text = format!("{}(", self.name);
        for (position, param) in self.params.iter().enumerate() {
            text += if param.is_optional { "[" } else { "" };
            text += if position > 0 { ", " } else { "" };
            text += param.name;
            text += if param.is_repeated { ", …" } else { "" };
        }
        text + &"]".repeat(self.params.len() - self.fewest_args()) + ")"
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.call)?;
        if !self.rows.is_empty() {
            write!(f, " on `{}`", self.rows)?;
        }
        write!(f, " gives `{}`", self.result.replace(", then ", "`, then `"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    is_optional: bool,
    is_repeated: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Any,
    Number,
    Integer,
    Text,
    Boolean,
    Array,
    Object,
    Time,
    /// Text that stands for something else, such as a regular expression. A function has at most one.
    Compiled(Compiler),
}

/// What the text of an argument is turned into: once if it is constant, and else when it changes.
pub(super) trait Compile: Any + Send + Sync + Sized {
    fn compile(source: &str, limits: &Limits) -> Result<Self, ExprError>;
}

macro_rules! param_kinds {
    ($($constructor:ident => $kind:ident),*) => {$(
        pub const fn $constructor(name: &'static str) -> Self {
            Self { name, kind: Kind::$kind, is_optional: false, is_repeated: false }
        }
    )*};
}

impl Param {
    param_kinds!(
        any => Any, number => Number, integer => Integer, text => Text, boolean => Boolean, array => Array,
        object => Object, time => Time
    );

    pub(super) const fn compiled<T: Compile>(name: &'static str) -> Self {
        Self { kind: Kind::Compiled(|source, limits| Ok(Arc::new(T::compile(source, limits)?))), ..Self::any(name) }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Only the last parameter can repeat.
    pub const fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }

    pub(super) fn mismatch(&self, value: &Value) -> String {
        format!("`{}` must be {}, not {}", self.name, self.kind.name(), value.describe())
    }
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Any => "of another type",
            Self::Number => "a number",
            Self::Integer => "a whole number",
            Self::Text | Self::Compiled(_) => "a string",
            Self::Boolean => "true or false",
            Self::Array => "an array",
            Self::Object => "an object",
            Self::Time => "a time",
        }
    }

    fn allows(self, literal: &Value) -> bool {
        match (self, literal) {
            (Self::Any, _) | (_, Value::Null) => true,
            (Self::Number, _) => literal.as_number().is_some(),
            (Self::Integer, _) => literal.as_i64().is_some(),
            (Self::Time, _) => convert::read_time(literal, &Environment::default().at(0)).is_ok(),
            (Self::Text | Self::Compiled(_), Value::Str(_))
            | (Self::Boolean, Value::Bool(_))
            | (Self::Array, Value::Array(_))
            | (Self::Object, Value::Object(_)) => true,
            _ => false,
        }
    }
}
