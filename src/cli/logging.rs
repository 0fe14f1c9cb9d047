//! The server's log, as text or as one JSON object to a line.
//!
//! Invariant: every line is searched for secrets on its way out, except the results that a `log`
//! sink was asked to write.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use brooklet_core::secrets::{KnownSecrets, hide_secrets, hide_value};
use brooklet_core::settings::LogControl;
use serde::Deserialize;
use serde_json::Value as Json;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

const LOG_SINK: &str = "brooklet_connectors::log";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(level: LevelFilter, format: LogFormat, secrets: KnownSecrets) -> LogControl {
    let output = Output { hides: Some(format), secrets, is_progress: false };
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(output);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stdout().is_terminal()).boxed(),
        LogFormat::Json => lines.with_ansi(false).json().flatten_event(true).boxed(),
    };
    let levels = |level| {
        Targets::new()
            .with_target("brooklet", level)
            .with_target("async_nats", LevelFilter::OFF)
            .with_default(LevelFilter::ERROR.min(level))
    };
    let (filter, handle) = tracing_subscriber::reload::Layer::new(levels(level));
    tracing_subscriber::registry().with(lines).with(filter).init();
    LogControl { configured: level, set: Arc::new(move |level| _ = handle.reload(levels(level))) }
}

#[derive(Clone)]
struct Output {
    hides: Option<LogFormat>,
    secrets: KnownSecrets,
    /// Whether the line only tells of progress. It keeps the values of variables, such as an address.
    is_progress: bool,
}

impl MakeWriter<'_> for Output {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let hides = self.hides.filter(|_| event.target() != LOG_SINK);
        Self { hides, secrets: self.secrets.clone(), is_progress: *event.level() == Level::INFO }
    }
}

impl Write for Output {
    /// It is given one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.hides {
            Some(format) => io::stdout().write_all(self.shown(&String::from_utf8_lossy(line), format).as_bytes()),
            None => io::stdout().write_all(line),
        }
        .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Output {
    fn redact(&self, text: &str) -> String {
        match self.is_progress {
            true => hide_secrets(&self.secrets.remove_from_data(text)).into_owned(),
            false => self.secrets.redact(text),
        }
    }

    fn shown<'a>(&self, line: &'a str, format: LogFormat) -> Cow<'a, str> {
        // A mask could swallow a quote of the JSON, or the end of the line.
        let Some(Ok(fields)) = (format == LogFormat::Json).then(|| serde_json::from_str::<Json>(line)) else {
            return format!("{}\n", self.redact(line.trim_end_matches('\n'))).into();
        };
        let mut shown = fields.clone();
        for (name, field) in shown.as_object_mut().into_iter().flatten() {
            if let Json::String(text) = field
                && !matches!(name.as_str(), "timestamp" | "level")
            {
                *text = self.redact(text);
            }
        }
        let shown = hide_value("", &shown);
        if shown == fields { line.into() } else { format!("{shown}\n").into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_its_secrets_and_keeps_its_form() {
        let output = Output { hides: None, secrets: KnownSecrets::default(), is_progress: false };
        output.secrets.add("message");
        assert_eq!(output.shown("WARN PASSWORD 'cut short\n", LogFormat::Text), "WARN PASSWORD '[HIDDEN]\n");
        assert_eq!(output.shown("WARN bad message\n", LogFormat::Text), "WARN bad [HIDDEN]\n");
        let line = r#"{"a":"password \"x","b":"http://u:p@h/key","message":"bad message"}"#;
        let shown = r#"{"a":"password \"[HIDDEN]","b":"http://[HIDDEN]@h/[HIDDEN]","message":"bad [HIDDEN]"}"#;
        assert_eq!(output.shown(line, LogFormat::Json), format!("{shown}\n"));
    }
}
