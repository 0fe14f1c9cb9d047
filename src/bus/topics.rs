//! Memory topics: rows pass from rule to rule, and into keyed tables, with no encoding.
//!
//! Invariant: a publish updates the topic's tables before any stream sees the rows, so a later rule
//! sees that write or a newer one.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{Debts, Feed, Item, Patience};
use crate::data::{Batch, Meta, RowError, Timestamp};
use crate::table::KeyedTable;
use crate::topic::{TopicFilter, TopicTree};

#[derive(Default)]
pub struct Topics(RwLock<Subscribers>);

#[derive(Default)]
struct Subscribers {
    tables: TopicTree<Arc<KeyedTable>>,
    /// Each table, once for every definition that shares it.
    holds: Vec<Arc<KeyedTable>>,
    feeds: TopicTree<Arc<Feed>>,
}

/// How some rows are published.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub topic: &'a str,
    pub time: Timestamp,
    /// The column that names the row to delete, for a table whose own key the row lacks.
    pub delete_key: Option<&'a str>,
    pub patience: Patience,
}

impl Topics {
    /// A table that is added twice gets each row once, until it has been removed twice.
    pub fn add_table(&self, filter: &TopicFilter, table: &Arc<KeyedTable>) {
        let Subscribers { tables, holds, .. } = &mut *self.0.write();
        if !holds.iter().any(|held| Arc::ptr_eq(held, table)) {
            tables.insert(filter, table.clone());
        }
        holds.push(table.clone());
    }

    pub fn remove_table(&self, filter: &TopicFilter, table: &Arc<KeyedTable>) {
        let Subscribers { tables, holds, .. } = &mut *self.0.write();
        let is_it = |known: &Arc<KeyedTable>| Arc::ptr_eq(known, table);
        holds.iter().position(is_it).map(|at| holds.swap_remove(at));
        if !holds.iter().any(is_it) {
            tables.remove(filter, is_it);
        }
    }

    pub fn add_feed(&self, filter: &TopicFilter, feed: &Arc<Feed>) {
        self.0.write().feeds.insert(filter, feed.clone());
    }

    pub fn remove_feed(&self, filter: &TopicFilter, feed: &Arc<Feed>) {
        self.0.write().feeds.remove(filter, |known| Arc::ptr_eq(known, feed));
    }

    /// `errors` gets the rows that a table refuses.
    pub fn publish(&self, how: Publication<'_>, mut batch: Batch, debts: &mut Debts, errors: &mut Vec<RowError>) {
        if batch.row_count() == 0 {
            return;
        }
        batch.restamp(how.time, Arc::new(Meta::Memory { topic: how.topic.into() }));
        let subscribers = self.0.read();
        subscribers.tables.for_each_match(how.topic, |table| table.apply(&batch, how.delete_key, errors));
        let item = Item::Rows(Arc::new(batch));
        subscribers.feeds.for_each_match(how.topic, |feed| feed.send(&item, how.patience, debts));
    }
}
