//! The kafka source: its properties, and the task that keeps it connected and in its group.
//!
//! Invariant: a partition is read from the checkpoint's offset or the group's, whichever is later. So a crash between
//! the checkpoint and the commit repeats nothing, and nor does a partition that another member has read meanwhile.
//! Offsets count in one topic id: those of a deleted topic are not read from, even if the group holds them.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Decoding;
use brooklet_connector::polling::{self, Commits};
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_connector::{
    Capabilities, Connectivity, OpenSource, Outlet, Sharing, Source, SourceContext, SourceOffset,
};
use brooklet_core::backoff::Backoff;
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Props, SettingError};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::brokers::Brokers;
use super::error::KafkaError;
use super::fetcher::Fetcher;
use super::group::{HEARTBEAT_INTERVAL, Member, Offsets, is_rebalance};
use super::{TOPIC_RULE, are_different_topics, is_topic};

const DEFAULT_MAX_BYTES: u64 = 1_000_000;
const MAX_MAX_BYTES: u64 = 64 << 20;
const MAX_GROUP_BYTES: usize = 255;
/// How long a member that gives its partitions up waits for a checkpoint, and again for the group to hear of it.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// Where a reader without an offset starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Oldest,
    Newest,
}

/// The checked properties of a stream.
pub struct Config {
    pub brokers: Arc<Brokers>,
    pub topic: String,
    pub group: Option<String>,
    /// `None` stands for all.
    pub partition: Option<i32>,
    pub start: Option<Start>,
    pub max_bytes: i32,
    pub decoding: Decoding,
    pub clock: Clock,
    /// Whether other nodes are in its group.
    is_load_shared: bool,
}

struct KafkaSource(Arc<Config>);

pub fn source(context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
    let topic = context.stream.datasource;
    if !is_topic(topic) {
        return Err(SettingError::about("DATASOURCE", format!("DATASOURCE cannot be {topic:?}; {TOPIC_RULE}")));
    }
    let group = props.take::<String>("groupID")?;
    if group.as_ref().is_some_and(|group| group.len() > MAX_GROUP_BYTES) {
        return Err(SettingError::about("groupID", format!("`groupID` can have at most {MAX_GROUP_BYTES} bytes")));
    }
    let partition = match (props.take::<u64>("partition")?.map(i32::try_from), &group) {
        // eKuiper's file of defaults has partition 0, which it ignores beside a group.
        (None, _) | (Some(Ok(0)), Some(_)) => None,
        (Some(Ok(partition)), None) => Some(partition),
        (Some(Err(_)), None) => return Err(SettingError::about("partition", "`partition` is too large to be one")),
        (Some(_), Some(_)) => {
            let message = "a group chooses its members' partitions; remove `partition` or `groupID`";
            return Err(SettingError::about("partition", message));
        }
    };
    let max_bytes = props.take::<u64>("maxBytes")?.filter(|&bytes| bytes > 0).unwrap_or(DEFAULT_MAX_BYTES);
    Ok(Box::new(KafkaSource(Arc::new(Config {
        brokers: Arc::new(Brokers::take(props)?),
        topic: topic.to_owned(),
        // A single node may well have a group to itself, as it had under eKuiper.
        is_load_shared: group.is_some() && !context.engine.assignment.is_whole(),
        group,
        partition,
        start: props.take_choice("startAt", &[("all", Start::Oldest), ("new", Start::Newest)])?,
        max_bytes: max_bytes.min(MAX_MAX_BYTES) as i32,
        decoding: context.decoding(props)?,
        clock: context.engine.clock,
    }))))
}

/// The offset, as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    topic: String,
    /// The id of the topic that `offsets` count in. It is `None` until a broker has given one.
    pub topic_id: Option<String>,
    group: Option<String>,
    /// Set once the reader has seen the topic, or that it is missing. All in a partition that comes later is new.
    pub has_started: bool,
    pub offsets: Offsets,
}

impl Position {
    pub fn offset(&self) -> SourceOffset {
        serde_json::to_vec(self).unwrap_or_default()
    }

    fn of(offset: &[u8]) -> Self {
        serde_json::from_slice(offset).unwrap_or_default()
    }

    /// The offsets of a checkpoint that a group may be told: none, if they count in an earlier topic of this name.
    pub fn committable(checkpoint: &[u8], topic_id: Option<&str>) -> Offsets {
        let position = Self::of(checkpoint);
        if position.topic_id.as_deref() == topic_id { position.offsets } else { Offsets::new() }
    }

    /// Whether a broker's `topic_id` shows that the topic was deleted and created again.
    pub fn is_of_another_topic(&self, topic_id: Option<&str>) -> bool {
        are_different_topics(self.topic_id.as_deref(), topic_id)
    }
}

impl Source for KafkaSource {
    fn is_pushed(&self) -> bool {
        false
    }

    /// The rules that read one stream are one member of its group, so that each has all of that member's records.
    fn sharing(&self) -> Sharing {
        if self.0.group.is_some() { Sharing::Always } else { Sharing::OnRequest }
    }

