//! What a host knows of each node: the names, aliases and types from its births, and how far its messages have got.
//!
//! Invariant: a birth replaces all that the last one of its node or device declared.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::sparkplug::MAX_NAME_BYTES;
use crate::sparkplug::payload::{DataType, Datum, Metric};

/// For all the nodes of one stream. It holds about 300,000 metrics.
const MAX_BYTES: usize = 32 << 20;
/// Roughly what an entry of a map costs, besides its text.
const ENTRY_BYTES: usize = 64;
const NODE_BYTES: usize = 512;

/// The metrics of one birth, or the members of one of its templates.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    /// An alias that a birth gives twice has no name.
    aliases: BTreeMap<u64, Option<Text>>,
    types: BTreeMap<Text, u32>,
    members: BTreeMap<Text, Declared>,
}

/// One edge node.
#[derive(Default)]
pub struct Node {
    /// By device. The node's own are under the empty name.
    declared: BTreeMap<Text, Declared>,
    bytes: usize,
    pub bd_seq: Option<u64>,
    /// `None` where messages may have been missed since the last one.
    pub next_seq: Option<u8>,
    pub is_dead: bool,
    /// Set from when something was missed until a rebirth is asked for.
    pub needs_rebirth: bool,
    last_asked: Option<Instant>,
}

/// The nodes of one stream, each under `group/node`.
#[derive(Default)]
pub struct Births {
    nodes: HashMap<Text, Node>,
    bytes: usize,
    /// The nodes that have changed or gone since they were last stored.
    unsaved: BTreeSet<Text>,
}

/// A stream has no room for a further node or birth.
#[derive(Debug, thiserror::Error)]
#[error("the stream's births take more than {} MiB; divide its nodes among several streams", MAX_BYTES >> 20)]
pub struct Full;

impl Declared {
    pub fn of(metrics: &[Metric]) -> Self {
        let mut declared = Self::default();
        for metric in metrics.iter().filter(|metric| (1..=MAX_NAME_BYTES).contains(&metric.name().len())) {
            let name = Text::from(metric.name());
            if let Some(alias) = metric.alias {
                let known = declared.aliases.entry(alias).or_insert_with(|| Some(name.clone()));
                known.take_if(|known| *known != name);
            }
            if let Some(Datum::Template(template)) = &metric.value {
                declared.members.insert(name.clone(), Self::of(&template.metrics));
            }
            declared.types.insert(name, metric.datatype());
        }
        declared
    }

    pub fn name_of(&self, alias: u64) -> Option<&Text> {
        self.aliases.get(&alias)?.as_ref()
    }

    pub fn type_of(&self, name: &str) -> Option<DataType> {
        self.types.get(name).copied().map(DataType::of)
    }

    pub fn members_of(&self, name: &str) -> Option<&Self> {
        self.members.get(name)
    }

    fn bytes(&self) -> usize {
        let own: usize = self.types.keys().map(|name| ENTRY_BYTES + name.len()).sum();
        let aliases: usize =
            self.aliases.values().map(|name| ENTRY_BYTES / 2 + name.as_ref().map_or(0, Text::len)).sum();
        NODE_BYTES + own + aliases + self.members.values().map(Self::bytes).sum::<usize>()
    }
}

impl Node {
    pub fn declared(&self, device: Option<&str>) -> Option<&Declared> {
        self.declared.get(device.unwrap_or_default())
    }

    /// Whether to ask for a rebirth now, which then counts as done.
    pub fn take_rebirth(&mut self, interval: Duration, now: Instant) -> bool {
        let is_due = self.needs_rebirth && self.last_asked.is_none_or(|then| now - then >= interval);
        if is_due {
            self.needs_rebirth = false;
            self.last_asked = Some(now);
        }
        is_due
    }
}

