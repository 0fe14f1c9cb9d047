//! Calls that look up, make and delete JetStream's streams and consumers.

use std::error::Error;

use async_nats::datetime::DateTime;
use async_nats::jetstream::context::{
    CreateStreamErrorKind, GetStreamByNameErrorKind, GetStreamErrorKind, RequestError, RequestErrorKind,
};
use async_nats::jetstream::stream::ConsumerErrorKind;
use async_nats::jetstream::{self, consumer, stream};

use super::connection::Connection;
use super::error::NatsError;

const NOT_FOUND: usize = 404;

/// Why an admin call failed.
#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    /// JetStream answered, and did not grant it.
    #[error("{}", description(.0))]
    Refused(jetstream::Error),
    #[error(transparent)]
    Unanswered(NatsError),
}

impl AdminError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code() == NOT_FOUND)
    }

    pub fn has_code(&self, code: jetstream::ErrorCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.error_code() == code)
    }

    /// A refusal is to name the `subject` that it is about.
    pub fn about(self, subject: String) -> NatsError {
        match self {
            Self::Refused(refusal) => NatsError::Refused { subject, refusal },
            Self::Unanswered(failure) => failure,
        }
    }

    fn unanswered(error: impl Error + Send + Sync + 'static) -> Self {
        let request = error.source().and_then(|source| source.downcast_ref::<RequestError>());
        match request.map(RequestError::kind) {
            Some(RequestErrorKind::NoResponders) => Self::Unanswered(NatsError::NoJetStream),
            _ => Self::Unanswered(NatsError::Client(error.into())),
        }
    }

    fn of_consumer_call(error: stream::ConsumerError) -> Self {
        match error.kind() {
            ConsumerErrorKind::JetStream(refusal) => Self::Refused(refusal),
            _ => Self::unanswered(error),
        }
    }
}

/// The server's own words. The library gives them without its codes only in the error's JSON.
pub fn description(refusal: &jetstream::Error) -> String {
    serde_json::json!(refusal)["description"].as_str().map_or_else(|| refusal.to_string(), str::to_owned)
}

/// One of JetStream's times. It is displayed as the server writes it, which is the form that offsets keep.
pub fn instant(time: DateTime) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(time.unix_timestamp_nanos()).unwrap_or_default()
}

/// The admin calls of one connection. Each fails once the connection is lost, or after its timeout.
pub struct Admin<'a>(pub &'a Connection);

impl Admin<'_> {
    async fn answer<T>(&self, call: impl Future<Output = T>) -> Result<T, AdminError> {
        self.0.in_time(call).await.map_err(AdminError::Unanswered)
    }

    pub async fn stream(&self, name: &str) -> Result<stream::Info, AdminError> {
        let found = self.answer(self.0.jetstream.get_stream(name)).await?;
        found.map(|stream| stream.cached_info().clone()).map_err(|error| match error.kind() {
            GetStreamErrorKind::JetStream(refusal) => AdminError::Refused(refusal),
            _ => AdminError::unanswered(error),
        })
    }

    /// The name of the stream whose subjects overlap `subject`, if there is one.
    pub async fn stream_that_takes(&self, subject: &str) -> Result<Option<String>, AdminError> {
        match self.answer(self.0.jetstream.stream_by_subject(subject)).await? {
            Ok(name) => Ok(Some(name)),
            Err(error) if error.kind() == GetStreamByNameErrorKind::NotFound => Ok(None),
            Err(error) => Err(AdminError::unanswered(error)),
        }
    }

    pub async fn create_stream(&self, config: stream::Config) -> Result<stream::Info, AdminError> {
        let created = self.answer(self.0.jetstream.create_stream(config)).await?;
        created.map(|stream| stream.cached_info().clone()).map_err(|error| match error.kind() {
            CreateStreamErrorKind::JetStream(refusal) => AdminError::Refused(refusal),
            CreateStreamErrorKind::JetStreamUnavailable => AdminError::Unanswered(NatsError::NoJetStream),
            _ => AdminError::unanswered(error),
        })
    }

    pub async fn consumer(&self, stream: &str, name: &str) -> Result<consumer::Info, AdminError> {
        let call = self.0.jetstream.get_consumer_from_stream::<consumer::Config, _, _>(name, stream);
        let found = self.answer(call).await?.map_err(AdminError::of_consumer_call)?;
        Ok(found.cached_info().clone())
    }

    /// Makes the consumer, or changes the one that has its name.
    pub async fn put_consumer(&self, stream: &str, config: consumer::Config) -> Result<consumer::Info, AdminError> {
        let call = self.0.jetstream.create_consumer_on_stream(config, stream);
        let created = self.answer(call).await?.map_err(AdminError::of_consumer_call)?;
        Ok(created.cached_info().clone())
    }

    /// A consumer that cannot be deleted now goes by itself in time, so a failure is not reported.
    pub async fn delete_consumer(&self, stream: &str, name: &str) {
        _ = self.answer(self.0.jetstream.delete_consumer_from_stream(name, stream)).await;
    }
}

#[cfg(test)]
mod tests {
    use async_nats::datetime::parse_rfc3339;

    use super::*;

    #[test]
    fn a_time_reads_as_the_server_wrote_it() {
        for written in ["2024-05-06T07:08:09.123456789Z", "2024-05-06T07:08:09.12Z", "0001-01-01T00:00:00Z"] {
            assert_eq!(instant(parse_rfc3339(written).unwrap()).to_string(), written);
        }
    }

    #[test]
    fn a_refusal_is_given_in_the_server_s_words() {
        let refusal = r#"{"code": 404, "err_code": 10059, "description": "stream not found"}"#;
        let error = AdminError::Refused(serde_json::from_str(refusal).unwrap());
        assert!(error.is_not_found());
        assert_eq!(error.about("the stream `IN`".to_owned()).to_string(), "the stream `IN`: stream not found");
    }
}
