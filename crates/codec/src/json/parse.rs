//! Reads JSON text into values, and a payload's objects straight into a batch.
//!
//! Invariant: text that cannot be read from end to end yields no row at all.

use std::mem;
use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, Row, RowError, Shape, Text, Value, ValueList};
use brooklet_core::settings::Limits;

use super::firmware::{self, Repaired};
use super::keys::{KeyId, Keys};
use super::number::{self, Scanned};
use super::problem::{Cause, Problem, Step, expected};
use super::string;
use crate::decoding::payload_fault;

/// Values are built, printed and dropped by recursion, so no setting may allow more than this.
const MAX_DEPTH: usize = 512;
/// A list that grew beyond so many values is not kept for reuse.
const MAX_SPARE_LENGTH: usize = 1024;

/// Where the values of an object or array go. A debug build does not inline it, as deep nesting would overflow its stack.
trait Stage {
    fn stage(&mut self, value: Value);
}

impl Stage for Batch {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn stage(&mut self, value: Value) {
        Batch::stage(self, value);
    }
}

impl Stage for ValueList {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn stage(&mut self, value: Value) {
        self.push(value);
    }
}

/// What a value lies in.
#[derive(Clone, Copy)]
struct Container {
    /// The nearest key above it.
    owner: KeyId,
    /// How many objects and arrays are open around it.
    depth: u32,
}

impl Container {
    const TOP: Self = Self { owner: KeyId::ROOT, depth: 0 };
}

#[derive(Debug)]
pub struct Parser {
    keys: Keys,
    scratch: String,
    spare_lists: Vec<ValueList>,
    depth_limit: usize,
    /// Whether whole numbers divide as integers.
    pub integers: bool,
    grammar: Grammar,
    /// Set once the payload being read has needed the firmware grammar.
    has_repaired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grammar {
    Strict,
    /// JSON, and what [`firmware`] reads besides.
    Firmware,
}

impl Parser {
    pub fn new(limits: &Limits) -> Self {
        let depth_limit = limits.json_depth.min(MAX_DEPTH);
        Self {
            keys: Keys::default(),
            scratch: String::new(),
            spare_lists: Vec::new(),
            depth_limit,
            integers: false,
            grammar: Grammar::Strict,
            has_repaired: false,
        }
    }

    /// A parser for what devices send, where one misprinted value must not cost the readings beside it.
    pub fn for_payloads(limits: &Limits) -> Self {
        Self { grammar: Grammar::Firmware, ..Self::new(limits) }
    }

    pub fn value_of(&mut self, text: &str) -> Result<Value, RowError> {
        let mut list = self.spare_lists.pop().unwrap_or_default();
        let outcome = self.value(text, 0, Container::TOP, &mut list).and_then(|end| expect_end(text, end));
        let value = list.last_mut().map(mem::take).unwrap_or_default();
        self.recycle(list);
        self.keys.trim();
        self.has_repaired = false;
        outcome.map(|_| value).map_err(|problem| problem.explain(text))
    }

    /// Adds a row for an object, or for each object of an array. `out` counts a payload that had to be repaired.
    #[inline]
    pub fn rows_of(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let lossy;
        let text = match str::from_utf8(payload) {
            Ok(text) => text,
            Err(_) => {
                self.has_repaired = true;
                lossy = String::from_utf8_lossy(payload);
                &lossy
            }
        };
        let before = out.len();
        let start = skip_blanks(text, 0);
        let mut stray = None;
        let end = match text.as_bytes().get(start) {
            Some(b'{') => self.row(text, start, Container::TOP, envelope, out),
            Some(b'[') => self.rows(text, start, envelope, out, &mut stray),
            _ => self.stray(text, start, Container::TOP, &mut stray),
        };
        if let Err(problem) = end.and_then(|end| self.expect_payload_end(text, end)) {
            out.retract_rows(before);
            self.keys.trim();
            self.has_repaired = false;
            return Err(problem.explain(text));
        }
        if self.has_repaired {
            self.has_repaired = false;
            out.repaired += u32::from(out.len() > before);
        }
        match stray {
            Some(kind) => Err(payload_fault(format!("a row must be a JSON object, not {kind}"), text.as_bytes())),
            None => Ok(()),
        }
    }

    #[inline]
    fn expect_payload_end(&mut self, text: &str, at: usize) -> Step {
        match expect_end(text, at) {
            Err(_) if self.grammar == Grammar::Firmware && firmware::is_padding(&text[at..]) => {
                self.has_repaired = true;
                Ok(text.len())
            }
            outcome => outcome,
        }
    }

    /// An element that is not an object does not cost the others their rows.
    fn rows(
        &mut self,
        text: &str,
        start: usize,
        envelope: Envelope<'_>,
        out: &mut Batch,
        stray: &mut Option<&'static str>,
    ) -> Step {
        let place = self.enter(Container::TOP, start)?;
        elements(text, start, |at| match text.as_bytes().get(at) {
            Some(b'{') => self.row(text, at, place, envelope, out),
            _ => self.stray(text, at, place, stray),
        })
    }

