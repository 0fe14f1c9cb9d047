//! Running an expression on an event.
//!
//! Invariant: what already exists, in the row or in the expression, is borrowed and not copied.

use std::borrow::{Borrow, Cow};

use brooklet_core::data::{EventRef, Key, RowError, RowRef, Value};

use super::Context;
use super::access::{NULL, element, slice};
use super::arithmetic::negate;
use super::compare::{Comparison, Search};
use super::like::LikePattern;
use super::node::{Among, Case, Condition, Expr, Like, Membership, Node, Operation, Slice};

type Evaluated<'a> = Result<Cow<'a, Value>, RowError>;

impl Expr {
    #[inline]
    pub fn eval<'a>(&'a mut self, event: EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
        self.on(&event, cx)
    }

    #[inline]
    pub fn value(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Result<Value, RowError> {
        self.on(&event, cx).map(Cow::into_owned)
    }

    /// The value of a column or a constant, where it lies. `None` for an expression that must be evaluated.
    #[inline(always)]
    pub fn in_place<'a>(&'a mut self, row: RowRef<'a>) -> Option<&'a Value> {
        match &mut self.0 {
            Node::Column(column) => Some(column.read(row)),
            Node::Literal(value) | Node::Folded(value) => Some(value),
            _ => None,
        }
    }

    /// The expression as a condition: null is false, and anything else but a boolean is an error.
    #[inline(always)]
    pub fn test<'a>(&mut self, event: impl Borrow<EventRef<'a>>, cx: &Context<'_>) -> Result<bool, RowError> {
        self.holds(event.borrow(), cx)
    }

    /// Leaves are read in place; only a compound expression costs a call.
    #[inline]
    pub(super) fn on<'a>(&'a mut self, event: &EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
        match &mut self.0 {
            Node::Literal(value) | Node::Folded(value) => Ok(Cow::Borrowed(value)),
            Node::Column(column) => Ok(Cow::Borrowed(column.read(event.row))),
            compound => compound.eval(event, cx),
        }
    }

    #[inline]
    fn holds(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
        match &mut self.0 {
            Node::Condition(Condition::Threshold(threshold)) => {
                let (column, comparison, constant) = &mut **threshold;
                comparison.test(column.read(event.row), constant, cx)
            }
            Node::Condition(condition) => condition.holds(event, cx),
            other => other.truth(event, cx).map(|truth| truth == Some(true)),
        }
    }
}

/// Fills `key` with the value of each expression. After an error it holds no key.
#[inline(always)]
pub fn eval_key<'a>(
    parts: &mut [Expr],
    event: impl Borrow<EventRef<'a>>,
    cx: &Context<'_>,
    key: &mut Key,
) -> Result<(), RowError> {
    fill_key(parts, event.borrow(), cx, key)
}

/// Overwrites the last key in place, since its values are nearly always of the same kinds.
fn fill_key(parts: &mut [Expr], event: &EventRef<'_>, cx: &Context<'_>, key: &mut Key) -> Result<(), RowError> {
    if key.len() != parts.len() {
        key.resize(parts.len(), Value::Null);
    }
    for (part, slot) in parts.iter_mut().zip(key.iter_mut()) {
        match part.in_place(event.row) {
            Some(value) => slot.copy_from(value),
            None => *slot = part.0.eval(event, cx)?.into_owned(),
        }
    }
    Ok(())
}

impl Node {
    fn eval<'a>(&'a mut self, event: &EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
        let built = match self {
            Self::Literal(value) | Self::Folded(value) => return Ok(Cow::Borrowed(value)),
            Self::Column(column) => return Ok(Cow::Borrowed(column.read(event.row))),
            Self::Member(object, member) => {
                return object.on(event, cx).map(|object| match object {
                    Cow::Borrowed(object) => Cow::Borrowed(member.member_of(object)),
                    Cow::Owned(object) => Cow::Owned(member.member_of(&object).clone()),
                });
            }
            Self::Index(operands) => return index(operands, event, cx),
            Self::Case(case) => return case.eval(event, cx),
            Self::Coalesce(operands) => return coalesce(operands, event, cx),
            Self::Row(whole) => Ok(whole.read(event.row)),
            Self::Meta(None) => Ok(event.envelope.meta.map(|meta| meta.to_row()).into()),
            Self::Meta(Some(key)) => Ok(event.envelope.meta.and_then(|meta| meta.get(key)).into()),
            Self::Slice(slice) => slice.eval(event, cx),
            Self::Negate(operand) => operand.on(event, cx).and_then(|value| negate(&value)),
            Self::Arithmetic(operation) => operation.eval(event, cx),
            Self::Call(site) => site.eval(event, cx),
            Self::ReadTime(read) => read.eval(event, cx),
            Self::Condition(Condition::Not(operand)) => {
                operand.0.truth(event, cx).map(|truth| truth.map(|truth| !truth).into())
            }
            Self::Condition(condition) => condition.holds(event, cx).map(Value::Bool),
            Self::Failure(reason) => reason.on(event, cx).and_then(|reason| Err(RowError::new(reason))),
        };
        built.map(Cow::Owned)
    }

    /// `None` for null.
    fn truth(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<Option<bool>, RowError> {
        match &*self.eval(event, cx)? {
            Value::Bool(flag) => Ok(Some(*flag)),
            Value::Null => Ok(None),
            other => Err(RowError::new(format_args!("a condition must be true or false, not {}", other.describe()))),
        }
    }
}

fn index<'a>([container, index]: &'a mut [Expr; 2], event: &EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
    match (container.on(event, cx)?, index.on(event, cx)?) {
        (Cow::Borrowed(container), index) => element(container, &index),
        (Cow::Owned(container), index) => Ok(Cow::Owned(element(&container, &index)?.into_owned())),
    }
}

