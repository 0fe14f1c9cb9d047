//! Text to tokens. Blanks and comments end here.

use brooklet_core::data::{Text, Value};
use brooklet_core::diagnostic::Kind;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till, take_until, take_while, take_while1};
use nom::character::complete::{char, digit0, digit1, hex_digit1, one_of, satisfy};
use nom::combinator::{not, opt, recognize};
use nom::multi::many0_count;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::error::syntax_error;
use super::{Span, SqlError};

/// Longer ones come first.
const SYMBOLS: [&str; 28] = [
    "<<", ">>", "||", "->", "<=", ">=", "<>", "!=", "==", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "(",
    ")", "[", "]", ",", ".", ":", ";",
];

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// As written, but without backticks.
    pub text: &'a str,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    /// A keyword or a name.
    Word,
    Backticked,
    String(Text),
    Number(Value),
    Symbol,
    /// The last token of every text.
    End,
}

type Lexed<'a, T> = IResult<&'a str, T, ()>;

/// What is wrong, and the text from there on.
pub(super) struct Fault<'a> {
    rest: &'a str,
    kind: Kind,
    message: String,
}

impl<'a> Fault<'a> {
    fn new(rest: &'a str, message: impl Into<String>) -> Self {
        Self { rest, kind: Kind::Syntax, message: message.into() }
    }

    fn unclosed(rest: &'a str, what: &str, closing: impl std::fmt::Display) -> Self {
        Self { rest, kind: Kind::Unclosed, message: format!("this {what} is never closed; end it with {closing}") }
    }
}

pub fn tokens(text: &str) -> Result<Vec<Token<'_>>, SqlError> {
    let mut tokens: Vec<Token<'_>> = Vec::new();
    let mut rest = text;
    loop {
        rest = blanks(rest).map_or(rest, |(rest, _)| rest);
        let start = text.len() - rest.len();
        if rest.is_empty() {
            let end = tokens.last().map_or(0, |last| last.span.end);
            tokens.push(Token { kind: TokenKind::End, text: "", span: end..end });
            return Ok(tokens);
        }
        let (after, kind) = token(rest)
            .map_err(|fault| syntax_error(text, text.len() - fault.rest.len(), fault.message).with_kind(fault.kind))?;
        let span = start..text.len() - after.len();
        let written = if kind == TokenKind::Backticked { &text[start + 1..span.end - 1] } else { &text[span.clone()] };
        tokens.push(Token { kind, text: written, span });
        rest = after;
    }
}

pub fn is_plain_name(text: &str) -> bool {
    matches!(word(text), Ok(("", _)))
}

fn blanks(input: &str) -> Lexed<'_, usize> {
    many0_count(alt((
        take_while1(|it: char| it.is_whitespace() || it == '\u{feff}'),
        recognize((tag("--"), take_till(|it| it == '\n' || it == '\r'))),
        delimited(tag("/*"), take_until("*/"), tag("*/")),
    )))
    .parse(input)
}

fn word(input: &str) -> Lexed<'_, &str> {
    recognize((satisfy(|it| it.is_alphabetic() || it == '_'), take_while(|it: char| it.is_alphanumeric() || it == '_')))
        .parse(input)
}

fn digits(input: &str) -> Lexed<'_, &str> {
    let exponent = || opt((one_of("eE"), opt(one_of("+-")), digit1));
    let with_whole_part = (digit1, opt((char('.'), not(char('.')), digit0)), exponent()).map(drop);
    let (rest, ()) = alt((with_whole_part, (char('.'), digit1, exponent()).map(drop))).parse(input)?;
    // By length: `recognize` cuts the last digits off a number that ends the text.
    Ok((rest, &input[..input.len() - rest.len()]))
}

fn hex_digits(input: &str) -> Lexed<'_, &str> {
    preceded(tag_no_case("0x"), hex_digit1).parse(input)
}

