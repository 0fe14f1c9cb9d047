//! Go's `print`, `println` and `printf`.
//!
//! A verb takes whatever it can show without loss, so `%d` takes 3.0 and `%s` takes a number. For
//! the rest it prints Go's complaint, such as `%!d(string=on)`.

use std::fmt::Write as _;

use brooklet_core::data::{Number, RowError, Value};

use super::logic::go_names;
use super::{Answer, Call, Function, MANY, Plain, hex, pure, text_of};

/// Rust's formatting panics on a precision beyond `u16`, and a float has no digits beyond this.
const MAX_DECIMALS: usize = 1100;

pub const ALL: &[Function] = &[
    pure("print", 0..=MANY, |call| Ok(print(call.args, false).into())),
    pure("println", 0..=MANY, |call| Ok((print(call.args, true) + "\n").into())),
    pure("printf", 1..=MANY, printf),
];

/// Unless `always_spaced`, a space comes only between two values that are not strings.
pub fn print(args: &[Value], always_spaced: bool) -> String {
    let mut out = String::new();
    for (position, arg) in args.iter().enumerate() {
        let spaced = position > 0 && (always_spaced || arg.as_str().or(args[position - 1].as_str()).is_none());
        let _ = write!(out, "{}{}", if spaced { " " } else { "" }, Plain(arg));
    }
    out
}

/// As a Go string literal.
pub fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(character.escape_default()),
            // Not Go's `\x01`, so that the result is also JSON.
            _ if character.is_control() => _ = write!(out, "\\u{:04x}", u32::from(character)),
            _ => out.push(character),
        }
    }
    out + "\""
}

struct Spec<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    verb: char,
}

fn printf(call: &Call<'_>) -> Answer {
    let format = call.text(0)?;
    let mut args = call.args[1..].iter();
    let mut out = String::new();
    let mut rest = format.as_ref();
    while let Some((text, after)) = rest.split_once('%') {
        out.push_str(text);
        rest = after;
        let spec = Spec::read(&mut rest, &mut args)?;
        call.make_room(1, out.len().saturating_add(spec.width).saturating_add(spec.precision.unwrap_or(0)))?;
        match spec.verb {
            '%' => out.push('%'),
            verb => out.push_str(&args.next().map_or_else(|| format!("%!{verb}(MISSING)"), |arg| spec.show(arg))),
        }
    }
    out.push_str(rest);
    if args.len() > 0 {
        let _ = write!(out, "%!(EXTRA {})", args.map(with_type).collect::<Vec<_>>().join(", "));
    }
    Ok(out.into())
}

fn with_type(value: &Value) -> String {
    if value.is_null() { value.to_string() } else { format!("{}={}", go_names(value).full, Plain(value)) }
}

