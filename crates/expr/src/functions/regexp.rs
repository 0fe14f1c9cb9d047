//! Regular expressions, in Go's dialect of RE2.

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;
use regex::{Regex, RegexBuilder};

use super::call::{Call, Outcome};
use super::declare::{Compile, OnNull};
use super::{Function, Param};
use crate::ExprError;
use brooklet_codec::search_cost::{Pattern, Search};

const S: Param = Param::text("s");
const PATTERN: Param = Param::compiled::<Pattern>("pattern");

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("regexp_matches", &[S, PATTERN], |call| {
        let text = call.text(0);
        Ok(affordable(call, &text, Search::First)?.is_match(&text).into())
    })
    .on_null(OnNull::False)
    .doc("Whether the pattern matches anywhere in `s`. Null gives false.")
    .example(r#"regexp_matches("th-01", "\\d+$")"#, "true"),
    Function::scalar("regexp_replace", &[S, PATTERN, Param::text("with")], replace)
        .doc("Replaces every match. In `with`, `$1` or `${name}` stands for a group.")
        .example(r#"regexp_replace("pump-7", "(\\w+)-(\\d)", "${2}_$1")"#, r#""7_pump""#),
    Function::scalar("regexp_substr", &[S, PATTERN], |call| {
        let text = call.text(0);
        Ok(affordable(call, &text, Search::First)?.find(&text).map_or("", |found| found.as_str()).into())
    })
    .aliases(&["regexp_substring"])
    .doc("The first match, or an empty string.")
    .example(r#"regexp_substr("21.5 °C", "[0-9.]+")"#, r#""21.5""#),
];

fn replace(call: &mut Call<'_>) -> Outcome {
    /// How many references to groups may each be as large as the limit before the result is built.
    const UNCHECKED_REFERENCES: usize = 16;
    let text = call.text(0);
    let with = call.text(2);
    let references = with.matches('$').count();
    let mut replaced = String::new();
    let mut copied = 0;
    for groups in affordable(call, &text, Search::All)?.captures_iter(&text) {
        let found = groups.get_match();
        call.reserve(replaced.len().saturating_add(found.len().saturating_mul(references / UNCHECKED_REFERENCES)))?;
        replaced.push_str(&text[copied..found.start()]);
        groups.expand(&with, &mut replaced);
        copied = found.end();
    }
    Ok((replaced + &text[copied..]).into())
}

/// The call's pattern, unless searching `text` with it would take too long.
fn affordable<'a>(call: &'a Call<'_>, text: &str, search: Search) -> Result<&'a Regex, RowError> {
    call.compiled::<Pattern>().affordable(text, search, &call.cx.env.limits).map_err(|too_long| call.error(too_long))
}

impl Compile for Pattern {
    fn compile(source: &str, limits: &Limits) -> Result<Self, ExprError> {
        Regex::compile(source, limits).map(Self::new)
    }
}

impl Compile for Regex {
    fn compile(source: &str, limits: &Limits) -> Result<Self, ExprError> {
        let builder = RegexBuilder::new(&from_go(source)).size_limit(limits.regex_bytes).octal(true).build();
        builder.map_err(|error| {
            let pattern = Value::from(source).describe();
            match error {
                regex::Error::CompiledTooBig(limit) => ExprError(format!(
                    "as a regular expression, {pattern} needs more than {limit} bytes; raise limits.regex_bytes"
                )),
                // The earlier lines quote the translated pattern, which the user did not write.
                _ => {
                    let message = error.to_string();
                    let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    ExprError(format!("{pattern} is not a regular expression: {reason}"))
                }
            }
        })
    }
}

/// Rewrites what Go and the `regex` crate read differently. In Go `\d`, `\w`, `\s` and `\b` are
/// ASCII, `\Q…\E` quotes, a stray brace is itself, and classes do not nest or intersect.
fn from_go(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    // Where in `out` the members of the open class start.
    let mut class_start = None;
    let mut rest = pattern;
    while let Some(next) = rest.chars().next() {
        let mut taken = next.len_utf8();
        match (next, class_start) {
            ('\\', _) => taken = translate_escape(rest, class_start.is_some(), &mut out),
            ('[', None) => {
                taken += usize::from(rest.starts_with("[^"));
                out.push_str(&rest[..taken]);
                class_start = Some(out.len());
            }
            ('[', Some(_)) if let Some(length) = named_class_length(rest) => {
                taken = length;
                out.push_str(&rest[..taken]);
            }
            (']', Some(start)) if start < out.len() => {
                out.push(']');
                class_start = None;
            }
            ('-', Some(_)) if out.ends_with('-') => out.push_str(r"\-"),
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', next]),
            ('{', None) if !starts_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(next),
        }
        rest = &rest[taken..];
    }
    out
}

/// Returns how much of `text`, which starts with a backslash, the escape takes.
fn translate_escape(text: &str, in_class: bool, out: &mut String) -> usize {
    let Some(escaped) = text[1..].chars().next() else {
        out.push('\\');
        return 1;
    };
    let mut taken = 1 + escaped.len_utf8();
    match escaped {
        'd' | 'D' | 'w' | 'W' | 's' | 'S' => {
            let members = match escaped.to_ascii_lowercase() {
                'd' => "0-9",
                'w' => "0-9A-Za-z_",
                _ => r"\t\n\f\r ",
            };
            out.extend([if escaped.is_uppercase() { "[^" } else { "[" }, members, "]"]);
            if in_class && text[taken..].starts_with('-') {
                out.push('\\');
            }
        }
        'b' | 'B' if !in_class => out.extend(["(?-u:", &text[..taken], ")"]),
        'Q' => {
            let quoted = text[taken..].split(r"\E").next().unwrap_or_default();
            out.push_str(&regex::escape(quoted));
            taken = text.len().min(taken + quoted.len() + 2);
        }
        '<' | '>' => out.push(escaped),
        'p' | 'P' | 'x' if text[taken..].starts_with('{') => {
            taken = text.find('}').map_or(text.len(), |end| end + 1);
            out.push_str(&text[..taken]);
        }
        _ => out.push_str(&text[..taken]),
    }
    taken
}

/// The length of the `[:alpha:]` that `text` starts with.
fn named_class_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix("[:")?.trim_start_matches(|next: char| next == '^' || next.is_ascii_lowercase());
    Some(text.len() - rest.strip_prefix(":]")?.len())
}

/// Whether `text` starts with `{2}`, `{2,}` or `{2,5}`.
fn starts_repetition(text: &str) -> bool {
    let is_digit = |next: char| next.is_ascii_digit();
    text[1..].starts_with(is_digit)
        && text[1..].trim_start_matches(|next| is_digit(next) || next == ',').starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_go() {
        for (pattern, matching, other) in [
            (r"^\d\w\s$", "1a ", "٣é\u{a0}"),
            (r"^[^\D]\W\S$", "1éé", "1aa"),
            (r"\bon\b", "éoné", "gone"),
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            (r"^\Qa.b\E+\Q(", "a.bb(", "axb("),
            (r"^{a}x{2}\x{41}\p{Han}$", "{a}xxA温", "{a}x{2}A温"),
            (r"^[][&&[:digit:]]+$", "][&1", "a"),
            (r"^[+--]\<$", ",<", "a<"),
        ] {
            let regex = Regex::compile(pattern, &Limits::default()).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern} became {regex}");
        }
    }
}
