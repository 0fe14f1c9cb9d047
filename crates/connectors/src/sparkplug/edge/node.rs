//! The task of one edge node: its sessions with the broker, and the jobs of its sinks.
//!
//! Invariant: nothing is published in a session before its births, and those wait for the primary host.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_connector::{Connectivity, DeliveryError};
use brooklet_core::backoff::Backoff;
use brooklet_core::clock::Clock;
use brooklet_core::data::RowError;
use brooklet_core::tasks;
use brooklet_store::{Section, Store};
use prost::Message;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::nodes::NodeSettings;
use super::publisher::{Age, Publisher, Update, Wire};
use super::recent::RecentRows;
use crate::mqtt::client::{Client, Event, Received};
use crate::mqtt::{LinkError, Will};
use crate::sparkplug::payload::{Datum, Payload};
use crate::sparkplug::state::HostState;
use crate::sparkplug::topic::Kind;
use crate::sparkplug::{BACKOFF, REBIRTH};

/// For a node of the same name to say goodbye, as after an edit of its rule.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
/// For the broker to send the primary host's retained state, before the node reports that it waits.
const STATE_TIMEOUT: Duration = Duration::from_secs(1);
/// Requests for a rebirth that come faster are answered together.
const MIN_REBIRTH_GAP: Duration = Duration::from_millis(500);
/// A backlog has ended once no more of it has come for so long.
const BACKLOG_END: Duration = Duration::from_millis(500);
/// A rule's first rows may be made just before its sink opens, and have not waited.
const START_SLACK: Duration = Duration::from_secs(1);
/// How long after its births a node keeps its backlog for a host that has missed them.
const LATE_HOST_TIMEOUT: Duration = Duration::from_secs(300);

/// What a sink tells its node.
pub enum Command {
    Join(u64, Arc<Connectivity>),
    Publish(Job),
    Leave(u64),
}

/// The rows of one delivery.
pub struct Job {
    pub member: u64,
    pub updates: Vec<Result<Update, RowError>>,
    pub reply: Reply,
}

type Reply = oneshot::Sender<Result<Vec<Option<RowError>>, DeliveryError>>;

/// A job that is sent, and waits for its barrier.
struct Unconfirmed {
    barrier: u64,
    rejections: Vec<Option<RowError>>,
    reply: Reply,
    age: Age,
}

/// One edge node.
pub struct EdgeNode {
    settings: Arc<NodeSettings>,
    identity: Arc<Mutex<()>>,
    held_identity: Option<OwnedMutexGuard<()>>,
    store: Store,
    clock: Clock,
    commands: mpsc::UnboundedReceiver<Command>,
    members: BTreeMap<u64, Arc<Connectivity>>,
    publisher: Publisher,
    /// Why the node is offline. `None` while it is online, and until its first attempt has failed.
    outage: Option<String>,
    /// Rows from before this moment have waited.
    live_since: Instant,
    /// How much earlier still a row must be.
    slack: Duration,
    /// The timestamp of the primary host's last STATE message that was believed.
    host_timestamp: i64,
}

/// A connection on which the node has been born.
struct Online {
    client: Client,
    unconfirmed: VecDeque<Unconfirmed>,
    last_birth: Instant,
    /// Set from a request for a rebirth until the births are sent. No data is sent meanwhile.
    rebirth_at: Option<Instant>,
    backlog_ends_at: Option<Instant>,
    /// `None` where a primary host has had the rows, and once they have been sent again or kept long enough.
    recent: Option<RecentRows>,
    recent_kept_until: Instant,
}

/// Why a session is over.
enum Ending {
    Stopped,
    HostOffline,
    Failed(LinkError),
}

