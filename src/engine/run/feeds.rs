//! The open sources, shared among rules and counted by their readers.
//!
//! Invariant: a source is opened only after the request that wanted it has attached all its rules,
//! so none of them misses the first rows. Durable rules share a source only with each other, under a
//! name that no other open source has.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use brooklet_core::data::{Batch, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_store::Section;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Intake;
use crate::bus::{Blame, Debts, Feed, Item, Patience, Reader, SampleBudget, Topics, Traffic};
use crate::connector::{Bookmark, BoxFuture, Link, OpenSource, Outlet, Source};
use crate::engine::checkpoint::Checkpoints;
use crate::engine::connectors::{SourceKind, SourcePlan};

pub struct Feeds {
    topics: Arc<Topics>,
    checkpoints: Arc<Checkpoints>,
    entries: HashMap<u64, Entry>,
    shared: HashMap<String, u64>,
    /// The latest durable source of each name.
    named: HashMap<String, u64>,
    /// Those whose names later ones have taken, because their streams were redefined.
    superseded: Vec<u64>,
    unopened: Vec<u64>,
    next_id: u64,
    samples: SampleBudget,
}

struct Entry {
    channel: Arc<Channel>,
    sharing: Option<String>,
    readers: usize,
    state: State,
}

enum State {
    Memory(TopicFilter),
    Unopened(Box<dyn Source>, Option<Bookmark>),
    Open { source: Box<dyn OpenSource>, reads_broker: bool },
    Closed(Option<Bookmark>),
}

/// Where one source's rows go.
pub struct Channel {
    pub feed: Arc<Feed>,
    pub link: Arc<Link>,
    patience: Patience,
    is_pushed: bool,
    is_log: bool,
    caught_up: CancellationToken,
    has_ended: AtomicBool,
    place: Option<Place>,
    /// The durable subscription to the same stream of the built-in broker, whose publishers wait for both.
    twin: Mutex<Weak<Feed>>,
}

/// Where a durable source has got to.
struct Place {
    name: String,
    checkpoints: Arc<Checkpoints>,
    sent: Mutex<Option<Bookmark>>,
    committed: Mutex<Option<Bookmark>>,
}

impl Place {
    fn stage(&self) -> Option<Bookmark> {
        let bookmark = self.sent.lock().clone();
        self.checkpoints.ledger.lock().stage((Section::Checkpoint, self.name.clone(), bookmark.clone()));
        bookmark
    }
}

/// One input of one rule.
pub struct Tap {
    id: u64,
    pub channel: Arc<Channel>,
    pub is_table: bool,
    /// What the feed had carried before.
    pub start: Traffic,
    reader: Reader,
    took_over: bool,
}

/// Keeps the sharing key of a durable source apart from that of the other rules.
fn key_prefix(name: &str) -> String {
    format!("{name:?} ")
}

impl Tap {
    /// The name of a durable source that the rule has to itself.
    pub(super) fn own_name(&self) -> Option<String> {
        self.channel.place.as_ref().filter(|_| !self.is_shared()).map(|place| place.name.clone())
    }

    pub fn is_shared(&self) -> bool {
        self.channel.patience != Patience::Endless
    }
}

impl Feeds {
    pub fn new(topics: Arc<Topics>, checkpoints: Arc<Checkpoints>) -> Self {
        let (entries, shared, named, superseded, unopened, samples) = Default::default();
        Self { topics, checkpoints, entries, shared, named, superseded, unopened, next_id: 0, samples }
    }

