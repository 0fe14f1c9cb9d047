//! The edge nodes of an engine, which its sinks share.
//!
//! Invariant: a group and node id have one session with a broker at a time, since a host cannot tell two apart.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use brooklet_connector::{Connectivity, DeliveryError};
use brooklet_core::clock::Clock;
use brooklet_core::data::RowError;
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_store::Store;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::node::{Command, EdgeNode, Job};
use super::publisher::Update;
use crate::mqtt::client::Endpoint;

/// All that makes a node's session. Sinks with equal settings share one.
#[derive(PartialEq)]
pub struct NodeSettings {
    pub endpoint: Endpoint,
    pub group: String,
    pub id: String,
    pub primary_host: Option<String>,
    pub filters: Vec<TopicFilter>,
    pub payload_limit: usize,
}

/// The nodes that have sinks, or are still saying goodbye.
pub struct Nodes {
    store: Store,
    entries: Mutex<Vec<Entry>>,
    last_member: AtomicU64,
}

struct Entry {
    settings: Arc<NodeSettings>,
    running: Weak<Running>,
    /// The task that has the session holds this lock.
    identity: Weak<tokio::sync::Mutex<()>>,
}

/// The task of a node, which stops when its last sink lets go.
struct Running {
    /// A sink has one job in it at a time, but for those that it has given up, which are passed over.
    commands: mpsc::UnboundedSender<Command>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

/// One sink's place at a node.
pub struct Membership {
    running: Arc<Running>,
    id: u64,
}

impl NodeSettings {
    /// What tells this node from all others.
    pub fn identity(&self) -> String {
        format!("{}/{} at {}", self.group, self.id, self.endpoint.name())
    }
}

impl Nodes {
    pub fn new(store: Store) -> Self {
        Self { store, entries: Mutex::default(), last_member: AtomicU64::new(0) }
    }

    pub fn join(&self, settings: &Arc<NodeSettings>, clock: Clock, connectivity: Arc<Connectivity>) -> Membership {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.identity.strong_count() > 0);
        let shared = entries.iter().filter(|entry| entry.settings == *settings).find_map(|it| it.running.upgrade());
        let running = shared.unwrap_or_else(|| {
            let mut namesakes = entries.iter().filter(|entry| entry.settings.identity() == settings.identity());
            let identity = namesakes.find_map(|entry| entry.identity.upgrade()).unwrap_or_default();
            let (commands, inbox) = mpsc::unbounded_channel();
            let stop = CancellationToken::new();
            let node = EdgeNode::new(settings.clone(), identity.clone(), self.store.clone(), clock, inbox);
            let task = tasks::spawn(node.run(stop.clone()));
            let running = Arc::new(Running { commands, stop: stop.drop_guard(), task });
            entries.push(Entry {
                settings: settings.clone(),
                running: Arc::downgrade(&running),
                identity: Arc::downgrade(&identity),
            });
            running
        });
        let id = self.last_member.fetch_add(1, Ordering::Relaxed);
        running.commands.send(Command::Join(id, connectivity)).ok();
        Membership { running, id }
    }
}

impl Membership {
    /// Returns once the broker has them all, with the reason for each that is itself at fault.
    pub async fn publish(
        &self,
        updates: Vec<Result<Update, RowError>>,
    ) -> Result<Vec<Option<RowError>>, DeliveryError> {
        let (reply, outcome) = oneshot::channel();
        self.running.commands.send(Command::Publish(Job { member: self.id, updates, reply })).ok();
        outcome.await.unwrap_or_else(|_| Err(DeliveryError::unreachable("the edge node has stopped")))
    }

    /// The last to leave waits until the node has sent its death.
    pub async fn leave(self) {
        let commands = self.running.commands.clone();
        match Arc::into_inner(self.running) {
            Some(Running { stop, task, .. }) => {
                drop(stop);
                task.await.ok();
            }
            None => _ = commands.send(Command::Leave(self.id)),
        }
    }
}
