//! Pulls the messages of a JetStream consumer.
//!
//! Invariant: a consumer of one reader's own gives each message once and in order, or fails. Its reader
//! then makes another, after the last message that it has. Waiting for redelivery would lose the order.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info as ConsumerInfo};
use async_nats::{Message, Subscriber};
use brooklet_core::data::Timestamp;
use brooklet_core::tasks;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tokio::time::Instant;

use super::connection::Connection;
use super::error::NatsError;

const PULL_MESSAGES: usize = 1024;
const PULL_BYTES: usize = 8 << 20;
/// Below the connection's timeout, so that a pull which finds nothing is still a sign of life.
const PULL_TIME: Duration = Duration::from_secs(2);
/// A pull that follows an expired one within this leaves the server no time to drop anything unread.
const PULL_SLACK: Duration = Duration::from_secs(1);
const EXPIRED: u16 = 408;
pub const MAX_UNACKNOWLEDGED: usize = 100_000;
/// After this long unused, the server deletes a reader's own consumer. The reader keeps its position itself.
const DURABLE_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
const EPHEMERAL_LIFETIME: Duration = Duration::from_secs(30);

pub struct Stored {
    pub message: Message,
    pub sequence: u64,
    pub time: Timestamp,
    /// How many more wait for this consumer.
    pub pending: u64,
    /// Whether it is the first after a time in which the reader was not asking, or was behind.
    pub follows_pause: bool,
    /// Counts what the consumer has sent.
    delivery: u64,
}

impl Stored {
    /// The reply subject is `$JS.ACK.stream.consumer.tries.sequence.delivery.time.pending`, or the same
    /// with a domain and an account before the stream.
    fn of(message: Message) -> Option<Self> {
        let tokens = message.reply.as_ref()?.strip_prefix("$JS.ACK.")?.split('.');
        let skipped = if tokens.clone().count() == 7 { 3 } else { 5 };
        let mut numbers = tokens.skip(skipped).map(|token| token.parse::<u64>().ok());
        let sequence = numbers.next()??;
        let delivery = numbers.next()??;
        let time = (numbers.next()?? / 1_000_000).try_into().ok()?;
        let pending = numbers.next()??;
        Some(Self { message, sequence, time, pending, follows_pause: false, delivery })
    }
}

/// A consumer on the server, and the subscription to which its messages come.
pub struct Consumer {
    pub connection: Connection,
    pub name: String,
    /// What waited for it when it was opened.
    pub pending: u64,
    /// How many messages the server sends before it waits for an acknowledgement.
    pub max_unacknowledged: usize,
    limits: PullLimits,
    next_subject: String,
    inbox: String,
    messages: Subscriber,
    pulls: u64,
    /// What the latest pull has yet to bring.
    awaited: usize,
    /// When the latest pull was made, if that has expired.
    expired_pull: Option<Instant>,
    pulled_at: Instant,
    has_paused: bool,
    /// For a reader's own consumer, the last delivery and its sequence.
    last: Option<(u64, u64)>,
}

/// What one pull asks for: Brooklet's own choice, within what the server allows this consumer.
struct PullLimits {
    messages: usize,
    bytes: usize,
    time: Duration,
}

impl PullLimits {
    fn of(config: &Config, max_payload: usize) -> Self {
        Self {
            messages: at_most(PULL_MESSAGES, config.max_batch),
            bytes: at_most(PULL_BYTES.max(2 * max_payload), config.max_bytes),
            time: if config.max_expires.is_zero() { PULL_TIME } else { PULL_TIME.min(config.max_expires) },
        }
    }
}

/// A `limit` that is not positive is none.
fn at_most(wanted: usize, limit: i64) -> usize {
    usize::try_from(limit).ok().filter(|&limit| limit > 0).map_or(wanted, |limit| limit.min(wanted))
}

/// As many as the server can count.
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).min(i64::MAX as u64)
}

/// Which messages of which stream.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub stream: &'a str,
    pub filter: &'a str,
}

