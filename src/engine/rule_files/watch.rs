//! Loads the rules folder again when it changes.

use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::RuleFolder;
use crate::engine::EngineError;

/// An editor saves in several steps, between which the file may be empty or missing.
const QUIET: Duration = Duration::from_millis(200);
/// A folder in which something is always being written is still loaded.
const MOST_QUIET_WAITS: usize = 10;
/// For a folder that does not exist yet, or that the system cannot watch.
const POLL: Duration = Duration::from_secs(2);

impl RuleFolder {
    /// Runs until the engine shuts down.
    pub async fn watch(self) {
        let changed = Arc::new(Notify::new());
        loop {
            // Made anew before each load, since the folder itself may have been replaced.
            let watcher = self.watcher(changed.clone());
            match self.load().await {
                Ok(()) => {}
                Err(EngineError::ShuttingDown) => return,
                Err(error) => tracing::error!("{error}"),
            }
            match watcher {
                Ok(_watching) => changed.notified().await,
                Err(_) => {
                    sleep(POLL).await;
                    while !self.path.exists() {
                        sleep(POLL).await;
                    }
                }
            }
            for _ in 0..MOST_QUIET_WAITS {
                sleep(QUIET).await;
                if timeout(Duration::ZERO, changed.notified()).await.is_err() && self.path.exists() {
                    break;
                }
            }
        }
    }

    fn watcher(&self, changed: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                changed.notify_one();
            }
        })?;
        watcher.watch(&self.path, RecursiveMode::Recursive)?;
        Ok(watcher)
    }
}
