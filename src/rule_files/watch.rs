//! Loads the rules folder again when it changes.
//!
//! The files are polled. The system's notices would miss a link that is pointed elsewhere, an edit behind
//! a link, and most shared or network folders.

use std::fs::Metadata;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brooklet_core::tasks;
use brooklet_engine::EngineError;
use tokio::time::sleep;

use super::RuleFolder;
use super::listing::Listing;

/// An editor saves in several steps, between which the file may be empty or missing.
const QUIET: Duration = Duration::from_millis(200);
/// A folder in which something is always being written is still loaded.
const MAX_QUIET_WAITS: usize = 10;
const POLL: Duration = Duration::from_millis(500);

/// Where each file or unreadable folder really is, with the stamp of each file.
type Survey = Vec<(PathBuf, Option<Stamp>)>;

/// What differs once a file has been changed.
#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// When the inode last changed, in seconds and nanoseconds. It shows a `chmod`, and a copy that keeps the time.
    #[cfg(unix)]
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            size: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

impl RuleFolder {
    /// Runs until the engine shuts down.
    pub async fn watch(self) {
        let mut variables = self.variables.subscribe();
        let mut last_failure = None;
        let mut loaded = self.survey().await;
        loop {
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
                () = polled => {}
                _ = variables.changed() => {}
                // What a file lacked, or what stood in its way, may have been seen to through REST.
                () = self.engine.redefined(), if has_problems => {}
            }
            last_failure = failure;
            loaded = self.survey_when_quiet().await;
        }
    }

    /// Waits until two surveys in a row agree.
    async fn survey_when_quiet(&self) -> Survey {
        let mut survey = self.survey().await;
        for _ in 0..MAX_QUIET_WAITS {
            sleep(QUIET).await;
            let earlier = std::mem::replace(&mut survey, self.survey().await);
            if earlier == survey {
                break;
            }
        }
        survey
    }

    async fn survey(&self) -> Survey {
        let folder = self.path.clone();
        let look = move || {
            let Listing { files, unreadable, .. } = Listing::of(&folder);
            let stamp = |path: PathBuf| {
                let stamp = path.metadata().ok().as_ref().map(Stamp::of);
                (path.canonicalize().unwrap_or(path), stamp)
            };
            files.into_iter().map(stamp).chain(unreadable.into_iter().map(|(path, _)| (path, None))).collect()
        };
        tasks::spawn_blocking(look).await.unwrap_or_default()
    }
}
