//! The nats sink.

use std::sync::Arc;

use async_nats::header::{NATS_EXPECTED_STREAM, NATS_MESSAGE_ID};
use async_nats::{HeaderMap, HeaderValue};
use brooklet_core::data::{Parcel, Parcels, RowError};
use brooklet_core::settings::{Props, SettingError};
use bytes::Bytes;
use serde_json::Value as Json;

use super::connection::Server;
use super::publishing::{Outgoing, Publisher};
use super::subject::Destination;
use super::take_stream;
use crate::connector::{Addressing, BoxFuture, Link, Receipt, Sink, Transport};

const ID: &str = "messageId";
const LONGEST_ID: usize = 1024;

struct Config {
    server: Server,
    destination: Destination,
    /// Set for JetStream.
    stream: Option<String>,
    id_template: Option<String>,
}

struct NatsSink(Arc<Config>);

pub fn sink(props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
    let written = match (props.take("subject")?, props.take("topic")?) {
        (Some(written), None) | (None, Some(written)) => written,
        _ => return Err(SettingError("name one `subject` to publish on, or a shared `table` to write".to_owned())),
    };
    let (destination, stream) = (Destination::new(written)?, take_stream(props)?);
    let id_template = props.take::<String>(ID)?;
    if id_template.as_ref().is_some_and(|template| !template.contains("{{")) {
        let remedy = "write a template such as \"{{.order}}\", or leave it out";
        return Err(SettingError(format!("with one `{ID}` for all, JetStream would keep only the first; {remedy}")));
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

    fn open(&self, link: Arc<Link>) -> Box<dyn Transport> {
        Box::new(Sending { config: self.0.clone(), link, publisher: None })
    }
}

struct Sending {
    config: Arc<Config>,
    link: Arc<Link>,
    publisher: Option<Publisher>,
}

impl Config {
    fn message(&self, parcel: Parcel<'_>) -> Result<Outgoing, RowError> {
        // Parcels from before an edit of the rule may have either kind of id.
        let rendered = parcel.attributes.starts_with('{').then(|| serde_json::from_str::<Json>(parcel.attributes));
        let id = match &rendered {
            Some(Ok(attributes)) => attributes[ID].as_str().unwrap_or_default(),
            _ => parcel.attributes,
        };
        if rendered.is_some() && (id.is_empty() || id.contains("<no value>")) || id.len() > LONGEST_ID {
            return Err(RowError::new(format!("`{ID}` must have all its values, and at most {LONGEST_ID} bytes")));
        }
        let mut headers = HeaderMap::new();
        for (name, text) in [(NATS_MESSAGE_ID, id), (NATS_EXPECTED_STREAM, self.stream.as_deref().unwrap_or_default())]
        {
            let value = text.parse::<HeaderValue>().map_err(|_| RowError::new(format!("`{ID}` holds a line break")))?;
            if !text.is_empty() {
                headers.insert(name, value);
            }
        }
        let subject = self.destination.subject(parcel.destination)?;
        Ok(Outgoing { subject, headers, payload: Bytes::copy_from_slice(parcel.payload) })
    }
}

impl Transport for Sending {
    fn deliver<'a>(&'a mut self, parcels: &'a Parcels, receipt: &'a mut Receipt) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let config = &*self.config;
            let mut publisher = match self.publisher.take() {
                Some(publisher) => publisher,
                None => Publisher::new(config.server.connect().await?).await?,
            };
            let messages = (receipt.settled..parcels.len()).map(|at| config.message(parcels.get(at)));
            match &config.stream {
                Some(stream) => publisher.store(stream, messages, receipt).await?,
                None => publisher.broadcast(messages, receipt).await?,
            }
            self.link.up();
            self.publisher = Some(publisher);
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}
