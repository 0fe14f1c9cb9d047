//! Moves secrets out of definitions and into variables.
//!
//! Whatever a reply of the REST interface would mask is a secret. Invariant: filling the variables
//! in gives the definition back, but for percent-encoding that changes no URL's meaning.

use std::fmt::Write as _;

use brooklet_core::compact::CompactCollect;
use brooklet_core::secrets::{HIDDEN, hide_value, restore_value};
use brooklet_core::settings::UrlPart;
use brooklet_engine::variables::{Neighbours, Position, Syntax};
use brooklet_sql::{hide_in_definition, restore_definition};
use serde_json::Value as Json;

/// Each name with its value, which is `None` where eKuiper did not give it away.
#[derive(Default)]
pub struct Variables(Vec<(String, Option<String>)>);

fn literally(text: &str) -> String {
    text.replace("${", "$${")
}

/// What stands in `real` where `masked` has its masks.
fn masked_parts<'a>(masked: &str, real: &'a str) -> Option<Vec<&'a str>> {
    let pieces: Vec<_> = masked.split(HIDDEN).collect();
    let [first, middle @ .., last] = &pieces[..] else { return None };
    let mut rest = real.strip_prefix(first)?.strip_suffix(last)?;
    let mut parts = Vec::new();
    for piece in middle {
        let part;
        (part, rest) = rest.split_once(piece)?;
        parts.push(part);
    }
    parts.push(rest);
    Some(parts)
}

/// `text` as it stands between the quotes of a JSON string.
fn in_json(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// What a secret between these texts is, if it is a part of a URL.
fn role_in_url<'a>(before: &'a str, after: &str) -> &'a str {
    match before.chars().next_back() {
        Some(':') if after.starts_with('@') => "password",
        _ if after.starts_with('@') => "login",
        Some('/') => "path",
        Some('?' | '&') => "query",
        _ => before.strip_suffix('=').and_then(|it| it.rsplit_once(['?', '&'])).map_or("", |(_, name)| name),
    }
}

/// The text of a rule file that is being written, and the position at its end.
struct Draft {
    text: String,
    position: Position,
    /// Gives a text as the file has it.
    encode: fn(&str) -> String,
}

impl Draft {
    fn push(&mut self, plain: &str) {
        self.text += &literally(plain);
        self.position.advance(&(self.encode)(plain));
    }

    /// Cuts off the start of `secret` that one variable can hold here. What follows is a template's action
    /// or a URL's punctuation, which would be mere text in a variable. `after` is the rest of the definition.
    fn split_value<'a>(&self, secret: &'a str, after: &str) -> (&'a str, &'a str) {
        let part = self.position.url_part(Neighbours { before: &self.text, after });
        let delimiters = part.filter(|part| *part != UrlPart::Login).map_or(&[][..], UrlPart::delimiters);
        let is_whole = self.text.is_empty() && after.is_empty();
        let action = secret.find("{{").filter(|_| self.position.may_have_actions() && !is_whole);
        secret.split_at(action.into_iter().chain(secret.find(delimiters)).min().unwrap_or(secret.len()))
    }
}

