//! What the broker does with the bytes that a client has sent.
//!
//! Invariant: a PUBLISH is acknowledged only in [`State::take_publish`], and only after it has been
//! routed and, if it went into the journal, synced; only for a strict stream does it wait for a disk that fails. One that cannot be routed yet stays in the
//! connection's buffer, with all that follows it.

use std::sync::Arc;

use brooklet_core::arrivals;
use brooklet_core::data::{Text, Timestamp};
use brooklet_store::{AckPacing, Log};
use foldhash::HashMap;
use tokio::sync::{Notify, oneshot};

use super::Message;
use super::journal::{Change, Pressure};
use super::outbox::ConnectionHandle;
use super::packet::{
    self, Connect, Options, Packet, Publish, Reason, SendRetained, Step, Version, code, decode, encode,
};
use super::presence::{self, RESERVED_TOPIC};
use super::rights::MAY_NOT_PUBLISH;
use super::router::Id;
use super::session::{SHUTTING_DOWN, TOO_LARGE};
use super::state::{Phase, Room, State, Unrouted};
use super::wire::{Chunk, Wire};
use crate::access::Rights;
use crate::net::is_worth_logging;

/// A client that leaves this much of its answers unread is not read from until it catches up.
const UNREAD_ANSWER_BYTES: usize = 256 << 10;

const BAD_ALIAS: Reason = Reason::new(code::INVALID_ALIAS, "a topic alias is 0, or past `mqtt.topic_aliases`");
const BAD_FRAME: Reason = Reason::malformed("what it sent could not be unwrapped");
const TOO_MANY_IN_FLIGHT: Reason =
    Reason::new(code::RECEIVE_MAXIMUM_EXCEEDED, "more QoS 2 messages await their PUBREL than `mqtt.in_flight`");

/// A connection's end of its session.
#[derive(Debug)]
pub struct Peer {
    session: Id,
    version: Version,
    is_bridge: bool,
    /// `None` where the broker has no users.
    rights: Option<Box<Rights>>,
    pub keep_alive_seconds: u16,
    pub wake: Arc<Notify>,
    /// It is due another turn when this has come.
    pub awaited_sync: Option<AwaitedSync>,
    pacing: AckPacing,
    closing_bytes: oneshot::Receiver<Vec<u8>>,
    aliases: HashMap<u16, Text>,
    /// How much of a packet that is too large is still to be passed over.
    skipping: usize,
}

/// A sync of the journal that a connection waits for.
#[derive(Clone, Copy, Debug)]
pub struct AwaitedSync {
    mark: u64,
    /// Whether the client is waiting too.
    is_urgent: bool,
    /// Whether the wait goes on while the disk fails.
    is_strict: bool,
}

impl AwaitedSync {
    pub fn ask(self, log: &Log) {
        if self.is_urgent { log.hurry(self.mark) } else { log.sync_soon(self.mark) }
    }

    pub async fn wait(self, log: &Log) {
        if self.is_strict { log.reach(self.mark).await } else { log.reach_while_in_order(self.mark).await }
    }
}

impl Peer {
    pub fn new(
        session: Id,
        connect: &Connect<'_>,
        rights: Option<Box<Rights>>,
        keep_alive_seconds: u16,
        wake: Arc<Notify>,
        closing_bytes: oneshot::Receiver<Vec<u8>>,
        now: Timestamp,
    ) -> Self {
        let version = connect.version;
        let is_bridge = connect.is_bridge;
        let aliases = HashMap::default();
        Self {
            session,
            version,
            is_bridge,
            rights,
            keep_alive_seconds,
            wake,
            awaited_sync: None,
            pacing: AckPacing::new(now),
            closing_bytes,
            aliases,
            skipping: 0,
        }
    }

    /// False once the connection has been ended, after which the session may be another's.
    fn is_attached(&self) -> bool {
        self.closing_bytes.is_empty() && !self.closing_bytes.is_terminated()
    }
}

/// What a connection is to do next.
pub enum Flow {
    Read,
    /// A stream or the journal is full. The time until there is room does not count against the keep-alive.
    Hold(Room),
    /// The client must have its answers first.
    Write,
    /// Write these last bytes, and close.
    Close(Vec<u8>),
}

/// Why the rest of the input is not taken.
enum Stop {
    Full(Room),
    Fault(Reason),
    Goodbye,
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Fault(reason)
    }
}