#[derive(Clone, Copy)]
pub enum Start {
    After(u64),
    /// Leaves out what a later message on the same subject has replaced.
    LastOfEachSubject,
}

/// How a reader acknowledges the messages of a consumer of its own.
#[derive(Clone, Copy)]
pub enum Acknowledgement {
    None,
    /// Each acknowledgement covers the messages before it too.
    Cumulative,
}

impl Consumer {
    /// Makes a consumer for one reader. Its name is `stem` and something new.
    pub async fn own(
        connection: Connection,
        of: Selection<'_>,
        stem: &str,
        start: Start,
        acknowledgement: Acknowledgement,
    ) -> Result<Self, NatsError> {
        let name = format!("{stem}_{:08x}", fastrand::u32(..));
        let (after, deliver_policy) = match start {
            Start::After(after) => (after, DeliverPolicy::ByStartSequence { start_sequence: after.saturating_add(1) }),
            Start::LastOfEachSubject => (0, DeliverPolicy::LastPerSubject),
        };
        // Replicas would only save making another.
        let common = Config { deliver_policy, num_replicas: 1, ..Config::default() };
        let config = match acknowledgement {
            Acknowledgement::None => Config {
                ack_policy: AckPolicy::None,
                memory_storage: true,
                inactive_threshold: EPHEMERAL_LIFETIME,
                ..common
            },
            Acknowledgement::Cumulative => Config {
                ack_policy: AckPolicy::All,
                ack_wait: DURABLE_LIFETIME,
                max_ack_pending: MAX_UNACKNOWLEDGED as i64,
                inactive_threshold: DURABLE_LIFETIME,
                ..common
            },
        };
        let info = create(&connection, of, &name, config).await?;
        Self::open(connection, of.stream, name, info, Some((0, after))).await
    }

    /// Joins the consumer that the nodes of a group share, or makes it.
    pub async fn shared(
        connection: Connection,
        of: Selection<'_>,
        name: String,
        deliver_policy: DeliverPolicy,
        ack_wait: Duration,
    ) -> Result<Self, NatsError> {
        let ack_wait = Duration::from_nanos(nanos(ack_wait));
        let found = connection.admin().consumer(of.stream, &name).await;
        let config = match found {
            Ok(info) if info.config.filter_subject == of.filter && info.config.ack_wait == ack_wait => {
                return Self::open(connection, of.stream, name, info, None).await;
            }
            Ok(info) => info.config,
            Err(error) if error.is_not_found() => Config {
                deliver_policy,
                ack_policy: AckPolicy::Explicit,
                max_ack_pending: MAX_UNACKNOWLEDGED as i64,
                ..Config::default()
            },
            Err(error) => return Err(error.about(format!("the consumer `{name}`"))),
        };
        let info = create(&connection, of, &name, Config { ack_wait, ..config }).await?;
        Self::open(connection, of.stream, name, info, None).await
    }

    async fn open(
        connection: Connection,
        stream: &str,
        name: String,
        ConsumerInfo { num_pending: pending, config, .. }: ConsumerInfo,
        last: Option<(u64, u64)>,
    ) -> Result<Self, NatsError> {
        let (messages, inbox) = connection.replies().await?;
        let next_subject = format!("{}.CONSUMER.MSG.NEXT.{stream}.{name}", connection.api);
        Ok(Self {
            max_unacknowledged: at_most(MAX_UNACKNOWLEDGED, config.max_ack_pending),
            limits: PullLimits::of(&config, connection.client.max_payload()),
            connection,
            name,
            pending,
            next_subject,
            inbox,
            messages,
            pulls: 0,
            awaited: 0,
            expired_pull: None,
            pulled_at: Instant::now(),
            has_paused: false,
            last,
        })
    }

    /// Does not wait, since the server that had it may be down. It also goes by itself in time.
    pub fn delete_in_background(connection: Connection, stream: String, name: String) {
        tasks::spawn(async move { connection.admin().delete_consumer(&stream, &name).await });
    }

