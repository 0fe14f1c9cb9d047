//! The text of a JSONPath.

use std::cmp::Ordering;

use brooklet_codec::json::read_escape;
use brooklet_core::data::{Text, Value};
use brooklet_core::settings::Limits;
use regex::Regex;

use super::{Filter, JsonPath, Operand, Segment, Selector};
use crate::ExprError;
use crate::functions::declare::Compile;

type Parsed<T> = Result<T, ExprError>;
type Accepts = fn(Option<Ordering>) -> bool;

/// Longer operators first. There is no order where a side is missing, or their kinds differ.
const COMPARISONS: [(&str, Accepts); 6] = [
    ("==", |order| order.is_some_and(Ordering::is_eq)),
    ("!=", |order| order.is_none_or(Ordering::is_ne)),
    ("<=", |order| order.is_some_and(Ordering::is_le)),
    (">=", |order| order.is_some_and(Ordering::is_ge)),
    ("<", |order| order.is_some_and(Ordering::is_lt)),
    (">", |order| order.is_some_and(Ordering::is_gt)),
];

impl Compile for JsonPath {
    fn compile(source: &str, limits: &Limits) -> Parsed<Self> {
        let mut parser = Parser { rest: source, depth: 0, regex_bytes: limits.regex_bytes, limits };
        parser.whole().map_err(|why| {
            let position = source[..source.len() - parser.rest.len()].chars().count() + 1;
            ExprError(format!("{} is not a JSON path: {why} at character {position}", Value::from(source).describe()))
        })
    }
}

/// What becomes of an escape that JSON does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OtherEscape {
    /// `\.` is a dot.
    Character,
    /// It stays as it is, so that `\d` reaches a regular expression.
    Kept,
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    /// What is left for further regular expressions.
    regex_bytes: usize,
    limits: &'a Limits,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(ExprError(format!("expected `{token}`"))) }
    }

    fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|next| !accepts(next)).unwrap_or(self.rest.len()));
        taken
    }

    fn separated<T>(&mut self, separator: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn whole(&mut self) -> Parsed<JsonPath> {
        self.expect("$")?;
        let path = self.path(false)?;
        if self.rest.is_empty() { Ok(path) } else { Err(ExprError("expected `.` or `[`".to_owned())) }
    }

    fn path(&mut self, is_relative: bool) -> Parsed<JsonPath> {
        let mut segments = Vec::new();
        loop {
            let descends = self.eat("..");
            let is_dotted = descends || self.eat(".");
            let selectors = if self.eat("[") {
                let selectors = self.separated(",", Self::selector)?;
                self.expect("]").map(|()| selectors)?
            } else if !is_dotted {
                return Ok(JsonPath { is_relative, segments });
            } else if self.eat("*") {
                vec![Selector::Every]
            } else {
                match self.take_while(|next| next.is_alphanumeric() || "_-".contains(next)) {
                    "" => return Err(ExprError("expected a name".to_owned())),
                    name => vec![Selector::Name(name.into())],
                }
            };
            segments.push(Segment { descends, selectors });
        }
    }

    fn selector(&mut self) -> Parsed<Selector> {
        if self.eat("*") {
            return Ok(Selector::Every);
        }
        if self.eat("?") {
            return self.filter().map(Selector::Filter);
        }
        if let Some(name) = self.string()? {
            return Ok(Selector::Name(name));
        }
        let from = self.integer()?;
        if !self.eat(":") {
            return from
                .map(Selector::Index)
                .ok_or_else(|| ExprError("expected an index, a quoted name, `*` or `?`".to_owned()));
        }
        let to = self.integer()?;
        let step = if self.eat(":") { self.integer()? } else { None };
        Ok(Selector::Slice { from, to, step: step.unwrap_or(1) })
    }

    fn integer(&mut self) -> Parsed<Option<i64>> {
        self.rest = self.rest.trim_start();
        match self.take_while(|next| next == '-' || next.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| ExprError("expected an index of 64 bits".to_owned())),
        }
    }

    fn string(&mut self) -> Parsed<Option<Text>> {
        self.quoted(OtherEscape::Character)
    }

    /// Reads text in either kind of quotes, with the escapes of JSON.
    fn quoted(&mut self, other_escape: OtherEscape) -> Parsed<Option<Text>> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else { return Ok(None) };
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|next| next != '\\' && !quote.starts_with(next)));
            if let Some(after) = self.rest.strip_prefix(quote) {
                self.rest = after;
                return Ok(Some(text.into()));
            }
            let escaped = self.rest.strip_prefix('\\').ok_or_else(|| ExprError("a quote is not closed".to_owned()))?;
            if let Some(after) = read_escape(escaped, &mut text) {
                self.rest = after;
                continue;
            }
            let mut after = escaped.chars();
            match after.next().ok_or_else(|| ExprError("a quote is not closed".to_owned()))? {
                'u' => return Err(ExprError("expected four hexadecimal digits after `\\u`".to_owned())),
                other if other_escape == OtherEscape::Kept && other != '\'' => text.extend(['\\', other]),
                other => text.push(other),
            }
            self.rest = after.as_str();
        }
    }

    fn filter(&mut self) -> Parsed<Filter> {
        self.separated("||", |parser| parser.separated("&&", Self::term).map(Filter::All)).map(Filter::Any)
    }

    /// Every way of nesting passes through here.
    fn term(&mut self) -> Parsed<Filter> {
        if self.depth >= self.limits.json_depth {
            return Err(ExprError(format!("filters nest deeper than limits.json_depth ({})", self.limits.json_depth)));
        }
        self.depth += 1;
        let term = if self.eat("!") {
            Filter::Not(Box::new(self.term()?))
        } else if self.eat("(") {
            let inner = self.filter()?;
            self.expect(")").map(|()| inner)?
        } else {
            self.test()?
        };
        self.depth -= 1;
        Ok(term)
    }

    fn test(&mut self) -> Parsed<Filter> {
        let left = self.operand()?;
        if self.eat("=~") {
            let pattern = self
                .quoted(OtherEscape::Kept)?
                .ok_or_else(|| ExprError("expected a quoted regular expression".to_owned()))?;
            // Each may take half of what is left, so that together they keep to the limit.
            self.regex_bytes /= 2;
            let limits = Limits { regex_bytes: self.regex_bytes, ..*self.limits };
            return Ok(Filter::Matches(left, Regex::compile(&pattern, &limits)?, Default::default()));
        }
        match COMPARISONS.into_iter().find(|(operator, _)| self.eat(operator)) {
            Some((_, accepts)) => Ok(Filter::Compare(left, accepts, self.operand()?)),
            None => Ok(Filter::Truthy(left)),
        }
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let is_relative = self.eat("@");
        if is_relative || self.eat("$") {
            return self.path(is_relative).map(Operand::Path);
        }
        if let Some(text) = self.string()? {
            return Ok(Operand::Constant(text.into()));
        }
        let word = self.take_while(|next| next.is_ascii_alphanumeric() || "+-.".contains(next));
        let constant =
            serde_json::from_str(word).map_err(|_| ExprError("expected `@`, `$` or a constant".to_owned()))?;
        Ok(Operand::Constant(Value::from_json(&constant)))
    }
}
