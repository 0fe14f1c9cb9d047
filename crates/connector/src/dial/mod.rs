//! Opens TCP and TLS connections, for every connector that dials.
//!
//! Invariant: each step has a time limit of its own, so a slow name lookup takes no time from connecting, and an
//! address that does not answer takes none from the others. Callers must not put a shorter limit around a call.

mod lookup;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::settings::SettingError;
use brooklet_core::tasks;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
pub use tokio_rustls::client::TlsStream;

pub use self::lookup::resolve;
use crate::tls::{Tls, with_remedy};

/// For one address to answer, and again for the TLS handshake. A slow mobile link needs several seconds.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an address is tried alone before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// Why no connection was made. The text leaves out the server, which the caller names.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot look the name up: {0}")]
    Lookup(Arc<io::Error>),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the TLS handshake failed: {}", with_remedy(.0))]
    Handshake(io::Error),
    #[error(transparent)]
    Setting(#[from] SettingError),
}

/// Connects to whichever address of `host` answers first. Nagle's delay is off, since connectors gather their writes.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, DialError> {
    let addresses = resolve(host, port).await?;
    first_to_answer(addresses).await.map_err(DialError::Connect)
}

/// An address of `host` for a driver that dials by itself. Where there are several, it is one that has just answered.
pub async fn live_address(host: &str, port: u16) -> Result<SocketAddr, DialError> {
    let addresses = resolve(host, port).await?;
    if let [only] = addresses[..] {
        return Ok(only);
    }
    first_to_answer(addresses).await.and_then(|stream| stream.peer_addr()).map_err(DialError::Connect)
}

/// Starts TLS on a connection to `host`. The files that `tls` names are read again, so a renewed one is used.
pub async fn secure(stream: TcpStream, host: &str, tls: &Tls) -> Result<TlsStream<TcpStream>, DialError> {
    let tls = tls.clone();
    let config = tasks::spawn_blocking(move || tls.client_config()).await;
    let config = config.map_err(|error| DialError::Handshake(error.into()))??;
    let name = ServerName::try_from(host.to_owned()).map_err(|error| DialError::Handshake(io::Error::other(error)))?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream);
    within(STEP_TIMEOUT, handshake).await.map_err(DialError::Handshake)
}

/// Fails with the first address's error, since that is the one that the system prefers.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter().enumerate();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some((rank, address)) = untried.next() {
            attempts.spawn(async move { (rank, within(STEP_TIMEOUT, TcpStream::connect(address)).await) });
        }
        let finished = tokio::select! {
            finished = attempts.join_next() => finished,
            () = sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match finished.transpose()? {
            None => return Err(failure),
            Some((_, Ok(stream))) => return stream.set_nodelay(true).map(|()| stream),
            Some((0, Err(error))) => failure = error,
            Some((_, Err(_))) => {}
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(late)?
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// A listener whose queue is full, so that the system ignores further attempts, and the connections that fill it.
    async fn silent_listener() -> (TcpListener, Vec<TcpStream>) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = socket.listen(1).unwrap();
        let mut queued = Vec::new();
        while let Ok(stream) = within(HEAD_START, TcpStream::connect(listener.local_addr().unwrap())).await {
            queued.push(stream);
        }
        (listener, queued)
    }

    #[tokio::test]
    async fn addresses_that_are_silent_or_refuse_do_not_keep_a_later_one_from_being_used() {
        let (silent, _queued) = silent_listener().await;
        let refusing = TcpSocket::new_v4().unwrap();
        refusing.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = vec![silent.local_addr().unwrap(), refusing.local_addr().unwrap(), live.local_addr().unwrap()];

        let stream = within(STEP_TIMEOUT / 2, first_to_answer(addresses)).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), live.local_addr().unwrap());
        assert!(stream.nodelay().unwrap());

        let refused = first_to_answer(vec![refusing.local_addr().unwrap()]).await.unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
    }
}
