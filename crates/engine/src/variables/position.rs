//! Where in a document a variable stands: in which string, of which language, inside which other string.
//!
//! A rule's JSON holds SQL, whose `EXTRA` holds JSON again. Invariant: a value that is escaped for
//! its position reads as the same text once each of those languages has been parsed.

use brooklet_codec::starts_as_json;
use brooklet_core::settings::UrlPart;
use brooklet_sql as sql;

use super::role::{Content, Neighbours, Role};

/// How much of a string is kept, to tell a member's name or the start of JSON.
const MAX_START_BYTES: usize = 256;
/// The properties of a graph's operators that hold expressions.
const GRAPH_EXPRESSIONS: [&str; 6] = ["expr", "fields", "cases", "on", "dimensions", "field"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Sql,
    /// A query for an outside database. Its quotes are escaped by doubling, which all of them read.
    DatabaseSql,
}

impl Syntax {
    pub fn of(file: &str) -> Self {
        if file.to_lowercase().ends_with(".sql") { Self::Sql } else { Self::Json }
    }
}

/// Follows a document, character by character.
pub struct Position {
    syntax: Syntax,
    state: State,
    previous: char,
    /// The latest word of SQL or string of JSON, in lower case.
    word: String,
    /// In JSON, the name of the current member of each open object.
    members: Vec<String>,
    /// Whether SQL has come to a dictionary's `SOURCE`.
    is_in_source: bool,
    /// Whether this is the JSON of a body or a template, whose members are no properties.
    is_data: bool,
}

enum State {
    Code,
    Quoted(Box<Literal>),
    /// Just past a string of SQL, which goes on if its quote is doubled.
    AfterQuote(Box<Literal>),
    Backticked,
    LineComment,
    BlockComment,
}

struct Literal {
    quote: char,
    /// What has followed a backslash, while the escape is incomplete.
    escape: Option<String>,
    start: String,
    content: Content,
    /// The position within the string's content, if that is a document too.
    inner: Option<Position>,
}

impl Position {
    pub fn new(syntax: Syntax) -> Self {
        let state = State::Code;
        Self {
            syntax,
            state,
            previous: ' ',
            word: String::new(),
            members: Vec::new(),
            is_in_source: false,
            is_data: false,
        }
    }

    pub fn advance(&mut self, text: &str) {
        text.chars().for_each(|character| self.step(character));
    }

    /// Moves past a variable's value, which opens and closes nothing.
    pub fn pass_value(&mut self) {
        self.step('_');
    }

    /// Whether a `${` here is no variable, because it is in a comment or follows a backslash.
    pub fn is_inert(&self) -> bool {
        match &self.state {
            State::LineComment | State::BlockComment => true,
            State::Quoted(literal) => literal.escape.is_some() || literal.inner.as_ref().is_some_and(Self::is_inert),
            _ => false,
        }
    }

    /// Whether a value here is a part of JSON's syntax, such as a number.
    pub fn is_bare_json(&self) -> bool {
        match &self.state {
            State::Quoted(literal) => literal.inner.as_ref().is_some_and(Self::is_bare_json),
            _ => self.syntax == Syntax::Json,
        }
    }

    /// The string here that is a URL or a template, if there is one.
    fn content(&self) -> Option<&Content> {
        let State::Quoted(literal) = &self.state else { return None };
        match literal.content.role() {
            Role::Plain => literal.inner.as_ref()?.content(),
            _ => Some(&literal.content),
        }
    }

    /// Whether the text here may have actions, which a variable cannot bring.
    pub fn may_have_actions(&self) -> bool {
        self.content().is_some()
    }

    /// The part of a URL that a variable here stands in, if any.
    pub fn url_part(&self, neighbours: Neighbours<'_>) -> Option<UrlPart> {
        self.content()?.url_part(neighbours)
    }