impl<'a> Spec<'a> {
    /// Reads what follows a `%`.
    fn read(rest: &mut &'a str, args: &mut std::slice::Iter<'_, Value>) -> Result<Self, RowError> {
        let flags = rest.split_at(rest.len() - rest.trim_start_matches(['+', '-', '#', '0', ' ']).len()).0;
        *rest = &rest[flags.len()..];
        let width = read_size(rest, args)?;
        let precision =
            rest.strip_prefix('.').map(|after| *rest = after).map(|()| read_size(rest, args)).transpose()?;
        let verb = rest
            .chars()
            .next()
            .ok_or_else(|| RowError::new("the format ends within a verb; write `%%` for a percent sign"))?;
        if verb == '[' {
            return Err(RowError::new("argument indexes such as `%[1]d` are not supported; repeat the argument"));
        }
        *rest = &rest[verb.len_utf8()..];
        Ok(Self { flags, width, precision, verb })
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn show(&self, value: &Value) -> String {
        match value.as_number().and_then(|number| self.digits(number, value)) {
            Some(digits) => match digits.strip_prefix('-') {
                Some(digits) => self.padded("-", digits),
                None => self.padded(["+", " "].into_iter().find(|it| self.flags.contains(it)).unwrap_or(""), &digits),
            },
            None => match self.words(value) {
                Some(words) => self.padded("", &words),
                None => format!("%!{}({})", self.verb, with_type(value)),
            },
        }
    }

    fn padded(&self, sign: &str, body: &str) -> String {
        let gap = self.width.saturating_sub(sign.len() + body.chars().count());
        match (self.has('-'), self.has('0')) {
            (true, _) => format!("{sign}{body}{}", " ".repeat(gap)),
            (false, true) => format!("{sign}{}{body}", "0".repeat(gap)),
            (false, false) => format!("{}{sign}{body}", " ".repeat(gap)),
        }
    }

    fn words(&self, value: &Value) -> Option<String> {
        let cut = |text: &str| text.chars().take(self.precision.unwrap_or(usize::MAX)).collect::<String>();
        let in_case = |digits: String| if self.verb == 'X' { digits.to_uppercase() } else { digits };
        Some(match (self.verb, value) {
            ('T', _) => go_names(value).full.to_owned(),
            ('v', _) | ('t', Value::Bool(_)) => cut(&Plain(value).to_string()),
            (_, Value::Null) => return None,
            ('s', _) => cut(&text_of(value)),
            ('q', _) => quoted(&cut(&text_of(value))),
            ('c', _) => char::from_u32(value.as_i64()?.try_into().ok()?)?.into(),
            ('x' | 'X', Value::Str(text)) => in_case(hex(text.as_bytes())),
            ('x' | 'X', Value::Bytes(bytes)) => in_case(hex(bytes)),
            _ => return None,
        })
    }

    fn digits(&self, number: Number, value: &Value) -> Option<String> {
        let float = number.to_f64();
        let precision = self.precision.map(|it| it.min(MAX_DECIMALS));
        let digits = match self.verb.to_ascii_lowercase() {
            'v' | 'f' | 'e' | 'g' if !float.is_finite() => return Some(value.to_string()),
            'v' if precision.is_none() => value.to_string(),
            'f' => format!("{float:.*}", precision.unwrap_or(6)),
            'e' => with_go_exponent(&format!("{float:.*e}", precision.unwrap_or(6))),
            'g' | 'v' => general(float, precision),
            verb => {
                let integer = number.to_integer()?;
                let size = integer.unsigned_abs();
                let least = precision.unwrap_or(0);
                let (prefix, digits) = match verb {
                    'd' => ("", format!("{size:0least$}")),
                    'x' => ("0x", format!("{size:0least$x}")),
                    'o' => ("0", format!("{size:0least$o}")),
                    'b' => ("0b", format!("{size:0least$b}")),
                    _ => return None,
                };
                format!("{}{}{digits}", if integer < 0 { "-" } else { "" }, if self.has('#') { prefix } else { "" })
            }
        };
        Some(if self.verb.is_uppercase() { digits.to_uppercase() } else { digits })
    }
}

/// Digits, or a `*` that takes the next argument. With neither it is 0.
fn read_size(rest: &mut &str, args: &mut std::slice::Iter<'_, Value>) -> Result<usize, RowError> {
    if let Some(after) = rest.strip_prefix('*') {
        *rest = after;
        let size = args.next().and_then(Value::as_i64).and_then(|size| size.try_into().ok());
        return size.ok_or_else(|| RowError::new("a `*` in the format needs a whole number, 0 or more"));
    }
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    Ok(if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) })
}

fn split_exponent(scientific: &str) -> (&str, i32) {
    scientific.split_once('e').map_or((scientific, 0), |(digits, power)| (digits, power.parse().unwrap_or(0)))
}

/// Go gives an exponent a sign and at least two digits.
fn with_go_exponent(scientific: &str) -> String {
    let (digits, exponent) = split_exponent(scientific);
    format!("{digits}e{exponent:+03}")
}

/// `%g`: so many significant digits, with an exponent only for large and small numbers.
fn general(float: f64, precision: Option<usize>) -> String {
    let significant = precision.map(|digits| digits.max(1));
    let rounded = significant.and_then(|digits| format!("{float:.*e}", digits - 1).parse().ok()).unwrap_or(float);
    let scientific = format!("{rounded:e}");
    let is_plain = (-4..significant.unwrap_or(6) as i32).contains(&split_exponent(&scientific).1);
    if is_plain { rounded.to_string() } else { with_go_exponent(&scientific) }
}