    /// `name` is set for a durable rule's source.
    pub(super) fn attach(
        &mut self,
        (mut plan, name): (SourcePlan, Option<String>),
        reader: Reader,
        is_table: bool,
        replaced: Option<&Tap>,
    ) -> Tap {
        if let (Some(key), Some(name)) = (&mut plan.sharing, &name) {
            key.insert_str(0, &key_prefix(name));
        }
        let known = plan.sharing.as_ref().and_then(|key| self.shared.get(key)).copied();
        let has_ended = |entry: &Entry| entry.channel.has_ended.load(Ordering::Acquire);
        let is_live = |id: &u64| self.entries.get(id).is_some_and(|it| !has_ended(it)) && !self.superseded.contains(id);
        let id = known.filter(is_live).unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id
        });
        let entry = self.entries.entry(id).or_insert_with(|| {
            self.shared.extend(plan.sharing.clone().map(|key| (key, id)));
            self.superseded.extend(name.clone().and_then(|name| self.named.insert(name, id)));
            let (checkpoints, (sent, committed)) = (self.checkpoints.clone(), Default::default());
            let entry = Entry::new(plan, name.map(|name| Place { name, checkpoints, sent, committed }), &self.samples);
            match &entry.state {
                State::Memory(filter) => self.topics.add_feed(filter, &entry.channel.feed),
                _ => self.unopened.push(id),
            }
            entry
        });
        entry.readers += 1;
        let replaced = replaced.filter(|old| old.id == id).map(|old| &old.reader);
        let start = entry.channel.feed.attach(reader.clone(), replaced);
        Tap { id, channel: entry.channel.clone(), is_table, start, reader, took_over: replaced.is_some() }
    }

    /// Gives a new reader its starting point. `has_state` is set where its rule took up all its state.
    pub(super) fn resume(&mut self, tap: &Tap, has_state: bool, saved: Option<Bookmark>) {
        let has_seen_retained = tap.took_over && (!tap.is_table || has_state);
        match self.entries.get_mut(&tap.id).map(|entry| &mut entry.state) {
            Some(State::Unopened(_, bookmark @ None)) if !tap.is_table => *bookmark = saved,
            Some(State::Open { source, .. }) if !has_seen_retained => {
                source.greet(Arc::new(Newcomer(tap.reader.clone())))
            }
            _ => {}
        }
    }

    /// Has a source that is yet to open start at `bookmark`, whatever was saved for it.
    pub fn start_at(&mut self, intake: &Intake, input: usize, bookmark: Bookmark) {
        let Some(tap) = intake.taps.get(input) else { return };
        if let Some(place) = &tap.channel.place {
            self.checkpoints.ledger.lock().stage((Section::Checkpoint, place.name.clone(), Some(bookmark.clone())));
        }
        if let Some(State::Unopened(_, start)) = self.entries.get_mut(&tap.id).map(|entry| &mut entry.state) {
            *start = Some(bookmark);
        }
    }

    /// Returns a signal for each subscription that is being made.
    pub fn open_new(&mut self) -> Vec<CancellationToken> {
        let unopened = std::mem::take(&mut self.unopened);
        let subscribing = unopened.iter().filter_map(|id| self.entries.get_mut(id)?.open()).collect();
        if !unopened.is_empty() {
            self.named.iter().for_each(|(name, id)| _ = self.introduce_twin(name, *id));
        }
        subscribing
    }

    fn introduce_twin(&self, name: &str, id: u64) -> Option<()> {
        let durable = self.entries.get(&id).filter(|it| matches!(it.state, State::Open { reads_broker: true, .. }))?;
        let plain = self.shared.get(durable.sharing.as_ref()?.strip_prefix(&key_prefix(name))?)?;
        *self.entries.get(plain)?.channel.twin.lock() = Arc::downgrade(&durable.channel.feed);
        Some(())
    }

    /// As [`Feeds::open_new`], for the subscriptions of a rule that is about to leave others.
    pub fn open_early(&mut self, intake: &Intake) -> Vec<CancellationToken> {
        let ids =
            intake.taps.iter().filter(|tap| tap.channel.is_pushed && self.superseded.is_empty()).map(|tap| tap.id);
        ids.filter_map(|id| self.entries.get_mut(&id)?.open()).collect()
    }

    pub fn has_superseded(&self) -> bool {
        !self.superseded.is_empty()
    }

    /// True where the rule must start again, to read a source that has taken the name of one of its own.
    pub fn is_superseded(&self, intake: &Intake) -> bool {
        intake
            .taps
            .iter()
            .any(|tap| self.superseded.contains(&tap.id) && !tap.channel.has_ended.load(Ordering::Acquire))
    }

    pub async fn close_superseded(&mut self) {
        for id in std::mem::take(&mut self.superseded) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            entry.close().await;
            if !entry.channel.has_ended.load(Ordering::Acquire) {
                entry.channel.end(Err("a stream of the rule was redefined, and the rule no longer fits it".to_owned()));
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.named.keys().cloned()
    }

    /// Stages the bookmarks of the open durable sources, which stand still.
    pub fn cut(&self) -> Vec<(u64, Bookmark)> {
        let open = self.entries.iter().filter(|(_, entry)| matches!(entry.state, State::Open { .. }));
        open.filter_map(|(id, entry)| Some((*id, entry.channel.place.as_ref()?.stage()?))).collect()
    }

    pub fn committed(&self, bookmarks: Vec<(u64, Bookmark)>) {
        for (id, bookmark) in bookmarks {
            if let Some(Entry { channel, state: State::Open { source, .. }, .. }) = self.entries.get(&id)
                && let Some(place) = &channel.place
                && place.committed.lock().replace(bookmark.clone()).as_ref() != Some(&bookmark)
            {
                source.committed(&bookmark);
            }
        }
    }

    /// The last reader closes the source, and gets what the source had already taken in.
    pub(super) async fn detach(&mut self, tap: Tap) -> Option<Bookmark> {
        let entry = self.entries.get_mut(&tap.id)?;
        entry.readers -= 1;
        if entry.readers == 0 {
            entry.close().await;
        }
        entry.channel.feed.detach(&tap.reader);
        let bookmark = if let State::Closed(bookmark) = &entry.state { bookmark.clone() } else { None };
        if entry.readers == 0 {
            if let State::Memory(filter) = &entry.state {
                self.topics.remove_feed(filter, &entry.channel.feed);
            }
            if let Some(key) = entry.sharing.as_ref().filter(|key| self.shared.get(*key) == Some(&tap.id)) {
                self.shared.remove(key);
            }
            if let Some(place) = entry.channel.place.as_ref().filter(|it| self.named.get(&it.name) == Some(&tap.id)) {
                self.named.remove(&place.name);
            }
            self.superseded.retain(|id| *id != tap.id);
            self.entries.remove(&tap.id);
        }
        bookmark.filter(|_| !tap.is_table)
    }

    /// Closes every source that no rule can write to, while its readers are still attached.
    pub async fn close_outside_sources(&mut self) {
        for entry in self.entries.values_mut() {
            if matches!(entry.state, State::Open { reads_broker: false, .. }) {
                entry.close().await;
            }
        }
    }
}

