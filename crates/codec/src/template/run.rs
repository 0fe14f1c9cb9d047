//! Runs a template once.
//!
//! Invariant: every step, and every byte that a function takes or gives, is paid for from one
//! budget. So a run ends soon even where it prints nothing, and no value grows without bound.

use std::borrow::Cow;
use std::fmt::Write as _;

use brooklet_core::data::{Timestamp, Value};

use crate::search_cost::Pattern;
use smallvec::{SmallVec, smallvec};

use super::ast::{Expr, Form, Node, ROOT, Range, Slot};
use super::datum::{Datum, Input};
use super::functions::{Body, Call, Function, Plain};
use super::{Outcome, Place, Problem, Template, json, path, url};

/// The budget, in multiples of `limits.template_bytes`.
const BUDGET_FACTOR: usize = 32;
/// What a step or a value costs, in bytes.
const STEP: usize = 16;
const MAX_VALUE_DEPTH: usize = 256;

pub fn run(template: &Template, input: Input<'_>, now: Timestamp, out: &mut String) -> Outcome<u64> {
    let budget = template.limits.template_bytes.saturating_mul(BUDGET_FACTOR);
    let (mut root, mut several): (_, SmallVec<[Datum<'_>; 8]>);
    let slots: &mut [Datum<'_>] = if template.slots == 1 {
        root = [Datum::Input(input)];
        &mut root
    } else {
        several = smallvec![Datum::from(None); template.slots];
        several[ROOT] = Datum::Input(input);
        &mut several
    };
    let mut run = Run { template, slots, now, out, budget, at: 0, misses: 0 };
    run.nodes(&template.nodes)?;
    Ok(run.misses)
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Onward,
    Break,
    Continue,
}

struct Run<'a, 'r> {
    template: &'a Template,
    slots: &'r mut [Datum<'a>],
    now: Timestamp,
    out: &'r mut String,
    budget: usize,
    /// Where the latest expression starts.
    at: usize,
    misses: u64,
}

impl<'a> Run<'a, '_> {
    #[inline]
    fn spend(&mut self, bytes: usize) -> Outcome<()> {
        let spent = || Problem::new(self.at, "the template does too much work; raise limits.template_bytes");
        self.budget = self.budget.checked_sub(bytes).ok_or_else(spent)?;
        Ok(())
    }

    fn pay_for(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if depth > MAX_VALUE_DEPTH {
            return Err(Problem::new(self.at, format!("a value nests more than {MAX_VALUE_DEPTH} deep")));
        }
        self.spend(STEP)?;
        match value {
            Value::Str(text) => self.spend(text.len()),
            Value::Bytes(bytes) => self.spend(bytes.len()),
            Value::Array(items) => items.iter().try_for_each(|item| self.pay_for(item, depth + 1)),
            Value::Object(row) => row.view().iter().try_for_each(|(name, member)| {
                self.spend(name.len())?;
                self.pay_for(member, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn nodes(&mut self, nodes: &'a [Node]) -> Outcome<Flow> {
        for node in nodes {
            let flow = self.node(node)?;
            if flow != Flow::Onward {
                return Ok(flow);
            }
            let limit = self.template.limits.template_bytes;
            if self.out.len() > limit {
                let reason = format!("the output is over {limit} bytes; raise limits.template_bytes");
                return Err(Problem::new(self.at, reason));
            }
        }
        Ok(Flow::Onward)
    }

    #[inline]
    fn node(&mut self, node: &'a Node) -> Outcome<Flow> {
        match node {
            Node::Text(text) => self.out.push_str(text),
            Node::Print(value) | Node::PrintInString(value, _) if let Some(place) = self.template.place => {
                self.print_in_address(value, place)?;
            }
            Node::Print(value) => {
                let datum = self.expr(value)?;
                self.print(datum);
            }
            Node::PrintInString(value, quoting) => {
                let start = self.out.len();
                let datum = self.expr(value)?;
                self.print(datum);
                json::escape(self.out, start, *quoting);
            }
            Node::Assign(slot, value) => self.slots[*slot] = self.expr(value)?,
            Node::Choice(branches, otherwise) => {
                for branch in branches {
                    let test = self.expr(&branch.test)?;
                    self.fill(&branch.slots, &test);
                    if test.is_true() {
                        return self.nodes(&branch.body);
                    }
                }
                return self.nodes(otherwise);
            }
            Node::Range(range) => return self.range(range),
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Onward)
    }

    fn fill(&mut self, slots: &[Slot], datum: &Datum<'a>) {
        slots.iter().for_each(|&slot| self.slots[slot] = datum.clone());
    }

    #[inline]
    fn print(&mut self, datum: Datum<'a>) {
        match &datum {
            Datum::Value(value) => match value.as_ref() {
                Value::Str(text) => self.out.push_str(text),
                Value::Int(whole) | Value::Whole(whole) => self.out.push_str(itoa::Buffer::new().format(*whole)),
                Value::Float(float) if (1e-4..1e15).contains(&float.abs()) => {
                    self.out.push_str(ryu::Buffer::new().format_finite(*float).trim_end_matches(".0"));
                }
                Value::Null => {
                    self.misses += 1;
                    self.out.push_str("<no value>");
                }
                other => _ = write!(self.out, "{}", Plain(other)),
            },
            Datum::Input(_) => _ = write!(self.out, "{}", datum.into_value()),
        }
    }

    #[inline]
    fn print_in_address(&mut self, value: &'a Expr, place: Place) -> Outcome<()> {
        let start = self.out.len();
        let datum = self.expr(value)?;
        self.print(datum);
        let maker = if let Form::Call { function, .. } = &value.form { function.name } else { "" };
        // `print` and `printf` spell a missing value as Go does.
        if self.misses > 0 || (!maker.is_empty() && self.out[start..].contains("<nil>")) {
            return Err(missing(value));
        }
        match place {
            Place::Name => Ok(()),
            Place::Url => url::escape(self.out, start, maker == "urlquery"),
            // The slashes in a date's layout are the template's own.
            Place::Path if matches!(maker, "date" | "dateInZone" | "date_in_zone" | "Format") => Ok(()),
            Place::Path => path::escape(self.out, start),
        }
        .map_err(|reason| Problem::new(value.at, reason))
    }

    fn range(&mut self, range: &'a Range) -> Outcome<Flow> {
        let over = match self.expr(&range.over)? {
            row @ Datum::Input(Input::Row(_)) => row.into_value().into(),
            other => other,
        };
        let position = |position: usize| Value::Int(position as i64);
        let value = if let Datum::Value(value) = &over { Some(value.as_ref()) } else { None };
        match value {
            Some(Value::Object(row)) => {
                self.spend(STEP * row.view().values.len())?;
                self.repeat(range, row.view().sorted().map(|(name, member)| (name.into(), member.clone().into())))
            }
            None | Some(Value::Null | Value::Array(_) | Value::Bytes(_)) => {
                self.repeat(range, (0..).map_while(|at| Some((position(at), over.element(at)?))))
            }
            Some(other) => {
                let reason = || Problem::new(range.over.at, format!("cannot range over {}", other.describe()));
                let count = other.as_i64().ok_or_else(reason)?;
                self.repeat(range, (0..count).map(|at| (Value::Int(at), Value::Int(at).into())))
            }
        }
    }

    fn repeat(&mut self, range: &'a Range, elements: impl Iterator<Item = (Value, Datum<'a>)>) -> Outcome<Flow> {
        let mut elements = elements.peekable();
        if elements.peek().is_none() {
            return self.nodes(&range.otherwise);
        }
        for (key, element) in elements {
            self.spend(STEP + key.heap_bytes() + copy_cost(&element))?;
            if let Some(slot) = range.key {
                self.slots[slot] = key.into();
            }
            self.fill(&range.slots, &element);
            if self.nodes(&range.body)? == Flow::Break {
                break;
            }
        }
        Ok(Flow::Onward)
    }

    #[inline]
    fn expr(&mut self, expr: &'a Expr) -> Outcome<Datum<'a>> {
        self.at = expr.at;
        let datum = match &expr.form {
            Form::Constant(value) => Some(value).into(),
            Form::Slot(slot) => self.slots[*slot].clone(),
            Form::Field(of, name) => match of.form {
                Form::Slot(slot) => self.slots[slot].field(name, &self.template.zone),
                _ => self.expr(of)?.field(name, &self.template.zone),
            }
            .map_err(|reason| Problem::new(expr.at, reason))?,
            Form::Call { function, args, pattern } => self.call(function, args, pattern.as_deref(), expr.at)?,
        };
        self.spend(STEP + copy_cost(&datum))?;
        Ok(datum)
    }

    /// The parser has checked the number of arguments.
    #[inline(never)]
    fn call(
        &mut self,
        function: &Function,
        args: &'a [Expr],
        pattern: Option<&Pattern>,
        at: usize,
    ) -> Outcome<Datum<'a>> {
        let failed = |reason| Problem::new(at, format!("{}: {reason}", function.name));
        match function.body {
            Body::FirstThatIs(wanted) => {
                let mut datum = self.expr(&args[0])?;
                for arg in &args[1..] {
                    if datum.is_true() == wanted {
                        break;
                    }
                    datum = self.expr(arg)?;
                }
                Ok(datum)
            }
            Body::Len => Ok(Value::Int(self.expr(&args[0])?.len().map_err(failed)? as i64).into()),
            Body::Index => args[1..].iter().try_fold(self.expr(&args[0])?, |of, key| {
                of.index(&self.argument(key)?, &self.template.zone).map_err(failed)
            }),
            Body::Pure(run) | Body::Matching(run) | Body::Updating(run) => {
                let mut values = SmallVec::<[Value; 4]>::new();
                for arg in args {
                    values.push(self.argument(arg)?);
                }
                let Template { limits, zone, .. } = self.template;
                let call = Call { args: &values, pattern, now: self.now, limits, zone };
                let value = run(&call).map_err(failed)?;
                self.at = at;
                self.pay_for(&value, 0)?;
                if let (Body::Updating(_), Some(Expr { form: Form::Slot(slot), .. })) = (&function.body, args.first()) {
                    self.slots[*slot] = value.clone().into();
                }
                Ok(value.into())
            }
        }
    }

    fn argument(&mut self, arg: &'a Expr) -> Outcome<Value> {
        let value = self.expr(arg)?.into_value();
        self.pay_for(&value, 0).map(|()| value)
    }
}

#[cold]
fn missing(value: &Expr) -> Box<Problem> {
    let reason = match &value.form {
        Form::Field(_, name) => {
            format!(r#"`{name}` has no value; select it, or give a default as in {{{{.{name} | default "unknown"}}}}"#)
        }
        _ => r#"a value is missing; select it, or give a default as in {{.site | default "unknown"}}"#.to_owned(),
    };
    Problem::new(value.at, reason)
}

/// Only a string that the run owns is copied; every other value is shared.
#[inline]
fn copy_cost(datum: &Datum<'_>) -> usize {
    match datum {
        Datum::Value(Cow::Owned(Value::Str(text))) => text.len(),
        _ => 0,
    }
}
