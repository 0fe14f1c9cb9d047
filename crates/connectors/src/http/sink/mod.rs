//! The rest sink: a request for each message.
//!
//! Invariant: a message is sent only once the one before it is settled, and is rejected only where
//! it is itself at fault.

mod request;

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::excerpt;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Sink, Transport,
};
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, RowError};
use brooklet_core::settings::{Props, SettingError};
use tokio::time::Instant;

use self::request::Requests;
use super::caller::Caller;
use super::client::Redirects;
use super::error::HttpError;

/// Of a reply. A longer one costs its connection, and nothing else.
const READ_BYTES: usize = 64 << 10;
const SHOWN_REPLY: usize = 200;
const SHOWN_MESSAGE: usize = 64;
/// After this long a delivery returns with the rest unsettled, so that counts and checkpoints keep up.
const DELIVERY_SLICE: Duration = Duration::from_secs(1);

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
        Box::new(Delivery { settings: self.0.clone(), connectivity })
    }
}

impl Transport for Delivery {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let started = Instant::now();
            while progress.settled < messages.len() && started.elapsed() < DELIVERY_SLICE {
                let message = messages.get(progress.settled);
                let refusal = self.settings.send(message).await?.map(|reason| {
                    RowError::new(format!("`{}` is not delivered: {reason}", excerpt(message.payload, SHOWN_MESSAGE)))
                });
                progress.settle(refusal);
                self.connectivity.up();
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

impl Settings {
    /// Returns why the message is at fault, or nothing once it is delivered.
    async fn send(&self, message: EncodedMessage<'_>) -> Result<Option<RowError>, DeliveryError> {
        let reply = match self.caller.call(|token: &Row| self.requests.of(message, token), READ_BYTES).await {
            Ok(reply) => reply,
            Err(HttpError::Request(reason)) => return Ok(Some(reason)),
            Err(error @ (HttpError::Connect(_) | HttpError::Setting(_) | HttpError::Token(_))) => {
                return Err(DeliveryError::unreachable(error));
            }
            Err(error) => return Err(DeliveryError::failed(error)),
        };
        if let Some(rule) = &self.logged_as {
            tracing::info!(rule, "the server answers {}: {}", reply.status, reply.quote(&reply.body, READ_BYTES));
        }
        let answer = |remedy: &str| match reply.quote(reply.body.trim_ascii(), SHOWN_REPLY) {
            text if text.is_empty() => format!("the server answers {}{remedy}", reply.status),
            text => format!("the server answers {} ({text}){remedy}", reply.status),
        };
        let pause = reply.retry_after();
        let error = match reply.status.as_u16() {
            200..=299 | 303 => return Ok(None),
            400 | 413 | 422 => return Ok(Some(RowError::new(answer("")))),
            429 | 507 => DeliveryError::busy(answer("")),
            503 if pause.is_some() => DeliveryError::busy(answer("")),
            401 | 403 => DeliveryError::failed(answer("; check the credentials")),
            404 | 405 => DeliveryError::failed(answer("; check `url` and `method`")),
            302 => DeliveryError::failed(answer("; if it leads to a login page, check the credentials")),
            301 | 307 | 308 => DeliveryError::failed(answer("; set `url` to where it has moved")),
            _ => DeliveryError::failed(answer("")),
        };
        Err(error.with_retry_after(pause))
    }
}