impl Births {
    /// Adds the node if it is new.
    pub fn node(&mut self, key: &str) -> Result<&mut Node, Full> {
        if !self.nodes.contains_key(key) {
            let bytes = NODE_BYTES + key.len();
            self.make_room(bytes, key)?;
            self.bytes += bytes;
            self.nodes.insert(key.into(), Node { bytes, ..Node::default() });
        }
        self.nodes.get_mut(key).ok_or(Full)
    }

    /// The birth of a node itself also ends those of its devices. Without room, the former birth is still forgotten.
    pub fn declare(&mut self, key: &str, device: Option<&str>, declared: Declared) -> Result<(), Full> {
        let node = self.node(key)?;
        let freed = match device {
            Some(device) => node.declared.remove(device).map_or(0, |former| device.len() + former.bytes()),
            None => std::mem::take(&mut node.declared).iter().map(|(device, it)| device.len() + it.bytes()).sum(),
        };
        node.bytes -= freed;
        self.bytes -= freed;
        self.unsaved.insert(key.into());

        let device = device.unwrap_or_default();
        let bytes = device.len() + declared.bytes();
        self.make_room(bytes, key)?;
        self.bytes += bytes;
        let node = self.node(key)?;
        node.bytes += bytes;
        node.declared.insert(device.into(), declared);
        Ok(())
    }

    /// Forgets the nodes that are dead or were never born, but for `spared`, if `bytes` do not fit otherwise.
    fn make_room(&mut self, bytes: usize, spared: &str) -> Result<(), Full> {
        if self.bytes + bytes > MAX_BYTES {
            for (key, node) in
                self.nodes.extract_if(|key, it| key.as_str() != spared && (it.is_dead || it.declared.is_empty()))
            {
                self.bytes -= node.bytes;
                if !node.declared.is_empty() {
                    self.unsaved.insert(key);
                }
            }
        }
        if self.bytes + bytes > MAX_BYTES { Err(Full) } else { Ok(()) }
    }

    /// After a time without a connection, any node may have been born again.
    pub fn lose_track(&mut self) {
        for node in self.nodes.values_mut() {
            node.next_seq = None;
            node.bd_seq = None;
        }
    }

    /// The record of each node that has changed since the last call, or `None` for one that has gone.
    pub fn take_unsaved(&mut self) -> Vec<(Text, Option<Vec<u8>>)> {
        let record_of = |key: &Text| serde_json::to_vec(&self.nodes.get(key)?.declared).ok();
        std::mem::take(&mut self.unsaved).into_iter().map(|key| (key.clone(), record_of(&key))).collect()
    }

    /// Takes back records that could not be stored, so that they are given again.
    pub fn keep_unsaved(&mut self, keys: impl IntoIterator<Item = Text>) {
        self.unsaved.extend(keys);
    }

    /// A record that cannot be read is passed over, since its node can be asked for a rebirth.
    pub fn from_records<'a>(records: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let read = |(key, record): (&str, &[u8])| Some((Text::from(key), serde_json::from_slice(record).ok()?));
        Self::restored(records.into_iter().filter_map(read))
    }

    pub fn to_offset(&self) -> Vec<u8> {
        let nodes = self.nodes.iter().map(|(key, node)| (key, &node.declared)).collect_map();
        serde_json::to_vec(&nodes).unwrap_or_default()
    }

    pub fn from_offset(offset: &[u8]) -> Self {
        Self::restored(serde_json::from_slice::<BTreeMap<_, _>>(offset).unwrap_or_default())
    }

    fn restored(nodes: impl IntoIterator<Item = (Text, BTreeMap<Text, Declared>)>) -> Self {
        let mut births = Self::default();
        for (key, declared) in nodes {
            let of_births: usize = declared.iter().map(|(device, it)| device.len() + it.bytes()).sum();
            let bytes = NODE_BYTES + key.len() + of_births;
            births.bytes += bytes;
            // It is the first to make room, until it is heard from.
            births.nodes.insert(key, Node { declared, bytes, is_dead: true, ..Node::default() });
        }
        births
    }
}
