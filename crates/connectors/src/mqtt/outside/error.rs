//! Why a connection to a broker failed, and what the broker's reason codes mean.

use std::fmt;
use std::io;
use std::time::Duration;

use brooklet_connector::dial::DialError;

/// Why a connection could not be made, or has ended. The text leaves out the server.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[cfg(feature = "server")]
    #[error("the server opens no WebSocket for MQTT: {0}; check the port and the path in `server`")]
    NoWebSocket(Box<dyn std::error::Error + Send + Sync>),
    #[error("a stream or sink with other connection settings has this `clientid`; make them the same")]
    ClientIdTaken,
    #[error("the broker did not answer the login")]
    LoginUnanswered,
    #[error("the broker refused the login: {0}")]
    LoginRefused(Reason),
    #[error("the server sent what is not MQTT ({0}); check the port, and whether it needs ssl:// or ws://")]
    Malformed(String),
    #[error("cannot encode a packet: {0}")]
    Unencodable(String),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the connection failed: {0}")]
    Broken(io::Error),
    #[error("the broker hung up: {0}")]
    Disconnected(Reason),
    #[error("the broker did not answer a ping in {} s", .0.as_secs())]
    Silent(Duration),
    #[error("the broker answers pings but nothing else")]
    SubscriptionUnanswered,
    #[error("the broker refused the subscription to {0:?}: {1}")]
    SubscriptionRefused(String, Reason),
    #[error("the broker read {0} of the messages without acknowledging them, as one does that limits their rate")]
    Unacknowledged(usize),
    #[error("a stream could not store its messages, so the broker is to send them again")]
    NotStored,
    #[error("connecting again, to begin a persistent session")]
    Outdated,
    #[error("the MQTT connection's task has ended")]
    TaskEnded,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Closed } else { Self::Broken(error) }
    }
}

/// A reason code of MQTT 5, or a return code of a 3.1.1 CONNACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

/// What a failure says about the message that met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The message itself is at fault.
    Message,
    /// The broker is offered more than it takes.
    Quota,
    /// The connection is over, whatever was sent on it.
    Connection,
    Unknown,
}

impl Reason {
    pub const UNSPECIFIED: Self = Self(0x80);

    pub fn is_failure(self) -> bool {
        self.0 >= Self::UNSPECIFIED.0
    }

    pub fn cause(self) -> Cause {
        match self.0 {
            0x90 | 0x95 | 0x99 => Cause::Message,
            0x89 | 0x93 | 0x96 | 0x97 => Cause::Quota,
            0x8b | 0x8d | 0x8e | 0x9c | 0x9d | 0xa0 => Cause::Connection,
            _ => Cause::Unknown,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            0x01 | 0x84 => "it does not speak this `protocolVersion`",
            0x02 | 0x85 => "the `clientid` is not valid",
            0x03 | 0x88 | 0x89 => "it is unavailable or busy",
            0x04 | 0x86 => "the `username` or `password` is wrong",
            0x05 | 0x87 | 0x8a => "not authorized",
            0x00 | 0x80 => "no reason given",
            0x83 => "an error of its own",
            0x8b => "it is shutting down",
            0x8d => "the keep-alive ran out",
            0x8e => "another client connected with the same `clientid`",
            0x8f | 0x90 => "the topic is not valid",
            0x93 | 0x96 | 0x97 | 0x9f => "a quota or rate was exceeded",
            0x95 => "the packet is too large",
            0x99 => "the payload's format is not valid",
            0x9a => "it keeps no retained messages",
            0x9b => "it does not take this QoS",
            0x9e => "it has no shared subscriptions",
            0xa2 => "it has no wildcard subscriptions",
            code => return write!(f, "reason code {code:#04x}"),
        })
    }
}
