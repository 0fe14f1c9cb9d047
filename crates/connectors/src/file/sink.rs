//! The file sink: which file each message goes to, and when a new one is begun.
//!
//! Invariant: a message is in its file when its delivery returns. A fault of the disk stops the
//! delivery, to be tried again; a fault of one message, such as a bad path, rejects only that one.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brooklet_codec::Format;
use brooklet_codec::compression::Compression;
use brooklet_codec::csv::Syntax;
use brooklet_codec::{HEADER_ATTRIBUTE, excerpt};
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError, Timestamp};
use brooklet_core::settings::{FromProp, Props, SettingError};
use brooklet_core::tasks;
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::append::{Appender, Framing};
use super::columns::FileColumns;
use super::rewrite::{Rewriter, names_in};
use super::unsynced::Unsynced;
use super::{FileRoots, FileType};
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Participant, Sink, Transport,
};

const MAX_OPEN_FILES: usize = 64;

/// How many characters of a header an error quotes.
const SHOWN_HEADER: usize = 100;

/// How many rendered paths keep their count towards rolling. One that is forgotten rolls early.
const MAX_SERIES: usize = 4096;

/// A buffer that a large delivery has grown beyond this is not kept.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
enum Naming {
    Prefix,
    Suffix,
}

/// When a file is finished. A limit that is not set is the largest number.
struct Rolling {
    naming: Naming,
    count: u64,
    bytes: u64,
    millis: Timestamp,
}

struct Config {
    path: String,
    framing: Framing,
    rolling: Option<Rolling>,
    /// True where a template writes the messages of a JSON file.
    must_check_json: bool,
    /// Set for a file that a spreadsheet may open.
    csv: Option<Syntax>,
    /// Whether each message comes with the names of its columns.
    names_columns: bool,
    /// Whether a CSV file that has no header is in the order of `fields`.
    has_fields: bool,
    roots: FileRoots,
    clock: Clock,
}

struct FileSink(Arc<Config>);

pub fn sink(props: &mut Props, roots: &FileRoots, clock: Clock) -> Result<Box<dyn Sink>, SettingError> {
    let path = props.take_or("path", "cache".to_owned())?;
    let fixed_part = match path.split_once("{{") {
        Some((before, _)) => before.rfind('/').map_or("", |end| &before[..=end]),
        None => &path,
    };
    let resolved =
        roots.resolve_for_writing(fixed_part.as_ref()).map_err(|reason| SettingError::about("path", reason))?;
    if fixed_part == path && (resolved.is_dir() || path.ends_with('/')) {
        return Err(SettingError::about(
            "path",
            format!("`path` must name a file, and {} is a folder", resolved.display()),
        ));
    }
    props.refuse("rollingHook", "let another program watch the folder for finished files")?;
    let framing = take_framing(props)?;
    let must_check_json = framing.file_type == FileType::Json && peek(props, "dataTemplate")?.is_some();
    let delimiter = peek(props, "delimiter")?.and_then(|it| String::from_prop(&it)).unwrap_or_else(|| ",".to_owned());
    let has_fields = props.peek("fields").and_then(Json::as_array).is_some_and(|fields| !fields.is_empty());
    let is_verbatim = props.peek("dataTemplate").is_some() && !has_fields && props.peek("dataField").is_none();
    let is_delimited = Format::of_sink(props).is_some_and(Format::is_delimited);
    let has_csv_name = [".csv", ".tsv"].iter().any(|extension| path.to_lowercase().ends_with(extension));
    let is_csv = framing.file_type == FileType::Csv || (has_csv_name && (is_delimited || is_verbatim));
    Ok(Box::new(FileSink(Arc::new(Config {
        rolling: take_rolling(props)?,
        path,
        framing,
        must_check_json,
        csv: is_csv.then(|| Syntax::exact(delimiter.into())),
        names_columns: framing.file_type == FileType::Csv && !is_verbatim,
        has_fields,
        roots: roots.clone(),
        clock,
    }))))
}

