//! The input and the error that nom works with here, and the parsers of single tokens.

use brooklet_core::data::{Text, Value, did_you_mean};
use nom::combinator::{cut, opt};
use nom::error::{ErrorKind, ParseError};
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

use crate::lexer::{Token, TokenKind};
use crate::{Name, Span};

/// Words that are never a bare name. Fewer than eKuiper's, so `partition` and `ms` can be columns.
const RESERVED: [&str; 29] = [
    "AND", "AS", "BETWEEN", "BY", "CASE", "CROSS", "ELSE", "END", "FALSE", "FROM", "FULL", "GROUP", "HAVING", "IN",
    "INNER", "JOIN", "LEFT", "LIKE", "LIMIT", "NOT", "ON", "OR", "ORDER", "RIGHT", "SELECT", "THEN", "TRUE", "WHEN",
    "WHERE",
];

pub fn is_reserved(word: &str) -> bool {
    RESERVED.iter().any(|reserved| word.eq_ignore_ascii_case(reserved))
}

/// The tokens still to read, of which the last is always [`TokenKind::End`].
#[derive(Clone, Copy, Debug)]
pub struct Tokens<'a> {
    rest: &'a [Token<'a>],
    /// Where the last token that was read ends.
    read_to: usize,
    depth: usize,
    depth_limit: usize,
}

pub type Step<'a, T> = IResult<Tokens<'a>, T, Failure>;

/// Why parsing stopped, at which byte.
#[derive(Debug)]
pub struct Failure {
    pub offset: usize,
    problem: Problem,
}

#[derive(Debug)]
enum Problem {
    Expected(Vec<Expected>),
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    Token(&'static str),
    /// A description, such as "an expression".
    Thing(&'static str),
}

impl<'a> Tokens<'a> {
    pub fn new(tokens: &'a [Token<'a>], depth_limit: usize) -> Self {
        Self { rest: tokens, read_to: 0, depth: 0, depth_limit }
    }

    pub fn peek(self) -> &'a Token<'a> {
        &self.rest[0]
    }

    /// Stays at the end once it is there.
    pub fn advance(self) -> Self {
        match self.rest {
            [first, rest @ ..] if !rest.is_empty() => Self { rest, read_to: first.span.end, ..self },
            _ => self,
        }
    }

    /// Whether the next token is this symbol, or this keyword in any case.
    pub fn at(self, text: &str) -> bool {
        let token = self.peek();
        matches!(token.kind, TokenKind::Word | TokenKind::Symbol) && token.text.eq_ignore_ascii_case(text)
    }

    /// From the next token here to the last that `later` has read.
    pub fn span_to(self, later: Self) -> Span {
        self.peek().span.start..later.read_to
    }

    pub fn read_to(self) -> usize {
        self.read_to
    }

    /// A failure after which another alternative may be tried.
    pub fn expected(self, what: Expected) -> nom::Err<Failure> {
        nom::Err::Error(Failure { offset: self.peek().span.start, problem: Problem::Expected(vec![what]) })
    }

    /// Runs a parser that may recurse, one level down.
    pub fn nested<T>(self, parser: impl FnOnce(Self) -> Step<'a, T>) -> Step<'a, T> {
        self.nested_by(1, parser)
    }

    /// As [`Tokens::nested`], for a parser whose recursion costs as much as several levels.
    pub fn nested_by<T>(self, levels: usize, parser: impl FnOnce(Self) -> Step<'a, T>) -> Step<'a, T> {
        self.check_depth(self.depth + levels)?;
        parser(Self { depth: self.depth + levels, ..self })
            .map(|(rest, found)| (Self { depth: self.depth, ..rest }, found))
    }

    pub fn check_depth(self, depth: usize) -> Result<(), nom::Err<Failure>> {
        let limit = self.depth_limit;
        if depth <= limit {
            return Ok(());
        }
        let message =
            format!("this nests or chains more than {limit} levels deep (limits.sql_depth); split it into parts");
        Err(refuse(self.peek().span.start, message))
    }
}

/// A failure that ends the parse.
pub fn refuse(offset: usize, message: impl Into<String>) -> nom::Err<Failure> {
    nom::Err::Failure(Failure { offset, problem: Problem::Other(message.into()) })
}

impl Failure {
    pub fn message(self, tokens: &[Token<'_>]) -> String {
        let expected = match self.problem {
            Problem::Expected(expected) => expected,
            Problem::Other(message) => return message,
        };
        let mut list = String::new();
        for (position, item) in expected.iter().enumerate() {
            list += [", ", " or ", ""][if position == 0 { 2 } else { usize::from(position + 1 == expected.len()) }];
            list += &match item {
                Expected::Token(text) => format!("`{text}`"),
                Expected::Thing(thing) => (*thing).to_owned(),
            };
        }
        let found = tokens.iter().find(|token| token.span.start >= self.offset && token.kind != TokenKind::End);
        let Some(found) = found else { return format!("expected {list}, found the end of the text") };
        let hint = if found.kind != TokenKind::Word {
            String::new()
        } else if is_reserved(found.text) && expected.contains(&A_NAME) {
            "; as a name, that word needs backticks".to_owned()
        } else {
            let keywords = expected.iter().filter_map(|item| match item {
                Expected::Token(text) if text.len() > 2 => Some(*text),
                _ => None,
            });
            did_you_mean(found.text, keywords)
        };
        format!("expected {list}, found `{}`{hint}", &found.text[..found.text.floor_char_boundary(40)])
    }
}

impl ParseError<Tokens<'_>> for Failure {
    fn from_error_kind(input: Tokens<'_>, _: ErrorKind) -> Self {
        Self { offset: input.peek().span.start, problem: Problem::Expected(Vec::new()) }
    }

    fn append(_: Tokens<'_>, _: ErrorKind, other: Self) -> Self {
        other
    }

    /// The alternative that got furthest knows best. Those that tie pool what they expected.
    fn or(mut self, other: Self) -> Self {
        match (&mut self.problem, other.problem) {
            (_, problem) if other.offset > self.offset => return Self { offset: other.offset, problem },
            (Problem::Expected(known), Problem::Expected(more)) if other.offset == self.offset => {
                let new: Vec<_> = more.into_iter().filter(|item| !known.contains(item)).collect();
                known.extend(new);
            }
            _ => {}
        }
        self
    }
}

pub trait Grammar<'a, T>: Parser<Tokens<'a>, Output = T, Error = Failure> {}

impl<'a, T, P: Parser<Tokens<'a>, Output = T, Error = Failure>> Grammar<'a, T> for P {}

pub const A_NAME: Expected = Expected::Thing("a name");

/// A keyword in any case, or a symbol.
pub fn token<'a>(text: &'static str) -> impl Grammar<'a, ()> {
    move |input: Tokens<'a>| match input.at(text) {
        true => Ok((input.advance(), ())),
        false => Err(input.expected(Expected::Token(text))),
    }
}