impl Entry {
    fn new(SourcePlan { kind, sharing, nature, .. }: SourcePlan, place: Option<Place>, samples: &SampleBudget) -> Self {
        let channel = Channel {
            feed: Arc::new(Feed::sampled(samples)),
            link: Arc::default(),
            patience: if sharing.is_some() { Patience::WhileBusy } else { Patience::Endless },
            is_pushed: matches!(&kind, SourceKind::Connector(source) if source.is_pushed()),
            is_log: nature.is_log,
            caught_up: CancellationToken::new(),
            has_ended: AtomicBool::new(false),
            place,
            twin: Mutex::default(),
        };
        let state = match kind {
            SourceKind::Memory(filter) => {
                channel.link.up();
                State::Memory(filter)
            }
            SourceKind::Connector(source) => State::Unopened(source, None),
        };
        Self { channel: Arc::new(channel), sharing, readers: 0, state }
    }

    /// Returns the signal of a subscription that is being made.
    fn open(&mut self) -> Option<CancellationToken> {
        let (State::Unopened(source, bookmark), channel) = (&mut self.state, &self.channel) else { return None };
        let (outlet, link, bookmark) = (channel.clone(), channel.link.clone(), bookmark.take());
        let opened = match &channel.place {
            None => Ok(source.open(outlet, link, bookmark)),
            Some(place) => {
                let stored = place.checkpoints.ledger.lock().read(Section::Checkpoint, &place.name);
                stored.map(|stored| {
                    let bookmark = stored.or(bookmark);
                    place.sent.lock().clone_from(&bookmark);
                    source.open_durable(&place.name, outlet, link, bookmark)
                })
            }
        };
        self.state = match opened {
            Ok(opened) => State::Open { source: opened, reads_broker: !source.broker_filters().is_empty() },
            Err(error) => {
                channel.end(Err(error.to_string()));
                State::Closed(None)
            }
        };
        channel.is_pushed.then(|| channel.caught_up.clone())
    }

