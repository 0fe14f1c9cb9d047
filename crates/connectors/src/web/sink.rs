//! The websocket sink: to one server, or to all the clients of a path.
//!
//! Invariant: where messages are kept for a receiver, they are settled only once one has read them.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Format;
use brooklet_core::data::{EncodedMessages, RowError};
use brooklet_core::settings::Props;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio_tungstenite::tungstenite::Message;

use super::socket::{Peer, SendOutcome};
use super::{Address, Membership, Web};
use brooklet_connector::{BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

/// What is sent in one go, and so the most that a broken connection makes a receiver get twice.
const RUN_BYTES: usize = 64 << 10;
/// How long one client may hold up the others.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct SocketSink {
    web: Arc<Web>,
    address: Address,
    manner: SendOptions,
}

#[derive(Clone, Copy)]
struct SendOptions {
    is_server: bool,
    /// Otherwise it is a live feed, and a message that finds no client is gone.
    keeps_messages: bool,
    is_binary: bool,
}

struct OpenSink {
    membership: Membership,
    manner: SendOptions,
    /// The size of the largest message that a receiver has read. A larger one goes alone, so that a refusal names it.
    largest_taken: usize,
    /// How many more messages go alone, because one of them made a receiver refuse their run.
    suspects: usize,
}

impl SocketSink {
    pub fn new(web: Arc<Web>, address: Address, is_cached: bool, props: &Props) -> Self {
        let compression = props.peek("compression").and_then(|it| it.as_str());
        let is_compressed = compression.is_some_and(|it| !it.eq_ignore_ascii_case("none"));
        let is_binary = is_compressed || Format::of_sink(props).is_some_and(|format| !format.is_text());
        let is_server = matches!(address, Address::Served { .. });
        Self { web, address, manner: SendOptions { is_server, keeps_messages: is_cached || !is_server, is_binary } }
    }
}

impl Sink for SocketSink {
    fn is_local(&self) -> bool {
        false
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        let membership = self.web.join(&self.address, connectivity, None);
        if self.manner.keeps_messages {
            membership.hub.proof_wanted.cancel();
        }
        Box::new(OpenSink { membership, manner: self.manner, largest_taken: 0, suspects: 0 })
    }
}

impl SendOptions {
    fn message(self, payload: &[u8]) -> Message {
        match str::from_utf8(payload) {
            Ok(text) if !self.is_binary => Message::text(text),
            _ => Message::Binary(Bytes::copy_from_slice(payload)),
        }
    }

    async fn send(self, peer: &Peer, messages: Arc<[Message]>) -> SendOutcome {
        let sending = peer.send(messages, self.keeps_messages);
        if !self.is_server {
            return sending.await;
        }
        let outcome = tokio::time::timeout(CLIENT_TIMEOUT, sending).await;
        outcome.inspect_err(|_| peer.disconnect()).unwrap_or(SendOutcome::Broken)
    }
}

impl OpenSink {
    async fn receivers(&self) -> Vec<Peer> {
        let Self { membership: Membership { hub, connectivity, .. }, manner, .. } = self;
        let mut peers = hub.peers.subscribe();
        if manner.keeps_messages {
            hub.tried().await;
            if manner.is_server && peers.borrow().is_empty() && hub.reach() == Some(Ok(())) {
                connectivity.down("no client is connected, so messages wait for one");
            }
            _ = peers.wait_for(|peers| !peers.is_empty()).await;
            connectivity.up();
        }
        peers.borrow().clone()
    }

    /// The messages from `start` on that are sent in one go.
    fn next_run(&self, messages: &EncodedMessages, start: usize) -> Arc<[Message]> {
        let mut bytes = 0;
        let mut run = Vec::new();
        for payload in (start..messages.len()).map(|index| messages.get(index).payload) {
            let goes_alone = self.suspects > 0 || payload.len() > self.largest_taken;
            if goes_alone && !run.is_empty() {
                break;
            }
            run.push(self.manner.message(payload));
            bytes += payload.len();
            if goes_alone || bytes >= RUN_BYTES {
                break;
            }
        }
        run.into()
    }

    /// The best that any receiver did with the run.
    async fn send(&self, peers: &[Peer], run: &Arc<[Message]>) -> SendOutcome {
        let outcomes = join_all(peers.iter().map(|peer| self.manner.send(peer, run.clone()))).await;
        if !self.manner.keeps_messages || outcomes.contains(&SendOutcome::Taken) {
            return SendOutcome::Taken;
        }
        let refusal = outcomes.first().copied().filter(|_| !outcomes.contains(&SendOutcome::Broken));
        refusal.unwrap_or(SendOutcome::Broken)
    }
}

impl Transport for OpenSink {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            while progress.settled < messages.len() {
                let peers = self.receivers().await;
                let run = self.next_run(messages, progress.settled);
                match self.send(&peers, &run).await {
                    SendOutcome::Taken => {
                        self.largest_taken = run.iter().map(Message::len).fold(self.largest_taken, usize::max);
                        self.suspects = self.suspects.saturating_sub(1);
                        progress.settled += run.len();
                    }
                    SendOutcome::Refused(_) if run.len() > 1 => self.suspects = run.len(),
                    SendOutcome::Refused(why) => {
                        self.suspects = 0;
                        let bytes = messages.get(progress.settled).payload.len();
                        progress.reject(RowError::new(format_args!("the receiver refuses {bytes} bytes: {why}")));
                    }
                    SendOutcome::Broken => {
                        return Err(DeliveryError::failed("the connection broke before the messages were read"));
                    }
                }
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}
