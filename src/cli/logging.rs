//! The server's log, as text or as one JSON object to a line.
//!
//! Invariant: every line is searched for secrets on its way out, except the results that a `log`
//! sink was asked to write.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;
use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::secrets::{hide_secrets, hide_value};
use crate::settings::LogControl;

const LOG_SINK: &str = "brooklet::connector::log";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(level: LevelFilter, format: LogFormat) -> LogControl {
    let output = Output { hides: Some(format) };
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

#[derive(Clone, Copy)]
struct Output {
    hides: Option<LogFormat>,
}

impl MakeWriter<'_> for Output {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self { hides: self.hides.filter(|_| event.target() != LOG_SINK) }
    }
}

impl Write for Output {
    /// It is given one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.hides {
            Some(format) => io::stdout().write_all(without_secrets(&String::from_utf8_lossy(line), format).as_bytes()),
            None => io::stdout().write_all(line),
        }
        .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

fn without_secrets(line: &str, format: LogFormat) -> Cow<'_, str> {
    // A mask could swallow a quote of the JSON, or the end of the line.
    match (format == LogFormat::Json).then(|| serde_json::from_str::<Json>(line)) {
        Some(Ok(fields)) => match hide_value("", &fields) {
            shown if shown == fields => line.into(),
            shown => format!("{shown}\n").into(),
        },
        _ => format!("{}\n", hide_secrets(line.trim_end_matches('\n'))).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_its_secrets_and_keeps_its_form() {
        assert_eq!(without_secrets("WARN PASSWORD 'cut short\n", LogFormat::Text), "WARN PASSWORD '[HIDDEN]\n");
        let line = without_secrets("{\"a\":\"password \\\"x\",\"b\":\"http://u:p@h\"}\n", LogFormat::Json);
        assert_eq!(line, "{\"a\":\"password \\\"[HIDDEN]\",\"b\":\"http://u:[HIDDEN]@h\"}\n");
    }
}
