//! Delivers encoded messages as Redis commands, many in each round trip.
//!
//! Invariant: an encoded message is settled only by Redis's reply to its commands.

use std::sync::Arc;

use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Client, Cmd, ServerError, Value as Resp};

use super::{REPLY_TIMEOUT, connect};
use brooklet_connector::rows::with_row;
use brooklet_connector::{Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

pub trait Commands: Send + Sync + 'static {
    const STORES_ROWS: bool;

    /// The key or channel, which may be a template.
    fn destination(&self) -> Option<&str>;

    /// Whether rows choose their keys or channels, so that one which is barred must not hold up the rest.
    fn is_by_row(&self) -> bool;

    fn request(&self, message: EncodedMessage<'_>) -> Result<Request, RowError>;
}

pub struct Request {
    pub commands: Vec<Cmd>,
    /// Set where it must not be sent behind a write that may fail, since both would be sent again.
    pub removes: bool,
}

pub struct RedisSink<C> {
    pub client: Client,
    pub commands: Arc<C>,
}

impl<C: Commands> Sink for RedisSink<C> {
    fn addressing(&self) -> Addressing {
        Addressing { destination: self.commands.destination().map(str::to_owned), ..Addressing::default() }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        C::STORES_ROWS
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        Box::new(Writer { client: self.client.clone(), commands: self.commands.clone(), connectivity, idle: None })
    }
}

struct Writer<C> {
    client: Client,
    commands: Arc<C>,
    connectivity: Arc<Connectivity>,
    idle: Option<MultiplexedConnection>,
}

impl<C: Commands> Transport for Writer<C> {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            // The server may have restarted since the connection was last used.
            if self.idle.is_some() && self.write(messages, progress).await.is_ok() {
                return Ok(());
            }
            self.write(messages, progress)
                .await
                .map_err(|reason| DeliveryError::unreachable(format!("cannot write to Redis: {reason}")))
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

impl<C: Commands> Writer<C> {
    async fn write(&mut self, messages: &EncodedMessages, progress: &mut DeliveryProgress) -> Result<(), String> {
        let mut connection = match self.idle.take() {
            Some(connection) => connection,
            None => connect(&self.client).await.map_err(|error| error.to_string())?,
        };
        while progress.settled < messages.len() {
            let (pipeline, counts) = self.next_round(messages, progress.settled);
            let mut replies = Vec::new().into_iter();
            if !pipeline.is_empty() {
                let sent = connection.req_packed_commands(&pipeline, 0, pipeline.len());
                let answered = tokio::time::timeout(REPLY_TIMEOUT, sent).await;
                let answered = answered.map_err(|_| format!("no answer within {REPLY_TIMEOUT:?}"))?;
                replies = answered.map_err(|error| error.to_string())?.into_iter();
            }
            for count in counts {
                let mut refusal = count.as_ref().err().cloned();
                for reply in replies.by_ref().take(count.unwrap_or(0)) {
                    match reply {
                        Resp::ServerError(error) if self.is_refusal(&error) => {
                            refusal = Some(RowError::new(format_args!("Redis does not take the row: {error}")));
                        }
                        Resp::ServerError(error) => return Err(error.to_string()),
                        _ => {}
                    }
                }
                let message = messages.get(progress.settled);
                progress.settle(refusal.map(|it| if C::STORES_ROWS { with_row(it, message) } else { it }));
            }
            self.connectivity.up();
        }
        self.idle = Some(connection);
        Ok(())
    }

    /// The commands of the encoded messages from `start` on, and how many each has.
    fn next_round(&self, messages: &EncodedMessages, start: usize) -> (redis::Pipeline, Vec<Result<usize, RowError>>) {
        let mut pipeline = redis::pipe();
        let mut counts = Vec::new();
        let mut has_writes = false;
        for message in messages.iter().skip(start) {
            let request = self.commands.request(message);
            if let Ok(Request { removes, .. }) = request {
                if removes && has_writes {
                    break;
                }
                has_writes |= !removes;
            }
            counts.push(
                request.map(|it| it.commands.into_iter().map(|command| _ = pipeline.add_command(command)).count()),
            );
        }
        (pipeline, counts)
    }

    fn is_refusal(&self, error: &ServerError) -> bool {
        let is_about_name = error.details().is_some_and(|details| details.contains("to access"));
        error.code() == "WRONGTYPE" || (error.code() == "NOPERM" && is_about_name && self.commands.is_by_row())
    }
}
