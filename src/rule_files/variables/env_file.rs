//! The syntax of a file of variables: what `.env` files and systemd's `EnvironmentFile` have in common.
//!
//! The `dotenvy` crate does not do for this. It reads the password `pa$word` as `pa`, refuses `SITE=Hall 7`, and
//! quotes the line, with its secret, in an error.

use super::SiteVariables;

/// The most that the values of one file may add up to. References could otherwise double them with each line.
const MAX_VALUES_BYTES: usize = 4 << 20;

/// A fault, with the line on which its assignment starts.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub fault: Fault,
}

/// What is wrong with an assignment.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("write NAME=value, with letters, digits and `_` in the name, or start a comment with `#`")]
    NoAssignment,
    #[error("the value's quote is never closed; close it")]
    UnclosedQuote,
    #[error("text follows the value's closing quote; put the whole value in one pair of quotes")]
    TextAfterQuote,
    #[error("the value starts with a typographic quote; type plain quotes around it")]
    TypographicQuote,
    #[error("the value ends in a backslash; put it in single quotes to keep that, or in double quotes to continue it")]
    TrailingBackslash,
    #[error("a `${{` in the value names no variable that is set; set that above, or put the value in single quotes")]
    UnsetReference,
    #[error("the values add up to more than {MAX_VALUES_BYTES} bytes; keep large texts in files of their own")]
    TooLarge,
}

/// Sets each variable that `text` assigns. Its lines end in a line feed alone.
pub fn read_into(text: &str, variables: &mut SiteVariables) -> Result<(), SyntaxError> {
    let mut parser = Parser { rest: text.trim_start(), variables, room: MAX_VALUES_BYTES };
    while !parser.rest.is_empty() {
        let above = &text[..text.len() - parser.rest.len()];
        parser.statement().map_err(|fault| SyntaxError { line: above.matches('\n').count() + 1, fault })?;
        parser.rest = parser.rest.trim_start();
    }
    Ok(())
}

struct Parser<'a> {
    rest: &'a str,
    variables: &'a mut SiteVariables,
    /// How many more bytes the values may take.
    room: usize,
}

impl<'a> Parser<'a> {
    /// Reads a comment or an assignment.
    fn statement(&mut self) -> Result<(), Fault> {
        if self.rest.starts_with(['#', ';']) {
            self.take_line();
            return Ok(());
        }
        let name = self.name()?;
        let unindented = self.rest.trim_start_matches(is_blank);
        let value = match unindented.chars().next() {
            Some('\'' | '"') => {
                self.rest = unindented;
                self.quoted_value()?
            }
            Some('“' | '”' | '„' | '‘' | '’') => return Err(Fault::TypographicQuote),
            _ => self.bare_value()?,
        };
        self.room = self.room.checked_sub(value.len()).ok_or(Fault::TooLarge)?;
        self.variables.set(name, value);
        Ok(())
    }

    /// Reads up to and including the `=`.
    fn name(&mut self) -> Result<&'a str, Fault> {
        let (before, after) = self.rest.split_once('=').ok_or(Fault::NoAssignment)?;
        let before = before.trim_end_matches(is_blank);
        let exported = before.strip_prefix("export").filter(|name| name.starts_with(is_blank));
        let name = exported.unwrap_or(before).trim_start_matches(is_blank);
        // eKuiper's variables hold the names of property sets, which may have `-`.
        let is_of_name = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.');
        if name.is_empty() || !name.chars().all(is_of_name) {
            return Err(Fault::NoAssignment);
        }
        self.rest = after;
        Ok(name)
    }

    fn bare_value(&mut self) -> Result<String, Fault> {
        let line = self.take_line();
        let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| line[..at].ends_with(is_blank));
        let mut written = line[..comment.unwrap_or(line.len())].trim();
        // systemd would join the next line to this one, and a reader of `.env` files would not.
        if written.ends_with('\\') {
            return Err(Fault::TrailingBackslash);
        }
        let mut value = String::new();
        while let Some((plain, reference)) = written.split_once("${") {
            value += plain;
            written = self.expand(reference, &mut value)?;
        }
        Ok(value + written)
    }

    /// As in a shell, quoted parts that touch make one value: `'it'\''s'`.
    fn quoted_value(&mut self) -> Result<String, Fault> {
        let mut value = String::new();
        loop {
            if self.skip("'") {
                let (literal, after) = self.rest.split_once('\'').ok_or(Fault::UnclosedQuote)?;
                value += literal;
                self.rest = after;
            } else if self.skip("\"") {
                self.double_quoted(&mut value)?;
            } else if self.skip("\\'") {
                value.push('\'');
            } else {
                let after = self.take_line().trim();
                return if after.is_empty() || after.starts_with('#') { Ok(value) } else { Err(Fault::TextAfterQuote) };
            }
        }
    }

    /// Reads up to and including the closing quote.
    fn double_quoted(&mut self, value: &mut String) -> Result<(), Fault> {
        loop {
            if self.skip("${") {
                self.rest = self.expand(self.rest, value)?;
                continue;
            }
            match self.take_quoted_character()? {
                '"' => return Ok(()),
                '\\' => match self.take_quoted_character()? {
                    '\n' => {}
                    'n' => value.push('\n'),
                    escaped @ ('"' | '\\' | '$' | '`') => value.push(escaped),
                    other => value.extend(['\\', other]),
                },
                plain => value.push(plain),
            }
        }
    }

    /// Appends what a reference stands for. `text` is what follows its `${`, and the result what follows its `}`.
    fn expand(&self, text: &'a str, value: &mut String) -> Result<&'a str, Fault> {
        let (reference, after) = text.split_once('}').ok_or(Fault::UnsetReference)?;
        let found = match reference.split_once(":-") {
            Some((name, default)) => {
                self.variables.get(name).filter(|it| !it.is_empty()).unwrap_or_else(|| default.to_owned())
            }
            None => self.variables.get(reference).ok_or(Fault::UnsetReference)?,
        };
        value.push_str(&found);
        if value.len() > self.room { Err(Fault::TooLarge) } else { Ok(after) }
    }

    fn take_line(&mut self) -> &'a str {
        let (line, after) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
        self.rest = after;
        line
    }

    fn take_quoted_character(&mut self) -> Result<char, Fault> {
        let character = self.rest.chars().next().ok_or(Fault::UnclosedQuote)?;
        self.rest = &self.rest[character.len_utf8()..];
        Ok(character)
    }

    /// Moves past `prefix`, if that comes next.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = after;
        true
    }
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}