impl State {
    /// One turn of a connection: takes the whole packets from the front of `input`, and refills
    /// `output` if that has been written.
    pub fn turn(&mut self, peer: &mut Peer, input: &mut &[u8], output: &mut Chunk) -> Flow {
        let mut room = None;
        if let Some(handle) = self.handle(peer) {
            handle.is_awake = true;
            let received_before = self.accounting.stats.received;
            let taken = self.take_packets(peer, input);
            arrivals::note((self.accounting.stats.received - received_before) as usize);
            match taken {
                Ok(()) => {}
                Err(Stop::Full(full)) => room = Some(full),
                Err(Stop::Goodbye) => self.hang_up(peer, None),
                Err(Stop::Fault(reason)) => {
                    self.accounting.stats.protocol_errors += 1;
                    self.complain(peer, self.accounting.stats.protocol_errors, "was disconnected", reason);
                    self.hang_up(peer, Some(reason));
                }
            }
        }
        let mut session = self.sessions.get_mut(&peer.session).filter(|_| peer.is_attached());
        session.iter_mut().for_each(|session| session.outbox.release(&mut self.accounting));
        if let Some(session) = session
            && let Some(handle) = &mut session.outbox.handle
        {
            if output.len() == 0 {
                *output = handle.wire.next_chunk();
            }
            handle.is_awake = output.len() > 0;
            let is_choked = handle.wire.is_choked(UNREAD_ANSWER_BYTES);
            if handle.wire.awaited_mark().is_none() {
                peer.pacing.note_answered(self.accounting.now);
            }
            let is_waiting = is_choked || peer.pacing.is_waiting() || self.phase != Phase::Running;
            peer.awaited_sync = session.outbox.awaited_mark().map(|mark| AwaitedSync {
                mark,
                is_urgent: is_waiting || session.outbox.needs_sync_now(&self.accounting.journal),
                is_strict: !self.accounting.journal.is_stored(session.outbox.strict_mark),
            });
            session.outbox.book(&mut self.accounting);
            if !(self.phase == Phase::Closing && output.len() == 0 && session.outbox.is_drained()) {
                return room.map_or(if is_choked { Flow::Write } else { Flow::Read }, Flow::Hold);
            }
            self.hang_up(peer, Some(SHUTTING_DOWN));
        }
        Flow::Close(peer.closing_bytes.try_recv().unwrap_or_default())
    }

    /// Ends the connection, unless that has been done. Its next turn closes it.
    pub fn hang_up(&mut self, peer: &Peer, reason: Option<Reason>) {
        if peer.is_attached() {
            self.disconnect(peer.session, reason);
        }
    }

    /// Ends a connection whose socket could not be read. Only bytes that TLS or WebSocket refuse are the client's fault.
    pub fn hang_up_after(&mut self, peer: &Peer, error: &std::io::Error) {
        if error.kind() != std::io::ErrorKind::InvalidData {
            return self.hang_up(peer, None);
        }
        self.accounting.stats.protocol_errors += 1;
        let outcome = format!("was disconnected ({error})");
        self.complain(peer, self.accounting.stats.protocol_errors, &outcome, BAD_FRAME);
        self.hang_up(peer, Some(BAD_FRAME));
    }

    /// Answers a ping, or one that may be waiting unread behind the messages of a client on hold.
    pub fn pong(&mut self, peer: &Peer) {
        self.answer(peer, |wire| encode::pong(wire.in_turn()));
    }

    fn handle(&mut self, peer: &Peer) -> Option<&mut ConnectionHandle> {
        self.sessions.get_mut(&peer.session).filter(|_| peer.is_attached())?.outbox.handle.as_mut()
    }

    fn answer(&mut self, peer: &Peer, write: impl FnOnce(&mut Wire)) {
        if let Some(handle) = self.handle(peer) {
            write(&mut handle.wire);
        }
    }

    fn answer_step(&mut self, peer: &Peer, step: Step, packet_id: u16, code: u8, mark: u64) {
        self.answer(peer, |wire| encode::step(wire.after(mark), peer.version, step, packet_id, code));
    }

    /// What must be synced before the client is told that its session has changed, or 0.
    fn session_mark(&self, peer: &Peer) -> u64 {
        let mark = self.sessions.get(&peer.session).map_or(0, |session| session.mark);
        if self.accounting.journal.is_stored(mark) { 0 } else { mark }
    }

    fn complain(&self, peer: &Peer, so_far: u64, outcome: &str, reason: Reason) {
        if let Some(session) = self.sessions.get(&peer.session).filter(|_| is_worth_logging(so_far)) {
            tracing::warn!(client = session.client_id.as_str(), so_far, "an MQTT client {outcome}: {}", reason.text);
        }
    }

