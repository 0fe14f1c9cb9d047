//! Why something that was asked of Kafka did not happen.

use std::io;

use brooklet_connector::DeliveryError;
use brooklet_connector::dial::DialError;
use brooklet_connector::reconnect::Interruption;
use kafka_protocol::ResponseError;

use super::brokers::Address;

/// Why one broker gave no usable answer. The connection to it is dropped.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the connection was lost: {0}")]
    Lost(#[from] io::Error),
    #[error("it hung up; if that lasts, check whether it needs TLS or `saslAuthType`")]
    HungUp,
    #[error("it does not answer")]
    Silent,
    #[error(
        "it announces an answer of {length} bytes, over the limit of {limit}; check the port, and whether it needs TLS"
    )]
    Oversize { length: u32, limit: usize },
    #[error("its answer cannot be read: {0}")]
    Malformed(String),
    #[error("the request cannot be written: {0}")]
    Unwritable(String),
    #[error("it has no version of the request {0} that Brooklet speaks; Kafka 1.0 or later is needed")]
    Unsupported(&'static str),
    #[error("it does not offer the login {wanted}, but [{offered}]; set `saslAuthType` to match")]
    Mechanism { wanted: &'static str, offered: String },
    #[error("it refuses the login; check `saslUserName` and `password`")]
    LoginRefused,
    #[error("its part of the SCRAM login is not valid, so it may not be the broker that it claims to be")]
    Scram,
}

impl BrokerError {
    pub fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// A failure of one exchange with the cluster.
#[derive(Debug, thiserror::Error)]
pub enum KafkaError {
    #[error("the Kafka broker {address}{}: {cause}", origin(*.is_advertised))]
    Unreachable { address: Address, is_advertised: bool, cause: Box<BrokerError> },
    /// The broker may have seen the request.
    #[error("the Kafka broker {address}: {cause}")]
    Unanswered { address: Address, cause: Box<BrokerError> },
    #[error("Kafka refuses {subject} with {error}{}", remedy(*.error))]
    Refused { subject: String, error: ResponseError },
}

impl KafkaError {
    pub fn of_topic(topic: &str, error: ResponseError) -> Self {
        Self::Refused { subject: format!("the topic `{topic}`"), error }
    }

    pub fn of_partition(topic: &str, partition: i32, error: ResponseError) -> Self {
        Self::Refused { subject: format!("partition {partition} of `{topic}`"), error }
    }
}

fn origin(is_advertised: bool) -> &'static str {
    if is_advertised { ", an address from the cluster's `advertised.listeners`" } else { "" }
}

fn remedy(error: ResponseError) -> &'static str {
    match error {
        ResponseError::UnknownTopicOrPartition => "; check its name, or create it",
        ResponseError::TopicAuthorizationFailed | ResponseError::GroupAuthorizationFailed => {
            "; give the user the right to it"
        }
        ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => {
            "; send less at once, or raise the topic's `max.message.bytes`"
        }
        ResponseError::InvalidTimestamp => "; check this machine's clock",
        ResponseError::UnsupportedCompressionType => "; choose another `compression`",
        _ => "",
    }
}

impl From<KafkaError> for Interruption {
    fn from(error: KafkaError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<KafkaError> for DeliveryError {
    fn from(error: KafkaError) -> Self {
        use ResponseError::{InvalidTimestamp, UnknownTopicOrPartition};
        match error {
            KafkaError::Unreachable { .. } => Self::unreachable(error),
            // A probe shows whether another topic of a template exists.
            KafkaError::Refused { error: UnknownTopicOrPartition, .. } => Self::failed(error),
            KafkaError::Refused { error: code, .. } if code.is_retriable() || code == InvalidTimestamp => {
                Self::busy(error)
            }
            KafkaError::Refused { .. } | KafkaError::Unanswered { .. } => Self::failed(error),
        }
    }
}
