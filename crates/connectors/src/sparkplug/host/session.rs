//! A host's connection: it hands messages to the reader and rows to the rules, and publishes what a host must.

use std::sync::Arc;
use std::time::Duration;

use brooklet_broker::Message;
use brooklet_connector::input_log::{InputLog, Staging};
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_connector::{Connectivity, Outlet};
use brooklet_core::backoff::Backoff;
use brooklet_core::data::{BATCH_ROWS, Batch};
use brooklet_core::tasks;
use futures_util::FutureExt;
use prost::Message as _;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::births::Births;
use super::reader::Reader;
use crate::mqtt::client::{Client, Event, Received};
use crate::mqtt::{LinkError, Will};
use crate::sparkplug::payload::{DataType, Datum, Metric, Payload};
use crate::sparkplug::state::HostState;
use crate::sparkplug::topic::{Kind, Topic};
use crate::sparkplug::{BACKOFF, REBIRTH};

/// A node's birth and its devices' come together, and are stored as one change.
const SAVE_DELAY: Duration = Duration::from_millis(200);

/// Where a host's rows go.
pub enum Destination {
    Rules(Arc<dyn Outlet>),
    /// The log of the durable stream `name`, and from there the rules.
    Log {
        name: Arc<str>,
        input: Arc<InputLog>,
        staging: Staging,
    },
}

/// The task of an open stream.
pub struct Host {
    settings: Arc<Settings>,
    reader: Reader,
    destination: Destination,
    connectivity: Arc<Connectivity>,
    /// The timestamp of this connection's STATE messages.
    connected_at: i64,
    /// When the births that have come are to be stored.
    save_at: Option<Instant>,
}

impl Destination {
    async fn send(&self, batch: Batch) {
        match self {
            Self::Rules(outlet) => outlet.send(batch).await,
            Self::Log { input, staging, .. } => {
                input.wait_for_room(&staging.log).await;
                staging.send(batch).await;
                input.release(staging).await;
            }
        }
    }

    fn caught_up(&self) {
        match self {
            Self::Rules(outlet) => outlet.caught_up(),
            Self::Log { input, .. } => input.outlet.caught_up(),
        }
    }
}

impl Host {
    pub fn new(
        settings: Arc<Settings>,
        births: Births,
        destination: Destination,
        connectivity: Arc<Connectivity>,
    ) -> Self {
        let reader = Reader::new(settings.reading.clone(), births);
        Self { settings, reader, destination, connectivity, connected_at: 0, save_at: None }
    }

    /// Reads until `stop`, and returns the births that it knows by then.
    pub async fn run(mut self, stop: &CancellationToken) -> Births {
        stay_connected(&mut self, stop).await;
        self.save_births().await;
        self.reader.births
    }

    fn failure(&self, error: LinkError) -> Interruption {
        Interruption::Failed(format!("{}: {error}", self.settings.endpoint.name()))
    }

    /// The STATE message of this connection, for a host that announces itself.
    fn state(&self, online: bool) -> Option<Will> {
        let topic = HostState::topic(self.settings.host_id.as_ref()?);
        let payload = HostState { online, timestamp: self.connected_at }.encode();
        Some(Will { topic, payload, qos: 1, retain: true })
    }

    fn announce(&self, client: &mut Client) {
        if let Some(birth) = self.state(true) {
            publish(client, birth.message());
        }
    }

    /// Reads `first` and what has come with it, and sends their rows on.
    async fn read_ready(&mut self, first: Event, client: &mut Client) -> Result<(), Interruption> {
        let mut batch = Batch::default();
        let mut outcome = Ok(());
        let mut next = Some(Ok(first));
        let mut count = 0;
        while let Some(event) = next {
            outcome = match event {
                Ok(Event::Message(message)) => self.on_message(message, client, &mut batch),
                Ok(Event::Passed(_)) => Ok(()),
                Err(error) => Err(self.failure(error)),
            };
            count += 1;
            let has_room = outcome.is_ok() && count.max(batch.len()) < BATCH_ROWS;
            next = has_room.then(|| client.next().now_or_never()).flatten();
        }
        if !batch.is_empty() {
            tokio::select! {
                biased;
                () = self.destination.send(batch) => {}
                () = client.hold() => {}
            }
        }
        outcome
    }

