//! Which of JetStream's streams a source or sink uses.

use async_nats::jetstream::stream;

use super::connection::Connection;
use super::error::NatsError;

/// How a stream is found.
#[derive(Clone)]
pub enum StreamChoice {
    Named(String),
    /// Whichever takes the subject. Where there is none, this one is made.
    BySubject(Option<NewStream>),
}

/// A stream to make, with the server's defaults.
#[derive(Clone)]
pub struct NewStream {
    pub name: String,
    pub subject: String,
}

impl StreamChoice {
    /// The name, where it is known without asking the server.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            Self::BySubject(_) => None,
        }
    }

    pub async fn resolve(&self, connection: &Connection, subject: &str) -> Result<String, NatsError> {
        let new_stream = match self {
            Self::Named(name) => return Ok(name.clone()),
            Self::BySubject(new_stream) => new_stream,
        };
        let about = format!("the stream for `{subject}`");
        let found = connection.admin().stream_that_takes(subject).await.map_err(|error| error.about(about.clone()))?;
        match (found, new_stream.clone()) {
            (Some(name), _) => Ok(name),
            (None, Some(NewStream { name, subject })) => {
                let config = stream::Config { name: name.clone(), subjects: vec![subject], ..Default::default() };
                connection.admin().create_stream(config).await.map_err(|error| error.about(about))?;
                Ok(name)
            }
            (None, None) => Err(NatsError::NoStreamFor(subject.to_owned())),
        }
    }
}
