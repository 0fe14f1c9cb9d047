//! A program's reader of memory topics.
//!
//! Invariant: it is an inbox on the bus like a rule's, so it is bounded and ordered as a rule's input is.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};

use brooklet_core::data::{EventRef, Meta};
use brooklet_core::topic::TopicFilter;
use brooklet_engine::bus::{FanOut, FullPolicy, Inbox, Item, Reader, Topics};
use tokio_util::sync::CancellationToken;

use super::Row;
use super::rows::to_row;

const CAPACITY: usize = 1024;

/// The rows that are published on some memory topics, from [`Engine::subscribe`](crate::Engine::subscribe).
///
/// It holds about 1,024 rows. When it is full, the rules and calls that publish to it wait, so keep
/// reading it, on another task than the one that publishes, or drop it.
pub struct Subscription {
    /// Weak, because a topic's tables would keep the data folder locked.
    topics: Weak<Topics>,
    filter: TopicFilter,
    fan_out: Arc<FanOut>,
    inbox: Arc<Inbox>,
    taken: VecDeque<(String, Row)>,
    closed: CancellationToken,
}

impl Subscription {
    pub(super) fn new(topics: &Arc<Topics>, filter: TopicFilter, closed: CancellationToken) -> Self {
        let inbox = Inbox::new(&format!("a subscriber to {}", filter.as_str()), [filter.as_str().into()], CAPACITY);
        let fan_out = Arc::new(FanOut::default());
        fan_out.attach(Reader { inbox: inbox.clone(), input: 0, policy: FullPolicy::Block, equality: None }, None);
        topics.add_fan_out(&filter, &fan_out);
        Self { topics: Arc::downgrade(topics), filter, fan_out, inbox, taken: VecDeque::new(), closed }
    }

    pub(super) fn inbox(&self) -> Weak<Inbox> {
        Arc::downgrade(&self.inbox)
    }

    /// The next row, or `None` once the engine has shut down and every row has been read. Cancel-safe.
    pub async fn recv(&mut self) -> Option<Row> {
        self.recv_with_topic().await.map(|(_, row)| row)
    }

    /// As [`recv`](Self::recv), with the topic that the row was published on.
    pub async fn recv_with_topic(&mut self) -> Option<(String, Row)> {
        while self.taken.is_empty() {
            self.closed.run_until_cancelled(self.inbox.ready()).await;
            let mut deliveries = VecDeque::new();
            self.inbox.take(&mut deliveries);
            if deliveries.is_empty() {
                return None;
            }
            for delivery in deliveries {
                if let Item::Rows(batch) = delivery.item {
                    self.taken.extend(batch.events().map(|event| (topic_of(event), to_row(event.row))));
                }
            }
        }
        self.taken.pop_front()
    }

    /// How many rows found the subscription full and were dropped. Only a rule that may be on a cycle
    /// of rules drops any, because it must not wait.
    pub fn dropped(&self) -> u64 {
        self.inbox.dropped()
    }
}

fn topic_of(event: EventRef<'_>) -> String {
    match event.envelope.meta.map(|meta| &**meta) {
        Some(Meta::Memory { topic }) => topic.to_string(),
        _ => String::new(),
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.topics.upgrade().inspect(|topics| topics.remove_fan_out(&self.filter, &self.fan_out));
        self.inbox.release_senders();
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Subscription").field(&self.filter.as_str()).finish()
    }
}
