//! The task of an open file source: which files to read and when, and what becomes of them.
//!
//! Invariant: the bookmark counts only records that were sent, and a file is deleted only when all
//! of it was sent as rows and it has not changed since; for a durable rule, only once a checkpoint
//! holds those rows. Disk work runs on the blocking pool.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::reader::FileReader;
use super::source::{AfterRead, Config};
use super::trips::Trips;
use crate::connector::polling::Commits;
use crate::connector::{Bookmark, Link, Outlet};
use crate::data::{Batch, RowError};

/// How often a folder is looked at where no `interval` is set.
const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// What tells one version of a file from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    modified: Duration,
    bytes: u64,
}

impl Stamp {
    fn of(metadata: &fs::Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { modified: modified.unwrap_or_default(), bytes: metadata.len() }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Progress {
    stamp: Stamp,
    records: u64,
    had_faults: bool,
    is_done: bool,
    /// Not in the bookmark, so that a rule with mended settings tries the file again.
    #[serde(skip)]
    has_failed: bool,
}

struct Listing {
    is_folder: bool,
    /// The oldest first.
    files: Vec<(Stamp, PathBuf)>,
}

pub struct Visit {
    config: Arc<Config>,
    outlet: Arc<dyn Outlet>,
    link: Arc<Link>,
    /// Set for a durable rule.
    commits: Option<Commits>,
    stop: CancellationToken,
    /// By path, for the files of the latest listing only.
    progress: BTreeMap<String, Progress>,
    next_send: Instant,
}

impl Visit {
    pub fn new(
        config: Arc<Config>,
        outlet: Arc<dyn Outlet>,
        link: Arc<Link>,
        bookmark: Option<Bookmark>,
        commits: Option<Commits>,
        stop: CancellationToken,
    ) -> Self {
        let progress = bookmark.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        Self { config, outlet, link, commits, stop, progress, next_send: Instant::now() }
    }

    pub async fn run(mut self) -> Option<Bookmark> {
        let mut is_first = true;
        let mut reads_once = self.config.interval.is_none();
        loop {
            let next_round = Instant::now() + self.config.interval.unwrap_or(WATCH_PERIOD);
            let listing = self.blocking(list).await;
            reads_once &= !listing.as_ref().is_ok_and(|listing| listing.is_folder);
            let outcome = match listing {
                Ok(listing) => self.read_listed(listing, is_first).await,
                Err(error) => Err(error),
            };
            if self.stop.is_cancelled() {
                break;
            }
            match &outcome {
                Ok(()) => self.link.up(),
                Err(error) => self.link.down(error),
            }
            self.outlet.caught_up();
            if reads_once {
                self.outlet.end(outcome);
                return None;
            }
            is_first = false;
            if !self.wait_until(next_round).await {
                break;
            }
        }
        serde_json::to_vec(&self.progress).ok()
    }

    async fn read_listed(&mut self, listing: Listing, is_first: bool) -> Result<(), String> {
        let is_watched = listing.is_folder && self.config.interval.is_none();
        let is_reread = !listing.is_folder && self.config.after_read == AfterRead::Keep;
        let mut known = std::mem::take(&mut self.progress);
        let mut due = Vec::new();
        for (stamp, path) in listing.files {
            let name = path.to_string_lossy().into_owned();
            let unchanged = known.remove(&name).filter(|it| it.stamp == stamp && !(is_reread && it.is_done));
            let progress = unchanged.unwrap_or(Progress { stamp, ..Progress::default() });
            // A file that has just appeared may still be growing, so it waits for one more round.
            if !progress.is_done && !progress.has_failed && (unchanged.is_some() || is_first || !is_watched) {
                due.push((name.clone(), path, progress));
            }
            self.progress.insert(name, progress);
        }
        for (name, path, mut progress) in due {
            let outcome = self.read_file(&name, path, &mut progress).await;
            progress.has_failed = outcome.is_err() && listing.is_folder;
            self.progress.insert(name, progress);
            match outcome {
                Err(error) if listing.is_folder => self.report(error).await,
                outcome => outcome?,
            }
            if self.stop.is_cancelled() {
                break;
            }
        }
        Ok(())
    }

    async fn read_file(&mut self, name: &str, path: PathBuf, progress: &mut Progress) -> Result<(), String> {
        let (listed, sent) = (path.clone(), progress.records);
        let reader = self.blocking(move |config| open(config, &listed, sent)).await?;
        let mut trips = Trips::new(self.config.clone(), reader);
        self.link.up();
        let pace = self.config.send_interval;
        let mut outcome = Ok(true);
        while let Ok(true) = outcome {
            if pace.is_some() && !self.wait_until(self.next_send).await {
                return Ok(());
            }
            let batches;
            (batches, outcome) = trips.next().await?;
            for (batch, records) in batches {
                if self.stop.is_cancelled() {
                    return Ok(());
                }
                progress.had_faults |= !batch.faults().is_empty();
                progress.records = records;
                if !batch.is_empty() {
                    self.next_send = Instant::now() + pace.unwrap_or_default();
                    match self.commits {
                        Some(_) => {
                            let bookmark = self.mark(name, *progress);
                            self.outlet.send_marked(batch, bookmark).await;
                        }
                        None => self.outlet.send(batch).await,
                    }
                }
            }
        }
        outcome.map_err(|error| unreadable(&path, &error))?;
        if self.config.after_read != AfterRead::Keep && !self.secure(name, *progress).await {
            return Ok(());
        }
        progress.is_done = true;
        let finished = *progress;
        self.blocking(move |config| dispose(config, &path, finished)).await
    }

    /// The bookmark for when the file `name` has got to `progress`.
    fn mark(&mut self, name: &str, progress: Progress) -> Bookmark {
        self.progress.insert(name.to_owned(), progress);
        let begun: BTreeMap<_, _> = self.progress.iter().filter(|(_, it)| it.records > 0).collect();
        serde_json::to_vec(&begun).unwrap_or_default()
    }

    /// Waits until no crash can make a durable rule need the file again. False where the source is
    /// stopped first.
    async fn secure(&mut self, name: &str, progress: Progress) -> bool {
        let Some(mut commits) = self.commits.clone() else { return true };
        let bookmark = self.mark(name, progress);
        self.outlet.send_marked(Batch::default(), bookmark.clone()).await;
        self.outlet.ask_for_checkpoint();
        let committed = async { commits.wait_for(|committed| *committed == bookmark).await.is_ok() };
        self.stop.run_until_cancelled(committed).await == Some(true)
    }

    async fn report(&self, error: String) {
        let mut batch = Batch::default();
        batch.push_fault(RowError::new(error));
        self.outlet.send(batch).await;
    }

    /// False where the source is stopped first.
    async fn wait_until(&self, deadline: Instant) -> bool {
        self.stop.run_until_cancelled(tokio::time::sleep_until(deadline)).await.is_some()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Config) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let config = self.config.clone();
        tokio::task::spawn_blocking(move || work(&config)).await.map_err(|error| error.to_string())?
    }
}

fn list(config: &Config) -> Result<Listing, String> {
    let path = config.roots.resolve(&config.path)?;
    let is_refilled = config.interval.is_some() && config.after_read != AfterRead::Keep;
    let metadata = match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && is_refilled => {
            return Ok(Listing { is_folder: false, files: Vec::new() });
        }
        found => found.map_err(|error| unreadable(&path, &error))?,
    };
    if metadata.is_file() {
        return Ok(Listing { is_folder: false, files: vec![(Stamp::of(&metadata), path)] });
    }
    if !metadata.is_dir() {
        return Err(format!("cannot read {}: it is neither a plain file nor a folder", path.display()));
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(&path).map_err(|error| unreadable(&path, &error))? {
        let entry = entry.map_err(|error| unreadable(&path, &error))?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if let Some(metadata) = fs::metadata(entry.path()).ok().filter(|it| it.is_file() && !is_hidden) {
            files.push((Stamp::of(&metadata), entry.path()));
        }
    }
    files.sort_by(|(a, a_path), (b, b_path)| (a.modified, a_path).cmp(&(b.modified, b_path)));
    Ok(Listing { is_folder: true, files })
}

fn open(config: &Config, path: &Path, sent: u64) -> Result<FileReader, String> {
    let opened = FileReader::open(&config.roots.resolve(path)?, &config.layout);
    opened.and_then(|mut reader| reader.skip(sent).map(|()| reader)).map_err(|error| unreadable(path, &error))
}

fn dispose(config: &Config, path: &Path, progress: Progress) -> Result<(), String> {
    let is_unchanged = || fs::metadata(path).is_ok_and(|metadata| Stamp::of(&metadata) == progress.stamp);
    match &config.after_read {
        AfterRead::Keep => Ok(()),
        _ if !is_unchanged() => {
            tracing::warn!("{path:?} is left in place, because it changed while it was read");
            Ok(())
        }
        AfterRead::Delete if progress.had_faults => {
            tracing::warn!("{path:?} is not deleted, because some of it could not be read");
            Ok(())
        }
        AfterRead::Delete => {
            config.roots.resolve_for_writing(path)?;
            fs::remove_file(path).map_err(|error| format!("cannot delete {}: {error}", path.display()))
        }
        AfterRead::MoveTo(folder) => {
            config.roots.resolve_for_writing(path)?;
            config.roots.resolve_for_writing(&folder.join(path.file_name().unwrap_or_default()))?;
            move_into(path, &config.roots.resolve(folder)?)
                .map_err(|error| format!("cannot move {} to {}: {error}", path.display(), folder.display()))
        }
    }
}

/// An earlier file of the same name is kept, and this one gets a number before its name.
fn move_into(path: &Path, folder: &Path) -> io::Result<()> {
    if path.parent() == Some(folder) {
        return Err(io::Error::other("it is there already; set `moveTo` to another folder"));
    }
    fs::create_dir_all(folder)?;
    let name = path.file_name().unwrap_or_default();
    let mut target = folder.join(name);
    for copy in 2u64.. {
        if target.symlink_metadata().is_err() {
            break;
        }
        target = folder.join(format!("{copy}-{}", name.display()));
    }
    match fs::rename(path, &target) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            fs::copy(path, &target)?;
            fs::File::open(&target)?.sync_all()?;
            fs::remove_file(path)
        }
        moved => moved,
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => format!("{} does not exist; check DATASOURCE and `path`", path.display()),
        _ => format!("cannot read {}: {error}", path.display()),
    }
}
