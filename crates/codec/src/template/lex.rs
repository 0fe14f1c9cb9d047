//! Splits a template into text and the tokens of its actions. Comments and trim markers end here.

use brooklet_core::data::Value;
use brooklet_core::diagnostic::Diagnostic;

use super::{Outcome, Problem};

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Text(&'a str),
    Open,
    Close,
    Word(&'a str),
    /// With its `$`.
    Variable(&'a str),
    Dot,
    /// `.name` at the start of an operand.
    Field(&'a str),
    /// `.name` directly after an operand.
    Member(&'a str),
    Literal(Value),
    Pipe,
    LeftParen,
    RightParen,
    Comma,
    Declare,
    Assign,
    End,
}

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// Each token with the byte at which it starts. The last is [`Token::End`].
pub fn lex(source: &str) -> Outcome<Vec<(usize, Token<'_>)>> {
    let mut lexer = Lexer { source, rest: source, tokens: Vec::new() };
    while !lexer.rest.is_empty() {
        lexer.text_and_action()?;
    }
    lexer.tokens.push((source.len(), Token::End));
    Ok(lexer.tokens)
}

struct Lexer<'a> {
    source: &'a str,
    rest: &'a str,
    tokens: Vec<(usize, Token<'a>)>,
}

impl<'a> Lexer<'a> {
    fn at(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|character| !wanted(character)).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn text_and_action(&mut self) -> Outcome<()> {
        let start = self.at();
        let mut text = self.take(self.rest.find("{{").unwrap_or(self.rest.len()));
        let open = self.at();
        let has_action = self.eat("{{");
        if self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(BLANKS)) {
            text = text.trim_end_matches(BLANKS);
            self.rest = self.rest[1..].trim_start_matches(BLANKS);
        }
        if !text.is_empty() {
            self.tokens.push((start, Token::Text(text)));
        }
        if self.eat("/*") {
            self.rest = self.rest.split_once("*/").map_or("", |(_, rest)| rest);
            return self.close().then_some(()).ok_or_else(|| Problem::new(open, "a comment must end with `*/}}`"));
        }
        if has_action { self.action(open) } else { Ok(()) }
    }

    /// Takes blanks, and the end of the action if that follows them.
    fn close(&mut self) -> bool {
        if !self.take_while(|character| BLANKS.contains(&character)).is_empty() && self.eat("-}}") {
            self.rest = self.rest.trim_start_matches(BLANKS);
            return true;
        }
        self.eat("}}")
    }

    fn action(&mut self, open: usize) -> Outcome<()> {
        self.tokens.push((open, Token::Open));
        loop {
            let before = self.at();
            if self.close() {
                self.tokens.push((before, Token::Close));
                return Ok(());
            }
            if self.rest.is_empty() {
                return Err(Problem::new(open, "this `{{` has no `}}`"));
            }
            let at = self.at();
            let token = self.token(at == before).map_err(|reason| Problem::new(at, reason))?;
            self.tokens.push((at, token));
        }
    }

    fn token(&mut self, adjoins: bool) -> Result<Token<'a>, Diagnostic> {
        use Token::*;
        let marks = [(":=", Declare), ("=", Assign), ("|", Pipe), ("(", LeftParen), (")", RightParen), (",", Comma)];
        if let Some((_, token)) = marks.into_iter().find(|(mark, _)| self.eat(mark)) {
            return Ok(token);
        }
        let is_name = |character: char| character == '_' || character.is_alphanumeric();
        let unsigned = self.rest.strip_prefix(['-', '+']).unwrap_or(self.rest);
        if unsigned.strip_prefix('.').unwrap_or(unsigned).starts_with(|first: char| first.is_ascii_digit()) {
            let signs = if adjoins && self.follows_operand() { "; use `index` for such a field" } else { "" };
            let text = self.take_while(|character| is_name(character) || ".+-".contains(character));
            let value = number(text).filter(|_| signs.is_empty());
            return value
                .map(Literal)
                .ok_or_else(|| Diagnostic::new(format!("`{text}` is not a number or a name{signs}")));
        }
        let start = self.at();
        match self.take(self.rest.ceil_char_boundary(1)) {
            "." => Ok(match self.take_while(is_name) {
                "" => Dot,
                name if adjoins && self.follows_operand() => Member(name),
                name => Field(name),
            }),
            "\"" => Ok(Literal(self.quoted('"')?.into())),
            "'" => match self.quoted('\'')?.parse::<char>() {
                Ok(character) => Ok(Literal(Value::Int(u32::from(character).into()))),
                Err(_) => {
                    Err(Diagnostic::new("single quotes hold one character").with_help("use double quotes for a string"))
                }
            },
            "`" => {
                let raw = self.take_while(|character| character != '`');
                self.eat("`").then(|| Literal(raw.into())).ok_or_else(|| Diagnostic::new("this string has no end"))
            }
            first if first == "$" || first.starts_with(is_name) => {
                self.take_while(is_name);
                let name = &self.source[start..self.at()];
                Ok(if first == "$" { Variable(name) } else { Word(name) })
            }
            other => Err(Diagnostic::new(format!(
                r#"unexpected `{other}`; for a field with an unusual name, write index . "name""#
            ))),
        }
    }

    fn follows_operand(&self) -> bool {
        use Token::*;
        match self.tokens.last() {
            Some((_, Word(word))) => !["if", "with", "range"].contains(word),
            last => matches!(last, Some((_, Variable(_) | Field(_) | Member(_) | RightParen))),
        }
    }

    fn quoted(&mut self, quote: char) -> Result<String, Diagnostic> {
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|character| character != quote && character != '\\'));
            if self.take(self.rest.ceil_char_boundary(1)) == quote.encode_utf8(&mut [0; 4]) {
                return Ok(text);
            }
            text.push(match self.take(self.rest.ceil_char_boundary(1)) {
                "" => return Err(Diagnostic::new("this string has no end")),
                "a" => '\x07',
                "b" => '\x08',
                "f" => '\x0c',
                "n" => '\n',
                "r" => '\r',
                "t" => '\t',
                "v" => '\x0b',
                "\\" => '\\',
                "\"" => '"',
                "'" => '\'',
                "x" => self.hexadecimal(2)?,
                "u" => self.hexadecimal(4)?,
                "U" => self.hexadecimal(8)?,
                other => {
                    return Err(Diagnostic::new(format!(r"unknown escape `\{other}`; write `\\` for a backslash")));
                }
            });
        }
    }

    fn hexadecimal(&mut self, digits: usize) -> Result<char, Diagnostic> {
        let code = u32::from_str_radix(self.take(self.rest.ceil_char_boundary(digits)), 16);
        code.ok()
            .and_then(char::from_u32)
            .ok_or_else(|| Diagnostic::new(format!("an escape needs a character's {digits} hex digits")))
    }
}

fn number(text: &str) -> Option<Value> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let integer = prefixes.into_iter().find_map(|(prefix, radix)| {
        let digits = unsigned.strip_prefix(prefix).filter(|digits| !digits.starts_with(['-', '+']))?;
        i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
    });
    integer.map(Value::Int).or_else(|| text.parse().ok().map(Value::Float))
}
