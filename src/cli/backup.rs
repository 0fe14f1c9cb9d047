//! `brooklet backup` and `brooklet restore`.
//!
//! Invariant: an archive gets its name only once all of it has been checked and synced.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use brooklet_store::{self as store, BackupError, BackupScope, Contents, Store, StoreError};

use super::Failure;
use super::config::{Config, Flags};
use super::remote;

const STANDARD_STREAM: &str = "-";

#[derive(clap::Args)]
pub struct Arguments {
    /// The archive, or - for a pipe
    #[arg(value_name = "FILE")]
    archive: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct BackupArguments {
    #[command(flatten)]
    common: Arguments,
    /// Leave out the recorded input and results of rules
    #[arg(long)]
    no_history: bool,
}

pub fn backup(BackupArguments { common, no_history }: &BackupArguments) -> Result<(), Failure> {
    let Arguments { archive, flags } = common;
    let scope = if *no_history { BackupScope::WithoutHistory } else { BackupScope::All };
    let config = Config::load(flags)?;
    let is_piped = archive == Path::new(STANDARD_STREAM);
    if is_piped && io::stdout().is_terminal() {
        return Err("an archive cannot be shown on a terminal; name a file".into());
    }
    if !is_piped && archive.symlink_metadata().is_ok() {
        return Err(format!("{} exists already; remove it, or name another file", archive.display()).into());
    }
    let source: Box<dyn Read> = match Store::backup_folder(&config.data, scope) {
        Ok(backup) => Box::new(backup.into_reader()),
        Err(BackupError::Store(StoreError::InUse { .. })) => remote::backup(&config, scope)?,
        Err(error) => return Err(error.into()),
    };
    let Contents { files, bytes } = if is_piped { copy(source, io::stdout().lock())? } else { save(source, archive)? };
    eprintln!("backed up {files} files ({bytes} bytes) of {}", config.data.display());
    Ok(())
}

pub fn restore(Arguments { archive, flags }: &Arguments) -> Result<(), Failure> {
    let data = Config::load(flags)?.data;
    let source: Box<dyn Read> = if archive == Path::new(STANDARD_STREAM) {
        Box::new(io::stdin().lock())
    } else {
        Box::new(File::open(archive).map_err(|error| format!("cannot read {}: {error}", archive.display()))?)
    };
    let Contents { files, bytes } = store::restore(BufReader::new(source), &data)?;
    eprintln!("restored {files} files ({bytes} bytes) into {}", data.display());
    Ok(())
}

fn save(source: impl Read, archive: &Path) -> Result<Contents, Failure> {
    let draft = archive.with_added_extension(format!("{}.partial", std::process::id()));
    let cannot_write = |error: io::Error| format!("cannot write {}: {error}", archive.display());
    let mut options = File::options();
    // Definitions hold passwords.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create_new(true).open(&draft).map_err(cannot_write)?;
    let saved = copy(source, &file).map_err(Failure::from).and_then(|contents| {
        file.sync_all().and_then(|()| fs::rename(&draft, archive)).map_err(cannot_write)?;
        if cfg!(unix) {
            File::open(archive.parent().unwrap_or(archive).join("."))
                .and_then(|folder| folder.sync_all())
                .map_err(cannot_write)?;
        }
        Ok(contents)
    });
    saved.inspect_err(|_| _ = fs::remove_file(&draft))
}

fn copy(from: impl Read, to: impl Write) -> Result<Contents, BackupError> {
    let mut tee = Tee { from, to: BufWriter::new(to) };
    let contents = store::verify(&mut tee)?;
    tee.to.flush().map(|()| contents).map_err(BackupError::Transfer)
}

/// Writes whatever is read through it.
struct Tee<R, W> {
    from: R,
    to: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(into)?;
        self.to.write_all(&into[..count]).map(|()| count)
    }
}