impl EdgeNode {
    pub fn new(
        settings: Arc<NodeSettings>,
        identity: Arc<Mutex<()>>,
        store: Store,
        clock: Clock,
        commands: mpsc::UnboundedReceiver<Command>,
    ) -> Self {
        Self {
            publisher: Publisher::new(&settings.group, &settings.id),
            settings,
            identity,
            held_identity: None,
            store,
            clock,
            commands,
            members: BTreeMap::new(),
            outage: None,
            live_since: Instant::now(),
            slack: START_SLACK,
            host_timestamp: i64::MIN,
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        stay_connected(&mut self, &stop).await;
    }

    fn bd_seq_record(&self) -> String {
        format!("sparkplug/bdSeq/{}", self.settings.identity())
    }

    /// Waits until no other node has this one's name, and takes up the `bdSeq` where the last left it.
    async fn take_identity(&mut self) -> Result<(), Interruption> {
        let Ok(held) = timeout(HANDOVER_TIMEOUT, self.identity.clone().lock_owned()).await else {
            let node = self.settings.identity();
            return Err(format!("another action is the node {node}, with other settings; make them the same").into());
        };
        self.held_identity = Some(held);
        let store = self.store.clone();
        let name = self.bd_seq_record();
        if let Ok(Ok(Some(record))) = tasks::spawn_blocking(move || store.get(Section::Settings, &name)).await {
            self.publisher.bd_seq = record.first().map_or(0, |last| last.wrapping_add(1));
        }
        Ok(())
    }

    async fn store_bd_seq(&mut self) {
        let store = self.store.clone();
        let change = (Section::Settings, self.bd_seq_record(), Some(vec![self.publisher.bd_seq]));
        if let Ok(Err(error)) = tasks::spawn_blocking(move || store.write([change])).await {
            tracing::warn!("the bdSeq of the Sparkplug node {} cannot be stored: {error}", self.settings.identity());
        }
    }

    fn waiting_reason(&self) -> String {
        let host = self.settings.primary_host.as_deref().unwrap_or_default();
        format!("the primary host `{host}` is not online at {}", self.settings.endpoint.name())
    }

    fn failure_reason(&self, error: &LinkError) -> String {
        format!("{}: {error}", self.settings.endpoint.name())
    }

    /// Whether the primary host is online, if `message` is news of that.
    fn host_news(&mut self, message: &Received) -> Option<bool> {
        let topic = HostState::topic(self.settings.primary_host.as_ref()?);
        let state = HostState::decode(message.payload.as_ref().ok().filter(|_| message.topic == topic)?)?;
        if state.timestamp < self.host_timestamp {
            return None;
        }
        if state.online {
            self.host_timestamp = state.timestamp;
        }
        Some(state.online)
    }

    async fn await_host(&mut self, client: &mut Client, stop: &CancellationToken) -> Result<(), Ending> {
        let patience_ends = Instant::now() + STATE_TIMEOUT;
        let mut has_reported = false;
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Err(Ending::Stopped),
                Some(command) = self.commands.recv(), if self.outage.is_some() => self.on_command_offline(command),
                () = sleep_until(patience_ends), if !has_reported => {
                    has_reported = true;
                    self.report_down(self.waiting_reason());
                }
                event = client.next() => {
                    if let Event::Message(message) = event.map_err(Ending::Failed)?
                        && self.host_news(&message) == Some(true)
                    {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn on_command_offline(&mut self, command: Command) {
        let reason = self.outage.clone().unwrap_or_default();
        match command {
            Command::Join(id, connectivity) => {
                connectivity.down(reason);
                self.members.insert(id, connectivity);
            }
            Command::Publish(job) => _ = job.reply.send(Err(DeliveryError::unreachable(reason))),
            Command::Leave(id) => {
                self.members.remove(&id);
                self.publisher.leave(id, None);
            }
        }
    }

    fn go_online(&mut self, mut client: Client) -> Online {
        let now = Instant::now();
        if self.outage.take().is_some() {
            self.live_since = now;
            self.slack = Duration::ZERO;
        }
        self.members.values().for_each(|connectivity| connectivity.up());
        self.publisher.births(&mut Wire { client: &mut client, now: self.clock.now() });
        Online {
            client,
            unconfirmed: VecDeque::new(),
            last_birth: now,
            rebirth_at: None,
            backlog_ends_at: None,
            recent: self.settings.primary_host.is_none().then(RecentRows::default),
            recent_kept_until: now + LATE_HOST_TIMEOUT,
        }
    }

    async fn work(&mut self, online: &mut Online, stop: &CancellationToken) -> Ending {
        let at = |deadline: Option<Instant>| sleep_until(deadline.unwrap_or_else(Instant::now));
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ending::Stopped,
                () = at(online.rebirth_at), if online.rebirth_at.is_some() => {
                    online.rebirth_at = None;
                    online.last_birth = Instant::now();
                    self.publisher.births(&mut Wire { client: &mut online.client, now: self.clock.now() });
                    self.resend_recent(online);
                }
                () = sleep_until(online.recent_kept_until), if online.recent.is_some() => online.recent = None,
                event = online.client.next() => match event {
                    Ok(Event::Passed(barrier)) => online.confirm(barrier),
                    Ok(Event::Message(message)) => match self.host_news(&message) {
                        Some(false) => return Ending::HostOffline,
                        Some(true) => {}
                        None => online.on_command(&message),
                    },
                    Err(error) => return Ending::Failed(error),
                },
                Some(command) = self.commands.recv(), if online.rebirth_at.is_none() => self.on_command(command, online),
                () = at(online.backlog_ends_at), if online.backlog_ends_at.is_some() && online.rebirth_at.is_none() => {
                    online.backlog_ends_at = None;
                    self.publisher.announce_latest(&mut Wire { client: &mut online.client, now: self.clock.now() });
                }
            }
        }
    }

    /// A host that asks for a rebirth soon after a backlog has most likely missed both, as after a broker's restart.
    fn resend_recent(&mut self, online: &mut Online) {
        let Some(recent) = online.recent.take_if(|recent| !recent.is_empty()) else { return };
        let mut wire = Wire { client: &mut online.client, now: self.clock.now() };
        // A row of a sink that has left would bring its device back to life.
        for (writer, update) in recent.into_rows().into_iter().filter(|(writer, _)| self.members.contains_key(writer)) {
            self.publisher.update(update, writer, Age::Historical, &mut wire).ok();
        }
        online.backlog_ends_at = Some(Instant::now() + BACKLOG_END);
    }

    fn on_command(&mut self, command: Command, online: &mut Online) {
        let mut wire = Wire { client: &mut online.client, now: self.clock.now() };
        match command {
            Command::Join(id, connectivity) => {
                connectivity.up();
                self.members.insert(id, connectivity);
            }
            Command::Leave(id) => {
                self.members.remove(&id);
                self.publisher.leave(id, Some(wire));
            }
            Command::Publish(job) if job.reply.is_closed() => {}
            Command::Publish(Job { member, updates, reply }) => {
                // This is reckoned from the monotonic clock, so that a step of the other does not age every row.
                let live_from = wire.now - (self.live_since.elapsed() + self.slack).as_millis() as i64;
                let mut oldest = Age::Live;
                let mut publish = |update: Update| {
                    let age = if update.made < live_from { Age::Historical } else { Age::Live };
                    if age == Age::Historical {
                        oldest = age;
                    }
                    let Some(recent) = online.recent.as_mut().filter(|recent| recent.wants(age)) else {
                        return self.publisher.update(update, member, age, &mut wire);
                    };
                    self.publisher.update(update.clone(), member, age, &mut wire).map(|()| recent.push(member, update))
                };
                let rejections = updates.into_iter().map(|update| update.and_then(&mut publish).err()).collect();
                if oldest == Age::Historical {
                    online.backlog_ends_at = None;
                }
                let barrier = online.client.barrier();
                online.unconfirmed.push_back(Unconfirmed { barrier, rejections, reply, age: oldest });
                self.members.get(&member).into_iter().for_each(|connectivity| connectivity.up());
            }
        }
    }
}

impl Online {
    fn confirm(&mut self, barrier: u64) {
        while let Some(job) = self.unconfirmed.pop_front_if(|job| job.barrier <= barrier) {
            if job.age == Age::Historical {
                self.backlog_ends_at = Some(Instant::now() + BACKLOG_END);
            }
            job.reply.send(Ok(job.rejections)).ok();
        }
    }

    /// Any command but a request for a rebirth is passed over, as is one that cannot be read.
    fn on_command(&mut self, message: &Received) {
        let Some(command) = message.payload.as_deref().ok().and_then(|bytes| Payload::decode(bytes).ok()) else {
            return;
        };
        if command.metrics.iter().any(|metric| metric.name() == REBIRTH && metric.value == Some(Datum::Boolean(true))) {
            self.rebirth_at = Some(self.last_birth + MIN_REBIRTH_GAP);
        }
    }
}

impl Link for EdgeNode {
    type Session = Client;

    const BACKOFF: Backoff = BACKOFF;

    async fn connect(&mut self) -> Result<Client, Interruption> {
        if self.held_identity.is_none() {
            self.take_identity().await?;
        }
        let topic = self.publisher.topic(Kind::Death, None);
        let will = Will { topic, payload: self.publisher.death(self.clock.now()), qos: 1, retain: false };
        let NodeSettings { endpoint, filters, payload_limit, .. } = &*self.settings;
        endpoint.connect(Some(will), filters, *payload_limit).await.map_err(|error| {
            // Each CONNECT packet has the next number, and none was sent without a socket.
            if !matches!(error, LinkError::Dial(_)) {
                self.publisher.bd_seq = self.publisher.bd_seq.wrapping_add(1);
            }
            self.failure_reason(&error).into()
        })
    }

    async fn serve(&mut self, mut client: Client, stop: &CancellationToken) -> Result<(), Interruption> {
        self.store_bd_seq().await;
        let has_host = self.settings.primary_host.is_some();
        let awaited = if has_host { self.await_host(&mut client, stop).await } else { Ok(()) };
        let mut unconfirmed = VecDeque::new();
        let ending = match awaited {
            Err(ending) => ending,
            Ok(()) => {
                let mut online = self.go_online(client);
                let ending = self.work(&mut online, stop).await;
                client = online.client;
                unconfirmed = online.unconfirmed;
                ending
            }
        };
        self.publisher.bd_seq = self.publisher.bd_seq.wrapping_add(1);
        let error = match ending {
            Ending::Stopped => {
                client.close().await;
                return Ok(());
            }
            Ending::HostOffline => {
                client.close().await;
                DeliveryError::unreachable(self.waiting_reason())
            }
            // A broker may hang up because of one message, as for its size.
            Ending::Failed(error) => DeliveryError::failed(self.failure_reason(&error)),
        };
        for job in unconfirmed {
            job.reply.send(Err(error.clone())).ok();
        }
        Err(error.reason.into())
    }

    fn report_down(&mut self, reason: String) {
        self.members.values().for_each(|connectivity| connectivity.down(&reason));
        self.outage = Some(reason);
    }

    async fn pause(&mut self, pause: Duration) -> Option<()> {
        let mut paused = std::pin::pin!(sleep(pause));
        loop {
            tokio::select! {
                () = &mut paused => return Some(()),
                command = self.commands.recv() => self.on_command_offline(command?),
            }
        }
    }
}