/// Reads a property that the shaping of messages is still to take.
fn peek(props: &mut Props, name: &'static str) -> Result<Option<Json>, SettingError> {
    Ok(props.take::<Json>(name)?.inspect(|value| props.set(name, value.clone())))
}

fn take_framing(props: &mut Props) -> Result<Framing, SettingError> {
    let file_type = FileType::take(props)?.unwrap_or(FileType::Lines);
    if file_type != FileType::Lines {
        let (name, needed) = if file_type == FileType::Csv { ("csv", "delimited") } else { ("json", "json") };
        if props.take::<String>("format")?.is_some_and(|format| !format.eq_ignore_ascii_case(needed)) {
            return Err(SettingError::about("format", format!("`format` must be {needed} where `fileType` is {name}")));
        }
        props.set("format", needed.into());
    }
    let mut has_header = file_type == FileType::Csv && props.take_or("hasHeader", false)?;
    let mut is_set = |name| peek(props, name).map(|value| value.is_some());
    if has_header && is_set("dataTemplate")? && !is_set("fields")? && !is_set("dataField")? {
        let message = "`hasHeader` needs column names, which the lines of `dataTemplate` lack; remove one of the two";
        props.cannot_honour("hasHeader", message);
        has_header = false;
    }
    let methods = [("gzip", Some(Compression::Gzip)), ("zstd", Some(Compression::Zstd)), ("none", None)];
    let compression = props.take_choice("compression", &methods)?.flatten();
    let is_self_delimiting = Format::of_sink(props).and_then(Format::packing).is_some();
    Ok(Framing { file_type, has_header, is_self_delimiting, compression })
}

fn take_rolling(props: &mut Props) -> Result<Option<Rolling>, SettingError> {
    props.disregard("checkInterval", "a file is whole after every write, and rolls at the next one that is due");
    let namings = [("prefix", Some(Naming::Prefix)), ("suffix", Some(Naming::Suffix)), ("none", None)];
    let naming = props.take_choice("rollingNamePattern", &namings)?.flatten();
    let count = props.take::<u64>("rollingCount")?;
    let bytes = props.take_or("rollingSize", 0u64)?;
    let millis = props.take_or("rollingInterval", Duration::ZERO)?.as_millis() as u64;
    let Some(naming) = naming else {
        // eKuiper's manager fills in its default count of a million, whether or not anyone chose it.
        let count = count.filter(|&count| count != 1_000_000).unwrap_or(0);
        for (name, limit) in [("rollingCount", count), ("rollingSize", bytes), ("rollingInterval", millis)] {
            let message =
                format!("`{name}` needs a new name for each file; set `rollingNamePattern` to prefix or suffix");
            // eKuiper also writes to the one path then, and its rules often set a count only to have the file flushed.
            if limit > 0 {
                props.warn_about(name, message);
            }
        }
        return Ok(None);
    };
    let or_never = |limit| if limit == 0 { u64::MAX } else { limit };
    let millis = or_never(millis).try_into().unwrap_or(Timestamp::MAX);
    Ok(Some(Rolling { naming, count: or_never(count.unwrap_or(1_000_000)), bytes: or_never(bytes), millis }))
}

impl Sink for FileSink {
    fn addressing(&self) -> Addressing {
        let header = self.0.names_columns.then(|| (HEADER_ATTRIBUTE.to_owned(), String::new()));
        Addressing { destination: Some(self.0.path.clone()), attributes: header.into_iter().collect() }
    }

    fn is_local(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        connectivity.up();
        let (series, buffer) = Default::default();
        Box::new(FileTransport {
            config: self.0.clone(),
            connectivity,
            series,
            open_files: 0,
            uses: 0,
            buffer,
            unsynced: OnceLock::new(),
        })
    }
}

/// The files that one rendered path stands for, and how far the latest has got.
#[derive(Default)]
struct Series {
    file: Option<(PathBuf, Appender)>,
    /// Those of the latest file, if that is CSV.
    columns: Option<FileColumns>,
    /// In the latest file's name. `None` before the first.
    stamp: Option<Timestamp>,
    started: Timestamp,
    count: u64,
    bytes: u64,
    last_use: u64,
}

