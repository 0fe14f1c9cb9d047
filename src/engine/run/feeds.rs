//! The open sources, shared among rules and counted by their readers.
//!
//! Invariant: a source is opened only after the request that wanted it has attached all its rules,
//! so none of them misses the first rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use crate::bus::{Blame, Debts, Feed, Item, Patience, Reader, Topics, Traffic};
use crate::connector::{Bookmark, BoxFuture, Link, OpenSource, Outlet, Source};
use crate::data::Batch;
use crate::engine::connectors::{SourceKind, SourcePlan};
use crate::topic::TopicFilter;

pub struct Feeds {
    topics: Arc<Topics>,
    entries: HashMap<u64, Entry>,
    shared: HashMap<String, u64>,
    unopened: Vec<u64>,
    next_id: u64,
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
    caught_up: CancellationToken,
    has_ended: AtomicBool,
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

impl Tap {
    pub fn is_shared(&self) -> bool {
        self.channel.patience != Patience::Endless
    }
}

impl Feeds {
    pub fn new(topics: Arc<Topics>) -> Self {
        Self { topics, entries: HashMap::default(), shared: HashMap::default(), unopened: Vec::new(), next_id: 0 }
    }

    pub(super) fn attach(&mut self, plan: SourcePlan, reader: Reader, is_table: bool, replaced: Option<&Tap>) -> Tap {
        let known = plan.sharing.as_ref().and_then(|key| self.shared.get(key)).copied();
        let is_live = |id: &u64| self.entries.get(id).is_some_and(|it| !it.channel.has_ended.load(Ordering::Acquire));
        let id = known.filter(is_live).unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id
        });
        let entry = self.entries.entry(id).or_insert_with(|| {
            self.shared.extend(plan.sharing.clone().map(|key| (key, id)));
            let entry = Entry::new(plan);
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

    /// Gives a new reader its starting point. `saved` is set where its rule took up saved state, and
    /// holds the input's bookmark.
    pub(super) fn resume(&mut self, tap: &Tap, saved: Option<Option<Bookmark>>) {
        let has_seen_retained = tap.took_over && (!tap.is_table || saved.is_some());
        match self.entries.get_mut(&tap.id).map(|entry| &mut entry.state) {
            Some(State::Unopened(_, bookmark @ None)) if !tap.is_table => *bookmark = saved.flatten(),
            Some(State::Open { source, .. }) if !has_seen_retained => {
                source.greet(Arc::new(Newcomer(tap.reader.clone())))
            }
            _ => {}
        }
    }

    /// Returns a signal for each subscription that is being made.
    pub fn open_new(&mut self) -> Vec<CancellationToken> {
        let mut subscribing = Vec::new();
        for id in std::mem::take(&mut self.unopened) {
            let Some(Entry { channel, state, .. }) = self.entries.get_mut(&id) else { continue };
            let State::Unopened(source, bookmark) = state else { continue };
            let reads_broker = !source.broker_filters().is_empty();
            *state = State::Open {
                source: source.open(channel.clone(), channel.link.clone(), bookmark.take()),
                reads_broker,
            };
            subscribing.extend(channel.is_pushed.then(|| channel.caught_up.clone()));
        }
        subscribing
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
    fn new(SourcePlan { kind, sharing, .. }: SourcePlan) -> Self {
        let channel = Channel {
            feed: Arc::default(),
            link: Arc::default(),
            patience: if sharing.is_some() { Patience::WhileBusy } else { Patience::Endless },
            is_pushed: matches!(&kind, SourceKind::Connector(source) if source.is_pushed()),
            caught_up: CancellationToken::new(),
            has_ended: AtomicBool::new(false),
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

    async fn close(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Closed(None)) {
            State::Open { source, .. } => {
                self.channel.feed.release_source();
                State::Closed(source.close().await)
            }
            State::Unopened(_, bookmark) => State::Closed(bookmark),
            other => other,
        };
    }
}

impl Channel {
    fn signal(&self, item: &Item) {
        self.feed.send(item, self.patience, &mut Debts::default());
    }
}

impl Outlet for Channel {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        Box::pin(self.feed.send_and_wait(batch, self.patience))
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