fn coalesce<'a>(operands: &'a mut [Expr], event: &EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
    for operand in operands {
        let value = operand.on(event, cx)?;
        if !value.is_null() {
            return Ok(value);
        }
    }
    Ok(Cow::Borrowed(&NULL))
}

impl Slice {
    fn eval(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<Value, RowError> {
        let array = self.array.on(event, cx)?;
        let from = self.from.as_mut().map(|from| from.on(event, cx)).transpose()?;
        let to = self.to.as_mut().map(|to| to.on(event, cx)).transpose()?;
        slice(&array, from.as_deref(), to.as_deref())
    }
}

impl Operation {
    fn eval(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<Value, RowError> {
        let [left, right] = &mut self.operands;
        match self.operator.apply(&*left.on(event, cx)?, &*right.on(event, cx)?) {
            Ok(Value::Null) if self.null_is_false => Ok(Value::Bool(false)),
            result => result,
        }
    }
}

impl Case {
    fn eval<'a>(&'a mut self, event: &EventRef<'a>, cx: &Context<'_>) -> Evaluated<'a> {
        let subject = self.subject.as_mut().map(|subject| subject.on(event, cx)).transpose()?;
        let mut search = Search::default();
        for (when, then) in &mut self.arms {
            let is_chosen = match &subject {
                Some(subject) => search.finds(subject, &*when.on(event, cx)?, cx),
                None => when.holds(event, cx)?,
            };
            if is_chosen {
                return then.on(event, cx);
            }
        }
        search.not_found()?;
        self.otherwise.as_mut().map_or(Ok(Cow::Borrowed(&NULL)), |otherwise| otherwise.on(event, cx))
    }
}

impl Condition {
    fn holds(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
        match self {
            Self::Threshold(threshold) => threshold.1.test(threshold.0.read(event.row), &threshold.2, cx),
            Self::Compare(comparison, operands) => compare(*comparison, operands, event, cx),
            Self::All(terms) => any_is(false, terms, event, cx).map(|found| !found),
            Self::Any(terms) => any_is(true, terms, event, cx),
            Self::Not(operand) => operand.0.truth(event, cx).map(|truth| truth == Some(false)),
            Self::IsNull { operand, negated } => operand.on(event, cx).map(|value| value.is_null() != *negated),
            Self::Between { operands, negated } => between(operands, *negated, event, cx),
            Self::In(membership) => membership.holds(event, cx),
            Self::Like(like) => like.holds(event, cx),
        }
    }
}

fn compare(
    how: Comparison,
    operands: &mut [Expr; 2],
    event: &EventRef<'_>,
    cx: &Context<'_>,
) -> Result<bool, RowError> {
    let [left, right] = operands;
    how.test(&*left.on(event, cx)?, &*right.on(event, cx)?, cx)
}

/// Stops at the first term that is `sought`. That term decides the result even if an earlier one
/// failed, so the order of the terms does not matter.
#[inline]
fn any_is(sought: bool, terms: &mut [Expr], event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
    let mut failure = None;
    for term in terms {
        match term.holds(event, cx) {
            Ok(holds) if holds == sought => return Ok(true),
            Ok(_) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(false), Err)
}

fn between(operands: &mut [Expr; 3], negated: bool, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
    let [value, low, high] = operands;
    let value = value.on(event, cx)?;
    let low = low.on(event, cx)?;
    let high = high.on(event, cx)?;
    if value.is_null() || low.is_null() || high.is_null() {
        return Ok(false);
    }
    let reaches_low = Comparison::GreaterOrEqual.test(&value, &low, cx);
    let keeps_to_high = Comparison::LessOrEqual.test(&value, &high, cx);
    let inside = match (reaches_low, keeps_to_high) {
        (Ok(false), _) | (_, Ok(false)) => false,
        (Err(error), _) | (_, Err(error)) => return Err(error),
        (Ok(true), Ok(true)) => true,
    };
    Ok(inside != negated)
}

impl Membership {
    fn holds(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
        let sought = self.sought.on(event, cx)?;
        let mut search = Search::default();
        let found = match &mut self.among {
            Among::Array(array) => match &*array.on(event, cx)? {
                Value::Array(_) if sought.is_null() => return Ok(false),
                Value::Array(items) => items.iter().any(|item| search.finds(&sought, item, cx)),
                _ => false,
            },
            _ if sought.is_null() => return Ok(false),
            Among::Set { members, .. } if matches!(*sought, Value::Time(_)) => {
                members.iter().any(|member| search.finds(&sought, member, cx))
            }
            Among::Set { members, sample } => members.contains(&*sought) || search.finds(&sought, sample, cx),
            Among::List(items) => items.iter_mut().any(|item| match item.on(event, cx) {
                Ok(item) => search.finds(&sought, &item, cx),
                Err(error) => {
                    search.note_failed_candidate(error);
                    false
                }
            }),
        };
        Ok((found || search.not_found()?) != self.negated)
    }
}

impl Like {
    fn holds(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
        let text = self.text.on(event, cx)?;
        let pattern = self.pattern.on(event, cx)?;
        if let (Some(text), Some(pattern)) = (text.as_text(), pattern.as_text()) {
            let compiled = self.compiled.get(pattern, |pattern| LikePattern::compile(pattern, &cx.env.limits));
            let compiled = compiled.map_err(RowError::new)?;
            compiled.check_cost(text, &cx.env.limits).map_err(|why| RowError::new(format_args!("LIKE: {why}")))?;
            return Ok(compiled.matches(text) != self.negated);
        }
        if text.is_null() || pattern.is_null() {
            return Ok(false);
        }
        Err(RowError::new(format_args!("LIKE takes two strings, not {} and {}", text.describe(), pattern.describe())))
    }
}
