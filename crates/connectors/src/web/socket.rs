//! One open WebSocket, whichever side made it.
//!
//! The protocol has no acknowledgements, so a ping follows the messages that need one: its pong shows
//! that the other side has read all that came before.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::RowError;
use brooklet_core::settings::Limits;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::CapacityError;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::sync::CancellationToken;

use super::CLOSE_TIMEOUT;
use super::hub::Hub;

/// After this long in silence the other side is pinged, and after as long again it is given up.
const SILENCE: Duration = Duration::from_secs(20);
/// A side that does not answer its first ping within this is taken for one that answers none.
const FIRST_PONG: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 16 << 10;

pub fn config(limits: &Limits) -> WebSocketConfig {
    let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).write_buffer_size(BUFFER_BYTES);
    config.max_message_size(Some(limits.payload_bytes)).max_frame_size(Some(limits.payload_bytes))
}

pub fn too_large(limit: usize) -> String {
    format!("a message is over the limit of {limit} bytes; send less at once, or raise limits.payload_bytes")
}

/// The sinks' end of a session.
#[derive(Clone)]
pub struct Peer {
    batches: mpsc::Sender<InFlightBatch>,
    dropped: CancellationToken,
}

struct InFlightBatch {
    messages: Arc<[Message]>,
    needs_proof: bool,
    done: oneshot::Sender<()>,
}

impl Peer {
    /// Whether the messages were written or, with `needs_proof`, read by the other side.
    pub async fn send(&self, messages: Arc<[Message]>, needs_proof: bool) -> bool {
        let (done, outcome) = oneshot::channel();
        self.batches.send(InFlightBatch { messages, needs_proof, done }).await.is_ok() && outcome.await.is_ok()
    }

    pub fn disconnect(&self) {
        self.dropped.cancel();
    }
}

/// It is among its hub's peers until it is dropped.
pub struct Session {
    hub: Arc<Hub>,
    peer: Peer,
    batches: mpsc::Receiver<InFlightBatch>,
}

/// What the reading half tells the writing half.
#[derive(Default)]
struct Signals {
    /// The number of the latest ping that was answered.
    answered: watch::Sender<u64>,
    is_silent: Notify,
}

impl Session {
    pub fn new(hub: Arc<Hub>) -> Self {
        let (sender, batches) = mpsc::channel(1);
        let peer = Peer { batches: sender, dropped: CancellationToken::new() };
        hub.peers.send_modify(|peers| peers.push(peer.clone()));
        Self { hub, peer, batches }
    }

    /// Returns why it ended.
    pub async fn run<S: AsyncRead + AsyncWrite + Unpin>(mut self, socket: WebSocketStream<S>) -> String {
        let (mut writer, mut reader) = socket.split();
        let signals = Signals::default();
        // Reading goes on after a write has failed, since messages may have come before the connection broke.
        let writing = async {
            let failure = write(&mut writer, &mut self.batches, &signals).await.err();
            self.batches.close();
            sleep(CLOSE_TIMEOUT).await;
            failure.map_or_else(String::new, |error| error.to_string())
        };
        let (code, reason) = tokio::select! {
            biased;
            reason = writing => (CloseCode::Error, reason),
            ending = read(&mut reader, &self.hub, &signals) => ending,
            () = self.peer.dropped.cancelled() => (CloseCode::Again, "the other side reads too slowly".to_owned()),
            () = self.hub.closed.cancelled() => (CloseCode::Away, "the rules have stopped".to_owned()),
        };
        drop(self);
        let closing = async {
            _ = writer.send(Message::Close(Some(CloseFrame { code, reason: Default::default() }))).await;
            // Closing with input unread would reset the connection, and could cost the other side its last messages.
            while let Some(Ok(_)) = reader.next().await {}
        };
        _ = timeout(CLOSE_TIMEOUT, closing).await;
        reason
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hub.peers.send_modify(|peers| peers.retain(|peer| !peer.batches.same_channel(&self.peer.batches)));
    }
}

/// Time spent waiting for a stream does not count as silence.
async fn read(
    reader: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    hub: &Hub,
    signals: &Signals,
) -> (CloseCode, String) {
    let mut was_pinged = false;
    loop {
        let Ok(next) = timeout(SILENCE, reader.next()).await else {
            // A device that only ever sends answers no pings. If it is gone, writing them will fail.
            if std::mem::replace(&mut was_pinged, true) && *signals.answered.borrow() > 0 {
                return (CloseCode::Away, "the other side has stopped answering".to_owned());
            }
            signals.is_silent.notify_one();
            continue;
        };
        was_pinged = false;
        match next {
            Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => hub.pass_on(Ok(message.into_data())).await,
            Some(Ok(Message::Pong(echo))) => {
                if let Ok(number) = echo[..].try_into() {
                    signals.answered.send_replace(u64::from_be_bytes(number));
                    // The writing half must hear of it before a close that follows ends them both.
                    tokio::task::yield_now().await;
                }
            }
            Some(Ok(Message::Ping(_) | Message::Frame(_))) => {}
            Some(Ok(Message::Close(_))) | None => {
                return (CloseCode::Normal, "the other side has closed the connection".to_owned());
            }
            Some(Err(error)) => {
                let (code, reason) = match error {
                    Error::Capacity(CapacityError::MessageTooLong { max_size, .. }) => {
                        (CloseCode::Size, too_large(max_size))
                    }
                    Error::Utf8(_) => (CloseCode::Invalid, "a text message is not UTF-8; send it as binary".to_owned()),
                    other => return (CloseCode::Protocol, other.to_string()),
                };
                hub.pass_on(Err(RowError::new(&reason))).await;
                return (code, reason);
            }
        }
    }
}

async fn write(
    writer: &mut (impl Sink<Message, Error = Error> + Unpin),
    batches: &mut mpsc::Receiver<InFlightBatch>,
    signals: &Signals,
) -> Result<(), Error> {
    let mut answered = signals.answered.subscribe();
    let mut pings = 0;
    let ping = |pings: &mut u64| {
        *pings += 1;
        Message::Ping(pings.to_be_bytes().to_vec().into())
    };
    loop {
        let batch = tokio::select! {
            batch = batches.recv() => batch,
            () = signals.is_silent.notified() => {
                writer.send(ping(&mut pings)).await?;
                continue;
            }
        };
        let Some(InFlightBatch { messages, needs_proof, done }) = batch else { return Ok(()) };
        if needs_proof && pings == 0 {
            writer.send(ping(&mut pings)).await?;
            _ = timeout(FIRST_PONG, answered.wait_for(|&number| number > 0)).await;
        }
        for message in messages.iter() {
            writer.feed(message.clone()).await?;
        }
        if needs_proof && *answered.borrow() > 0 {
            writer.send(ping(&mut pings)).await?;
            _ = answered.wait_for(|&number| number >= pings).await;
        } else {
            writer.flush().await?;
        }
        _ = done.send(());
    }
}