    /// How `value` must be written here. An error says why it cannot be.
    pub fn escape(&self, value: &str, neighbours: Neighbours<'_>) -> Result<String, &'static str> {
        let literal = match &self.state {
            State::Quoted(literal) => literal,
            State::Backticked if value.contains('`') => return Err("holds a backtick, which a name cannot; remove it"),
            _ => return Ok(value.to_owned()),
        };
        let content = match &literal.inner {
            // The quotes of an inner string are written with backslashes.
            Some(inner) => {
                inner.escape(value, Neighbours { after: neighbours.after.trim_start_matches('\\'), ..neighbours })?
            }
            None => value.to_owned(),
        };
        let is_whole = literal.content.is_empty() && neighbours.after.starts_with(literal.quote);
        let content = literal.content.escape(content, is_whole, neighbours);
        let mut escaped = String::with_capacity(content.len());
        for character in content.chars() {
            match character {
                '\\' if self.syntax == Syntax::DatabaseSql => {
                    return Err("holds a backslash, which databases read differently; write the text in the query");
                }
                _ if self.syntax == Syntax::DatabaseSql && character == literal.quote => escaped.extend([character; 2]),
                _ if self.syntax == Syntax::DatabaseSql => escaped.push(character),
                '\n' => escaped += "\\n",
                _ if character == '\\' || character == literal.quote => escaped.extend(['\\', character]),
                _ if character.is_ascii_control() => escaped += &format!("\\u{:04x}", u32::from(character)),
                _ => escaped.push(character),
            }
        }
        Ok(escaped)
    }

    /// The value that `written` stands for here.
    pub fn unescape(&self, written: &str) -> String {
        let State::Quoted(literal) = &self.state else { return written.to_owned() };
        let quote = literal.quote;
        let quoted = format!("{quote}{written}{quote}");
        let content = match self.syntax {
            Syntax::Json => serde_json::from_str(&quoted).ok(),
            Syntax::Sql => sql::unquote(&quoted),
            Syntax::DatabaseSql => Some(written.replace(&format!("{quote}{quote}"), &quote.to_string())),
        };
        let content = content.unwrap_or_else(|| written.to_owned());
        literal.inner.as_ref().map_or_else(|| content.clone(), |inner| inner.unescape(&content))
    }

    fn step(&mut self, character: char) {
        let previous = std::mem::replace(&mut self.previous, character);
        self.state = match std::mem::replace(&mut self.state, State::Code) {
            State::Quoted(literal) if character == literal.quote && literal.escape.is_none() => self.close(literal),
            State::Quoted(mut literal) => {
                literal.step(character, self.syntax);
                State::Quoted(literal)
            }
            State::AfterQuote(mut literal) if character == literal.quote => {
                literal.push(character);
                State::Quoted(literal)
            }
            State::Code if self.syntax == Syntax::Json => self.step_in_json(character),
            State::Code | State::AfterQuote(_) => self.step_in_sql(previous, character),
            State::Backticked if character == '`' => State::Code,
            State::LineComment if character == '\n' => State::Code,
            State::BlockComment if previous == '*' && character == '/' => {
                self.previous = ' ';
                State::Code
            }
            unchanged => unchanged,
        };
    }

    fn close(&mut self, literal: Box<Literal>) -> State {
        if self.syntax == Syntax::Json {
            self.word = literal.start.to_ascii_lowercase();
            return State::Code;
        }
        self.word.clear();
        State::AfterQuote(literal)
    }

    fn step_in_json(&mut self, character: char) -> State {
        match (character, self.members.last_mut()) {
            ('"', _) => {
                let role = if self.is_data { Role::Plain } else { Role::of_member(&self.members) };
                return Literal::open(character, self.syntax_of_member(), role);
            }
            ('{', _) => self.members.push(String::new()),
            ('}', _) => drop(self.members.pop()),
            (':', Some(member)) => *member = std::mem::take(&mut self.word),
            _ => {}
        }
        State::Code
    }

    fn syntax_of_member(&self) -> Option<Syntax> {
        let is_in_graph = || self.members.iter().any(|it| it == "graph");
        match &self.members[..] {
            [part, _] if ["streams", "tables", "dictionaries"].contains(&part.as_str()) => Some(Syntax::Sql),
            // Here the name is a rule's id.
            [part, _] if part == "rules" => None,
            [.., name] if name == "sql" => Some(Syntax::Sql),
            [.., name] if name == "templatesql" => Some(Syntax::DatabaseSql),
            [.., name] if GRAPH_EXPRESSIONS.contains(&name.as_str()) && is_in_graph() => Some(Syntax::Sql),
            _ => None,
        }
    }

    fn step_in_sql(&mut self, previous: char, character: char) -> State {
        let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
        match character {
            '\'' | '"' => {
                let is_query = self.is_in_source && matches!(self.word.as_str(), "query" | "where");
                // Elsewhere `url` is a column, and the string is compared with it.
                let is_option = self.is_in_source || self.word == "datasource";
                let role = if is_option { Role::of_option(&self.word) } else { Role::Plain };
                return Literal::open(character, is_query.then_some(Syntax::DatabaseSql), role);
            }
            '`' => return State::Backticked,
            '-' if previous == '-' => return State::LineComment,
            '*' if previous == '/' => {
                self.previous = ' ';
                return State::BlockComment;
            }
            '(' if self.word == "source" => self.is_in_source = true,
            ';' => self.is_in_source = false,
            _ if is_in_word(character) => {
                if !is_in_word(previous) {
                    self.word.clear();
                }
                self.word.push(character.to_ascii_lowercase());
            }
            _ => {}
        }
        State::Code
    }
}

impl Literal {
    fn open(quote: char, syntax: Option<Syntax>, role: Role) -> State {
        let inner = syntax.map(Position::new);
        State::Quoted(Box::new(Self { quote, escape: None, start: String::new(), content: Content::new(role), inner }))
    }

    /// Takes a character as the document has it.
    fn step(&mut self, character: char, syntax: Syntax) {
        let Some(mut escape) = self.escape.take() else {
            if character == '\\' && syntax != Syntax::DatabaseSql {
                self.escape = Some(String::new());
            } else {
                self.push(character);
            }
            return;
        };
        escape.push(character);
        match escape.strip_prefix('u') {
            Some(digits) if digits.len() < 4 => self.escape = Some(escape),
            Some(digits) => self.push(u32::from_str_radix(digits, 16).ok().and_then(char::from_u32).unwrap_or('_')),
            None if character == 'n' => self.push('\n'),
            None if matches!(character, 'r' | 't') => self.push(' '),
            None => self.push(character),
        }
    }

    /// Takes a character of the content.
    fn push(&mut self, character: char) {
        let has_room = self.start.len() < MAX_START_BYTES;
        if has_room {
            self.start.push(character);
        }
        self.content.push(character, &self.start);
        if let Some(inner) = &mut self.inner {
            inner.step(character);
        } else if has_room && character == '"' && starts_as_json(&self.start) {
            let is_data = self.content.role() != Role::Plain;
            self.inner.insert(Position { is_data, ..Position::new(Syntax::Json) }).advance(&self.start);
        }
    }
}
