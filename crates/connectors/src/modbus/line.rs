//! A socket or serial line, on which the requests of all its streams and sinks take turns.
//!
//! Invariant: a socket is used again only after a request on it was answered. One that timed out or was cancelled
//! takes its socket with it, so a late reply reaches nobody.

use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_connector::dial;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_modbus::client::{Client, Context, tcp};
use tokio_modbus::prelude::SlaveContext;
use tokio_modbus::{Request, Response, Slave};

use super::address::{Server, Unit};
use super::error::RequestError;
use super::rtu::{Port, Unanswered};

/// A silent unit rests for this many timeouts for each silent unit, which leaves the others four fifths of the line.
const REST_TIMEOUTS: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(60);

/// The lines that are in use.
#[derive(Default)]
pub struct Lines {
    /// Each with the server for which it was opened.
    open: Mutex<Vec<(Server, Weak<Line>)>>,
    unanswered: Arc<Unanswered>,
}

/// One socket or serial line.
pub struct Line {
    /// This lock is fair, and is held for one request.
    state: tokio::sync::Mutex<LineState>,
    updating: tokio::sync::Mutex<()>,
}

struct LineState {
    socket: Option<Context>,
    port: Option<Port>,
    unanswered: Arc<Unanswered>,
    units: HashMap<u8, Responsiveness>,
}

/// How a unit met its latest requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Responsiveness {
    Answering,
    MissedOne,
    Silent { rests_until: Instant },
}

impl Lines {
    /// The line closes when the last that has it lets go.
    pub fn join(&self, server: &Server) -> Arc<Line> {
        let identity = server.identity();
        let mut open = self.open.lock();
        open.retain(|(_, line)| line.strong_count() > 0);
        // A line may have been opened before its adapter was there, so its identity is looked up afresh.
        let mut same = open.iter().filter(|(other, _)| other == server || other.identity() == identity);
        if let Some(line) = same.find_map(|(_, line)| line.upgrade()) {
            return line;
        }
        let unanswered = self.unanswered.clone();
        let state = LineState { socket: None, port: None, unanswered, units: HashMap::default() };
        let line = Arc::new(Line { state: state.into(), updating: Default::default() });
        open.push((server.clone(), Arc::downgrade(&line)));
        line
    }
}

impl Line {
    /// Held from reading a register to writing it back, so that two sinks do not undo each other's bits.
    pub async fn lock_for_update(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.updating.lock().await
    }

    /// Waits for its turn, and makes one request. Cancel-safe.
    pub async fn call(&self, unit: &Unit, request: Request<'_>) -> Result<Response, RequestError> {
        let mut state = self.state.lock().await;
        if state.is_resting(unit) {
            return Err(RequestError::Resting);
        }
        let was_open = state.socket.is_some() || state.port.is_some();
        let outcome = match state.exchange(unit, request.clone()).await {
            // Devices close a connection that is idle, and only the next request shows that.
            Err(RequestError::Broken) if was_open => state.exchange(unit, request).await,
            outcome => outcome,
        };
        state.note(unit, &outcome);
        outcome
    }
}

impl LineState {
    fn is_resting(&self, unit: &Unit) -> bool {
        let Some(&Responsiveness::Silent { rests_until }) = self.units.get(&unit.id) else { return false };
        Instant::now() < rests_until && self.units.values().any(|&other| other == Responsiveness::Answering)
    }

    fn note(&mut self, unit: &Unit, outcome: &Result<Response, RequestError>) {
        let responsiveness = match outcome {
            Ok(_) | Err(RequestError::Refused(_)) => Responsiveness::Answering,
            Err(error) if error.is_silence() => match self.units.get(&unit.id) {
                None | Some(Responsiveness::Answering) => Responsiveness::MissedOne,
                Some(_) => {
                    let silent = self.units.values().filter(|&&other| other != Responsiveness::Answering).count();
                    let rest = unit.timeout * REST_TIMEOUTS * silent as u32;
                    Responsiveness::Silent { rests_until: Instant::now() + rest.min(MAX_REST) }
                }
            },
            Err(_) => return,
        };
        self.units.insert(unit.id, responsiveness);
    }

    async fn exchange(&mut self, unit: &Unit, request: Request<'_>) -> Result<Response, RequestError> {
        match &unit.server {
            Server::Tcp { host, port } => {
                let mut socket = match self.socket.take() {
                    Some(socket) => socket,
                    None => connect(host, *port).await?,
                };
                socket.set_slave(Slave(unit.id));
                let reply = timeout(unit.timeout, socket.call(request)).await;
                let reply = reply.map_err(|_| RequestError::Timeout(unit.timeout))??;
                self.socket = Some(socket);
                Ok(reply?)
            }
            Server::Serial { path, settings } => {
                // Units on one line may be set to different speeds.
                self.port.take_if(|port| port.settings() != *settings);
                let port = match &mut self.port {
                    Some(port) => port,
                    closed => closed.insert(Port::open(path, *settings)?),
                };
                let outcome = port.call(unit, request, &self.unanswered).await;
                if matches!(outcome, Err(RequestError::Broken)) {
                    self.port = None;
                }
                outcome
            }
        }
    }
}

async fn connect(host: &str, port: u16) -> Result<Context, RequestError> {
    let stream = dial::connect(host, port).await?;
    // Otherwise the system goes on sending a write that has expired, after its socket is closed.
    stream.set_zero_linger().map_err(|_| RequestError::Broken)?;
    Ok(tcp::attach(stream))
}
