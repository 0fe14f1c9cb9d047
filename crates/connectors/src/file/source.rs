//! The file source's properties, checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::text::take_encoding;
use brooklet_codec::{Decoding, SettingStyle};
use brooklet_core::clock::Clock;
use brooklet_core::data::Text;
use brooklet_core::settings::{Limits, Props, SettingError};

use super::csv::{CsvOptions, Spelling, check_delimiter, repeated_name};
use super::reader::Layout;
use super::row_check::RowCheck;
use super::task::SourceTask;
use super::{FileRoots, FileType};
use brooklet_connector::{Connectivity, OpenSource, Outlet, Source, SourceOffset, polling};

#[derive(Debug, PartialEq)]
pub enum AfterRead {
    Keep,
    Delete,
    MoveTo(PathBuf),
}

pub struct Config {
    /// A file or a folder. Not resolved, because a link in it may be pointed elsewhere later.
    pub path: PathBuf,
    pub layout: Layout,
    pub interval: Option<Duration>,
    pub send_interval: Option<Duration>,
    pub after_read: AfterRead,
    /// Set where a file with a row that fails must not be deleted.
    pub row_check: Option<RowCheck>,
    /// Whether each reading of a file is to replace the rows of the last, as in a table.
    pub replaces_rows: bool,
    pub roots: FileRoots,
    pub clock: Clock,
}

struct FileSource(Arc<Config>);

/// What the definition of the stream or table says, beyond its properties.
pub struct Stream {
    /// Whether it says how its times are written.
    pub has_time_format: bool,
    /// Whether it is a table that holds all that its files do.
    pub is_whole_table: bool,
    pub row_check: RowCheck,
}

pub fn source(
    datasource: &str,
    decoding: Decoding,
    stream: Stream,
    props: &mut Props,
    roots: &FileRoots,
    clock: Clock,
    limits: &Limits,
) -> Result<Box<dyn Source>, SettingError> {
    let path = locate(&props.take_or("path", "data".to_owned())?, datasource, roots);
    let resolved = roots.resolve(&path).map_err(|reason| SettingError::about("DATASOURCE", reason))?;
    if !resolved.exists() {
        props.warn_about("DATASOURCE", format!("{} does not exist yet", resolved.display()));
    }
    props.disregard("parallel", "files are read one after another, so that their rows stay in order");
    let mut period = |name| props.take(name).map(|period| period.filter(|period: &Duration| !period.is_zero()));
    let interval = period("interval")?;
    let send_interval = period("sendInterval")?;
    let after_read = take_after_read(props, roots)?;
    let mut layout = take_layout(props, decoding, limits)?;
    layout.csv.spelling = layout.csv.spelling.keeping_dates(stream.has_time_format);
    let config = Config {
        path,
        layout,
        interval,
        send_interval,
        row_check: (after_read == AfterRead::Delete).then_some(stream.row_check),
        replaces_rows: stream.is_whole_table,
        after_read,
        roots: roots.clone(),
        clock,
    };
    Ok(Box::new(FileSource(Arc::new(config))))
}

/// eKuiper puts even an absolute DATASOURCE below `path`. Here it stands alone if it can.
fn locate(folder: &str, datasource: &str, roots: &FileRoots) -> PathBuf {
    let alone = Path::new(datasource);
    if folder == "data" && alone.is_absolute() {
        let below = roots.resolve(&Path::new(folder).join(datasource.trim_start_matches('/')));
        if !below.is_ok_and(|below| below.exists()) {
            return alone.to_owned();
        }
    }
    Path::new(folder).join(datasource.trim_start_matches('/'))
}

fn take_after_read(props: &mut Props, roots: &FileRoots) -> Result<AfterRead, SettingError> {
    match (props.take_or("actionAfterRead", 0u64)?, props.take::<String>("moveTo")?) {
        (0, _) => Ok(AfterRead::Keep),
        (1, _) => Ok(AfterRead::Delete),
        (2, Some(folder)) => roots
            .resolve(folder.as_ref())
            .map(AfterRead::MoveTo)
            .map_err(|reason| SettingError::about("moveTo", reason)),
        (2, None) => {
            Err(SettingError::about("actionAfterRead", "`actionAfterRead` 2 moves each file; set `moveTo` to a folder"))
        }
        (other, _) => Err(SettingError::about(
            "actionAfterRead",
            format!("`actionAfterRead` must be 0 (keep), 1 (delete) or 2 (move), not {other}"),
        )),
    }
}

pub(super) fn take_layout(props: &mut Props, mut decoding: Decoding, limits: &Limits) -> Result<Layout, SettingError> {
    let file_type = FileType::take(props)?.unwrap_or(FileType::Json);
    let encoding = take_encoding(props)?;
    let layout = Layout {
        file_type,
        csv: CsvOptions { limits: *limits, ..take_csv(props, file_type, &decoding)? },
        decompression: decoding.take_decompression(),
        decoding,
        encoding,
        ignore_start_lines: props.take_or("ignoreStartLines", 0)?,
        ignore_end_lines: props.take_or("ignoreEndLines", 0)?,
        limits: *limits,
    };
    if layout.is_whole() && (layout.ignore_start_lines > 0 || layout.ignore_end_lines > 0) {
        let reason = "`ignoreStartLines` and `ignoreEndLines` need a file of lines; set `fileType` to lines or csv";
        return Err(SettingError::new(reason));
    }
    Ok(layout)
}

fn take_csv(props: &mut Props, file_type: FileType, decoding: &Decoding) -> Result<CsvOptions, SettingError> {
    if file_type != FileType::Csv {
        ["hasHeader", "columns", "delimiter", "decimal", "dates"]
            .into_iter()
            .for_each(|name| props.disregard(name, "`fileType` is not csv"));
        return Ok(CsvOptions::default());
    }
    let of_stream = Some(decoding.delimiter()).filter(|&delimiter| delimiter != ",").map(Text::from);
    let delimiter = of_stream.or(props.take::<String>("delimiter")?.map(Text::from));
    let delimiter = delimiter.map(|delimiter| check_delimiter(&delimiter)).transpose()?;
    let columns: Vec<String> = props.take_or("columns", Vec::new())?;
    if let Some(name) = repeated_name(&columns) {
        return Err(SettingError::about("columns", format!("`columns` has {name:?} twice; rename one")));
    }
    Ok(CsvOptions {
        setting_style: Some(SettingStyle::Property),
        delimiter,
        has_header: props.take_or("hasHeader", false)?,
        columns,
        schema: decoding.schema().clone(),
        spelling: Spelling::take(props)?,
        is_source: true,
        ..CsvOptions::default()
    })
}

impl Source for FileSource {
    fn is_pushed(&self) -> bool {
        false
    }

    fn keeps_its_rows(&self) -> bool {
        true
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        polling::spawn(|stop| SourceTask::new(self.0.clone(), outlet, connectivity, offset, None, stop).run())
    }

    fn open_durable(
        &self,
        _name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        polling::spawn_durable(|stop, commits| {
            SourceTask::new(self.0.clone(), outlet, connectivity, offset, Some(commits), stop).run()
        })
    }
}
