//! Loads the rules folder again when it changes.
//!
//! The system's notices make that prompt, but miss a link that is pointed elsewhere, an edit behind
//! a link, and most shared or network folders. So the files are also looked at now and then.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brooklet_engine::EngineError;
use notify::event::{EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::RuleFolder;
use super::listing::{Listing, is_rule_file};

/// An editor saves in several steps, between which the file may be empty or missing.
const QUIET: Duration = Duration::from_millis(200);
/// A folder in which something is always being written is still loaded.
const MAX_QUIET_WAITS: usize = 10;
const POLL: Duration = Duration::from_secs(1);

/// Where each file or unreadable folder really is, with its size and time.
type Survey = Vec<(PathBuf, Option<(u64, Option<SystemTime>)>)>;

impl RuleFolder {
    /// Runs until the engine shuts down.
    pub async fn watch(self) {
        let (changed, mut last_failure) = (Arc::new(Notify::new()), None);
        loop {
            // Made anew before each load, since the folder itself may have been replaced.
            let (_watching, loaded) = (self.watcher(changed.clone()), self.survey().await);
            let failure = match self.load().await {
                Err(EngineError::ShuttingDown) => return,
                outcome => outcome.err().map(|error| error.to_string()),
            };
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!("{failure}");
            }
            let polled = async {
                sleep(POLL).await;
                while failure.is_none() && self.survey().await == loaded {
                    sleep(POLL).await;
                }
            };
            let has_problems = !self.problems.lock().is_empty();
            tokio::select! {
                () = changed.notified() => {}
                () = polled => {}
                // What a file lacked, or what stood in its way, may have been seen to through REST.
                () = self.engine.redefined(), if has_problems => {}
            }
            last_failure = failure;
            for _ in 0..MAX_QUIET_WAITS {
                sleep(QUIET).await;
                if timeout(Duration::ZERO, changed.notified()).await.is_err() {
                    break;
                }
            }
        }
    }

    async fn survey(&self) -> Survey {
        let folder = self.path.clone();
        let look = move || {
            let Listing { files, unreadable, .. } = Listing::of(&folder);
            let stamp = |path: PathBuf| {
                let stamp = path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
                (path.canonicalize().unwrap_or(path), stamp)
            };
            files.into_iter().map(stamp).chain(unreadable.into_iter().map(|(path, _)| (path, None))).collect()
        };
        tokio::task::spawn_blocking(look).await.unwrap_or_default()
    }

    fn watcher(&self, changed: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let is_idle = event.is_ok_and(|event| match event.kind {
                // A sink may be writing in the folder.
                EventKind::Modify(ModifyKind::Data(_)) => !event.paths.iter().any(|path| is_rule_file(path)),
                kind => kind.is_access(),
            });
            if !is_idle {
                changed.notify_one();
            }
        })?;
        watcher.watch(&self.path, RecursiveMode::Recursive)?;
        Ok(watcher)
    }
}