/// A name where a keyword cannot stand, as after `->`.
pub fn any_name(input: Tokens<'_>) -> Step<'_, Name> {
    let Token { kind: TokenKind::Word | TokenKind::Backticked, text, span } = input.peek() else {
        return Err(input.expected(A_NAME));
    };
    Ok((input.advance(), Name { text: (*text).into(), span: span.clone() }))
}

pub fn name(input: Tokens<'_>) -> Step<'_, Name> {
    match input.peek() {
        Token { kind: TokenKind::Word, text, .. } if is_reserved(text) => Err(input.expected(A_NAME)),
        _ => any_name(input),
    }
}

/// The name of a stream, table or dictionary. Timeplus may put its database first, and there is only one here.
pub fn relation(input: Tokens<'_>) -> Step<'_, Name> {
    name(if input.at("DEFAULT") && input.advance().at(".") { input.advance().advance() } else { input })
}

pub fn string(input: Tokens<'_>) -> Step<'_, Text> {
    match &input.peek().kind {
        TokenKind::String(text) => Ok((input.advance(), text.clone())),
        _ => Err(input.expected(Expected::Thing("a string"))),
    }
}

pub fn whole_number(input: Tokens<'_>) -> Step<'_, u64> {
    match input.peek().kind {
        TokenKind::Number(Value::Int(number)) => Ok((input.advance(), number.unsigned_abs())),
        _ => Err(input.expected(Expected::Thing("a whole number"))),
    }
}

/// `body` must follow once `opening` has been read.
pub fn after<'a, T>(opening: &'static str, body: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    preceded(token(opening), cut(body))
}

pub fn clause<'a, T>(opening: &'static str, body: impl Grammar<'a, T>) -> impl Grammar<'a, Option<T>> {
    opt(after(opening, body))
}

pub fn in_parens<'a, T>(body: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    after("(", terminated(body, token(")")))
}

/// One or more, with commas between.
pub fn list<'a, T>(mut item: impl Grammar<'a, T>) -> impl Grammar<'a, Vec<T>> {
    move |mut input: Tokens<'a>| {
        let mut items = Vec::new();
        loop {
            let (rest, found) = committed(item.parse(input))?;
            items.push(found);
            if !rest.at(",") {
                return Ok((rest, items));
            }
            input = rest.advance();
        }
    }
}

/// As `cut`, for a parser that has already run.
pub fn committed<T>(step: Step<'_, T>) -> Step<'_, T> {
    step.map_err(|error| match error {
        nom::Err::Error(failure) => nom::Err::Failure(failure),
        other => other,
    })
}

/// Reads a keyword or symbol that must come next.
pub fn require<'a>(input: Tokens<'a>, text: &'static str) -> Result<Tokens<'a>, nom::Err<Failure>> {
    committed(token(text).parse(input)).map(|(rest, ())| rest)
}
