//! Sends messages without waiting for each, and learns what became of them.
//!
//! Invariant: a message is settled only by the server's answer to it, or to something that was sent after it.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::{HeaderMap, Message, PublishErrorKind, StatusCode, Subscriber};
use brooklet_connector::DeliveryProgress;
use brooklet_core::data::RowError;
use bytes::Bytes;
use foldhash::HashSet;
use futures_util::StreamExt;

use super::admin::description;
use super::connection::Connection;
use super::error::NatsError;
use super::subject;

/// How many messages may be on their way to JetStream.
const WINDOW: usize = 1024;
/// What is sent to core subjects between two round trips, and so the most that a broken connection repeats.
const RUN_BYTES: usize = 64 << 10;
/// The client queues no more complaints than this, so a run has no more subjects that may be barred.
const RUN_NEW_SUBJECTS: usize = 100;
const MAX_ALLOWED_SUBJECTS: usize = 16_384;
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

/// A connection that sends. After a failure it is dropped.
pub struct Publisher {
    pub connection: Connection,
    replies: Subscriber,
    inbox: String,
    sent: usize,
    /// The core subjects on which the server has taken a message.
    allowed: HashSet<String>,
    /// The highest sequence that JetStream has given.
    pub sequence: u64,
}

/// A message that has been handed to the client, or has been found at fault before that.
struct InFlight {
    subject: String,
    bytes: usize,
    fate: Fate,
}

enum Fate {
    Unknown,
    Taken,
    /// The message is at fault.
    Refused(RowError),
    /// Its subject is barred, or no part of the stream.
    Barred(NatsError),
    Failed(NatsError),
}

impl Publisher {
    pub async fn new(connection: Connection) -> Result<Self, NatsError> {
        let (replies, inbox) = connection.replies().await?;
        Ok(Self { connection, replies, inbox, sent: 0, allowed: HashSet::default(), sequence: 0 })
    }

    /// A message is settled once the server has read it, whether or not anybody listens.
    pub async fn broadcast(
        &mut self,
        mut messages: impl Messages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), NatsError> {
        loop {
            let mut run = Vec::new();
            let mut bytes = 0;
            let mut new_subjects = HashSet::default();
            while bytes < RUN_BYTES
                && new_subjects.len() < RUN_NEW_SUBJECTS
                && let Some(message) = messages.next()
            {
                let sent = self.send(message, None).await?;
                bytes += sent.bytes;
                if matches!(sent.fate, Fate::Unknown) && !self.allowed.contains(&sent.subject) {
                    new_subjects.insert(sent.subject.clone());
                }
                run.push(sent);
            }
            if run.is_empty() {
                return Ok(());
            }
            self.connection.round_trip(&mut self.replies, &self.inbox, bytes).await?;
            match new_subjects.is_empty() {
                true => tokio::task::yield_now().await,
                false => tokio::time::sleep(COMPLAINT_LAG).await,
            }
            self.judge(&mut run)?;
            settle(run, progress)?;
        }
    }

    /// Gives each message of a run that the server has read its fate. A complaint quotes the subject that it is about.
    fn judge(&mut self, run: &mut [InFlight]) -> Result<(), NatsError> {
        let complaints = self.connection.take_complaints();
        let is_about = |complaint: &str, sent: &InFlight| complaint.contains(&format!("{:?}", sent.subject));
        if let Some(other) = complaints.iter().find(|complaint| !run.iter().any(|sent| is_about(complaint, sent))) {
            return Err(NatsError::Complaint(other.clone()));
        }
        if self.allowed.len() > MAX_ALLOWED_SUBJECTS {
            self.allowed.clear();
        }
        for sent in run.iter_mut().filter(|sent| matches!(sent.fate, Fate::Unknown)) {
            match complaints.iter().find(|complaint| is_about(complaint, sent)) {
                Some(complaint) => {
                    self.allowed.remove(&sent.subject);
                    sent.fate = Fate::Barred(NatsError::Complaint(complaint.clone()));
                }
                None => {
                    self.allowed.insert(std::mem::take(&mut sent.subject));
                    sent.fate = Fate::Taken;
                }
            }
        }
        Ok(())
    }

    /// A message is settled once `stream` has stored or refused it, and all before it are settled.
    pub async fn store(
        &mut self,
        stream: &str,
        mut messages: impl Messages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), NatsError> {
        loop {
            let first = self.sent;
            let mut window = Vec::new();
            while window.len() < WINDOW
                && let Some(message) = messages.next()
            {
                let reply = format!("{}.{}", self.inbox, self.sent);
                self.sent += 1;
                window.push(self.send(message, Some(reply)).await?);
            }
            if window.is_empty() {
                return Ok(());
            }
            let answered = self.hear_answers(stream, &mut window, first).await;
            settle(window, progress)?;
            answered?;
        }
    }