    #[inline(never)]
    fn row(&mut self, text: &str, start: usize, place: Container, envelope: Envelope<'_>, out: &mut Batch) -> Step {
        let (last, end) = self.members(text, start, place, out)?;
        let ending = self.keys.ending(last);
        out.begin_result();
        if ending.repeats_keys {
            let row = last_of_each_key(&ending.shape, out.staged());
            out.unstage();
            out.stage_all(row.view().values);
            out.commit(row.view().shape, envelope);
        } else {
            out.commit(&ending.shape, envelope);
        }
        self.keys.trim();
        Ok(end)
    }

    /// Reads a value that stands where a row should, and notes its kind.
    #[cold]
    fn stray(&mut self, text: &str, at: usize, place: Container, kind: &mut Option<&'static str>) -> Step {
        let mut list = ValueList::default();
        let end = self.value(text, at, place, &mut list)?;
        self.keys.trim();
        *kind = kind.or(list.first().map(Value::kind));
        Ok(end)
    }

    #[inline(always)]
    fn enter(&self, place: Container, at: usize) -> Result<Container, Box<Problem>> {
        if place.depth as usize >= self.depth_limit {
            return Err(Cause::TooDeep(self.depth_limit).at(at));
        }
        Ok(Container { depth: place.depth + 1, ..place })
    }

    /// Stages the values of the object that opens at `start`. Gives its last key, and its end.
    #[inline(always)]
    fn members(
        &mut self,
        text: &str,
        start: usize,
        place: Container,
        out: &mut impl Stage,
    ) -> Result<(KeyId, usize), Box<Problem>> {
        let Container { owner, depth } = self.enter(place, start)?;
        let mut key = KeyId::ROOT;
        let mut likely = self.keys.first_within(owner);
        let mut at = start + 1;
        loop {
            let rest = &text.as_bytes()[at..];
            if rest.first() == Some(&b'}') {
                return Ok((key, at + 1));
            }
            (key, at) = match self.keys.lead_in(likely, rest) {
                Some(length) => (likely, at + length),
                None => match self.unforeseen_key(text, at, owner, key)? {
                    (Some(found), value_start) => (found, value_start),
                    (None, end) => return Ok((key, end)),
                },
            };
            likely = self.keys.next_after(key);
            at = self.value(text, at, Container { owner: key, depth }, out)?;
        }
    }

    /// Reads up to the value of the key after `previous`, or past the object's end if it has no more.
    #[inline(never)]
    fn unforeseen_key(
        &mut self,
        text: &str,
        start: usize,
        owner: KeyId,
        previous: KeyId,
    ) -> Result<(Option<KeyId>, usize), Box<Problem>> {
        let mut at = skip_blanks(text, start);
        if text.as_bytes().get(at) == Some(&b'}') {
            return Ok((None, at + 1));
        }
        if previous != KeyId::ROOT {
            at = expect(text, at, b',', "`,` or `}`")?;
        }
        let name_start = expect(text, at, b'"', "a key in double quotes")?;
        let (name, end) = match string::scan(text, name_start, &mut self.scratch) {
            Ok(found) => found,
            Err(problem) => {
                let (name, end) = self.repair_key(text, name_start).ok_or(problem)?;
                let value_start = skip_blanks(text, expect(text, end, b':', "`:`")?);
                // Without a lead, the next payload that has this key comes here too, and is counted.
                return Ok((Some(self.keys.learn(owner, previous, &name, "")), value_start));
            }
        };
        let value_start = skip_blanks(text, expect(text, end, b':', "`:`")?);
        Ok((Some(self.keys.learn(owner, previous, name, &text[start..value_start])), value_start))
    }

    #[inline(always)]
    fn value(&mut self, text: &str, at: usize, place: Container, out: &mut impl Stage) -> Step {
        let at = skip_blanks(text, at);
        let rest = &text.as_bytes()[at..];
        let (value, end) = match rest.first() {
            Some(b'0'..=b'9' | b'-') => {
                let (scanned, end) = match number::scan(text, at) {
                    Ok(found) => found,
                    Err(problem) => return self.repair(text, at, problem, out),
                };
                match scanned {
                    Scanned::Whole(whole) if self.integers => out.stage(Value::Int(whole)),
                    Scanned::Whole(whole) => out.stage(Value::Whole(whole)),
                    Scanned::Float(float) => out.stage(Value::Float(float)),
                    Scanned::Big(big) => out.stage(Value::Big(big)),
                }
                return Ok(end);
            }
            Some(b'"') => {
                let (string, end) = match string::scan(text, at + 1, &mut self.scratch) {
                    Ok(found) => found,
                    Err(problem) => return self.repair(text, at, problem, out),
                };
                // Staged apart, a short string goes straight from registers to its place.
                if string.len() <= size_of::<Text>() {
                    out.stage(Value::Str(Text::new(string)));
                } else {
                    stage_long_string(string, out);
                }
                return Ok(end);
            }
            Some(b'{') => {
                let (row, end) = self.object(text, at, place)?;
                out.stage(Value::Object(row));
                return Ok(end);
            }
            Some(b'[') => self.array(text, at, place)?,
            _ if rest.starts_with(b"true") => (Value::Bool(true), at + 4),
            _ if rest.starts_with(b"false") => (Value::Bool(false), at + 5),
            _ if rest.starts_with(b"null") => (Value::Null, at + 4),
            _ => return self.repair(text, at, expected("a value", at), out),
        };
        out.stage(value);
        Ok(end)
    }

