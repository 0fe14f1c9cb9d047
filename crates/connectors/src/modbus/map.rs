//! A register map: the points of a stream or sink, from its properties or from a CSV file.
//!
//! Invariant: a map is taken whole or refused whole, and no two of its points have one name.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use brooklet_connector::ConnectorContext;
use brooklet_connector::file::contents::read_document;
use brooklet_connector::file::{CsvOptions, FileRoots, PathError, TableReader};
use brooklet_core::data::Row;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_core::tasks;
use foldhash::HashSet;
use serde_json::Value as Json;

use super::point::{Order, Point, PointType, Scaling, Table};
use super::vocabulary::{self, FIELDS, Header, HeaderError, NOTES, is_among};

const MAX_POINTS: usize = 65_536;
/// What one request can write.
const MAX_STRING_REGISTERS: u64 = 123;

const ORDERS: [(&str, Order); 4] =
    [("ABCD", Order::Abcd), ("CDAB", Order::Cdab), ("BADC", Order::Badc), ("DCBA", Order::Dcba)];

/// The points that `points` gives.
pub struct RegisterMap {
    pub points: Vec<Point>,
    /// Where they were read, if not in the properties.
    pub file: Option<MapFile>,
}

/// A file of points.
#[derive(Clone)]
pub struct MapFile {
    path: PathBuf,
    roots: FileRoots,
    limits: Limits,
    default_order: Order,
    /// What the file was like when the stream or action was checked.
    pub first_version: Option<FileVersion>,
}

/// Changes when a file is saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileVersion {
    modified: SystemTime,
    bytes: u64,
}

/// Why a map cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum MapError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("{place}: {cause}")]
    Point { place: String, cause: SettingError },
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("it must have from 1 to {MAX_POINTS} points")]
    Size,
}

/// The points so far.
struct MapBuilder {
    points: Vec<Point>,
    names: HashSet<String>,
    default_order: Order,
}

impl RegisterMap {
    pub fn take(props: &mut Props, engine: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let default_order = props.take_choice("order", &ORDERS)?.unwrap_or(Order::Abcd);
        match props.take::<Json>("points")? {
            Some(Json::Array(items)) => {
                let points = listed(&items, default_order);
                let points = points.map_err(|error| SettingError::about("points", format!("`points`: {error}")))?;
                Ok(Self { points, file: None })
            }
            Some(Json::String(path)) => {
                let roots = engine.roots.clone();
                let limits = *engine.limits;
                let mut file = MapFile { path: path.into(), roots, limits, default_order, first_version: None };
                file.first_version = file.version();
                let (points, warnings) =
                    file.read().map_err(|error| SettingError::about("points", file.describe(error)))?;
                warnings.into_iter().for_each(|warning| props.warn_about("points", file.describe(warning)));
                Ok(Self { points, file: Some(file) })
            }
            _ => Err(SettingError::about(
                "points",
                r#"`points` must be a list such as [{"name": "volts", "address": 0, "type": "f32"}], or a CSV file's path"#,
            )),
        }
    }
}

fn listed(items: &[Json], default_order: Order) -> Result<Vec<Point>, MapError> {
    let mut builder = MapBuilder::new(default_order);
    for (index, item) in items.iter().enumerate() {
        let at_point = |cause| MapError::Point { place: format!("point {}", index + 1), cause };
        let members = item.as_object().ok_or_else(|| at_point(SettingError::new("it must be an object")))?;
        if let Some(unknown) = members.keys().find(|name| !is_among(name, &FIELDS) && !is_among(name, &NOTES)) {
            let message = format!("`{unknown}` is unknown; a point has {}", FIELDS.join(", "));
            return Err(at_point(SettingError::new(message)));
        }
        builder.add(Props::new(members)).map_err(at_point)?;
    }
    builder.finish()
}

impl MapFile {
    /// `None` where the file cannot be found. It blocks.
    pub fn version(&self) -> Option<FileVersion> {
        let metadata = self.roots.resolve(&self.path).ok()?.metadata().ok()?;
        Some(FileVersion { modified: metadata.modified().ok()?, bytes: metadata.len() })
    }

    /// As [`MapFile::version`], off the runtime's threads.
    pub async fn version_now(&self) -> Option<FileVersion> {
        let file = self.clone();
        tasks::spawn_blocking(move || file.version()).await.ok()?
    }

    /// Puts the file's name before something that is said of it.
    pub fn describe(&self, remark: impl std::fmt::Display) -> String {
        let path = self.roots.resolve(&self.path).unwrap_or_else(|_| self.path.clone());
        format!("`points`: {}: {remark}", path.display())
    }

    /// Its points, and warnings of what was passed over or guessed. It blocks.
    pub fn read(&self) -> Result<(Vec<Point>, Vec<String>), MapError> {
        let path = self.roots.resolve(&self.path)?;
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file").into());
        }
        let bytes = read_document(File::open(path)?, self.limits.document_bytes)?;
        let options =
            CsvOptions { has_header: true, schema: Header::schema(), limits: self.limits, ..CsvOptions::default() };
        let mut reader = TableReader::open(&bytes.into(), None, &options)?;
        let Some(shape) = reader.header() else {
            let mut items = Vec::new();
            while let Some((_, row)) = reader.next_row()? {
                items.push(Json::Object(row.view().to_json()));
            }
            return Ok((listed(&items, self.default_order)?, reader.warnings()));
        };
        let names = Vec::from_iter(shape.columns().iter().map(|column| column.name.as_str()));
        let Header { fields, mut warnings } = Header::of(&names)?;

