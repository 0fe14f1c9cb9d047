//! Reads what `mosquitto_sub -v` prints, a topic and a payload on each line, as JSON Lines with those two members.

use std::io::{self, Cursor, Read};

use serde::de::IgnoredAny;

use super::input::{Input, Line};

/// The lines of such a recording, each as a JSON object. They keep their numbers.
pub struct TopicLines {
    input: Input,
    /// What is left of the current line.
    line: Cursor<Vec<u8>>,
}

/// A topic may have spaces, so it ends where JSON starts, or else at the first space.
fn split(line: &str) -> (&str, &str) {
    let start_of_json = [" {", " ["].iter().filter_map(|start| line.find(start)).min();
    match start_of_json.or_else(|| line.find(' ')) {
        Some(space) => (&line[..space], line[space..].trim()),
        None => (line, ""),
    }
}

impl TopicLines {
    /// Whether the lines at hand are a topic and then an object. The first few may have other payloads, such as `online`.
    pub fn are_in(input: &Input) -> bool {
        const LINES: usize = 100;
        for line in String::from_utf8_lossy(input.at_hand()).lines().filter(|line| !line.trim().is_empty()).take(LINES)
        {
            let (topic, payload) = split(line);
            if payload.is_empty() || topic.contains([',', ';', '\t', '|', '"']) {
                return false;
            }
            if payload.trim_start_matches(['[', ' ']).strip_prefix('{').is_some_and(|it| it.trim().starts_with('"')) {
                return true;
            }
        }
        false
    }

    pub fn new(input: Input) -> Self {
        Self { input, line: Cursor::default() }
    }
}

fn as_json(line: &str) -> String {
    let (topic, payload) = split(line);
    let topic = serde_json::Value::from(topic);
    match serde_json::from_str::<IgnoredAny>(payload) {
        _ if line.trim().is_empty() => "\n".to_owned(),
        Ok(_) => format!("{{\"topic\":{topic},\"payload\":{payload}}}\n"),
        Err(_) => format!("{{\"topic\":{topic},\"payload\":{}}}\n", serde_json::Value::from(payload)),
    }
}

impl Read for TopicLines {
    /// Gives one line at most, so that the lines of a pipe never wait for later ones.
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64 {
            let text = match self.input.next_line()? {
                Some(Line::Text(line)) => as_json(&String::from_utf8_lossy(line)),
                Some(Line::TooLong) => "a line that is longer than limits.payload_bytes\n".to_owned(),
                None => return Ok(0),
            };
            self.line = Cursor::new(text.into_bytes());
        }
        self.line.read(into)
    }
}
