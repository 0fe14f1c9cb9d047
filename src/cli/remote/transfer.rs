//! `brooklet import` and `brooklet export`.
//!
//! Invariant: an export that fails leaves an earlier file of its name as it was.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::Body;
use brooklet_core::data::counted;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::client::{Remote, escaped};
use super::sql::PeriodFlags;
use crate::api::{ROWS_HEADER, WARNINGS_HEADER};
use crate::cli::saved::{FORMATS, Saved, check_export_name, format_of};
use crate::cli::{Failure, output};
use crate::transfer::Imported;

const PIECE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Import {
    /// A keyed table, a mutable stream, or a link to one
    table: String,
    /// CSV with a header, .xlsx, JSON or JSON Lines, compressed or not; `-` for standard input
    file: PathBuf,
    /// Also delete the rows that the file does not have
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    saved: Saved,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Export {
    /// A keyed table or a link to one; or for history, a stream, a view, "results('RULE')" or a SELECT
    #[arg(value_name = "NAME")]
    table: String,
    /// [default: standard output]
    file: Option<PathBuf>,
    /// [default: by the file's extension, or else csv]
    #[arg(long, value_parser = FORMATS, conflicts_with = "json")]
    format: Option<String>,
    #[command(flatten)]
    period: PeriodFlags,
    #[command(flatten)]
    remote: Remote,
}

/// It is drawn only if standard error is a terminal, and leaves no trace there.
pub fn progress(total: Option<u64>, metrics_snapshot: &str) -> Result<ProgressBar, Failure> {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {{msg:9}} {{wide_bar}} {metrics_snapshot}"))?;
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

pub fn import(arguments: &Import) -> Result<(), Failure> {
    let Import { table, file, replace, saved, remote } = arguments;
    let cannot_read = |error: io::Error| format!("cannot read {}: {error}", file.display());
    let (source, size): (Box<dyn Read + Send>, _) = if file == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let mut opened = BufReader::new(File::open(file).map_err(cannot_read)?);
        // A folder opens, and fails only here.
        opened.fill_buf().map_err(cannot_read)?;
        let size = opened.get_ref().metadata().ok().filter(fs::Metadata::is_file).map(|it| it.len());
        (Box::new(opened), size)
    };
    let parameters = saved.settings(file).chain(replace.then_some(("replace", "true"))).chain([("remedies", "flags")]);
    let query: Vec<_> = parameters.map(|(name, value)| format!("{name}={}", escaped(value))).collect();

    let client = remote.client()?;
    let bar = progress(size, "{bytes}/{total_bytes}")?.with_message("sending");
    let call = format!("POST /tables/{}/import?{}", escaped(table), query.join("&"));
    let reply = client.call(&call, upload(source, bar.clone()));
    bar.finish_and_clear();
    let reply = reply?;
    if remote.json {
        return output::line(reply.text()?);
    }
    let Imported { rows, written, deleted, warnings } = reply.json()?;
    warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    let mut summary = format!("imported {} into {table}", counted(written, "row"));
    if written < rows {
        summary += &format!(", and left out {} that lost to a higher version", rows - written);
    }
    if *replace {
        summary += &format!(", and deleted {deleted}");
    }
    output::line(summary)
}

/// A read that fails breaks the request, so the server imports nothing.
fn upload(mut source: impl Read + Send + 'static, bar: ProgressBar) -> Body {
    let pieces = std::iter::from_fn(move || {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        let read = source.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece);
        bar.inc(piece.len() as u64);
        if read.as_ref().is_ok_and(|&count| count == 0) {
            bar.set_message("importing");
            return None;
        }
        Some(read.map(|_| piece))
    });
    Body::from_stream(futures_util::stream::iter(pieces))
}