    async fn pull(&mut self) -> Result<(), NatsError> {
        let client = &self.connection.client;
        let PullLimits { messages, bytes, time } = self.limits;
        let request = json!({"batch": messages, "max_bytes": bytes, "expires": nanos(time)});
        self.has_paused |= self.expired_pull.take().is_none_or(|pulled_at| pulled_at.elapsed() > time + PULL_SLACK);
        self.pulled_at = Instant::now();
        self.pulls += 1;
        self.awaited = messages;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let sent = client.publish_with_reply(self.next_subject.clone(), reply, request.to_string().into());
        Ok(self.connection.in_time(sent).await??)
    }

    /// Whatever is ready, up to `most`. Nothing means that the consumer has no more for now.
    pub async fn next(&mut self, most: usize) -> Result<Vec<Stored>, NatsError> {
        let mut ready = Vec::new();
        while ready.len() < most {
            if self.awaited == 0 {
                self.pull().await?;
            }
            let message = match self.messages.next().now_or_never() {
                Some(message) => message,
                None if ready.is_empty() => self.connection.in_time(self.messages.next()).await?,
                None => break,
            };
            let message = message.ok_or_else(|| self.connection.lost())?;
            let Some(status) = message.status.filter(|_| message.reply.is_none()) else {
                self.awaited = self.awaited.saturating_sub(1);
                ready.extend(self.check(message)?);
                continue;
            };
            let description = message.description.unwrap_or_default();
            let is_latest = message.subject.rsplit('.').next() == Some(&self.pulls.to_string());
            match status.as_u16() {
                _ if !is_latest => {}
                EXPIRED => {
                    self.expired_pull = Some(self.pulled_at);
                    self.awaited = 0;
                    break;
                }
                _ if description.contains("MaxBytes") || description.contains("Batch Completed") => self.awaited = 0,
                code => return Err(NatsError::ConsumerStopped { name: self.name.clone(), code, description }),
            }
        }
        Ok(ready)
    }

    /// `None` for a message that has come before.
    fn check(&mut self, message: Message) -> Result<Option<Stored>, NatsError> {
        let mut stored = Stored::of(message).ok_or(NatsError::Unnumbered)?;
        let starts_backlog = self.awaited + 1 == self.limits.messages && stored.pending > 0;
        stored.follows_pause = std::mem::take(&mut self.has_paused) || starts_backlog;
        let Some((delivery, sequence)) = &mut self.last else { return Ok(Some(stored)) };
        *delivery += 1;
        if stored.delivery != *delivery {
            return Err(NatsError::MessageLost);
        }
        let is_new = stored.sequence > *sequence;
        *sequence = stored.sequence.max(*sequence);
        Ok(is_new.then_some(stored))
    }
}

/// Asks for less where the server, the account or the stream has a limit, since JetStream does not publish all of them.
async fn create(
    connection: &Connection,
    of: Selection<'_>,
    name: &str,
    config: Config,
) -> Result<ConsumerInfo, NatsError> {
    let Selection { stream, filter } = of;
    let mut config = Config { durable_name: Some(name.to_owned()), filter_subject: filter.to_owned(), ..config };
    loop {
        match connection.admin().put_consumer(stream, config.clone()).await {
            Ok(info) => return Ok(info),
            Err(error) if error.has_code(ErrorCode::CONSUMER_MAX_PENDING_ACK_EXCESS) && config.max_ack_pending > 1 => {
                config.max_ack_pending /= 2;
            }
            // Left unset, it is the stream's own.
            Err(error)
                if error.has_code(ErrorCode::CONSUMER_INACTIVE_THRESHOLD_EXCESS)
                    && !config.inactive_threshold.is_zero() =>
            {
                config.inactive_threshold = Duration::ZERO;
            }
            Err(error) => return Err(error.about(format!("`{filter}` cannot be read from the stream `{stream}`"))),
        }
    }
}
