//! The task that accepts connections, owns their tasks, and keeps the sessions' timers.
//!
//! Invariant: when it returns, every connection that it accepted has ended.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::state::State;
use super::{Broker, connection};
use crate::net::{PAUSE_AFTER_FAILURE, ServerTls, is_worth_logging};

/// How long a shutdown waits for subscribers to take what is queued for them.
const FLUSH: Duration = Duration::from_secs(2);

pub async fn run(broker: Broker, listener: TcpListener, tls: Option<ServerTls>) {
    let timer = broker.with(|state| state.timer.clone());
    let mut connections = JoinSet::new();
    let mut failures = 0;
    loop {
        let nap = broker.with(|state| state.run_timers().map(|deadline| deadline.abs_diff(state.accounting.now)));
        let accept = async { (broker.shared.sockets.clone().acquire_owned().await, listener.accept().await) };
        tokio::select! {
            (permit, accepted) = accept => match accepted {
                Ok((stream, from)) => {
                    let connection = connection::run(broker.clone(), stream, from, tls.clone());
                    connections.spawn(connection.map(|()| drop(permit)));
                }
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