    /// The messages of `window` are numbered from `first`.
    async fn hear_answers(&mut self, stream: &str, window: &mut [InFlight], first: usize) -> Result<(), NatsError> {
        let mut stream_subjects = None;
        for position in 0..window.len() {
            while matches!(window[position].fate, Fate::Unknown) {
                let InFlight { subject, bytes, .. } = &window[position];
                let reply = self.connection.after_sending(*bytes, self.replies.next()).await.map_err(|cause| {
                    NatsError::Unacknowledged { stream: stream.into(), subject: subject.clone(), cause: cause.into() }
                })?;
                let reply = reply.ok_or_else(|| self.connection.lost())?;
                let number = reply.subject.rsplit('.').next().and_then(|it| it.parse::<usize>().ok());
                if let Some(sent) = number.and_then(|number| window.get_mut(number.checked_sub(first)?)) {
                    sent.fate = match reply.status {
                        Some(StatusCode::NO_RESPONDERS) => {
                            self.unheard(stream, &sent.subject, &mut stream_subjects).await?
                        }
                        _ => self.fate(&reply, stream),
                    };
                }
            }
        }
        Ok(())
    }

    async fn send(&self, message: Result<Outgoing, RowError>, reply: Option<String>) -> Result<InFlight, NatsError> {
        let Outgoing { subject, headers, payload } = match message {
            Ok(message) => message,
            Err(reason) => return Ok(InFlight { subject: String::new(), bytes: 0, fate: Fate::Refused(reason) }),
        };
        let connection = &self.connection;
        let bytes = subject.len() + payload.len();
        let sending = async {
            match reply {
                Some(reply) => {
                    connection.client.publish_with_reply_and_headers(subject.clone(), reply, headers, payload).await
                }
                None => connection.client.publish_with_headers(subject.clone(), headers, payload).await,
            }
        };
        let fate = match connection.in_time(sending).await? {
            Ok(()) => Fate::Unknown,
            Err(error) if error.kind() == PublishErrorKind::Send => return Err(connection.lost()),
            Err(error) => Fate::Refused(RowError::new(format!("NATS does not take the message: {error}"))),
        };
        Ok(InFlight { subject, bytes, fate })
    }

    /// The fate of a message that nobody listened for. `stream_subjects` keeps those, once they have been asked for.
    async fn unheard(
        &self,
        stream: &str,
        subject: &str,
        stream_subjects: &mut Option<Vec<String>>,
    ) -> Result<Fate, NatsError> {
        if stream_subjects.is_none() {
            let info = self.connection.admin().stream(stream).await;
            *stream_subjects = Some(info.map_err(|it| it.about(format!("the stream `{stream}`")))?.config.subjects);
        }
        let is_taken = stream_subjects.iter().flatten().any(|filter| subject::matches(filter, subject));
        Ok(match is_taken || subject.starts_with('$') {
            true => Fate::Failed(NatsError::StreamSilent(stream.into())),
            false => Fate::Barred(NatsError::SubjectNotTaken { stream: stream.into(), subject: subject.into() }),
        })
    }

    fn fate(&mut self, reply: &Message, stream: &str) -> Fate {
        match serde_json::from_slice::<Response<PublishAck>>(&reply.payload) {
            Err(error) => Fate::Failed(NatsError::StrangeAnswer(error)),
            Ok(Response::Ok(stored)) => {
                self.sequence = self.sequence.max(stored.sequence);
                Fate::Taken
            }
            Ok(Response::Err { error }) => match error.error_code() {
                ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => {
                    Fate::Refused(RowError::new(format!("JetStream refuses it: {}", description(&error))))
                }
                ErrorCode::STREAM_NOT_MATCH => {
                    Fate::Barred(NatsError::NotStored { stream: stream.into(), refusal: error })
                }
                _ => Fate::Failed(NatsError::NotStored { stream: stream.into(), refusal: error }),
            },
        }
    }
}

/// Settles messages in order, up to the first that must wait or has had no answer.
fn settle(sent: Vec<InFlight>, progress: &mut DeliveryProgress) -> Result<(), NatsError> {
    let last_taken = sent.iter().rposition(|sent| matches!(sent.fate, Fate::Taken));
    for (at, InFlight { fate, .. }) in sent.into_iter().enumerate() {
        match fate {
            Fate::Unknown => break,
            Fate::Taken => progress.settle(None),
            Fate::Refused(reason) => progress.reject(reason),
            // A later message has served as the probe, and waiting would only send that one again.
            Fate::Barred(error) if Some(at) < last_taken => progress.reject(RowError::new(error)),
            Fate::Barred(error) | Fate::Failed(error) => return Err(error),
        }
    }
    Ok(())
}
