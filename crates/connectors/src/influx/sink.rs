//! Sends the rows that wait, many to a request.
//!
//! Invariant: a row is rejected only for what it did alone. A refused request is halved until that is known.

use std::sync::Arc;

use brooklet_codec::influx::{Integers, PointFormat, Ranks};
use brooklet_connector::rows::with_row;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Sink, Transport, row_in,
};
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError, Timestamp};
use brooklet_core::settings::{Props, SettingError};
use serde_json::Value as Json;

use super::server::{Answer, Server, Version};

const DEFAULT_BATCH_SIZE: usize = 5000;
/// A request takes no further point once it is this long, so that it crosses a slow link within its `timeout`.
const REQUEST_BYTES: usize = 64 << 10;

/// The attribute in which a message carries the time at which it was made, through any wait.
const MADE_ATTRIBUTE: &str = "made";
/// Gives the engine's time in milliseconds.
const NOW_TEMPLATE: &str = r#"{{prop "et"}}"#;

/// A checked influx or influx2 action.
struct InfluxSink(Arc<Settings>);

struct Settings {
    server: Server,
    format: PointFormat,
    batch_size: usize,
    clock: Clock,
}

/// An open sink.
struct Delivery {
    settings: Arc<Settings>,
    connectivity: Arc<Connectivity>,
    /// The most points in the next request. A refusal halves it, and a success doubles it.
    request_points: usize,
    /// Of the settled rows only, so that one which is sent again gets the same time.
    ranks: Ranks,
}

/// The lines of one request, and the rows that they stand for.
#[derive(Default)]
struct Draft {
    lines: String,
    points: usize,
    /// For each row in turn, why it has no line.
    flaws: Vec<Option<RowError>>,
    /// As they will be once these rows are settled.
    ranks: Ranks,
}

pub fn sink(version: Version, props: &mut Props, engine: ConnectorContext<'_>) -> Result<Box<dyn Sink>, SettingError> {
    let has_only_floats = version == Version::Two && props.take_or("useLineProtocol", false)?;
    let integers = if has_only_floats { Integers::AsFloats } else { Integers::AsIntegers };
    let format = PointFormat::for_requests(props, integers, engine.limits, engine.zone)?;
    let server = Server::take(version, format.precision(), props)?;
    // The encoder must not see this one: it gathers rows by their attributes, so its batches would never fill.
    let batch_size = props.take::<usize>("batchSize")?.filter(|&size| size > 0).unwrap_or(DEFAULT_BATCH_SIZE);
    Ok(Box::new(InfluxSink(Arc::new(Settings { server, format, batch_size, clock: engine.clock }))))
}

impl Sink for InfluxSink {
    fn addressing(&self) -> Addressing {
        Addressing {
            destination: self.0.format.measurement().map(String::from),
            attributes: vec![(MADE_ATTRIBUTE.to_owned(), NOW_TEMPLATE.to_owned())],
        }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        // There is no connection to make before the first row, and so nothing to be wrong.
        connectivity.up();
        Box::new(Delivery {
            settings: self.0.clone(),
            connectivity,
            request_points: self.0.batch_size,
            ranks: Ranks::default(),
        })
    }
}

impl Transport for Delivery {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(self.settle_some(messages, progress))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

impl Delivery {
    /// Settles the rows of one request. The policy calls again for the rest.
    async fn settle_some(
        &mut self,
        messages: &EncodedMessages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), DeliveryError> {
        loop {
            let Draft { lines, points, flaws, ranks } = self.draft(messages, progress.settled);
            let answer = if points == 0 { Answer::Written } else { self.settings.server.write(lines).await? };
            let refusal = match answer {
                Answer::Refused(_) if points > 1 => {
                    self.request_points = points / 2;
                    continue;
                }
                Answer::Refused(reason) => Some(reason),
                Answer::Written => {
                    self.request_points = self.request_points.saturating_mul(2).min(self.settings.batch_size);
                    None
                }
            };
            if points > 0 {
                self.connectivity.up();
            }
            self.ranks = ranks;
            for flaw in flaws {
                let message = messages.get(progress.settled);
                progress.settle(flaw.or_else(|| refusal.clone()).map(|reason| with_row(reason, message)));
            }
            return Ok(());
        }
    }

    fn draft(&self, messages: &EncodedMessages, first: usize) -> Draft {
        let mut draft = Draft { ranks: self.ranks.clone(), ..Draft::default() };
        for message in (first..messages.len()).map(|index| messages.get(index)) {
            if draft.points >= self.request_points || draft.lines.len() >= REQUEST_BYTES {
                break;
            }
            let made = draft.ranks.next(made_at(message).unwrap_or_else(|| self.settings.clock.now()));
            match row_in(message).and_then(|row| self.settings.format.line(row.view(), made)) {
                Ok(line) => {
                    draft.lines.push_str(&line);
                    draft.lines.push('\n');
                    draft.points += 1;
                    draft.flaws.push(None);
                }
                Err(flaw) => draft.flaws.push(Some(flaw)),
            }
        }
        draft
    }
}

fn made_at(message: EncodedMessage<'_>) -> Option<Timestamp> {
    let attributes: Json = serde_json::from_str(message.attributes).ok()?;
    attributes.get(MADE_ATTRIBUTE)?.as_str()?.parse().ok()
}
