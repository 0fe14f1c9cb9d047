//! The task of an open file source: which files to read and when, and what becomes of them.
//!
//! Invariant: the offset counts only records that were sent, and a file is deleted only when all
//! of it was sent as sound rows and its writer has finished; for a durable rule, only once a
//! checkpoint holds those rows. Disk work runs on the blocking pool.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Batch, RowError};
use brooklet_core::tasks;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::disposal::{dispose, files_being_written};
use super::error::FileError;
use super::growing::{EndOfFile, is_cut_short, is_unfinished};
use super::listing::{Listing, list};
use super::parallel::{Decoded, ParallelReader};
use super::progress::{Prefix, Progress, Stamp};
use super::reader::FileReader;
use super::source::{AfterRead, Config};
use brooklet_connector::polling::Commits;
use brooklet_connector::{Connectivity, Outlet, SourceError, SourceOffset};

/// How often a folder is looked at where no `interval` is set.
const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// How long a file must be unchanged for its writer to count as finished.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// How many growing files stay open between rounds. Any other is read again up to its place when it grows.
const MAX_OPEN_READERS: usize = 16;

/// How long a growing file of a folder stays open after it has gone quiet.
const IDLE_READER_TIMEOUT: Duration = Duration::from_secs(600);

/// What is known of a file beyond its offset. It is forgotten at a stop, so that a rule with mended
/// settings tries a failed file again.
struct Watch {
    /// When the file will have been unchanged for [`QUIET_PERIOD`].
    quiet_at: Instant,
    /// Whether it ends within a record, which waits for its rest or for the file to go quiet.
    is_unended: bool,
    /// Whether nothing more is to be done until it changes, because it has failed or cannot be disposed of.
    is_set_aside: bool,
    reader: Option<FileReader>,
    /// The warnings that have been logged.
    warnings: Vec<String>,
}

impl Watch {
    fn new(age: Duration) -> Self {
        let quiet_at = Instant::now() + QUIET_PERIOD.saturating_sub(age);
        Self { quiet_at, is_unended: false, is_set_aside: false, reader: None, warnings: Vec::new() }
    }

    fn is_quiet(&self) -> bool {
        self.quiet_at <= Instant::now()
    }
}

/// One look at the source's files.
#[derive(Default)]
struct Round {
    is_first: bool,
    /// False between intervals, where only what has waited for a file to go quiet is done.
    is_scheduled: bool,
    is_folder: bool,
    /// Whether this is the only round, in which nothing can be waited for.
    is_only: bool,
    /// Found when it is first needed.
    being_written: Option<Arc<HashSet<PathBuf>>>,
}

pub struct SourceTask {
    config: Arc<Config>,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
    /// Set for a durable rule.
    commits: Option<Commits>,
    stop: CancellationToken,
    /// By path, for the files of the latest listing only.
    progress: BTreeMap<String, Progress>,
    watches: BTreeMap<String, Watch>,
    /// The log that the followed file has replaced, and until when its writer may still add to it.
    rotated: Option<(FileReader, Instant)>,
    next_send: Instant,
}

