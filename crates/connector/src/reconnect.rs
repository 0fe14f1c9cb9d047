//! The loop that keeps a connection up, for a connector that holds one.

use std::time::Duration;

use brooklet_core::backoff::Backoff;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::dial::DialError;

/// Why a link has no connection any more.
pub enum Interruption {
    /// The connection failed or could not be made, for this reason.
    Failed(String),
    /// Its settings have changed, so another is to be made at once.
    Outdated,
    /// The link has no further use.
    Stopped,
}

impl From<String> for Interruption {
    fn from(reason: String) -> Self {
        Self::Failed(reason)
    }
}

impl From<DialError> for Interruption {
    fn from(error: DialError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A way to an outside system, which [`stay_connected`] drives.
pub trait Link: Send {
    /// What a connection that stands consists of.
    type Session: Send;

    const BACKOFF: Backoff;

    /// It is dropped half-way at a stop.
    fn connect(&mut self) -> impl Future<Output = Result<Self::Session, Interruption>> + Send;

    /// Works until the connection is lost. It is never dropped half-way, so it must itself return `Ok` soon after `stop`.
    fn serve(
        &mut self,
        session: Self::Session,
        stop: &CancellationToken,
    ) -> impl Future<Output = Result<(), Interruption>> + Send;

    /// Called for each connection that fails or cannot be made.
    fn report_down(&mut self, reason: String);

    /// Waits before the next attempt. `None` stops the link.
    fn pause(&mut self, pause: Duration) -> impl Future<Output = Option<()>> + Send {
        async move {
            sleep(pause).await;
            Some(())
        }
    }
}

/// Connects, serves and connects again, until `stop` is cancelled or the link stops by itself.
pub async fn stay_connected<L: Link>(link: &mut L, stop: &CancellationToken) {
    let mut backoff = L::BACKOFF;
    while !stop.is_cancelled() {
        let Some(connected) = stop.run_until_cancelled(link.connect()).await else { return };
        let since = Instant::now();
        let outcome = match connected {
            Ok(session) => link.serve(session, stop).await,
            Err(interruption) => Err(interruption),
        };
        // A server that hangs up at once gets the same pauses as one that is down.
        if since.elapsed() > backoff.longest() {
            backoff.reset();
        }
        match outcome {
            Ok(()) | Err(Interruption::Stopped) => return,
            Err(Interruption::Outdated) => continue,
            Err(Interruption::Failed(reason)) => link.report_down(reason),
        }
        if stop.run_until_cancelled(link.pause(backoff.next_pause())).await.flatten().is_none() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has connections that last for so many seconds each, and notes the pauses between them.
    struct Scripted {
        lives: std::vec::IntoIter<u64>,
        pauses: Vec<Duration>,
    }

    impl Link for Scripted {
        type Session = Duration;

        const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));

        async fn connect(&mut self) -> Result<Duration, Interruption> {
            self.lives.next().map(Duration::from_secs).ok_or(Interruption::Stopped)
        }

        async fn serve(&mut self, life: Duration, _: &CancellationToken) -> Result<(), Interruption> {
            sleep(life).await;
            Err("it hung up".to_owned().into())
        }

        fn report_down(&mut self, _: String) {}

        async fn pause(&mut self, pause: Duration) -> Option<()> {
            self.pauses.push(pause);
            Some(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_connection_that_lasts_starts_the_pauses_afresh() {
        let mut link = Scripted { lives: vec![0, 0, 1, 0, 60, 0].into_iter(), pauses: Vec::new() };
        stay_connected(&mut link, &CancellationToken::new()).await;
        let seconds: Vec<_> = link.pauses.iter().map(|pause| pause.as_secs_f64().ceil()).collect();
        assert_eq!(seconds, [1.0, 2.0, 4.0, 4.0, 1.0, 2.0]);
    }
}