/// The file that is being written.
struct Target<'a> {
    path: &'a Path,
    file: &'a mut Appender,
    columns: &'a mut Option<FileColumns>,
}

struct FileTransport {
    config: Arc<Config>,
    connectivity: Arc<Connectivity>,
    series: HashMap<String, Series>,
    /// At least as many as there are.
    open_files: usize,
    uses: u64,
    buffer: Vec<u8>,
    /// Kept only for a durable rule.
    unsynced: OnceLock<Arc<Unsynced>>,
}

/// Why a run of messages is not written.
enum Failure {
    /// These messages can never be written.
    Rejected(RowError),
    /// They wait for the disk, or for their file, to be mended.
    Waiting(DeliveryError),
}

impl Transport for FileTransport {
    fn deliver<'a>(
        &'a mut self,
        encoded_messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let outcome = self.write_all(encoded_messages, progress);
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_BUFFER_BYTES);
            outcome.inspect(|()| self.connectivity.up()).inspect_err(|error| self.connectivity.down(error))
        })
    }

    fn participant(&self) -> Option<Arc<dyn Participant>> {
        Some(self.unsynced.get_or_init(Arc::default).clone())
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        let sync = move || {
            for (path, appender) in self.series.into_values().filter_map(|series| series.file) {
                appender.sync().unwrap_or_else(|error| tracing::warn!("cannot write {path:?}: {error}"));
            }
        };
        Box::pin(async { drop(tasks::spawn_blocking(sync).await) })
    }
}

impl FileTransport {
    fn write_all(
        &mut self,
        encoded_messages: &EncodedMessages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), DeliveryError> {
        while progress.settled < encoded_messages.len() {
            let run = self.config.next_run(encoded_messages, progress.settled);
            let outcome = match self.config.is_fit(encoded_messages.get(run.start)) {
                true => self.write_run(encoded_messages, run.clone(), progress),
                false => {
                    Err(Failure::Rejected(RowError::new("`dataTemplate` must write JSON where `fileType` is json")))
                }
            };
            match outcome {
                Ok(()) => {}
                Err(Failure::Waiting(error)) => return Err(error),
                Err(Failure::Rejected(error)) => {
                    (progress.settled..run.end).for_each(|_| progress.reject(error.clone()));
                }
            }
        }
        Ok(())
    }

    /// Writes messages that have one path and one header, with one write for each file.
    fn write_run(
        &mut self,
        encoded_messages: &EncodedMessages,
        mut run: Range<usize>,
        progress: &mut DeliveryProgress,
    ) -> Result<(), Failure> {
        let EncodedMessage { destination, attributes: header, .. } = encoded_messages.get(run.start);
        self.make_room(destination);
        let config = &*self.config;
        let Some(series) = self.series.get_mut(destination) else { return Ok(()) };
        let named = Path::new(if config.is_templated() { destination } else { &config.path });
        let payload = |index| encoded_messages.get(index).payload;
        while !run.is_empty() {
            series.roll_if_due(config, named);
            let (end, bytes) = series.room(config, run.clone(), |index| payload(index).len());
            let messages = (run.start..end).map(payload);
            let write = |target: Target<'_>| config.write(target, header, messages, &mut self.buffer);
            match series.with_file(config, named, write)? {
                // The file has taken other messages, so it is these that do not fit.
                Err(Failure::Waiting(error)) if series.count > 0 => {
                    return Err(Failure::Rejected(RowError::new(error)));
                }
                written => written?,
            }
            if let (Some(unsynced), Some((path, _))) = (self.unsynced.get(), &series.file) {
                unsynced.add(path);
            }
            series.count += (end - run.start) as u64;
            series.bytes += bytes;
            run.start = end;
            progress.settled = end;
        }
        Ok(())
    }

