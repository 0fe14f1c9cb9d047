//! The encoded packets that wait for one socket.
//!
//! Invariant: every chunk ends where a packet ends. So answers (acknowledgements and pings) can go
//! ahead of a backlog of messages, and a slow subscriber still hears them in time.

use std::collections::VecDeque;
use std::mem::take;

use brooklet_core::data::Text;
use bytes::Bytes;
use foldhash::HashMap;

use super::packet::encode::{self, Outgoing};
use super::packet::{Connect, Reason, Version};

/// What one write to the socket aims for.
const CHUNK_BYTES: usize = 60 << 10;
/// How many of the journal's records one connection may wait for.
const HELD_MARKS: usize = 1024;
/// A payload of this size is shared between its recipients. A smaller one is cheaper to copy.
pub const SHARED_PAYLOAD_BYTES: usize = 4 << 10;

/// Packets, the last of which may end in a shared payload.
#[derive(Debug, Default)]
pub struct Chunk {
    pub packets: Vec<u8>,
    pub payload: Bytes,
    /// How many of its messages are at QoS 0, and so exist nowhere else.
    only_copies: u64,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.packets.len() + self.payload.len()
    }
}

#[derive(Debug)]
pub struct Wire {
    pub version: Version,
    /// Whole packets, which are sent before any chunk.
    pub answers: Vec<u8>,
    /// Answers that wait, in order, until the journal is synced to a mark.
    held: VecDeque<(u64, Vec<u8>)>,
    /// The highest mark of an answer that the client is sure to be waiting for.
    pub urgent_mark: u64,
    sealed: VecDeque<Chunk>,
    sealed_bytes: usize,
    open: Chunk,
    maximum_packet_size: usize,
    /// The first topics sent keep their aliases for as long as the connection lasts.
    aliases: HashMap<Text, u16>,
    alias_limit: u16,
}

impl Wire {
    pub fn new(connect: &Connect<'_>, alias_limit: u16) -> Self {
        Self {
            version: connect.version,
            answers: Vec::new(),
            held: VecDeque::new(),
            urgent_mark: 0,
            sealed: VecDeque::new(),
            sealed_bytes: 0,
            open: Chunk::default(),
            maximum_packet_size: connect.maximum_packet_size,
            aliases: HashMap::default(),
            alias_limit: alias_limit.min(connect.topic_aliases),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.answers.len() + self.sealed_bytes + self.open.packets.len()
    }

    /// Where to put an answer that must follow all earlier ones, and the sync of `mark`, if not 0.
    #[inline]
    pub fn after(&mut self, mark: u64) -> &mut Vec<u8> {
        self.urgent_mark = self.urgent_mark.max(mark).max(self.held.back().map_or(0, |(last, _)| *last));
        self.gathered_after(mark)
    }

    /// As [`Wire::after`], for an answer that can share a later sync unless the client shows that it is waiting.
    #[inline]
    pub fn gathered_after(&mut self, mark: u64) -> &mut Vec<u8> {
        if mark > self.held.back().map_or(0, |(last, _)| *last) {
            self.held.push_back((mark, Vec::new()));
        }
        self.held.back_mut().map_or(&mut self.answers, |(_, packets)| packets)
    }

    pub fn awaited_mark(&self) -> Option<u64> {
        self.held.front().map(|(mark, _)| *mark)
    }

    pub fn release(&mut self, synced: u64) {
        while let Some((_, packets)) = self.held.pop_front_if(|(mark, _)| *mark <= synced) {
            self.answers.extend_from_slice(&packets);
        }
    }

    /// Whether so many answers wait that no more input should be taken.
    pub fn is_choked(&self, max_bytes: usize) -> bool {
        let held_bytes = || self.held.iter().map(|(_, packets)| packets.len()).sum::<usize>();
        self.held.len() > HELD_MARKS || self.answers.len() + held_bytes() > max_bytes
    }

    /// Where to put an answer that should follow the messages before it, unless they are a backlog.
    pub fn in_turn(&mut self) -> &mut Vec<u8> {
        let has_backlog = !self.sealed.is_empty() || self.open.packets.len() >= CHUNK_BYTES;
        if has_backlog { &mut self.answers } else { &mut self.open.packets }
    }

    /// Adds a PUBLISH, unless it is larger than the client takes. `shared` is its payload, if stored.
    #[inline]
    pub fn publish(&mut self, outgoing: &Outgoing<'_>, shared: Option<&Bytes>) -> bool {
        let topic = outgoing.message.topic;
        let fits = (self.alias_limit > 0 && self.aliased_head(outgoing)) || self.head(outgoing, topic, None);
        if !fits {
            return false;
        }
        self.open.only_copies += u64::from(outgoing.message.qos == 0);
        match shared.filter(|payload| payload.len() >= SHARED_PAYLOAD_BYTES) {
            Some(payload) => self.open.payload = payload.clone(),
            None => self.open.packets.extend_from_slice(outgoing.message.payload),
        }
        if self.open.packets.len() >= CHUNK_BYTES || !self.open.payload.is_empty() {
            self.open.packets.shrink_to_fit();
            self.sealed_bytes += self.open.len();
            self.sealed.push_back(take(&mut self.open));
        }
        true
    }

    #[inline]
    fn head(&mut self, outgoing: &Outgoing<'_>, topic: &str, alias: Option<u16>) -> bool {
        let start = self.open.packets.len();
        let size = encode::publish_head(&mut self.open.packets, self.version, outgoing, topic, alias);
        if size > self.maximum_packet_size {
            self.open.packets.truncate(start);
        }
        size <= self.maximum_packet_size
    }

    fn aliased_head(&mut self, outgoing: &Outgoing<'_>) -> bool {
        let topic = outgoing.message.topic;
        if let Some(&alias) = self.aliases.get(topic) {
            return self.head(outgoing, "", Some(alias));
        }
        let used = self.aliases.len() as u16;
        let assigned = used < self.alias_limit && self.head(outgoing, topic, Some(used + 1));
        if assigned {
            self.aliases.insert(topic.into(), used + 1);
        }
        assigned
    }

    /// What to write next. It is empty only if nothing waits.
    pub fn next_chunk(&mut self) -> Chunk {
        let sealed = self.sealed.pop_front().inspect(|chunk| self.sealed_bytes -= chunk.len());
        if self.sealed.is_empty() {
            self.sealed.shrink_to(4);
        }
        let mut chunk = sealed.unwrap_or_else(|| take(&mut self.open));
        if !self.answers.is_empty() {
            self.answers.extend_from_slice(&chunk.packets);
            chunk.packets = take(&mut self.answers);
        }
        chunk
    }

    /// The last bytes for the socket, and how many QoS 0 messages it will never get.
    pub fn close(mut self, reason: Option<Reason>) -> (Vec<u8>, u64) {
        if let Some(reason) = reason {
            encode::disconnect(&mut self.answers, self.version, reason, self.maximum_packet_size);
        }
        (self.answers, self.sealed.iter().chain([&self.open]).map(|chunk| chunk.only_copies).sum())
    }
}