fn token(input: &str) -> Result<(&str, TokenKind), Fault<'_>> {
    if let Ok((rest, _)) = word(input) {
        return Ok((rest, TokenKind::Word));
    }
    if let Ok((rest, written)) = hex_digits(input) {
        let bits =
            u64::from_str_radix(written, 16).map_err(|_| Fault::new(input, "this number has more than 64 bits"))?;
        return Ok((rest, TokenKind::Number(i64::try_from(bits).map_or(Value::Big(bits), Value::Int))));
    }
    if let Ok((rest, written)) = digits(input) {
        let value = number(written).ok_or_else(|| Fault::new(input, "this number is too large for a float"))?;
        return Ok((rest, TokenKind::Number(value)));
    }
    if input.starts_with("/*") {
        return Err(Fault::unclosed(input, "comment", "`*/`"));
    }
    if let Some(rest) = SYMBOLS.iter().find_map(|symbol| input.strip_prefix(symbol)) {
        return Ok((rest, TokenKind::Symbol));
    }
    match input.chars().next() {
        Some(quote @ ('"' | '\'')) => string(input, quote),
        Some('`') => match input[1..].split_once('`') {
            Some(("", _)) => Err(Fault::new(input, "a name cannot be empty")),
            Some((_, rest)) => Ok((rest, TokenKind::Backticked)),
            None => Err(Fault::unclosed(input, "name", "a backtick")),
        },
        other => {
            let character = other.unwrap_or_default();
            Err(Fault::new(input, format!("unexpected character {character:?}; a name that holds one needs backticks")))
        }
    }
}

fn number(written: &str) -> Option<Value> {
    let integer = written.parse().map(Value::Int).or_else(|_| written.parse().map(Value::Big));
    let float = || written.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
    integer.ok().or_else(float)
}

/// The content of `literal`, if it is one whole string with its quotes.
pub fn unquote(literal: &str) -> Option<String> {
    let quote = literal.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    let ("", TokenKind::String(text)) = string(literal, quote).ok()? else { return None };
    Some(text.into())
}

pub(super) fn string(input: &str, quote: char) -> Result<(&str, TokenKind), Fault<'_>> {
    // Bytes, because `\x` and octal escapes may spell a character piece by piece.
    let mut bytes = Vec::new();
    let mut rest = &input[1..];
    loop {
        let Some(stop) = rest.find([quote, '\\']) else {
            return Err(Fault::unclosed(input, "string", quote));
        };
        bytes.extend_from_slice(&rest.as_bytes()[..stop]);
        rest = &rest[stop..];
        rest = match rest.strip_prefix(quote) {
            None => escape(&rest[1..], &mut bytes)
                .ok_or_else(|| Fault::new(rest, "unknown escape; write `\\\\` for a backslash, as in \"\\\\d+\""))?,
            Some(after) if after.starts_with(quote) => {
                bytes.push(quote as u8);
                &after[1..]
            }
            Some(after) => {
                let text = Text::from_utf8(bytes).map_err(|_| Fault::new(input, "this string is not valid UTF-8"))?;
                return Ok((after, TokenKind::String(text)));
            }
        };
    }
}

/// Reads what follows a backslash, by Go's rules.
fn escape<'a>(input: &'a str, bytes: &mut Vec<u8>) -> Option<&'a str> {
    let code = |skip: usize, length: usize, radix: u32| {
        let digits = input.get(skip..skip + length).filter(|digits| digits.chars().all(|it| it.is_digit(radix)))?;
        Some((u32::from_str_radix(digits, radix).ok()?, &input[skip + length..]))
    };
    let letter = *input.as_bytes().first()?;
    let (byte, rest) = match letter {
        b'u' | b'U' => {
            let (code, rest) = code(1, if letter == b'u' { 4 } else { 8 }, 16)?;
            bytes.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(rest);
        }
        b'x' => code(1, 2, 16)?,
        b'0'..=b'7' => code(0, 3, 8)?,
        _ => {
            let position = b"abfnrtv\\\"'".iter().position(|&known| known == letter)?;
            (b"\x07\x08\x0c\n\r\t\x0b\\\"'"[position].into(), &input[1..])
        }
    };
    bytes.push(byte.try_into().ok()?);
    Some(rest)
}