pub fn export(Export { table, file, format, period, remote }: &Export) -> Result<(), Failure> {
    let file = file.as_deref().filter(|&file| file != Path::new("-"));
    let format = format.as_deref().or(file.and_then(format_of)).unwrap_or(if remote.json { "json" } else { "csv" });
    file.map_or(Ok(()), |file| check_export_name(file, format))?;
    let mut path = match table.trim().contains(char::is_whitespace) {
        true => format!("/sql/export?sql={}&format={format}", escaped(table)),
        false => format!("/tables/{}/export?format={format}", escaped(table)),
    };
    period.given().for_each(|(name, time)| path += &format!("&{name}={}", escaped(time)));
    let client = remote.client()?;
    let reading = progress(None, "{elapsed}")?.with_message("reading");
    let reply = client.get(&path);
    reading.finish_and_clear();
    let reply = reply?;
    for (warnings, _) in form_urlencoded::parse(reply.header(WARNINGS_HEADER).unwrap_or_default().as_bytes()) {
        warnings.lines().for_each(|warning| output::note(format!("warning: {warning}")));
    }
    if file.is_none() && io::stdout().is_terminal() {
        return BufReader::new(reply).lines().try_for_each(|line| output::line(line?.trim_start_matches('\u{feff}')));
    }
    let bar = progress(reply.header(ROWS_HEADER).and_then(|rows| rows.parse().ok()), "{human_pos}/{human_len} rows")?;
    let download = |write: &mut dyn FnMut(&[u8]) -> Result<(), Failure>| {
        let mut reply = BufReader::with_capacity(PIECE_BYTES, reply);
        while let piece @ [_, ..] = reply.fill_buf()? {
            write(piece)?;
            let size = piece.len();
            let lines = memchr::memchr_iter(b'\n', piece).count() as u64;
            bar.set_position((bar.position() + lines).min(bar.length().unwrap_or(u64::MAX)));
            reply.consume(size);
        }
        Ok(())
    };
    bar.set_message("exporting");
    match file {
        Some(file) => save(file, Access::AsBefore, download),
        None => download(&mut output::bytes),
    }
}

/// Who may read a file that is saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Whoever could read the file that it replaces, or else any new file.
    AsBefore,
    /// Only its owner, since it holds secrets.
    Owner,
}

/// Opens a file for writing, and settles who may read it before it holds anything.
fn open(path: &Path, options: &mut fs::OpenOptions, access: Access) -> io::Result<File> {
    #[cfg(unix)]
    if access == Access::Owner {
        use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
        let file = options.write(true).mode(0o600).open(path)?;
        // The mode counts only for a new file, and a link may lead to an old one.
        if file.metadata()?.is_file() {
            file.set_permissions(fs::Permissions::from_mode(0o600))?;
        }
        return Ok(file);
    }
    options.write(true).open(path)
}

/// Writes beside the file and then takes its place, unless it is a device, a pipe or a link.
pub fn save(
    path: &Path,
    access: Access,
    download: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<(), Failure>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let cannot_write = |error: io::Error| Failure::from(format!("cannot write {}: {error}", path.display()));
    let earlier = path.symlink_metadata().ok();
    if earlier.as_ref().is_some_and(|it| !it.is_file()) {
        let mut file = open(path, File::options().create(true).truncate(true), access).map_err(cannot_write)?;
        return download(&mut |piece| file.write_all(piece).map_err(cannot_write));
    }
    let draft = path.with_added_extension(format!("{}.partial", std::process::id()));
    let mut file = open(&draft, File::options().create_new(true), access).map_err(cannot_write)?;
    let earlier = earlier.filter(|_| access == Access::AsBefore);
    let saved = (earlier.map_or(Ok(()), |it| file.set_permissions(it.permissions())).map_err(cannot_write))
        .and_then(|()| download(&mut |piece| file.write_all(piece).map_err(cannot_write)))
        .and_then(|()| file.sync_all().and_then(|()| fs::rename(&draft, path)).map_err(cannot_write));
    saved.inspect_err(|_| _ = fs::remove_file(&draft))
}
