//! JSONPath, run on values as they are, so that nothing is converted and declared types survive.
//!
//! Invariant: a query is given a number of steps, and gives up when they are spent. Without that,
//! `$..*..*..*` would take time exponential in its length.

mod parse;

use std::cmp::Ordering;

use brooklet_core::data::{Text, Value};
use regex::Regex;

use brooklet_codec::search_cost::{Search, SearchCost};

#[derive(Debug)]
pub(super) struct JsonPath {
    /// Whether it starts at `@`, the item that a filter is testing, and not at `$`.
    is_relative: bool,
    segments: Vec<Segment>,
}

#[derive(Debug)]
struct Segment {
    /// `..`: it applies at every depth.
    descends: bool,
    selectors: Vec<Selector>,
}

#[derive(Debug)]
enum Selector {
    Name(Text),
    Index(i64),
    Slice { from: Option<i64>, to: Option<i64>, step: i64 },
    Every,
    Filter(Filter),
}

#[derive(Debug)]
enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    /// The operand is there, and is neither null nor false.
    Truthy(Operand),
    Compare(Operand, fn(Option<Ordering>) -> bool, Operand),
    Matches(Operand, Regex, SearchCost),
}

#[derive(Debug)]
enum Operand {
    Path(JsonPath),
    Constant(Value),
}

impl JsonPath {
    /// Whether it can match at most once.
    pub fn is_singular(&self) -> bool {
        self.segments.iter().all(|segment| {
            !segment.descends && matches!(segment.selectors[..], [Selector::Name(_) | Selector::Index(_)])
        })
    }

    /// The matches in document order, or `None` if finding them takes more than `steps`.
    pub fn select<'a>(&'a self, root: &'a Value, steps: usize) -> Option<Vec<&'a Value>> {
        Walk { root, steps }.follow(self, root)
    }
}

struct Walk<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Walk<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps = self.steps.checked_sub(steps)?;
        Some(())
    }

    fn follow(&mut self, path: &'a JsonPath, current: &'a Value) -> Option<Vec<&'a Value>> {
        let mut reached = vec![if path.is_relative { current } else { self.root }];
        for segment in &path.segments {
            self.spend(1)?;
            let mut pending = std::mem::take(&mut reached);
            pending.reverse();
            while let Some(value) = pending.pop() {
                for selector in &segment.selectors {
                    self.apply(selector, value, &mut reached)?;
                }
                if segment.descends {
                    pending.extend(self.children(value)?.into_iter().rev());
                }
            }
        }
        Some(reached)
    }

    fn children(&mut self, value: &'a Value) -> Option<Vec<&'a Value>> {
        let children: Vec<_> = match value {
            Value::Array(items) => items.iter().collect(),
            Value::Object(row) => row.view().sorted().map(|(_, member)| member).collect(),
            _ => Vec::new(),
        };
        self.spend(children.len()).map(|()| children)
    }

    fn apply(&mut self, selector: &'a Selector, value: &'a Value, found: &mut Vec<&'a Value>) -> Option<()> {
        self.spend(1)?;
        match (selector, value) {
            (Selector::Name(name), Value::Object(row)) => found.extend(row.get(name)),
            (&Selector::Index(index), Value::Array(items)) => {
                found.extend(usize::try_from(from_start(index, items)).ok().and_then(|index| items.get(index)));
            }
            (&Selector::Slice { from, to, step }, Value::Array(items)) => {
                self.spend(items.len())?;
                // Going backwards, both bounds lie just after the elements that they name.
                let bound = |index| {
                    from_start(index, items).saturating_add((step < 0).into()).clamp(0, items.len() as i64) as usize
                };
                let (low, high) = if step < 0 { (to, from) } else { (from, to) };
                let span = items.get(low.map_or(0, bound)..high.map_or(items.len(), bound)).unwrap_or_default();
                let stride = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
                match step {
                    ..0 => found.extend(span.iter().rev().step_by(stride)),
                    0 => {}
                    1.. => found.extend(span.iter().step_by(stride)),
                }
            }
            (Selector::Every, _) => found.extend(self.children(value)?),
            (Selector::Filter(filter), _) => {
                for child in self.children(value)? {
                    found.extend(self.passes(filter, child)?.then_some(child));
                }
            }
            _ => {}
        }
        Some(())
    }

    fn passes(&mut self, filter: &'a Filter, item: &'a Value) -> Option<bool> {
        self.spend(1)?;
        Some(match filter {
            Filter::Any(terms) | Filter::All(terms) => {
                let decisive = matches!(filter, Filter::Any(_));
                for term in terms {
                    if self.passes(term, item)? == decisive {
                        return Some(decisive);
                    }
                }
                !decisive
            }
            Filter::Not(inner) => !self.passes(inner, item)?,
            Filter::Truthy(operand) => {
                !matches!(self.operand(operand, item)?, None | Some(Value::Null | Value::Bool(false)))
            }
            Filter::Compare(left, accepts, right) => {
                let pair =
                    self.operand(left, item)?.zip(self.operand(right, item)?).filter(|(a, b)| a.kind() == b.kind());
                self.spend(pair.map_or(0, |(a, b)| (a.heap_bytes() + b.heap_bytes()) / size_of::<Value>()))?;
                accepts(pair.map(|(a, b)| a.cmp(b)))
            }
            Filter::Matches(operand, regex, cost) => {
                let text = self.operand(operand, item)?.and_then(Value::as_str);
                cost.fits(regex, text.unwrap_or_default(), Search::First, self.steps).then_some(())?;
                self.spend(text.map_or(0, str::len))?;
                text.is_some_and(|text| regex.is_match(text))
            }
        })
    }

    /// The inner `None` is a path that matches nothing.
    fn operand(&mut self, operand: &'a Operand, item: &'a Value) -> Option<Option<&'a Value>> {
        match operand {
            Operand::Constant(value) => Some(Some(value)),
            Operand::Path(path) => Some(self.follow(path, item)?.first().copied()),
        }
    }
}

fn from_start(index: i64, items: &[Value]) -> i64 {
    if index < 0 { index + items.len() as i64 } else { index }
}