    async fn close(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Closed(None)) {
            State::Open { source, .. } => {
                self.channel.feed.release_source();
                let bookmark = source.close().await;
                if let Some(place) = &self.channel.place {
                    // A shared file that was read to its end is read afresh by the next rule that wants it.
                    let is_spent = self.sharing.is_some() && !self.channel.is_pushed;
                    if bookmark.is_some() || (is_spent && self.channel.has_ended.load(Ordering::Acquire)) {
                        place.sent.lock().clone_from(&bookmark);
                    }
                    place.stage();
                }
                State::Closed(bookmark)
            }
            State::Unopened(_, bookmark) => State::Closed(bookmark),
            other => other,
        };
    }
}

impl Channel {
    /// The rule that the source is waiting for.
    pub(super) fn blame(&self) -> Option<Text> {
        let own = self.feed.blame.lock().clone();
        own.or_else(|| self.twin.lock().upgrade()?.blame.lock().clone())
    }

    /// For a source with a log: cancelled once all that was logged before it opened has been sent.
    pub(super) fn replay(&self) -> Option<CancellationToken> {
        (self.is_log || (self.is_pushed && self.place.is_some())).then(|| self.caught_up.clone())
    }

    fn signal(&self, item: &Item) {
        self.feed.send(item, self.patience, &mut Debts::default());
    }
}

impl Outlet for Channel {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        Box::pin(self.feed.send_and_wait(batch, self.patience))
    }

    fn send_marked(&self, batch: Batch, after: Bookmark) -> BoxFuture<'_, ()> {
        let Some(place) = &self.place else { return self.send(batch) };
        Box::pin(async move {
            let (pass, mut debts) = (place.checkpoints.gate.read().await, Debts::default());
            if !batch.is_empty() {
                self.feed.send(&Item::Rows(Arc::new(batch)), self.patience, &mut debts);
            }
            *place.sent.lock() = Some(after);
            place.checkpoints.note_change();
            drop(pass);
            self.feed.wait_for_room(debts).await;
        })
    }

    fn starts_at(&self, bookmark: Bookmark) {
        if let Some(place) = &self.place {
            *place.sent.lock() = Some(bookmark);
        }
    }

    fn ask_for_checkpoint(&self) {
        self.place.iter().for_each(|place| place.checkpoints.hurry());
    }

    fn after_checkpoint(&self, work: BoxFuture<'static, ()>) {
        if let Some(place) = &self.place {
            place.checkpoints.bequeath(work);
        }
    }

    fn when_forgotten(&self, work: BoxFuture<'static, ()>) {
        if let Some(place) = &self.place {
            place.checkpoints.farewells.lock().insert(place.name.clone(), work);
        }
    }

    fn caught_up(&self) {
        if !self.caught_up.is_cancelled() {
            self.caught_up.cancel();
            self.signal(&Item::CaughtUp);
        }
    }

    fn end(&self, outcome: Result<(), String>) {
        self.caught_up();
        self.has_ended.store(true, Ordering::Release);
        self.signal(&Item::End(outcome));
    }
}

/// One reader that joined an open source.
struct Newcomer(Reader);

impl Outlet for Newcomer {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut debts = Debts::default();
            self.0.deliver(Item::Rows(Arc::new(batch)), Patience::WhileBusy, &mut debts);
            debts.settle(&Blame::default()).await;
        })
    }

    /// The source's own outlet tells all readers of this, and of the end.
    fn caught_up(&self) {}

    fn end(&self, _outcome: Result<(), String>) {}
}
