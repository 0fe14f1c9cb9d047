//! Sends messages without waiting for each, and learns what became of them.

use std::time::Duration;

use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::{HeaderMap, Message, PublishError, PublishErrorKind, StatusCode, Subscriber};
use brooklet_core::data::RowError;
use bytes::Bytes;
use futures_util::StreamExt;

use super::admin::description;
use super::connection::Connection;
use super::subject;
use brooklet_connector::DeliveryProgress;

/// How many messages may be on their way to JetStream.
const WINDOW: usize = 1024;
/// The client passes on a complaint by another way than a message, and so perhaps a little later.
const COMPLAINT_LAG: Duration = Duration::from_millis(20);

pub struct Outgoing {
    pub subject: String,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

/// An error stands in the place of a message that could not be made.
pub trait Messages: Iterator<Item = Result<Outgoing, RowError>> + Send {}

impl<T: Iterator<Item = Result<Outgoing, RowError>> + Send> Messages for T {}

pub struct Publisher {
    pub connection: Connection,
    replies: Subscriber,
    inbox: String,
    sent: usize,
    /// The highest sequence that JetStream has given.
    pub sequence: u64,
}

fn refusal(error: &PublishError) -> Result<RowError, String> {
    match error.kind() {
        PublishErrorKind::Send => Err("the connection to NATS was closed".to_owned()),
        _ => Ok(RowError::new(format!("NATS does not take the message: {error}"))),
    }
}

impl Publisher {
    pub async fn new(connection: Connection) -> Result<Self, String> {
        let (replies, inbox) = connection.replies().await?;
        Ok(Self { connection, replies, inbox, sent: 0, sequence: 0 })
    }

    /// A message is settled once the server has read it, whether or not anybody listens.
    pub async fn broadcast(&mut self, messages: impl Messages, progress: &mut DeliveryProgress) -> Result<(), String> {
        let connection = &self.connection;
        let mut refusals = Vec::new();
        for message in messages {
            refusals.push(match message {
                Ok(Outgoing { subject, headers, payload }) => {
                    let sending = connection.client.publish_with_headers(subject, headers, payload);
                    connection.in_time(sending).await?.err().as_ref().map(refusal).transpose()?
                }
                Err(error) => Some(error),
            });
        }
        connection.round_trip(&mut self.replies, &self.inbox).await?;
        // A later one that lags is reported with the next messages.
        if self.sent == 0 {
            _ = tokio::time::timeout(COMPLAINT_LAG, connection.complaint()).await;
        }
        self.sent = self.sent.saturating_add(refusals.len());
        refusals.into_iter().for_each(|refusal| progress.settle(refusal));
        progress.complaints.extend(connection.take_complaints().into_iter().map(RowError::new));
        Ok(())
    }

    /// A message is settled once `stream` has stored or refused it, and all before it are settled.
    pub async fn store(
        &mut self,
        stream: &str,
        mut messages: impl Messages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), String> {
        loop {
            let first = self.sent;
            let window = Vec::from_iter(messages.by_ref().take(WINDOW));
            if window.is_empty() {
                return Ok(());
            }
            let (mut fates, subjects) = self.send(window).await?;
            let mut taken = None;
            for position in 0..fates.len() {
                while fates[position].is_none() {
                    let reply = self.connection.in_time(self.replies.next()).await.map_err(|failure| {
                        let subject = &subjects[position];
                        format!("{failure}; if this lasts, check that the stream `{stream}` takes `{subject}`")
                    })?;
                    let reply = reply.ok_or("the connection to NATS was closed")?;
                    let number = reply.subject.rsplit('.').next().and_then(|it| it.parse::<usize>().ok());
                    if let Some(at) = number.and_then(|it| it.checked_sub(first)).filter(|&at| at < fates.len()) {
                        fates[at] = Some(self.fate(&reply, (stream, &mut taken), &subjects[at]).await?);
                    }
                }
                progress.settle(fates[position].clone().and_then(Result::err));
            }
        }
    }

    async fn send(
        &mut self,
        window: Vec<Result<Outgoing, RowError>>,
    ) -> Result<(Vec<Option<PublishResult>>, Vec<String>), String> {
        let Self { connection, inbox, sent, .. } = self;
        let mut fates = Vec::new();
        let mut subjects = Vec::new();
        for message in window {
            let reply = format!("{inbox}.{sent}");
            *sent += 1;
            subjects.push(message.as_ref().map(|it| it.subject.clone()).unwrap_or_default());
            let refused = match message {
                Ok(Outgoing { subject, headers, payload }) => {
                    let sending = connection.client.publish_with_reply_and_headers(subject, reply, headers, payload);
                    connection.in_time(sending).await?.err().as_ref().map(refusal).transpose()?
                }
                Err(error) => Some(error),
            };
            fates.push(refused.map(Err));
        }
        Ok((fates, subjects))
    }

    /// `taken` keeps the stream's subjects, once they have been asked for.
    async fn fate(
        &mut self,
        reply: &Message,
        (stream, taken): (&str, &mut Option<Vec<String>>),
        subject: &str,
    ) -> Result<PublishResult, String> {
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            if taken.is_none() {
                let info = self.connection.admin().stream(stream).await;
                *taken = Some(info.map_err(|it| it.about(&format!("the stream `{stream}`")))?.config.subjects);
            }
            let is_taken = taken.iter().flatten().any(|filter| subject::matches(filter, subject));
            return match is_taken || subject.starts_with('$') {
                true => Err(format!("the stream `{stream}` does not answer")),
                false => Ok(Err(RowError::new(format!("the stream `{stream}` does not take the subject `{subject}`")))),
            };
        }
        let answer = serde_json::from_slice::<Response<PublishAck>>(&reply.payload);
        match answer.map_err(|error| format!("the answer is not one of JetStream's: {error}"))? {
            Response::Ok(stored) => {
                self.sequence = self.sequence.max(stored.sequence);
                Ok(Ok(()))
            }
            Response::Err { error } if error.code() == 400 => {
                Ok(Err(RowError::new(format!("JetStream refuses it: {}", description(&error)))))
            }
            Response::Err { error } => Err(format!("the stream `{stream}` cannot store now: {}", description(&error))),
        }
    }
}

type PublishResult = Result<(), RowError>;
