//! Why a request got no values.

use std::io;
use std::time::Duration;

use brooklet_connector::dial::DialError;
use tokio_modbus::ExceptionCode;

/// Why one request failed. The text follows the unit's name.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("is out of reach: {0}")]
    Dial(#[from] DialError),
    #[error("is out of reach: cannot open the serial port: {0}")]
    Open(io::Error),
    #[error("is out of reach: the connection was closed, or has failed")]
    Broken,
    #[error("timed out: no answer in {} ms", .0.as_millis())]
    Timeout(Duration),
    #[error("timed out behind its gateway")]
    GatewayTimeout,
    #[error("has no path through its gateway")]
    NoPath,
    #[error("timed out, and is asked less often until it answers, so that the other units have the line")]
    Resting,
    #[error("is busy")]
    Busy,
    #[error("sent a malformed reply, or one to another request")]
    Malformed,
    #[error("refused the request: {0}")]
    Refused(Refusal),
}

/// An exception by which a unit turns down the addresses or values of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} (exception {})", .0.to_string().to_lowercase(), u8::from(*.0))]
pub struct Refusal(pub ExceptionCode);

impl RequestError {
    /// Whether the request held the line for a whole timeout.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::GatewayTimeout)
    }
}

impl From<ExceptionCode> for RequestError {
    fn from(code: ExceptionCode) -> Self {
        match code {
            ExceptionCode::GatewayTargetDevice => Self::GatewayTimeout,
            ExceptionCode::GatewayPathUnavailable => Self::NoPath,
            ExceptionCode::Acknowledge | ExceptionCode::ServerDeviceBusy => Self::Busy,
            _ => Self::Refused(Refusal(code)),
        }
    }
}

impl From<tokio_modbus::Error> for RequestError {
    fn from(error: tokio_modbus::Error) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            tokio_modbus::Error::Transport(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::Broken
            }
            _ => Self::Malformed,
        }
    }
}
