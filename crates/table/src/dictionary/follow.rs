//! Reloads a dictionary when its file changes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_core::tasks;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Dictionary, Layout, RemoteSource, State};

const POLL_PERIOD: Duration = Duration::from_millis(500);

/// A source that never stays the same for one period is reloaded after this many all the same.
const MAX_UNSTEADY_POLLS: u32 = 20;

impl Dictionary {
    /// From now on, reloads whenever the source has a new version. Call it again after a `replace`.
    pub fn follow_source(&self) {
        let mut state = self.state.lock();
        let config = &state.edition.supply.config;
        let source = config.source.clone();
        // A reload would empty the table, and with it the rows that users have put there.
        let is_followed = source.has_versions() && !matches!(config.layout, Layout::Table { .. });
        let stop = CancellationToken::new();
        if is_followed {
            let loaded = source.version();
            tasks::spawn(stop.clone().run_until_cancelled_owned(follow(Arc::downgrade(&self.state), source, loaded)));
        }
        state.follower = Some(Arc::new(stop.drop_guard()));
    }
}

async fn follow(state: Weak<Mutex<State>>, source: Arc<dyn RemoteSource>, mut loaded: Option<u64>) {
    let mut previous = loaded;
    let mut unsteady_polls = 0;
    loop {
        tokio::time::sleep(POLL_PERIOD).await;
        let asked = source.clone();
        let Ok(version) = tasks::spawn_blocking(move || asked.version()).await else { return };
        // Waiting for two looks to agree keeps clear of a file that is half written.
        let is_steady = std::mem::replace(&mut previous, version) == version;
        unsteady_polls = if is_steady { 0 } else { unsteady_polls + 1 };
        if version.is_none() || version == loaded || (1..MAX_UNSTEADY_POLLS).contains(&unsteady_polls) {
            continue;
        }
        loaded = version;
        unsteady_polls = 0;
        let Some(state) = state.upgrade() else { return };
        if let Err(error) = (Dictionary { state }).reload().await {
            tracing::warn!("{}; it keeps its rows until the file changes again", error.to_string().escape_debug());
        }
    }
}
