//! A [`Client`](crate::mqtt::client::Client) of an outside broker. Its barriers are pings, since a broker answers
//! those in their turn.

use std::collections::VecDeque;
use std::time::Duration;

use brooklet_broker::Message;
use brooklet_connector::dial::STEP_TIMEOUT;
use brooklet_core::data::RowError;
use brooklet_core::topic::TopicFilter;
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::random_client_id;
use super::error::{LinkError, Reason};
use super::socket::Socket;
use super::wire::{Ack, Incoming, LAST_PUBLISH_ID, ServerLimits};
use crate::mqtt::client::{Event, Received};
use crate::mqtt::config::{Config, Version};
use crate::mqtt::filter::Filter;

/// A ping follows so many bytes, so that a slow link is heard from while a long backlog crosses it.
const BYTES_PER_PING: u64 = 16 << 10;

/// One connection, which its owner drives.
pub struct OutsideClient {
    socket: Socket,
    config: Config,
    limits: ServerLimits,
    /// What came before the subscriptions were acknowledged.
    early: VecDeque<Event>,
    keep_alive: Duration,
    last_id: u16,
    pings_answered: u64,
    last_ping: Instant,
    /// Where the output ended at the last ping.
    pinged_at_byte: u64,
    /// When the broker's silence began to count: at a ping that had none unanswered before it.
    awaited_since: Instant,
}

impl OutsideClient {
    pub async fn connect(config: Config, filters: &[TopicFilter], payload_limit: usize) -> Result<Self, LinkError> {
        let client_id = config.client_id.clone().unwrap_or_else(random_client_id);
        let (socket, limits) = Socket::dial(&config, &client_id, true, payload_limit).await?;
        let keep_alive_seconds = limits.keep_alive_seconds.unwrap_or(config.keep_alive_seconds);
        let mut client = Self {
            socket,
            config,
            limits,
            early: VecDeque::new(),
            keep_alive: Duration::from_secs(keep_alive_seconds.into()),
            last_id: 0,
            pings_answered: 0,
            last_ping: Instant::now(),
            pinged_at_byte: 0,
            awaited_since: Instant::now(),
        };
        timeout(STEP_TIMEOUT, client.subscribe(filters)).await.map_err(|_| LinkError::SubscriptionUnanswered)??;
        Ok(client)
    }

    async fn subscribe(&mut self, filters: &[TopicFilter]) -> Result<(), LinkError> {
        /// A broker acknowledges long before it has sent so many.
        const MAX_EARLY: usize = 1024;
        let at_least_once = |topics: &TopicFilter| (Filter { full: topics.clone(), topics: topics.clone() }, 1);
        self.socket.output.subscribe(&Vec::from_iter(filters.iter().map(at_least_once)))?;
        while self.early.len() < MAX_EARLY {
            match self.socket.input.next()? {
                Some(Incoming::SubAck(codes)) => {
                    let refused = filters.iter().zip(codes).find(|&(_, code)| Reason(code).is_failure());
                    return refused.map_or(Ok(()), |(filter, code)| {
                        Err(LinkError::SubscriptionRefused(filter.to_string(), Reason(code)))
                    });
                }
                Some(packet) => {
                    let event = self.on_packet(packet);
                    self.early.extend(event);
                }
                None => self.socket.exchange(true).await?,
            }
        }
        Err(LinkError::SubscriptionUnanswered)
    }

    /// A message of QoS 1 is sent once, since the session ends with its connection.
    pub fn publish(&mut self, message: Message<'_>) -> Result<(), RowError> {
        self.last_id = self.last_id % LAST_PUBLISH_ID + 1;
        let qos = message.qos.min(self.limits.maximum_qos);
        let packet_id = if qos == 0 { 0 } else { self.last_id };
        self.socket.output.publish(Message { qos, packet_id, ..message }, false, &self.limits)?;
        if self.socket.output.end() - self.pinged_at_byte >= BYTES_PER_PING {
            self.ping();
        }
        Ok(())
    }

    /// Returns the ping's number.
    pub fn ping(&mut self) -> u64 {
        self.last_ping = Instant::now();
        if self.pings_answered == self.socket.output.pings {
            self.awaited_since = self.last_ping;
        }
        self.socket.output.ping();
        self.pinged_at_byte = self.socket.output.end();
        self.socket.output.pings
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, LinkError> {
        if let Some(event) = self.early.pop_front() {
            return Ok(event);
        }
        loop {
            while let Some(packet) = self.socket.input.next()? {
                if let Some(event) = self.on_packet(packet) {
                    return Ok(event);
                }
            }
            let next_ping = self.last_ping + self.keep_alive;
            if Instant::now() >= next_ping {
                self.ping();
                continue;
            }
            let is_awaiting = self.pings_answered < self.socket.output.pings;
            let given_up_at = self.awaited_since.max(self.socket.last_heard) + self.keep_alive;
            tokio::select! {
                biased;
                exchanged = self.socket.exchange(true) => exchanged?,
                () = sleep_until(given_up_at), if is_awaiting => return Err(LinkError::Silent(self.keep_alive)),
                () = sleep_until(next_ping) => {}
            }
        }
    }

    fn on_packet(&mut self, packet: Incoming) -> Option<Event> {
        match packet {
            Incoming::Publish(publish) => {
                if publish.qos > 0 {
                    self.socket.output.ack(Ack::Accepted, publish.id);
                }
                let received =
                    Received { topic: publish.topic, payload: publish.payload, is_retained: publish.retain, hops: 0 };
                Some(Event::Message(received))
            }
            Incoming::PingResp if self.pings_answered < self.socket.output.pings => {
                self.pings_answered += 1;
                Some(Event::Passed(self.pings_answered))
            }
            _ => None,
        }
    }

    /// Writes and pings until the connection fails, which [`OutsideClient::next`] then finds. Cancel-safe.
    pub async fn hold(&mut self) {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.last_ping + self.keep_alive) => {
                    self.ping();
                }
                exchanged = self.socket.exchange(false) => {
                    if exchanged.is_err() {
                        return;
                    }
                }
            }
        }
    }

    /// The messages that have been read from the socket.
    pub fn drain(&mut self) -> Vec<Received> {
        let mut events = std::mem::take(&mut self.early);
        while let Ok(Some(packet)) = self.socket.input.next() {
            events.extend(self.on_packet(packet));
        }
        events.into_iter().filter_map(|event| if let Event::Message(it) = event { Some(it) } else { None }).collect()
    }

    pub async fn close(mut self) {
        match (self.config.will.take(), self.config.version) {
            (None, _) => self.socket.output.disconnect(),
            (Some(_), Version::V5) => self.socket.output.disconnect_with_will(),
            (Some(will), Version::V3) => {
                self.publish(will.message()).ok();
                self.socket.output.disconnect();
            }
        }
        self.socket.finish().await;
    }
}
