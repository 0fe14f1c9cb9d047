//! A link to a server that a test can cut, stall and throttle.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use brooklet_core::tasks;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

const CHUNK_BYTES: usize = 16 << 10;
/// A throttled link passes this much in each millisecond.
const THROTTLED_BYTES: usize = 48;

/// How a relay treats what passes through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Clear,
    /// Every client is hung up on, and new ones are refused.
    Cut,
    /// New clients are refused, and the others go on.
    Refusing,
    /// Nothing passes, and nothing is lost.
    Stalled,
    /// Requests pass, and their answers are held back.
    AnswersStalled,
    /// Bytes pass a few at a time, so that a cut falls in the middle of a message.
    Throttled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToServer,
    ToClient,
}

/// Passes connections on to a port of this machine, until it is dropped.
pub struct Relay {
    pub address: SocketAddr,
    condition: watch::Sender<Condition>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (condition, watched) = watch::channel(Condition::Clear);
        let mut task = JoinSet::new();
        task.spawn(tasks::boxed(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *watched.borrow() != Condition::Refusing {
                    tasks::spawn(pass_on(client, port, watched.clone()));
                }
            }
        }));
        Self { address, condition, _task: task }
    }

    pub(super) fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

async fn pass_on(mut client: TcpStream, port: u16, mut condition: watch::Receiver<Condition>) {
    let watched = condition.clone();
    let copy = async {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            copy(from_client, to_server, Direction::ToServer, watched.clone()),
            copy(from_server, to_client, Direction::ToClient, watched),
        )
    };
    tokio::select! {
        biased;
        _ = condition.wait_for(|condition| *condition == Condition::Cut) => {}
        _ = copy => {}
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    direction: Direction,
    mut condition: watch::Receiver<Condition>,
) -> io::Result<()> {
    let is_open = |condition: &Condition| match condition {
        Condition::Stalled | Condition::Cut => false,
        Condition::AnswersStalled => direction == Direction::ToServer,
        Condition::Clear | Condition::Refusing | Condition::Throttled => true,
    };
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let is_throttled = *condition.wait_for(is_open).await.map_err(io::Error::other)? == Condition::Throttled;
            let (part, later) = rest.split_at(if is_throttled { rest.len().min(THROTTLED_BYTES) } else { rest.len() });
            to.write_all(part).await?;
            rest = later;
            if is_throttled {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }
}