    fn can_be_sampled(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_log: true, is_load_shared: self.0.is_load_shared, ..Capabilities::default() }
    }

    /// With no checkpoints nothing could be committed, so such a reader stays out of the group.
    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.start(None, outlet, connectivity, offset)
    }

    fn open_durable(
        &self,
        _: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.start(self.0.group.clone(), outlet, connectivity, offset)
    }
}

impl KafkaSource {
    fn start(
        &self,
        group: Option<String>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let config = self.0.clone();
        let member = group.as_ref().map(|group| Member::new(group, &config.topic));
        let start = config.start.unwrap_or(if group.is_some() { Start::Oldest } else { Start::Newest });
        let saved = offset.as_deref().map(Position::of).filter(|it| it.topic == config.topic && it.group == group);
        let position = saved.unwrap_or_else(|| Position { topic: config.topic.clone(), group, ..Position::default() });
        connectivity.name_log(&config.topic);
        // Records arrive when they are read, so no window has to wait for a backlog.
        outlet.caught_up();
        let fetcher = Fetcher::new(config, position, start, outlet.clone(), connectivity.clone());
        polling::spawn_durable(|stop, commits| async move {
            let mut consumer = Consumer { fetcher, member, commits, outlet, connectivity };
            stay_connected(&mut consumer, &stop).await;
            let Consumer { fetcher, member, outlet, .. } = consumer;
            if let Some(member) = member {
                let leaving = member.leave(fetcher.position.offsets.clone());
                outlet.after_checkpoint(Box::pin(async move { _ = timeout(HANDOVER_TIMEOUT, leaving).await }));
            }
            Some(fetcher.position.offset())
        })
    }
}

/// An open source.
struct Consumer {
    fetcher: Fetcher,
    member: Option<Member>,
    commits: Commits,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
}

impl Link for Consumer {
    /// How many partitions the topic has.
    type Session = usize;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));

    async fn connect(&mut self) -> Result<usize, Interruption> {
        let partition_count = self.fetcher.describe().await?.len();
        if let Some(member) = &mut self.member {
            while let Err(error) =
                member.join(&mut self.fetcher.cluster, self.fetcher.position.topic_id.as_deref()).await
            {
                if !is_rebalance(&error) {
                    return Err(error.into());
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            self.fetcher.assign(&member.partitions, &member.committed);
        }
        Ok(partition_count)
    }

    async fn serve(&mut self, partition_count: usize, stop: &CancellationToken) -> Result<(), Interruption> {
        let generation = stop.child_token();
        let topic_id = self.fetcher.position.topic_id.clone();
        let fetching = async {
            let _ends_generation = generation.clone().drop_guard();
            self.fetcher.run(partition_count, &generation).await
        };
        let belonging = async {
            let Some(member) = &mut self.member else { return None };
            let _ends_generation = generation.clone().drop_guard();
            generation.run_until_cancelled(stay_in_group(member, &mut self.commits, topic_id.as_deref())).await
        };
        let (fetched, expulsion) = tokio::join!(fetching, belonging);
        match fetched.err().or(expulsion) {
            _ if stop.is_cancelled() => Ok(()),
            Some(error) if !is_rebalance(&error) => Err(error.into()),
            // Nothing has been read from the new topic, so there is nothing to hand over.
            _ if self.fetcher.position.is_of_another_topic(topic_id.as_deref()) => Err(Interruption::Outdated),
            _ => {
                stop.run_until_cancelled(self.hand_over()).await;
                Err(Interruption::Outdated)
            }
        }
    }

    fn report_down(&mut self, reason: String) {
        self.connectivity.down(reason);
    }
}

impl Consumer {
    /// Has all that was read checkpointed and committed, so that the partitions' next owner does not repeat it.
    async fn hand_over(&mut self) {
        let Some(member) = &mut self.member else { return };
        let reached = &self.fetcher.position.offsets;
        if member.partitions.iter().all(|partition| member.committed.get(partition) == reached.get(partition)) {
            return;
        }
        self.outlet.ask_for_checkpoint();
        let checkpointed = self.commits.wait_for(|offset| Position::of(offset).offsets == *reached);
        drop(timeout(HANDOVER_TIMEOUT, checkpointed).await);
        let offsets = Position::committable(&self.commits.borrow(), self.fetcher.position.topic_id.as_deref());
        _ = timeout(HANDOVER_TIMEOUT, member.commit(offsets)).await;
    }
}

/// Sends heartbeats, also while the rules are busy, and commits what each checkpoint holds. Returns why that ended.
async fn stay_in_group(member: &mut Member, commits: &mut Commits, topic_id: Option<&str>) -> KafkaError {
    let mut next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
    loop {
        let offsets = Position::committable(&commits.borrow_and_update(), topic_id);
        if let Err(error) = member.commit(offsets).await {
            return error;
        }
        tokio::select! {
            biased;
            () = sleep_until(next_heartbeat) => {}
            Ok(()) = commits.changed() => continue,
        }
        next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        if let Err(error) = member.heartbeat().await {
            return error;
        }
    }
}