        let mut builder = MapBuilder::new(self.default_order);
        while let Some((line, row)) = reader.next_row()? {
            let cells = cells_of(&row, &fields);
            builder.add(cells).map_err(|cause| MapError::Point { place: format!("line {line}"), cause })?;
        }
        warnings.extend(reader.warnings());
        Ok((builder.finish()?, warnings))
    }
}

/// `fields` has the field of each column that is one.
fn cells_of(row: &Row, fields: &[Option<&'static str>]) -> Props {
    let mut cells = Props::default();
    for (field, value) in fields.iter().zip(row.view().values) {
        if let Some(field) = field {
            cells.set(field, value.as_str().map_or_else(|| value.to_json(), |text| text.trim().into()));
        }
    }
    cells
}

impl MapBuilder {
    fn new(default_order: Order) -> Self {
        Self { points: Vec::new(), names: HashSet::default(), default_order }
    }

    fn add(&mut self, mut fields: Props) -> Result<(), SettingError> {
        let name: String = fields.require("name")?;
        let table = fields.take::<String>("table")?.map_or(Ok(Table::Holding), |it| vocabulary::table(&it))?;
        let is_marked_read_only = fields.take::<String>("access")?.is_some_and(|it| vocabulary::is_read_only(&it));
        let point_type = take_type(&mut fields, table)?;
        let order = fields.take_choice("order", &ORDERS)?.unwrap_or(self.default_order);
        let point = Point {
            name: name.as_str().into(),
            table,
            address: take_address(&mut fields, &name)?,
            point_type,
            order: if table.holds_bits() { Order::Abcd } else { order },
            scaling: take_scaling(&mut fields, point_type)?,
            is_writable: table.is_writable() && !is_marked_read_only,
        };
        if point.end() > 1 << 16 {
            return Err(SettingError::new(format!("{point} goes past the last address, 65535")));
        }
        if !self.names.insert(name) {
            return Err(SettingError::new(format!("an earlier point is also named `{}`", point.name)));
        }
        self.points.push(point);
        Ok(())
    }

    fn finish(self) -> Result<Vec<Point>, MapError> {
        if (1..=MAX_POINTS).contains(&self.points.len()) { Ok(self.points) } else { Err(MapError::Size) }
    }
}

fn take_address(fields: &mut Props, name: &str) -> Result<u16, SettingError> {
    let missing =
        || SettingError::new(format!("`{name}` has no `address`; give it one, or remove it if it is a heading"));
    let written = fields.take::<String>("address")?.ok_or_else(missing)?;
    let address = match written.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        // Any other fraction is refused, since 1.000 may be a thousand.
        None => written.strip_suffix(".0").unwrap_or(&written).parse(),
    };
    address.map_err(|_| {
        let is_of_six_digits = written.parse::<u32>().is_ok_and(|number| (100_001..=465_536).contains(&number));
        let hint = if is_of_six_digits { "; a manual's 400001 is holding address 0" } else { "" };
        SettingError::new(format!(
            "`address` must be from 0 to 65535, written as in 107 or 0x6B, not {written:?}{hint}"
        ))
    })
}

fn take_type(fields: &mut Props, table: Table) -> Result<PointType, SettingError> {
    let named = fields.take::<String>("type")?.map(|written| vocabulary::point_type(&written)).transpose()?;
    let bit = fields.take::<u64>("bit")?;
    let length = fields.take::<u64>("length")?;
    if table.holds_bits() {
        return match (named, bit, length) {
            (None | Some(PointType::Bool), None, None | Some(1)) => Ok(PointType::Bool),
            _ => Err(SettingError::new(format!("a {table} point is one `bool`, with no `bit` or `length`"))),
        };
    }
    let point_type = match (named.unwrap_or(PointType::Unsigned { registers: 1 }), bit, length) {
        (PointType::String { .. }, None, Some(length @ 1..=MAX_STRING_REGISTERS)) => {
            PointType::String { registers: length as u16 }
        }
        (PointType::String { .. }, None, _) => {
            let message = format!("a string needs a `length`, of 1 to {MAX_STRING_REGISTERS} registers");
            return Err(SettingError::new(message));
        }
        (named, None, _) => named,
        (named, Some(bit @ 0..16), _) if named.width() == 1 => PointType::Bit(bit as u8),
        _ => return Err(SettingError::new("`bit` must be from 0 to 15, of a `bool` in one register")),
    };
    let registers = point_type.width();
    match length {
        Some(length) if length != u64::from(registers) => {
            Err(SettingError::new(format!("`length` is {length} registers, but this `type` has {registers}")))
        }
        _ => Ok(point_type),
    }
}

fn take_scaling(fields: &mut Props, point_type: PointType) -> Result<Option<Scaling>, SettingError> {
    let mut number = |name: &'static str, default: f64| match fields.take::<String>(name)? {
        None => Ok(default),
        Some(written) => {
            let number = written.parse::<f64>().ok().filter(|number| number.is_finite());
            number.ok_or_else(|| SettingError::new(format!("`{name}` must be a number, not {written:?}")))
        }
    };
    let scaling = Scaling { scale: number("scale", 1.0)?, offset: number("offset", 0.0)? };
    if scaling == (Scaling { scale: 1.0, offset: 0.0 }) {
        return Ok(None);
    }
    if matches!(point_type, PointType::Bool | PointType::Bit(_) | PointType::String { .. }) {
        return Err(SettingError::new("only a number can have a `scale` or an `offset`"));
    }
    if scaling.scale == 0.0 {
        return Err(SettingError::new("`scale` is 0, which would hide every value; leave it out for none"));
    }
    Ok(Some(scaling))
}