    fn on_message(&mut self, message: Received, client: &mut Client, batch: &mut Batch) -> Result<(), Interruption> {
        let payload = match message.payload {
            Ok(payload) => payload,
            Err(too_large) => {
                batch.push_fault(too_large);
                return Ok(());
            }
        };
        if self.settings.host_id.as_ref().is_some_and(|id| HostState::topic(id) == message.topic.as_str()) {
            let death = HostState::decode(&payload).filter(|state| !state.online && !message.is_retained);
            match death {
                // Another stream with this id has stopped. Nodes believe only a later timestamp than its own.
                Some(death) if (self.connected_at + 1..=self.settings.clock.now()).contains(&death.timestamp) => {
                    return Err(Interruption::Outdated);
                }
                Some(_) => self.announce(client),
                None => {}
            }
            return Ok(());
        }
        let now = self.settings.clock.now();
        batch.hops = batch.hops.max(message.hops);
        let aftermath = self.reader.read(&message.topic, &payload, now, batch);
        if Topic::parse(&message.topic).is_some_and(|topic| topic.kind == Kind::Birth) {
            self.save_at.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
        }
        if aftermath.missed > 0 {
            self.connectivity.note_lost(aftermath.missed.into(), format!("`seq` has a gap on {:?}", message.topic));
        }
        if let Some(topic) = aftermath.rebirth_topic {
            let timestamp = now.cast_unsigned();
            let request = Metric::named(REBIRTH, DataType::Boolean, Some(Datum::Boolean(true)), timestamp);
            let payload = Payload { timestamp: Some(timestamp), metrics: vec![request], seq: None }.encode_to_vec();
            publish(client, Message { topic: &topic, payload: &payload, ..Message::default() });
        }
        Ok(())
    }

    async fn save_births(&mut self) {
        self.save_at = None;
        let records = self.reader.births.take_unsaved();
        let Destination::Log { name, .. } = &self.destination else { return };
        let nodes = Vec::from_iter(records.iter().map(|(node, _)| node.clone()));
        let storage = self.settings.storage.clone();
        let name = name.clone();
        if let Ok(Err(error)) = tasks::spawn_blocking(move || storage.save(&name, records)).await {
            tracing::warn!("the births of Sparkplug nodes cannot be stored: {error}");
            self.reader.births.keep_unsaved(nodes);
        }
    }
}

fn publish(client: &mut Client, message: Message<'_>) {
    if let Err(error) = client.publish(message) {
        tracing::warn!("a Sparkplug host cannot publish on {:?}: {error}", message.topic);
    }
}

impl Link for Host {
    type Session = Client;

    const BACKOFF: Backoff = BACKOFF;

    async fn connect(&mut self) -> Result<Client, Interruption> {
        self.connected_at = self.settings.clock.now().max(self.connected_at + 1);
        let Settings { endpoint, filters, payload_limit, .. } = &*self.settings;
        let connected = endpoint.connect(self.state(false), filters, *payload_limit).await;
        connected.map_err(|error| self.failure(error))
    }

    async fn serve(&mut self, mut client: Client, stop: &CancellationToken) -> Result<(), Interruption> {
        self.reader.births.lose_track();
        self.announce(&mut client);
        self.connectivity.up();
        self.destination.caught_up();
        let outcome = loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break Ok(()),
                () = sleep_until(self.save_at.unwrap_or_else(Instant::now)), if self.save_at.is_some() => {
                    self.save_births().await;
                }
                event = client.next() => {
                    let event = event.map_err(|error| self.failure(error))?;
                    match self.read_ready(event, &mut client).await {
                        Ok(()) => {}
                        Err(Interruption::Outdated) => break Err(Interruption::Outdated),
                        Err(failure) => return Err(failure),
                    }
                }
            }
        };
        // What has arrived by now is read, since no node will send it again.
        let mut batch = Batch::default();
        for message in client.drain().await {
            self.on_message(message, &mut client, &mut batch).ok();
            if batch.len() >= BATCH_ROWS {
                self.destination.send(batch.take()).await;
            }
        }
        if !batch.is_empty() {
            self.destination.send(batch).await;
        }
        client.close().await;
        outcome
    }

    fn report_down(&mut self, reason: String) {
        self.connectivity.down(reason);
        self.destination.caught_up();
    }
}