fn name_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl SourceTask {
    pub fn new(
        config: Arc<Config>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
        commits: Option<Commits>,
        stop: CancellationToken,
    ) -> Self {
        let progress = offset.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        Self {
            config,
            outlet,
            connectivity,
            commits,
            stop,
            progress,
            watches: BTreeMap::new(),
            rotated: None,
            next_send: Instant::now(),
        }
    }

    pub async fn run(mut self) -> Option<SourceOffset> {
        let mut is_first = true;
        let mut is_only = self.config.interval.is_none();
        let mut next_round = Instant::now();
        loop {
            let started = Instant::now();
            let is_scheduled = next_round <= started;
            if is_scheduled {
                next_round = started + self.config.interval.unwrap_or(WATCH_PERIOD);
            }
            let listing = self.blocking(list).await;
            let is_folder = listing.as_ref().is_ok_and(|listing| listing.is_folder);
            is_only &= !is_folder;
            let round = Round { is_first, is_scheduled, is_folder, is_only, being_written: None };
            let outcome = match listing {
                Ok(listing) => self.read_listed(listing, round).await,
                Err(error) => Err(error),
            };
            if self.stop.is_cancelled() {
                break;
            }
            match &outcome {
                Ok(()) => self.connectivity.up(),
                Err(error) => self.connectivity.down(error),
            }
            self.outlet.caught_up();
            if is_only {
                self.outlet.end(outcome.map_err(SourceError::new));
                return None;
            }
            is_first = false;
            let next_quiet = self.next_quiet(started).filter(|_| self.config.interval > Some(WATCH_PERIOD));
            if !self.wait_until(next_quiet.map_or(next_round, |quiet| quiet.min(next_round))).await {
                break;
            }
        }
        serde_json::to_vec(&self.progress).ok()
    }

    /// When the next file goes quiet that something waits for.
    fn next_quiet(&self, after: Instant) -> Option<Instant> {
        let waiting = self.watches.values().filter(|it| it.is_unended || self.config.after_read != AfterRead::Keep);
        waiting.map(|watch| watch.quiet_at).filter(|&quiet_at| quiet_at > after).min()
    }

    async fn read_listed(&mut self, listing: Listing, mut round: Round) -> Result<(), FileError> {
        let listed: HashSet<_> = listing.files.iter().map(|(_, path)| name_of(path)).collect();
        self.progress.retain(|name, _| listed.contains(name));
        self.watches.retain(|name, _| listed.contains(name));
        for (stamp, path) in listing.files {
            if self.stop.is_cancelled() {
                break;
            }
            let name = name_of(&path);
            let is_ready = self.take_note(&name, &path, stamp, &round).await?;
            self.read_rotated().await?;
            let Some(mut watch) = is_ready.then(|| self.watches.remove(&name)).flatten() else { continue };
            let outcome = self.attend(&name, &path, &mut watch, &mut round).await;
            watch.is_set_aside |= outcome.is_err() && round.is_folder;
            self.watches.insert(name, watch);
            match outcome {
                Err(error) if round.is_folder => self.report(error).await,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Brings what is known of a file up to date with its `stamp`, and says whether this round may read it.
    async fn take_note(&mut self, name: &str, path: &Path, stamp: Stamp, round: &Round) -> Result<bool, FileError> {
        let is_replayed = !round.is_folder && !round.is_only && self.config.after_read == AfterRead::Keep;
        let known = self.progress.get(name).copied();
        if let Some(progress) = known.filter(|progress| progress.stamp == stamp) {
            if is_replayed && round.is_scheduled && progress.is_done && !progress.has_grown {
                self.progress.insert(name.to_owned(), Progress::new(stamp));
            }
            self.watches.entry(name.to_owned()).or_insert_with(|| Watch::new(stamp.age()));
            return Ok(true);
        }
        if !round.is_scheduled {
            return Ok(false);
        }
        let progress = match known.filter(|_| !self.config.replaces_rows) {
            Some(known) => {
                let path = path.to_owned();
                let follow = move |config: &Config| Ok(known.after_change(&path, stamp, &config.layout, is_replayed));
                self.blocking(follow).await?
            }
            None => Progress::new(stamp),
        };
        let watch = match self.watches.remove(name) {
            // A change that was seen has just happened, whatever the clock of a file server says.
            Some(old) => {
                let mut reader = old.reader;
                let replaced = reader.take_if(|_| progress.prefix.is_none());
                if let Some(replaced) = replaced.filter(|_| is_replayed) {
                    let path = path.to_owned();
                    let moved = self.blocking(move |_| Ok(Some(replaced).filter(|it| !it.is_of(&path)))).await?;
                    self.rotated = moved.map(|reader| (reader, Instant::now() + QUIET_PERIOD));
                }
                Watch { reader, warnings: old.warnings, ..Watch::new(Duration::ZERO) }
            }
            None => Watch::new(stamp.age()),
        };
        self.progress.insert(name.to_owned(), progress);
        self.watches.insert(name.to_owned(), watch);
        // A file that has just appeared in a watched folder waits one round, in which most writers finish.
        Ok(progress.has_grown || round.is_first || self.config.interval.is_some())
    }

    /// Sends what has been added to a log since it was moved away.
    async fn read_rotated(&mut self) -> Result<(), FileError> {
        let Some((reader, until)) = self.rotated.take() else { return Ok(()) };
        let mut rest = ParallelReader::new(self.config.clone(), reader);
        // The file has no name any more under which a restart could find it.
        let outcome = self.send_rows("", &mut rest, &mut Progress::default()).await?;
        let may_grow = matches!(outcome, Some(Err(error)) if is_unfinished(&error)) && Instant::now() < until;
        self.rotated = rest.into_reader().filter(|_| may_grow).map(|reader| (reader, until));
        Ok(())
    }

    /// Reads what is new in a file, and disposes of the file if its time has come.
    async fn attend(&mut self, name: &str, path: &Path, watch: &mut Watch, round: &mut Round) -> Result<(), FileError> {
        let Some(mut progress) = self.progress.get(name).copied().filter(|_| !watch.is_set_aside) else {
            return Ok(());
        };
        let is_finished = round.is_only || watch.is_quiet();
        if !progress.is_done && (is_finished || !watch.is_unended) {
            let ending = match is_finished {
                _ if round.is_only || self.config.replaces_rows || self.config.layout.is_whole() => EndOfFile::Always,
                true => EndOfFile::AtSize(progress.stamp.bytes),
                false => EndOfFile::NotYet,
            };
            let outcome = self.read_file(name, path, ending, &mut progress, watch).await;
            self.progress.insert(name.to_owned(), progress);
            outcome?;
        }
        watch.reader.take_if(|_| round.is_folder && watch.quiet_at + IDLE_READER_TIMEOUT <= Instant::now());
        if progress.is_done && is_finished && self.config.after_read != AfterRead::Keep {
            self.dispose_of(name, path, progress, watch, round).await?;
        }
        Ok(())
    }

    async fn read_file(
        &mut self,
        name: &str,
        path: &Path,
        ending: EndOfFile,
        progress: &mut Progress,
        watch: &mut Watch,
    ) -> Result<(), FileError> {
        let kept = watch.reader.take().filter(|_| ending == EndOfFile::NotYet);
        let listed = path.to_owned();
        let place = *progress;
        let (prefix, reader) = self.blocking(move |config| open(config, &listed, place, ending, kept)).await?;
        progress.prefix = prefix;
        let Some(reader) = reader else {
            watch.is_unended = true;
            return Ok(());
        };
        self.connectivity.up();
        let mut trips = ParallelReader::new(self.config.clone(), reader);
        let Some(outcome) = self.send_rows(name, &mut trips, progress).await? else { return Ok(()) };
        let reader = trips.into_reader();
        for warning in reader.iter().flat_map(FileReader::warnings) {
            if !watch.warnings.contains(&warning) {
                tracing::warn!("{path:?}: {}", warning.escape_debug());
            }
        }
        watch.warnings = reader.as_ref().map(FileReader::warnings).unwrap_or_default();
        let has_reached_end = outcome.is_ok();
        watch.is_unended = match outcome {
            Ok(()) => false,
            Err(error) if is_unfinished(&error) => {
                is_cut_short(&error) || reader.as_ref().is_none_or(FileReader::has_unfinished_record)
            }
            Err(error) => return Err(FileError::unreadable(path, error)),
        };
        progress.had_faults |= reader.as_ref().is_some_and(FileReader::is_header_doubtful);
        progress.is_done = !watch.is_unended;
        progress.was_finished = has_reached_end;
        let has_room = || self.watches.values().filter(|it| it.reader.is_some()).count() < MAX_OPEN_READERS;
        let may_go_on = progress.has_grown && ending == EndOfFile::NotYet && !has_reached_end;
        watch.reader = reader.filter(|reader| may_go_on && reader.can_resume(&self.config.layout) && has_room());
        Ok(())
    }

    /// Gives how the file ended, or `None` where the source is stopped first.
    async fn send_rows(
        &mut self,
        name: &str,
        trips: &mut ParallelReader,
        progress: &mut Progress,
    ) -> Result<Option<io::Result<()>>, FileError> {
        let pace = self.config.send_interval;
        // A table's rows go together, so that no join sees a part of them.
        let is_gathered = self.config.replaces_rows && pace.is_none();
        let mut gathered = Batch::default();
        let mut gathered_bytes = 0;
        loop {
            if pace.is_some() && !self.wait_until(self.next_send).await {
                return Ok(None);
            }
            let (batches, outcome) = trips.next().await?;
            for Decoded { batch, records, has_failed_row } in batches {
                if self.stop.is_cancelled() {
                    return Ok(None);
                }
                progress.had_faults |= has_failed_row;
                progress.records = records;
                if is_gathered {
                    gathered_bytes += batch.bytes();
                    batch.entries().for_each(|entry| gathered.push_entry(entry));
                } else {
                    self.send(name, batch, *progress).await;
                }
            }
            let is_complete = matches!(outcome, Ok(false));
            if is_complete || gathered_bytes > self.config.layout.limits.table_bytes {
                gathered_bytes = 0;
                self.send(name, std::mem::take(&mut gathered), *progress).await;
            }
            if !matches!(outcome, Ok(true)) {
                return Ok(Some(outcome.map(drop)));
            }
        }
    }

    async fn send(&mut self, name: &str, batch: Batch, progress: Progress) {
        if batch.is_empty() {
            return;
        }
        self.next_send = Instant::now() + self.config.send_interval.unwrap_or_default();
        match self.commits {
            Some(_) => {
                let offset = self.mark(name, progress);
                self.outlet.send_marked(batch, offset).await;
            }
            None => self.outlet.send(batch).await,
        }
    }

    async fn dispose_of(
        &mut self,
        name: &str,
        path: &Path,
        progress: Progress,
        watch: &mut Watch,
        round: &mut Round,
    ) -> Result<(), FileError> {
        if progress.had_faults && self.config.after_read == AfterRead::Delete {
            tracing::warn!("{path:?} is not deleted, because some of its rows failed or its header is in doubt");
            watch.is_set_aside = true;
            return Ok(());
        }
        if !self.make_durable(name, progress).await {
            return Ok(());
        }
        if round.being_written.is_none() {
            let find = |config: &Config| {
                Ok(files_being_written(&config.roots.resolve(&config.path).map_err(FileError::barred)?))
            };
            round.being_written = Some(Arc::new(self.blocking(find).await?));
        }
        let being_written = round.being_written.clone().unwrap_or_default();
        let listed = path.to_owned();
        if self.blocking(move |config| dispose(config, &listed, progress.stamp, &being_written)).await? {
            // A file that takes its name is a new one, even if it is just the same.
            self.progress.remove(name);
            *watch = Watch::new(Duration::ZERO);
        } else if round.is_only {
            tracing::warn!("{path:?} is left in place, because it is still being written");
        } else {
            watch.quiet_at = Instant::now() + QUIET_PERIOD;
        }
        Ok(())
    }

    /// The offset for when the file `name` has got to `progress`.
    fn mark(&mut self, name: &str, progress: Progress) -> SourceOffset {
        self.progress.insert(name.to_owned(), progress);
        let begun = self.progress.iter().filter(|(_, it)| it.records > 0 || it.has_grown).collect_map();
        serde_json::to_vec(&begun).unwrap_or_default()
    }

    /// Waits until no crash can make a durable rule need the file again. False where the source is
    /// stopped first.
    async fn make_durable(&mut self, name: &str, progress: Progress) -> bool {
        let Some(mut commits) = self.commits.clone() else { return true };
        let offset = self.mark(name, progress);
        self.outlet.send_marked(Batch::default(), offset.clone()).await;
        self.outlet.ask_for_checkpoint();
        let committed = async { commits.wait_for(|committed| *committed == offset).await.is_ok() };
        self.stop.run_until_cancelled(committed).await == Some(true)
    }

    async fn report(&mut self, error: FileError) {
        let mut batch = Batch::default();
        batch.push_fault(RowError::new(error));
        self.outlet.send(batch).await;
    }

    /// False where the source is stopped first.
    async fn wait_until(&mut self, deadline: Instant) -> bool {
        self.stop.run_until_cancelled(tokio::time::sleep_until(deadline)).await.is_some()
    }

    async fn blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Config) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let config = self.config.clone();
        tasks::spawn_blocking(move || work(&config)).await?
    }
}

/// The file's prefix, and a reader at its place, unless what lies before that has yet to be written.
fn open(
    config: &Config,
    listed: &Path,
    progress: Progress,
    ending: EndOfFile,
    kept: Option<FileReader>,
) -> Result<(Option<Prefix>, Option<FileReader>), FileError> {
    let path = config.roots.resolve(listed).map_err(FileError::barred)?;
    let prefix = Prefix::of(&path, progress.stamp.bytes, config.layout.file_type).ok();
    if let Some(reader) = kept.filter(|reader| reader.is_of(&path)) {
        return Ok((prefix, Some(reader)));
    }
    let sent = if config.replaces_rows { 0 } else { progress.records };
    let opened = FileReader::open(&path, &config.layout, ending);
    match opened.and_then(|mut reader| reader.skip(sent).map(|()| reader)) {
        Ok(reader) => Ok((prefix, Some(reader))),
        Err(error) if is_unfinished(&error) => Ok((prefix, None)),
        Err(error) => Err(FileError::unreadable(listed, error)),
    }
}
