//! Tokens to a tree, with names resolved on the way.

use brooklet_core::data::Value;
use brooklet_core::settings::Limits;
use regex::RegexBuilder;

use super::ast::{Branch, Expr, Form, Node, ROOT, Range, Slot};
use super::functions::{self, Function};
use super::lex::{Token, lex};
use super::{Outcome, Problem};
use crate::search_cost::Pattern;

/// How deep blocks, parentheses and pipelines may nest.
const MAX_DEPTH: usize = 64;
/// Each is compiled and kept, at up to `limits.regex_bytes`.
const MAX_PATTERNS: usize = 64;

/// The nodes, and how many slots they use.
pub fn parse(source: &str, limits: &Limits) -> Outcome<(Vec<Node>, usize)> {
    if source.len() > limits.sql_bytes {
        let reason = format!("the template is over {} bytes; shorten it, or raise limits.sql_bytes", limits.sql_bytes);
        return Err(Problem::new(0, reason));
    }
    let mut parser = Parser {
        tokens: lex(source)?,
        next: 0,
        scope: vec![("$", ROOT), (".", ROOT)],
        slots: 1,
        depth: 0,
        loops: 0,
        patterns: 0,
        regex_bytes: limits.regex_bytes,
    };
    let nodes = parser.nodes()?;
    match parser.peek(1) {
        Token::Word(word) => Err(parser.problem(format!("this `{word}` has no `if`, `with` or `range` before it"))),
        _ => Ok((nodes, parser.slots)),
    }
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    /// The variables in sight, and the dot under the name `.`. The last of a name counts.
    scope: Vec<(&'a str, Slot)>,
    slots: usize,
    depth: usize,
    loops: usize,
    patterns: usize,
    regex_bytes: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(_, token)| token)
    }

    fn at(&self) -> usize {
        self.tokens.get(self.next).or(self.tokens.last()).map_or(0, |(at, _)| *at)
    }

    fn problem(&self, reason: impl std::fmt::Display) -> Box<Problem> {
        Problem::new(self.at(), reason)
    }

    fn eat(&mut self, tokens: &[Token<'_>]) -> bool {
        let found = tokens.iter().enumerate().all(|(ahead, token)| self.peek(ahead) == token);
        self.next += if found { tokens.len() } else { 0 };
        found
    }

    fn expect(&mut self, token: Token<'_>, text: &str) -> Outcome<()> {
        if self.eat(&[token]) { Ok(()) } else { Err(self.problem(format!("expected `{text}`"))) }
    }

    /// Runs `parse` one level down. What it declares goes out of sight afterwards.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let in_sight = self.scope.len();
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        self.scope.truncate(in_sight);
        parsed
    }

    fn declare(&mut self, name: &'a str) -> Slot {
        self.scope.push((name, self.slots));
        self.slots += 1;
        self.slots - 1
    }

    fn resolve(&self, name: &str, at: usize) -> Outcome<Slot> {
        let found = self.scope.iter().rev().find(|(known, _)| *known == name).map(|&(_, slot)| slot);
        found.ok_or_else(|| Problem::new(at, format!("`{name}` is not declared; declare it with `{name} := …`")))
    }

    /// Reads up to an `{{else`, an `{{end` or the end of the template.
    fn nodes(&mut self) -> Outcome<Vec<Node>> {
        let mut nodes = Vec::new();
        loop {
            match (self.peek(0), self.peek(1)) {
                (Token::End, _) | (Token::Open, Token::Word("else" | "end")) => return Ok(nodes),
                (&Token::Text(text), _) => {
                    nodes.push(Node::Text(text.into()));
                    self.next += 1;
                }
                _ => {
                    self.next += 1;
                    nodes.push(self.action()?);
                }
            }
        }
    }

    fn action(&mut self) -> Outcome<Node> {
        match *self.peek(0) {
            Token::Word("if" | "with") => self.nested(Self::choice),
            Token::Word("range") => self.nested(Self::range),
            Token::Word(word @ ("break" | "continue")) => {
                if self.loops == 0 {
                    return Err(self.problem(format!("`{word}` must be within a `range`")));
                }
                self.next += 1;
                self.expect(Token::Close, "}}")?;
                Ok(if word == "break" { Node::Break } else { Node::Continue })
            }
            Token::Word(word @ ("define" | "template" | "block")) => {
                Err(self.problem(format!("`{word}` is not supported; write the text where it is used")))
            }
            _ => Ok(match self.head(1)? {
                (slots, value) if slots.is_empty() => Node::Print(value),
                (slots, value) => Node::Assign(slots[0], value),
            }),
        }
    }

    /// The rest of an action: up to `most` variables, and the pipeline that they take.
    fn head(&mut self, most: usize) -> Outcome<(Vec<Slot>, Expr)> {
        use Token::{Assign, Comma, Declare, Variable};
        let at = self.at();
        let names = match (self.peek(0), self.peek(1), self.peek(2), self.peek(3)) {
            (&Variable(only), Declare | Assign, ..) => vec![only],
            (&Variable(key), Comma, &Variable(element), Declare | Assign) if most == 2 => vec![key, element],
            _ => Vec::new(),
        };
        let declares = names.is_empty() || *self.peek(2 * names.len() - 1) == Declare;
        self.next += 2 * names.len();
        let value = self.pipeline()?;
        self.expect(Token::Close, "}}")?;
        let slots =
            names.into_iter().map(|name| if declares { Ok(self.declare(name)) } else { self.resolve(name, at) });
        Ok((slots.collect::<Outcome<_>>()?, value))
    }

    /// The body of a block. With `dot`, it gets a dot of its own, whose slot is added to the list.
    fn body(&mut self, dot: Option<&mut Vec<Slot>>) -> Outcome<Vec<Node>> {
        let in_sight = self.scope.len();
        if let Some(slots) = dot {
            slots.push(self.declare("."));
        }
        let nodes = self.nodes();
        self.scope.truncate(in_sight);
        nodes
    }

    fn choice(&mut self) -> Outcome<Node> {
        let start = self.at();
        let mut branches = Vec::new();
        loop {
            let is_with = *self.peek(0) == Token::Word("with");
            self.next += 1;
            let (mut slots, test) = self.head(1)?;
            let body = self.body(is_with.then_some(&mut slots))?;
            branches.push(Branch { test, slots, body });
            match (self.peek(1), self.peek(2)) {
                (Token::Word("else"), Token::Word("if" | "with")) => self.next += 2,
                _ => return Ok(Node::Choice(branches, self.otherwise(start)?)),
            }
        }
    }

    fn range(&mut self) -> Outcome<Node> {
        let start = self.at();
        self.next += 1;
        let (mut slots, over) = self.head(2)?;
        let key = (slots.len() == 2).then(|| slots.remove(0));
        self.loops += 1;
        let body = self.body(Some(&mut slots))?;
        self.loops -= 1;
        Ok(Node::Range(Box::new(Range { over, key, slots, body, otherwise: self.otherwise(start)? })))
    }

    /// The `else` part, if there is one, and the end of the block that opened at `start`.
    fn otherwise(&mut self, start: usize) -> Outcome<Vec<Node>> {
        let has_else = self.eat(&[Token::Open, Token::Word("else"), Token::Close]);
        let nodes = if has_else { self.body(None)? } else { Vec::new() };
        match self.eat(&[Token::Open, Token::Word("end"), Token::Close]) {
            true => Ok(nodes),
            false if *self.peek(0) == Token::End => Err(Problem::new(start, "this block has no `{{end}}`")),
            false => Err(self.problem("expected `{{end}}`")),
        }
    }

    fn pipeline(&mut self) -> Outcome<Expr> {
        let mut value = self.command(None)?;
        while self.eat(&[Token::Pipe]) {
            value = self.command(Some(value))?;
        }
        Ok(value)
    }

    fn command(&mut self, piped: Option<Expr>) -> Outcome<Expr> {
        let at = self.at();
        let (callee, mut args) = match (self.peek(0), self.peek(1)) {
            (&Token::Word(name), next) if keyword_value(name).is_none() && !matches!(next, Token::Member(_)) => {
                self.next += 1;
                (functions::find(name).map_err(|reason| Problem::new(at, reason))?, Vec::new())
            }
            _ => match self.operand()? {
                value if piped.is_none() && self.is_at_command_end() => return Ok(value),
                Expr { form: Form::Field(time, name), .. } if name == "Format" => (&functions::FORMAT, vec![*time]),
                _ => return Err(Problem::new(at, "only a function takes arguments; put its name first")),
            },
        };
        while !self.is_at_command_end() {
            args.push(self.operand()?);
        }
        args.extend(piped);
        self.call(callee, args, at)
    }

    fn is_at_command_end(&self) -> bool {
        matches!(self.peek(0), Token::Pipe | Token::Close | Token::RightParen)
    }

    fn operand(&mut self) -> Outcome<Expr> {
        let at = self.at();
        let token = self.peek(0).clone();
        let leaf = |form| Expr { at, height: 1, form };
        self.next += 1;
        let mut value = match token {
            Token::Literal(value) => leaf(Form::Constant(value)),
            Token::Dot => leaf(Form::Slot(self.resolve(".", at)?)),
            Token::Field(name) => field(leaf(Form::Slot(self.resolve(".", at)?)), name)?,
            Token::Variable(name) => leaf(Form::Slot(self.resolve(name, at)?)),
            Token::Word(name) => match keyword_value(name) {
                Some(value) => leaf(Form::Constant(value)),
                None => self.call(functions::find(name).map_err(|it| Problem::new(at, it))?, Vec::new(), at)?,
            },
            Token::LeftParen => {
                let value = self.nested(Self::pipeline)?;
                self.expect(Token::RightParen, ")")?;
                value
            }
            _ => return Err(Problem::new(at, "expected a value")),
        };
        while let Token::Member(name) = *self.peek(0) {
            value = field(value, name)?;
            self.next += 1;
        }
        Ok(value)
    }

    fn call(&mut self, function: &'static Function, args: Vec<Expr>, at: usize) -> Outcome<Expr> {
        function.check_count(args.len()).map_err(|reason| Problem::new(at, reason))?;
        let pattern = if function.takes_pattern() { Some(self.pattern(&args[0])?) } else { None };
        let below = args.iter().map(|arg| arg.height).max().unwrap_or(0);
        above(below, at, Form::Call { function, args, pattern })
    }

    fn pattern(&mut self, arg: &Expr) -> Outcome<Box<Pattern>> {
        self.patterns += 1;
        let compiled = match &arg.form {
            _ if self.patterns > MAX_PATTERNS => Err(format!("a template may hold {MAX_PATTERNS} patterns at most")),
            Form::Constant(Value::Str(text)) => {
                RegexBuilder::new(text).size_limit(self.regex_bytes).build().map_err(|error| match error {
                    regex::Error::CompiledTooBig(_) => "the pattern is larger than limits.regex_bytes".to_owned(),
                    error => error.to_string(),
                })
            }
            _ => Err("the pattern must be a string in quotes".to_owned()),
        };
        compiled.map(|regex| Box::new(Pattern::new(regex))).map_err(|reason| Problem::new(arg.at, reason))
    }
}

fn keyword_value(word: &str) -> Option<Value> {
    if word == "nil" { Some(Value::Null) } else { word.parse().ok().map(Value::Bool) }
}

fn field(of: Expr, name: &str) -> Outcome<Expr> {
    above(of.height, of.at, Form::Field(Box::new(of), name.into()))
}

fn above(height: usize, at: usize, form: Form) -> Outcome<Expr> {
    if height < MAX_DEPTH { Ok(Expr { at, height: height + 1, form }) } else { Err(too_deep(at)) }
}

fn too_deep(at: usize) -> Box<Problem> {
    Problem::new(at, format!("the template nests more than {MAX_DEPTH} deep; put parts of it in variables"))
}
