//! `/backup`, through which `brooklet backup` reads the data of a running server.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use brooklet_core::tasks;
use brooklet_store::{Backup, BackupScope};
use tokio::sync::mpsc;

use super::Api;
use super::reply::{ApiError, Reply};

pub const TICKET_HEADER: &str = "brooklet-ticket";
/// A backup that nobody reads holds on to old blocks, and keeps other backups out.
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn take(State(api): State<Api>, uri: Uri, headers: HeaderMap) -> Reply {
    let leaves_history_out = uri.query().is_some_and(|query| query.split('&').any(|it| it == "history=false"));
    let scope = if leaves_history_out { BackupScope::WithoutHistory } else { BackupScope::All };
    let ticket = headers.get(TICKET_HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let backup = api.engine.backup(ticket.to_owned(), scope).await?.ok_or_else(|| {
        let reason = "a backup is only given to `brooklet backup`, run with this server's own --data";
        ApiError::bad(reason.to_owned()).with_status(StatusCode::FORBIDDEN)
    })?;
    let (sender, receiver) = mpsc::channel(2);
    tasks::spawn(pour(backup, sender));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(Pieces(receiver))).into_response())
}

/// An archive that stops short has no end mark, which its reader notices.
async fn pour(mut backup: Backup, pieces: mpsc::Sender<Vec<u8>>) -> Option<Infallible> {
    loop {
        let bytes;
        (bytes, backup) = tasks::spawn_blocking(move || (backup.next_bytes(), backup)).await.ok()?;
        pieces.send_timeout(bytes?, TIMEOUT).await.ok()?;
    }
}

struct Pieces(mpsc::Receiver<Vec<u8>>);

impl futures_util::Stream for Pieces {
    type Item = Result<Vec<u8>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(context).map(|piece| piece.map(Ok))
    }
}
