//! Imports a file into a table, and exports a table as one.
//!
//! Invariant: an import has read and checked its whole file before it touches the table, and then
//! changes it in one write. So a rule sees all of it or none. It takes away only what it was asked to.

mod history;
mod kept_columns;
mod preview;

use std::sync::Arc;

use brooklet_codec::SettingStyle;
use brooklet_connector::file::{CsvOptions, Spelling, TableFormat, TableReader, TableWriter, check_delimiter};
use brooklet_core::data::{Envelope, Row, RowError, ShapeMemo, Text};
use brooklet_core::memory::Account;
use brooklet_core::settings::{Props, SettingError};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use brooklet_plan::{PlanOptions, Relation, RowFitter};
use brooklet_table::KeyedTable;
use bytes::Bytes;
use foldhash::HashMap;
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::history::{Subject, export_history};
use self::kept_columns::keep_stored_values;
pub use self::preview::{ImportEffects, preview_import};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

pub struct ImportOptions {
    format: Option<TableFormat>,
    /// Whether the rows that the file lacks are deleted.
    replaces: bool,
    delimiter: Option<Text>,
    spelling: Spelling,
    setting_style: SettingStyle,
}

impl ImportOptions {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let styles = [("parameters", SettingStyle::Property), ("flags", SettingStyle::Flag)];
        Ok(Self {
            format: TableFormat::take(props)?,
            replaces: props.take_or("replace", false)?,
            delimiter: props.take::<String>("delimiter")?.map(|it| check_delimiter(&it)).transpose()?,
            spelling: Spelling::take(props)?,
            setting_style: props.take_choice("remedies", &styles)?.unwrap_or_default(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    /// Those of the file.
    pub rows: usize,
    /// Fewer, where some lost to a higher version.
    pub written: usize,
    pub deleted: usize,
    pub warnings: Vec<String>,
}

/// A table, ready to be written out.
pub struct Export {
    table: Arc<KeyedTable>,
    format: TableFormat,
    columns: Vec<Text>,
}

/// Upserts every row of the file, or none. When it returns, they are on disk.
pub async fn import_rows(engine: &Engine, name: &str, file: Bytes, options: ImportOptions) -> Result<Imported> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let relation = declared.declaration.relation;
    let planning = engine.planner().plan_options();
    // It is held until the rows are in the table.
    let memory = Arc::new(engine.memory().account());
    let refused = |error: RowError| EngineError::from(error.with_reason(&format!("nothing was imported: {error}")));
    if let Some(shared) = engine.tables().shared().get(&relation.name) {
        let replaces = options.replaces;
        shared.wait_for_rows().await?;
        let account = memory.clone();
        let read = move || read_rows(&file, &options, (&table, relation), &planning, &account).map_err(refused);
        let (rows, warnings) = blocking(read).await?;
        let count = rows.len();
        return Ok(Imported { rows: count, written: count, deleted: shared.insert(rows, replaces).await?, warnings });
    }
    let import = move || {
        let (rows, warnings) = read_rows(&file, &options, (&table, relation), &planning, &memory)?;
        let (written, deleted) =
            if options.replaces { table.replace_all(&rows)? } else { (table.insert_counting(&rows)?, 0) };
        Ok(Imported { rows: rows.len(), written, deleted, warnings })
    };
    let imported = blocking(move || import().map_err(refused)).await?;
    if let Some((topic, _)) = &declared.table {
        engine.finish_write(topic).await?;
    }
    Ok(imported)
}

pub async fn export_rows(engine: &Engine, name: &str, format: TableFormat) -> Result<Export> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let relation = declared.declaration.relation;
    blocking(move || {
        let is_open = format == TableFormat::Csv && relation.mutable.is_none();
        let columns = columns_of(&table, &relation, if is_open { usize::MAX } else { 0 });
        let columns = columns?;
        if columns.len() > MAX_COLUMNS {
            let reason = format!("the rows have more than {MAX_COLUMNS} different columns; export them as JSON");
            return Err(EngineError::statement(reason));
        }
        Ok(Export { table, format, columns })
    })
    .await
}

/// The declared columns, the key, and whatever others the first `pieces` of a scan have.
fn columns_of(table: &KeyedTable, relation: &Relation, mut pieces: usize) -> Result<Vec<Text>, RowError> {
    let mut names: IndexSet<_> = relation.schema.names().map(Text::from).chain(relation.options.key.clone()).collect();
    let mut seen = ShapeMemo::default();
    if pieces > 0 {
        table.scan(&[], Envelope::default(), |piece| {
            for event in piece.events() {
                seen.get(event.row.shape, |shape| names.extend(shape.columns().iter().map(|it| it.name.clone())));
            }
            pieces -= 1;
            pieces > 0 && names.len() <= MAX_COLUMNS
        })?;
    }
    Ok(names.into_iter().collect())
}

/// What an import holds for each row besides its values, to find keys that come twice and to undo a failure.
const ROW_BOOKKEEPING_BYTES: usize = 128;

/// The rows as the table is to have them, and the warnings about the file.
fn read_rows(
    file: &Bytes,
    options: &ImportOptions,
    (table, relation): (&KeyedTable, Arc<Relation>),
    planning: &PlanOptions,
    memory: &Account,
) -> Result<(Vec<Row>, Vec<String>), RowError> {
    let csv = CsvOptions {
        setting_style: Some(options.setting_style),
        delimiter: options.delimiter.clone(),
        has_header: true,
        schema: relation.schema.clone(),
        likely_names: columns_of(table, &relation, usize::from(relation.schema.is_schemaless()))?,
        spelling: options.spelling.keeping_dates(relation.options.timestamp_format.is_some()),
        infers_types: true,
        limits: planning.limits,
        ..CsvOptions::default()
    };
    let mut reader = TableReader::open(file, options.format, &csv).map_err(RowError::new)?;
    if reader.is_blank() {
        return Err(RowError::new("the file is empty"));
    }

    let has_versions = relation.mutable.as_ref().is_some_and(|layout| layout.version.is_some());
    let mut fitter = RowFitter::new(relation.clone(), planning).map_err(RowError::new)?;
    let mut rows = Vec::new();
    let mut given = Vec::new();
    let mut lines_by_key = HashMap::default();
    let mut bytes = 0;
    while let Some((line, row)) = reader.next_row().map_err(RowError::new)? {
        given.push(row.view().shape.clone());
        let (row, key) = fitter.fit(&row).map_err(|error| RowError::new(format!("line {line}: {error}")))?;
        if !has_versions && let Some(earlier) = lines_by_key.insert(key.clone(), line) {
            let key = key.iter().map(|part| part.describe()).collect::<Vec<_>>().join(" and ");
            return Err(RowError::new(format!(
                "lines {earlier} and {line} have the same key, {key}; keep one of them"
            )));
        }
        bytes += row.view().bytes();
        if bytes > planning.limits.table_bytes {
            return Err(RowError::new("the rows take more than `limits.table_bytes`; split the file, or raise that"));
        }
        memory.grow_to(file.len() + bytes + rows.len() * ROW_BOOKKEEPING_BYTES).map_err(RowError::new)?;
        rows.push(row);
    }
    if rows.is_empty() && options.replaces && !table.is_empty() {
        let name = &relation.name;
        return Err(RowError::new(format!(
            "the file has no rows; to delete all of the table's, use DELETE FROM {name}"
        )));
    }
    let mut warnings = reader.warnings();
    warnings.extend(fitter.finish()?);
    keep_stored_values(&mut rows, &given, table, &relation)?;
    Ok((rows, warnings))
}

impl Export {
    /// It may count rows that have expired.
    pub fn row_count(&self) -> usize {
        self.table.len()
    }

    /// Blocking. Hands over the file a piece at a time, for as long as `send` takes them.
    pub fn write(self, mut send: impl FnMut(Vec<u8>) -> Result<(), RowError>) -> Result<(), RowError> {
        let mut out = Vec::new();
        let mut outcome = Ok(());
        let mut writer = TableWriter::start(self.format, self.columns, &mut out);
        self.table.scan(&[], Envelope::default(), |piece| {
            let written = piece.events().try_for_each(|event| writer.write(event.row, &mut out));
            outcome = written.and_then(|()| send(std::mem::take(&mut out)));
            outcome.is_ok()
        })?;
        outcome?;
        writer.finish(&mut out);
        send(out)
    }
}
