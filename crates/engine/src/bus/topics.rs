//! Memory topics: rows pass from rule to rule, and into keyed tables, with no encoding.
//!
//! Invariant: a publish updates the topic's tables before any stream sees the rows, so a later rule
//! sees that write or a newer one. On the topic of a mutable stream, streams see its changes instead.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, Meta, RowError, SHARED_TABLE_PREFIX, Text, Timestamp};
use brooklet_core::topic::{TopicFilter, TopicStatistics, TopicTree};
use brooklet_table::{KeyedTable, MutableStream};
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::{BackpressureMode, FanOut, Item, PendingBackpressure, Sender};

/// Starts the topics that carry live queries' results. No wildcard at the start of a filter matches it.
pub const LIVE_PREFIX: &str = "$live/";

#[derive(Default)]
pub struct Topics(RwLock<Subscribers>, Mutex<TopicStatistics>);

#[derive(Default)]
struct Subscribers {
    tables: TopicTree<Arc<KeyedTable>>,
    /// Each table, once for every definition that shares it.
    holds: Vec<Arc<KeyedTable>>,
    /// By its name, which is its topic, each mutable stream and how many definitions hold it.
    streams: HashMap<Text, (Arc<KeyedTable>, usize)>,
    fan_outs: TopicTree<Arc<FanOut>>,
}

impl Subscribers {
    fn streams(&self) -> impl Iterator<Item = &MutableStream> {
        self.streams.values().filter_map(|(table, _)| table.as_stream())
    }

    /// Lets each mutable stream know whether anything reads its changes.
    fn update_watches(&self) {
        for stream in self.streams() {
            let mut is_watched = false;
            self.fan_outs.for_each_match(&stream.layout().name, |_| is_watched = true);
            stream.watch(is_watched);
        }
    }

    fn send_changes(
        &self,
        stream: &MutableStream,
        time: Timestamp,
        backpressure: BackpressureMode,
        pending: &mut PendingBackpressure,
    ) {
        let topic = &stream.layout().name;
        stream.send_changes(|mut changes| {
            changes.restamp(time, Arc::new(Meta::Memory { topic: topic.clone() }));
            let item = Item::Rows(Arc::new(changes));
            self.fan_outs.for_each_match(topic, |fan_out| fan_out.send(&item, backpressure, pending));
        });
    }
}

/// How some rows are published.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub sender: Sender,
    pub topic: &'a str,
    pub time: Timestamp,
    /// The column that names the row to delete, for a table whose own key the row lacks.
    pub delete_key: Option<&'a str>,
    /// Whether a table keeps those columns of a stored row that the new one lacks.
    pub merges: bool,
    pub backpressure: BackpressureMode,
}

impl Topics {
    /// A table that is added twice gets each row once, until it has been removed twice.
    pub fn add_table(&self, filter: &TopicFilter, table: &Arc<KeyedTable>) {
        let subscribers = &mut *self.0.write();
        if table.as_stream().is_some() {
            let (held, count) = subscribers.streams.entry(filter.as_str().into()).or_insert_with(|| (table.clone(), 0));
            *held = table.clone();
            *count += 1;
            return subscribers.update_watches();
        }
        let Subscribers { tables, holds, .. } = subscribers;
        if !holds.iter().any(|held| Arc::ptr_eq(held, table)) {
            tables.insert(filter, table.clone());
        }
        holds.push(table.clone());
    }

    pub fn remove_table(&self, filter: &TopicFilter, table: &Arc<KeyedTable>) {
        let Subscribers { tables, holds, streams, .. } = &mut *self.0.write();
        if table.as_stream().is_some() {
            return streams.retain(|name, (_, count)| {
                *count -= usize::from(name == filter.as_str());
                *count > 0
            });
        }
        let is_it = |known: &Arc<KeyedTable>| Arc::ptr_eq(known, table);
        holds.iter().position(is_it).map(|at| holds.swap_remove(at));
        if !holds.iter().any(is_it) {
            tables.remove(filter, is_it);
        }
    }

    pub fn add_fan_out(&self, filter: &TopicFilter, fan_out: &Arc<FanOut>) {
        let mut subscribers = self.0.write();
        subscribers.fan_outs.insert(filter, fan_out.clone());
        subscribers.update_watches();
    }

    pub fn remove_fan_out(&self, filter: &TopicFilter, fan_out: &Arc<FanOut>) {
        let mut subscribers = self.0.write();
        subscribers.fan_outs.remove(filter, |known| Arc::ptr_eq(known, fan_out));
        subscribers.update_watches();
    }

    /// Whether a table, a running rule or a watcher would get what is published on `topic`.
    pub fn is_read(&self, topic: &str) -> bool {
        let subscribers = self.0.read();
        let mut is_read = subscribers.streams.contains_key(topic);
        subscribers.tables.for_each_match(topic, |_| is_read = true);
        subscribers.fan_outs.for_each_match(topic, |_| is_read = true);
        is_read
    }

    /// Sends the changes that mutable streams have had other than by a publish.
    pub fn send_changes(&self, time: Timestamp, backpressure: BackpressureMode, pending: &mut PendingBackpressure) {
        let subscribers = self.0.read();
        subscribers.streams().for_each(|stream| subscribers.send_changes(stream, time, backpressure, pending));
    }

    pub fn statistics(&self) -> TopicStatistics {
        self.1.lock().clone()
    }

    /// `errors` gets the rows that a table refuses.
    pub fn publish(
        &self,
        how: Publication<'_>,
        mut batch: Batch,
        pending: &mut PendingBackpressure,
        errors: &mut Vec<RowError>,
    ) {
        if batch.row_count() == 0 {
            return;
        }
        self.1.lock().count(how.topic, batch.row_count() as u64, how.time);
        if how.topic.starts_with(LIVE_PREFIX) {
            batch = whole_results(&batch);
        } else {
            batch.restamp(how.time, Arc::new(Meta::Memory { topic: how.topic.into() }));
        }
        let subscribers = self.0.read();
        let stream = subscribers.streams.get(how.topic).and_then(|(table, _)| table.as_stream());
        let shared_stream = stream.filter(|stream| stream.layout().is_shared).map(|_| how.topic);
        if let Some(name) = shared_stream.or(how.topic.strip_prefix(SHARED_TABLE_PREFIX)) {
            let remedy = format!(r#"write it with the action {{"nats": {{"table": "{name}"}}}}"#);
            let refusal = RowError::new(format!("`{name}` is shared by several nodes; {remedy}"));
            return errors.extend(batch.events().map(|event| refusal.clone().of(event.row)));
        }
        let write = if how.merges { KeyedTable::merge } else { KeyedTable::apply };
        subscribers.tables.for_each_match(how.topic, |table| write(table, &batch, how.delete_key, errors));
        if let Some(stream) = stream {
            let write = if how.merges { MutableStream::merge } else { MutableStream::apply };
            write(stream, &batch, how.delete_key, errors);
            return subscribers.send_changes(stream, how.time, how.backpressure, pending);
        }
        let item = Item::Rows(Arc::new(batch));
        subscribers
            .fan_outs
            .for_each_match(how.topic, |fan_out| fan_out.send_from(how.sender, &item, how.backpressure, pending));
    }
}

/// Only the rows, still grouped as their query gave them, so that a watcher can show a sorted window as one.
fn whole_results(batch: &Batch) -> Batch {
    let mut rows = Batch::with_capacity(batch.len(), batch.value_count());
    rows.hops = batch.hops;
    batch.entries().filter(|entry| matches!(entry, Entry::Row { .. })).for_each(|entry| rows.push_entry(entry));
    rows
}
