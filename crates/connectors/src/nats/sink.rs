//! The nats sink.

use std::sync::Arc;

use async_nats::header::{NATS_EXPECTED_STREAM, NATS_MESSAGE_ID};
use async_nats::{HeaderMap, HeaderName, HeaderValue};
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use brooklet_core::settings::{Props, SettingError};
use bytes::Bytes;
use serde_json::Value as Json;

use super::StreamChoice;
use super::connection::Server;
use super::error::NatsError;
use super::publishing::{Outgoing, Publisher};
use super::subject::Destination;
use brooklet_connector::{Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

const ID: &str = "messageId";
const MAX_ID_LENGTH: usize = 1024;

struct Config {
    server: Server,
    destination: Destination,
    /// Set for JetStream.
    stream: Option<StreamChoice>,
    id_template: Option<String>,
}

struct NatsSink(Arc<Config>);

/// Without a `stream`, it publishes on core NATS. Any attribute of a message besides its id is sent as a header.
pub fn sink(stream: Option<StreamChoice>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
    let written = match (props.take("subject")?, props.take("topic")?) {
        (Some(written), None) | (None, Some(written)) => written,
        _ => return Err(SettingError::new("name one `subject` to publish on, or a shared `table` to write")),
    };
    let destination = Destination::new(written)?;
    let id_template = props.take::<String>(ID)?;
    if id_template.as_ref().is_some_and(|template| !template.contains("{{")) {
        let remedy = "write a template such as \"{{.order}}\", or leave it out";
        return Err(SettingError::about(
            ID,
            format!("with one `{ID}` for all, JetStream would keep only the first; {remedy}"),
        ));
    }
    Ok(Box::new(NatsSink(Arc::new(Config { server: Server::take(props)?, destination, stream, id_template }))))
}

impl Sink for NatsSink {
    fn addressing(&self) -> Addressing {
        let attributes = self.0.id_template.iter().map(|template| (ID.to_owned(), template.clone())).collect();
        Addressing { destination: Some(self.0.destination.written.clone()), attributes }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn wants_ids(&self) -> bool {
        self.0.stream.is_some() && self.0.id_template.is_none()
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        Box::new(Sending { config: self.0.clone(), connectivity, publisher: None, stream: None })
    }
}

struct Sending {
    config: Arc<Config>,
    connectivity: Arc<Connectivity>,
    publisher: Option<Publisher>,
    /// The name of the stream, once `publisher` has found it.
    stream: Option<String>,
}

impl Config {
    async fn publisher(&self) -> Result<Publisher, NatsError> {
        Publisher::new(self.server.connect().await?).await
    }

    fn message(&self, message: EncodedMessage<'_>) -> Result<Outgoing, RowError> {
        // Encoded messages from before an edit of the rule may have either kind of id.
        let rendered = message.attributes.starts_with('{').then(|| serde_json::from_str::<Json>(message.attributes));
        let id = match &rendered {
            Some(Ok(attributes)) => attributes[ID].as_str().unwrap_or_default(),
            _ => message.attributes,
        };
        if rendered.is_some() && (id.is_empty() || id.contains("<no value>")) || id.len() > MAX_ID_LENGTH {
            return Err(RowError::new(format!("`{ID}` must have all its values, and at most {MAX_ID_LENGTH} bytes")));
        }
        let mut headers = HeaderMap::new();
        let others = rendered.iter().flatten().filter_map(Json::as_object).flatten().filter(|(name, _)| *name != ID);
        for (name, text) in others {
            let name = name.parse::<HeaderName>().map_err(RowError::new)?;
            headers.insert(name, text.as_str().unwrap_or_default().parse::<HeaderValue>().map_err(RowError::new)?);
        }
        let stream = self.stream.as_ref().and_then(StreamChoice::name);
        for (name, text) in [(NATS_MESSAGE_ID, id), (NATS_EXPECTED_STREAM, stream.unwrap_or_default())] {
            let value = text.parse::<HeaderValue>().map_err(|_| RowError::new(format!("`{ID}` holds a line break")))?;
            if !text.is_empty() {
                headers.insert(name, value);
            }
        }
        let subject = self.destination.subject(message.destination)?;
        Ok(Outgoing { subject, headers, payload: Bytes::copy_from_slice(message.payload) })
    }
}

impl Transport for Sending {
    fn deliver<'a>(
        &'a mut self,
        encoded_messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let config = &*self.config;
            let mut publisher = match self.publisher.take() {
                Some(publisher) => publisher,
                None => {
                    self.stream = None;
                    config.publisher().await.map_err(DeliveryError::unreachable)?
                }
            };
            let messages =
                (progress.settled..encoded_messages.len()).map(|at| config.message(encoded_messages.get(at)));
            if let Some(choice) = config.stream.as_ref().filter(|_| self.stream.is_none()) {
                // Where no message has a subject, all are refused without a stream.
                let subject = messages.clone().find_map(|message| Some(message.ok()?.subject));
                if let Some(subject) = subject {
                    self.stream = Some(choice.resolve(&publisher.connection, &subject).await?);
                }
            }
            match &self.stream {
                Some(stream) => publisher.store(stream, messages, progress).await?,
                None => publisher.broadcast(messages, progress).await?,
            }
            self.connectivity.up();
            self.publisher = Some(publisher);
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}