    fn take_packets(&mut self, peer: &mut Peer, input: &mut &[u8]) -> Result<(), Stop> {
        let packet_limit = self.packet_limit();
        loop {
            let skipped = peer.skipping.min(input.len());
            peer.skipping -= skipped;
            *input = &input[skipped..];
            let Some(header) = decode::header(input)? else { return Ok(()) };
            if header.end > packet_limit {
                self.refuse_too_large(peer, header.first & !1 == packet::PUBLISH)?;
                peer.skipping = header.end;
                continue;
            }
            let Some(body) = input.get(header.body_start..header.end) else { return Ok(()) };
            match decode::packet(header.first, body, peer.version)? {
                Packet::Publish(publish) => self.take_publish(peer, &publish)?,
                Packet::Step { step, packet_id, failed } => self.take_step(peer, step, packet_id, failed)?,
                Packet::Subscribe { packet_id, filters } => self.take_subscribe(peer, packet_id, filters)?,
                Packet::Unsubscribe { packet_id, filters } => {
                    let codes: Vec<u8> = filters.iter().map(|filter| self.unsubscribe(peer.session, filter)).collect();
                    let mark = self.session_mark(peer);
                    self.answer(peer, |wire| {
                        let packets = if mark == 0 { wire.in_turn() } else { wire.after(mark) };
                        encode::unsubscribed(packets, peer.version, packet_id, &codes);
                    });
                }
                Packet::Ping => self.pong(peer),
                Packet::Disconnect { sends_will, session_expiry } => {
                    self.take_disconnect(peer, sends_will, session_expiry)?;
                    return Err(Stop::Goodbye);
                }
            }
            *input = &input[header.end..];
        }
    }

    /// An MQTT 3 client was never told the limit, so where no answer is owed it loses only that message.
    fn refuse_too_large(&mut self, peer: &Peer, is_qos_0: bool) -> Result<(), Reason> {
        self.accounting.stats.dropped.too_large += 1;
        if peer.version == Version::V5 || !is_qos_0 {
            return Err(TOO_LARGE);
        }
        self.complain(peer, self.accounting.stats.dropped.too_large, "lost a message", TOO_LARGE);
        Ok(())
    }

    /// MQTT 3 has no way to say no, and a client that got no answer would send the message for ever.
    #[cold]
    fn refuse_forbidden(&mut self, peer: &Peer, publish: &Publish<'_>, topic: &str) {
        self.accounting.stats.dropped.not_authorized += 1;
        let so_far = self.accounting.stats.dropped.not_authorized;
        if let Some(session) = self.sessions.get(&peer.session).filter(|_| is_worth_logging(so_far)) {
            let client = session.client_id.as_str();
            let user = session.user.as_str();
            let cause = if presence::is_reserved(topic) { RESERVED_TOPIC } else { MAY_NOT_PUBLISH };
            tracing::warn!(client, user, topic, so_far, "an MQTT client lost a message: {cause}");
        }
        if publish.qos > 0 {
            let step = if publish.qos == 1 { Step::Acknowledged } else { Step::Received };
            self.answer_step(peer, step, publish.packet_id, code::NOT_AUTHORIZED, 0);
        }
    }

    /// Routes a message, and then acknowledges it.
    #[inline]
    fn take_publish(&mut self, peer: &mut Peer, publish: &Publish<'_>) -> Result<(), Stop> {
        let Publish { qos, packet_id, .. } = *publish;
        if self.phase != Phase::Running {
            self.accounting.stats.dropped.stopping += 1;
            return Ok(());
        }
        if publish.payload.len() > self.payload_limit {
            return Ok(self.refuse_too_large(peer, qos == 0)?);
        }
        let is_repeat = qos == 2 && self.is_unreleased(peer, packet_id)?;
        let mut mark = if is_repeat { self.session_mark(peer) } else { 0 };
        let topic = match publish.alias {
            Some(alias) => resolve(&mut peer.aliases, alias, self.config.topic_aliases, publish.topic)?,
            None => publish.topic,
        };
        if !is_repeat {
            if presence::is_reserved(topic) || peer.rights.as_ref().is_some_and(|rights| !rights.may_publish(topic)) {
                let topic = Text::from(topic);
                self.refuse_forbidden(peer, publish, &topic);
                return Ok(());
            }
            match self.route(Message { topic, ..publish.as_message() }, Some(peer.session)) {
                Ok(false) => {}
                Ok(true) => mark = self.accounting.journal.mark(),
                Err(Unrouted::Full(room)) => return Err(Stop::Full(room)),
                Err(Unrouted::BadTopic(_)) => return Err(decode::BAD_TOPIC.into()),
            }
        }
        if qos > 0
            && mark > 0
            && !is_repeat
            && self.feeds_strict_stream()
            && let Some(session) = self.sessions.get_mut(&peer.session)
        {
            session.outbox.strict_mark = mark;
        }
        if qos == 1 {
            if mark > 0 {
                peer.pacing.note_message(self.accounting.now);
            }
            let version = peer.version;
            self.answer(peer, |wire| {
                encode::step(wire.gathered_after(mark), version, Step::Acknowledged, packet_id, code::SUCCESS);
            });
        } else if qos == 2
            && let Some(session) = self.sessions.get_mut(&peer.session)
        {
            if !is_repeat {
                session.unreleased.insert(packet_id, mark > 0);
            }
            if !is_repeat && mark > 0 {
                self.accounting.journal.note_for(session, self.accounting.now, |id| Change::Held(id, packet_id));
                session.mark = self.accounting.journal.mark();
            }
            self.answer_step(peer, Step::Received, packet_id, code::SUCCESS, mark);
        }
        Ok(())
    }