    /// Makes sure of a series for `destination`, and that it may open a file.
    fn make_room(&mut self, destination: &str) {
        self.uses += 1;
        if !self.series.contains_key(destination) {
            if self.series.len() == MAX_SERIES {
                let median = median_use(self.series.values());
                self.series.retain(|_, series| series.last_use > median);
            }
            self.series.insert(destination.to_owned(), Series::default());
        }
        let Some(series) = self.series.get_mut(destination) else { return };
        series.last_use = self.uses;
        self.open_files += usize::from(series.file.is_none());
        if self.open_files > MAX_OPEN_FILES {
            let median = median_use(self.series.values().filter(|series| series.file.is_some()));
            self.series.values_mut().filter(|series| series.last_use <= median).for_each(|series| series.file = None);
            self.open_files = 1 + self.series.values().filter(|series| series.file.is_some()).count();
        }
    }
}

/// Dropping the older half at once keeps the cost of finding the oldest small.
fn median_use<'a>(series: impl Iterator<Item = &'a Series>) -> u64 {
    let mut uses: Vec<_> = series.map(|series| series.last_use).collect();
    uses.sort_unstable();
    uses.get(uses.len() / 2).copied().unwrap_or(0)
}

impl Config {
    fn is_templated(&self) -> bool {
        self.path.contains("{{")
    }

    fn is_fit(&self, message: EncodedMessage<'_>) -> bool {
        let elements = || serde_json::from_slice::<Vec<IgnoredAny>>(&[b"[", message.payload, b"]"].concat());
        !self.must_check_json || elements().is_ok_and(|elements| !elements.is_empty())
    }

    /// The encoded messages from `start` on that share its fate.
    fn next_run(&self, encoded_messages: &EncodedMessages, start: usize) -> Range<usize> {
        if !self.is_templated() && !self.names_columns && !self.must_check_json {
            return start..encoded_messages.len();
        }
        let kind = |message| (self.is_fit(message), message.destination, message.attributes);
        let first = kind(encoded_messages.get(start));
        start
            ..(start + 1..encoded_messages.len())
                .find(|&index| kind(encoded_messages.get(index)) != first)
                .unwrap_or(encoded_messages.len())
    }

    /// The inner error is one of the messages' columns, and not of the disk.
    fn write<'a>(
        &self,
        target: Target<'_>,
        header: &str,
        messages: impl Iterator<Item = &'a [u8]>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<Result<(), Failure>> {
        let Target { path, file, columns } = target;
        let Some(syntax) = &self.csv else { return file.append("", messages, buffer).map(Ok) };
        if self.framing.has_header && header.is_empty() && file.is_empty() {
            let reason = "a message without column names cannot be the first; list them in `fields`";
            return Ok(Err(Failure::Rejected(RowError::new(format_args!(
                "cannot write {}: {reason}",
                path.display()
            )))));
        }
        let mut rewriter = Rewriter::new(syntax, self.names_columns);
        let guarded_header = String::from_utf8_lossy(&rewriter.rewrite(header.as_bytes())).into_owned();
        if !header.is_empty() {
            let names = names_in(header, syntax);
            columns.take_if(|columns| !columns.is_current(file));
            let columns = columns.get_or_insert_with(|| {
                FileColumns::find(path, file, syntax, &names, self.framing.has_header, self.has_fields)
            });
            let Some(order) = columns.place(&names) else {
                let remedy = "move it away, or choose another `path`";
                let found = excerpt(file.first_line().unwrap_or_default().as_bytes(), SHOWN_HEADER);
                let reason = format!("its header has none of the columns {header:?}, but is `{found}`; {remedy}");
                let error = DeliveryError::failed(format_args!("cannot write {}: {reason}", path.display()));
                return Ok(Err(Failure::Waiting(error)));
            };
            if !file.is_empty() {
                columns.name_all(path, file)?;
            }
            // Only its own run adds to a file that rolls, and `fields` gives every run the same order.
            if self.rolling.is_none() && !self.has_fields {
                columns.save(path);
            }
            rewriter.reorder(order, columns.required_cells(), &columns.delimiter);
        }
        let lines: Vec<_> = messages.map(|message| rewriter.rewrite(message)).collect();
        file.append(&guarded_header, lines.iter().map(|line| &line[..]), buffer).map(Ok)
    }

    fn failure(&self, path: &Path, error: &io::Error) -> Failure {
        use ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, NotADirectory};
        use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let reason = format!("cannot write {}: {error}", path.display());
        match error.kind() {
            AlreadyExists | InvalidFilename | InvalidInput | NotADirectory => self.bad_path(reason),
            QuotaExceeded | ReadOnlyFilesystem | StorageFull => Failure::Waiting(DeliveryError::busy(reason)),
            _ if self.is_templated() => Failure::Waiting(DeliveryError::failed(reason)),
            _ => Failure::Waiting(DeliveryError::unreachable(reason)),
        }
    }

    /// A path that no file can have is the fault of the row that chose it. A fixed path can only be waited for.
    fn bad_path(&self, reason: impl std::fmt::Display) -> Failure {
        match self.is_templated() {
            true => Failure::Rejected(RowError::new(reason)),
            false => Failure::Waiting(DeliveryError::unreachable(reason)),
        }
    }
}