impl Variables {
    /// One secret is one variable, however often it occurs.
    fn reference(&mut self, hint: &str, value: Option<String>) -> String {
        let value = value.filter(|it| it != HIDDEN && !it.bytes().all(|byte| byte == b'*'));
        if let Some((name, _)) = self.0.iter().find(|(_, known)| known.is_some() && *known == value) {
            return format!("${{{name}}}");
        }
        let words = hint.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = words.collect::<Vec<_>>().join("_").to_uppercase();
        let stem = if stem.starts_with(|it: char| it.is_ascii_alphabetic()) { stem } else { format!("SECRET_{stem}") };
        let numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}_{number}") });
        let name = numbered.into_iter().find(|name| self.0.iter().all(|(known, _)| known != name)).unwrap_or_default();
        self.0.push((name.clone(), value));
        format!("${{{name}}}")
    }

    /// `masked` with variables for its masks, which filled in give `real` back.
    fn fill_masks(&mut self, hint: &str, masked: &str, real: &str, mut draft: Draft) -> String {
        let mut secrets = masked_parts(masked, real).into_iter().flatten();
        let mut rest = masked;
        while let Some((piece, after)) = rest.split_once(HIDDEN) {
            draft.push(piece);
            match secrets.next() {
                Some(secret) => self.push_secret(hint, secret, after, &mut draft),
                None => self.push_variable(hint, None, after, &mut draft),
            }
            rest = after;
        }
        draft.push(rest);
        draft.text
    }

    fn push_secret(&mut self, hint: &str, mut secret: &str, after: &str, draft: &mut Draft) {
        while !secret.is_empty() {
            let (value, rest) = draft.split_value(secret, after);
            if !value.is_empty() {
                self.push_variable(hint, Some(value), after, draft);
            }
            let Some((action, following)) = rest.strip_prefix("{{").and_then(|rest| rest.split_once("}}")) else {
                let punctuation;
                (punctuation, secret) = rest.split_at(rest.len().min(1));
                draft.push(punctuation);
                continue;
            };
            draft.push("{{");
            // The text that an action quotes may be the secret.
            if action.contains(['"', '`']) {
                self.push_variable(hint, Some(action), after, draft);
            } else {
                draft.push(action);
            }
            draft.push("}}");
            secret = following;
        }
    }

    fn push_variable(&mut self, hint: &str, written: Option<&str>, after: &str, draft: &mut Draft) {
        // Before a reference, a dollar sign would make it literal.
        let dollars = draft.text.split_off(draft.text.trim_end_matches('$').len());
        let role = role_in_url(&draft.text, after);
        let hint = if hint.ends_with(role) { hint.to_owned() } else { format!("{hint} {role}") };
        let value = written.map(|written| dollars + &draft.position.unescape(&(draft.encode)(written)));
        draft.text += &self.reference(&hint, value);
        draft.position.pass_value();
    }

    /// `owner` starts the names of the variables.
    pub fn take_from_json(&mut self, owner: &str, value: &Json) -> Json {
        let masked = hide_value("", value);
        // Masking may have laid out the JSON in a string anew.
        let mut real = masked.clone();
        let is_restored = restore_value(&mut real, value).is_ok();
        self.walk(owner, "", if is_restored { &real } else { value }, &masked)
    }

    fn walk(&mut self, owner: &str, name: &str, real: &Json, masked: &Json) -> Json {
        let hint = format!("{owner} {name}");
        match (real, masked) {
            (Json::Object(members), _) => {
                let owner = real["nodeType"].as_str().unwrap_or(if owner.is_empty() { name } else { owner });
                let member =
                    |(name, value): (&String, _)| (literally(name), self.walk(owner, name, value, &masked[name]));
                members.iter().map(member).collect_members().into()
            }
            (Json::Array(items), _) => {
                items.iter().enumerate().map(|(at, item)| self.walk(owner, name, item, &masked[at])).collect()
            }
            // eKuiper's own mask.
            (Json::String(text), _) if text == "*" && name.to_lowercase().contains("pass") => {
                self.reference(&hint, None).into()
            }
            (Json::String(text), Json::String(masked)) => {
                let mut position = Position::new(Syntax::Json);
                position.advance(&format!(r#"{{"{}":{{"{}":""#, in_json(owner), in_json(name)));
                self.fill_masks(&hint, masked, text, Draft { text: String::new(), position, encode: in_json }).into()
            }
            (_, Json::String(_)) => self.reference(&hint, Some(real.to_string())).into(),
            _ => real.clone(),
        }
    }

    pub fn take_from_statement(&mut self, name: &str, text: &str) -> String {
        let masked = hide_in_definition(text);
        // Masking may have quoted EXTRA anew.
        let real = restore_definition(&masked, text).unwrap_or_default();
        let draft = Draft { text: String::new(), position: Position::new(Syntax::Sql), encode: str::to_owned };
        self.fill_masks(&format!("{name} secret"), &masked, &real, draft)
    }

    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.as_str())
    }

    /// In a form that a shell, systemd and Compose all read. Empty if there are no secrets.
    pub fn file(&self) -> String {
        let mut file = String::new();
        for (name, value) in &self.0 {
            _ = match value {
                None => writeln!(file, "# {name}="),
                Some(value) if !value.contains('\'') => writeln!(file, "{name}='{value}'"),
                Some(value) => {
                    let escaped = ['\\', '"', '$', '`']
                        .iter()
                        .fold(value.clone(), |it, mark| it.replace(*mark, &format!("\\{mark}")));
                    writeln!(file, "{name}=\"{escaped}\"")
                }
            };
        }
        file
    }
}
