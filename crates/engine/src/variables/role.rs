//! What a string is used as, where that gives some of its characters a meaning: a URL, or a template.
//!
//! Invariant: a variable's value stays within its part of a URL, and adds no action to a template.
//! Only a variable that is the whole string, or starts in a URL's server, is taken as it is.

use brooklet_core::secrets::Datasource;
use brooklet_core::settings::UrlPart;

/// The schemes of the URLs whose readers undo percent-encoding.
const SCHEMES: [&str; 7] = ["http", "https", "ws", "wss", "mysql", "postgres", "postgresql"];
/// The properties that are templates in an action, and plain text in a source.
const DESTINATIONS: [&str; 6] = ["topic", "path", "subject", "channel", "key", "table"];

/// The document on both sides of a variable, as it is written.
#[derive(Clone, Copy)]
pub struct Neighbours<'a> {
    pub before: &'a str,
    pub after: &'a str,
}

impl Neighbours<'_> {
    /// Whether the statement around the variable is that of a source which calls a URL.
    fn calls_url(self) -> bool {
        let before = self.before.to_ascii_lowercase();
        let after = self.after.to_ascii_lowercase();
        let start = before.rsplit("create ").next().unwrap_or_default();
        let end = after.split("create ").next().unwrap_or_default();
        [start, end].into_iter().any(|text| Datasource::of_statement(text) == Datasource::UrlPath)
    }

    /// Whether an `@` follows within a URL's server.
    fn precedes_host(self) -> bool {
        self.after.split(['/', '?', '"', '\'', ' ']).next().is_some_and(|server| server.contains('@'))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    Template,
    Url,
    /// The path of a URL, a topic or a file, by the type of its source.
    Datasource,
}

impl Role {
    /// `names` are those of the open members of JSON, in lower case and with the innermost last.
    pub fn of_member(names: &[String]) -> Self {
        let is_in_action = || names.iter().any(|name| name == "actions" || name == "deadletter");
        match names {
            [.., outer, _] if outer == "headers" || outer == "formdata" => Self::Template,
            [.., outer, name] if outer == "websocket" && name == "path" => Self::Url,
            [.., name] if name == "datatemplate" || name == "body" => Self::Template,
            [.., name] if DESTINATIONS.contains(&name.as_str()) && is_in_action() => Self::Template,
            [.., outer, name] if outer == "props" && name == "topic" => Self::Template,
            [.., name] => Self::of_option(name),
            [] => Self::Plain,
        }
    }

    /// `name` is the word of SQL before the string, in lower case.
    pub fn of_option(name: &str) -> Self {
        match name {
            "url" | "dburl" => Self::Url,
            "datasource" => Self::Datasource,
            _ => Self::Plain,
        }
    }
}

/// Follows the content of one string, character by character.
pub struct Content {
    role: Role,
    /// The latest two characters, the last one last.
    latest: [Option<char>; 2],
    is_in_action: bool,
    url_part: UrlPart,
}

impl Content {
    pub fn new(role: Role) -> Self {
        Self { role, latest: [None; 2], is_in_action: false, url_part: UrlPart::Server }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn is_empty(&self) -> bool {
        self.latest[1].is_none()
    }

    /// `start` is the content so far, or its first part.
    pub fn push(&mut self, character: char, start: &str) {
        let [earlier, previous] = self.latest;
        self.latest = [previous, Some(character)];
        match (previous, character) {
            _ if self.role == Role::Plain => {}
            (Some('{'), '{') => self.is_in_action = true,
            (Some('}'), '}') => self.is_in_action = false,
            _ if self.is_in_action || self.role == Role::Template => {}
            (Some(':'), '/') if self.url_part == UrlPart::Server => {
                // A variable that gives the scheme has left a `_`.
                let scheme = start.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
                if scheme != "_" && !SCHEMES.contains(&scheme.as_str()) {
                    self.role = Role::Plain;
                }
            }
            (Some('/'), '/') if earlier == Some(':') => {}
            _ => self.url_part = next_part(self.url_part, character),
        }
    }

    /// The part of a URL in which a variable here stands, if it stands in one.
    pub fn url_part(&self, neighbours: Neighbours<'_>) -> Option<UrlPart> {
        let is_url = match self.role {
            Role::Plain | Role::Template => false,
            Role::Url => true,
            Role::Datasource => self.url_part == UrlPart::QueryValue || neighbours.calls_url(),
        };
        let is_login = self.url_part == UrlPart::Server && !self.is_empty() && neighbours.precedes_host();
        (is_url && !self.is_in_action).then_some(if is_login { UrlPart::Login } else { self.url_part })
    }

    /// `is_whole` is set for a variable that is all of the string.
    pub fn escape(&self, value: String, is_whole: bool, neighbours: Neighbours<'_>) -> String {
        if let Some(part) = self.url_part(neighbours) {
            return part.escape(&value);
        }
        let is_template = is_whole && value.rsplit_once("{{").is_none_or(|(_, rest)| rest.contains("}}"));
        if self.role != Role::Template || self.is_in_action || is_template {
            return value;
        }
        let follows_brace = self.latest[1] == Some('{') && value.starts_with('{');
        let precedes_brace = value.ends_with('{') && neighbours.after.starts_with('{');
        if !(value.contains("{{") || follows_brace || precedes_brace) {
            return value;
        }
        let escaped = value.replace('{', "{{`{`}}");
        // The space keeps the template's own brace from joining the action's, and `-` takes it out again.
        if follows_brace { escaped.replacen("{{", " {{- ", 1) } else { escaped }
    }
}

fn next_part(part: UrlPart, character: char) -> UrlPart {
    match (part, character) {
        (_, '#') => UrlPart::Fragment,
        (UrlPart::Server, '/') => UrlPart::Path,
        (UrlPart::Server | UrlPart::Path, '?') | (UrlPart::QueryValue, '&') => UrlPart::Query,
        (UrlPart::Query, '=') => UrlPart::QueryValue,
        _ => part,
    }
}
