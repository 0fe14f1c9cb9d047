//! Delivers encoded messages as Redis commands, many in each round trip.
//!
//! Invariant: an encoded message is settled only by Redis's reply to its commands.

use std::sync::Arc;

use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Client, Cmd, ServerError, Value as Resp};

use super::{REPLY_TIMEOUT, connect};
use brooklet_connector::rows::with_row;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryErrorKind, DeliveryProgress, Sink, Transport,
};

/// What is sent in one round trip, so that a slow link answers in time, and a broken one repeats little.
const ROUND_BYTES: usize = 64 << 10;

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

/// What Redis said to the commands of one message.
enum Answer {
    Taken,
    /// The message is at fault.
    Refused(RowError),
    /// The user may not use the key or channel that the row has chosen.
    Barred(ServerError),
    Failed(ServerError),
}

fn waiting(kind: DeliveryErrorKind, reason: impl std::fmt::Display) -> DeliveryError {
    DeliveryError::new(kind, format_args!("cannot write to Redis: {reason}"))
}

fn refusal(error: &ServerError) -> RowError {
    RowError::new(format_args!("Redis does not take the row: {error}"))
}

fn failure(error: &ServerError) -> DeliveryError {
    let is_of_server = ["OOM", "READONLY", "LOADING", "BUSY", "MISCONF", "MASTERDOWN", "NOREPLICAS", "CLUSTERDOWN"];
    waiting(
        if is_of_server.contains(&error.code()) { DeliveryErrorKind::Busy } else { DeliveryErrorKind::Failed },
        error,
    )
}

impl<C: Commands> Transport for Writer<C> {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let mut was_idle = self.idle.is_some();
            while progress.settled < messages.len() {
                let mut connection = match self.idle.take() {
                    Some(connection) => connection,
                    None => connect(&self.client).await.map_err(|it| waiting(DeliveryErrorKind::Unreachable, it))?,
                };
                match self.exchange(&mut connection, messages, progress.settled).await {
                    Ok(answers) => {
                        Self::settle(answers, messages, progress)?;
                        self.idle = Some(connection);
                        self.connectivity.up();
                    }
                    // The server may have restarted since the connection was last used.
                    Err(_) if was_idle => {}
                    Err(error) => return Err(error),
                }
                was_idle = false;
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

impl<C: Commands> Writer<C> {
    /// Makes one round trip, with the messages from `start` on. Returns an answer for each that it took.
    async fn exchange(
        &self,
        connection: &mut MultiplexedConnection,
        messages: &EncodedMessages,
        start: usize,
    ) -> Result<Vec<Answer>, DeliveryError> {
        let (pipeline, counts) = self.next_round(messages, start);
        let mut replies = Vec::new().into_iter();
        if !pipeline.is_empty() {
            let sent = connection.req_packed_commands(&pipeline, 0, pipeline.len());
            let late = |_| waiting(DeliveryErrorKind::Failed, format_args!("no answer within {REPLY_TIMEOUT:?}"));
            let answered = tokio::time::timeout(REPLY_TIMEOUT, sent).await.map_err(late)?;
            replies = answered.map_err(|error| waiting(DeliveryErrorKind::Failed, error))?.into_iter();
        }
        let answer = |count| match count {
            Ok(count) => self.answer(replies.by_ref().take(count).collect()),
            Err(reason) => Answer::Refused(reason),
        };
        Ok(counts.into_iter().map(answer).collect())
    }

    fn answer(&self, replies: Vec<Resp>) -> Answer {
        let mut answer = Answer::Taken;
        for reply in replies {
            let Resp::ServerError(error) = reply else { continue };
            // A fixed key that is barred, or holds another type, would turn every message away.
            answer = match error.code() {
                "WRONGTYPE" if self.commands.is_by_row() => Answer::Refused(refusal(&error)),
                "NOPERM" if self.commands.is_by_row() => Answer::Barred(error),
                _ => return Answer::Failed(error),
            };
        }
        answer
    }

    fn settle(
        answers: Vec<Answer>,
        messages: &EncodedMessages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), DeliveryError> {
        let last_taken = answers.iter().rposition(|answer| matches!(answer, Answer::Taken));
        for (at, answer) in answers.into_iter().enumerate() {
            let reason = match answer {
                Answer::Taken => None,
                Answer::Refused(reason) => Some(reason),
                // A later message has served as the probe, and waiting would only send that one again.
                Answer::Barred(error) if Some(at) < last_taken => Some(refusal(&error)),
                Answer::Barred(error) | Answer::Failed(error) => return Err(failure(&error)),
            };
            let message = messages.get(progress.settled);
            progress.settle(reason.map(|it| if C::STORES_ROWS { with_row(it, message) } else { it }));
        }
        Ok(())
    }

    /// The commands of the encoded messages from `start` on, and how many each has.
    fn next_round(&self, messages: &EncodedMessages, start: usize) -> (redis::Pipeline, Vec<Result<usize, RowError>>) {
        let mut pipeline = redis::pipe();
        let mut counts = Vec::new();
        let mut has_writes = false;
        let mut bytes = 0;
        for message in messages.iter().skip(start) {
            if bytes >= ROUND_BYTES {
                break;
            }
            bytes += message.payload.len();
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
}
