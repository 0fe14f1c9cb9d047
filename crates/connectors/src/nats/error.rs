//! Why something that was asked of NATS did not happen.

use std::error::Error;
use std::time::Duration;

use async_nats::jetstream::{self, ErrorCode};
use brooklet_connector::DeliveryError;
use brooklet_connector::reconnect::Interruption;
use brooklet_core::settings::SettingError;

use super::admin::description;

#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    #[error("cannot read `credentialsPath`: {0}")]
    Credentials(std::io::Error),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("cannot connect to NATS: {0}")]
    Connect(async_nats::ConnectError),
    /// `complaint` is the server's latest, which may be the cause.
    #[error("the connection to NATS was lost{}", after(.complaint))]
    Lost { complaint: Option<String> },
    #[error("NATS gave no answer within {limit:?}{}", after(.complaint))]
    Unanswered { limit: Duration, complaint: Option<String> },
    /// The server's words, which are mostly about a permission.
    #[error("{0}")]
    Complaint(String),
    #[error(transparent)]
    Subscribe(#[from] async_nats::SubscribeError),
    #[error(transparent)]
    Publish(#[from] async_nats::PublishError),
    /// Any other failure of the client library.
    #[error(transparent)]
    Client(Box<dyn Error + Send + Sync>),

    #[error("JetStream does not answer; enable it on the server, and check `domain`")]
    NoJetStream,
    #[error("{subject}: {}{}", description(.refusal), remedy(.refusal))]
    Refused { subject: String, refusal: jetstream::Error },
    #[error("JetStream has no stream `{0}`; create it, as with `nats stream add`")]
    NoStream(String),
    #[error("JetStream has no stream that takes `{0}`; create one, as with `nats stream add`")]
    NoStreamFor(String),

    #[error(
        "the stream `{0}` deletes what is acknowledged, so it cannot be replayed; \
         give it the retention `limits`, or read it with a `group`"
    )]
    NotReplayable(String),
    #[error("the stream `{stream}` ends at {end}, before the rule's place at {reached}")]
    EndsEarly { stream: String, end: u64, reached: u64 },
    #[error("the consumer `{name}` stopped sending ({code} {description})")]
    ConsumerStopped { name: String, code: u16, description: String },
    #[error("a message came without JetStream's numbers")]
    Unnumbered,
    #[error("a message was lost on its way from NATS, and is asked for again")]
    MessageLost,
    /// This node's copy of a shared table cannot be changed.
    #[error(transparent)]
    Copy(Box<dyn Error + Send + Sync>),

    #[error("{cause}; if this lasts, check that the stream `{stream}` takes `{subject}`")]
    Unacknowledged { stream: String, subject: String, cause: Box<NatsError> },
    #[error("the stream `{0}` does not answer")]
    StreamSilent(String),
    #[error("the stream `{stream}` does not take the subject `{subject}`; add that to its subjects")]
    SubjectNotTaken { stream: String, subject: String },
    #[error("the answer is not one of JetStream's: {0}")]
    StrangeAnswer(serde_json::Error),
    #[error("the stream `{stream}` cannot store now: {}", description(.refusal))]
    NotStored { stream: String, refusal: jetstream::Error },
}

fn after(complaint: &Option<String>) -> String {
    complaint.as_ref().map_or_else(String::new, |complaint| format!(", after {complaint}"))
}

fn remedy(refusal: &jetstream::Error) -> &'static str {
    match refusal.error_code() {
        ErrorCode::CONSUMER_FILTER_NOT_SUBSET => "; write a DATASOURCE that lies within one of the stream's subjects",
        ErrorCode::CONSUMER_WQ_REQUIRES_EXPLICIT_ACK
        | ErrorCode::CONSUMER_WQ_MULTIPLE_UNFILTERED
        | ErrorCode::CONSUMER_WQ_CONSUMER_NOT_UNIQUE
        | ErrorCode::CONSUMER_WQ_CONSUMER_NOT_DELIVER_ALL => {
            "; a work queue serves one rule, so delete the other's consumer, as with `nats consumer rm`"
        }
        _ => "",
    }
}

impl From<NatsError> for Interruption {
    fn from(error: NatsError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// For a failure on a connection that was made.
impl From<NatsError> for DeliveryError {
    fn from(error: NatsError) -> Self {
        const UNAVAILABLE: usize = 503;
        match &error {
            NatsError::NoJetStream | NatsError::StreamSilent(_) => Self::busy(error),
            NatsError::NotStored { refusal, .. } if refusal.code() == UNAVAILABLE => Self::busy(error),
            _ => Self::failed(error),
        }
    }
}
