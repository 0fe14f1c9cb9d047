//! Messages of a persistent session that come while their stream is not open.
//!
//! Streams open one by one at start-up and close one by one at shutdown, so for a short *grace*
//! after either, such a message is not acknowledged and the broker keeps it. It cannot stay so:
//! the broker sends only so many without an acknowledgement, and the open streams would starve.
//! After the grace it is acknowledged and kept here, up to a bound.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::pending_acks::PendingAcks;
use super::wire::Publish;
use crate::mqtt::filter::Filter;

const GRACE: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unacknowledged,
    Acknowledged,
    /// One stream has had it, and another that is about to open may want it too.
    Read,
}

#[derive(Default)]
pub struct Unclaimed {
    messages: VecDeque<(Publish, Standing)>,
    bytes: usize,
    pub grace_ends: Option<Instant>,
    /// In the first grace, while no stream has closed. So none that opens can have had a message before.
    is_starting: bool,
}

impl Unclaimed {
    pub fn start(&mut self, now: Instant) {
        self.grace_ends = Some(now + GRACE);
        self.is_starting = true;
    }

    pub fn first_stream_opened(&mut self, now: Instant) {
        self.grace_ends = self.grace_ends.map(|_| now + GRACE);
    }

    pub fn stream_closed(&mut self, now: Instant) {
        self.stop_starting();
        self.grace_ends = Some(now + GRACE);
    }

    pub fn end_grace(&mut self, pending_acks: &mut PendingAcks) {
        self.stop_starting();
        self.grace_ends = None;
        for (publish, standing) in self.messages.iter_mut().filter(|(_, it)| *it == Standing::Unacknowledged) {
            pending_acks.owe(publish);
            *standing = Standing::Acknowledged;
        }
    }

    fn stop_starting(&mut self) {
        if std::mem::take(&mut self.is_starting) {
            self.retain(|standing| standing != Standing::Read);
        }
    }

    /// Takes over the duty to acknowledge `publish`. Returns whether the bound cost any messages.
    pub fn keep(&mut self, mut publish: Publish, was_read: bool, pending_acks: &mut PendingAcks) -> bool {
        let standing = match (was_read, self.grace_ends) {
            (true, _) => Standing::Read,
            (false, Some(_)) => Standing::Unacknowledged,
            (false, None) => Standing::Acknowledged,
        };
        if standing != Standing::Unacknowledged {
            pending_acks.owe(&publish);
        }
        if was_read && !self.is_starting {
            return false;
        }
        // A copy, or it would hold on to the whole buffer that it was read into.
        publish.payload = publish.payload.map(|payload| Bytes::copy_from_slice(&payload));
        self.bytes += publish.bytes();
        self.messages.push_back((publish, standing));

        if self.bytes > MAX_BYTES {
            self.stop_starting();
        }
        let overflows = self.bytes > MAX_BYTES;
        while overflows
            && self.bytes > MAX_BYTES / 2
            && let Some((oldest, standing)) = self.messages.pop_front()
        {
            self.bytes -= oldest.bytes();
            if standing == Standing::Unacknowledged {
                pending_acks.owe(&oldest);
            }
        }
        overflows
    }

    /// The messages for a stream that has just opened.
    pub fn claim(&mut self, filters: &[Filter], pending_acks: &mut PendingAcks) -> Vec<Publish> {
        let mut claimed = Vec::new();
        for (publish, standing) in &mut self.messages {
            if filters.iter().any(|filter| filter.topics.matches(&publish.topic)) {
                if *standing == Standing::Unacknowledged {
                    pending_acks.owe(publish);
                }
                *standing = Standing::Read;
                claimed.push(publish.clone());
            }
        }
        if !self.is_starting {
            self.retain(|standing| standing != Standing::Read);
        }
        claimed
    }

    /// After a reconnect the broker sends the unacknowledged again, if it has kept the session.
    /// `forget` hears of each of those.
    pub fn reconnected(&mut self, has_session: bool, mut forget: impl FnMut(&Publish)) {
        for (publish, standing) in self.messages.iter_mut().filter(|(_, it)| *it == Standing::Unacknowledged) {
            if has_session { forget(publish) } else { *standing = Standing::Acknowledged }
        }
        self.retain(|standing| standing != Standing::Unacknowledged);
    }

    /// How many would be lost with this.
    pub fn acknowledged(&self) -> usize {
        self.messages.iter().filter(|(_, standing)| *standing == Standing::Acknowledged).count()
    }

    fn retain(&mut self, keeps: impl Fn(Standing) -> bool) {
        self.messages.retain(|(_, standing)| keeps(*standing));
        self.bytes = self.messages.iter().map(|(publish, _)| publish.bytes()).sum();
    }
}
