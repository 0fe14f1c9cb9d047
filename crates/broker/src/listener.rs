//! The task that accepts connections, owns their tasks, and keeps the sessions' timers.
//!
//! Invariant: when it returns, every connection that it accepted has ended.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::state::State;
use super::{Broker, connection};
use crate::net::{PAUSE_AFTER_FAILURE, ServerTls, is_worth_logging};

/// Sockets beyond `mqtt.clients` that may be connecting, being refused or closing. More wait in
/// the kernel's backlog.
const SPARE_SOCKETS: usize = 1024;
/// How long a shutdown waits for subscribers to take what is queued for them.
const FLUSH: Duration = Duration::from_secs(2);

pub async fn run(broker: Broker, listener: TcpListener, tls: Option<ServerTls>) {
    let (sockets, timer) =
        broker.with(|state| (state.config.clients.saturating_add(SPARE_SOCKETS), state.timer.clone()));
    let mut connections = JoinSet::new();
    let mut failures = 0;
    loop {
        let nap = broker.with(|state| state.run_timers().map(|deadline| deadline.abs_diff(state.accounting.now)));
        tokio::select! {
            accepted = listener.accept(), if connections.len() < sockets => match accepted {
                Ok((stream, from)) => drop(connections.spawn(connection::run(broker.clone(), stream, from, tls.clone()))),
                Err(error) => {
                    failures += 1;
                    if is_worth_logging(failures) {
                        tracing::warn!("cannot accept an MQTT connection: {error}; check the limit on open files");
                    }
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = sleep(Duration::from_millis(nap.unwrap_or_default())), if nap.is_some() => {}
            () = timer.notified() => {}
            () = broker.shared.closing.cancelled() => break,
        }
    }
    drop(listener);
    if timeout(FLUSH, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        broker.with(State::disconnect_all);
        while connections.join_next().await.is_some() {}
    }
}
