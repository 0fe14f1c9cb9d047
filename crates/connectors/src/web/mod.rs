//! Messages that come unasked over HTTP, and WebSockets in both directions.
//!
//! The streams and sinks of one address share a [`Hub`], and all the hubs that Brooklet serves share
//! one listener. Invariant: a socket is open only while some running rule has a use for it.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod dial;
mod hub;
mod listener;
mod sink;
mod socket;
mod source;

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use brooklet_connector::Connectivity;
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_core::tasks;
use brooklet_store::Store;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::connector::register;
use self::dial::Dial;
use self::hub::{ConnectOutcome, Hub, Inlet};
pub use self::listener::Listening;
use crate::stream_logs::StreamLogs;

/// How long sockets and requests get to end in good order.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The listener, sockets and logs of one engine.
pub struct Web {
    listening: Option<Listening>,
    limits: Limits,
    clock: Clock,
    logs: StreamLogs,
    state: Mutex<State>,
    /// Whether any hub needs the listener.
    is_wanted: watch::Sender<bool>,
    /// Before this and after `stopping`, only some of a path's streams are open, so no request is taken.
    booted: CancellationToken,
    stopping: CancellationToken,
}

#[derive(Default)]
struct State {
    hubs: Vec<Arc<Hub>>,
    /// Set while the listener's task runs, once it has tried to listen.
    listener: Option<ConnectOutcome>,
    has_listener_task: bool,
    /// Those of the listener and the sockets.
    tasks: tokio::task::JoinSet<()>,
}

impl State {
    fn served(&self) -> impl Iterator<Item = &Arc<Hub>> {
        self.hubs.iter().filter(|hub| matches!(hub.address, Address::Served { .. }))
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(tasks::boxed(task));
    }
}

#[derive(Clone, PartialEq)]
enum Address {
    /// `GET` is for WebSockets.
    Served {
        method: Method,
        path: String,
    },
    Dialed(Arc<Dial>),
}

/// A stream's or a sink's place at a hub, which it leaves when this is dropped.
struct Membership {
    web: Arc<Web>,
    hub: Arc<Hub>,
    connectivity: Arc<Connectivity>,
}

impl Web {
    /// Without `listening`, only WebSocket clients can be had.
    pub fn new(listening: Option<Listening>, store: Store, clock: Clock, limits: &Limits) -> Arc<Self> {
        let logs = StreamLogs::new(store, "web/", limits.log_bytes);
        let (state, is_wanted, booted, stopping) = Default::default();
        Arc::new(Self { listening, limits: *limits, clock, logs, state, is_wanted, booted, stopping })
    }

    /// Says how the hub at `address` is faring or, where there is none, tries the address.
    async fn probe(&self, address: Address) -> ConnectOutcome {
        let known = self.state.lock().hubs.iter().find(|hub| hub.address == address).and_then(|hub| hub.reach());
        match (known, address) {
            (Some(reach), _) => reach,
            (None, Address::Dialed(dial)) => dial.probe(&self.limits).await,
            (None, Address::Served { .. }) => Ok(()),
        }
    }

    /// Called once all the streams and sinks that start together are open, so that none misses a first message.
    pub fn begin(&self) {
        self.booted.cancel();
        self.state.lock().hubs.iter().for_each(|hub| hub.begun.cancel());
    }

    /// Waits for the sockets to close, once every stream and sink has.
    pub async fn finish(&self) {
        let mut tasks = std::mem::take(&mut self.state.lock().tasks);
        _ = tokio::time::timeout(CLOSE_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await;
        tasks.shutdown().await;
    }

    fn push_address(&self, datasource: &str, props: &mut Props) -> Result<Address, SettingError> {
        let method = props.take_choice("method", &[("POST", Method::POST), ("PUT", Method::PUT)])?;
        self.served(method.unwrap_or(Method::POST), take_path(datasource, props)?)
    }

    fn socket_address(&self, datasource: &str, props: &mut Props) -> Result<Address, SettingError> {
        let path = take_path(datasource, props)?;
        if let Some(addr) = props.take::<String>("addr")? {
            return Ok(Address::Dialed(Dial::take(&addr, &path, props)?.into()));
        }
        ["scheme", "requestHeader", "insecureSkipVerify"]
            .into_iter()
            .for_each(|it| props.disregard(it, "without `addr`, Brooklet is the server"));
        self.served(Method::GET, path)
    }

    fn served(&self, method: Method, path: String) -> Result<Address, SettingError> {
        if self.listening.is_none() {
            return Err(SettingError::new("an embedded engine has no listener; publish the rows from the program"));
        }
        if path.contains(['?', '#', '{']) {
            return Err(SettingError::new("a path to serve is matched as it is, so it cannot hold `?`, `#` or `{`"));
        }
        Ok(Address::Served { method, path: listener::decoded(&path).into_owned() })
    }

    /// `inlet` is set for a stream.
    fn join(self: &Arc<Self>, address: &Address, connectivity: Arc<Connectivity>, inlet: Option<Inlet>) -> Membership {
        let mut state = self.state.lock();
        let hub = state.hubs.iter().find(|hub| hub.address == *address).cloned().unwrap_or_else(|| {
            let hub = Arc::new(Hub::new(address.clone()));
            state.hubs.push(hub.clone());
            match address {
                Address::Dialed(dial) => state.spawn(dial.clone().keep_connected(hub.clone(), self.limits)),
                Address::Served { .. } => {
                    state.listener.iter().for_each(|reach| hub.report(reach.clone()));
                    self.is_wanted.send_replace(true);
                    if !std::mem::replace(&mut state.has_listener_task, true) {
                        state.spawn(self.clone().listen());
                    }
                }
            }
            hub
        });
        hub.membership(connectivity.clone(), inlet);
        Membership { web: self.clone(), hub, connectivity }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = self.web.state.lock();
        if self.hub.unseat(&self.connectivity) {
            state.hubs.retain(|hub| !Arc::ptr_eq(hub, &self.hub));
            self.hub.closed.cancel();
            self.web.is_wanted.send_replace(state.served().next().is_some());
        }
    }
}

/// A named connection has the path among its properties, and those win.
fn take_path(datasource: &str, props: &mut Props) -> Result<String, SettingError> {
    let path = props.take("path")?.or(props.take("datasource")?).unwrap_or_else(|| datasource.to_owned());
    match path {
        _ if path.contains("{{") => Err(SettingError::about("path", "the path cannot be a template")),
        _ if path.starts_with('/') => Ok(path),
        _ => Err(SettingError::new("the path (a stream's DATASOURCE, or a sink's `path`) must start with `/`")),
    }
}
