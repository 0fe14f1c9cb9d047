//! The server's log, as text or as one JSON object to a line.
//!
//! Invariant: every line is searched for secrets on its way out, except the results that a `log`
//! sink was asked to write.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::secrets::{KnownSecrets, hide_secrets, hide_value};
use crate::settings::LogControl;

const LOG_SINK: &str = "brooklet::connector::log";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(level: LevelFilter, format: LogFormat, secrets: KnownSecrets) -> LogControl {
    let output = Output { hides: Some(format), secrets: Some(secrets) };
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
    /// Removed by value, from the lines that may quote an error.
    secrets: Option<KnownSecrets>,
}

impl MakeWriter<'_> for Output {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let hides = self.hides.filter(|_| event.target() != LOG_SINK);
        Self { hides, secrets: self.secrets.clone().filter(|_| *event.level() != Level::INFO) }
    }
}

impl Write for Output {
    /// It is given one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.hides {
            Some(format) => {
                let line = String::from_utf8_lossy(line);
                let line =
                    self.secrets.as_ref().map_or(Cow::from(&*line), |secrets| without_values(&line, format, secrets));
                io::stdout().write_all(without_secrets(&line, format).as_bytes())
            }
            None => io::stdout().write_all(line),
        }
        .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

fn without_values<'a>(line: &'a str, format: LogFormat, secrets: &KnownSecrets) -> Cow<'a, str> {
    let shown = secrets.remove_from(line);
    if format == LogFormat::Text || shown == line {
        return shown;
    }
    // Only the fields' own texts are changed, so that the line keeps its names and stays JSON.
    let Ok(Json::Object(mut fields)) = serde_json::from_str(line) else { return shown };
    for (_, field) in fields.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "timestamp" | "level")) {
        if let Json::String(text) = field {
            *text = secrets.remove_from(text).into_owned();
        }
    }
    format!("{}\n", Json::Object(fields)).into()
}

fn without_secrets(line: &str, format: LogFormat) -> Cow<'_, str> {
    // A mask could swallow a quote of the JSON, or the end of the line.
    match (format == LogFormat::Json).then(|| serde_json::from_str::<Json>(line)) {
        Some(Ok(fields)) => {
            let mut shown = hide_value("", &fields);
            for field in shown.as_object_mut().into_iter().flat_map(|members| members.values_mut()) {
                if let Json::String(text) = field {
                    *text = hide_secrets(text).into_owned();
                }
            }
            if shown == fields { line.into() } else { format!("{shown}\n").into() }
        }
        _ => format!("{}\n", hide_secrets(line.trim_end_matches('\n'))).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_the_secrets_that_a_server_repeats() {
        let secrets = KnownSecrets::default();
        secrets.add("message");
        assert_eq!(without_values("WARN bad message\n", LogFormat::Text, &secrets), "WARN bad [HIDDEN]\n");
        let line = without_values("{\"message\":\"bad message\"}\n", LogFormat::Json, &secrets);
        assert_eq!(line, "{\"message\":\"bad [HIDDEN]\"}\n");
    }

    #[test]
    fn a_line_loses_its_secrets_and_keeps_its_form() {
        assert_eq!(without_secrets("WARN PASSWORD 'cut short\n", LogFormat::Text), "WARN PASSWORD '[HIDDEN]\n");
        let line = without_secrets("{\"a\":\"password \\\"x\",\"b\":\"http://u:p@h\"}\n", LogFormat::Json);
        assert_eq!(line, "{\"a\":\"password \\\"[HIDDEN]\",\"b\":\"http://[HIDDEN]@h\"}\n");
    }
}
