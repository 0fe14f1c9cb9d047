//! One open WebSocket, whichever side made it.
//!
//! The protocol has no acknowledgements, so a ping follows the messages that need one: its pong shows
//! that the other side has read all that came before.

use std::sync::Arc;
use std::sync::atomic::Ordering;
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

use super::hub::Hub;
use super::{Address, CLOSE_TIMEOUT};

/// After this long in silence the other side is pinged, and after as long again it is given up.
const SILENCE: Duration = Duration::from_secs(20);
/// A side that has never answered a ping, and lets this pass after a run of messages, is taken to answer none.
const FIRST_PONG: Duration = Duration::from_secs(5);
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
    done: oneshot::Sender<SendOutcome>,
}

/// What became of a run of messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendOutcome {
    /// It was written and, where proof was asked for, read.
    Taken,
    /// The other side closed the connection over one of its messages, for this reason.
    Refused(&'static str),
    Broken,
}

/// Why a connection is over.
struct Ending {
    /// What to tell the other side.
    code: CloseCode,
    reason: String,
    /// What that means for the run that was on its way.
    outcome: SendOutcome,
}

impl Ending {
    fn new(code: CloseCode, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), outcome: SendOutcome::Broken }
    }

    fn by_other_side(code: Option<CloseCode>) -> Self {
        let outcome = match code {
            Some(CloseCode::Size) => SendOutcome::Refused("it is too large (close code 1009)"),
            Some(CloseCode::Invalid) => SendOutcome::Refused("its data is not valid (close code 1007)"),
            _ => SendOutcome::Broken,
        };
        Self { outcome, ..Self::new(CloseCode::Normal, "the other side has closed the connection") }
    }
}

impl Peer {
    pub async fn send(&self, messages: Arc<[Message]>, needs_proof: bool) -> SendOutcome {
        let (done, outcome) = oneshot::channel();
        _ = self.batches.send(InFlightBatch { messages, needs_proof, done }).await;
        outcome.await.unwrap_or(SendOutcome::Broken)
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

impl Signals {
    fn answers_pings(&self, hub: &Hub) -> bool {
        *self.answered.borrow() > 0 || hub.answers_pings.load(Ordering::Relaxed)
    }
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
        let mut in_flight = None;
        // Reading goes on after a write has failed, since messages may have come before the connection broke.
        let writing = async {
            let failure = write(&mut writer, &mut self.batches, &mut in_flight, &self.hub, &signals).await.err();
            self.batches.close();
            sleep(CLOSE_TIMEOUT).await;
            failure.map_or_else(String::new, |error| error.to_string())
        };
        let Ending { code, reason, outcome } = tokio::select! {
            biased;
            reason = writing => Ending::new(CloseCode::Error, reason),
            ending = read(&mut reader, &self.hub, &signals) => ending,
            () = self.peer.dropped.cancelled() => Ending::new(CloseCode::Again, "the other side reads too slowly"),
            () = self.hub.closed.cancelled() => Ending::new(CloseCode::Away, "the rules have stopped"),
        };
        drop(self);
        if let Some(done) = in_flight {
            _ = done.send(outcome);
        }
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
) -> Ending {
    let mut was_pinged = false;
    loop {
        let Ok(next) = timeout(SILENCE, reader.next()).await else {
            // A device that only ever sends answers no pings. If it is gone, writing them will fail.
            if std::mem::replace(&mut was_pinged, true) && signals.answers_pings(hub) {
                return Ending::new(CloseCode::Away, "the other side has stopped answering");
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
                    // A path's clients may each be another program.
                    hub.answers_pings.store(matches!(hub.address, Address::Dialed(_)), Ordering::Relaxed);
                    // The writing half must hear of it before a close that follows ends them both.
                    tokio::task::yield_now().await;
                }
            }
            Some(Ok(Message::Ping(_) | Message::Frame(_))) => {}
            Some(Ok(Message::Close(frame))) => return Ending::by_other_side(frame.map(|frame| frame.code)),
            None => return Ending::by_other_side(None),
            Some(Err(error)) => {
                let (code, reason) = match error {
                    Error::Capacity(CapacityError::MessageTooLong { max_size, .. }) => {
                        (CloseCode::Size, too_large(max_size))
                    }
                    Error::Utf8(_) => (CloseCode::Invalid, "a text message is not UTF-8; send it as binary".to_owned()),
                    other => return Ending::new(CloseCode::Protocol, other),
                };
                hub.pass_on(Err(RowError::new(&reason))).await;
                return Ending::new(code, reason);
            }
        }
    }
}

/// `in_flight` holds the sender of the run that is on its way, for the session to answer if the connection ends.
async fn write(
    writer: &mut (impl Sink<Message, Error = Error> + Unpin),
    batches: &mut mpsc::Receiver<InFlightBatch>,
    in_flight: &mut Option<oneshot::Sender<SendOutcome>>,
    hub: &Hub,
    signals: &Signals,
) -> Result<(), Error> {
    let mut answered = signals.answered.subscribe();
    let mut pings = 0;
    let ping = |pings: &mut u64| {
        *pings += 1;
        Message::Ping(pings.to_be_bytes().to_vec().into())
    };
    let mut has_let_ping_pass = false;
    loop {
        let batch = tokio::select! {
            biased;
            // Asked at once, so that a link which stalls later is not taken for a side that answers no pings.
            () = hub.proof_wanted.cancelled(), if pings == 0 => {
                writer.send(ping(&mut pings)).await?;
                continue;
            }
            () = signals.is_silent.notified() => {
                writer.send(ping(&mut pings)).await?;
                continue;
            }
            batch = batches.recv() => batch,
        };
        let Some(InFlightBatch { messages, needs_proof, done }) = batch else { return Ok(()) };
        *in_flight = Some(done);
        for message in messages.iter() {
            writer.feed(message.clone()).await?;
        }
        if needs_proof && (signals.answers_pings(hub) || !has_let_ping_pass) {
            writer.send(ping(&mut pings)).await?;
            if !signals.answers_pings(hub) {
                has_let_ping_pass = timeout(FIRST_PONG, answered.wait_for(|&number| number > 0)).await.is_err();
            }
            if signals.answers_pings(hub) {
                _ = answered.wait_for(|&number| number >= pings).await;
            }
        } else {
            writer.flush().await?;
        }
        if let Some(done) = in_flight.take() {
            _ = done.send(SendOutcome::Taken);
        }
    }
}
