//! The rest sink: a request for each message.
//!
//! Invariant: a message is sent only once the one before it is settled, and is given up only where
//! sending it again could not help.

mod request;

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::excerpt;
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, RowError};
use brooklet_core::settings::{Props, SettingError};
use reqwest::header::RETRY_AFTER;
use tokio::time::Instant;

use self::request::Requests;
use super::caller::{Caller, Failure};
use super::client::{Redirects, Reply};
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Sink, Transport,
};

/// Of a reply. A longer one costs its connection, and nothing else.
const READ_BYTES: usize = 64 << 10;
const SHOWN_REPLY: usize = 200;
const SHOWN_MESSAGE: usize = 64;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

struct RestSink(Arc<Settings>);

struct Settings {
    caller: Caller,
    requests: Requests,
    /// The rule's id, where replies are logged.
    logged_as: Option<String>,
}

struct Delivery {
    settings: Arc<Settings>,
    connectivity: Arc<Connectivity>,
    /// What the server asked for with `Retry-After`.
    not_before: Option<Instant>,
}

pub fn sink(rule: &str, props: &mut Props, around: ConnectorContext<'_>) -> Result<Box<dyn Sink>, SettingError> {
    let caller = Caller::take(props, Redirects::Faithful, around)?;
    let requests = Requests::take(props, caller.has_oauth(), around)?;
    let logged_as = props.take_or("debugResp", false)?.then(|| rule.to_owned());
    Ok(Box::new(RestSink(Arc::new(Settings { caller, requests, logged_as }))))
}

impl Sink for RestSink {
    fn addressing(&self) -> Addressing {
        self.0.requests.addressing()
    }

    fn is_local(&self) -> bool {
        false
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        // There is no connection to make before the first message, and so nothing to be wrong.
        connectivity.up();
        Box::new(Delivery { settings: self.0.clone(), connectivity, not_before: None })
    }
}

impl Transport for Delivery {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            if let Some(time) = self.not_before.take() {
                tokio::time::sleep_until(time).await;
            }
            while progress.settled < messages.len() {
                let encoded = messages.get(progress.settled);
                match self.send(encoded).await {
                    Ok(()) => progress.settled += 1,
                    Err(Failure::Transient(reason)) => return Err(DeliveryError::unreachable(reason)),
                    Err(Failure::Permanent(reason)) => {
                        let message = excerpt(encoded.payload, SHOWN_MESSAGE);
                        progress.reject(RowError::new(format!("`{message}` is not delivered: {reason}")));
                    }
                }
                self.connectivity.up();
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

impl Delivery {
    async fn send(&mut self, encoded: EncodedMessage<'_>) -> Result<(), Failure> {
        let Settings { caller, requests, logged_as } = &*self.settings;
        let reply = caller.call(|token: &Row| requests.of(encoded, token), READ_BYTES).await?;
        if let Some(rule) = logged_as {
            tracing::info!(rule, "the server answers {}: {}", reply.status, reply.quote(&reply.body, READ_BYTES));
        }
        let answer = |remedy: &str| match reply.quote(reply.body.trim_ascii(), SHOWN_REPLY) {
            text if text.is_empty() => format!("the server answers {}{remedy}", reply.status),
            text => format!("the server answers {} ({text}){remedy}", reply.status),
        };
        // A fault of the rule would turn every message away, so they wait for it to be mended.
        let is_of_rule = !requests.are_addressed_by_rows();
        match reply.status.as_u16() {
            200..=299 | 303 => Ok(()),
            407 | 408 | 425 | 429 | 500..=599 => {
                self.not_before = retry_after(&reply).map(|pause| Instant::now() + pause.min(MAX_RETRY_AFTER));
                Err(Failure::Transient(answer("")))
            }
            401 if is_of_rule || caller.has_oauth() => Err(Failure::Transient(answer("; check the credentials"))),
            301 | 307 | 308 if is_of_rule => Err(Failure::Transient(answer("; set `url` to where it has moved"))),
            _ => Err(Failure::Permanent(answer(""))),
        }
    }
}

fn retry_after(reply: &Reply) -> Option<Duration> {
    let text = reply.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        time.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