    /// Reads a key that holds raw control characters, and says where it ends.
    #[cold]
    fn repair_key(&mut self, text: &str, at: usize) -> Option<(String, usize)> {
        self.has_repaired = self.grammar == Grammar::Firmware;
        string::scan_with_controls(text, at).filter(|_| self.has_repaired)
    }

    /// Stages the value at `at`, which is not JSON because of `problem`, if firmware is known to print it.
    #[cold]
    #[inline(never)]
    fn repair(&mut self, text: &str, at: usize, problem: Box<Problem>, out: &mut impl Stage) -> Step {
        if self.grammar == Grammar::Strict {
            return Err(problem);
        }
        let (repaired, end) = firmware::scan(text, at).ok_or(problem)?;
        out.stage(match repaired {
            Repaired::NotFinite => Value::Null,
            Repaired::Number(Scanned::Whole(whole)) if self.integers => Value::Int(whole),
            Repaired::Number(Scanned::Whole(whole)) => Value::Whole(whole),
            Repaired::Number(Scanned::Float(float)) => Value::Float(float),
            Repaired::Number(Scanned::Big(big)) => Value::Big(big),
            Repaired::String(string) => string.into(),
        });
        self.has_repaired = true;
        Ok(end)
    }

    #[inline(never)]
    fn object(&mut self, text: &str, start: usize, place: Container) -> Result<(Arc<Row>, usize), Box<Problem>> {
        let mut list = self.spare_lists.pop().unwrap_or_default();
        let (last, end) = self.members(text, start, place, &mut list)?;
        let ending = self.keys.ending(last);
        let row = if ending.repeats_keys {
            last_of_each_key(&ending.shape, &mut list)
        } else {
            Row::new(ending.shape.clone(), list.take_all())
        };
        self.recycle(list);
        Ok((row.into(), end))
    }

    #[inline(never)]
    fn array(&mut self, text: &str, start: usize, place: Container) -> Result<(Value, usize), Box<Problem>> {
        let place = self.enter(place, start)?;
        let mut list = self.spare_lists.pop().unwrap_or_default();
        let end = elements(text, start, |at| self.value(text, at, place, &mut list))?;
        let items = list.iter_mut().map(mem::take).collect();
        self.recycle(list);
        Ok((Value::Array(items), end))
    }

    #[inline]
    fn recycle(&mut self, mut list: ValueList) {
        if list.capacity() <= MAX_SPARE_LENGTH {
            list.clear();
            self.spare_lists.push(list);
        }
    }
}

/// Has `element` read each element of the array that opens at `start`.
#[inline(always)]
fn elements(text: &str, start: usize, mut element: impl FnMut(usize) -> Step) -> Step {
    let mut at = skip_blanks(text, start + 1);
    if text.as_bytes().get(at) == Some(&b']') {
        return Ok(at + 1);
    }
    loop {
        at = skip_blanks(text, element(at)?);
        match text.as_bytes().get(at) {
            Some(b',') => at = skip_blanks(text, at + 1),
            Some(b']') => return Ok(at + 1),
            _ => return Err(expected("`,` or `]`", at)),
        }
    }
}

#[inline(never)]
fn stage_long_string(string: &str, out: &mut impl Stage) {
    out.stage(string.into());
}

#[cold]
fn last_of_each_key(shape: &Shape, values: &mut [Value]) -> Row {
    Row::from_pairs(shape.columns().iter().map(|column| column.name.clone()).zip(values.iter_mut().map(mem::take)))
}

#[inline(always)]
fn skip_blanks(text: &str, mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = text.as_bytes().get(at) {
        at += 1;
    }
    at
}

#[inline]
fn expect(text: &str, at: usize, byte: u8, what: &'static str) -> Step {
    let at = skip_blanks(text, at);
    if text.as_bytes().get(at) == Some(&byte) { Ok(at + 1) } else { Err(expected(what, at)) }
}

#[inline]
fn expect_end(text: &str, at: usize) -> Step {
    let at = skip_blanks(text, at);
    if at == text.len() { Ok(at) } else { Err(expected("the end of the text", at)) }
}