impl Series {
    fn roll_if_due(&mut self, config: &Config, named: &Path) {
        let Some(rolling) = &config.rolling else { return };
        let now = config.clock.now();
        let is_full = self.count >= rolling.count || self.bytes >= rolling.bytes;
        if self.stamp.is_some() && !is_full && now.saturating_sub(self.started) < rolling.millis {
            return;
        }
        // Files that begin in one millisecond still get names of their own, in order.
        let is_taken = |&stamp: &_| config.roots.resolve(&rolling.name(named, stamp)).is_ok_and(|path| path.exists());
        let stamp = (self.stamp.map_or(now, |last| now.max(last + 1))..).find(|stamp| !is_taken(stamp));
        *self = Self { stamp, started: now, last_use: self.last_use, ..Self::default() };
    }

    /// Where the part of `run` that the latest file has room for ends, and its size.
    fn room(&self, config: &Config, run: Range<usize>, size: impl Fn(usize) -> usize) -> (usize, u64) {
        let Some(rolling) = &config.rolling else { return (run.end, 0) };
        let mut bytes = 0;
        for (index, count) in run.clone().zip(self.count + 1..) {
            bytes += size(index) as u64 + 1;
            if count >= rolling.count || self.bytes + bytes >= rolling.bytes {
                return (index + 1, bytes);
            }
        }
        (run.end, bytes)
    }

    /// Opens the latest file if need be, and holds other sinks off it meanwhile.
    fn with_file<T>(
        &mut self,
        config: &Config,
        named: &Path,
        work: impl FnOnce(Target<'_>) -> io::Result<T>,
    ) -> Result<T, Failure> {
        if let Some((path, appender)) = &mut self.file {
            let _turn = config.roots.turn(path);
            if appender.refresh(path).map_err(|error| config.failure(path, &error))? {
                return work(Target { path, file: appender, columns: &mut self.columns })
                    .map_err(|error| config.failure(path, &error));
            }
        }
        self.file = None;
        // A file that rolls has no record of its columns but this, and may only have been closed to make room.
        self.columns.take_if(|_| config.rolling.is_none());
        let rolled = config.rolling.as_ref().zip(self.stamp).map(|(rolling, stamp)| rolling.name(named, stamp));
        let path = config
            .roots
            .resolve_for_writing(rolled.as_deref().unwrap_or(named))
            .map_err(|error| config.bad_path(error))?;
        let appender = Appender::open(&path, config.framing).map_err(|error| config.failure(&path, &error))?;
        let (path, appender) = self.file.insert((path, appender));
        let _turn = config.roots.turn(path);
        appender
            .refresh(path)
            .and_then(|_| work(Target { path, file: appender, columns: &mut self.columns }))
            .map_err(|error| config.failure(path, &error))
    }
}

impl Rolling {
    fn name(&self, named: &Path, stamp: Timestamp) -> PathBuf {
        let name = named.file_name().unwrap_or_default().to_string_lossy();
        let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        named.with_file_name(match self.naming {
            Naming::Prefix => format!("{stamp}-{name}"),
            Naming::Suffix => format!("{stem}-{stamp}{extension}"),
        })
    }
}