    /// Whether a QoS 2 message has been routed before. Only MQTT 5 clients are told how many may wait.
    fn is_unreleased(&self, peer: &Peer, packet_id: u16) -> Result<bool, Reason> {
        let Some(session) = self.sessions.get(&peer.session) else { return Ok(false) };
        let is_repeat = session.unreleased.contains_key(&packet_id);
        let is_full = peer.version == Version::V5 && session.unreleased.len() >= self.config.in_flight.get().into();
        if is_full && !is_repeat { Err(TOO_MANY_IN_FLIGHT) } else { Ok(is_repeat) }
    }

    fn take_step(&mut self, peer: &Peer, step: Step, packet_id: u16, failed: bool) -> Result<(), Reason> {
        let Some(session) = self.sessions.get_mut(&peer.session) else { return Ok(()) };
        if step != Step::Released {
            return session.outbox.confirm(step, packet_id, failed, &mut self.accounting);
        }
        let was_logged = session.unreleased.remove(&packet_id);
        if was_logged == Some(true) {
            self.accounting.journal.note_for(session, self.accounting.now, |id| Change::Released(id, packet_id));
            // The next message with this id may be for any stream.
            if self.accounting.journal.has_strict_stream() {
                session.outbox.strict_mark = session.outbox.strict_mark.max(session.mark);
            }
        }
        // If a crash brought the id back, the client's next message with it would pass for a repeat.
        let mark = self.session_mark(peer);
        let code = if was_logged.is_some() { code::SUCCESS } else { code::UNKNOWN_PACKET_ID };
        self.answer_step(peer, Step::Completed, packet_id, code, mark);
        Ok(())
    }

    fn take_subscribe(
        &mut self,
        peer: &Peer,
        packet_id: u16,
        filters: Vec<(&str, Options, SendRetained)>,
    ) -> Result<(), Stop> {
        if filters.iter().any(|(filter, options, _)| options.no_local && filter.starts_with("$share/")) {
            return Err(Reason::protocol("a shared subscription cannot have the no local option").into());
        }
        let is_persistent = self.sessions.get(&peer.session).is_some_and(|session| session.outbox.owner.is_some());
        let journal = &self.accounting.journal;
        if is_persistent && journal.pressure == Pressure::Everybody && !journal.is_out_of_order() {
            return Err(Stop::Full(self.wait_for_journal(Pressure::Everybody)));
        }
        let subscribe = |(filter, mut options, send_retained): (&str, Options, SendRetained)| {
            options.no_local |= peer.is_bridge;
            options.retain_as_published |= peer.is_bridge;
            self.subscribe(peer.session, peer.rights.as_deref(), filter, options, send_retained)
        };
        let codes: Vec<u8> = filters.into_iter().map(subscribe).collect();
        let mark = self.session_mark(peer);
        self.answer(peer, |wire| encode::subscribed(wire.after(mark), peer.version, packet_id, &codes));
        Ok(())
    }

    fn take_disconnect(&mut self, peer: &Peer, sends_will: bool, session_expiry: Option<u32>) -> Result<(), Reason> {
        let Some(session) = self.sessions.get_mut(&peer.session) else { return Ok(()) };
        if session.expiry_seconds == 0 && session_expiry.is_some_and(|seconds| seconds > 0) {
            return Err(Reason::protocol("DISCONNECT cannot keep a session whose expiry interval was 0"));
        }
        session.expiry_seconds = session_expiry.unwrap_or(session.expiry_seconds);
        session.will.take_if(|_| !sends_will);
        if let Some(presence) = &mut session.presence {
            presence.has_said_goodbye = true;
        }
        Ok(())
    }
}

/// The topic that an alias stands for. A topic that comes with it is what it stands for from now on.
fn resolve<'a>(aliases: &'a mut HashMap<u16, Text>, alias: u16, limit: u16, topic: &str) -> Result<&'a str, Reason> {
    if !(1..=limit).contains(&alias) {
        return Err(BAD_ALIAS);
    }
    if !topic.is_empty() {
        aliases.insert(alias, topic.into());
    }
    aliases.get(&alias).map(Text::as_str).ok_or(Reason::protocol("a topic alias was used before it was set"))
}
