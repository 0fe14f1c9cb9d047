//! Subjects, which may be written as MQTT topics are.
//!
//! Invariant: whatever a row holds, a rendered subject is one plain subject, outside the server's own.

use brooklet_core::data::{Assignment, PARTITION_LEVEL, RowError};
use brooklet_core::settings::SettingError;

/// Well within a server's `max_control_line`, over which it closes the connection.
const MAX_LENGTH: usize = 2048;
const RESERVED: [&str; 2] = ["$", "_INBOX"];

fn is_plain(token: &str) -> bool {
    !token.is_empty()
        && !matches!(token, "*" | ">")
        && !token.contains(|it: char| it.is_whitespace() || it.is_control())
}

/// The subjects that a DATASOURCE stands for on the node that has `assignment`.
pub fn filter(datasource: &str, assignment: Assignment) -> Result<String, SettingError> {
    let is_topic = datasource.contains('/') || matches!(datasource, "+" | "#");
    let levels: Vec<_> = datasource.split(if is_topic { '/' } else { '.' }).collect();
    let token = |(position, level): (usize, &&str)| match *level {
        "+" | "*" => Some("*".to_owned()),
        "#" | ">" => (position + 1 == levels.len()).then(|| ">".to_owned()),
        PARTITION_LEVEL if assignment.is_whole() => Some("*".to_owned()),
        PARTITION_LEVEL => Some(assignment.index().to_string()),
        level => (is_plain(level) && !level.contains(['.', '+', '#', '{', ','])).then(|| level.to_owned()),
    };
    let tokens: Option<Vec<_>> = levels.iter().enumerate().map(token).collect();
    tokens.map(|tokens| tokens.join(".")).filter(|filter| filter.len() <= MAX_LENGTH).ok_or_else(|| {
        SettingError::about("DATASOURCE", format!(
            "DATASOURCE cannot be {datasource:?}; write one filter, as `plant/+/temp` or `plant.*.temp`, with no level \
             that is empty or holds a space or a dot, and `#` or `>` only at the end"
        ))
    })
}

/// Whether `subject` is one of the server's own, which the filter or template `written` does not ask for by name.
pub fn is_hidden(subject: &str, written: &str) -> bool {
    RESERVED.iter().any(|start| subject.starts_with(start) && !written.starts_with(start))
}

pub fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

/// A sink's subject, which may be a template.
pub struct Destination {
    pub written: String,
    /// Set where the text around the template's actions has `/` between its levels.
    is_topic: bool,
}

impl Destination {
    pub fn new(written: String) -> Result<Self, SettingError> {
        let mut pieces = written.split("{{");
        let start = pieces.next().unwrap_or_default().to_owned();
        let sample = pieces.fold(start, |text, piece| text + "x" + piece.split_once("}}").map_or("", |it| it.1));
        let destination = Self { is_topic: sample.contains('/'), written };
        destination.subject(&sample).map_err(SettingError::new)?;
        Ok(destination)
    }

    /// `rendered` is empty where there is no template.
    pub fn subject(&self, rendered: &str) -> Result<String, RowError> {
        let text = if rendered.is_empty() { &self.written } else { rendered };
        let subject = if self.is_topic { text.replace('/', ".") } else { text.to_owned() };
        let flaw = if subject.len() > MAX_LENGTH {
            "is over 2048 bytes"
        } else if !subject.split('.').all(|token| is_plain(token) && !matches!(token, "+" | "#")) {
            "has a level that is empty, is a wildcard or holds a space"
        } else if is_hidden(&subject, &self.written) {
            "starts as the server's own subjects do"
        } else {
            return Ok(subject);
        };
        Err(RowError::new(format!("the subject {:?} {flaw}", &text[..text.floor_char_boundary(200)])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mqtt_filters_become_subjects() {
        let map = |text, assignment: &str| filter(text, assignment.parse().unwrap()).ok();
        for (written, subject) in [("plant/+/temp", "plant.*.temp"), ("a/#", "a.>"), ("#", ">"), ("a.*.>", "a.*.>")] {
            assert_eq!(map(written, "1/1").unwrap(), subject);
        }
        assert_eq!(map("in/{partition}/+", "1/1").unwrap(), "in.*.*");
        assert_eq!(map("in.{partition}.*", "2/4").unwrap(), "in.1.*");
        for wrong in ["", "/a", "a//b", "a/#/b", "a/b.c", "a b", "a\r\nPUB x", "a+/b", "a,b", "a/{key}"] {
            assert_eq!(map(wrong, "1/1"), None, "{wrong}");
        }
    }

    #[test]
    fn filters_match_by_token() {
        assert!(matches("a.*.c", "a.b.c") && matches("a.>", "a.b.c") && matches("a", "a"));
        assert!(!matches("a.>", "a") && !matches("a.*", "a.b.c") && !matches("a.b", "a"));
    }

    #[test]
    fn a_value_cannot_break_out_of_a_subject() {
        let subject = |written: &str, rendered| Destination::new(written.to_owned()).unwrap().subject(rendered).ok();
        assert_eq!(subject("out/{{.site}}", "out/north").unwrap(), "out.north");
        assert_eq!(subject("out.{{.site}}", "out.a/b").unwrap(), "out.a/b");
        assert_eq!(subject("out/all", "").unwrap(), "out.all");
        for hostile in ["x 0\r\n\r\nPUB y", "*", "a.>", "a..b", "$JS.API.STREAM.DELETE.IN", "_INBOX.x"] {
            assert_eq!(subject("{{.site}}", hostile), None, "{hostile}");
        }
        assert!(Destination::new("out/+/{{.site}}".to_owned()).is_err());
    }
}
