//! A stream as its connection sees it: what it wants, and what it is about to be handed.

use std::mem::take;
use std::sync::Arc;

use brooklet_core::data::RowError;
use tokio::sync::mpsc::UnboundedSender;

use super::pending_acks::Ticket;
use super::recent::Recent;
use super::wire::Publish;
use crate::mqtt::filter::Filter;
use brooklet_connector::{Connectivity, Outlet};

/// What a stream's task is to do.
#[derive(Default)]
pub struct Delivery {
    /// Late readers, or none for the stream's own outlet.
    pub late_subscribers: Vec<Arc<dyn Outlet>>,
    pub messages: Vec<Publish>,
    pub fault: Option<RowError>,
    pub catches_up: bool,
    pub ticket: Option<Arc<Ticket>>,
}

impl Delivery {
    /// Its messages could not be stored, so the broker must send them again.
    pub fn disown(&self) {
        self.ticket.iter().for_each(|ticket| ticket.poison());
    }
}

pub struct Stream {
    pub filters: Vec<Filter>,
    pub qos: u8,
    pub connectivity: Arc<Connectivity>,
    inbox: UnboundedSender<Delivery>,
    /// Who gets the retained messages of the next round, and of the latest.
    pub next: Audience,
    pub current: Audience,
    /// It had the retained messages of these in an earlier run, and its session has kept what came since.
    pub resumed: Vec<Filter>,
    pub recent: Recent,
    pub live: Vec<Publish>,
    pub for_late_subscribers: Vec<Publish>,
    /// The number of the last message that it was given, so that two of its filters count as one.
    pub last_message: u64,
    pub shed: u64,
}

#[derive(Default)]
pub struct Audience {
    pub is_everyone: bool,
    pub late_subscribers: Vec<Arc<dyn Outlet>>,
}

impl Audience {
    pub fn is_anyone(&self) -> bool {
        self.is_everyone || !self.late_subscribers.is_empty()
    }
}

impl Stream {
    pub fn new(
        filters: Vec<Filter>,
        qos: u8,
        connectivity: Arc<Connectivity>,
        inbox: UnboundedSender<Delivery>,
    ) -> Self {
        let next = Audience { is_everyone: true, late_subscribers: Vec::new() };
        let current = Audience::default();
        Self {
            filters,
            qos,
            connectivity,
            inbox,
            next,
            current,
            resumed: Vec::new(),
            recent: Recent::default(),
            live: Vec::new(),
            for_late_subscribers: Vec::new(),
            last_message: 0,
            shed: 0,
        }
    }

    /// Whether a message is for the stream's own outlet. A retained one may be only for late readers.
    pub fn is_news(&mut self, publish: &Publish) -> bool {
        // A stream that has just joined is yet to have its own round, in which this will be news.
        if publish.retain && self.next.is_everyone && !self.current.is_everyone {
            return false;
        }
        let has_had_it = self.recent.note(publish);
        let is_resumed = || self.resumed.iter().any(|filter| filter.topics.matches(&publish.topic));
        !publish.retain || self.current.is_everyone && !has_had_it && !is_resumed()
    }

    pub fn report_down(&self, reason: &str) {
        self.connectivity.down(reason);
        self.catch_up(&self.next);
    }

    pub fn catch_up(&self, audience: &Audience) {
        if audience.is_everyone {
            self.send(Delivery { catches_up: true, ..Delivery::default() });
        }
        if !audience.late_subscribers.is_empty() {
            self.send(Delivery {
                late_subscribers: audience.late_subscribers.clone(),
                catches_up: true,
                ..Delivery::default()
            });
        }
    }

    pub fn send(&self, delivery: Delivery) {
        self.inbox.send(delivery).ok();
    }

    pub fn report_shed(&mut self) {
        if self.shed > 0 {
            let fault = RowError::new(format!(
                "{} messages at QoS 0 were dropped: the stream was far behind, and its connection had to read on; \
                 give the stream and the sinks a `clientid` each, or none",
                take(&mut self.shed)
            ));
            self.send(Delivery { fault: Some(fault), ..Delivery::default() });
        }
    }
}
